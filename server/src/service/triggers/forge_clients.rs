//! Keeps a client for each forge repository between polls. A client holds the ETags that make its
//! requests conditional, and knows when the forge's rate limit ends.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use zeroshot_error::{Error, Result};
use zeroshot_forge::{Forge, ForgeAccess, Transport};
use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::plan::ConnectionKey;
use zeroshot_protocol::source::Repository;
use zeroshot_protocol::submission::SentSecrets;

use crate::auth::Caller;
use crate::service::errors::classify;
use crate::service::state::Service;
use crate::service::submit::digest;

const MAX_IDLE_TIME: Duration = Duration::from_secs(2 * 3600);

#[derive(Default)]
pub struct ForgeClients {
    /// By a digest of the address and the credentials.
    forges: Cache<Arc<dyn Forge>>,
    /// By host. Each may have a proxy and open connections, so a host's repositories share one.
    transports: Cache<Transport>,
}

/// A map that forgets the values which have not been used for a while.
struct Cache<T>(Mutex<HashMap<String, (T, Instant)>>);

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Cache<T> {
    fn get(&self, key: &str) -> Option<T> {
        let mut entries = self.0.lock();
        let (value, used_at) = entries.get_mut(key)?;
        *used_at = Instant::now();
        Some(value.clone())
    }

    fn insert(&self, key: String, value: T) {
        let mut entries = self.0.lock();
        entries.retain(|_, (_, used_at)| used_at.elapsed() < MAX_IDLE_TIME);
        entries.insert(key, (value, Instant::now()));
    }
}

impl Service {
    /// Returns a repository's forge, with the stored credentials that the caller may use now.
    pub(super) async fn forge_for(
        &self,
        caller: &Caller,
        repository: &Repository,
        connection: Option<&ConnectionKey>,
    ) -> Result<Arc<dyn Forge>> {
        let address = self.checked_address(caller, repository).map_err(classify)?;
        let sources = self.secret_sources(caller, None, SentSecrets::default());
        let sources = sources.await.map_err(classify)?;
        let (credentials, is_from_admin) = sources
            .git_credentials_for(&address, connection)
            .map_err(classify)?;
        if !credentials
            .as_ref()
            .is_some_and(GitCredentials::can_call_an_api)
        {
            return Err(Error::denied(format!(
                "a label or a mention needs a repository on a forge, and a stored token for it; this \
                 key has none for {address}, so store one with `zeroshot connection set`"
            )));
        }
        let ForgeClients { forges, transports } = &self.forge_clients;
        let forge_key = digest(&(address.to_string(), &credentials, is_from_admin));
        if let Some(forge) = forges.get(&forge_key) {
            return Ok(forge);
        }
        let host = address.destination().map(|host| host.to_string());
        let transport_key = digest(&(host, is_from_admin));
        let transport = match transports.get(&transport_key) {
            Some(transport) => transport,
            None => self.machine.transport(&address, is_from_admin)?,
        };
        let access = ForgeAccess {
            address,
            credentials,
            transport,
            app_tokens: Default::default(),
        };
        let forge: Arc<dyn Forge> = zeroshot_forge::connect(&access).await?.into();
        transports.insert(transport_key, access.transport);
        forges.insert(forge_key, forge.clone());
        Ok(forge)
    }
}
