//! The credentials for a run's source. Stored ones go only to the host that they are bound to.

use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::location::Location;
use zeroshot_protocol::plan::ConnectionKey;
use zeroshot_protocol::source::Address;

use super::{EarlierGit, Supply, Values, no_value};
use crate::service::{forbidden, invalid};
use zeroshot_store::StoredConnection;

const HOST: &str = "GIT_HOST";
const GITHUB_TOKEN: &str = "GH_TOKEN";
const SECRET_FIELDS: [&str; 5] = [
    GitCredentials::HTTPS_FIELDS[1],
    GitCredentials::SSH_FIELDS[0],
    GitCredentials::APP_FIELDS[1],
    GitCredentials::FORGE_FIELDS[0],
    GITHUB_TOKEN,
];

/// Credentials, and the stored connection that they are from.
type Found<'a> = (Option<GitCredentials>, Option<&'a StoredConnection>);

pub fn holds_credentials(stored: &StoredConnection) -> bool {
    stored
        .fields
        .iter()
        .any(|field| SECRET_FIELDS.contains(&field.as_str()))
}

/// Where a connection's Git credentials may go, if it has any.
pub fn binding(values: &Values) -> Result<Option<Location>, Error> {
    if !SECRET_FIELDS
        .iter()
        .any(|field| values.contains_key(*field))
    {
        return Ok(None);
    }
    let (https, ssh) = (
        GitCredentials::https_in(values),
        GitCredentials::ssh_in(values),
    );
    let has_pair = https.or(ssh).is_some();
    if !has_pair && !values.contains_key(GITHUB_TOKEN) {
        let pairs = [
            GitCredentials::HTTPS_FIELDS,
            GitCredentials::SSH_FIELDS,
            GitCredentials::APP_FIELDS,
        ];
        let pairs = pairs.map(|pair| pair.join(" and ")).join(", or ");
        return Err(invalid(format!(
            "Git credentials are {pairs}; give both of a pair"
        )));
    }
    let host = values
        .get(HOST)
        .map(|host| host.expose())
        .or((!has_pair).then_some("github.com"));
    host.and_then(Location::of_host).map(Some).ok_or_else(|| {
        invalid(format!(
            "stored Git credentials are bound to their host; give the field {HOST}, as in \
             `git.example`, `git.example:8443` or `github.com/acme`"
        ))
    })
}

