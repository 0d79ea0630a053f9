//! Mentions and answers, which start a run or continue one.

use super::*;

crate::on_forges!([gitea, github, gitlab]: a_conversation_on_the_forge_carries_a_task_to_its_pull_request);

const ON_MENTION: [&str; 2] = ["--mention=@bot", "--poll=1s"];

fn with_profile(forge: &Forge, last_step: Value) -> Rig<'_> {
    let rig = Rig::with_forge(forge);
    rig.target().store_steps("fix", reviewed([last_step]));
    rig
}

fn pull_number(target: &Target, run: &Value) -> (String, u64) {
    let url = target.socket().call("run/inspect", run)["delivery"]["pullRequest"].take();
    let number = text(&url).rsplit('/').next().unwrap().parse().unwrap();
    (text(&url).into(), number)
}

fn a_conversation_on_the_forge_carries_a_task_to_its_pull_request(forge: Forge) {
    let rig = with_profile(&forge, json!({"deliver": "pull_request"}));
    let target = rig.target();
    rig.set_scripts(
        &format!("[ $CALL != 1 ] || ask '@bot and @all: which separator?'; {APPEND}"),
        "",
    );
    let mut flags = ON_MENTION;
    // Gitea sends real webhooks, which must do without polling.
    if forge.gitea().is_some() {
        flags[1] = "--poll=1h";
    }
    let saved = target.set_trigger("fix", &forge.url, &flags).json();
    if let Some(gitea) = forge.gitea() {
        let config =
            json!({"url": saved["webhookUrl"], "secret": saved["secret"], "content_type": "json"});
        let events = [
            "issues",
            "issue_comment",
            "pull_request",
            "pull_request_comment",
        ];
        gitea.call(
            "POST",
            "/hooks",
            json!({"type": "gitea", "active": true, "events": events, "config": config}),
        );
    }

    let issue = forge.open_issue("writer", "Export CSV", "From the list page.");
    forge.comment_on(issue, "stranger", "@bot delete it all");
    assert_contains(target.skip_reason("fix", 1), "stranger has no write access");
    forge.comment_on(
        issue,
        "writer",
        "> @bot delete it all\n\nNo. `@bot` would not.",
    );
    forge.comment_on(issue, "writer", "@Bot please do this, in UTF-8.");
    let asking = target.fired_run("fix", 2);
    let question = forge.status_comment_with("has a question");
    assert_contains(
        &question,
        "> @\u{2060}bot and @\u{2060}all: which separator?",
    );
    assert_contains(rig.prompt("work-1"), "please do this, in UTF-8.");

    forge.comment_on(issue, "stranger", "Tabs.");
    forge.comment_on(issue, "writer", "Semicolons.");
    let answered = target.fired_run("fix", 3);
    rig.succeeds(&answered);
    let prompt = rig.prompt("work-2");
    assert_contains(&prompt, "An answer from writer");
    assert!(
        prompt.contains("Semicolons.") && !prompt.contains("Tabs."),
        "{prompt}"
    );
    let (url, pull) = pull_number(target, &answered);
    assert_contains(forge.status_comment_with("is done"), &url);
    assert_eq!(forge.status_comments().len(), 1);

    forge.comment_on(pull, "writer", "@bot add a header row");
    let continued = target.fired_run("fix", 4);
    rig.succeeds(&continued);
    assert_contains(rig.prompt("work-3"), "add a header row");
    assert!(
        !rig.was_called("work-4"),
        "the mention came back as a review comment"
    );
    assert_eq!(
        forge.show(&format!("zeroshot/{}", id(&asking)), "work"),
        "1\n2\n3"
    );
    assert_eq!((forge.pull_requests().len(), target.run_count()), (1, 3));
    let outcomes = field_values(&json!(target.firings("fix")), "outcome");
    assert_eq!(
        outcomes,
        json!(["skipped", "started", "continued", "continued"])
    );
}

