//! The methods with which a client learns what the server supports.

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};
use zeroshot_protocol::api::{
    Capabilities, Discover, EmptyParams, Initialize, InitializeParams, PROTOCOL_VERSION, Welcome,
};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::graph::Profile;
use zeroshot_protocol::openrpc;

use super::state::Service;
use crate::auth::Authorized;

impl Service {
    pub async fn initialize(
        self: Arc<Self>,
        _: Authorized<Initialize>,
        params: InitializeParams,
    ) -> Result<Welcome, Error> {
        if params.protocol_version != PROTOCOL_VERSION {
            let message = format!("this target speaks {PROTOCOL_VERSION} only");
            let error = Error::new(Code::UnsupportedProtocol, message);
            return Err(error.with("supportedProtocolVersion", PROTOCOL_VERSION));
        }
        Ok(Welcome {
            protocol_version: params.protocol_version,
            capabilities: Capabilities {
                graph_profiles: vec![Profile::Full],
                logs: true,
                agent_attach: true,
            },
            status: json!({
                "phase": "empty",
                "observedGeneration": null,
                "currentRunId": null,
                "atCursor": null,
            }),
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
