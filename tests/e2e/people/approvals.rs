//! The `approve` step, the inbox, and `zeroshot approve` and `reject`.

use super::*;
use crate::support::postgres::Postgres;

locally_and_on_a_target!(
    a_verdict_is_about_one_tree_and_counts_once,
    a_timeout_never_approves_and_a_resumed_run_asks_again,
);

fn release() -> Value {
    json!({"approve": "release", "prompt": "May this go out?", "self": true})
}

/// Returns a run without agents, whose `steps` come after a worker.
fn after_work(steps: impl IntoIterator<Item = Value>) -> Run {
    let work = json!({"step": "worker", "run": "touch work"});
    let steps = Vec::from_iter([work].into_iter().chain(steps));
    Run::short(json!({"steps": steps}), json!({}))
}

/// Waits until the run waits for this many verdicts.
#[track_caller]
fn wait_for_requests(target: &Target, run: &Value, count: usize) {
    eventually("the run waits for its verdicts", || {
        let inbox = target.socket().call("inbox/list", run);
        inbox["items"].as_array().unwrap().len() == count
    });
}

fn a_verdict_is_about_one_tree_and_counts_once(mut rig: Rig) {
    let run = rig.start(reviewed([release(), json!({"deliver": "push"})]));
    let [first] = rig.wait_for_inbox();
    assert_eq!(
        [&first["kind"], &first["node"], &first["text"]],
        ["approval", "release", "May this go out?"]
    );
    assert_contains(rig.cli(&["list", "--text"]).text(), "approval");
    rig.restart();
    assert_eq!(rig.inbox(), std::slice::from_ref(&first));
    assert!(rig.diff(&run).ends_with("\n+1"));
    assert_contains(
        rig.cli(&["steer", id(&run), "More."]).refusal(),
        "zeroshot reject",
    );

    let reject = || rig.cli(&["reject", id(&run), "Add a line."]).json()["isRepeat"].take();
    assert_eq!(reject(), false);
    eventually("the repair waits", || {
        rig.inbox().iter().any(|item| item["tree"] != first["tree"])
    });
    assert_eq!(reject(), true);
    let approve = |item: &Value| {
        rig.cli(&[
            "approve",
            id(&run),
            "--tree",
            text(&item["tree"]),
            "Ship it.",
        ])
    };
    assert_contains(approve(&first).refusal(), "does not wait for a verdict");
    let [second] = rig.wait_for_inbox();
    assert_eq!(approve(&second).json()["isRepeat"], false);

    let branch = rig.succeeds(&run)["headBranch"].take();
    let delivered = rig
        .machine
        .remote
        .git(&["rev-parse", &format!("{}^{{tree}}", text(&branch))]);
    assert_eq!(delivered, second["tree"]);
    assert_eq!(approve(&second).json()["isRepeat"], true);
    assert_contains(
        rig.cli(&["reject", id(&run), "Wait."]).refusal(),
        "the run has ended",
    );
    assert_eq!(rig.inbox().len(), 0);
    for call in ["work-2", "review-2"] {
        assert_eq!(rig.prompt(call).matches("Add a line.").count(), 1, "{call}");
    }
    assert!(!rig.was_called("work-3"));
}

fn a_timeout_never_approves_and_a_resumed_run_asks_again(rig: Rig) {
    let mut brief = release();
    brief["timeout"] = "1s".into();
    let run = rig.start(reviewed([brief, json!({"deliver": "push"})]));
    assert_contains(
        &rig.result(&run)["context"],
        "nobody decided within its timeout",
    );
    assert_contains(
        rig.cli(&["approve", id(&run)]).refusal(),
        "the run has ended",
    );
    assert_contains(
        rig.cli(&["deliver", id(&run), "--push"]).refusal(),
        "lack approval",
    );

    assert_eq!(
        rig.machine.remote.git(&["branch", "--list", "zeroshot/*"]),
        ""
    );

    // The resumed run has no timeout, so that the verdicts below need not race against one.
    let steps = reviewed([release(), json!({"deliver": "push"})]);
    let process = json!({"agent": "claude", "model": "sonnet", "steps": steps});
    fs::write(rig.record("patient.json"), process.to_string()).unwrap();
    let resumed = rig
        .cli(&["resume", id(&run), "-d", "--graph"])
        .arg(rig.record("patient.json"))
        .json_run_id();
    let [first] = rig.wait_for_inbox();
    assert!(!rig.was_called("work-2"));
    rig.cli(&["reject", id(&resumed), "Add a line."]).text();
    eventually("the repair waits", || {
        rig.inbox().iter().any(|item| item["tree"] != first["tree"])
    });
    rig.cli(&["approve", id(&resumed)]).text();
    rig.succeeds(&resumed);
    assert!(rig.diff(&resumed).ends_with("\n+1\n+2"));
}

