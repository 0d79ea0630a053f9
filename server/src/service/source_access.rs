//! Decides whether a key may use a repository or directory as a run's source.

use zeroshot_executor::Transport;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::location::Location;
use zeroshot_protocol::source::{Address, Repository, Source};
use zeroshot_protocol::submission::Secrets;

use super::errors::forbidden;
use super::state::Service;
use crate::auth::Caller;

impl Service {
    /// Checks that the source is fetched from the repository that it names, and that this target
    /// may read it.
    pub(super) fn check_source(&self, source: &Source) -> Result<(), Error> {
        let refused = |cause| Error::new(Code::SourceRefused, cause);
        // Both addresses are stored and shown, so both must be free of credentials.
        let shown = source.repository.address().map_err(refused)?;
        let address = source.address().map_err(refused)?;
        // A forge's `owner/name` may be on any host.
        let is_forge_name = source
            .remote
            .as_ref()
            .is_some_and(|remote| remote.forge.is_some())
            && !source.repository.as_str().contains(':');
        if Location::of(&shown) != Location::of(&address) && !is_forge_name {
            let message =
                format!("the source is named {shown}, and fetched from {address}; make them agree");
            return Err(Error::new(Code::SourceRefused, message));
        }
        self.check_directory(&address)
    }

    /// Returns the address of an admitted run's source, and how this server may reach it.
    pub(super) fn route_to(
        &self,
        source: &Source,
        secrets: &Secrets,
    ) -> zeroshot_error::Result<(Address, Transport)> {
        let address = source.address().map_err(zeroshot_error::Error::permanent)?;
        let is_members = address
            .destination()
            .is_some_and(|host| secrets.non_admin_hosts.contains(&host.to_pattern()));
        let transport = self.machine.transport(&address, !is_members)?;
        Ok((address, transport))
    }

    /// Returns a repository's address, if the caller may use it.
    pub(super) fn checked_address(
        &self,
        caller: &Caller,
        repository: &Repository,
    ) -> Result<Address, Error> {
        let address = repository
            .address()
            .map_err(|cause| Error::new(Code::SourceRefused, cause))?;
        self.check_directory(&address)?;
        check_repository(caller, Some(&address))?;
        Ok(address)
    }

    /// On a target with keys, a directory is a valid source only if the operator has allowed it.
    pub(super) fn check_directory(&self, address: &Address) -> Result<(), Error> {
        let Address::Directory(path) = address else {
            return Ok(());
        };
        if self.machine.may_read_directory(path) {
            return Ok(());
        }
        let message = format!(
            "{address} is not a directory that this target reads from; use an HTTPS or SSH URL, or \
             serve with `--allow-source-folder`"
        );
        Err(Error::new(Code::SourceRefused, message))
    }
}

/// Checks that a key which is limited to certain repositories may use this one.
pub(super) fn check_repository(caller: &Caller, requested: Option<&Address>) -> Result<(), Error> {
    let allowed = &caller.grants().repositories;
    let location = requested.and_then(Location::of);
    if allowed.is_empty()
        || location.is_some_and(|location| allowed.iter().any(|outer| outer.covers(&location)))
    {
        return Ok(());
    }
    let allowed: Vec<_> = allowed.iter().map(ToString::to_string).collect();
    Err(forbidden(format!(
        "this key cannot start a run on {}; it is limited to runs on {}",
        requested.map_or("an empty directory".into(), |address| address.to_string()),
        allowed.join(", ")
    )))
}
