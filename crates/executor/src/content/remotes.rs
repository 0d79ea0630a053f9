//! Decides how a run reaches the other repositories that its source names, and which of them get
//! its credentials.

use zeroshot_error::{Result, ensure};
use zeroshot_forge::ForgeAccess;
use zeroshot_git::Remote;
use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::location::Location;
use zeroshot_protocol::source::Address;

use super::addresses::{on_server_of, over_https};
use crate::context::RunContext;
use crate::source::git_remote;

/// Who has named an address.
#[derive(Clone, Copy, PartialEq)]
pub enum NamedBy {
    Source,
    /// An agent, or the author of a pull request. Such an address gets no credentials, or the work
    /// could read any repository that they can.
    Work,
}

/// Returns the ways to reach `address`, of which the first that works is used. There is at least
/// one.
pub fn remotes_for(run: &RunContext, address: &Address, named_by: NamedBy) -> Result<Vec<Remote>> {
    let app_tokens = run.source().map(|source| source.access.app_tokens.clone());
    let app_tokens = app_tokens.unwrap_or_default();
    let remote = |address: Address, credentials: Option<GitCredentials>| {
        let access = ForgeAccess {
            address,
            credentials,
            transport: run.transport.clone(),
            app_tokens: app_tokens.clone(),
        };
        git_remote(&access, run.paths.private())
    };
    let credentials = &run.spec.secrets.git;
    let source = run.source().ok().map(|source| &source.remote.address);
    let is_allowed = |address: &Address| {
        let scope = run.spec.secrets.git_scope.as_ref();
        let scope = scope.filter(|_| named_by == NamedBy::Source);
        let mut in_scope = scope.into_iter().zip(Location::of(address));
        source == Some(address) || in_scope.any(|(scope, location)| scope.allows(&location))
    };
    if let Some(GitCredentials::User { .. }) = credentials
        && named_by == NamedBy::Source
    {
        // The user's own Git settings say which credentials each host gets.
        return Ok(vec![remote(address.clone(), credentials.clone())]);
    }
    if let Address::Directory(path) = address {
        let resolved = Address::Directory(path.canonicalize().unwrap_or(path.clone()));
        let is_readable = matches!(source, Some(Address::Directory(_)))
            && (source == Some(address) || is_allowed(&resolved))
            && run.machine.may_read_directory(path);
        ensure!(
            is_readable,
            "{address} is not a directory that this run may read"
        );
        return Ok(vec![remote(address.clone(), None)]);
    }
    let converted = source.and_then(|source| on_server_of(source, address));
    let authenticated = converted
        .clone()
        .filter(is_allowed)
        .filter(|_| credentials.is_some());
    let converted = converted.filter(|address| matches!(address, Address::Https(_)));
    let anonymous = converted.or_else(|| over_https(address));
    let mut remotes = Vec::from_iter(authenticated.map(|one| remote(one, credentials.clone())));
    remotes.extend(anonymous.map(|address| remote(address, None)));
    ensure!(
        !remotes.is_empty(),
        "{address} cannot be reached over HTTPS"
    );
    Ok(remotes)
}
