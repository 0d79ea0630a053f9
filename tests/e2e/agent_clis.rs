//! The real agent CLIs, when a conversation overflows, a model is replaced, or money runs out.

use zeroshot_protocol::time::Timestamp;

use crate::support::git::Remote;
use crate::support::local_machine::LocalMachine;
use crate::support::model::Model;
use crate::support::*;

fn done() -> Value {
    json!({"answer": {"response": null}})
}

fn work(harness: &str) -> Node {
    Node::step("work", "").by_agent(harness, "gateway", "Work.")
}

fn run_of(node: Node, model: &Model) -> Run {
    Run::of([node]).with_param("connections", model.as_gateway())
}

#[test]
fn a_repair_that_overflows_goes_on_in_a_new_conversation() {
    let target = Target::with_agent_clis(&[]);
    for (harness, model_id) in [
        ("claude", "claude-sonnet-4-6"),
        ("codex", "gpt-6.2-sol"),
        ("copilot", "gpt-5.4"),
    ] {
        let model = Model::serve(json!([
            {"name": "first", "times": 1, "turns": [done(), {"error": "overflow"}]},
            {"name": "second", "turns": [{"shell": "touch repaired"}, done()]},
        ]));
        let steps = json!([
            {"step": "work", "prompt": "Do the work.", "sessionScope": "node_instance"},
            {"command": "tests", "run": "test -e repaired || { echo not yet $((6 * 7)); exit 1; }"},
        ]);
        let short = json!({
            "agent": harness,
            "provider": "gateway",
            "model": model_id,
            "steps": [{"loop": "fix", "rounds": 2, "steps": steps}],
        });
        let run = Run::short(short, json!({})).with("initialInput", json!({"task": "Greet Ada."}));
        let run = target.submit(&run.with_param("connections", model.as_gateway()));

        let log = target.log_of_success(&run);
        assert_contains(&log, "The conversation is too long for the model: ");
        for part in ["Do the work.", "Greet Ada.", "not yet 42"] {
            assert_contains(&model.requests("second")[0]["text"], part);
        }
        let usage = target.usage(&run);
        let executions = &usage["executions"];
        assert_eq!(
            field_values(executions, "answered"),
            json!([true, false, true])
        );
        let tokens = field_values(executions, "inputTokens");
        assert_eq!([&tokens[0], &tokens[2]], [100, 200], "{harness}: {usage}");
        assert_eq!(
            usage["total"]["inputTokens"],
            100 * model.answered_calls(),
            "{harness}: {usage}"
        );
        assert_eq!(usage["total"]["complete"], true, "{harness}: {usage}");
    }
}

#[test]
fn usage_names_the_model_that_answered() {
    let mut target = Target::with_agent_clis(&[]);
    target.kill();
    let price = |input| json!({"input": input, "output": 0});
    target.set_file_setting(
        "prices",
        json!({"gpt-5.5": price(1), "gpt-6-luna": price(7)}),
    );
    target.start();
    let usage_of = |node: Node, turn: Value| {
        let model = Model::serve(json!([{"name": "work", "turns": [turn]}]));
        let run = target.submit(&run_of(node, &model));
        target.log_of_success(&run);
        let request = model.requests("work").remove(0);
        (target.usage(&run)["executions"][0].take(), request)
    };
    let sonnet = || work("claude").with_binding("model", json!("sonnet"));
    let (usage, request) = usage_of(sonnet(), done());
    assert_contains(&request["body"]["model"], "claude-sonnet-");
    assert_eq!(usage["agent"]["model"], request["body"]["model"]);

    let mut substituted = done();
    substituted["model"] = "gpt-6-luna".into();
    let codex = work("codex").with_binding("effort", json!("max"));
    let (usage, request) = usage_of(codex, substituted);
    assert_eq!(usage["agent"]["model"], "gpt-6-luna");
    assert_eq!(usage["costUsd"], 0.0007);
    // The configured model, `gpt-5.5`, has no higher effort.
    assert_eq!(request["body"]["reasoning"]["effort"], "xhigh");

    // Left to itself, Claude Code would change to an older model after these errors.
    let turns = json!([{"error": 400, "repeat": 4}, done()]);
    let model = Model::serve(json!([{"turns": turns}]));
    assert_contains(
        target.fails(&run_of(sonnet(), &model), "work_failed"),
        "mock error 400",
    );
}

#[test]
fn a_spending_limit_parks_the_node() {
    let target = Target::with_agent_clis(&[]);
    let anthropic = json!({
        "error": 400,
        "message": "You have reached your specified API usage limits.",
    });
    let openai = json!({"error": 429, "code": "project_spend_limit_exceeded"});
    for (harness, error) in [
        ("claude", &anthropic),
        ("copilot", &anthropic),
        ("codex", &openai),
    ] {
        let model = Model::serve(json!([{"turns": [error]}]));
        let run = target.submit(&run_of(work(harness), &model));
        assert_contains(
            target.logs(&run).until_prefix("work is parked until"),
            "because the provider's limit is reached",
        );
        target.socket().call("run/force", &run);
    }
}

#[test]
fn codex_is_parked_until_its_usage_limit_resets() {
    let target = Target::with_agent_clis(&["--park-limit=48h"]);
    let limited_until = |seconds: i64| {
        let fields = json!({"type": "usage_limit_reached", "resets_at": seconds});
        let model = Model::serve(json!([{"turns": [{"error": 429, "fields": fields}]}]));
        let variables = json!({"variables": {"TZ": "IST-5:30"}});
        (
            run_of(work("codex"), &model).with("environment", variables),
            model,
        )
    };
    let reset = Timestamp::now().0 / 1000 + 30 * 3600;
    let (run, _model) = limited_until(reset);
    let run = target.submit(&run);
    target.logs(&run).until_prefix("work is parked until");
    let status = target.client(&["status", id(&run)]).json();
    let until = status["parked"][0]["until"].as_i64().unwrap() / 1000;
    assert!((reset..reset + 120).contains(&until), "{reset}: {status}");
    target.socket().call("run/force", &run);

    let (run, _model) = limited_until(reset + 7 * 24 * 3600);
    assert_contains(target.fails(&run, "work_failed"), "`--park-limit`");
}

#[test]
fn init_chooses_a_current_model_of_codex() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    let mut init = machine.cli(&["init", "--agent", "codex"]);
    let chosen = init.env("PATH", path_with_agents()).json()["model"].take();

    let mut codex = command("codex");
    machine.as_user(&mut codex).env("PATH", path_with_agents());
    let catalogue = codex.args(["debug", "models", "--bundled"]).text();
    let catalogue: Value = serde_json::from_str(&catalogue).unwrap();
    let mut models = catalogue["models"].as_array().unwrap().iter();
    let model = models.find(|model| model["slug"] == chosen).unwrap();
    assert_eq!(
        json!([model["visibility"], model["upgrade"]]),
        json!(["list", null])
    );
}
