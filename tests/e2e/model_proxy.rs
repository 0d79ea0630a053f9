//! The model proxy: no key in a container, only inference through it, and every call counted.

use std::collections::BTreeMap;

use crate::support::git::{ALLOW_DIRECTORIES, Remote};
use crate::support::model::{KEY, Model};
use crate::support::*;

/// Defines `call PATH BODY [CURL_ARGUMENTS]`, which logs the status of a call with the agent's key.
const CALL: &str = r#"call() {
    path=$1 body=$2; shift 2
    echo "$path $body $* -> $(curl -s -o /dev/null -w '%{http_code}' --path-as-is -d "$body" \
        -H "Authorization: Bearer ${KEY:-$GATEWAY_API_KEY}" "$@" "$GATEWAY_BASE_URL$path")"
}"#;

fn done() -> Value {
    json!({"answer": {"response": null}})
}

fn target_with_adapter(settings: &[(&str, Value)]) -> Target {
    let mut target = Target::docker(&[]);
    let script = project_root().join("examples/adapter/small_agent.py");
    let mut all = BTreeMap::from([("adapters", json!({"small": {"script": script}}))]);
    all.extend(settings.iter().cloned());
    for (name, content) in all {
        target.set_file_setting(name, content);
    }
    target.kill();
    target.start();
    target
}

fn working(harness: &str, model: &Model, task: &str) -> Run {
    Run::of([Node::step("work", "").by_agent(harness, "gateway", task)])
        .with_param("connections", model.as_gateway())
}

/// Runs a worker and a reviewer, each of which searches its whole container for the key.
fn assert_reviewed_change_without_key(
    harness: &str,
    provider: &str,
    variables: [&str; 2],
    key: &str,
) {
    let (start, end) = key.split_at(key.len() - 1);
    // The placeholder is searched for too, to show that the search would find the key.
    let search = format!(
        r#"{{ env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline
        grep -rah -D skip . ~ /etc /tmp /workspace /zeroshot/job /zeroshot/proxy; }} > /dev/shm/all
        echo "copies: $(grep -ac '{start}[{end}]' /dev/shm/all)"
        grep -aqE '{}=.*[0-9a-f]{{36}}' /dev/shm/all && echo placeholder: found"#,
        variables[0]
    );
    let verdict = json!({"output": null, "signals": {"verdict": "accepted"}, "diagnostic": null});
    let model = Model::with_key(
        key,
        json!([
            {"name": "review", "match": "Judge it.", "turns": [{"shell": format!("cat made; {search}")}, {"answer": {"response": verdict}}]},
            {"name": "work", "turns": [{"shell": format!("echo new > made; {search}")}, done()]},
        ]),
    );
    let remote = Remote::new();
    let [key_variable, url_variable] = variables;
    let nodes = [
        Node::step("work", "").by_agent(harness, provider, "Change it."),
        Node::verifier("review", "").by_agent(harness, provider, "Judge it."),
        Node::push(),
    ];
    let target = Target::docker(&ALLOW_DIRECTORIES);
    target.set_connection(
        provider,
        json!({key_variable: key, url_variable: model.url}),
    );
    let run = target.submit(&Run::of(nodes).with("source", remote.directory_source()));
    let log = target.log_of_success(&run);
    assert_eq!(log.matches("\ncopies: 0").count(), 2, "{log}");
    assert_eq!(
        remote.git(&["show", &format!("zeroshot/{}:made", id(&run))]),
        "new"
    );
    let total = &target.usage(&run)["total"];
    assert_eq!(total["inputTokens"], 100 * model.answered_calls(), "{log}");
    assert_eq!(total["complete"], true);
    assert_eq!(target.network(&run)["refused"], json!([]), "{log}");
    assert_eq!(log.matches("\nplaceholder: found").count(), 2, "{log}");
    for rule in ["work", "review"] {
        let tools = model.requests(rule)[0]["tools"].to_string();
        let hosted = ["web_search", "WebSearch", "WebFetch"];
        assert!(!hosted.iter().any(|name| tools.contains(name)), "{tools}");
    }
}

#[test]
fn in_docker_claude_code_makes_a_reviewed_change_with_no_key_or_subscription_token_inside() {
    for (variable, prefix) in [
        ("ANTHROPIC_API_KEY", "api03"),
        ("CLAUDE_CODE_OAUTH_TOKEN", "oat01"),
    ] {
        let key = format!("sk-ant-{prefix}-{KEY}");
        assert_reviewed_change_without_key(
            "claude",
            "anthropic",
            [variable, "ANTHROPIC_BASE_URL"],
            &key,
        );
    }
}

#[test]
fn in_docker_codex_makes_a_reviewed_change_with_no_key_inside() {
    assert_reviewed_change_without_key(
        "codex",
        "openai",
        ["OPENAI_API_KEY", "OPENAI_BASE_URL"],
        KEY,
    );
}

