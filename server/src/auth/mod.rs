//! Who is calling. A key is checked with argon2id once, and then remembered by a quick digest.

mod caller;
mod issue;
mod key;
mod quota;
mod throttle;

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::IpAddr;
use std::time::Duration;

pub use caller::{Authorized, Caller, OPERATORS};
pub use issue::{DEFAULT_LIFETIME, Rights, create_first_admin_key, mint, reset_admin_key};
use parking_lot::Mutex;
pub use quota::KeyLimits;
use subtle::ConstantTimeEq;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::keys::{KeyId, KeyInfo};
use zeroshot_protocol::time::Timestamp;

use self::key::PlaintextKey;
use self::throttle::{KeyIdCache, Throttle};
use crate::seal::SecretCipher;
use zeroshot_store::{self as store, Store};

const TICKET_PREFIX: &str = "zst_";
const TICKET_LIFETIME: Duration = Duration::from_secs(60);
/// Expiry, and revocation by another process, are noticed this soon.
const WATCH_INTERVAL: Duration = Duration::from_millis(400);
/// Covers slow commits, and other servers' clocks.
const CHANGE_SLACK_MILLISECONDS: i64 = 300_000;
/// So that a client that keeps trying an expired key does not cost a hash each time.
const EXPIRED_KEYS_REMEMBERED: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy)]
pub struct Access {
    pub needs_keys: bool,
    pub key_limits: KeyLimits,
    /// From one address in a minute.
    pub max_failed_sign_ins: u32,
}

pub struct Authenticator {
    store: Store,
    cipher: SecretCipher,
    key_limits: KeyLimits,
    /// On a target without keys.
    anyone: Option<Caller>,
    known: Mutex<HashMap<KeyId, Known>>,
    throttle: Throttle,
    roll: KeyIdCache,
}

struct Known {
    caller: Caller,
    /// `None` for a key that has been seen only through a ticket.
    digest: Option<[u8; 32]>,
}

impl Authenticator {
    pub fn new(store: Store, cipher: SecretCipher, access: Access) -> Self {
        Self {
            store,
            cipher,
            key_limits: access.key_limits,
            anyone: (!access.needs_keys).then(|| Caller::anyone(access.key_limits)),
            known: Mutex::default(),
            throttle: Throttle::new(access.max_failed_sign_ins),
            roll: KeyIdCache::default(),
        }
    }

    pub fn needs_keys(&self) -> bool {
        self.anyone.is_none()
    }

    /// Whose API key this is. They have yet to be admitted.
    pub async fn by_key(&self, bearer: Option<&str>, address: IpAddr) -> Result<Caller, Error> {
        if let Some(anyone) = &self.anyone {
            return Ok(anyone.clone().at(address));
        }
        let missing = || {
            Error::new(
                Code::KeyMissing,
                "this target needs an API key; set ZEROSHOT_API_KEY",
            )
        };
        let key = PlaintextKey::parse(bearer.ok_or_else(missing)?);
        let caller = match key.as_ref().and_then(|key| self.recall(key)) {
            Some(caller) => caller,
            None => self.verify_from(address, key).await?,
        };
        Ok(caller.at(address))
    }

    /// Whose API key or session ticket this is.
    pub async fn by_key_or_ticket(
        &self,
        bearer: Option<&str>,
        address: IpAddr,
    ) -> Result<Caller, Error> {
        let ticket =
            bearer.and_then(|bearer| hex::decode(bearer.strip_prefix(TICKET_PREFIX)?).ok());
        let opened: Option<(KeyId, Timestamp)> =
            ticket.and_then(|sealed| self.cipher.open(TICKET_PREFIX, &sealed));
        let Some((id, _)) = opened.filter(|(_, until)| Timestamp::now() < *until) else {
            return self.by_key(bearer, address).await;
        };
        self.by_id(id, address).await
    }

    /// For a key's id that this target has sealed.
    pub async fn by_id(&self, id: KeyId, address: IpAddr) -> Result<Caller, Error> {
        let known = self.known.lock().get(&id).map(|known| known.caller.clone());
        let caller = match known {
            Some(caller) => caller,
            None => self.remember(self.store.key(&id).await?.ok_or_else(invalid)?.info, None),
        };
        Ok(caller.at(address))
    }

