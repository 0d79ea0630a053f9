//! MCP servers for workers and reviewers, with the real agent CLIs and a small real server.

use crate::support::model::Model;
use crate::support::*;

const TOKEN: &str = "docs-token-0123456789";

fn server_file() -> String {
    project_root()
        .join("tests/servers/mcp_server.py")
        .display()
        .to_string()
}

fn call(harness: &str, server: &str) -> Value {
    match harness {
        "claude" => json!({"tool": format!("mcp__{server}__where")}),
        "codex" => json!({"tool": "where", "namespace": format!("mcp__{server}")}),
        _ => json!({"tool": format!("{server}-where")}),
    }
}

#[test]
fn with_agent_clis_each_calls_a_program_and_a_url_and_a_reviewers_starts_outside_the_work() {
    let target = Target::with_agent_clis(&[]);
    let (_server, url) = Daemon::start(python().args([&server_file(), "--http", TOKEN]));
    let servers = json!({
        "docs": {"command": [tool_path("ZEROSHOT_TEST_PYTHON"), server_file()]},
        "web": {"url": url, "bearerToken": "DOCS_TOKEN"},
    });
    let verdict = json!({"output": null, "signals": {"verdict": "accepted"}, "diagnostic": null});
    let mut rules = Vec::new();
    let mut nodes = Vec::new();
    for harness in ["claude", "codex", "copilot"] {
        for (role, response) in [("worker", &Value::Null), ("reviewer", &verdict)] {
            let name = format!("{harness}_{role}");
            let turns = [
                call(harness, "docs"),
                call(harness, "web"),
                json!({"answer": {"response": response}}),
            ];
            rules.push(json!({"name": name, "match": name, "turns": turns}));
            let node = if response.is_null() {
                Node::step(&name, "")
            } else {
                Node::verifier(&name, "")
            };
            let node = node
                .by_agent(harness, "gateway", &name)
                .with_binding("mcp", servers.clone());
            nodes.push(node.with_connections(json!({"docs": ["DOCS_TOKEN"]})));
        }
    }
    let model = Model::serve(rules.into());
    let mut connections = model.as_gateway();
    connections["docs"] = json!({"DOCS_TOKEN": TOKEN});
    let run = Run::of(nodes).with("environment", json!({"caches": ["PACKAGES"]}));
    target.succeeds(&run.with_param("connections", connections));

    for harness in ["claude", "codex", "copilot"] {
        for (role, place) in [
            ("worker", "a working copy with the work's packages"),
            ("reviewer", "another directory"),
        ] {
            let shown = model.requests(&format!("{harness}_{role}")).pop().unwrap()["text"].take();
            assert_contains(
                &shown,
                &format!("runs in {place}, with a token of 21 characters"),
            );
            assert_contains(&shown, "with a token of 0 characters");
        }
    }
}

#[test]
fn with_agent_clis_a_server_that_does_not_start_fails_the_run() {
    let target = Target::with_agent_clis(&[]);
    let model = Model::serve(json!([{"turns": [{"answer": {"response": null}}]}]));
    for harness in ["claude", "codex", "copilot"] {
        let node = Node::step("work", "").by_agent(harness, "gateway", "Work.");
        let run =
            Run::of([node.with_binding("mcp", json!({"docs": {"command": ["no-such-server"]}}))]);
        let context = target.fails(
            &run.with_param("connections", model.as_gateway()),
            "environment_setup_failed",
        );
        assert_contains(context, "the MCP server `docs` did not start");
    }
}
