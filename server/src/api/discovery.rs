//! The discovery documents that the released client reads before every operation. They need no key.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};
use zeroshot_protocol::api::SOCKET_PATH;
use zeroshot_protocol::login::{DEVICE_GRANT_TYPE, DEVICE_PATH, REVOKE_PATH, TOKEN_PATH};

use super::state::ApiState;

pub async fn document(State(api): State<Arc<ApiState>>) -> Json<Value> {
    let origin = &api.origin;
    let mut document = json!({
        "kind": "zeroshot.native-v2-target/v2",
        "authentication": "none",
        "audience": "controller",
        "runPath": "/native-v2/run",
        "sessionPath": "/native-v2/oecp-session",
        "oecpPath": SOCKET_PATH,
        "extensions": {
            "comment_delivery": {"kind": "openengine.comment-delivery/v1"},
            "git_transport": {"kind": "openengine.git-transport/v1"},
            "node_runtime_lanes": {"kind": "openengine.node-runtime-lanes/v1"},
            "workspace_recovery": {"kind": "openengine.workspace-recovery/v1"},
            "workspace_checkpoints": {"kind": "openengine.workspace-checkpoints/v1"},
        },
    });
    if !api.service.authenticator.needs_keys() {
        return Json(document);
    }
    // The client requires a description of the login flow, even from a target that has none.
    document["authentication"] = "hosted_oauth".into();
    document["oauth"] = json!({
        "metadataUrl": format!("{origin}/oauth/metadata"),
        "deviceAuthorizationEndpoint": format!("{origin}{DEVICE_PATH}"),
        "tokenEndpoint": format!("{origin}{TOKEN_PATH}"),
        "revocationEndpoint": format!("{origin}{REVOKE_PATH}"),
        "clientId": "cli",
        "deviceGrantType": DEVICE_GRANT_TYPE,
        "deviceExchangeFields": ["device_token", "device_label"],
    });
    document["loginSession"] =
        json!({"routeTemplate": "/login-session", "method": "GET", "cachePolicy": "no-store"});
    document["extensions"]["api_key"] = json!({
        "kind": "zeroshot.api-key-authentication/v1",
        "header": "Authorization",
        "scheme": "Bearer",
        "organization_header": "X-Zeroshot-Organization",
        "identity_path": "/identity",
        "delegations_path": "/delegations",
    });
    document["extensions"]["hosted_runs"] = json!({
        "kind": "zeroshot.hosted-runs/v1",
        "base_url": origin,
        "route_templates": {
            "list": "/runs",
            "status": "/runs/{run_id}",
            "watch": "/runs/{run_id}/watch{?from_cursor}",
            "logs": "/runs/{run_id}/logs{?from_cursor,execution}",
            "force": "/runs/{run_id}/force",
        },
    });
    document["extensions"]["hosted_workspace_recovery"] = json!({
        "kind": "openengine.hosted-workspace-recovery/v1",
        "route_templates": {
            "resume": "/runs/{run_id}/resume",
            "checkpoints": "/runs/{run_id}/checkpoints",
            "discard_workspace": "/runs/{run_id}/discard",
        },
    });
    document["extensions"]["connections"] = json!({
        "kind": "zeroshot.connections/v1",
        "baseUrl": origin,
        "routeTemplates": {
            "list": "/connections/list",
            "set": "/connections/set",
            "delete": "/connections/delete",
            // The client requires this name, but never calls it. There is no such route.
            "resolve": "/connections/resolve",
        },
    });
    document["extensions"]["run_profiles"] = json!({
        "kind": "zeroshot.run-profiles/v1",
        "baseUrl": origin,
        "routeTemplates": {
            "list": "/profiles/list",
            "show": "/profiles/show",
            "set": "/profiles/set",
            "delete": "/profiles/delete",
            "default": "/profiles/default",
            "run": "/profiles/run",
        },
    });
    document["extensions"]["merge_plans"] = json!({
        "kind": "zeroshot.merge-plans/v1",
        "baseUrl": origin,
        "routeTemplates": {
            "create": "/plans",
            "status": "/plans/{plan_id}",
            "force": "/plans/{plan_id}/force",
        },
    });
    Json(document)
}

/// Returns the document that `target add` reads when it has no key in its environment.
pub async fn oauth_metadata(State(api): State<Arc<ApiState>>) -> Json<Value> {
    let origin = &api.origin;
    Json(json!({
        "device_authorization_endpoint": format!("{origin}{DEVICE_PATH}"),
        "token_endpoint": format!("{origin}{TOKEN_PATH}"),
        "revocation_endpoint": format!("{origin}{REVOKE_PATH}"),
    }))
}
