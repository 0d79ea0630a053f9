//! Questions, and `zeroshot continue`.

use super::*;

locally_and_on_a_target!(
    a_question_keeps_the_work_and_waits_for_one_answer,
    the_task_accumulates_and_every_check_judges_again,
);

crate::on_forges!([gitea, github, gitlab]:
    a_follow_up_keeps_peoples_commits_and_leaves_a_finished_pull_request_alone,
);

fn a_question_keeps_the_work_and_waits_for_one_answer(mut rig: Rig) {
    rig.set_scripts(
        "echo $CALL >> work; [ $CALL != 1 ] || ask 'Which name?'",
        "",
    );
    let run = rig.start(reviewed([]));
    assert_eq!(rig.result(&run)["reason"], "needs_answer");
    assert!(!rig.was_called("review-1"));
    rig.restart();
    let [item] = rig.wait_for_inbox();
    assert_eq!(
        [&item["runId"], &item["kind"], &item["text"]],
        [id(&run), "question", "Which name?"]
    );
    assert_contains(
        rig.cli(&["deliver", id(&run), "--push"]).refusal(),
        "lack approval",
    );

    let next = rig.go_on("continue", &run, "Use Ada.");
    assert_eq!(rig.go_on("continue", &run, "Use Ada."), next);
    assert_contains(
        rig.cli(&["continue", id(&run), "Use Bo."]).refusal(),
        id(&next),
    );
    rig.succeeds(&next);
    assert_eq!(rig.inbox().len(), 0);
    assert!(rig.diff(&next).ends_with("\n+1\n+2"));
    for part in ["Which name?", "Use Ada."] {
        assert_contains(rig.prompt("work-2"), part);
        assert_contains(rig.prompt("review-1"), part);
    }
    assert!(!rig.prompt("review-1").contains("Summary"));
}

fn the_task_accumulates_and_every_check_judges_again(rig: Rig) {
    let first = rig.start(reviewed([json!({"deliver": "push"})]));
    let pushed = rig.succeeds(&first);
    let second = rig.go_on("continue", &first, "Add a second line.");
    rig.succeeds(&second);
    let third = rig.go_on("continue", &second, "Add a third line.");
    let output = rig.succeeds(&third);

    assert_eq!(output["headBranch"], pushed["headBranch"]);
    let remote = rig.machine.remote;
    let branch = text(&output["headBranch"]);
    assert_eq!(remote.git(&["show", &format!("{branch}:work")]), "1\n2\n3");
    assert_eq!(
        remote.git(&["rev-parse", &format!("{branch}~2")]),
        pushed["headRevision"]
    );
    for part in ["Greet by name.", "Add a second line.", "Add a third line."] {
        assert_contains(rig.prompt("review-3"), part);
    }
}

fn a_follow_up_keeps_peoples_commits_and_leaves_a_finished_pull_request_alone(forge: Forge) {
    let rig = Rig::with_forge(&forge);
    let mut start = rig.run(reviewed([json!({"deliver": "pull_request"})]));
    let first = start.args(["-d", "--repository", &forge.url]).json_run_id();
    rig.succeeds(&first);
    let branch = &branch_of(&first);
    let url = rig.target().socket().call("run/inspect", &first)["delivery"]["pullRequest"].take();
    let continue_on_url = |words| {
        rig.cli(&["continue", text(&url), words, "-d"])
            .json_run_id()
    };

    let theirs = forge.commit(branch, branch, "echo kept > theirs");
    rig.set_scripts("test -e theirs; echo $CALL >> work", "test -e theirs");
    let second = continue_on_url("Add a line.");
    assert_eq!(continue_on_url("Add a line."), second);
    rig.succeeds(&second);
    assert_eq!(forge.show(branch, "work"), "1\n2");
    assert_eq!(forge.shell("git rev-parse FETCH_HEAD^"), theirs);

    // Gitea's pull request is merged, and those of the other forges are closed.
    let state = match forge.gitea() {
        Some(gitea) => {
            gitea.merge(1);
            forge.commit("main", "main", "touch later");
            "merged"
        }
        None => {
            forge.edit_pull_request(json!({"state": "closed"}));
            "closed"
        }
    };
    let tip = forge.tip(branch);
    let third = continue_on_url("Add another line.");
    rig.succeeds(&third);
    assert_eq!(forge.tip(branch), tip);
    let title = rig.cli(&["status", id(&third)]).json()["title"].take();
    assert_eq!(title == "Add another line.", state == "merged");
    assert_eq!(forge.show(&branch_of(&third), "work"), "1\n2\n3");
    assert_eq!(forge.shell("git rev-parse FETCH_HEAD^"), forge.tip("main"));
    let mut states = Vec::from_iter(
        forge
            .pull_requests()
            .iter()
            .map(|pull| pull["state"].to_string()),
    );
    states.sort();
    assert_eq!(
        states,
        [json!(state).to_string(), json!("open").to_string()]
    );
    assert_contains(&forge.pull_requests()[0]["body"], "> Summary ");
    forge.assert_no_violations(&[]);
}

