//! The real agent CLIs with wrong answers, unfinished output, provider errors and missing programs.

use crate::support::graph::string_record;
use crate::support::model::{self, Model};
use crate::support::*;

fn note_taking_step(harness: &str, provider: &str) -> Node {
    Node::step("work", "")
        .with("output", string_record("note"))
        .by_agent(harness, provider, "Take a note.")
}

#[test]
fn in_docker_a_wrong_answer_is_corrected_in_the_same_conversation() {
    let turns = json!([
        {"answer": {"response": {"note": 7}}},
        {"text": "Sorry."},
        {"answer": {"response": {"note": "ok"}}},
    ]);
    let model = Model::serve(json!([{"name": "work", "times": 1, "turns": turns}]));
    let run = Run::of([note_taking_step("codex", "gateway")])
        .with_param("connections", model.as_gateway());
    let log = Target::docker(&[]).succeeds(&run);
    assert_eq!(log.matches("Asking for another answer").count(), 2, "{log}");
    assert_contains(
        &model.requests("work")[1]["text"],
        "at $.note: expected string, found 7",
    );
}

#[test]
fn in_docker_an_agent_that_never_answers_is_malformed_after_two_corrections() {
    let model =
        Model::serve(json!([{"name": "work", "times": 1, "turns": [{"text": "Looks fine."}]}]));
    let run = Run::of([note_taking_step("claude", "gateway")])
        .with_param("connections", model.as_gateway());
    assert_contains(
        Target::docker(&[]).fails(&run, "work_failed"),
        "malformed: no answer was given",
    );
    assert_eq!(
        model.requests("work").last().unwrap()["text"]
            .as_str()
            .unwrap()
            .matches("could not be used")
            .count(),
        2
    );
}

#[test]
fn in_docker_an_agents_text_is_logged_before_the_agent_finishes() {
    let model = Model::serve(json!([{"turns": [{"text": "First this.\nAnd then", "stall": 600}]}]));
    let target = Target::docker(&[]);
    for harness in ["claude", "copilot"] {
        let run = target.submit(
            &Run::of([note_taking_step(harness, "gateway")])
                .with_param("connections", model.as_gateway()),
        );
        let mut log = target.logs(&run);
        log.until("First this.");
        log.until_prefix("And ");
        target.socket().call("run/force", &run);
    }
}

#[test]
fn in_docker_a_providers_refusal_is_a_crash_that_says_why() {
    let model = Model::serve(json!([{"turns": [{"error": 400, "message": "no such model"}]}]));
    let target = Target::docker(&[]);
    for harness in ["claude", "codex", "copilot"] {
        let run = Run::of([note_taking_step(harness, "gateway")])
            .with_param("connections", model.as_gateway());
        let context = target.fails(&run, "work_failed");
        assert_contains(&context, "crash: ");
        assert_contains(&context, "no such model");
    }
}

crate::on_both_runners!(a_missing_agent_ends_the_run_and_says_what_to_install);

fn a_missing_agent_ends_the_run_and_says_what_to_install(target: Target) {
    let run = Run::of([note_taking_step("codex", "openai").with("attempts", json!(3))])
        .with("environment", json!({"variables": {"PATH": "/nowhere"}}))
        .with_param(
            "connections",
            json!({"openai": {"OPENAI_API_KEY": model::KEY}}),
        );
    assert_contains(target.fails(&run, "agent_unavailable"), "needs `codex`");
}
