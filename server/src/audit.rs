//! Writes the audit log. A change is written before it is answered. Refusals are gathered first,
//! so that a flood of them costs a bounded amount of memory, disk and time.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use zeroshot_protocol::api::Method;
use zeroshot_protocol::audit::{AuditEntry, AuditEvent};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::keys::KeyId;
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;

use crate::auth::{Allowed, Caller};
use crate::store::Store;

const WINDOW: Duration = Duration::from_secs(60);
const SAVE_INTERVAL: Duration = Duration::from_millis(500);
/// In one window, for each key and for all strangers together. The rest are only counted.
const MOST_KINDS_OF_REFUSAL: usize = 32;
/// While the database is away.
const MOST_UNSAVED: usize = 20_000;

pub struct Audit {
    store: Store,
    gathered: Mutex<Gathered>,
    saving: tokio::sync::Mutex<()>,
}

struct Gathered {
    since: Instant,
    /// The ids of this window's refusals.
    refusals: HashMap<Option<KeyId>, HashMap<AuditEvent, String>>,
    /// By id. Their counts are those that the store does not have yet.
    unsaved: HashMap<String, AuditEntry>,
}

impl Audit {
    pub fn new(store: Store) -> Self {
        let gathered =
            Gathered { since: Instant::now(), refusals: HashMap::new(), unsaved: HashMap::new() };
        Self { store, gathered: Mutex::new(gathered), saving: Default::default() }
    }

    pub async fn done<M: Method>(&self, caller: &Allowed<M>, detail: impl ToString) {
        self.done_to(caller.team(), caller, detail).await;
    }

    pub async fn done_to<M: Method>(
        &self,
        team: &Name,
        caller: &Allowed<M>,
        detail: impl ToString,
    ) {
        let event = event(Some(caller), M::NAME);
        self.record(AuditEvent { team: Some(team.clone()), detail: detail.to_string(), ..event })
            .await;
    }

    /// If the store fails, it is saved later.
    pub async fn record(&self, event: AuditEvent) {
        let id = announce(&event);
        self.gathered.lock().add(AuditEntry { id, at: Timestamp::now(), event, count: 1 });
        self.save().await;
    }

    pub fn refused(&self, caller: Option<&Caller>, address: IpAddr, action: &str, error: &Error) {
        let detail = match error.code {
            // These quote the request, in which a secret may be misplaced.
            Code::SchemaViolation | Code::RouteNotFound => error.code.meaning(),
            Code::RequestInvalid => error.message.split(": ").next().unwrap_or_default(),
            _ => &error.message,
        };
        let mut event = AuditEvent {
            address: Some(address),
            refusal: Some(error.code),
            detail: detail.into(),
            ..event(caller, action)
        };
        let mut gathered = self.gathered.lock();
        if gathered.since.elapsed() > WINDOW {
            (gathered.since, gathered.refusals) = (Instant::now(), HashMap::new());
        }
        let kinds = gathered.refusals.entry(event.key_id.clone()).or_default();
        if kinds.len() >= MOST_KINDS_OF_REFUSAL && !kinds.contains_key(&event) {
            let detail = "too many different refusals to list".into();
            event = AuditEvent { address: None, action: "various".into(), detail, ..event };
        }
        let id = kinds.entry(event.clone()).or_insert_with_key(announce).clone();
        gathered.add(AuditEntry { id, at: Timestamp::now(), event, count: 1 });
    }

    pub async fn save(&self) {
        let _saving = self.saving.lock().await;
        let entries: Vec<_> =
            std::mem::take(&mut self.gathered.lock().unsaved).into_values().collect();
        if !entries.is_empty()
            && let Err(error) = self.store.add_to_audit(&entries).await
        {
            tracing::warn!("cannot write the audit log yet: {error}");
            entries.into_iter().for_each(|entry| self.gathered.lock().add(entry));
        }
    }

    pub async fn keep_saving(&self) -> Infallible {
        loop {
            tokio::time::sleep(SAVE_INTERVAL).await;
            self.save().await;
        }
    }
}

impl Gathered {
    fn add(&mut self, entry: AuditEntry) {
        if let Some(earlier) = self.unsaved.get_mut(&entry.id) {
            earlier.count = earlier.count.saturating_add(entry.count);
        } else if self.unsaved.len() < MOST_UNSAVED || entry.event.refusal.is_none() {
            self.unsaved.insert(entry.id.clone(), entry);
        }
    }
}

fn event(caller: Option<&Caller>, action: &str) -> AuditEvent {
    AuditEvent {
        team: caller.map(|caller| caller.team().clone()),
        actor: caller.map(|caller| caller.name().clone()),
        key_id: caller.and_then(|caller| caller.key_id().cloned()),
        address: caller.and_then(Caller::address),
        action: action.into(),
        ..AuditEvent::default()
    }
}

/// Puts a new entry in the server's log too, and returns its id.
fn announce(event: &AuditEvent) -> String {
    tracing::info!(
        team = event.team.as_ref().map(|team| team.as_str()),
        actor = event.actor.as_ref().map(|actor| actor.as_str()),
        address = event.address.map(tracing::field::display),
        refusal = event.refusal.map(Code::name),
        detail = event.detail,
        "{}",
        event.action,
    );
    uuid::Uuid::now_v7().simple().to_string()
}
