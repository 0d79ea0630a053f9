//! Scenarios that only a fake forge can produce: lost replies, rate limits, merge queues and GitHub
//! App tokens.

use std::fs;

use crate::support::forge::{Forge, repair_loop};
use crate::support::*;

crate::on_forges!([github, gitlab]:
    lost_replies_outages_and_rate_limits_repeat_no_write,
    a_crash_in_the_middle_of_any_write_does_not_repeat_it,
    a_merge_waits_for_approval_and_goes_through_the_merge_queue,
    a_ci_failure_is_found_wherever_it_is_reported,
    a_closed_pull_request_or_a_rewritten_branch_ends_the_run,
);

const PULLS: &str = "/(pulls|merge_requests)$";

fn merging_run(forge: &Forge) -> Run {
    forge.with_repository(repair_loop(
        "echo more >> greet.sh",
        json!({"deliver": "merge"}),
    ))
}

/// Counts the API writes that the fake forge has received. Git's requests and the deliberately
/// invalid request that checks permissions do not count.
fn count_writes(forge: &Forge) -> usize {
    let requests = forge.control(json!({"do": "state"}))["requests"].take();
    let requests = requests
        .as_array()
        .unwrap()
        .iter()
        .map(|request| request.as_str().unwrap());
    let is_write = |request: &&str| {
        !request.starts_with("GET")
            && request.contains("/api/v")
            && !request.ends_with(" 422")
            && !request.ends_with(" 400")
    };
    requests.filter(is_write).count()
}

fn lost_replies_outages_and_rate_limits_repeat_no_write(forge: Forge) {
    forge.inject_fault("POST", "git-receive-pack", json!("lose"));
    forge.inject_fault("POST", PULLS, json!("lose"));
    forge.inject_fault("PUT", "/merge$", json!("lose"));
    forge.inject_fault("GET", "/(pulls|merge_requests)/1$", json!("limit"));
    forge.inject_fault("POST", "/graphql$", json!("limit"));
    forge.inject_fault("GET", "/(comments|notes)$", json!(502));
    let log = forge.target(&[]).succeeds(&merging_run(&forge));
    assert_contains(&log, "deliver waits: the forge's rate limit is reached");
    assert_eq!(
        (
            field_values(&json!(forge.pull_requests()), "state"),
            count_writes(&forge)
        ),
        (json!(["merged"]), 2),
        "{log}"
    );
    forge.assert_no_violations(&[]);
}

fn a_crash_in_the_middle_of_any_write_does_not_repeat_it(forge: Forge) {
    for (method, path) in [
        ("POST", "git-receive-pack"),
        ("POST", PULLS),
        ("PUT", "/merge$"),
    ] {
        forge.inject_fault(method, path, json!("hang"));
    }
    let mut target = forge.target(&[]);
    let run = target.submit(&merging_run(&forge));
    let state = || field_values(&json!(forge.pull_requests()), "state");
    let steps: [&dyn Fn() -> bool; 3] = [
        &|| !forge.tip(&format!("zeroshot/{}", id(&run))).is_empty(),
        &|| state() == json!(["open"]),
        &|| state() == json!(["merged"]),
    ];
    for has_landed in steps {
        eventually("the write has landed", has_landed);
        target.kill();
        target.start();
    }
    assert_eq!(
        target
            .log_of_success(&run)
            .matches("worker started")
            .count(),
        1
    );
    assert_eq!(
        (forge.show("main", "greet.sh"), count_writes(&forge)),
        ("echo hello\nmore".into(), 2)
    );
    forge.assert_no_violations(&[]);
}

fn a_merge_waits_for_approval_and_goes_through_the_merge_queue(forge: Forge) {
    const QUEUED: &str = "deliver waits: the pull request is in the merge queue.";
    forge.configure(json!({"approval": true, "queue": true, "queueBlocks": true}));
    let mut target = forge.target(&[]);
    let run = target.submit(&merging_run(&forge));
    let mut log = target.logs(&run);
    while !log.until_prefix("deliver waits: ").contains("approv") {}
    forge.configure(json!({"mergeStatus": "novel", "approval": false}));
    log.until("deliver waits: the forge's merge status is `novel`.");
    forge.configure(json!({"mergeStatus": null}));
    log.until(QUEUED);

    // Both removals happen while the server is down.
    let mut leave_queue = |result: &str| {
        target.kill();
        forge.control(json!({"do": "queue", "number": 1, "result": result}));
        target.start();
        let mut log = target.logs(&run);
        log.until_prefix("The merge queue dropped the pull request (");
        log.until(QUEUED);
        log
    };
    leave_queue("drop");
    leave_queue("remove").until_prefix("deliver waits: someone has taken the pull request out");
    assert_eq!(forge.pull_requests()[0]["queued"], false);
    forge.control(json!({"do": "merge", "number": 1}));
    let log = target.log_of_success(&run);
    assert_eq!(log.matches("worker started").count(), 2, "{log}");
    assert_eq!(
        target.result(&run)["output"]["mergeRevision"],
        forge.tip("main")
    );
    forge.assert_no_violations(&[]);
}

