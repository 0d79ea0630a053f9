//! Builds the audit log's events, and records refusals.
//!
//! The store writes a change's event in the change's own transaction. Refusals are gathered first,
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

use crate::auth::{Authorized, Caller};
use zeroshot_store::{Store, log_event, new_entry};

const WINDOW: Duration = Duration::from_secs(60);
const SAVE_INTERVAL: Duration = Duration::from_millis(500);
/// In one window, for each key and for all strangers together. The rest are only counted.
const MAX_KINDS_OF_REFUSAL: usize = 32;
/// While the database is away.
const MAX_UNSAVED: usize = 20_000;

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
        let gathered = Gathered {
            since: Instant::now(),
            refusals: HashMap::new(),
            unsaved: HashMap::new(),
        };
        Self {
            store,
            gathered: Mutex::new(gathered),
            saving: Default::default(),
        }
    }

    pub fn refused(&self, caller: Option<&Caller>, address: IpAddr, action: &str, error: &Error) {
        let detail = match error.code {
            // These quote the request, in which a secret may be misplaced.
            Code::SchemaViolation | Code::RouteNotFound | Code::RequestInvalid => {
                error.code.meaning()
            }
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
        if kinds.len() >= MAX_KINDS_OF_REFUSAL && !kinds.contains_key(&event) {
            let detail = "too many different refusals to list".into();
            event = AuditEvent {
                address: None,
                action: "various".into(),
                detail,
                ..event
            };
        }
        let entry = new_entry(event);
        let id = kinds
            .entry(entry.event.clone())
            .or_insert_with_key(|event| {
                log_event(event);
                entry.id.clone()
            });
        let id = id.clone();
        gathered.add(AuditEntry { id, ..entry });
    }

    /// Writes the gathered refusals. They stay in memory until the store has them, so none is lost
    /// if this fails or is cancelled.
    pub async fn save(&self) {
        let _saving = self.saving.lock().await;
        let entries: Vec<_> = self.gathered.lock().unsaved.values().cloned().collect();
        if entries.is_empty() {
            return;
        }
        match self.store.add_refusals(&entries).await {
            Ok(()) => self.gathered.lock().mark_saved(&entries),
            Err(error) => tracing::warn!("cannot write the audit log yet: {error}"),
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
        } else if self.unsaved.len() < MAX_UNSAVED {
            self.unsaved.insert(entry.id.clone(), entry);
        }
    }

    /// Keeps only the repeats that arrived while `saved` were being written.
    fn mark_saved(&mut self, saved: &[AuditEntry]) {
        for entry in saved {
            if let Some(unsaved) = self.unsaved.get_mut(&entry.id) {
                unsaved.count -= entry.count;
            }
        }
        self.unsaved.retain(|_, entry| entry.count > 0);
    }
}

/// Describes a change that the caller makes in their own team.
pub fn change<M: Method>(caller: &Authorized<M>, detail: impl ToString) -> AuditEvent {
    change_in(caller.team(), caller, detail)
}

/// Describes a change that the caller makes in `team`.
pub fn change_in<M: Method>(
    team: &Name,
    caller: &Authorized<M>,
    detail: impl ToString,
) -> AuditEvent {
    let event = event(Some(caller), M::NAME);
    AuditEvent {
        team: Some(team.clone()),
        detail: detail.to_string(),
        ..event
    }
}

/// Describes a command that is run on the target's machine, with no key.
pub fn command(name: &str, detail: impl ToString) -> AuditEvent {
    AuditEvent {
        detail: detail.to_string(),
        ..event(None, name)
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
