//! The state that all API methods share.

use std::net::IpAddr;
use std::sync::Arc;

use tokio::sync::Semaphore;
use zeroshot_executor::Machine;
use zeroshot_protocol::api::Method;
use zeroshot_protocol::error::Error;
use zeroshot_protocol::origin::Origin;
use zeroshot_proxy::WebhookClient;
use zeroshot_store::Store;

use super::errors::invalid;
use super::identity::SignIn;
use super::traces::TraceExporter;
use super::triggers::ForgeClients;
use crate::auth::{Authenticator, Authorized, Caller};
use crate::broadcaster::LedgerBroadcaster;
use crate::cipher::SecretCipher;
use crate::metrics::Metrics;
use crate::refusal_log::RefusalLog;
use crate::scheduler::Scheduler;

pub const MAX_CONCURRENT_HISTORY_READS: usize = 2;

/// The signature of the function that implements the method `M`.
pub type Handler<M, Reply> = fn(Arc<Service>, Authorized<M>, <M as Method>::Params) -> Reply;

pub struct Service {
    pub store: Store,
    /// The store for connections and profiles. It differs from `store` only for a local run.
    pub config_store: Store,
    pub broadcaster: LedgerBroadcaster,
    pub scheduler: Scheduler,
    pub machine: Arc<Machine>,
    /// Limits how many requests read a whole ledger at once, so that they cannot starve live runs.
    pub history_permits: Semaphore,
    pub authenticator: Authenticator,
    pub cipher: SecretCipher,
    pub refusal_log: RefusalLog,
    pub metrics: Arc<Metrics>,
    /// Where clients reach this server, for links to it.
    pub origin: Origin,
    pub forge_clients: ForgeClients,
    pub webhook_client: WebhookClient,
    pub sign_in: SignIn,
    pub trace_exporter: Option<TraceExporter>,
}

impl Service {
    pub(super) fn is_local(&self) -> bool {
        self.machine.local.is_some()
    }

    /// Refuses what needs a server that keeps running. `feature` is the subject of the message.
    pub(super) fn require_target(&self, feature: &str) -> Result<(), Error> {
        if self.is_local() {
            return Err(invalid(format!(
                "{feature} needs a target; start one with `zeroshot target serve`, and name it with `--target`"
            )));
        }
        Ok(())
    }

    /// Records an error in the metrics and the audit log. Every error that a caller gets passes
    /// through here.
    pub fn record_refusal(
        &self,
        caller: Option<&Caller>,
        address: IpAddr,
        action: &str,
        error: &Error,
    ) {
        self.metrics.count_refusal(error.code);
        self.refusal_log.record(caller, address, action, error);
    }
}
