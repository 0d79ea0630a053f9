//! Who is calling. A key is checked with argon2id once, and then remembered by a quick digest.

mod caller;
mod key;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

pub use caller::{Allowed, Caller, OPERATORS};
use parking_lot::Mutex;
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::keys::{CreatedKey, KeyId, KeyInfo, Scope};
use zeroshot_protocol::submission::Secret;
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::time::Timestamp;

use self::key::ClearKey;
use crate::seal::Sealer;
use crate::storage::{self, Storage};
use crate::store::{self, Store, StoredKey};

pub const DEFAULT_LIFETIME: Duration = Duration::from_secs(90 * 24 * 3600);
const TICKET_PREFIX: &str = "zst_";
const TICKET_LIFETIME: Duration = Duration::from_secs(60);
/// Expiry, and revocation by another process, are noticed this soon.
const WATCH_INTERVAL: Duration = Duration::from_millis(400);
/// Covers slow commits, and other servers' clocks.
const REVOCATION_SLACK_MILLISECONDS: i64 = 300_000;
/// Strangers can keep one core hashing, and no more.
const MOST_WAITING_CHECKS: usize = 256;

pub struct Authority {
    store: Store,
    sealer: Sealer,
    needs_keys: bool,
    known: Mutex<HashMap<KeyId, Known>>,
    hashing: Arc<Semaphore>,
    waiting: Semaphore,
}

struct Known {
    caller: Caller,
    /// `None` for a key that has been seen only through a ticket.
    digest: Option<[u8; 32]>,
}

impl Authority {
    pub fn new(store: Store, sealer: Sealer, needs_keys: bool) -> Self {
        let (hashing, waiting) = (Arc::new(Semaphore::new(1)), Semaphore::new(MOST_WAITING_CHECKS));
        Self { store, sealer, needs_keys, known: Mutex::default(), hashing, waiting }
    }

    pub fn needs_keys(&self) -> bool {
        self.needs_keys
    }

    /// The caller who shows this API key.
    pub async fn by_key(&self, bearer: Option<&str>) -> Result<Caller, Error> {
        if !self.needs_keys {
            return Ok(Caller::anyone());
        }
        let missing =
            || Error::new(Code::KeyMissing, "this target needs an API key; set ZEROSHOT_API_KEY");
        let key = ClearKey::parse(bearer.ok_or_else(missing)?).ok_or_else(invalid)?;
        let caller = match self.recall(&key) {
            Some(recalled) => recalled?,
            None => self.verify(key).await?,
        };
        self.admit(caller).await
    }

    /// The caller who shows this API key or session ticket.
    pub async fn by_key_or_ticket(&self, bearer: Option<&str>) -> Result<Caller, Error> {
        let Some(ticket) = bearer.and_then(|bearer| bearer.strip_prefix(TICKET_PREFIX)) else {
            return self.by_key(bearer).await;
        };
        let opened =
            hex::decode(ticket).ok().and_then(|sealed| self.sealer.open(TICKET_PREFIX, &sealed));
        let (id, _): (KeyId, Timestamp) =
            opened.filter(|(_, until)| Timestamp::now() < *until).ok_or_else(invalid)?;
        let known = self.known.lock().get(&id).map(|known| known.caller.clone());
        let caller = match known {
            Some(caller) => caller,
            None => self.remember(self.store.key(&id).await?.ok_or_else(invalid)?.info, None),
        };
        self.admit(caller).await
    }

    /// What the released client shows in place of its key to open a WebSocket.
    pub fn ticket(&self, caller: &Caller) -> Option<String> {
        let ticket = (caller.key_id()?, Timestamp::now().plus(TICKET_LIFETIME));
        Some(TICKET_PREFIX.to_owned() + &hex::encode(self.sealer.seal(TICKET_PREFIX, &ticket)))
    }

    pub async fn create_key(
        &self,
        name: Label,
        team: Name,
        scopes: Vec<Scope>,
        lifetime: Duration,
    ) -> Result<CreatedKey, Error> {
        let (key, stored) = self.mint(name, team, scopes, lifetime).await;
        self.store.insert_key(&stored).await?;
        Ok(CreatedKey { info: stored.info, key })
    }

    pub async fn revoke_key(&self, id: &KeyId) -> Result<(), store::Error> {
        self.store.revoke_key(id, Timestamp::now()).await?;
        self.end_revoked(id);
        Ok(())
    }

    /// Writes a new key to the storage's `admin.key`, and revokes the one that was there.
    pub async fn replace_admin_key(&self, storage: &Storage) -> anyhow::Result<()> {
        let file = storage.admin_key();
        if let Some(old) = storage::read(&file)?.as_deref().and_then(ClearKey::parse) {
            self.revoke_key(&old.id).await?;
        }
        let (name, team) = (Label::known("admin"), Name::known(OPERATORS));
        let (key, stored) = self.mint(name, team, vec![Scope::Admin], DEFAULT_LIFETIME).await;
        // The file comes first: a start that dies in between finds no key, and makes another.
        storage::write_private(&file, key.expose())?;
        Ok(self.store.insert_key(&stored).await?)
    }

