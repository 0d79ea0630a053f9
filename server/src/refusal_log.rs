//! Writes refused requests to the audit log.
//!
//! Refusals are counted in memory first, so that a flood of them costs a bounded amount of memory,
//! disk and time.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use zeroshot_protocol::audit::{AuditEntry, AuditEvent};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::keys::KeyId;
use zeroshot_store::{Store, log_event, new_entry};

use crate::audit;
use crate::auth::Caller;

const WINDOW: Duration = Duration::from_secs(60);
const SAVE_INTERVAL: Duration = Duration::from_millis(500);
/// The limit in one window, for each key and for all unauthenticated callers together. Further
/// refusals are only counted.
const MAX_KINDS_OF_REFUSAL: usize = 32;
/// The limit on entries that wait in memory while the database is unavailable.
const MAX_UNSAVED: usize = 20_000;

pub struct RefusalLog {
    store: Store,
    pending: Mutex<PendingRefusals>,
    saving: tokio::sync::Mutex<()>,
}

struct PendingRefusals {
    since: Instant,
    /// The entry id of each distinct refusal in this window, by API key.
    refusals: HashMap<Option<KeyId>, HashMap<AuditEvent, String>>,
    /// The entries to write, by id. Their counts are what the store does not have yet.
    unsaved: HashMap<String, AuditEntry>,
}

impl RefusalLog {
    pub fn new(store: Store) -> Self {
        let pending = PendingRefusals {
            since: Instant::now(),
            refusals: HashMap::new(),
            unsaved: HashMap::new(),
        };
        Self {
            store,
            pending: Mutex::new(pending),
            saving: Default::default(),
        }
    }

    pub fn record(&self, caller: Option<&Caller>, address: IpAddr, action: &str, error: &Error) {
        let detail = match error.code {
            // These messages quote the request, which may hold a misplaced secret.
            Code::SchemaViolation | Code::RouteNotFound | Code::RequestInvalid => {
                error.code.meaning()
            }
            _ => &error.message,
        };
        let mut event = AuditEvent {
            address: Some(address),
            refusal: Some(error.code),
            detail: detail.into(),
            ..audit::event(caller, action)
        };
        let mut pending = self.pending.lock();
        if pending.since.elapsed() > WINDOW {
            pending.since = Instant::now();
            pending.refusals = HashMap::new();
        }
        let kinds = pending.refusals.entry(event.key_id.clone()).or_default();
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
        pending.add(AuditEntry { id, ..entry });
    }

    /// Writes the pending refusals. They stay in memory until the store has them, so none is lost
    /// if this fails or is cancelled.
    pub async fn save(&self) {
        let _saving = self.saving.lock().await;
        let entries: Vec<_> = self.pending.lock().unsaved.values().cloned().collect();
        if entries.is_empty() {
            return;
        }
        match self.store.add_refusals(&entries).await {
            Ok(()) => self.pending.lock().mark_saved(&entries),
            Err(error) => tracing::warn!("cannot write the audit log yet: {error}"),
        }
    }

    pub async fn save_periodically(&self) -> Infallible {
        loop {
            tokio::time::sleep(SAVE_INTERVAL).await;
            self.save().await;
        }
    }
}

impl PendingRefusals {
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
