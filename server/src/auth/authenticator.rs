//! Finds the caller for an API key or a ticket. A key is verified with argon2id once, and is then
//! cached by a fast digest.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::IpAddr;
use std::time::Duration;

use parking_lot::Mutex;
use subtle::ConstantTimeEq;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::keys::{KeyId, KeyInfo, KeyKind};
use zeroshot_protocol::time::Timestamp;
use zeroshot_store::{self as store, Store, StoredKey};

use super::caller::Caller;
use super::issue;
use super::key::PlaintextKey;
use super::quota::KeyLimits;
use super::throttle::{self, KeyIdCache, Throttle};
use crate::cipher::SecretCipher;

const TICKET_PREFIX: &str = "zst_";
const TICKET_LIFETIME: Duration = Duration::from_secs(60);
/// How often to check for keys that have expired, or that another process has revoked.
const WATCH_INTERVAL: Duration = Duration::from_millis(400);
/// How far back each check for changed keys reaches, to cover slow commits and clock skew.
const CHANGE_SLACK_MILLISECONDS: i64 = 300_000;
/// How long before the expiry of a login with open sockets the store is asked for its renewal.
const RENEWAL_LOOKAHEAD: Duration = Duration::from_secs(5);
/// Expired keys stay cached, so that a client that keeps trying one does not cost a hash each time.
const EXPIRED_KEY_CACHE_LIFETIME: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy)]
pub struct AuthConfig {
    pub needs_keys: bool,
    pub key_limits: KeyLimits,
    /// The limit for one address in a minute.
    pub max_failed_sign_ins: u32,
}

pub struct Authenticator {
    store: Store,
    cipher: SecretCipher,
    key_limits: KeyLimits,
    /// The only caller of a target without keys.
    anonymous: Option<Caller>,
    cached: Mutex<HashMap<KeyId, CachedKey>>,
    /// When the changes to keys were last read. The lock keeps an older reading from being applied
    /// after a newer one.
    synced_at: tokio::sync::Mutex<Timestamp>,
    throttle: Throttle,
    key_ids: KeyIdCache,
}

struct CachedKey {
    caller: Caller,
    /// `None` for a key that has been seen only through a ticket.
    digest: Option<[u8; 32]>,
}

impl Authenticator {
    pub fn new(store: Store, cipher: SecretCipher, access: AuthConfig) -> Self {
        Self {
            store,
            cipher,
            key_limits: access.key_limits,
            anonymous: (!access.needs_keys).then(|| Caller::anonymous(access.key_limits)),
            cached: Mutex::default(),
            synced_at: Timestamp::now().into(),
            throttle: Throttle::new(access.max_failed_sign_ins),
            key_ids: KeyIdCache::default(),
        }
    }

    /// Returns the caller that acts for a key outside of a request, as a trigger does. A key that was
    /// rotated is followed to its replacement. `None` stands for the caller of a target without keys.
    pub async fn by_stored_id(&self, id: Option<&KeyId>) -> Result<Caller, Error> {
        if let Some(anonymous) = &self.anonymous {
            return Ok(anonymous.clone());
        }
        let mut latest = None;
        let mut next = id.cloned();
        while let Some(id) = next {
            latest = self.store.key(&id).await?;
            next = latest.as_ref().and_then(|key| key.info.replaced_by.clone());
        }
        let missing = || Error::new(Code::KeyMissing, "this target now needs an API key");
        let StoredKey { info, user, .. } = latest.ok_or_else(missing)?;
        let caller = Caller::from_key(&info, user, self.key_limits);
        caller.check_key()?;
        Ok(caller)
    }

    pub fn needs_keys(&self) -> bool {
        self.anonymous.is_none()
    }

    /// Returns the caller that has this API key. The caller must still pass `admit`.
    pub async fn by_key(
        &self,
        bearer_token: Option<&str>,
        address: IpAddr,
    ) -> Result<Caller, Error> {
        if let Some(anonymous) = &self.anonymous {
            return Ok(anonymous.clone().with_address(address));
        }
        let missing = || {
            Error::new(
                Code::KeyMissing,
                "this target needs an API key; set ZEROSHOT_API_KEY",
            )
        };
        let key = PlaintextKey::parse(bearer_token.ok_or_else(missing)?);
        let caller = match key.as_ref().and_then(|key| self.find_cached(key)) {
            Some(caller) => caller,
            None => self.verify_from(address, key).await?,
        };
        Ok(self
            .renewed(caller, Duration::ZERO)
            .await?
            .with_address(address))
    }