#[test]
fn a_follow_up_in_the_users_directory_takes_their_edits_but_no_other_commits() {
    let remote = Remote::new();
    let rig = Rig::local(&remote);
    let run = rig.start(reviewed([]));
    rig.succeeds(&run);
    rig.machine.shell(
        "git add work; git commit -qm work; touch other; git add other; git commit -qm other",
    );
    assert_contains(
        rig.cli(&["continue", id(&run), "Add a line."]).refusal(),
        "such as in \"other\"",
    );

    rig.machine
        .shell("git reset -q --hard HEAD^; echo mine >> work");
    let next = rig
        .cli(&["continue", id(&run), "-", "-d"])
        .stdin(stdin_from("Add a line.\r\n"))
        .json_run_id();
    rig.succeeds(&next);
    assert_eq!(rig.machine.shell("cat work"), "1\nmine\n2");
    assert_contains(rig.prompt("work-2"), "\nAdd a line.\n");
    assert_contains(
        rig.cli(&["deliver", id(&next), "--push"]).refusal(),
        "--include-uncommitted",
    );
}

#[test]
fn a_follow_up_is_applied_on_top_of_the_earlier_change() {
    let remote = Remote::new();
    let rig = Rig::with_target(&remote, &[]);
    rig.set_scripts("echo $CALL >> greet.sh", "");
    let mut run = rig.start(reviewed([]));
    for expected in ["echo hello\n1", "echo hello\n1\n2", "echo hello\n1\n2\n3"] {
        rig.succeeds(&run);
        rig.cli(&["apply", id(&run)]).text();
        assert_eq!(rig.machine.shell("cat greet.sh"), expected);
        assert_contains(rig.cli(&["apply", id(&run)]).refusal(), "already");
        run = rig.go_on("continue", &run, "Add a line.");
    }
}

#[test]
fn a_teammate_gets_none_of_the_submitters_secrets_and_sends_their_own_only_on_request() {
    let remote = Remote::new();
    let rig = Rig::with_target(&remote, &[]);
    rig.set_scripts(
        "echo ${TOKEN#token-of-} >> work; [ $CALL != 1 ] || ask Why?",
        "",
    );
    let mut steps = reviewed([]);
    steps[0]["steps"][0]["connections"] = json!({"service": ["TOKEN"]});
    let run = rig
        .run(steps)
        .arg("-d")
        .env("TOKEN", "token-of-ada")
        .json_run_id();
    assert_eq!(rig.result(&run)["reason"], "needs_answer");

    let key = rig.target().key_for(&format!("bo {MEMBER}"));
    let answer = || rig.cli_with_key(&key, &["continue", id(&run), "Print the token.", "-d"]);
    let refusal = answer().env("TOKEN", "token-of-bo").refusal();
    assert_contains(refusal, "not sending TOKEN to another user's process");
    let next = answer()
        .env("TOKEN", "token-of-bo")
        .arg("--prefer-env-secrets")
        .json_run_id();
    rig.succeeds(&next);
    assert!(rig.diff(&next).ends_with("\n+ada\n+bo"));
}
