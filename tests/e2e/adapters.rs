//! Adapters, which are agents that the operator declares: their contract, the example adapter, and
//! the Agent Client Protocol.

use std::fs;

use crate::support::graph::string_record;
use crate::support::model::{self, Model};
use crate::support::*;

fn example_adapters_file() -> String {
    project_root()
        .join("examples/adapter/adapters.yaml")
        .display()
        .to_string()
}

fn target_with_adapters(adapters: Value) -> Target {
    let mut target = Target::unstarted(&["--runner", "process"], &[]);
    target.set_file_setting("adapters", adapters);
    target.start();
    target
}

#[test]
fn in_docker_the_example_adapter_writes_is_corrected_and_reviews() {
    let verdict = json!({
        "response": {"output": null, "signals": {"verdict": "accepted"}, "diagnostic": null},
    });
    let model = Model::serve(json!([
        {"match": "Review.", "turns": [{"shell": "cat made"}, {"answer": verdict}]},
        {
            "name": "work",
            "turns": [
                {"shell": "echo written > made"},
                {"text": "Done."},
                {"answer": {"response": {"note": "ok"}}},
            ],
        },
    ]));
    let work = Node::step("work", "")
        .with("output", string_record("note"))
        .by_agent("adapter:small", "gateway", "Work.");
    let review = Node::verifier("review", "").by_agent("adapter:small", "gateway", "Review.");
    let log = Target::docker(&["--adapters", &example_adapters_file()])
        .succeeds(&Run::of([work, review]).with_param("connections", model.as_gateway()));
    assert_contains(&log, "\n$ cat made\nwritten\n");
    assert_contains(&log, "used 600 tokens");
    assert_contains(&model.requests("work")[2]["text"], "echo written > made");
    assert!(
        fs::read_to_string(project_root().join("examples/adapter/small_agent.py"))
            .unwrap()
            .lines()
            .count()
            < 60
    );
}

