//! Authentication and scopes: every method and route requires a valid key with the right scope.

use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use crate::support::graph::profile_run;
use crate::support::socket::{OPENRPC, Socket};
use crate::support::*;

const SCOPES: [&str; 8] = [
    "runs:read",
    "runs:submit",
    "runs:control",
    "runs:approve",
    "connections:write",
    "profiles:write",
    "metrics:read",
    "admin",
];
const ANY_KEY: &str = "any key";
const NO_KEY: &str = "no key";

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// Creates one key for each scope.
fn one_key_for_each_scope(target: &Target) -> [(&'static str, String); 8] {
    SCOPES.map(|scope| {
        (
            scope,
            text(&target.create_key(scope, &[])["key"]).to_owned(),
        )
    })
}

fn is_allowed(scope: &str, needed: &str) -> bool {
    [scope, ANY_KEY, NO_KEY].contains(&needed) || scope == "admin"
}

#[test]
fn every_method_needs_its_scope() {
    let target = Target::process(&[]);
    let run = target.submit(&Run::of([Node::idle("work")]));
    target.logs(&run).until("ready");
    let revocable = target.create_key("runs:read", &[]);
    let old = target.create_key("runs:read", &[]);
    let scope = json!({"scope": "org"});
    let profile = json!({"scope": "org", "name": "empty"});
    target.set_profile("kept", &Run::of([]));
    let unknown = uuid::Uuid::now_v7();
    let words = json!({"runId": unknown, "words": "Be brief."});
    let missing = json!({"name": "missing"});
    let expired_plan = json!({
        "submissionKey": "k",
        "title": "t",
        "expiresAt": "2020-01-01T00:00:00Z",
        "source": {"repository": "/", "branch": "main"},
        "profile": profile,
        "runs": [],
    });
    let on = json!({"kind": "cron", "expression": "never"});
    let trigger =
        json!({"name": "t", "definition": {"on": on, "profile": "kept", "repository": "/"}});
    let trust_rule = json!({"name": "t", "issuer": "https://ci.example", "claims": {"sub": ["job"]}, "scopes": ["admin"]});
    let cases = [
        (
            "initialize",
            ANY_KEY,
            json!({"protocolVersion": "openengine.cluster/v1"}),
        ),
        ("rpc.discover", ANY_KEY, json!({})),
        ("run/submit", "runs:submit", Run::of([]).0),
        (
            "attachment/upload",
            "runs:submit",
            json!({"runId": uuid::Uuid::now_v7(), "data": "AA=="}),
        ),
        ("run/list", "runs:read", json!({})),
        ("run/search", "runs:read", json!({})),
        ("run/status", "runs:read", run.clone()),
        ("run/inspect", "runs:read", run.clone()),
        ("run/usage", "runs:read", run.clone()),
        ("run/history", "runs:read", run.clone()),
        ("run/outline", "runs:read", run.clone()),
        ("run/process", "runs:read", run.clone()),
        ("run/moment", "runs:read", run.clone()),
        (
            "run/execution",
            "runs:read",
            json!({"runId": run["runId"], "execution": "exec-1"}),
        ),
        ("run/report", "runs:read", run.clone()),
        ("run/diff", "runs:read", run.clone()),
        ("task/resolve", "runs:submit", json!({"url": "no address"})),
        ("source/resolve", "runs:submit", json!({"repository": "/"})),
        ("run/watch", "runs:read", run.clone()),
        ("run/logs", "runs:read", run.clone()),
        (
            "run/attach",
            "runs:read",
            json!({"runId": run["runId"], "execution": "exec-1"}),
        ),
        ("run/force", "runs:control", run.clone()),
        ("run/checkpoints", "runs:read", run.clone()),
        ("run/connections", "runs:read", run.clone()),
        (
            "run/resume",
            "runs:control",
            json!({"runId": run["runId"], "successorRunId": uuid::Uuid::now_v7()}),
        ),
        ("run/continue", "runs:submit", words.clone()),
        (
            "run/deliver",
            "runs:submit",
            json!({"runId": unknown, "mode": "push"}),
        ),
        ("run/steer", "runs:submit", words.clone()),
        ("inbox/list", "runs:read", json!({})),
        ("run/approve", "runs:approve", words.clone()),
        ("run/reject", "runs:approve", words),
        ("run/discard_workspace", "runs:control", run.clone()),
        ("run/receipt", "runs:read", run.clone()),
        ("receipt/key", "any key", json!({})),
        (
            "connection/set",
            "connections:write",
            json!({"scope": "user", "key": "k", "values": {"A": "b"}}),
        ),
        ("connection/list", ANY_KEY, scope.clone()),
        (
            "connection/delete",
            "connections:write",
            json!({"scope": "user", "key": "k"}),
        ),
        (
            "profile/set",
            "profiles:write",
            Run::of([]).as_profile("empty"),
        ),
        ("profile/check", ANY_KEY, json!({"text": ""})),
        ("template/list", ANY_KEY, json!({})),
        ("profile/list", ANY_KEY, scope.clone()),
        ("profile/show", ANY_KEY, profile.clone()),
        ("profile/delete", "profiles:write", profile),
        ("profile/default", "profiles:write", scope),
        ("profile/run", "runs:submit", profile_run("kept")),
        ("plan/submit", "runs:submit", expired_plan),
        ("plan/status", "runs:read", json!({"planId": "missing"})),
        ("plan/list", "runs:read", json!({})),
        ("plan/force", "runs:control", json!({"planId": "missing"})),
        ("trigger/set", "runs:submit", trigger),
        ("trigger/list", "runs:read", json!({})),
        ("trigger/show", "runs:read", missing.clone()),
        ("trigger/fire", "runs:submit", missing.clone()),
        ("trigger/pause", "runs:submit", missing.clone()),
        ("trigger/resume", "runs:submit", missing.clone()),
        ("trigger/remove", "runs:submit", missing.clone()),
        (
            "notify/set",
            "runs:read",
            json!({"name": "n", "url": "no address"}),
        ),
        ("notify/list", "runs:read", json!({})),
        ("notify/test", "runs:read", missing.clone()),
        ("notify/remove", "runs:read", missing),
        ("cache/list", "runs:read", json!({})),
        ("cache/clear", "runs:control", json!({})),
        ("key/current", ANY_KEY, json!({})),
        (
            "key/create",
            "admin",
            json!({"name": "more", "scopes": ["admin"]}),
        ),
        ("key/list", "admin", json!({})),
        ("key/revoke", "admin", json!({"id": revocable["id"]})),
        ("key/rotate", "admin", json!({"id": old["id"]})),
        ("user/current", ANY_KEY, json!({})),
        ("user/list", "admin", json!({})),
        ("user/remove", "admin", json!({"name": "more"})),
        ("user/allow", "admin", json!({"name": "more"})),
        (
            "group/set",
            "admin",
            json!({"name": "g", "scopes": ["admin"]}),
        ),
        ("group/list", "admin", json!({})),
        ("group/remove", "admin", json!({"name": "g"})),
        ("trust/set", "admin", trust_rule),
        ("trust/list", "admin", json!({})),
        ("trust/remove", "admin", json!({"name": "t"})),
        ("device/show", ANY_KEY, json!({"userCode": "B"})),
        (
            "device/decide",
            ANY_KEY,
            json!({"userCode": "B", "approve": true}),
        ),
        ("team/create", "admin", json!({"name": "more"})),
        ("team/set", "admin", json!({"name": "more"})),
        ("team/list", "runs:read", json!({})),
        ("server/list", "admin", json!({})),
        ("spend/report", "runs:read", json!({})),
        ("audit/list", "admin", json!({})),
    ];
    let declared = OPENRPC["methods"].as_array().unwrap().iter();
    let declared = declared.map(|method| {
        (
            text(&method["name"]),
            method["x-scope"].as_str().unwrap_or(ANY_KEY),
        )
    });
    let tested = cases.iter().map(|(method, scope, _)| (*method, *scope));
    assert_eq!(
        declared.collect::<Vec<_>>(),
        tested.collect::<Vec<_>>(),
        "each method needs a case here"
    );

    let keys = one_key_for_each_scope(&target);
    for (method, needed, params) in &cases {
        for (scope, key) in &keys {
            let error = target
                .socket_with(key)
                .unwrap()
                .try_call(method, params)
                .err();
            let later_refusal = match *method {
                "run/receipt" | "plan/status" | "plan/force" | "notify/test" | "trigger/show"
                | "trigger/fire" | "trigger/pause" | "trigger/resume" | "user/allow" => {
                    Some(json!("NOT_FOUND"))
                }
                _ if params["runId"] == json!(unknown) => Some(json!("NOT_FOUND")),
                "task/resolve" | "plan/submit" | "trigger/set" | "notify/set" => {
                    Some(json!("request.invalid"))
                }
                "device/show" | "device/decide" => Some(json!("auth.forbidden")),
                "source/resolve" => Some(json!("source.refused")),
                _ => None,
            };
            let expected = (!is_allowed(scope, needed))
                .then(|| json!("auth.forbidden"))
                .or(later_refusal);
            assert_eq!(
                error.map(|error| error["data"]["code"].clone()),
                expected,
                "{method} with {scope}"
            );
        }
    }
}

#[test]
fn every_route_needs_its_scope() {
    let target = Target::process(&[]);
    let run = target.submit(&Run::of([]));
    target.result(&run);
    let cases = [
        ("GET", "/.well-known/zeroshot-native-v2", NO_KEY, 200),
        ("GET", "/oauth/metadata", NO_KEY, 200),
        ("POST", "/oauth/device", NO_KEY, 401),
        ("POST", "/oauth/token", NO_KEY, 400),
        ("POST", "/oauth/revoke", NO_KEY, 400),
        ("POST", "/auth/ci", NO_KEY, 400),
        ("GET", "/auth/v1/me", ANY_KEY, 200),
        ("GET", "/login-session", ANY_KEY, 200),
        ("POST", "/rpc", ANY_KEY, 200),
        ("GET", "/identity", ANY_KEY, 200),
        ("POST", "/native-v2/run", "runs:submit", 200),
        ("POST", "/native-v2/oecp-session", ANY_KEY, 200),
        ("GET", "/native-v2/oecp", ANY_KEY, 400),
        ("GET", "/runs", "runs:read", 200),
        ("GET", "/runs/{run_id}", "runs:read", 200),
        ("GET", "/runs/{run_id}/watch", "runs:read", 200),
        ("GET", "/runs/{run_id}/logs", "runs:read", 200),
        ("POST", "/runs/{run_id}/force", "runs:control", 200),
        ("POST", "/runs/{run_id}/checkpoints", "runs:read", 200),
        ("POST", "/runs/{run_id}/resume", "runs:control", 409),
        ("POST", "/runs/{run_id}/discard", "runs:control", 200),
        ("POST", "/connections/set", "connections:write", 400),
        ("POST", "/connections/list", ANY_KEY, 400),
        ("POST", "/connections/delete", "connections:write", 400),
        ("POST", "/profiles/set", "profiles:write", 400),
        ("POST", "/profiles/list", ANY_KEY, 400),
        ("POST", "/profiles/show", ANY_KEY, 404),
        ("POST", "/profiles/delete", "profiles:write", 400),
        ("POST", "/profiles/default", "profiles:write", 400),
        ("POST", "/profiles/run", "runs:submit", 400),
        ("POST", "/plans", "runs:submit", 400),
        ("GET", "/plans/{plan_id}", "runs:read", 404),
        ("POST", "/plans/{plan_id}/force", "runs:control", 404),
        ("POST", "/webhooks/{trigger_id}", NO_KEY, 401),
        ("GET", "/healthz", NO_KEY, 200),
        ("GET", "/readyz", NO_KEY, 200),
        ("GET", "/metrics", "metrics:read", 200),
        ("GET", "/", NO_KEY, 200),
        ("GET", "/ui", NO_KEY, 200),
        ("GET", "/ui/", NO_KEY, 200),
        ("GET", "/ui/{*file}", NO_KEY, 404),
        ("GET", "/ui/session", NO_KEY, 200),
        ("POST", "/ui/session", ANY_KEY, 200),
        ("DELETE", "/ui/session", NO_KEY, 200),
        ("POST", "/ui/login", NO_KEY, 401),
        ("POST", "/ui/login/finish", NO_KEY, 400),
        ("POST", "/ui/login/team", NO_KEY, 401),
        ("GET", "/ui/socket", NO_KEY, 401),
    ];
    assert_eq!(
        zeroshot_server::ROUTES,
        cases.map(|(method, path, ..)| (method, path)),
        "each route needs a case here"
    );

    let keys = one_key_for_each_scope(&target);
    let forged = format!("{}{}", &target.admin_key()[..21], "0".repeat(64));
    for (method, path, needed, allowed) in cases {
        let path = path.replace("{run_id}", text(&run["runId"]));
        let body = || {
            if path == "/native-v2/run" {
                Run::of([]).0
            } else {
                json!({})
            }
        };
        let status = |key| {
            target
                .http(method, &path, key)
                .json(&body())
                .send()
                .unwrap()
                .status()
        };
        for invalid_key in [None, Some("junk"), Some(forged.as_str())] {
            assert_eq!(
                status(invalid_key),
                if needed == NO_KEY { allowed } else { 401 },
                "{path} with {invalid_key:?}"
            );
        }
        for (scope, key) in &keys {
            assert_eq!(
                status(Some(key)),
                if is_allowed(scope, needed) {
                    allowed
                } else {
                    403
                },
                "{path} with {scope}"
            );
        }
    }
}

#[test]
fn a_ticket_only_opens_a_socket_with_the_scopes_of_its_key() {
    let target = Target::process(&[]);
    let key = target.create_key("runs:read", &[]);
    let session: Value = target
        .http("POST", "/native-v2/oecp-session", key["key"].as_str())
        .json(&json!({}))
        .send()
        .unwrap()
        .json()
        .unwrap();
    let ticket = text(&session["bearerToken"]);
    assert_eq!(
        target
            .socket_with(ticket)
            .unwrap()
            .refusal("key/list", &json!({}))
            .0,
        "auth.forbidden"
    );
    assert_eq!(
        target
            .http("POST", "/native-v2/oecp-session", Some(ticket))
            .json(&json!({}))
            .send()
            .unwrap()
            .status(),
        401
    );
    assert_eq!(
        target.socket_with(&format!("{ticket}00")).err(),
        Some((401, "auth.invalid".into()))
    );
    target.client(&["key", "revoke", text(&key["id"])]).text();
    assert_eq!(
        target.socket_with(ticket).err(),
        Some((401, "auth.revoked".into()))
    );
}

#[test]
fn another_teams_runs_and_keys_are_not_found() {
    let target = Target::process(&[]);
    let submission = Run::of([Node::idle("work")]);
    let own_key = target.create_key("runs:read", &[]);
    let run = target.submit(&submission);
    let mut other = target
        .socket_with(text(
            &target.create_key("admin", &["--team", "other"])["key"],
        ))
        .unwrap();
    for method in [
        "run/status",
        "run/inspect",
        "run/usage",
        "run/history",
        "run/outline",
        "run/moment",
        "run/diff",
        "run/watch",
        "run/logs",
        "run/force",
        "run/checkpoints",
        "run/resume",
        "run/discard_workspace",
    ] {
        assert_eq!(other.refusal(method, &run).0, "NOT_FOUND");
    }
    assert_eq!(
        other
            .refusal(
                "run/attach",
                &json!({"runId": run["runId"], "execution": "exec-1"})
            )
            .0,
        "NOT_FOUND"
    );
    for method in ["run/list", "run/search"] {
        assert_eq!(other.call(method, &json!({}))["runs"], json!([]));
    }
    let same_key = Run::of([]).with(
        "submissionKey",
        submission.0["submission"]["submissionKey"].clone(),
    );
    assert_ne!(other.call("run/submit", &same_key.0), run);
    assert_eq!(
        other.call("key/list", &json!({}))["keys"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert_eq!(
        other.refusal("key/revoke", &json!({"id": own_key["id"]})).0,
        "NOT_FOUND"
    );
    assert_eq!(
        other
            .refusal(
                "key/create",
                &json!({"name": "x", "scopes": ["admin"], "team": "default"})
            )
            .0,
        "auth.forbidden"
    );
}

/// Opens a socket and an HTTP stream with `key`, calls `invalidate_key`, and asserts that both
/// close within a second of the time that it returns.
fn assert_streams_end(
    target: &Target,
    run: &Value,
    key: &str,
    code: &str,
    invalidate_key: impl FnOnce() -> Instant,
) {
    let mut socket = target.socket_with(key).unwrap().subscribe("run/logs", run);
    socket.until("ready");
    let stream = target
        .http(
            "GET",
            &format!("/runs/{}/watch", text(&run["runId"])),
            Some(key),
        )
        .send()
        .unwrap();
    let ended = invalidate_key();
    assert_eq!(socket.receive(), None);
    assert!(!stream.text().unwrap().contains("closed"));
    assert!(
        ended.elapsed() < Duration::from_secs(1),
        "{:?}",
        ended.elapsed()
    );
    assert_eq!(target.socket_with(key).err(), Some((401, code.into())));
}

#[test]
fn expiry_and_revocation_end_open_streams() {
    let target = Target::process(&[]);
    let run = target.submit(&Run::of([Node::idle("work")]));
    target.logs(&run).until("ready");

    let key = target.create_key("runs:read", &[]);
    assert_streams_end(&target, &run, text(&key["key"]), "auth.revoked", || {
        target.client(&["key", "revoke", text(&key["id"])]).text();
        Instant::now()
    });

    let key = target.create_key("runs:read", &["--expires-in", "3s"]);
    let expiry = Instant::now() + Duration::from_secs(3);
    assert_streams_end(&target, &run, text(&key["key"]), "auth.expired", || expiry);

    // Here another process revokes the key, while the server runs.
    assert_streams_end(&target, &run, &target.admin_key(), "auth.revoked", || {
        target.cli(&["target", "reset-admin-key"]).text();
        Instant::now()
    });
    target.client(&["key", "list"]).text();
}

#[test]
fn a_key_lasts_90_days_shows_its_last_use_and_is_stored_as_a_hash() {
    let target = Target::process(&[]);
    let key = target.create_key("runs:read", &[]);
    assert_eq!(
        key["expiresAt"].as_i64().unwrap() - key["createdAt"].as_i64().unwrap(),
        90 * 86_400_000
    );
    let listed = || target.client(&["key", "list"]).json()["keys"][1].take();
    assert_eq!(listed()["lastUsedAt"], Value::Null);
    target.socket_with(text(&key["key"])).unwrap();
    assert!(listed()["lastUsedAt"].as_i64() >= key["createdAt"].as_i64());
    assert_eq!(listed().get("key"), None);
    target.assert_not_stored(&text(&key["key"])[21..]);
    assert!(!target.banner.contains(&target.admin_key()));
    for private in ["admin.key", "master.key", "zeroshot.sqlite"] {
        assert_eq!(
            target
                .storage()
                .join(private)
                .metadata()
                .unwrap()
                .permissions()
                .mode()
                & 0o777,
            0o600
        );
    }
}

#[test]
fn a_target_without_keys_serves_this_machine_only() {
    let target = Target::process(&["--no-auth"]);
    let forbidden = Some((403, "auth.forbidden".into()));
    assert_eq!(
        Socket::open(&target.origin, &[("origin", "https://site.example")]).err(),
        forbidden
    );
    assert_eq!(
        Socket::open(&target.origin, &[("host", "rebound.example")]).err(),
        forbidden
    );
    let mut socket = Socket::open(&target.origin, &[("origin", &target.origin)]).unwrap();
    assert_eq!(
        socket
            .refusal("key/create", &json!({"name": "x", "scopes": ["admin"]}))
            .0,
        "auth.forbidden"
    );

    let serve = |extra_flags: &[&str]| {
        target
            .cli(&["target", "serve", "--listen", "0.0.0.0:0"])
            .args(extra_flags)
            .refusal()
    };
    assert_contains(serve(&["--no-auth"]), "loopback address only");
    assert_contains(serve(&[]), "in the clear");
}
