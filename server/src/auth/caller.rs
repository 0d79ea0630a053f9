//! What a caller may do. Service functions take an `Allowed`, so none can be reached unchecked.

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use zeroshot_protocol::api::Method;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::keys::{KeyId, KeyInfo, Scope};
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::time::Timestamp;

/// The team of the first admin key. Its admins manage every team's keys.
pub const OPERATORS: &str = "default";
const USE_RESOLUTION: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Caller(Arc<Identity>);

struct Identity {
    /// `None` on a target without keys.
    key_id: Option<KeyId>,
    name: Label,
    team: Name,
    scopes: Vec<Scope>,
    expires_at: Timestamp,
    ended: CancellationToken,
    usage: Mutex<Usage>,
}

#[derive(Default)]
struct Usage {
    latest: Timestamp,
    recorded: Timestamp,
}

/// Proof that a caller may use the method `M`.
pub struct Allowed<M>(Caller, PhantomData<fn(M)>);

impl<M> Deref for Allowed<M> {
    type Target = Caller;

    fn deref(&self) -> &Caller {
        &self.0
    }
}

impl From<KeyInfo> for Caller {
    fn from(key: KeyInfo) -> Self {
        let caller = Self::new(Some(key.id), key.name, key.team, key.scopes, key.expires_at);
        if key.revoked_at.is_some() {
            caller.revoke();
        }
        caller
    }
}

impl Caller {
    /// Whoever calls a target without keys.
    pub(super) fn anyone() -> Self {
        let (name, team) = (Label::known("anyone"), Name::known(OPERATORS));
        Self::new(None, name, team, vec![Scope::Admin], Timestamp(i64::MAX))
    }

    fn new(
        key_id: Option<KeyId>,
        name: Label,
        team: Name,
        scopes: Vec<Scope>,
        expires_at: Timestamp,
    ) -> Self {
        let (ended, usage) = Default::default();
        Self(Arc::new(Identity { key_id, name, team, scopes, expires_at, ended, usage }))
    }

    pub fn allow<M: Method>(&self) -> Result<Allowed<M>, Error> {
        self.check_key()?;
        let has = |scope| self.0.scopes.contains(&scope);
        match M::SCOPE {
            Some(needed) if !has(needed) && !has(Scope::Admin) => Err(Error::new(
                Code::Forbidden,
                format!(
                    "`{}` needs a key with the scope `{}`; ask an admin for one",
                    M::NAME,
                    needed.name()
                ),
            )),
            _ => Ok(Allowed(self.clone(), PhantomData)),
        }
    }

    pub fn key_id(&self) -> Option<&KeyId> {
        self.0.key_id.as_ref()
    }

    pub fn name(&self) -> &Label {
        &self.0.name
    }

    pub fn team(&self) -> &Name {
        &self.0.team
    }

    /// Completes when the key expires or is revoked.
    pub fn ended(&self) -> impl Future<Output = ()> + use<> {
        self.0.ended.clone().cancelled_owned()
    }

    pub(super) fn check_key(&self) -> Result<(), Error> {
        let now = Timestamp::now();
        if now >= self.0.expires_at {
            let message = format!("the API key expired at {}; {}", self.0.expires_at, NEXT_STEP);
            return Err(Error::new(Code::KeyExpired, message));
        }
        if self.0.ended.is_cancelled() {
            return Err(Error::new(
                Code::KeyRevoked,
                format!("the API key was revoked; {NEXT_STEP}"),
            ));
        }
        self.0.usage.lock().latest = now;
        Ok(())
    }

    pub(super) fn revoke(&self) {
        self.0.ended.cancel();
    }

    pub(super) fn end_if_expired(&self) -> bool {
        let is_expired = Timestamp::now() >= self.0.expires_at;
        if is_expired {
            self.0.ended.cancel();
        }
        is_expired
    }

    /// The time of the last use, if the store's is more than a minute behind it.
    pub(super) fn take_unrecorded_use(&self) -> Option<Timestamp> {
        let mut usage = self.0.usage.lock();
        (usage.latest.since(usage.recorded) > USE_RESOLUTION).then(|| {
            usage.recorded = usage.latest;
            usage.latest
        })
    }
}

const NEXT_STEP: &str =
    "ask an admin for a new one, or run `zeroshot target reset-admin-key` on the target";
