//! Fallbacks: another agent takes over when a provider is unavailable or out of quota.

use crate::support::model::{self, Model};
use crate::support::*;

#[test]
fn in_docker_a_reviewer_that_is_out_of_quota_is_replaced_and_the_fallback_is_recorded() {
    let exhausted =
        Model::serve(json!([{"name": "full", "turns": [{"error": 429, "retry_after": 7200}]}]));
    let verdict = json!({
        "response": {"output": null, "signals": {"verdict": "accepted"}, "diagnostic": null},
    });
    let spare = Model::serve(json!([
        {
            "name": "spare",
            "turns": [{"shell": "echo first: ${ANTHROPIC_API_KEY:-none}"}, {"answer": verdict}],
        },
    ]));
    let fallbacks = json!([{"harness": "codex", "provider": "gateway", "model": "gpt-5.5"}]);
    let mut connections = spare.as_gateway();
    connections["anthropic"] =
        json!({"ANTHROPIC_API_KEY": model::KEY, "ANTHROPIC_BASE_URL": exhausted.url});
    let review = Node::verifier("review", "")
        .by_agent("claude", "anthropic", "Review.")
        .with_binding("fallbacks", fallbacks);
    let target = Target::docker(&["--park-limit=1h"]);
    let run = target.submit(&Run::of([review]).with_param("connections", connections));

    let log = target.log_of_success(&run);
    assert_contains(
        &log,
        "review goes on with codex/gateway gpt-5.5, because the provider's limit is reached",
    );
    assert_contains(&log, "\nfirst: none\n");
    assert_eq!(
        (
            exhausted.requests("full").len(),
            log.matches("review started").count()
        ),
        (1, 1)
    );
    let executions = &target.usage(&run)["executions"];
    assert_eq!(
        (
            field_values(executions, "answered"),
            field_values(executions, "inputTokens")
        ),
        (json!([false, true]), json!([0, 200]))
    );
    assert_eq!(
        executions[1]["agent"],
        json!({
            "harness": "codex",
            "provider": "gateway",
            "model": "gpt-5.5",
            "endpoint": spare.url,
        })
    );
}

#[test]
fn a_short_file_names_fallbacks_which_get_the_files_and_their_own_secrets() {
    let target = fake_agent::target(&[]);
    let file = "agent: adapter:puppet\nprovider: gateway\nmodel: FIRST\nbudget: {tokens: 100}\n\
                fallbacks: [{model: SECOND, connections: {spare: [GATEWAY_API_KEY, \
                GATEWAY_BASE_URL]}}]\n\
                steps: [{step: work, prompt: Work., connections: {db: [DB_HOST, GATEWAY_API]}}]";
    let scripts = json!({
        "FIRST": "echo half > made; use 1; fail unavailable",
        "SECOND": concat!(
            r#"case $request in *'was interrupted'*) "#,
            r#"say "$(cat made) $GATEWAY_BASE_URL $DB_HOST$GATEWAY_API";; "#,
            r#"esac; use 2; answer"#,
        ),
    });
    let gateway = |url| json!({"GATEWAY_API_KEY": model::KEY, "GATEWAY_BASE_URL": url});
    let connections = json!({
        "gateway": gateway("http://first.invalid"),
        "spare": gateway("http://second.invalid"),
        "db": {"DB_HOST": "db", "GATEWAY_API": "openai-responses"},
    });
    let run = Run::short(file, json!({})).with("environment", json!({"variables": scripts}));
    assert_eq!(
        run.0["submission"]["runtime"]["budget"],
        json!({"tokens": 100})
    );
    assert_contains(
        target.succeeds(&run.with_param("connections", connections)),
        "\nhalf http://second.invalid db\n",
    );
}

#[test]
fn a_fallback_uses_its_stored_connection_and_not_the_key_in_the_environment() {
    let target = fake_agent::target(&[]);
    target.set_connection("spare", json!({"OPENAI_API_KEY": "two"}));
    let fallbacks = json!([
        {
            "harness": "adapter:mute",
            "provider": "openai",
            "model": "ACT",
            "connections": {"spare": ["OPENAI_API_KEY"]},
        },
    ]);
    let work = Node::step("work", "")
        .by_agent("adapter:mute", "openai", "Work.")
        .with_binding("model", json!("ACT"))
        .with_binding("fallbacks", fallbacks);
    let hooks = target.home().join("environment.json");
    let script = "[ $OPENAI_API_KEY = two ] && answer || fail rate_limit";
    std::fs::write(&hooks, json!({"variables": {"ACT": script}}).to_string()).unwrap();
    let mut submit = target.cli(&[]);
    submit.args(Run::of([work]).arguments(target.home()));
    let run = submit
        .args(["--target=local", "--no-source", "-d", "--environment"])
        .arg(hooks)
        .env("OPENAI_API_KEY", "one")
        .json_run_id();
    assert_contains(
        target.log_of_success(&run),
        "goes on with adapter:mute/openai ACT on `spare`",
    );
    let executions = &target.usage(&run)["executions"];
    assert_eq!(
        (
            &executions[1]["agent"]["connection"],
            field_values(executions, "costUsd")
        ),
        (&json!("spare"), json!([null, null]))
    );
}

#[test]
fn refused_credentials_do_not_trigger_a_fallback() {
    let fallbacks = json!([{"harness": "adapter:puppet", "provider": "none", "model": "SECOND"}]);
    let run =
        Run::of([fake_agent::node("work", "puppet", "FIRST").with_binding("fallbacks", fallbacks)])
            .with(
                "environment",
                json!({"variables": {"FIRST": "fail auth", "SECOND": "answer"}}),
            );
    assert_contains(
        fake_agent::target(&[]).fails(&run, "work_failed"),
        "refuses the credentials",
    );
}
