//! Chooses the Git credentials for a run's source. Stored credentials go only to the host that they
//! are bound to.

use zeroshot_executor::Transport;
use zeroshot_protocol::commit_identity::{CommitIdentity, Signing};
use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::location::{Location, RepositoryScope};
use zeroshot_protocol::plan::ConnectionKey;
use zeroshot_protocol::source::Address;
use zeroshot_store::StoredConnection;

use super::sources::{EarlierGit, SecretSources, missing_values_error};
use crate::service::connection_access::{check_caller_may_use, check_profile_author_may_use};
use crate::service::errors::{forbidden, invalid};
use crate::service::git_connections::{GITHUB_TOKEN, bound_location, holds_credentials};

/// Git credentials, and the stored connection that they come from.
type Found<'a> = (Option<GitCredentials>, Option<&'a StoredConnection>);

impl SecretSources<'_> {
    /// Returns the credentials and the transport for reading a repository outside a run.
    pub fn git_access_for(
        &self,
        address: &Address,
        named: Option<&ConnectionKey>,
    ) -> Result<(Option<GitCredentials>, Transport), Error> {
        let (credentials, is_from_admin) = self.git_credentials_for(address, named)?;
        let transport = self.machine.transport(address, is_from_admin);
        let transport =
            transport.map_err(|cause| Error::new(Code::Internal, format!("{cause:#}")))?;
        Ok((credentials, transport))
    }

    /// Returns the credentials for a repository, and whether an admin has given its host.
    pub fn git_credentials_for(
        &self,
        address: &Address,
        named: Option<&ConnectionKey>,
    ) -> Result<(Option<GitCredentials>, bool), Error> {
        let (credentials, stored) = self.resolve_git(address.clone(), named)?;
        let host = address.destination();
        let is_from_admin = host.is_some_and(|host| self.is_from_admin(&host, stored));
        Ok((credentials, is_from_admin))
    }

    /// Finds the credentials for the repository at `address`, in the connection that is `named` or
    /// else in the one that matches best.
    pub(super) fn resolve_git(
        &self,
        address: Address,
        named: Option<&ConnectionKey>,
    ) -> Result<Found<'_>, Error> {
        let fields = match address {
            Address::Directory(_) => return Ok((None, None)),
            Address::Https(_) => GitCredentials::HTTPS_FIELDS,
            Address::Ssh(_) => GitCredentials::SSH_FIELDS,
        };
        if !self.submitted.prefer_sent_secrets
            && let Some((credentials, stored)) = self.usable_stored_git(named, &address)
        {
            return Ok((Some(credentials), Some(stored)));
        }
        if let Some(sent) = self.sent_git(named, &address) {
            return Ok((Some(sent), None));
        }
        let found = match (&self.earlier_git, named) {
            (EarlierGit::Sent(earlier), _) => return Ok((Some(earlier.clone()), None)),
            (_, Some(key)) if self.submitted.connections.contains_key(key) => None,
            (_, Some(key)) => match self.find_stored(key) {
                Some(stored) => Some((self.decrypt_git_credentials(stored, &address)?.0, stored)),
                None => None,
            },
            (_, None) => self.best_match(&address),
        };
        match (found, &self.earlier_git) {
            (Some((credentials, stored)), _) => Ok((Some(credentials), Some(stored))),
            (None, EarlierGit::Stored(key)) => Err(Error::new(
                Code::ConnectionMissing,
                format!(
                    "the run's source was fetched with the stored connection `{key}`, which was \
                     deleted or which this key may not use; have the run's submitter resume it"
                ),
            )),
            _ if named.is_none()
                && self.is_local
                && matches!(
                    self.submitted.git_credentials,
                    Some(GitCredentials::User { .. })
                ) =>
            {
                Ok((self.submitted.git_credentials.clone(), None))
            }
            _ if named.is_none() && matches!(address, Address::Https(_)) => Ok((None, None)),
            _ => Err(missing_values_error(&format!(
                "{}, which `--source-connection` sends",
                fields.join(" and ")
            ))),
        }
    }

    /// Returns the identity of a run's commits. `stored` has the run's Git credentials, if they are
    /// stored. On a target, nobody may push with those under a name of their own choice.
    pub(super) fn resolve_commit_identity(
        &self,
        stored: Option<&StoredConnection>,
    ) -> Result<Option<CommitIdentity>, Error> {
        let sent = &self.submitted.commit_identity;
        let signing = sent.as_ref().and_then(|identity| identity.signing.as_ref());
        // Those settings name a program to run.
        if matches!(signing, Some(Signing::User { .. })) && !self.is_local {
            return Err(invalid(
                "only a local run signs with a user's Git settings; send a key",
            ));
        }
        let Some(stored) = stored else {
            return Ok(sent.clone());
        };
        let identity = CommitIdentity::from_values(&self.decrypt(stored)?)
            .map_err(|error| invalid(format!("in the connection `{}`, {error}", stored.key)))?;
        Ok(identity.or(sent.clone().filter(|_| self.is_local)))
    }

    /// Returns the repositories, such as submodules, that the run may read beside its source.
    /// `stored` is the connection that its credentials come from.
    pub(super) fn resolve_git_scope(
        &self,
        stored: Option<&StoredConnection>,
    ) -> Result<Option<RepositoryScope>, Error> {
        let Some(mut scope) = self.git_scope.clone() else {
            return Ok(None);
        };
        scope.limit_to(self.caller.grants().repositories.to_vec());
        if let Some(stored) = stored {
            scope.limit_to(Vec::from_iter(bound_location(&self.decrypt(stored)?)?));
        }
        Ok(Some(scope))
    }

    /// Returns the stored credentials for the address, if the caller and the profile may use them.
    fn usable_stored_git(
        &self,
        named: Option<&ConnectionKey>,
        address: &Address,
    ) -> Option<(GitCredentials, &StoredConnection)> {
        let (credentials, stored) = match named {
            Some(key) => {
                let stored = self.find_stored(key)?;
                (
                    self.decrypt_git_credentials(stored, address).ok()?.0,
                    stored,
                )
            }
            None => self.best_match(address)?,
        };
        check_profile_author_may_use(self.profile, stored)
            .is_ok()
            .then_some((credentials, stored))
    }

    /// Returns the credentials for the address that came with the request.
    fn sent_git(&self, named: Option<&ConnectionKey>, address: &Address) -> Option<GitCredentials> {
        match (address, &self.submitted.git_credentials, named) {
            (
                Address::Https(_),
                Some(GitCredentials::Https { .. } | GitCredentials::GithubApp { .. }),
                _,
            )
            | (Address::Ssh(_), Some(GitCredentials::Ssh { .. }), _) => {
                self.submitted.git_credentials.clone()
            }
            (_, _, Some(key)) => {
                GitCredentials::from_values(self.submitted.connections.get(key)?, address)
            }
            // A GitHub token goes to GitHub and nowhere else.
            _ => self
                .submitted
                .github_token
                .clone()
                .filter(|_| address.is_github())
                .map(GitCredentials::for_github),
        }
    }

    /// Returns the stored credentials that match the address best: the caller's own before the
    /// team's, and then those with the narrowest binding, as Git would choose.
    fn best_match(&self, address: &Address) -> Option<(GitCredentials, &StoredConnection)> {
        // An admin may use what any member has stored, but should not do so without asking for it.
        let is_intended = |stored: &StoredConnection| {
            stored
                .author
                .as_ref()
                .is_none_or(|author| author == self.caller.user())
                || self.caller.grants().connections.contains(&stored.key)
        };
        let candidates = self
            .stored
            .iter()
            .filter(|stored| holds_credentials(stored) && is_intended(stored));
        let matching = candidates.filter_map(|stored| {
            Some((self.decrypt_git_credentials(stored, address).ok()?, stored))
        });
        let best_match = matching.max_by_key(|((_, bound), stored)| {
            (stored.owner_scope.user.is_some(), bound.as_prefix().len())
        });
        best_match.map(|((credentials, _), stored)| (credentials, stored))
    }

    /// Decrypts a connection's Git credentials, if the caller may use them and they are bound to
    /// `address`. Also returns the location that they are bound to.
    fn decrypt_git_credentials(
        &self,
        stored: &StoredConnection,
        address: &Address,
    ) -> Result<(GitCredentials, Location), Error> {
        let key = &stored.key;
        check_caller_may_use(self.caller, stored)?;
        let values = self.decrypt(stored)?;
        let token = values
            .get(GITHUB_TOKEN)
            .filter(|_| matches!(address, Address::Https(_)));
        let credentials = GitCredentials::from_values(&values, address)
            .or(token.cloned().map(GitCredentials::for_github));
        let Some((credentials, bound)) = credentials.zip(bound_location(&values)?) else {
            let message = format!(
                "the connection `{key}` holds no Git credentials for an address like {address}"
            );
            return Err(Error::new(Code::ConnectionMissing, message));
        };
        if !Location::of(address).is_some_and(|location| bound.covers(&location)) {
            return Err(forbidden(format!(
                "the connection `{key}` is bound to {bound}, and is not sent to {address}; use \
                 another connection"
            )));
        }
        Ok((credentials, bound))
    }
}
