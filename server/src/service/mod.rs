//! What each method does. JSON-RPC and the HTTP routes are both thin adapters over this.

mod keys;
mod resume;
mod runs;
mod secrets;
mod streams;
mod submit;

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};
pub use streams::Opened;
use zeroshot_protocol::api::{
    Capabilities, Discover, Hello, Initialize, Nothing, PROTOCOL_VERSION, Welcome,
};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::graph::Profile;
use zeroshot_protocol::openrpc;

use crate::auth::{Allowed, Authority};
use crate::hub::Hub;
use crate::pool::Pool;
use crate::seal::Sealer;
use crate::store::Store;

pub struct Service {
    pub store: Store,
    pub hub: Hub,
    pub pool: Pool,
    pub authority: Authority,
    pub sealer: Sealer,
    pub source_folders: Vec<PathBuf>,
}

impl Service {
    pub async fn initialize(
        self: Arc<Self>,
        _: Allowed<Initialize>,
        hello: Hello,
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
        _: Allowed<Discover>,
        _: Nothing,
    ) -> Result<Value, Error> {
        static DOCUMENT: LazyLock<Value> = LazyLock::new(openrpc::document);
        Ok(DOCUMENT.clone())
    }
}
