//! What each method does. JSON-RPC and the HTTP routes are both thin adapters over this.

mod changes;
mod connections;
mod deliveries;
mod drafts;
mod history;
mod inspect;
mod keys;
mod profiles;
mod receipts;
mod resume;
mod runs;
mod secrets;
mod streams;
mod submit;
mod tasks;
mod teams;
mod usage;

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};
pub use streams::{Events, Opened};
use tokio::sync::Semaphore;
use zeroshot_executor::Machine;
use zeroshot_protocol::api::{
    Capabilities, Discover, EmptyParams, Initialize, InitializeParams, PROTOCOL_VERSION, Welcome,
};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::graph::Profile;
use zeroshot_protocol::openrpc;

use crate::audit::Audit;
use crate::auth::{Authenticator, Authorized, Caller};
use crate::broadcaster::LedgerBroadcaster;
use crate::metrics::Metrics;
use crate::scheduler::Scheduler;
use crate::seal::SecretCipher;
use zeroshot_store::Store;

pub const MAX_CONCURRENT_HISTORY_READS: usize = 2;
const DEFAULT_PAGE: u32 = 50;

pub struct Service {
    pub store: Store,
    /// Has the connections and profiles. It is another only for a local run.
    pub shelves: Store,
    pub broadcaster: LedgerBroadcaster,
    pub scheduler: Scheduler,
    pub machine: Arc<Machine>,
    /// Limits how many requests read a whole ledger at once, so that they cannot starve live runs.
    pub history_permits: Semaphore,
    pub authority: Authenticator,
    pub cipher: SecretCipher,
    pub audit: Audit,
    pub metrics: Arc<Metrics>,
    pub storage: PathBuf,
    pub source_folders: Vec<PathBuf>,
}

impl Service {
    fn is_local(&self) -> bool {
        self.machine.local.is_some()
    }

    /// Every error that a caller is answered with passes here.
    pub fn note_refusal(
        &self,
        caller: Option<&Caller>,
        address: IpAddr,
        action: &str,
        error: &Error,
    ) {
        self.metrics.count_refusal(error.code);
        self.audit.refused(caller, address, action, error);
    }

    pub async fn initialize(
        self: Arc<Self>,
        _: Authorized<Initialize>,
        hello: InitializeParams,
    ) -> Result<Welcome, Error> {
        if hello.protocol_version != PROTOCOL_VERSION {
            let message = format!("this target speaks {PROTOCOL_VERSION} only");
            let error = Error::new(Code::UnsupportedProtocol, message);
            return Err(error.with("supportedProtocolVersion", PROTOCOL_VERSION));
        }
        Ok(Welcome {
            protocol_version: hello.protocol_version,
            capabilities: Capabilities {
                graph_profiles: vec![Profile::Full],
                logs: true,
                agent_attach: true,
            },
            status: json!({"phase": "empty", "observedGeneration": null, "currentRunId": null, "atCursor": null}),
        })
    }

    pub async fn discover(
        self: Arc<Self>,
        _: Authorized<Discover>,
        _: EmptyParams,
    ) -> Result<Value, Error> {
        static DOCUMENT: LazyLock<Value> = LazyLock::new(openrpc::document);
        Ok(DOCUMENT.clone())
    }
}

fn page_size(asked: Option<u32>, largest: u32) -> Result<u32, Error> {
    let size = Some(asked.unwrap_or(DEFAULT_PAGE)).filter(|size| (1..=largest).contains(size));
    size.ok_or_else(|| invalid(format!("`limit` is from 1 to {largest}")))
}

fn forbidden(message: impl ToString) -> Error {
    Error::new(Code::Forbidden, message)
}

fn invalid(message: impl ToString) -> Error {
    Error::new(Code::RequestInvalid, message)
}
