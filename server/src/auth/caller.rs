//! An authenticated caller and its scopes. Each method of the service takes an `Authorized`, so
//! none can be called without the check.

use std::marker::PhantomData;
use std::net::IpAddr;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use zeroshot_protocol::api::Method;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::keys::{Grants, KeyId, KeyInfo, KeyKind, Scope};
use zeroshot_protocol::teams::Owner;
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::trust::CiJob;
use zeroshot_store::{AccessLevel, OwnerScope, UserId, Viewer};

use super::quota::{KeyLimits, KeyQuota};

/// The team of the first admin key. Its admins manage every team's keys.
pub const OPERATOR_TEAM: &str = "default";
/// How far a key's stored time of last use may fall behind.
const USE_RESOLUTION: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Caller {
    key: Arc<Identity>,
    address: Option<IpAddr>,
}

struct Identity {
    /// `None` on a target without keys.
    key_id: Option<KeyId>,
    kind: KeyKind,
    user: UserId,
    team: Name,
    scopes: Vec<Scope>,
    grants: Grants,
    job: Option<Box<CiJob>>,
    /// In Unix milliseconds. Rotating an API key makes it earlier, and renewing a login later.
    expires_at: AtomicI64,
    renewable_until: Option<Timestamp>,
    is_revoked: AtomicBool,
    quota: KeyQuota,
    /// Cancelled when the key expires, is revoked or gets other rights.
    ended: CancellationToken,
    usage: Mutex<Usage>,
}

impl Identity {
    fn anonymous(limits: KeyLimits) -> Self {
        Self {
            key_id: None,
            kind: KeyKind::Api,
            user: UserId::first(Label::known("anyone")),
            team: Name::known(OPERATOR_TEAM),
            scopes: vec![Scope::Admin],
            grants: Grants::default(),
            job: None,
            expires_at: i64::MAX.into(),
            renewable_until: None,
            is_revoked: false.into(),
            quota: KeyQuota::new(limits),
            ended: CancellationToken::new(),
            usage: Mutex::default(),
        }
    }
}

#[derive(Default)]
struct Usage {
    latest: Timestamp,
    recorded: Timestamp,
}

/// Proof that a caller may use the method `M`.
pub struct Authorized<M>(Caller, PhantomData<fn(M)>);

impl<M> Deref for Authorized<M> {
    type Target = Caller;

    fn deref(&self) -> &Caller {
        &self.0
    }
}

impl Caller {
    pub(super) fn from_key(key: &KeyInfo, user: UserId, limits: KeyLimits) -> Self {
        let identity = Identity {
            key_id: Some(key.id.clone()),
            kind: key.kind,
            user,
            team: key.team.clone(),
            scopes: key.scopes.clone(),
            grants: key.grants.clone(),
            job: key.job.clone(),
            expires_at: key.expires_at.0.into(),
            renewable_until: key.renewable_until,
            ..Identity::anonymous(limits)
        };
        let caller = Self {
            key: Arc::new(identity),
            address: None,
        };
        caller.update(key);
        caller
    }

    /// Returns the caller of a target without keys, who is an admin.
    pub(crate) fn anonymous(limits: KeyLimits) -> Self {
        Self {
            key: Arc::new(Identity::anonymous(limits)),
            address: None,
        }
    }

    pub(super) fn with_address(self, address: IpAddr) -> Self {
        Self {
            address: Some(address),
            ..self
        }
    }

    /// Checks that the key is valid, and has the scope that the method `M` needs.
    pub fn authorize<M: Method>(&self) -> Result<Authorized<M>, Error> {
        self.check_key()?;
        if let Some(scope) = M::SCOPE {
            self.require(scope, M::NAME)?;
        }
        Ok(Authorized(self.clone(), PhantomData))
    }

    pub fn require(&self, scope: Scope, action: &str) -> Result<(), Error> {
        if self.key.scopes.contains(&scope) || self.is_admin() {
            return Ok(());
        }
        let scope = scope.name();
        let message = match self.kind() {
            KeyKind::Api => {
                format!("`{action}` needs a key with the scope `{scope}`; ask an admin for one")
            }
            KeyKind::Ci => format!(
                "`{action}` needs the scope `{scope}`; ask an admin to add it to the trust rule"
            ),
            _ => format!(
                "`{action}` needs the scope `{scope}`; ask an admin to give it to one of your groups"
            ),
        };
        Err(Error::new(Code::Forbidden, message))
    }

    pub fn is_admin(&self) -> bool {
        self.key.scopes.contains(&Scope::Admin)
    }

    /// Returns the only team that the caller may see, or `None` if it may see all teams.
    pub fn visible_team(&self) -> Option<&Name> {
        Some(self.team()).filter(|team| team.as_str() != OPERATOR_TEAM || !self.is_admin())
    }

    pub fn grants(&self) -> &Grants {
        &self.key.grants
    }

    /// Returns true if the key may run only the profiles that it was granted.
    pub fn is_limited_to_profiles(&self) -> bool {
        !self.grants().profiles.is_empty()
    }

