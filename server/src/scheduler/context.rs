//! What the scheduler and its drivers share.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;
use zeroshot_executor::ExecutorFactory;
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::receipt::ReceiptSigner;
use zeroshot_store::Store;

use crate::broadcaster::LedgerBroadcaster;
use crate::cipher::SecretCipher;

/// After a restart, a server replays all its runs. This many are in memory and on a core at once.
const MAX_CONCURRENT_REPLAYS: usize = 2;

/// What every driver needs.
pub struct DriverContext {
    pub server_id: String,
    pub broadcaster: LedgerBroadcaster,
    /// Holds what outlasts a run. It differs from `store` only for local runs, which share it.
    pub config_store: Store,
    pub executors: Arc<dyn ExecutorFactory>,
    pub cipher: SecretCipher,
    pub receipt_signer: ReceiptSigner,
    pub max_log_bytes: u64,
    pub exports_traces: bool,
    /// Notified when a run gives up its slot, or wants one again.
    pub(super) slots_changed: Notify,
    pub(super) replay_permits: Semaphore,
    run_locks: Mutex<HashMap<RunId, Weak<tokio::sync::Mutex<()>>>>,
}

/// How the scheduler reaches one driver.
#[derive(Default)]
pub(super) struct DriverHandle {
    /// Cancelled when the run has a stop command.
    pub stop: CancellationToken,
    /// Notified when the run has commands that need a reply.
    pub has_commands: Notify,
    /// Notified when the run may belong to another server by now.
    pub recheck_owner: Notify,
    pub slot: Mutex<SlotState>,
    pub slot_granted: Notify,
}

/// Whether a run counts against `--max-runs`.
#[derive(Default, Clone, Copy, PartialEq)]
pub(super) enum SlotState {
    #[default]
    Held,
    /// The run only waits for its forge or for people, or is ending.
    Released,
    Wanted,
}

impl DriverContext {
    pub fn new(
        server_id: String,
        broadcaster: LedgerBroadcaster,
        config_store: Store,
        executors: Arc<dyn ExecutorFactory>,
        cipher: SecretCipher,
        receipt_signer: ReceiptSigner,
        max_log_bytes: u64,
    ) -> Self {
        Self {
            server_id,
            broadcaster,
            config_store,
            executors,
            cipher,
            receipt_signer,
            max_log_bytes,
            exports_traces: false,
            slots_changed: Notify::new(),
            replay_permits: Semaphore::new(MAX_CONCURRENT_REPLAYS),
            run_locks: Mutex::default(),
        }
    }

    pub(super) fn store(&self) -> &Store {
        &self.broadcaster.store
    }

    /// Returns the lock on a run's files and containers. It keeps the sweeper from removing them
    /// while a driver uses them.
    pub(super) fn run_lock(&self, run: &RunId) -> Arc<tokio::sync::Mutex<()>> {
        let mut locks = self.run_locks.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(run).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(run.clone(), Arc::downgrade(&lock));
        lock
    }
}
