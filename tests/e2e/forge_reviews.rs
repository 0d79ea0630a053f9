//! A pull request and the people around it: its draft state, labels, reviewers, edits and reviews.

use crate::support::forge::{Forge, repair_loop};
use crate::support::*;

crate::on_forges!([gitea, github, gitlab]:
    a_draft_gets_its_labels_and_reviewers_and_keeps_a_maintainers_edits,
);
crate::on_forges!([github, gitlab]:
    a_request_for_changes_holds_the_merge_and_resolved_threads_start_no_round,
);

const WORK: &str = "echo more >> greet.sh";
const WAITING: &str = "deliver waits: the required check";

fn a_draft_gets_its_labels_and_reviewers_and_keeps_a_maintainers_edits(forge: Forge) {
    if let Some(gitea) = forge.gitea() {
        for name in ["bug", "docs", "needs review"] {
            gitea.call("POST", "/labels", json!({"name": name, "color": "#00aabb"}));
        }
    }
    let mut target = forge.target(&[]);
    let with = |labels: Value, reviewers: Value| {
        let deliver = json!({
            "deliver": "pull_request",
            "checks": ["tests"],
            "draft": true,
            "labels": labels,
            "reviewers": reviewers,
        });
        forge.with_repository(repair_loop(WORK, deliver))
    };
    let misspelled = with(json!(["bug", "needs"]), json!(["strange", "acme/nobody"]));
    let log = target.fails(&misspelled, "delivery_unavailable");
    for problem in [
        "no label `needs`",
        "`strange` cannot",
        "`acme/nobody` cannot",
    ] {
        assert_contains(&log, problem);
    }
    assert!(!log.contains("worker started"), "{log}");

    // This user has read access, under another name on Gitea.
    let reviewer = forge.gitea().map_or("reader", |_| "stranger");
    forge.inject_fault("POST", "/issues/1/labels$", json!("hang"));
    forge.inject_fault("PUT", "/merge_requests/1$", json!("hang"));
    let run = target.submit(&with(
        json!(["bug", "needs review"]),
        json!([format!("@{reviewer}"), "writer"]),
    ));
    eventually("the labels are added", || {
        let pulls = forge.pull_requests();
        pulls
            .first()
            .is_some_and(|pull| pull["labels"] == json!(["bug", "needs review"]))
    });
    if forge.gitea().is_none() {
        target.kill();
        target.start();
    }
    let mut log = target.logs(&run);
    let first = log.next_push();
    log.until_prefix(WAITING);

    let old_body = forge.pull_requests()[0]["body"]
        .as_str()
        .unwrap()
        .to_owned();
    let old_receipt = old_body.lines().find(|line| line.starts_with('{')).unwrap();
    let edited = format!("Read this first.\n\n{old_body}\n\nAnd this last.").replace('\n', "\r\n");
    forge.edit_pull_request(json!({"body": edited}));
    forge.report_ci(&first, "tests", "failure", "");
    let second = log.next_push();
    log.until_prefix(WAITING);
    forge.report_ci(&second, "tests", "success", "");
    target.log_of_success(&run);

    let [pull] = &forge.pull_requests()[..] else {
        panic!("not one pull request")
    };
    assert_eq!(
        json!([pull["draft"], pull["labels"], pull["reviewers"]]),
        json!([true, ["bug", "needs review"], [reviewer]])
    );
    let body = pull["body"].as_str().unwrap();
    assert!(
        body.starts_with("Read this first.") && body.ends_with("And this last."),
        "{body}"
    );
    assert!(
        body.contains("Signed receipt") && !body.contains(old_receipt),
        "{body}"
    );
    forge.assert_no_violations(&[]);
}

fn a_request_for_changes_holds_the_merge_and_resolved_threads_start_no_round(forge: Forge) {
    let mut target = forge.target(&[]);
    let deliver = json!({"deliver": "merge", "checks": ["tests"]});
    let run = target.submit(&forge.with_repository(repair_loop(WORK, deliver)));
    let mut log = target.logs(&run);
    let head = log.next_push();
    log.until_prefix(WAITING);

    // The server is down meanwhile, so that it never sees the threads unresolved.
    target.kill();
    for _ in 0..3 {
        forge.comment("writer", "inline", "Settled.");
    }
    forge.control(json!({"do": "resolve", "number": 1, "text": "Settled."}));
    forge.comment("coverage", "general", "Coverage fell by 0.1%.");
    forge.comment("pusher", "review", "");
    forge.edit_pull_request(json!({"title": "A better title"}));
    forge.report_ci(&head, "tests", "success", "");
    target.start();
    target
        .logs(&run)
        .until("deliver waits: pusher has requested changes, and not yet approved.");
    assert_eq!(forge.pull_requests()[0]["state"], "open");

    forge.control(json!({"do": "approve", "number": 1, "author": "pusher"}));
    target.log_of_success(&run);
    assert_eq!(target.result(&run)["output"]["headRevision"], head);
    let subjects = forge.shell("git fetch -q $URL main; git log --format=%s FETCH_HEAD");
    assert_contains(subjects, "A better title");
    forge.assert_no_violations(&[]);
}

#[test]
fn on_gitea_a_rule_that_refuses_the_merge_needs_a_person_and_old_lines_keep_their_numbers() {
    let forge = Forge::start("gitea");
    let gitea = forge.gitea().unwrap();
    let rule = json!({"rule_name": "main", "block_on_official_review_requests": true});
    gitea.call("POST", "/branch_protections", rule);
    let target = forge.target(&[]);
    let deliver = json!({"deliver": "merge", "reviewers": ["acme"]});
    let run = target.submit(&forge.with_repository(repair_loop("date +%N > greet.sh", deliver)));
    let mut log = target.logs(&run);
    log.until(
        "deliver waits: a person or a rule holds the merge: There are official review requests.",
    );
    assert_eq!(
        target.client(&["status", id(&run)]).json()["parked"][0]["needsPerson"],
        true
    );

    let comments = json!([{"path": "greet.sh", "old_position": 1, "body": "Keep this line."}]);
    let review = json!({"event": "COMMENT", "comments": comments});
    gitea.call_as("writer", "POST", "/repos/acme/app/pulls/1/reviews", review);
    log.until("## writer, on greet.sh:1");
    log.next_push();
    gitea.call("POST", "/pulls/1/reviews", json!({"event": "APPROVED"}));
    target.log_of_success(&run);
}

#[test]
fn a_draft_that_is_to_be_merged_is_refused() {
    let target = Target::process(&[]);
    let file = target.home().join("process.yaml");
    let text = "steps: [{step: worker, run: touch new}, {deliver: merge, draft: true}]";
    std::fs::write(&file, text).unwrap();
    let output = target.cli(&["graph", "check"]).arg(file).output().unwrap();
    assert!(!output.status.success());
    let printed = [output.stdout, output.stderr].concat();
    assert_contains(
        String::from_utf8_lossy(&printed),
        "a draft cannot be merged",
    );
}

#[test]
fn on_github_a_reviewer_who_may_only_read_a_public_repository_is_refused_at_the_start() {
    let forge = Forge::start("github");
    let deliver = json!({"deliver": "pull_request", "reviewers": ["stranger"]});
    let run = forge.with_repository(repair_loop(WORK, deliver));
    assert_contains(
        forge.target(&[]).fails(&run, "delivery_unavailable"),
        "`stranger` cannot review",
    );
}