    pub fn viewer(&self) -> Viewer<'_> {
        Viewer {
            team: Some(self.team()),
            grants: self.grants(),
        }
    }

    /// Like `viewer`, but an operator sees the runs of every team.
    pub fn widest_viewer(&self) -> Viewer<'_> {
        Viewer {
            team: self.visible_team(),
            ..self.viewer()
        }
    }

    pub fn access_level(&self) -> AccessLevel {
        if self.is_admin() {
            return AccessLevel::Admin;
        }
        AccessLevel::Member {
            user: self.user().clone(),
            granted: self.grants().connections.clone(),
        }
    }

    pub fn owner_scope(&self, owner: Owner) -> OwnerScope {
        OwnerScope {
            team: self.team().clone(),
            user: (owner == Owner::User).then(|| self.user().clone()),
        }
    }

    pub fn quota(&self) -> &KeyQuota {
        &self.key.quota
    }

    pub fn address(&self) -> Option<IpAddr> {
        self.address
    }

    pub fn key_id(&self) -> Option<&KeyId> {
        self.key.key_id.as_ref()
    }

    pub fn name(&self) -> &Label {
        self.user().name()
    }

    pub fn user(&self) -> &UserId {
        &self.key.user
    }

    pub fn kind(&self) -> KeyKind {
        self.key.kind
    }

    pub fn scopes(&self) -> &[Scope] {
        &self.key.scopes
    }

    pub fn job(&self) -> Option<Box<CiJob>> {
        self.key.job.clone()
    }

    /// Returns the time after which the key can never work again.
    pub fn ends_at(&self) -> Timestamp {
        self.key.renewable_until.unwrap_or(self.expires_at())
    }

    pub fn team(&self) -> &Name {
        &self.key.team
    }

    /// Completes when the key expires or is revoked.
    pub fn ended(&self) -> impl Future<Output = ()> + use<> {
        self.key.ended.clone().cancelled_owned()
    }

    /// Fails if the key has expired or was revoked, and otherwise notes its use.
    pub(crate) fn check_key(&self) -> Result<(), Error> {
        let now = Timestamp::now();
        let expiry = self.expires_at();
        if now >= expiry {
            return Err(Error::new(
                Code::KeyExpired,
                self.explain_end(&format!("expired at {expiry}")),
            ));
        }
        if self.key.ended.is_cancelled() {
            return Err(Error::new(
                Code::KeyRevoked,
                self.explain_end("was revoked"),
            ));
        }
        self.key.usage.lock().latest = now;
        Ok(())
    }

    /// Applies a revocation, a rotation or a renewal of the key.
    pub(super) fn update(&self, key: &KeyInfo) {
        // Each kind of key moves its expiry one way only, so an outdated `key` does no harm.
        match self.kind() {
            KeyKind::Api => self
                .key
                .expires_at
                .fetch_min(key.expires_at.0, Ordering::Relaxed),
            _ => self
                .key
                .expires_at
                .fetch_max(key.expires_at.0, Ordering::Relaxed),
        };
        if key.revoked_at.is_some() {
            self.key.is_revoked.store(true, Ordering::Relaxed);
            self.end();
        }
    }

    /// Returns true if `key` needs a new caller, because it has other rights or has been renewed after
    /// it expired.
    pub(super) fn is_superseded_by(&self, key: &KeyInfo) -> bool {
        let has_other_rights = key.scopes != self.key.scopes || key.grants != self.key.grants;
        let is_revived = self.key.ended.is_cancelled() && Timestamp::now() < key.expires_at;
        !self.key.is_revoked.load(Ordering::Relaxed) && (has_other_rights || is_revived)
    }

    /// Returns true if the key is about to expire, unless the store has a renewal of it.
    pub(super) fn needs_renewal_within(&self, time: Duration) -> bool {
        let expiry = self.expires_at();
        let is_due = expiry <= Timestamp::now().plus(time) || self.key.ended.is_cancelled();
        is_due && expiry < self.ends_at() && !self.key.is_revoked.load(Ordering::Relaxed)
    }

    /// Ends the key's sockets and streams.
    pub(super) fn end(&self) {
        self.key.ended.cancel();
    }

    /// Ends the key's sockets and streams if it has expired. Returns how long ago it expired.
    pub(super) fn end_if_expired(&self) -> Duration {
        let expired_for = Timestamp::now().since(self.expires_at());
        if !expired_for.is_zero() {
            self.end();
        }
        expired_for
    }

    fn explain_end(&self, event: &str) -> String {
        let (key, advice) = match (self.kind(), self.visible_team()) {
            (KeyKind::Api, Some(_)) => ("the API key", "ask an admin for a new one"),
            (KeyKind::Api, None) => (
                "the API key",
                "`zeroshot target reset-admin-key` on the target's machine makes a new one",
            ),
            (KeyKind::Ci, _) => ("the CI job's key", "run the job again"),
            (KeyKind::Device, _) => ("the login", "sign in again with `zeroshot target login`"),
            (KeyKind::Browser | KeyKind::Automation, _) => ("the login", "sign in again"),
        };
        format!("{key} {event}; {advice}")
    }

    fn expires_at(&self) -> Timestamp {
        Timestamp(self.key.expires_at.load(Ordering::Relaxed))
    }

    /// Returns the time of the key's last use, if the stored time is more than a minute behind it.
    pub(super) fn take_unrecorded_use(&self) -> Option<Timestamp> {
        let mut usage = self.key.usage.lock();
        (usage.latest.since(usage.recorded) > USE_RESOLUTION).then(|| {
            usage.recorded = usage.latest;
            usage.latest
        })
    }
}