impl Supply<'_> {
    /// For reading a repository outside a run.
    pub fn git_for(
        &self,
        address: Address,
        named: Option<&ConnectionKey>,
    ) -> Result<Option<GitCredentials>, Error> {
        Ok(self.git(address, named)?.0)
    }

    /// For the repository at `address`, from the connection that is `named` or else the fitting one.
    pub(super) fn git(
        &self,
        address: Address,
        named: Option<&ConnectionKey>,
    ) -> Result<Found<'_>, Error> {
        let fields = match address {
            Address::Directory(_) => return Ok((None, None)),
            Address::Https(_) => GitCredentials::HTTPS_FIELDS,
            Address::Ssh(_) => GitCredentials::SSH_FIELDS,
        };
        if !self.offer.prefers_sent
            && let Some((credentials, stored)) = self.usable(named, &address)
        {
            return Ok((Some(credentials), Some(stored)));
        }
        if let Some(sent) = self.sent(named, &address) {
            return Ok((Some(sent), None));
        }
        let found = match (&self.earlier_git, named) {
            (EarlierGit::Sent(earlier), _) => return Ok((Some(earlier.clone()), None)),
            (_, Some(key)) if self.offer.connections.contains_key(key) => None,
            (_, Some(key)) => match self.find(key) {
                Some(stored) => Some((self.open_for(stored, &address)?.0, stored)),
                None => None,
            },
            (_, None) => self.closest(&address),
        };
        match (found, &self.earlier_git) {
            (Some((credentials, stored)), _) => Ok((Some(credentials), Some(stored))),
            (None, EarlierGit::Stored(key)) => Err(Error::new(
                Code::ConnectionMissing,
                format!(
                    "the run's source was fetched with the stored connection `{key}`, which is gone or \
                     not this key's to use; have the run's submitter resume it"
                ),
            )),
            _ if named.is_none()
                && self.is_local
                && matches!(self.offer.git, Some(GitCredentials::User { .. })) =>
            {
                Ok((self.offer.git.clone(), None))
            }
            _ if named.is_none() && matches!(address, Address::Https(_)) => Ok((None, None)),
            _ => Err(no_value(&format!(
                "{}, which `--source-connection` sends",
                fields.join(" and ")
            ))),
        }
    }

    /// Returns the stored credentials for the address, if the caller and the profile may use them.
    fn usable(
        &self,
        named: Option<&ConnectionKey>,
        address: &Address,
    ) -> Option<(GitCredentials, &StoredConnection)> {
        let (credentials, stored) = match named {
            Some(key) => {
                let stored = self.find(key)?;
                (self.open_for(stored, address).ok()?.0, stored)
            }
            None => self.closest(address)?,
        };
        self.check_author(stored)
            .is_ok()
            .then_some((credentials, stored))
    }

    fn sent(&self, named: Option<&ConnectionKey>, address: &Address) -> Option<GitCredentials> {
        match (address, &self.offer.git, named) {
            (
                Address::Https(_),
                Some(GitCredentials::Https { .. } | GitCredentials::GithubApp { .. }),
                _,
            )
            | (Address::Ssh(_), Some(GitCredentials::Ssh { .. }), _) => self.offer.git.clone(),
            (_, _, Some(key)) => {
                GitCredentials::from_values(self.offer.connections.get(key)?, address)
            }
            // A GitHub token goes to GitHub and nowhere else.
            _ => self
                .offer
                .github_token
                .clone()
                .filter(|_| address.is_github())
                .map(GitCredentials::for_github),
        }
    }

    /// As Git itself would choose: the caller's own before the team's, then the narrowest binding.
    fn closest(&self, address: &Address) -> Option<(GitCredentials, &StoredConnection)> {
        // An admin may use what any member has stored, and should not come to do so unawares.
        let is_meant = |stored: &StoredConnection| {
            stored
                .author
                .as_ref()
                .is_none_or(|author| author == self.caller.name())
                || self.caller.grants().connections.contains(&stored.key)
        };
        let candidates = self
            .stored
            .iter()
            .filter(|stored| holds_credentials(stored) && is_meant(stored));
        let fitting =
            candidates.filter_map(|stored| Some((self.open_for(stored, address).ok()?, stored)));
        let closest = fitting.max_by_key(|((_, bound), stored)| {
            (stored.shelf.user.is_some(), bound.as_prefix().len())
        });
        closest.map(|((credentials, _), stored)| (credentials, stored))
    }

    fn open_for(
        &self,
        stored: &StoredConnection,
        address: &Address,
    ) -> Result<(GitCredentials, Location), Error> {
        let key = &stored.key;
        self.check_caller(stored)?;
        let values = self.open(stored)?;
        let token = values
            .get(GITHUB_TOKEN)
            .filter(|_| matches!(address, Address::Https(_)));
        let credentials = GitCredentials::from_values(&values, address)
            .or(token.cloned().map(GitCredentials::for_github));
        let Some((credentials, bound)) = credentials.zip(binding(&values)?) else {
            let message = format!(
                "the connection `{key}` holds no Git credentials for an address like {address}"
            );
            return Err(Error::new(Code::ConnectionMissing, message));
        };
        if !Location::of(address).is_some_and(|location| bound.covers(&location)) {
            return Err(forbidden(format!(
                "the connection `{key}` is bound to {bound}, and is not sent to {address}; use another"
            )));
        }
        Ok((credentials, bound))
    }
}