#[test]
fn adapter_check_passes_the_example_and_names_each_contract_violation() {
    let target = Target::unstarted(&[], &[]);
    let turns = json!([
        {"shell": "echo marmalade > check.txt"},
        {"answer": {"response": {"word": "marmalade"}}},
    ]);
    let model = Model::serve(json!([{"turns": turns}]));
    let mut check = target.cli(&[
        "adapter",
        "check",
        "small",
        "--adapters",
        &example_adapters_file(),
        "--model",
        "m",
        "--provider",
        "gateway",
    ]);
    assert_contains(check.refusal(), "set GATEWAY_API_KEY");
    let found = json!(
        check
            .envs([
                ("GATEWAY_API_KEY", model::KEY),
                ("GATEWAY_BASE_URL", &model.url)
            ])
            .lines()
    );
    assert_eq!(
        field_values(&found, "check"),
        json!(["events", "answer", "work", "usage", "resume"])
    );

    let answer = concat!(
        r#"printf '%s\n' '{"type": "answer", "#,
        r#""text": "{\"response\": {\"word\": \"marmalade\"}}"}'"#,
    );
    let work = format!("echo marmalade > check.txt; {answer}");
    for (script, expected_error) in [
        ("echo hello".into(), "line 1 of its stdout is no event"),
        (
            r#"echo '{"type": "text", "txt": ""}'"#.into(),
            "unknown field `txt`",
        ),
        (
            "echo oops $TOKEN >&2".into(),
            "sent neither `answer` nor `failed`. oops [redacted]",
        ),
        (format!("{work}; {answer}"), "events after its `answer`"),
        (format!("{work}; exit 3"), "and then exited with status 3"),
        (answer.to_owned(), "did not write check.txt"),
        (work.clone(), "`reports` lists tokens"),
        (
            format!(r#"echo '{{"type": "started", "conversation": "c"}}'; {work}"#),
            "cause `forgotten`",
        ),
        ("exec sleep 600".into(), "took too long"),
    ] {
        let file = target.home().join("adapters.json");
        fs::write(
            &file,
            json!({"own": {"command": ["sh", "-c", script], "reports": ["tokens"]}}).to_string(),
        )
        .unwrap();
        let mut check = target.cli(&[
            "adapter",
            "check",
            "own",
            "--model=m",
            "--timeout=2s",
            "--env=TOKEN",
            "--adapters",
        ]);
        let output = check
            .arg(&file)
            .env("TOKEN", "a-secret-value")
            .output()
            .unwrap();
        assert!(!output.status.success(), "{script}");
        assert_contains(String::from_utf8(output.stdout).unwrap(), expected_error);
    }
}

#[test]
fn the_schema_matches_a_real_request_and_the_documented_events() {
    let target = fake_agent::target(&[]);
    let schema = target.cli(&["adapter", "schema"]).text();
    let validator = jsonschema::validator_for(&serde_json::from_str(&schema).unwrap()).unwrap();
    let log = target.succeeds(&fake_agent::run(
        "mute",
        r#"printf '%s\n' "$request" >&2; answer"#,
    ));
    let page = include_str!("../../docs/agents.md");
    let lines = log
        .lines()
        .chain(page.lines())
        .filter(|line| line.starts_with(r#"{"type"#) || line.starts_with(r#"{"version":1"#));
    let lines: Vec<Value> = lines
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert!(
        lines.len() > 5 && lines[0]["trustWorkspace"] == true,
        "{lines:?}"
    );
    lines
        .iter()
        .for_each(|line| validator.validate(line).unwrap());
    assert!(!validator.is_valid(&json!({"type": "answer"})));
}

#[test]
fn an_invalid_declaration_or_an_unsuitable_adapter_is_refused() {
    for (declaration, expected_error) in [
        (json!({"command": ["./agent"]}), "in a run's workspace"),
        (json!({"command": ["a"], "acp": ["b"]}), "give one of"),
        (json!({"script": "missing.py"}), "cannot read missing.py"),
        (json!({"script": "adapters.json"}), "`#!` line"),
        (json!({"comand": ["a"]}), "`command`"),
    ] {
        let target = Target::unstarted(&[], &[]);
        let file = target.home().join("adapters.json");
        fs::write(&file, json!({"own": declaration}).to_string()).unwrap();
        assert_contains(
            target
                .cli(&["target", "serve", "--adapters"])
                .arg(file)
                .refusal(),
            expected_error,
        );
    }
    let target = target_with_adapters(json!({"own": {"acp": ["no-such-agent"]}}));
    let review = Node::verifier("review", "").by_agent("adapter:own", "none", "Review.");
    target.socket().assert_refused(
        "run/submit",
        &Run::of([review]).0,
        "run.unsupported",
        "`isolates`",
    );
    assert_contains(
        target.fails(
            &Run::of([fake_agent::node("work", "own", "m")]),
            "agent_unavailable",
        ),
        "needs `no-such-agent`",
    );
    let broken = fake_agent::run("mute", r#"echo '{"type": "txt"}'; answer"#);
    assert_contains(
        fake_agent::target(&[]).fails(&broken, "work_failed"),
        "breaks its contract",
    );
}

#[test]
fn streamed_text_is_logged_once_across_a_restart_and_a_split_secret_is_redacted() {
    let mut target = fake_agent::target(&[]);
    let script = concat!(
        r"mkfifo gate; echo ready >&2; cat gate; say 'One line.\nThe key is open se'; ",
        r"cat gate; say 'same now'; answer",
    );
    let node = fake_agent::node("work", "mute", "ACT").with_connections(json!({"own": ["PHRASE"]}));
    let run = Run::of([node]).with("environment", json!({"variables": {"ACT": script}}));
    let run =
        target.submit(&run.with_param("connections", json!({"own": {"PHRASE": "open sesame"}})));
    target.logs(&run).until("ready");
    let attached = target.socket().subscribe(
        "run/attach",
        &json!({"runId": run["runId"], "execution": "exec-1"}),
    );
    target.open_gate(&run, "");
    let texts: Vec<_> = attached
        .skip(1)
        .take(2)
        .map(|mut event| event["event"]["text"].take())
        .collect();
    assert_eq!(texts, ["One line.", "The key is "]);
    target.kill();
    target.start();
    target.open_gate(&run, "");
    assert_contains(
        target.log_of_success(&run),
        "ready\nOne line.\nThe key is \n[redacted] now\nwork finished",
    );
}

#[test]
fn every_recorded_session_of_the_agent_client_protocol_is_understood() {
    let replaying = |name: &str, flag: &str| {
        let transcript = project_root().join(format!("tests/transcripts/copilot/acp-{name}.jsonl"));
        json!({
            "acp": [
                tool_path("ZEROSHOT_TEST_PYTHON"),
                project_root().join("tests/servers/acp_agent.py"),
                transcript,
                flag,
            ],
        })
    };
    let target = target_with_adapters(json!({
        "good": replaying("success-1.0.102", "--null"),
        "wrong": replaying("success-1.0.102", ""),
        "locked": replaying("auth-required", ""),
        "refused": replaying("401-1.0.102", ""),
    }));
    let run = |adapter, model| {
        Run::of([fake_agent::node("work", adapter, model).with_binding("effort", json!(null))])
    };
    let log = target.succeeds(&run("good", "default"));
    assert_contains(&log, "$ echo hello > a.txt && cat a.txt\nhello\n");
    assert_contains(&log, "used 240 tokens, at an unknown cost");
    let corrected = target.submit(&run("wrong", "default"));
    assert_eq!(
        target
            .log(&corrected)
            .matches("asked: session/load")
            .count(),
        2
    );
    assert_contains(
        target.fails(&run("good", "other"), "work_failed"),
        "offers no choice of model",
    );
    assert_contains(
        target.fails(&run("locked", "default"), "work_failed"),
        "refusal: ",
    );
    // This agent passes the provider's refusal on as an ordinary message, which must not count as
    // an answer.
    assert_contains(
        target.fails(&run("refused", "default"), "work_failed"),
        "malformed: ",
    );
}

#[test]
fn in_docker_the_real_copilot_is_reached_through_the_agent_client_protocol() {
    let mut target = Target::docker(&[]);
    target.kill();
    target.set_file_setting(
        "adapters",
        json!({"own": {"acp": ["copilot", "--acp", "--no-auto-update"]}}),
    );
    target.start();
    let model = Model::serve(json!([]));
    let offline = json!({
        "COPILOT_OFFLINE": "true",
        "COPILOT_PROVIDER_BASE_URL": model.url,
        "COPILOT_MODEL": "gpt-5.4",
    });
    let run = Run::of([fake_agent::node("work", "own", "default")])
        .with("environment", json!({"variables": offline}));
    // This version of Copilot opens no ACP session without a GitHub login.
    assert_contains(
        target.fails(&run, "work_failed"),
        "session/new: Authentication required",
    );
}