    /// Refuses a key that has ended, or that is asking too often.
    pub async fn admit(&self, caller: &Caller) -> Result<(), Error> {
        caller.check_key()?;
        caller.quota().request()?;
        // A full disk must not lock out those who come to see what is wrong.
        if let Err(error) = self.record_use(caller).await {
            tracing::warn!("cannot record a key's use: {error}");
        }
        Ok(())
    }

    /// What the released client shows in place of its key to open a WebSocket.
    pub fn ticket(&self, caller: &Caller) -> Option<String> {
        let ticket = (caller.key_id()?, Timestamp::now().plus(TICKET_LIFETIME));
        Some(TICKET_PREFIX.to_owned() + &hex::encode(self.cipher.seal(TICKET_PREFIX, &ticket)))
    }

    /// Takes note of a revocation or a rotation.
    pub fn update(&self, key: &KeyInfo) {
        if let Some(known) = self.known.lock().get(&key.id) {
            known.caller.update(key);
        }
    }

    /// Ends the sockets and streams of keys that expire or are revoked elsewhere.
    pub async fn keep_watch(&self) -> Infallible {
        let expiry = async {
            loop {
                tokio::time::sleep(WATCH_INTERVAL).await;
                self.known
                    .lock()
                    .retain(|_, known| known.caller.end_if_expired() < EXPIRED_KEYS_REMEMBERED);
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
        let since = Timestamp(checked.0 - CHANGE_SLACK_MILLISECONDS);
        self.store
            .keys_changed_since(since)
            .await?
            .iter()
            .for_each(|key| self.update(key));
        let callers: Vec<_> = self
            .known
            .lock()
            .values()
            .map(|known| known.caller.clone())
            .collect();
        for caller in callers {
            self.record_use(&caller).await?;
        }
        Ok(())
    }

    async fn record_use(&self, caller: &Caller) -> Result<(), store::Error> {
        match caller.key_id().zip(caller.take_unrecorded_use()) {
            Some((id, at)) => self.store.note_key_use(id, at).await,
            None => Ok(()),
        }
    }

    fn recall(&self, key: &PlaintextKey) -> Option<Caller> {
        let known = self.known.lock();
        let Known { caller, digest } = known.get(&key.id)?;
        bool::from(digest.as_ref()?.ct_eq(&key.digest())).then(|| caller.clone())
    }

    /// An address that is over its limit is not shut out, since a right key may come through the
    /// same proxy. But its wrong keys no longer reach the store.
    async fn verify_from(
        &self,
        address: IpAddr,
        key: Option<PlaintextKey>,
    ) -> Result<Caller, Error> {
        if self.throttle.count_attempt(address) {
            let caller = self.verify(key.ok_or_else(invalid)?).await?;
            self.throttle.forgive(address);
            return Ok(caller);
        }
        match key {
            Some(key) if self.roll.has(&self.store, &key.id).await? => self.verify(key).await,
            _ => {
                tokio::time::sleep(throttle::DELAY).await;
                let message = format!(
                    "{}. Too many wrong keys have come from your address",
                    invalid().message
                );
                Err(Error::new(Code::Throttled, message))
            }
        }
    }

    async fn verify(&self, key: PlaintextKey) -> Result<Caller, Error> {
        let stored = self.store.key(&key.id).await?.ok_or_else(invalid)?;
        let turn = issue::HASHING.acquire().await;
        if let Some(recalled) = self.recall(&key) {
            return Ok(recalled);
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
        let known = known.entry(info.id.clone()).or_insert_with(|| Known {
            caller: Caller::of(info, self.key_limits),
            digest,
        });
        known.digest = known.digest.or(digest);
        known.caller.clone()
    }
}

fn invalid() -> Error {
    Error::new(
        Code::KeyInvalid,
        "the API key is not one of this target's; check ZEROSHOT_API_KEY",
    )
}