#[test]
fn no_author_of_the_task_approves_and_the_receipt_names_who_did() {
    let remote = Remote::new();
    let rig = Rig::with_target(&remote, &[]);
    rig.set_scripts("echo $CALL >> work; [ $CALL != 1 ] || hold", "");
    let key = |name: &str| rig.target().key_for(&format!("{name} {MEMBER}"));
    let [submitter, steerer, continuer, judge] = ["ada", "bo", "cy", "di"].map(key);
    let mut start = rig.run(reviewed([
        json!({"approve": "release"}),
        json!({"deliver": "push"}),
    ]));
    let first = start
        .arg("-d")
        .env("ZEROSHOT_API_KEY", &submitter)
        .json_run_id();
    rig.wait_for_hold("work-1");
    rig.cli_with_key(&steerer, &["steer", id(&first), "Be brief."])
        .text();
    rig.wait_for_inbox::<1>();
    rig.cli(&["force-stop", id(&first)]).text();
    rig.result(&first);
    rig.wait_for_inbox::<0>();

    let run = rig
        .cli_with_key(&continuer, &["continue", id(&first), "Be kind.", "-d"])
        .json_run_id();
    let [item] = rig.wait_for_inbox();
    for author in [&submitter, &steerer, &continuer] {
        let item = &rig.cli_with_key(author, &["inbox"]).json()["items"][0];
        assert_eq!([&item["mayApprove"], &item["mayReject"]], [false, true]);
        assert_contains(
            rig.cli_with_key(author, &["approve", id(&run)]).refusal(),
            "is an author of the task",
        );
    }
    rig.cli_with_key(&judge, &["reject", id(&run), "Once more."])
        .text();
    eventually("the repair waits", || {
        rig.inbox().iter().any(|new| new["tree"] != item["tree"])
    });
    rig.cli_with_key(&judge, &["approve", id(&run)]).text();
    rig.succeeds(&run);

    let receipt = rig.cli(&["receipt", "show", id(&run), "--text"]).text();
    assert!(
        receipt
            .lines()
            .any(|line| line.contains("release") && line.contains(" di")),
        "{receipt}"
    );
    let audit = rig.cli(&["audit", "--text"]).text();
    for (action, person) in [
        ("run/continue", "cy"),
        ("run/reject", "di"),
        ("run/approve", "di"),
    ] {
        assert!(
            audit
                .lines()
                .any(|line| line.contains(action) && line.contains(person)),
            "{audit}"
        );
    }
}

#[test]
fn a_verdict_names_one_step_and_comes_from_one_of_its_approvers() {
    let target = Target::process(&["--max-runs=1"]);
    target.set_connection("anthropic", json!({"ANTHROPIC_API_KEY": "unused"}));
    let steps = json!([{"approve": "legal", "by": ["group:lawyers"]}, {"approve": "release", "by": ["bo"]}]);
    let run = target.submit(&after_work([json!({"parallel": "both", "steps": steps})]));
    wait_for_requests(&target, &run, 2);
    // The waiting run does not keep the only slot.
    target.succeeds(&Run::script("true"));

    let step = |node| json!({"runId": id(&run), "node": node});
    let mut bo = target.socket_for(&format!("bo {MEMBER}"));
    bo.assert_refused(
        "run/approve",
        &run,
        "request.invalid",
        "several approvals wait",
    );
    bo.assert_refused(
        "run/approve",
        &step("legal"),
        "auth.forbidden",
        "ask one of group:lawyers",
    );
    bo.assert_refused("run/approve", &step("worker"), "run.not_waiting", "`legal`");
    bo.assert_refused(
        "run/reject",
        &step("release"),
        "request.invalid",
        "needs `words`",
    );
    wait_for_requests(&target, &run, 2);

    bo.call("run/approve", &step("release"));
    wait_for_requests(&target, &run, 1);
    assert_eq!(target.status(&run)["phase"], "running");
    let mut lawyer = target.socket_for(&format!("cy {MEMBER} --group lawyers"));
    lawyer.call("run/approve", &step("legal"));
    target.log_of_success(&run);
}

