//! Agents that the operator declares: the contract, its example, and the Agent Client Protocol.

use std::fs;

use crate::support::graph::string_record;
use crate::support::model::{self, Model};
use crate::support::*;

fn example() -> String {
    project()
        .join("examples/adapter/adapters.yaml")
        .display()
        .to_string()
}

fn declared(adapters: Value) -> Target {
    let mut target = Target::unstarted(&["--runner", "process"], &[]);
    target.give_file("adapters", adapters);
    target.start();
    target
}

#[test]
fn in_docker_the_example_works_is_corrected_and_reviews() {
    let verdict = json!({"response": {"output": null, "signals": {"verdict": "accepted"}, "diagnostic": null}});
    let model = Model::serve(json!([
        {"match": "Review.", "turns": [{"shell": "cat made"}, {"answer": verdict}]},
        {"name": "work", "turns": [{"shell": "echo written > made"}, {"text": "Done."}, {"answer": {"response": {"note": "ok"}}}]},
    ]));
    let work = Node::step("work", "")
        .with("output", string_record("note"))
        .by_agent("adapter:small", "gateway", "Work.");
    let review = Node::verifier("review", "").by_agent("adapter:small", "gateway", "Review.");
    let log = Target::docker(&["--adapters", &example()])
        .succeeds(&Run::of([work, review]).sending("connections", model.as_gateway()));
    assert_has(&log, "\n$ cat made\nwritten\n");
    assert_has(&log, "used 600 tokens");
    assert_has(&model.requests("work")[2]["text"], "echo written > made");
    assert!(
        fs::read_to_string(project().join("examples/adapter/small_agent.py"))
            .unwrap()
            .lines()
            .count()
            < 60
    );
}

#[test]
fn the_check_passes_the_example_and_names_each_breach() {
    let target = Target::unstarted(&[], &[]);
    let turns = json!([{"shell": "echo marmalade > check.txt"}, {"answer": {"response": {"word": "marmalade"}}}]);
    let model = Model::serve_for(&target, json!([{"turns": turns}]));
    let mut check = target.cli(&[
        "adapter",
        "check",
        "small",
        "--adapters",
        &example(),
        "--model",
        "m",
        "--provider",
        "gateway",
    ]);
    assert_has(check.refusal(), "set GATEWAY_API_KEY");
    let found = json!(
        check
            .envs([
                ("GATEWAY_API_KEY", model::KEY),
                ("GATEWAY_BASE_URL", &model.url)
            ])
            .lines()
    );
    assert_eq!(
        each(&found, "check"),
        json!(["events", "answer", "work", "usage", "resume"])
    );

    let answer = r#"printf '%s\n' '{"type": "answer", "text": "{\"response\": {\"word\": \"marmalade\"}}"}'"#;
    let work = format!("echo marmalade > check.txt; {answer}");
    for (script, fault) in [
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
        let ended = check
            .arg(&file)
            .env("TOKEN", "a-secret-value")
            .output()
            .unwrap();
        assert!(!ended.status.success(), "{script}");
        assert_has(String::from_utf8(ended.stdout).unwrap(), fault);
    }
}