fn a_ci_failure_is_found_wherever_it_is_reported(forge: Forge) {
    forge.control(json!({"do": "configure", "mergedResults": true, "upToDate": true}));
    let target = forge.target(&[]);
    let run = target.submit(&forge.with_repository(repair_loop(
        "echo more >> greet.sh",
        json!({"deliver": "merge", "checks": ["last"]}),
    )));
    let mut log = target.logs(&run);
    for (reported_as, evidence) in [("external", "## hidden"), ("child", "the-log-of-hidden")] {
        let head = log.next_push();
        log.until_prefix("deliver waits: the required check");
        forge.control(json!({"do": "ci", "sha": head, "name": "early", "state": "pending"}));
        for name in ["a", "b", "last"] {
            forge.report_ci(&head, name, "success", "");
        }
        forge.control(json!({
            "do": "ci",
            "sha": head,
            "name": "hidden",
            "state": "failure",
            "log": "the-log-of-hidden",
            reported_as: true,
        }));
        forge.report_ci(&head, "early", "success", "");
        log.until_prefix("CI failed on");
        log.until_prefix(evidence);
    }
    let head = log.next_push();
    forge.commit("main", "main", "touch upstream");
    forge.report_ci(&head, "last", "success", "");
    assert_contains(
        log.until_prefix("The forge merges only what is up to date"),
        "without conflicts",
    );
    forge.report_ci(&log.next_push(), "last", "success", "");
    target.log_of_success(&run);
    forge.assert_no_violations(&[]);
}

fn a_closed_pull_request_or_a_rewritten_branch_ends_the_run(forge: Forge) {
    let target = forge.target(&[]);
    let waiting = || {
        let run = target.submit(&forge.with_repository(repair_loop(
            "touch new",
            json!({"deliver": "merge", "checks": ["never"]}),
        )));
        target
            .logs(&run)
            .until_prefix("deliver waits: the required check");
        run
    };
    let closed = waiting();
    forge.control(json!({"do": "close", "number": 1}));
    assert_contains(target.result(&closed), "someone has closed");

    let rewritten = waiting();
    let branch = format!("zeroshot/{}", id(&rewritten));
    let theirs = forge.commit("main", "other", "touch theirs");
    forge
        .remote
        .git(&["update-ref", &format!("refs/heads/{branch}"), &theirs]);
    assert_contains(
        target.result(&rewritten),
        "the run never overwrites a commit",
    );
    assert_eq!(forge.tip(&branch), theirs);
}

#[test]
fn a_github_apps_tokens_are_renewed_and_its_key_is_bound_to_its_host() {
    let forge = Forge::start("github");
    forge.control(json!({"do": "configure", "tokenSeconds": 2}));
    let target = forge.target(&[]);
    let key = fs::read_to_string(forge.remote.path("app.pem")).unwrap();
    let host = forge.url.split('/').nth(2);
    target.set_connection(
        "app",
        json!({
            "GITHUB_APP_ID": "7",
            "GITHUB_APP_PRIVATE_KEY": key.replace('\n', "\r\n"),
            "GIT_HOST": host,
        }),
    );
    let run = forge.with_repository(repair_loop(
        "sleep 2; touch new",
        json!({"deliver": "merge"}),
    ));
    target.succeeds(&run.with_param("gitCredentials", json!(null)));

    // Every new token is refused once, so only a retry with the same token can succeed. A machine
    // that is slow enough may need a second one.
    forge.configure(json!({"tokenSeconds": 3600, "tokenRefusals": 1}));
    let tokens_before = forge.state("tokens").as_u64().unwrap();
    target.succeeds(&merging_run(&forge).with_param("gitCredentials", json!(null)));
    assert!(forge.state("tokens").as_u64().unwrap() <= tokens_before + 2);
    forge.inject_fault("GET", "/pulls$", json!(401));
    target.succeeds(&merging_run(&forge).with_param("gitCredentials", json!(null)));

    let printing_key = Run::of([Node::printing_secret("app", "GITHUB_APP_PRIVATE_KEY")]);
    target.socket().assert_refused(
        "run/submit",
        &printing_key.0,
        "auth.forbidden",
        "holds Git credentials",
    );
    forge.assert_no_violations(&[]);
}

#[test]
fn an_installation_token_draws_a_warning_and_its_expiry_says_to_resume() {
    let mut forge = Forge::start("github");
    let token = forge.control(json!({"do": "token", "seconds": 3600}));
    forge.token = token["token"].as_str().unwrap().into();
    let target = forge.target(&[]);
    let deliver = json!({"deliver": "pull_request", "checks": ["tests"]});
    let run = target.submit(&forge.with_repository(repair_loop("touch new", deliver)));
    let mut log = target.logs(&run);
    log.until_prefix("The run's token is a GitHub App's installation token");
    log.until_prefix("deliver waits: the required check");
    forge.control(json!({"do": "token", "seconds": 0}));
    assert_contains(target.result(&run), "resume the run with a new token");
}

#[test]
fn on_github_a_merge_is_confirmed_after_the_first_api_version_is_retired() {
    let forge = Forge::start("github");
    forge.configure(json!({"retiredVersions": ["2022-11-28"]}));
    let target = forge.target(&[]);
    let run = target.submit(&merging_run(&forge));
    assert_eq!(
        target.result(&run)["output"]["mergeRevision"],
        forge.tip("main")
    );
    forge.assert_no_violations(&[]);
}

#[test]
fn over_sshd_the_forge_is_reached_with_a_token_beside_the_key() {
    let forge = Forge::start("gitlab");
    let (_sshd, address) = forge.remote.over_ssh_as("acme/platform/app.git");
    let read = |name| fs::read_to_string(forge.remote.path(name)).unwrap();
    let mut login =
        json!({"kind": "ssh", "privateKey": read("client"), "knownHosts": read("known_hosts")});
    let target = forge.target(&[]);
    let run = merging_run(&forge).with("source", forge.remote.source(&address));
    target.socket().assert_refused(
        "run/submit",
        &run.clone().with_param("gitCredentials", login.clone()).0,
        "connection.missing",
        "FORGE_TOKEN",
    );
    login["forgeToken"] = json!(forge.token);
    login["forgeUrl"] = json!(forge.url.split("/acme").next());
    target.succeeds(&run.with_param("gitCredentials", login));
    assert_eq!(forge.pull_requests()[0]["state"], "merged");
}
