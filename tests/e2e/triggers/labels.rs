//! Triggers that start a run for a label, by polling and by webhook.

use ring::hmac;

use super::*;

crate::on_forges!([gitea, github, gitlab]: a_label_starts_one_run_with_the_text_of_that_moment);
crate::on_forges!([github, gitlab]:
    only_a_writer_or_a_listed_bot_starts_a_run,
    a_webhook_with_the_secret_makes_the_trigger_poll,
);

const ON_LABEL: [&str; 2] = ["--label=agent", "--poll=1s"];

fn a_label_starts_one_run_with_the_text_of_that_moment(forge: Forge) {
    let mut target = forge.target_with_token(&[]);
    target.store_script("fix", "true");
    let old = forge.open_issue("writer", "Old", "");
    forge.label(old, "writer", "Agent");
    wait_for_next_second();
    target.set_trigger("fix", &forge.url, &ON_LABEL).text();

    // All of this happens before the next poll.
    target.kill();
    let body = "From the list. <!-- HIDDEN --> ![HIDDEN](a.png)\u{200b}";
    let issue = forge.open_issue("writer", "Export CSV", body);
    forge.comment_on(issue, "stranger", "Use semicolons.");
    let edited = forge.comment_on(issue, "writer", "Harmless.");
    if let Some(gitea) = forge.gitea() {
        let reference = forge.comment_on(old, "stranger", &format!("See #{issue}."));
        gitea.call(
            "DELETE",
            &format!("/issues/comments/{reference}"),
            json!({}),
        );
    }
    let rewritten = forge.open_issue("stranger", "Rewritten", "Harmless.");
    let renamed = forge.open_issue("writer", "Renamed", "");
    for number in [issue, rewritten, renamed] {
        forge.label(number, "writer", "Agent");
    }
    forge.comment_on(issue, "stranger", "LATER");
    wait_for_next_second();
    forge.edit_comment(&edited, "EDITED");
    forge.edit_issue(rewritten, json!({"body": "EDITED"}));
    forge.comment_on(rewritten, "stranger", "This hides the edit's time.");
    forge.edit_issue(renamed, json!({"title": "EDITED"}));
    forge.comment_on(
        old,
        "writer",
        "This changes an issue whose label is older than the trigger.",
    );
    target.start();

    target.firing("fix", 3);
    let firings = target.firings("fix");
    let firing_of = |number| {
        let cause = format!("writer added the label Agent to #{number}");
        firings
            .iter()
            .find(|firing| firing["cause"] == cause)
            .unwrap()
    };
    let run = json!({"runId": firing_of(issue)["runId"]});
    let task = target.task_of(&run);
    assert_contains(&task, "Export CSV\n\nFrom the list.  ![](a.png)\n");
    assert_contains(&task, "Use semicolons.");
    assert!(
        !["HIDDEN", "LATER", "EDITED"]
            .iter()
            .any(|word| task.contains(word)),
        "{task}"
    );
    for number in [rewritten, renamed] {
        assert_contains(&firing_of(number)["reason"], "read it again");
    }
    assert_contains(forge.status_comment_with("is done"), id(&run));
    eventually("each issue has its comment", || {
        forge.status_comments().len() == 3
    });
    assert_contains(
        forge.status_comment_with("has not started a run"),
        "read it again",
    );

    // Adding the label anew vouches for the text as it is now.
    target.kill();
    target.start();
    wait_for_next_second();
    forge.label(rewritten, "writer", "Agent");
    let task = target.task_of(&target.fired_run("fix", 4));
    assert!(
        task.contains("EDITED") && !task.contains("Zeroshot"),
        "{task}"
    );
    assert_eq!((target.firings("fix").len(), target.run_count()), (4, 2));
}