    /// Returns the caller that has this API key or session ticket.
    pub async fn by_key_or_ticket(
        &self,
        bearer_token: Option<&str>,
        address: IpAddr,
    ) -> Result<Caller, Error> {
        let ticket = bearer_token
            .and_then(|bearer_token| hex::decode(bearer_token.strip_prefix(TICKET_PREFIX)?).ok());
        let opened: Option<(KeyId, Timestamp)> =
            ticket.and_then(|ciphertext| self.cipher.decrypt(TICKET_PREFIX, &ciphertext));
        let Some((id, _)) = opened.filter(|(_, until)| Timestamp::now() < *until) else {
            return self.by_key(bearer_token, address).await;
        };
        self.by_id(id, address).await
    }

    /// Returns the caller for a key id. The id must come from a ticket or session that this target
    /// encrypted.
    pub async fn by_id(&self, id: KeyId, address: IpAddr) -> Result<Caller, Error> {
        let cached = self
            .cached
            .lock()
            .get(&id)
            .map(|cached| cached.caller.clone());
        let caller = match cached {
            Some(caller) => caller,
            None => self.cache_key(
                self.store.key(&id).await?.ok_or_else(invalid_key_error)?,
                None,
            ),
        };
        Ok(self
            .renewed(caller, Duration::ZERO)
            .await?
            .with_address(address))
    }

    /// Refuses a key that has expired, was revoked, or is over its rate limit.
    pub async fn admit(&self, caller: &Caller) -> Result<(), Error> {
        caller.check_key()?;
        caller.quota().count_request()?;
        // A failure is only logged, since a full disk must not lock out the people who come to fix
        // it.
        if let Err(error) = self.record_use(caller).await {
            tracing::warn!("cannot record a key's use: {error}");
        }
        Ok(())
    }

    /// Returns a short-lived ticket, with which the released client opens a WebSocket.
    pub fn ticket(&self, caller: &Caller) -> Option<String> {
        let ticket = (caller.key_id()?, Timestamp::now().plus(TICKET_LIFETIME));
        Some(TICKET_PREFIX.to_owned() + &hex::encode(self.cipher.encrypt(TICKET_PREFIX, &ticket)))
    }

    /// Makes the changes to keys that this server has just stored take effect at once. If that fails,
    /// `monitor_keys` catches up.
    pub async fn apply_changes(&self) {
        let mut synced_at = self.synced_at.lock().await;
        let now = Timestamp::now();
        let since = Timestamp(synced_at.0 - CHANGE_SLACK_MILLISECONDS);
        if let Ok(keys) = self.store.keys_changed_since(since).await {
            keys.iter().for_each(|key| _ = self.update(key));
            *synced_at = now;
        }
    }

    /// Ends the sockets and streams of keys that expire or are revoked elsewhere, and keeps those of
    /// renewed logins open.
    pub async fn monitor_keys(&self) -> Infallible {
        let expiry = async {
            loop {
                tokio::time::sleep(WATCH_INTERVAL).await;
                self.cached.lock().retain(|_, cached| {
                    cached.caller.end_if_expired() < EXPIRED_KEY_CACHE_LIFETIME
                });
            }
        };
        let changes = async {
            loop {
                tokio::time::sleep(WATCH_INTERVAL).await;
                let callers =
                    Vec::from_iter(self.cached.lock().values().map(|one| one.caller.clone()));
                if !callers.is_empty() {
                    self.apply_changes().await;
                    // The next round tries again.
                    let _ = self.renew_and_record(callers).await;
                }
            }
        };
        tokio::select! { never = expiry => never, never = changes => never }
    }

