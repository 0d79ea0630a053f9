//! Another agent takes over from one whose provider is down or out of quota.

use crate::support::model::{self, Model};
use crate::support::*;

#[test]
fn in_docker_a_reviewer_that_is_out_of_quota_is_replaced_and_the_record_says_by_whom() {
    let full =
        Model::serve(json!([{"name": "full", "turns": [{"error": 429, "retry_after": 7200}]}]));
    let verdict = json!({"response": {"output": null, "signals": {"verdict": "accepted"}, "diagnostic": null}});
    let spare = Model::serve(
        json!([{"name": "spare", "turns": [{"shell": "echo first: ${ANTHROPIC_API_KEY:-none}"}, {"answer": verdict}]}]),
    );
    let fallbacks = json!([{"harness": "codex", "provider": "gateway", "model": "gpt-5.5"}]);
    let mut connections = spare.as_gateway();
    connections["anthropic"] =
        json!({"ANTHROPIC_API_KEY": model::KEY, "ANTHROPIC_BASE_URL": full.url});
    let review = Node::verifier("review", "")
        .by_agent("claude", "anthropic", "Review.")
        .bound("fallbacks", fallbacks);
    let target = Target::docker(&["--park-limit=1h"]);
    let run = target.submit(&Run::of([review]).sending("connections", connections));

    let log = target.log_of_success(&run);
    assert_has(
        &log,
        "review goes on with codex/gateway gpt-5.5, because the provider's limit is reached",
    );
    assert_has(&log, "\nfirst: none\n");
    assert_eq!(
        (
            full.requests("full").len(),
            log.matches("review started").count()
        ),
        (1, 1)
    );
    let parts = &target.usage(&run)["executions"];
    assert_eq!(
        (each(parts, "answered"), each(parts, "inputTokens")),
        (json!([false, true]), json!([0, 200]))
    );
    assert_eq!(
        parts[1]["agent"],
        json!({"harness": "codex", "provider": "gateway", "model": "gpt-5.5", "endpoint": spare.url})
    );
}

#[test]
fn a_short_file_names_fallbacks_which_get_the_files_and_their_own_secrets() {
    let target = puppet::target(&[]);
    let file = "agent: adapter:puppet\nprovider: gateway\nmodel: FIRST\nbudget: {tokens: 100}\n\
                fallbacks: [{model: SECOND, connections: {spare: [GATEWAY_API_KEY, GATEWAY_BASE_URL]}}]\n\
                steps: [{step: work, prompt: Work., connections: {db: [DB_HOST, GATEWAY_API]}}]";
    let scripts = json!({
        "FIRST": "echo half > made; use 1; fail unavailable",
        "SECOND": r#"case $request in *'was interrupted'*) say "$(cat made) $GATEWAY_BASE_URL $DB_HOST$GATEWAY_API";; esac; use 2; answer"#,
    });
    let gateway = |url| json!({"GATEWAY_API_KEY": model::KEY, "GATEWAY_BASE_URL": url});
    let connections = json!({"gateway": gateway("http://first.invalid"), "spare": gateway("http://second.invalid"), "db": {"DB_HOST": "db", "GATEWAY_API": "openai-responses"}});
    let run = Run::short(file, json!({})).with("environment", json!({"variables": scripts}));
    assert_eq!(
        run.0["submission"]["runtime"]["budget"],
        json!({"tokens": 100})
    );
    assert_has(
        target.succeeds(&run.sending("connections", connections)),
        "\nhalf http://second.invalid db\n",
    );
}

#[test]
fn a_second_account_is_the_stored_one_though_the_first_is_in_the_environment() {
    let target = puppet::target(&[]);
    target.set_connection("spare", json!({"OPENAI_API_KEY": "two"}));
    let fallbacks = json!([{"harness": "adapter:mute", "provider": "openai", "model": "ACT", "connections": {"spare": ["OPENAI_API_KEY"]}}]);
    let work = Node::step("work", "")
        .by_agent("adapter:mute", "openai", "Work.")
        .bound("model", json!("ACT"))
        .bound("fallbacks", fallbacks);
    let hooks = target.home().join("environment.json");
    let script = "[ $OPENAI_API_KEY = two ] && answer || fail rate_limit";
    std::fs::write(&hooks, json!({"variables": {"ACT": script}}).to_string()).unwrap();
    let mut submit = target.cli(&[]);
    submit.args(Run::of([work]).arguments(target.home()));
    let run = submit
        .args(["--target=local", "--no-source", "-d", "--environment"])
        .arg(hooks)
        .env("OPENAI_API_KEY", "one")
        .json_run();
    assert_has(
        target.log_of_success(&run),
        "goes on with adapter:mute/openai ACT on `spare`",
    );
    let parts = &target.usage(&run)["executions"];
    assert_eq!(
        (&parts[1]["agent"]["connection"], each(parts, "costUsd")),
        (&json!("spare"), json!([null, null]))
    );
}

#[test]
fn refused_credentials_are_not_covered_up_by_a_fallback() {
    let fallbacks = json!([{"harness": "adapter:puppet", "provider": "none", "model": "SECOND"}]);
    let run = Run::of([puppet::node("work", "puppet", "FIRST").bound("fallbacks", fallbacks)])
        .with(
            "environment",
            json!({"variables": {"FIRST": "fail auth", "SECOND": "answer"}}),
        );
    assert_has(
        puppet::target(&[]).fails(&run, "work_failed"),
        "refuses the credentials",
    );
}