    /// Ends the sockets and streams of keys that expire or are revoked elsewhere.
    pub async fn keep_watch(&self) -> Infallible {
        let expiry = async {
            loop {
                tokio::time::sleep(WATCH_INTERVAL).await;
                self.known.lock().retain(|_, known| !known.caller.end_if_expired());
            }
        };
        let mut checked = Timestamp::now();
        let revocation = async {
            loop {
                tokio::time::sleep(WATCH_INTERVAL).await;
                let now = Timestamp::now();
                if self.known.lock().is_empty() || self.review_keys(checked).await.is_ok() {
                    checked = now;
                }
            }
        };
        tokio::select! { never = expiry => never, never = revocation => never }
    }

    async fn review_keys(&self, checked: Timestamp) -> Result<(), store::Error> {
        let since = Timestamp(checked.0 - REVOCATION_SLACK_MILLISECONDS);
        self.store.keys_revoked_since(since).await?.iter().for_each(|id| self.end_revoked(id));
        let callers: Vec<_> =
            self.known.lock().values().map(|known| known.caller.clone()).collect();
        for caller in callers {
            self.record_use(&caller).await?;
        }
        Ok(())
    }

    fn end_revoked(&self, id: &KeyId) {
        if let Some(known) = self.known.lock().get(id) {
            known.caller.revoke();
        }
    }

    async fn admit(&self, caller: Caller) -> Result<Caller, Error> {
        caller.check_key()?;
        // A full disk must not lock out those who come to see what is wrong.
        if let Err(error) = self.record_use(&caller).await {
            tracing::warn!("cannot record a key's use: {error}");
        }
        Ok(caller)
    }

    async fn record_use(&self, caller: &Caller) -> Result<(), store::Error> {
        match caller.key_id().zip(caller.take_unrecorded_use()) {
            Some((id, at)) => self.store.note_key_use(id, at).await,
            None => Ok(()),
        }
    }

    /// The verdict on a key whose id has been verified before. A wrong secret costs no hashing then.
    fn recall(&self, key: &ClearKey) -> Option<Result<Caller, Error>> {
        let known = self.known.lock();
        let Known { caller, digest } = known.get(&key.id)?;
        let is_right = bool::from(digest.as_ref()?.ct_eq(&key.digest()));
        Some(is_right.then(|| caller.clone()).ok_or_else(invalid))
    }

    async fn verify(&self, key: ClearKey) -> Result<Caller, Error> {
        let stored = self.store.key(&key.id).await?.ok_or_else(invalid)?;
        let busy = |_| Error::new(Code::Busy, "too many keys are waiting to be checked; try again");
        let _waiting = self.waiting.try_acquire().map_err(busy)?;
        let turn = self.hashing.clone().acquire_owned().await;
        if let Some(recalled) = self.recall(&key) {
            return recalled;
        }
        let digest = key.digest();
        // The turn goes with the work, which a caller that hangs up cannot stop.
        let check = tokio::task::spawn_blocking(move || key.matches(&stored.hash).then_some(turn));
        let _turn = check.await.ok().flatten().ok_or_else(invalid)?;
        // Read again, for it may have been revoked during the wait.
        let current = self.store.key(&stored.info.id).await?.ok_or_else(invalid)?;
        Ok(self.remember(current.info, Some(digest)))
    }

    fn remember(&self, info: KeyInfo, digest: Option<[u8; 32]>) -> Caller {
        let mut known = self.known.lock();
        let known =
            known.entry(info.id.clone()).or_insert_with(|| Known { caller: info.into(), digest });
        known.digest = known.digest.or(digest);
        known.caller.clone()
    }

    async fn mint(
        &self,
        name: Label,
        team: Name,
        scopes: Vec<Scope>,
        lifetime: Duration,
    ) -> (Secret, StoredKey) {
        let key = ClearKey::generate();
        let (id, text) = (key.id.clone(), key.text());
        let _turn = self.hashing.acquire().await;
        let hash = tokio::task::block_in_place(|| key.hash());
        let now = Timestamp::now();
        let info = KeyInfo {
            id,
            name,
            team,
            scopes,
            created_at: now,
            expires_at: now.plus(lifetime),
            last_used_at: None,
            revoked_at: None,
        };
        (text, StoredKey { info, hash })
    }
}

fn invalid() -> Error {
    Error::new(Code::KeyInvalid, "the API key is not one of this target's; check ZEROSHOT_API_KEY")
}