fn only_a_writer_or_a_listed_bot_starts_a_run(forge: Forge) {
    let target = forge.target_with_token(&[]);
    target.store_script("fix", "false");
    target.set_trigger("fix", &forge.url, &ON_LABEL).text();
    let issue = forge.open_issue("stranger", "Export CSV", "");
    for (number, (actor, reason)) in (1..).zip([
        ("triager", "has no write access"),
        ("bot", "is a bot that `--allow-bot` does not list"),
    ]) {
        forge.label(issue, actor, "agent");
        assert_contains(target.skip_reason("fix", number), reason);
    }
    assert_eq!(forge.status_comments(), [""; 0]);

    let bots = "--allow-bot=linter,project_42_bot_5f3a9c";
    target
        .set_trigger("fix", &forge.url, &ON_LABEL)
        .arg(bots)
        .text();
    for (number, actor) in (3..).zip(["bot", "pusher"]) {
        forge.label(issue, actor, "agent");
        let run = target.fired_run("fix", number);
        target.result(&run);
    }
    assert_contains(forge.status_comment_with("has failed"), "> work: crash");
    forge.assert_no_violations(&[]);
}

fn a_webhook_with_the_secret_makes_the_trigger_poll(forge: Forge) {
    let mut target = forge.target_with_token(&[]);
    target.store_script("fix", "true");
    let set = |target: &Target| {
        target
            .set_trigger("fix", &forge.url, &["--label=agent", "--poll=1h"])
            .json()
    };
    let saved = set(&target);
    assert_eq!(
        set(&target)["secret"],
        Value::Null,
        "the secret is shown once"
    );
    let path = text(&saved["webhookUrl"])
        .strip_prefix(&target.origin)
        .unwrap()
        .to_owned();
    let is_gitlab = forge.url.contains("/lab/");
    let send = |target: &Target, secret: &str, body: &str| {
        let tag = hmac::sign(
            &hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()),
            body.as_bytes(),
        );
        let digest = String::from_iter(tag.as_ref().iter().map(|byte| format!("{byte:02x}")));
        let request = target.http("POST", &path, None).body(body.to_owned());
        let request = if is_gitlab {
            request.header("X-Gitlab-Token", secret)
        } else {
            request.header("X-Hub-Signature-256", format!("sha256={digest}"))
        };
        request.send().unwrap().status()
    };
    let secret = text(&saved["secret"]);
    target.assert_not_stored(secret);
    assert_eq!(send(&target, "wrong", "{}"), 401);
    assert_eq!(send(&target, secret, &" ".repeat((1 << 20) + 1)), 413);

    forge.label(
        forge.open_issue("writer", "Export CSV", ""),
        "writer",
        "agent",
    );
    assert_eq!(send(&target, secret, "{}"), 202);
    target.log_of_success(&target.fired_run("fix", 1));
    target.kill();
    target.start();
    forge.label(
        forge.open_issue("writer", "Import CSV", ""),
        "writer",
        "agent",
    );
    for _ in 0..3 {
        assert_eq!(send(&target, secret, "{}"), 202);
    }
    target.log_of_success(&target.fired_run("fix", 2));
    assert_eq!(target.run_count(), 2);
}

