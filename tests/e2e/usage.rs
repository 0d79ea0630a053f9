//! Token and cost accounting, compared with what the scripted model served to the real agent CLIs.

use crate::support::model::Model;
use crate::support::*;

const HARNESSES: [&str; 3] = ["claude", "codex", "copilot"];

#[test]
fn in_docker_three_harnesses_share_a_graph_and_every_token_is_counted_once() {
    three_harnesses_share_a_graph(Target::docker(&[]));
}

#[test]
fn with_agent_clis_as_processes_three_harnesses_share_a_graph() {
    three_harnesses_share_a_graph(Target::with_agent_clis(&[]));
}

/// Each harness does its work, is corrected, and is visited again in the same conversation.
fn three_harnesses_share_a_graph(mut target: Target) {
    target.kill();
    target.set_file_setting(
        "prices",
        json!({"gateway:gpt-5.5": {"input": 2, "output": 10, "cacheRead": 0.5}}),
    );
    target.start();
    let with_usage = |input: u32, mut turn: Value| {
        turn["usage"] = json!({"input": input, "output": 7, "cached": 1000});
        turn
    };
    let rules = HARNESSES.map(|name| {
        let done = json!({"answer": {"response": null}});
        // Claude Code asks once more by itself, before it gives up on an answer.
        let prose = json!({"text": "Done.", "repeat": if name == "claude" { 2 } else { 1 }});
        let turns = [
            with_usage(11, json!({"shell": format!("echo {name} >> all; cat all")})),
            with_usage(13, prose),
            with_usage(17, done.clone()),
            with_usage(19, done),
        ];
        json!({"name": name, "match": format!("You are {name}."), "times": 1, "turns": turns})
    });
    let model = Model::serve(json!(rules));
    let steps = HARNESSES.map(|name| {
        let id = if name == "claude" {
            "claude-sonnet-4-6"
        } else if name == "codex" {
            "gpt-5.5"
        } else {
            "gpt-5.4"
        };
        json!({
            "step": name,
            "prompt": format!("You are {name}."),
            "agent": name,
            "provider": "gateway",
            "model": id,
            "sessionScope": "node_instance",
        })
    });
    let run = Run::short(
        json!({"steps": [{"loop": "twice", "rounds": 2, "steps": steps}]}),
        json!({}),
    );
    let run = target.submit(&run.with_param("connections", model.as_gateway()));
    let log = target.log_of_success(&run);
    assert_contains(
        &log,
        "$ echo copilot >> all; cat all\nclaude\ncodex\ncopilot\n",
    );
    assert_eq!(log.matches("Asking for another answer").count(), 3, "{log}");

    let usage = target.usage(&run);
    let figures = |part: &Value| {
        json!(
            [
                "node",
                "inputTokens",
                "outputTokens",
                "cacheReadInputTokens",
                "costUsd",
                "complete"
            ]
            .map(|name| &part[name])
        )
    };
    assert_eq!(
        json!(
            usage["executions"]
                .as_array()
                .unwrap()
                .iter()
                .chain([&usage["total"]])
                .map(figures)
                .collect::<Vec<_>>()
        ),
        json!([
            ["claude", 54, 28, 4000, 0.001782, true],
            ["codex", 41, 21, 3000, 0.001792, true],
            ["copilot", 41, 21, 3000, 0.0011675, true],
            ["claude", 19, 7, 1000, 0.000462, true],
            ["codex", 19, 7, 1000, 0.000608, true],
            ["copilot", 19, 7, 1000, 0.0004025, true],
            [null, 193, 91, 13000, 0.006214, true],
        ])
    );
    assert_eq!(HARNESSES.map(|name| model.requests(name).len()), [5, 4, 4]);
    assert_eq!(
        target.status(&run)["metadata"]["tokenUsage"]["inputTokens"],
        193
    );
    assert_contains(&log, "The run's agents used 13284 tokens, for $0.00621.");
    let table = target.client(&["--text", "usage", id(&run)]).text();
    assert_contains(&table, "$0.00178");
    assert!(table.trim_end().ends_with("$0.00621"), "{table}");
}

#[test]
fn in_docker_an_agent_that_never_stops_is_stopped_at_its_limit() {
    stop_agents_at_their_limits(&Target::docker(&[]));
}

#[test]
fn with_agent_clis_as_processes_an_agent_is_stopped_at_its_limit_and_has_no_subagents() {
    stop_agents_at_their_limits(&Target::with_agent_clis(&[]));
}

fn stop_agents_at_their_limits(target: &Target) {
    let tokens = json!({"tokens": 300});
    let cases = HARNESSES.map(|harness| (harness, &tokens, "token_limit"));
    for (harness, budget, reason) in
        cases
            .into_iter()
            .chain([("claude", &json!({"costUsd": 0.0015}), "cost_limit")])
    {
        let turns = json!([
            {"shell": "echo a"},
            {"shell": "echo b"},
            {"shell": "echo c"},
            {"delay": 600, "text": ""},
        ]);
        let model = Model::serve(json!([{"name": "work", "turns": turns}]));
        let run = Run::of([Node::step("work", "").by_agent(harness, "gateway", "Work.")]);
        let run = target.submit(
            &run.with("budget", budget.clone())
                .with_param("connections", model.as_gateway()),
        );
        assert_eq!(
            target.result(&run)["reason"],
            reason,
            "{}",
            target.log(&run)
        );
        assert_eq!(target.usage(&run)["total"]["inputTokens"], 300, "{harness}");
        let tools = model.requests("work")[0]["tools"].to_string();
        let has_subagents = tools.contains(r#""Agent""#) || tools.contains(r#""task""#);
        if harness != "codex" {
            assert_eq!(has_subagents, target.is_docker(), "{tools}");
        }
        if target.is_docker() {
            assert_eq!(model.requests("work").len(), 3, "{harness}");
        }
    }
    target.assert_nothing_is_left();
}