#[test]
fn the_schema_fits_a_real_request_and_the_documented_events() {
    let target = puppet::target(&[]);
    let schema = target.cli(&["adapter", "schema"]).text();
    let validator = jsonschema::validator_for(&serde_json::from_str(&schema).unwrap()).unwrap();
    let log = target.succeeds(&puppet::run(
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
fn a_wrong_declaration_or_an_unfit_adapter_is_refused() {
    for (declaration, fault) in [
        (json!({"command": ["./agent"]}), "in a run's workspace"),
        (json!({"command": ["a"], "acp": ["b"]}), "give one of"),
        (json!({"script": "missing.py"}), "cannot read missing.py"),
        (json!({"script": "adapters.json"}), "`#!` line"),
        (json!({"comand": ["a"]}), "`command`"),
    ] {
        let target = Target::unstarted(&[], &[]);
        let file = target.home().join("adapters.json");
        fs::write(&file, json!({"own": declaration}).to_string()).unwrap();
        assert_has(
            target
                .cli(&["target", "serve", "--adapters"])
                .arg(file)
                .refusal(),
            fault,
        );
    }
    let target = declared(json!({"own": {"acp": ["no-such-agent"]}}));
    let review = Node::verifier("review", "").by_agent("adapter:own", "none", "Review.");
    target.socket().refuses(
        "run/submit",
        &Run::of([review]).0,
        "run.unsupported",
        "`isolates`",
    );
    assert_has(
        target.fails(
            &Run::of([puppet::node("work", "own", "m")]),
            "agent_unavailable",
        ),
        "needs `no-such-agent`",
    );
    let broken = puppet::run("mute", r#"echo '{"type": "txt"}'; answer"#);
    assert_has(
        puppet::target(&[]).fails(&broken, "work_failed"),
        "breaks its contract",
    );
}

#[test]
fn text_is_attached_to_as_it_comes_once_across_a_restart_and_with_no_half_secret() {
    let mut target = puppet::target(&[]);
    let script = r"mkfifo gate; echo ready >&2; cat gate; say 'One line.\nThe key is open se'; cat gate; say 'same now'; answer";
    let node = puppet::node("work", "mute", "ACT").declaring(json!({"own": ["PHRASE"]}));
    let run = Run::of([node]).with("environment", json!({"variables": {"ACT": script}}));
    let run = target.submit(&run.sending("connections", json!({"own": {"PHRASE": "open sesame"}})));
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
    assert_has(
        target.log_of_success(&run),
        "ready\nOne line.\nThe key is \n[redacted] now\nwork finished",
    );
}

#[test]
fn every_recorded_session_of_the_agent_client_protocol_is_understood() {
    let played = |name: &str, flag: &str| {
        let transcript = project().join(format!("tests/transcripts/copilot/acp-{name}.jsonl"));
        json!({"acp": [tool("ZEROSHOT_TEST_PYTHON"), project().join("tests/servers/acp_agent.py"), transcript, flag]})
    };
    let target = declared(json!({
        "good": played("success-1.0.102", "--null"),
        "wrong": played("success-1.0.102", ""),
        "locked": played("auth-required", ""),
        "refused": played("401-1.0.102", ""),
    }));
    let run = |adapter, model| {
        Run::of([puppet::node("work", adapter, model).bound("effort", json!(null))])
    };
    let log = target.succeeds(&run("good", "default"));
    assert_has(&log, "$ echo hello > a.txt && cat a.txt\nhello\n");
    assert_has(&log, "used 240 tokens, at an unknown cost");
    let corrected = target.submit(&run("wrong", "default"));
    assert_eq!(
        target
            .log(&corrected)
            .matches("asked: session/load")
            .count(),
        2
    );
    assert_has(
        target.fails(&run("good", "other"), "work_failed"),
        "offers no choice of model",
    );
    assert_has(
        target.fails(&run("locked", "default"), "work_failed"),
        "refusal: ",
    );
    // It gives the provider's refusal as an ordinary message, which is at least no answer.
    assert_has(
        target.fails(&run("refused", "default"), "work_failed"),
        "malformed: ",
    );
}

#[test]
fn in_docker_the_real_copilot_is_reached_through_the_agent_client_protocol() {
    let mut target = Target::docker(&[]);
    target.kill();
    target.give_file(
        "adapters",
        json!({"own": {"acp": ["copilot", "--acp", "--no-auto-update"]}}),
    );
    target.start();
    let model = Model::serve(json!([]));
    let offline = json!({"COPILOT_OFFLINE": "true", "COPILOT_PROVIDER_BASE_URL": model.url, "COPILOT_MODEL": "gpt-5.4"});
    let run = Run::of([puppet::node("work", "own", "default")])
        .with("environment", json!({"variables": offline}));
    // This version opens no such session without a GitHub login.
    assert_has(
        target.fails(&run, "work_failed"),
        "session/new: Authentication required",
    );
}