#[test]
fn labels_that_are_added_at_once_start_one_run() {
    let forge = Forge::start("github");
    let target = forge.target_with_token(&[]);
    // Their names differ only past the length at which a key might be cut.
    let names = ["a", "b"].map(|last| "x".repeat(63) + last);
    for name in &names {
        target.store_script(name, "true");
        target
            .set_trigger(name, &forge.url, &["--poll=1s", "--label", name])
            .text();
    }
    let issue = forge.open_issue("writer", "Export CSV", "");
    forge.edit_issue(issue, json!({"labels": names}));
    let mut outcomes = names
        .each_ref()
        .map(|name| target.firing(name, 1)["outcome"].to_string());
    outcomes.sort();
    assert_eq!(outcomes, [r#""skipped""#, r#""started""#]);

    for name in &names {
        forge.label(forge.open_issue("writer", "Another", ""), "writer", name);
        target.fired_run(name, 2);
    }
}

#[test]
fn polling_is_conditional_obeys_a_rate_limit_and_goes_by_the_forges_clock() {
    let forge = Forge::start("github");
    forge.configure(json!({"clock_offset": -3600}));
    let target = forge.target_with_token(&[]);
    target.store_script("fix", "true");
    target.set_trigger("fix", &forge.url, &ON_LABEL).text();
    forge.inject_fault("GET", "/issues$", json!("limit"));
    eventually("the trigger shows its problem", || {
        target.trigger("fix")["problem"]
            .to_string()
            .contains("rate limit")
    });
    forge.label(
        forge.open_issue("writer", "Export CSV", ""),
        "writer",
        "agent",
    );
    target.fired_run("fix", 1);
    forge.status_comment_with("is done");
    assert_eq!(target.trigger("fix")["problem"], Value::Null);

    // Once the change has settled, a poll is a single request that the forge answers with 304.
    forge.configure(json!({"clock_offset": 0}));
    let list = "GET /api/v3/repos/acme/app/issues";
    let mut counts = forge.state("requestCounts");
    eventually("only the list is read", || {
        wait_for_next_second();
        let mut before = std::mem::replace(&mut counts, forge.state("requestCounts"));
        let has_grown = before[list]["304"] != counts[list]["304"];
        before[list]["304"] = counts[list]["304"].clone();
        has_grown && before == counts
    });
    assert_eq!(target.run_count(), 1);
    forge.assert_no_violations(&[]);
}

#[test]
fn a_label_on_a_pull_request_starts_a_run_on_its_change_unless_it_is_from_a_fork() {
    let forge = Forge::start("github");
    let target = forge.target_with_token(&[]);
    target.store_script("review", "test -f theirs");
    target.set_trigger("review", &forge.url, &ON_LABEL).text();
    forge.commit("main", "feature", "touch theirs");
    for (number, is_fork) in [(1, false), (2, true)] {
        forge.control(
            json!({"do": "pull", "branch": "feature", "title": "Theirs", "fork": is_fork}),
        );
        forge.label(number, "writer", "agent");
        target.firing("review", number as usize);
    }
    target.log_of_success(&target.fired_run("review", 1));
    assert_contains(target.skip_reason("review", 2), "comes from a fork");
}

#[test]
fn a_trigger_that_skips_a_label_leaves_it_to_another() {
    let forge = Forge::start("github");
    let target = forge.target_with_token(&[]);
    for (name, flags) in [
        ("strict", &["--poll=1s"][..]),
        ("lenient", &["--poll=1h", "--allow-bot=linter"]),
    ] {
        target.store_script(name, "true");
        target
            .set_trigger(name, &forge.url, flags)
            .arg("--label=agent")
            .text();
    }
    let poll = || target.client(&["trigger", "fire", "lenient"]).text();
    forge.label(forge.open_issue("writer", "First", ""), "bot", "agent");
    assert_contains(target.skip_reason("strict", 1), "is a bot");
    poll();
    target.fired_run("lenient", 1);

    forge.label(forge.open_issue("writer", "Second", ""), "writer", "agent");
    let run = target.fired_run("strict", 2);
    poll();
    assert_contains(target.skip_reason("lenient", 2), id(&run));
}

#[test]
fn an_issue_that_cannot_be_read_is_recorded_and_holds_up_no_other() {
    let forge = Forge::start("github");
    let mut target = forge.target_with_token(&[]);
    target.store_script("fix", "true");
    target.set_trigger("fix", &forge.url, &ON_LABEL).text();
    target.kill();
    for title in ["Unreadable", "Readable"] {
        forge.label(forge.open_issue("writer", title, ""), "writer", "agent");
    }
    forge.inject_fault(
        "GET",
        "/issues/1/timeline$",
        json!({"status": 422, "body": {"message": "too long"}}),
    );
    forge.configure(json!({"clock_offset": 600}));
    target.start();
    assert_contains(target.skip_reason("fix", 1), "cannot read it");
    assert_contains(target.task_of(&target.fired_run("fix", 2)), "Readable");
}

#[test]
fn the_label_of_zeroshots_own_pull_request_starts_no_run() {
    let forge = Forge::start("github");
    let rig = Rig::with_forge(&forge);
    let target = rig.target();
    target.store_steps(
        "fix",
        reviewed([json!({"deliver": "pull_request", "labels": ["bug"]})]),
    );
    target
        .set_trigger("fix", &forge.url, &["--label=bug", "--poll=1s"])
        .text();
    forge.label(
        forge.open_issue("writer", "Export CSV", ""),
        "writer",
        "bug",
    );
    rig.succeeds(&target.fired_run("fix", 1));
    assert_contains(target.skip_reason("fix", 2), "has added the label");
    forge.label(2, "writer", "bug");
    target.fired_run("fix", 3);
}