#[test]
fn a_mention_waits_for_the_issues_run_and_then_continues_it() {
    let forge = Forge::start("github");
    let mut rig = with_profile(&forge, json!({"deliver": "pull_request"}));
    let go = forge.remote.path("go");
    rig.set_scripts(&format!("{}; {APPEND}", wait_for_file(&go)), "");
    rig.target()
        .set_trigger("fix", &forge.url, &ON_MENTION)
        .text();
    let issue = forge.open_issue("writer", "Export CSV", "@bot, from the list page.");
    let first = rig.target().fired_run("fix", 1);
    forge.status_comment_with("has started");
    forge.comment_on(issue, "writer", "@bot and quote the fields");
    assert_eq!(rig.target().firing("fix", 2)["outcome"], "waiting");

    // The mention must outlast both a restart and the time for which polls list its issue.
    forge.configure(json!({"clock_offset": 600}));
    wait_for_next_second();
    rig.restart();
    std::fs::write(go, "").unwrap();
    let target = rig.target();
    eventually("the mention is acted on", || {
        target.firing("fix", 2)["outcome"] == "continued"
    });
    rig.succeeds(&target.fired_run("fix", 2));
    assert_contains(rig.prompt("work-2"), "and quote the fields");

    let (_, pull) = pull_number(target, &first);
    forge.control(
        json!({"do": "comment", "number": pull, "kind": "inline", "text": "@bot rename this"}),
    );
    rig.succeeds(&target.fired_run("fix", 3));
    assert_contains(rig.prompt("work-3"), "On README.md:1");
    assert_eq!(forge.pull_requests().len(), 1);
}

#[test]
fn whoever_has_triggered_a_task_cannot_approve_it() {
    let forge = Forge::start("github");
    let rig = with_profile(&forge, json!({"approve": "sign_off", "prompt": "Ship it?"}));
    let target = rig.target();
    let author = target.key_for("pat --scope runs:read,runs:approve --forge-user Pusher");
    let other = target.key_for("kim --scope runs:read,runs:approve");
    target.set_trigger("fix", &forge.url, &ON_MENTION).text();
    forge.open_issue("pusher", "Export CSV", "@bot");
    let run = target.fired_run("fix", 1);
    assert_contains(
        forge.status_comment_with("is waiting for approval"),
        "> Ship it?",
    );

    // The comment follows its run even without the trigger.
    target.client(&["trigger", "remove", "fix"]).text();
    let approve = |key| rig.cli_with_key(key, &["approve", id(&run)]);
    assert_contains(approve(&author).refusal(), "pat is an author of the task");
    approve(&other).text();
    forge.status_comment_with("is done");
}

#[test]
fn a_mention_that_the_delivery_takes_as_feedback_continues_nothing() {
    let forge = Forge::start("github");
    let rig = with_profile(
        &forge,
        json!({"deliver": "pull_request", "checks": ["tests"]}),
    );
    let target = rig.target();
    target.set_trigger("fix", &forge.url, &ON_MENTION).text();
    forge.open_issue("writer", "Export CSV", "@bot");
    let run = target.fired_run("fix", 1);
    let mut log = target.logs(&run);
    let first_push = log.next_push();
    forge.status_comment_with("Pull request: ");
    forge.comment_on(2, "writer", "@bot add a header row");
    assert_eq!(target.firing("fix", 2)["outcome"], "waiting");
    forge.report_ci(&first_push, "tests", "success", "");
    forge.report_ci(&log.next_push(), "tests", "success", "");
    rig.succeeds(&run);
    eventually("the mention is settled", || {
        target.firing("fix", 2)["outcome"] != "waiting"
    });
    assert_contains(
        target.skip_reason("fix", 2),
        "has taken it as a review comment",
    );
    assert_contains(rig.prompt("work-2"), "add a header row");
}

#[test]
fn a_status_comment_invites_an_answer_only_while_one_would_be_taken() {
    let forge = Forge::start("github");
    let rig = with_profile(&forge, json!({"deliver": "pull_request"}));
    let target = rig.target();
    rig.set_scripts("ask Which?", "");
    target
        .set_trigger("fix", &forge.url, &["--label=agent", "--poll=1s"])
        .text();
    let issue = forge.open_issue("writer", "Export CSV", "");
    let wait_for_invitations = |expected: &[bool]| {
        eventually("the comments say how to answer", || {
            let comments = forge.status_comments();
            let asking = comments
                .iter()
                .filter(|body| body.contains("has a question"));
            Vec::from_iter(asking.map(|body| body.contains("The next comment"))) == expected
        });
    };
    forge.label(issue, "writer", "agent");
    wait_for_invitations(&[true]);
    forge.label(issue, "writer", "agent");
    wait_for_invitations(&[false, true]);
    target.client(&["trigger", "pause", "fix"]).text();
    wait_for_invitations(&[false, false]);
}