    async fn renew_and_record(&self, callers: Vec<Caller>) -> Result<(), store::Error> {
        for caller in callers {
            let is_connected = caller.quota().is_connected();
            if is_connected && caller.kind() == KeyKind::Ci {
                // Following a run counts as a use, which renews the key.
                let _ = caller.check_key();
            }
            self.record_use(&caller).await?;
            if is_connected {
                self.renewed(caller, RENEWAL_LOOKAHEAD).await?;
            }
        }
        Ok(())
    }

    /// Returns the caller with any renewal that the store has, if its key expires within `time`.
    async fn renewed(&self, caller: Caller, time: Duration) -> Result<Caller, store::Error> {
        let Some(id) = caller
            .key_id()
            .filter(|_| caller.needs_renewal_within(time))
        else {
            return Ok(caller);
        };
        let _in_order = self.synced_at.lock().await;
        let key = self.store.key(id).await?;
        Ok(key.and_then(|key| self.update(&key.info)).unwrap_or(caller))
    }

    /// Applies a change to a cached key, and returns its caller.
    fn update(&self, key: &KeyInfo) -> Option<Caller> {
        let mut cached = self.cached.lock();
        let caller = &mut cached.get_mut(&key.id)?.caller;
        caller.update(key);
        if caller.is_superseded_by(key) {
            caller.end();
            *caller = Caller::from_key(key, caller.user().clone(), self.key_limits);
        }
        Some(caller.clone())
    }

    async fn record_use(&self, caller: &Caller) -> Result<(), store::Error> {
        match caller.key_id().zip(caller.take_unrecorded_use()) {
            Some((id, at)) => self.store.record_key_use(id, at).await,
            None => Ok(()),
        }
    }

    fn find_cached(&self, key: &PlaintextKey) -> Option<Caller> {
        let cached = self.cached.lock();
        let CachedKey { caller, digest } = cached.get(&key.id)?;
        bool::from(digest.as_ref()?.ct_eq(&key.digest())).then(|| caller.clone())
    }

    /// Verifies a key that is not cached. An address that is over its limit is not blocked, since a
    /// valid key may come through the same proxy. But its invalid keys no longer reach the store.
    async fn verify_from(
        &self,
        address: IpAddr,
        key: Option<PlaintextKey>,
    ) -> Result<Caller, Error> {
        if self.throttle.count_attempt(address) {
            let caller = self.verify(key.ok_or_else(invalid_key_error)?).await?;
            self.throttle.uncount_attempt(address);
            return Ok(caller);
        }
        match key {
            Some(key) if self.key_ids.contains(&self.store, &key.id).await? => {
                self.verify(key).await
            }
            _ => {
                tokio::time::sleep(throttle::DELAY).await;
                let message = format!(
                    "{}. Too many invalid keys have come from your address",
                    invalid_key_error().message
                );
                Err(Error::new(Code::Throttled, message))
            }
        }
    }

    async fn verify(&self, key: PlaintextKey) -> Result<Caller, Error> {
        let stored = self
            .store
            .key(&key.id)
            .await?
            .ok_or_else(invalid_key_error)?;
        let permit = issue::HASH_PERMIT.acquire().await;
        if let Some(cached) = self.find_cached(&key) {
            return Ok(cached);
        }
        let digest = key.digest();
        // The permit moves into the task, which keeps running if the caller disconnects.
        let check =
            tokio::task::spawn_blocking(move || key.matches(&stored.hash).then_some(permit));
        let _permit = check.await.ok().flatten().ok_or_else(invalid_key_error)?;
        // The key is read again, because it may have been revoked during the wait.
        let current = self
            .store
            .key(&stored.info.id)
            .await?
            .ok_or_else(invalid_key_error)?;
        Ok(self.cache_key(current, Some(digest)))
    }

    fn cache_key(
        &self,
        StoredKey { info, user, .. }: StoredKey,
        digest: Option<[u8; 32]>,
    ) -> Caller {
        let mut cached = self.cached.lock();
        let cached = cached.entry(info.id.clone()).or_insert_with(|| CachedKey {
            caller: Caller::from_key(&info, user, self.key_limits),
            digest,
        });
        cached.digest = cached.digest.or(digest);
        cached.caller.clone()
    }
}

fn invalid_key_error() -> Error {
    Error::new(
        Code::KeyInvalid,
        "the API key is not one of this target's; check ZEROSHOT_API_KEY",
    )
}
