//! The real agent CLIs, when their provider limits their rate, is unavailable, or refuses their
//! key.

use std::time::{Duration, Instant};

use crate::support::model::Model;
use crate::support::*;

fn work(harness: &str, model: &Model) -> Run {
    Run::of([Node::step("work", "").by_agent(harness, "gateway", "Work.")])
        .with_param("connections", model.as_gateway())
}

fn done() -> Value {
    json!({"answer": {"response": null}})
}

#[test]
fn in_docker_a_parked_run_shows_its_reset_time_survives_a_restart_and_can_be_stopped() {
    let model =
        Model::serve(json!([{"name": "work", "turns": [{"error": 429, "retry_after": 7200}]}]));
    let mut target = Target::docker(&[]);
    let run = target.submit(&work("claude", &model));
    assert_contains(
        target.logs(&run).until_prefix("work is parked until 20"),
        "because the provider's limit is reached",
    );
    target.kill();
    target.start();

    let status = target.client(&["status", id(&run)]).json();
    let wait = status["parked"][0]["until"].as_i64().unwrap()
        - zeroshot_protocol::time::Timestamp::now().0;
    assert!((7_100_000..9_100_000).contains(&wait), "{status}");
    assert_eq!(status["status"]["phase"], "running");
    assert_eq!(
        target.socket().call("run/search", &json!({}))["runs"][0]["parked"],
        status["parked"]
    );
    assert_eq!(
        target.socket().call("run/force", &run)["status"]["terminalResult"]["reason"],
        "force_stopped"
    );
    assert_eq!(model.requests("work").len(), 1);
    target.assert_nothing_is_left();
}

#[test]
fn in_docker_a_parked_agent_continues_its_conversation() {
    let turns = |provider_error: Value| {
        json!([
            {"shell": "echo early work | tee -a made"},
            provider_error,
            {"shell": "cat made"},
            done(),
        ])
    };
    let target = Target::docker(&[]);
    let cases = [
        (
            "claude",
            json!({"error": 429, "retry_after": 6}),
            "limit is reached",
        ),
        (
            "claude",
            json!({"error": 529, "repeat": 4}),
            "is unavailable",
        ),
        ("codex", json!({"error": 429}), "limit is reached"),
        ("copilot", json!({"error": 429}), "limit is reached"),
    ];
    let started = cases.map(|(harness, provider_error, reason)| {
        let model =
            Model::serve(json!([{"name": "work", "times": 1, "turns": turns(provider_error)}]));
        (
            target.submit(&work(harness, &model)),
            model,
            harness,
            reason,
        )
    });
    for (run, model, harness, reason) in started {
        let log = target.log(&run);
        assert_eq!(target.result(&run)["status"], "succeeded", "{log}");
        assert_contains(&log, reason);
        assert_eq!(
            (
                log.matches("work started").count(),
                log.matches("is parked").count()
            ),
            (1, 1),
            "{log}"
        );
        assert_eq!(
            log.lines().filter(|line| *line == "early work").count(),
            2,
            "{log}"
        );
        let total = &target.usage(&run)["total"];
        assert_eq!(
            json!([total["inputTokens"], total["complete"]]),
            json!([300, true]),
            "{log}"
        );
        // Claude Code reports its cost, and the others' model has a list price.
        let cost = if harness == "claude" { 0.0018 } else { 0.0033 };
        assert_eq!(total["costUsd"], cost, "{log}");
        let last = model.requests("work").pop().unwrap();
        assert_contains(&last["text"], "tee -a made");
        assert_contains(&last["text"], "Your last turn was interrupted");
    }
}

#[test]
fn in_docker_bad_credentials_fail_at_once_and_a_resume_can_replace_them() {
    let model = Model::serve(json!([{"turns": [done()]}]));
    let target = Target::docker(&[]);
    for harness in ["claude", "codex", "copilot"] {
        let mut run = work(harness, &model);
        run.0["connections"]["gateway"]["GATEWAY_API_KEY"] = json!("a-wrong-key");
        let since = Instant::now();
        let run = target.submit(&run);
        assert_contains(
            target.result(&run),
            "refusal: the provider refuses the credentials",
        );
        assert!(since.elapsed() < Duration::from_secs(30));
        let mut resume = target.client(&["resume", id(&run)]);
        resume.envs([
            ("GATEWAY_API_KEY", model::KEY),
            ("GATEWAY_BASE_URL", &model.url),
        ]);
        assert_eq!(target.result(&resume.json_run_id())["status"], "succeeded");
    }
}

#[test]
fn in_docker_a_silent_agent_times_out_and_a_far_reset_is_not_waited_for() {
    let target = Target::docker(&["--idle-timeout=5s"]);
    let silent = Model::serve(json!([{"turns": [{"delay": 600, "text": ""}]}]));
    assert_contains(
        target.fails(&work("claude", &silent), "work_failed"),
        "timeout: it was silent for 5s",
    );
    let target = Target::docker(&["--park-limit=1h"]);
    let limited = Model::serve(json!([{"turns": [{"error": 429, "retry_after": 7200}]}]));
    assert_contains(
        target.fails(&work("claude", &limited), "work_failed"),
        "--park-limit",
    );
}