#[test]
fn a_retry_approves_no_later_step_and_approved_work_waits_for_its_teams_limit() {
    let target = Target::process(&[]);
    let step = |name: &str| json!({"approve": name, "self": true});
    let last = json!({"step": "last", "run": "true"});
    let run = target.submit(&after_work([step("staging"), step("production"), last]));
    target.logs(&run).until_prefix("staging waits");
    let approve = || target.socket().call("run/approve", &run)["isRepeat"].take();
    assert_eq!(approve(), false);
    target.logs(&run).until_prefix("production waits");
    assert_eq!(approve(), true);

    target
        .client(&["team", "set", "default", "--max-running=1"])
        .text();
    let other = target.submit(&Run::of([Node::idle("work")]));
    target.logs(&other).until("ready");
    target
        .client(&["approve", id(&run), "--node", "production"])
        .text();
    assert_eq!(
        target.client(&["team", "list"]).json()["teams"][0]["running"],
        1
    );
    assert_eq!(target.status(&run)["phase"], "running");
    target.socket().call("run/force", &other);
    target.log_of_success(&run);
}

#[test]
fn only_a_named_approver_may_reject_a_run_that_has_secrets_beyond_theirs() {
    let target = Target::process(&[]);
    let work = json!({"step": "worker", "run": "true", "connections": {"db": ["TOKEN"]}});
    let steps = json!([{"approve": "open"}, {"approve": "named", "by": ["bo"]}]);
    let short = json!({"steps": [work, {"parallel": "both", "steps": steps}]});
    let secrets = json!({"db": {"TOKEN": "token-of-the-admin"}});
    let run = target.submit(&Run::short(short, json!({})).with_param("connections", secrets));
    wait_for_requests(&target, &run, 2);

    let mut bo = target.socket_for("bo --scope runs:read,runs:approve");
    let rejection = |node| json!({"runId": id(&run), "node": node, "words": "Print the token."});
    bo.assert_refused(
        "run/reject",
        &rejection("open"),
        "auth.forbidden",
        "secrets in `db`",
    );
    bo.call("run/reject", &rejection("named"));
}

#[test]
fn in_docker_a_waiting_run_holds_no_container_and_gets_its_services_back() {
    let target = Target::docker(&[]);
    let startup = "sleep 600 >/dev/null 2>&1 &";
    let last = json!({"step": "last", "run": "test -e work"});
    let run = after_work([release(), last]).with("environment", json!({"startup": startup}));
    let run = target.submit(&run);
    wait_for_requests(&target, &run, 1);
    eventually("the run has no container", || {
        target.containers().is_empty()
    });
    target.socket().call("run/approve", &run);
    let log = target.log_of_success(&run);
    assert_eq!(
        log.matches("Running the `startup` hook.").count(),
        2,
        "{log}"
    );
    target.assert_nothing_is_left();
}

#[test]
fn on_postgres_a_waiting_run_moves_to_another_server_when_its_own_drains() {
    let postgres = Postgres::start();
    let mut first = Target::process(&["--database", &postgres.url]);
    let run = first.submit(&after_work([
        release(),
        json!({"step": "last", "run": "test -e work"}),
    ]));
    wait_for_requests(&first, &run, 1);
    let second = first.peer();
    // A verdict needs no slot.
    second
        .client(&["team", "set", "default", "--max-running=0"])
        .text();
    first.admin_command(&["target", "drain"]).text();
    first.terminate();

    second.socket().call("run/approve", &run);
    second
        .client(&["team", "set", "default", "--max-running=1"])
        .text();
    second.log_of_success(&run);
}
