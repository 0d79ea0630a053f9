//! The real agent CLIs, when their provider limits them, is down, or refuses their key.

use std::time::{Duration, Instant};

use crate::support::model::Model;
use crate::support::*;

fn work(harness: &str, model: &Model) -> Run {
    Run::of([Node::step("work", "").by_agent(harness, "gateway", "Work.")])
        .sending("connections", model.as_gateway())
}

fn done() -> Value {
    json!({"answer": {"response": null}})
}

#[test]
fn in_docker_a_stated_reset_is_shown_outlasts_a_restart_and_can_be_stopped() {
    let model =
        Model::serve(json!([{"name": "work", "turns": [{"error": 429, "retry_after": 7200}]}]));
    let mut target = Target::docker(&[]);
    let run = target.submit(&work("claude", &model));
    assert_has(
        target.logs(&run).until_start("work is parked until 20"),
        "because the provider's limit is reached",
    );
    target.kill();
    target.start();

    let status = target.local(&["status", id(&run)]).json();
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
fn in_docker_a_parked_agent_goes_on_in_its_conversation() {
    let turns = |trouble: Value| json!([{"shell": "echo early work | tee -a made"}, trouble, {"shell": "cat made"}, done()]);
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
    let started = cases.map(|(harness, trouble, reason)| {
        let model = Model::serve(json!([{"name": "work", "times": 1, "turns": turns(trouble)}]));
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
        assert_has(&log, reason);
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
        assert_eq!(
            total["costUsd"],
            json!((harness == "claude").then_some(0.0018)),
            "{log}"
        );
        let last = model.requests("work").pop().unwrap();
        assert_has(&last["text"], "tee -a made");
        assert_has(&last["text"], "This job was interrupted");
    }
}

#[test]
fn in_docker_bad_credentials_are_a_refusal_at_once_and_a_resume_can_bring_better() {
    let model = Model::serve(json!([{"turns": [done()]}]));
    let target = Target::docker(&[]);
    for harness in ["claude", "codex", "copilot"] {
        let mut run = work(harness, &model);
        run.0["connections"]["gateway"]["GATEWAY_API_KEY"] = json!("a-wrong-key");
        let (since, run) = (Instant::now(), target.submit(&run));
        assert_has(
            target.result(&run),
            "refusal: the provider refuses the credentials",
        );
        assert!(since.elapsed() < Duration::from_secs(30));
        let mut resume = target.local(&["resume", id(&run)]);
        resume.envs([
            ("GATEWAY_API_KEY", model::KEY),
            ("GATEWAY_BASE_URL", &model.url),
        ]);
        assert_eq!(target.result(&resume.json_run())["status"], "succeeded");
    }
}

#[test]
fn in_docker_a_silent_agent_times_out_and_a_far_reset_is_not_waited_for() {
    let target = Target::docker(&["--idle-timeout=5s"]);
    let silent = Model::serve(json!([{"turns": [{"delay": 600, "text": ""}]}]));
    assert_has(
        target.fails(&work("claude", &silent), "work_failed"),
        "timeout: it was silent for 5s",
    );
    let target = Target::docker(&["--park-limit=1h"]);
    let limited = Model::serve(json!([{"turns": [{"error": 429, "retry_after": 7200}]}]));
    assert_has(
        target.fails(&work("claude", &limited), "work_failed"),
        "--park-limit",
    );
}
