//! The discovery documents that the released client reads before every operation. They need no key.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};
use zeroshot_protocol::api::SOCKET_PATH;
use zeroshot_protocol::error::{Code, Error};

use super::error::ApiError;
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
    // The client requires a description of the login flow, although it never uses one with a key.
    document["authentication"] = "hosted_oauth".into();
    document["oauth"] = json!({
        "metadataUrl": format!("{origin}/oauth/metadata"),
        "deviceAuthorizationEndpoint": format!("{origin}/oauth/device"),
        "tokenEndpoint": format!("{origin}/oauth/token"),
        "revocationEndpoint": format!("{origin}/oauth/revoke"),
        "clientId": "cli",
        "deviceGrantType": "urn:ietf:params:oauth:grant-type:device_code",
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
        "device_authorization_endpoint": format!("{origin}/oauth/device"),
        "token_endpoint": format!("{origin}/oauth/token"),
        "revocation_endpoint": format!("{origin}/oauth/revoke"),
    }))
}

pub async fn no_login() -> ApiError {
    Error::new(
        Code::KeyMissing,
        "this target has no login; set ZEROSHOT_API_KEY to an API key",
    )
    .into()
}
