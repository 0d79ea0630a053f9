//! Validating and deduplicating submissions, and listing and searching runs.

use crate::support::*;

#[test]
fn a_bad_submission_gets_a_code_and_its_cause() {
    let target = Target::process(&[]);
    let run = || Run::script("true");
    let agent =
        |harness, provider| Run::of([Node::step("work", "").by_agent(harness, provider, "Work.")]);
    for (run, code, cause) in [
        (
            run().with("title", json!("")),
            "SCHEMA_VIOLATION",
            "submission.title",
        ),
        (
            run().with("colour", json!("red")),
            "SCHEMA_VIOLATION",
            "unknown field `colour`",
        ),
        (
            run().with_param("connections", json!({"c": {"TOKEN": 987654}})),
            "SCHEMA_VIOLATION",
            "a secret is a string",
        ),
        (
            run().with_param("runId", json!("mine")),
            "request.invalid",
            "UUIDv7",
        ),
        (
            run().with("initialInput", json!({"extra": 1})),
            "run.rejected",
            "`extra` is not declared",
        ),
        (
            Run::of([Node::step("work", "").with("attempts", json!(101))]),
            "run.rejected",
            "[attempts] node `work`",
        ),
        (Run::of([Node::push()]), "run.unsupported", "no source"),
        (
            agent("claude", "anthropic"),
            "connection.missing",
            "ANTHROPIC_API_KEY (connection `anthropic`)",
        ),
        (
            agent("pi", "github"),
            "run.rejected",
            "set `provider` to one of anthropic, openai",
        ),
        (
            agent("codex", "bedrock"),
            "connection.missing",
            "AWS_REGION (connection `bedrock`)",
        ),
        (
            agent("adapter:mine", "none"),
            "run.unsupported",
            "not among the target's `--adapters`",
        ),
        (
            agent("copilot", "foundry").with_param(
                "connections",
                json!({
                    "foundry": {"FOUNDRY_API_KEY": "987654", "FOUNDRY_BASE_URL": "acme.example"},
                }),
            ),
            "request.invalid",
            "FOUNDRY_BASE_URL (connection `foundry`) is not a URL",
        ),
    ] {
        let (found, message) = target.socket().refusal("run/submit", &run.0);
        assert_eq!(found, code, "{message}");
        assert_contains(&message, cause);
        assert!(!message.contains("987654"));
    }
    assert_eq!(
        target.socket().call("run/list", &json!({}))["runs"],
        json!([])
    );
}

#[test]
fn a_malformed_request_gets_an_error_and_the_socket_stays_usable() {
    let target = Target::process(&[]);
    let call = |params: &str| {
        format!(r#"{{"jsonrpc":"2.0","id":1,"method":"run/submit","params":{params}}}"#)
    };
    let deep = format!(
        r#"{{"submission":{{"initialInput":{}{}}}}}"#,
        "[".repeat(100_000),
        "]".repeat(100_000)
    );
    let huge = format!(r#"{{"pad":"{}"}}"#, "x".repeat(4 << 20));
    let mut socket = target.socket();
    for (text, code) in [
        ("{".into(), -32700),
        ("[]".into(), -32005),
        (call("{}").replace("run/submit", "nope"), -32601),
        (call("[]"), -32602),
        (call(&deep), -32602),
        (call(&huge), -32007),
    ] {
        socket.send(text);
        assert_eq!(socket.receive().unwrap()["error"]["code"], code);
    }
    assert_eq!(
        socket
            .refusal("initialize", &json!({"protocolVersion": "x"}))
            .0,
        "UNSUPPORTED_PROTOCOL_VERSION"
    );
    assert_eq!(socket.call("rpc.discover", &json!({})), *socket::OPENRPC);

    for (body, status, code, cause) in [
        ("{".into(), 400, "request.invalid", "EOF"),
        (deep, 400, "request.invalid", "128 levels"),
        (huge, 413, "request.too_large", "4 MiB"),
    ] {
        let answer = target
            .http("POST", "/native-v2/run", Some(&target.admin_key()))
            .body(body)
            .send()
            .unwrap();
        assert_eq!(answer.status(), status);
        let error: Value = answer.json().unwrap();
        assert_eq!(error["code"], code);
        assert_contains(&error["message"], cause);
    }
    assert_eq!(
        target
            .http("GET", "/nope", None)
            .send()
            .unwrap()
            .json::<Value>()
            .unwrap()["code"],
        "request.not_found"
    );
}

#[test]
fn a_submission_key_starts_one_run_however_often_it_is_sent() {
    let target = Target::process(&[]);
    let run = Run::script("true");
    let ids: Vec<_> = std::thread::scope(|threads| {
        [(); 8]
            .map(|()| threads.spawn(|| target.submit(&run)))
            .map(|thread| thread.join().unwrap())
            .into()
    });
    assert!(ids.iter().all(|id| *id == ids[0]));
    let reused = target
        .socket()
        .try_call("run/submit", &run.with("title", json!("other")).0)
        .unwrap_err();
    assert_eq!(
        reused["data"],
        json!({"code": "IDEMPOTENCY_REUSE", "details": {"existingRunId": ids[0]["runId"]}})
    );
    let same_id = Run::script("true").with_param("runId", ids[0]["runId"].clone());
    assert_eq!(
        target.socket().refusal("run/submit", &same_id.0).0,
        "RUN_CONFLICT"
    );
    assert_eq!(
        target.socket().call("run/list", &json!({}))["runs"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn many_runs_are_listed_in_full_searched_by_page_and_truncated_over_http() {
    let target = Target::process(&["--max-runs", "1"]);
    let mut socket = target.socket();
    let title = |number: usize| format!("{number} {}", "é".repeat(250));
    let runs: Vec<_> = (0..120)
        .map(|number| {
            socket.call(
                "run/submit",
                &Run::of([]).with("title", json!(title(number))).0,
            )
        })
        .collect();
    target.result(runs.last().unwrap());
    let ids =
        |runs: &[Value]| -> Vec<Value> { runs.iter().map(|run| run["runId"].clone()).collect() };
    assert_eq!(
        ids(socket.call("run/list", &json!({}))["runs"]
            .as_array()
            .unwrap()),
        ids(&runs)
    );

    let mut found = Vec::new();
    let mut search = json!({"state": "succeeded", "title": "É", "limit": 40});
    for is_last in [false, false, true] {
        let page = socket.call("run/search", &search);
        found.extend(ids(page["runs"].as_array().unwrap()));
        assert_eq!(page.get("next").is_none(), is_last);
        search["after"] = page["next"].clone();
    }
    found.reverse();
    assert_eq!(found, ids(&runs));
    assert_eq!(
        socket.refusal("run/search", &json!({"after": "junk"})).0,
        "cursor.invalid"
    );
    assert_eq!(
        socket.refusal("run/search", &json!({"limit": 0})).0,
        "request.invalid"
    );

    let body = target
        .http("GET", "/runs", Some(&target.admin_key()))
        .send()
        .unwrap()
        .bytes()
        .unwrap();
    assert!((60_000..=65_536).contains(&body.len()), "{}", body.len());
    let newest = ids(serde_json::from_slice::<Value>(&body).unwrap()["runs"]
        .as_array()
        .unwrap());
    assert!(ids(&runs).ends_with(&newest));
}
