//! Steering and follow-ups with the real agent CLIs.

use super::*;
use crate::support::model::Model;

fn done(summary: &str) -> Value {
    json!({"answer": {"response": null, "summary": summary}})
}

/// Returns a turn in which the agent runs `script`, and then waits to be interrupted.
fn working(script: &str) -> Value {
    json!({"shell": format!("{script}; sleep 600")})
}

#[track_caller]
fn wait_for_file(target: &Target, run: &Value, name: &str) {
    let file = target.run_directory(run).join("workspace").join(name);
    eventually("the worker has written its file", || file.exists());
}

#[test]
fn all_agent_clis_keep_their_conversation_when_steered_and_continued() {
    let target = Target::with_agent_clis(&[]);
    for (harness, model_id) in [
        ("claude", "claude-sonnet-4-6"),
        ("codex", "gpt-6.2-sol"),
        ("copilot", "gpt-5.4"),
    ] {
        // A second conversation would find no rule.
        let model = Model::serve(json!([{"name": "work", "times": 1, "turns": [
            working("touch early"),
            {"shell": "test -e early && touch steered"},
            {"answer": {"response": null, "question": "Which name?"}},
            {"shell": "test -e steered && touch answered"},
            done("It greets Ada."),
        ]}]));
        target.set_connection("gateway", model.as_gateway()["gateway"].take());
        let steps = json!([{"step": "work", "prompt": "Write it."}]);
        let short =
            json!({"agent": harness, "provider": "gateway", "model": model_id, "steps": steps});
        let run = target.submit(&Run::short(short, json!({})));
        wait_for_file(&target, &run, "early");
        target.client(&["steer", id(&run), "Be brief."]).text();
        assert_eq!(
            target.result(&run)["reason"],
            "needs_answer",
            "{}",
            target.log(&run)
        );

        let next = target
            .client(&["continue", id(&run), "Use Ada.", "-d"])
            .json_run_id();
        let log = target.log_of_success(&next);
        let diff = target.client(&["diff", id(&next)]).text();
        assert!(diff.contains("b/answered"), "{harness}: {log}");
        assert_eq!(
            target.socket().call("run/report", &next)["summary"],
            "It greets Ada."
        );
        let last = model.requests("work").pop().unwrap();
        for part in ["touch steered", "Be brief.", "Use Ada."] {
            assert_contains(&last["text"], part);
        }
        let usage = target.usage(&next);
        assert_eq!(usage["total"]["inputTokens"], 200, "{harness}: {usage}");
    }
    target.assert_nothing_is_left();
    target.assert_not_stored(model::KEY);
}

#[test]
fn with_agent_clis_a_task_goes_from_a_question_to_a_follow_up_on_gitea() {
    let forge = Forge::start("gitea");
    let authority = forge.remote.path("ca.pem");
    let target = Target::with_agent_clis(&["--git-ca", &authority, "--check-grace=1s"]);
    let accepted = json!({"output": null, "signals": {"verdict": "accepted"}, "diagnostic": {"message": "Good."}});
    let greet = |words: &str| json!({"shell": format!("echo 'echo {words}' > greet.sh")});
    let model = Model::serve(json!([
        {"name": "review", "match": "Judge it.", "turns": [{"answer": {"response": accepted}}]},
        {"name": "work", "times": 1, "turns": [
            {"answer": {"response": null, "question": "Which name?"}},
            working("touch started"),
            {"shell": "rm started; echo 'echo hi Ada' > greet.sh"}, done("It greets Ada."),
            greet("hi, Ada"), done("It has a comma."),
            greet("hi, Ada!"), done("It has an exclamation mark."),
        ]},
    ]));
    target.set_connection(
        "anthropic",
        json!({"ANTHROPIC_API_KEY": model::KEY, "ANTHROPIC_BASE_URL": model.url}),
    );
    target.set_connection("forge", forge.stored_login());
    let steps = reviewed([
        json!({"approve": "release"}),
        json!({"deliver": "pull_request", "checks": ["tests"]}),
    ]);
    let process = json!({"agent": "claude", "model": "claude-sonnet-4-6", "steps": steps});
    fs::write(target.home().join("process.json"), process.to_string()).unwrap();
    let maintainer = target.key_for("bo --scope runs:read,runs:approve");
    // Approves the next round, and returns the commit that is pushed for it.
    let approve = |run: &Value, log: &mut socket::Socket| {
        log.until_prefix("release waits for a person");
        let tree = target.client(&["inbox"]).json()["items"][0]["tree"].take();
        let mut approve = target.cli(&[
            "approve",
            id(run),
            "--tree",
            text(&tree),
            "--target",
            &target.origin,
        ]);
        approve.env("ZEROSHOT_API_KEY", &maintainer).text();
        log.next_push()
    };

    let mut start = target.client(&["run", "Greet by name.", "-d", "--graph", "process.json"]);
    let asking = start.args(["--repository", &forge.url]).json_run_id();
    assert_eq!(target.result(&asking)["reason"], "needs_answer");
    assert_eq!(
        target.client(&["inbox"]).json()["items"][0]["text"],
        "Which name?"
    );

    let run = target
        .client(&["continue", id(&asking), "Use Ada.", "-d"])
        .json_run_id();
    wait_for_file(&target, &run, "started");
    target
        .client(&["steer", id(&run), "Say hi, not hello."])
        .text();
    let mut log = target.logs(&run);
    approve(&run, &mut log);
    log.until_prefix("deliver waits: the required check `tests`");
    forge.comment("writer", "inline", "Add a comma.");
    forge.report_ci(&approve(&run, &mut log), "tests", "success", "");
    target.log_of_success(&run);

    let url = forge.gitea().unwrap().call("GET", "/pulls/1", json!({}))["html_url"].take();
    let last = target
        .client(&["continue", text(&url), "Add an exclamation mark.", "-d"])
        .json_run_id();
    let head = approve(&last, &mut target.logs(&last));
    forge.report_ci(&head, "tests", "success", "");
    target.log_of_success(&last);

    assert_eq!(forge.show(&branch_of(&asking), "greet.sh"), "echo hi, Ada!");
    let [pull] = &forge.pull_requests()[..] else {
        panic!("not one pull request")
    };
    assert_contains(&pull["body"], "| release | accepted | bo");
    let report = target.socket().call("run/report", &last);
    let additions = &report["additions"];
    assert_eq!(
        field_values(additions, "kind"),
        json!(["answer", "steering", "comment", "follow_up"])
    );
    assert_eq!(
        field_values(additions, "author"),
        json!(["admin", "admin", "writer", "admin"])
    );
    let last_review = model.requests("review").pop().unwrap();
    for addition in additions.as_array().unwrap() {
        assert_contains(text(&last_review["text"]), text(&addition["text"]));
    }
    assert!(!text(&last_review["text"]).contains("It has an exclamation mark."));
    assert_eq!(report["summary"], "It has an exclamation mark.");
}
