//! The sources of a run's secrets, and which of them takes precedence.

use std::collections::BTreeSet;

use zeroshot_executor::Machine;
use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::location::RepositoryScope;
use zeroshot_protocol::network::HostPattern;
use zeroshot_protocol::plan::ConnectionKey;
use zeroshot_protocol::submission::SentSecrets;
use zeroshot_protocol::teams::Owner;
use zeroshot_store::{ProfileUse, StoredConnection};

use crate::auth::Caller;
use crate::cipher::SecretCipher;
use crate::service::connection_access::check_nodes_may_use;
use crate::service::git_connections::Values;
use crate::service::state::Service;

/// Everything that a run's secrets may come from.
pub struct SecretSources<'a> {
    pub(super) caller: &'a Caller,
    cipher: &'a SecretCipher,
    pub(super) is_local: bool,
    pub(super) machine: &'a Machine,
    pub(super) profile: Option<&'a ProfileUse>,
    pub(super) submitted: SentSecrets,
    pub(super) earlier_git: EarlierGit,
    /// The repositories that the run may read before the caller's own limits apply. `None` allows
    /// only its source.
    pub(super) git_scope: Option<RepositoryScope>,
    /// Whether the run that this one continues preferred its sent secrets.
    pub(super) earlier_preferred_sent: bool,
    /// The hosts that a member gave for the run that this one continues.
    pub(super) earlier_non_admin_hosts: BTreeSet<HostPattern>,
    /// The caller's own connections, and then the team's.
    pub(super) stored: Vec<StoredConnection>,
}

/// The Git credentials of the run that this one continues.
pub(super) enum EarlierGit {
    None,
    Sent(GitCredentials),
    Stored(ConnectionKey),
}

impl Service {
    pub(in crate::service) async fn secret_sources<'a>(
        &'a self,
        caller: &'a Caller,
        profile: Option<&'a ProfileUse>,
        mut submitted: SentSecrets,
    ) -> Result<SecretSources<'a>, Error> {
        // CI systems give an empty string for a secret that is not set.
        submitted.connections.retain(|_, values| {
            values.retain(|_, value| !value.expose().is_empty());
            !values.is_empty()
        });
        let stored = self
            .config_store
            .connections(&caller.owner_scope(Owner::User))
            .await?;
        Ok(SecretSources {
            caller,
            cipher: &self.cipher,
            is_local: self.is_local(),
            machine: &self.machine,
            profile,
            submitted,
            earlier_git: EarlierGit::None,
            git_scope: Some(RepositoryScope::default()),
            earlier_preferred_sent: false,
            earlier_non_admin_hosts: BTreeSet::new(),
            stored,
        })
    }
}

impl SecretSources<'_> {
    pub(super) fn find_stored(&self, key: &ConnectionKey) -> Option<&StoredConnection> {
        self.stored.iter().find(|stored| stored.key == *key)
    }

    /// Returns the values that were sent for a connection, unless a stored one comes first.
    pub(super) fn submitted_values(&self, key: &ConnectionKey) -> Option<&Values> {
        self.submitted
            .connections
            .get(key)
            .filter(|_| !self.stored_comes_first(key))
    }

    pub(super) fn stored_comes_first(&self, key: &ConnectionKey) -> bool {
        let is_usable = |stored| check_nodes_may_use(self.caller, self.profile, stored).is_ok();
        !self.submitted.prefer_sent_secrets && self.find_stored(key).is_some_and(is_usable)
    }

    pub(super) fn decrypt(&self, stored: &StoredConnection) -> Result<Values, Error> {
        let values = self.cipher.decrypt(&stored.purpose(), &stored.ciphertext);
        values.ok_or_else(|| {
            let message = format!(
                "the connection `{}` was stored under a master key that is lost; set it again",
                stored.key
            );
            Error::new(Code::ConnectionMissing, message)
        })
    }
}

pub(super) fn missing_values_error(fields: &str) -> Error {
    let message = format!(
        "no value was given for {fields}; either set all of a connection's variables in the \
         environment of `zeroshot`, or store all with `zeroshot connection set`"
    );
    Error::new(Code::ConnectionMissing, message)
}