#[test]
fn in_docker_copilot_makes_a_reviewed_change_with_no_github_token_inside() {
    let variables = ["COPILOT_GITHUB_TOKEN", "COPILOT_API_URL"];
    assert_reviewed_change_without_key(
        "copilot",
        "github",
        variables,
        "github_pat_dummy0123456789",
    );
}

#[test]
fn in_docker_code_in_the_container_can_only_make_plain_calls_and_those_are_counted() {
    let search = r#"{"tools":[{"type":"web_search"}]}"#;
    let cases = [
        ("/v1/messages {} ", "", 200),
        (r#"/v1/chat/completions {"stream":true} "#, "", 200),
        ("/v1/files {} ", "", 403),
        ("/v1/messages/../files {} ", "", 403),
        ("/v1/messages nonsense ", "", 400),
        (&format!("/v1/responses {search} "), "", 403),
        ("/v1/responses {} ", "-HUpgrade:websocket", 426),
        ("/v1/messages {} ", "-Hx-api-key:strangers-key", 401),
        ("/v1/messages {} ", "-XPUT", 403),
    ];
    let calls = cases.map(|(call, flag, _)| {
        let (path, body) = call.trim().split_once(' ').unwrap();
        format!("call {path} '{body}' {flag}")
    });
    let turns = json!([{"shell": format!("{CALL}\n{}", calls.join("\n"))}, done()]);
    let model = Model::serve(json!([{"match": "Work.", "turns": turns}, {"turns": [done()]}]));
    let target = target_with_adapter(&[]);
    let run = target.submit(&working("adapter:small", &model, "Work."));
    let log = target.log_of_success(&run);
    for (call, flag, status) in cases {
        assert_contains(&log, &format!("\n{call}{flag} -> {status}\n"));
    }
    assert_eq!(model.all_requests().len(), 4);
    assert_eq!(target.usage(&run)["total"]["inputTokens"], 400);

    let open =
        working("adapter:small", &model, "Work.").with("environment", json!({"network": "open"}));
    assert_contains(target.succeeds(&open), &format!("{search}  -> 200\n"));
}

#[test]
fn in_docker_a_placeholder_works_only_for_its_own_execution_and_while_that_runs() {
    let keep = r#"echo "export KEY=$GATEWAY_API_KEY FIRST_URL=$GATEWAY_BASE_URL" > kept"#;
    let reuse = format!(
        "{CALL}\n. ./kept; call /v1/messages '{{}}'; GATEWAY_BASE_URL=$FIRST_URL; no_proxy=* call /v1/responses '{{}}'"
    );
    let model = Model::serve(json!([
        {"match": "First.", "turns": [{"shell": keep}, done()]},
        {"match": "Second.", "turns": [{"shell": reuse}, done()]},
    ]));
    let from_script = format!("GATEWAY_BASE_URL=$HTTP_PROXY; ({reuse}) >&2");
    let nodes = [
        Node::step("first", "").by_agent("adapter:small", "gateway", "First."),
        Node::step("second", "").by_agent("adapter:small", "gateway", "Second."),
        Node::step("script", &from_script),
    ];
    // With a startup job, all nodes share one loopback interface.
    let run = Run::of(nodes)
        .with("environment", json!({"startup": "true"}))
        .with_param("connections", model.as_gateway());
    let log = target_with_adapter(&[]).succeeds(&run);
    assert_contains(&log, "/v1/messages {}  -> 401\n/v1/responses {}  -> 000\n");
    assert_contains(&log, "/v1/messages {}  -> 403\n/v1/responses {}  -> 000\n");
    assert_eq!(model.all_requests().len(), 4);
}

#[test]
fn in_docker_a_spent_daily_limit_stops_the_next_call_of_a_run_beside_it() {
    let wait = "mkfifo gate; cat gate; rm gate";
    let model = Model::serve(json!([
        {"name": "waiting", "match": "Wait.", "turns": [{"shell": wait}, done()]},
        {"match": "Spend.", "turns": [{"shell": format!("{CALL}\nwhile :; do call /v1/messages '{{}}'; done")}]},
    ]));
    let target = target_with_adapter(&[]);
    target
        .client(&["team", "set", "default", "--daily-tokens=600"])
        .json();
    let waiting = target.submit(&working("adapter:small", &model, "Wait."));
    eventually("the agent waits", || {
        target
            .run_directory(&waiting)
            .join("workspace/gate")
            .exists()
    });
    target.fails(&working("adapter:small", &model, "Spend."), "daily_limit");
    target.open_gate(&waiting, "");
    assert_eq!(target.result(&waiting)["reason"], "daily_limit");
    assert_eq!(model.answered_calls(), 5, "each call uses 120 tokens");
}

#[test]
fn in_docker_a_subagent_is_counted_at_the_price_of_the_model_that_answered() {
    let subagent =
        json!({"description": "Look", "prompt": "Look around.", "run_in_background": false});
    let model = Model::serve(json!([{"turns": [
        {"tool": "Agent", "input": subagent, "model": "claude-opus-4-8"},
        {"text": "Nothing is there.", "model": "small-model"},
        {"answer": {"response": null}, "model": "claude-opus-4-8"},
    ]}]));
    let target =
        target_with_adapter(&[("prices", json!({"small-model": {"input": 1, "output": 1}}))]);
    let run =
        target.submit(&working("claude", &model, "Work.").with("budget", json!({"costUsd": 1})));
    let log = target.log_of_success(&run);
    let usage = &target.usage(&run)["executions"][0];
    assert_eq!(usage["agent"]["model"], "claude-opus-4-8");
    assert_eq!(
        (&usage["inputTokens"], &usage["costUsd"]),
        (&json!(300), &json!(0.00212)),
        "{log}"
    );
}

#[test]
fn in_docker_a_gateways_own_headers_reach_it_and_not_the_container() {
    let model = Model::serve(json!([{"name": "work", "turns": [{"shell": "env"}, done()]}]));
    let mut connections = model.as_gateway();
    let headers = "Authorization: Bearer gateway-token\nX-Team: payments";
    connections["gateway"]["ANTHROPIC_CUSTOM_HEADERS"] = headers.into();
    let node = Node::step("work", "")
        .by_agent("claude", "gateway", "Work.")
        .with_connections(json!({"gateway": ["ANTHROPIC_CUSTOM_HEADERS"]}));
    Target::docker(&[]).succeeds(&Run::of([node]).with_param("connections", connections));
    let request = &model.requests("work")[1];
    assert_eq!(request["headers"]["authorization"], "Bearer gateway-token");
    assert_eq!(request["headers"]["x-team"], "payments");
    assert!(!request["text"].to_string().contains("gateway-token"));
}

#[test]
fn in_docker_an_abandoned_call_with_no_price_ends_a_run_that_has_a_cost_limit() {
    let hang_up =
        format!(r#"{CALL}; call /v1/responses '{{"stream":true,"tools":[{{}}]}}' -m1; sleep 600"#);
    let model = Model::serve(json!([
        {"match": "Work.", "turns": [{"shell": hang_up, "model": "claude-sonnet-4-6"}]},
        {"turns": [{"text": "Free?", "stall": 600}]},
    ]));
    let node = Node::step("work", "")
        .by_agent("adapter:small", "gateway", "Work.")
        .with_binding("model", json!("claude-sonnet-4-6"));
    let run = Run::of([node])
        .with("budget", json!({"costUsd": 1}))
        .with_param("connections", model.as_gateway());
    target_with_adapter(&[]).fails(&run, "usage_unknown");
}

#[test]
fn in_docker_a_stopped_run_is_charged_for_the_call_that_it_was_in() {
    let model = Model::serve(
        json!([{"turns": [{"shell": "true"}, {"text": "Thinking.\n", "stall": 600}]}]),
    );
    let target = Target::docker(&[]);
    let run = target.submit(&working("claude", &model, "Work."));
    target.logs(&run).until("Thinking.");
    target.client(&["force-stop", id(&run)]).text();
    target.result(&run);
    let total = &target.usage(&run)["total"];
    assert_eq!(
        json!([
            total["inputTokens"],
            total["outputTokens"],
            total["costUsd"],
            total["complete"]
        ]),
        json!([200, 21, 0.000915, false])
    );
}

#[test]
fn in_docker_an_adapter_that_declares_its_provider_gets_a_placeholder_and_is_metered() {
    let model = Model::serve(json!([{"turns": [{"shell": "env | grep ^GATEWAY"}, done()]}]));
    let provider = json!({"url": model.url, "urlVariable": "GATEWAY_BASE_URL", "keyVariable": "GATEWAY_API_KEY"});
    let script = project_root().join("examples/adapter/small_agent.py");
    let target = target_with_adapter(&[(
        "adapters",
        json!({"own": {"script": script, "provider": provider}}),
    )]);
    let node = || Node::step("work", "").by_agent("adapter:own", "none", "Work.");
    target.socket().assert_refused(
        "run/submit",
        &Run::of([node()]).0,
        "request.invalid",
        "needs GATEWAY_API_KEY",
    );
    let run = Run::of([node().with_connections(json!({"own": ["GATEWAY_API_KEY"]}))])
        .with("budget", json!({"tokens": 1000}))
        .with_param("connections", json!({"own": {"GATEWAY_API_KEY": KEY}}));
    assert_contains(target.succeeds(&run), "used 240 tokens");
    let shown = model.all_requests()[1]["text"].to_string();
    assert!(
        shown.contains("GATEWAY_API_KEY=") && !shown.contains(KEY),
        "{shown}"
    );
}

#[test]
fn in_docker_the_log_names_a_provider_that_cannot_be_reached() {
    let model = Model::serve(json!([]));
    let run = working("adapter:small", &model, "Work.");
    drop(model);
    let target = target_with_adapter(&[]);
    let run = target.submit(&run);
    target
        .logs(&run)
        .until_prefix("A model call failed, as the server cannot reach");
}
