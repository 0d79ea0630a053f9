//! Runs that wait for other runs.

use super::*;

fn after(run: Run, earlier: &[&Value]) -> Run {
    run.with(
        "after",
        json!(Vec::from_iter(earlier.iter().map(|run| id(run)))),
    )
}

#[test]
fn a_waiting_run_holds_no_slot_and_starts_from_the_branch_as_it_then_is() {
    let remote = Remote::new();
    let mut target = Target::process(&[&ALLOW_DIRECTORIES[..], &["--max-runs=2"]].concat());
    let first = target.submit(&Run::script(&wait_for_file(&remote.path("go"))));
    let arguments = Run::script("test -f landed").arguments(target.home());
    let mut submit = target.client(&Vec::from_iter(arguments.iter().map(String::as_str)));
    let short_id = &id(&first)[24..];
    let flags = [
        "-d",
        "--repository",
        &remote.path("app.git"),
        "--after",
        short_id,
    ];
    let second = submit.args(flags).json_run_id();
    target.succeeds(&Run::script("true"));
    let summary = target.socket().call("run/inspect", &second);
    assert_eq!(
        json!([
            summary["isBlocked"],
            summary["after"],
            summary["queuePlace"]
        ]),
        json!([true, [id(&first)], null])
    );
    assert_contains(
        target.client(&["status", id(&second), "--text"]).text(),
        ", after ",
    );

    let search = |is_blocked| {
        target
            .socket()
            .call("run/search", &json!({"isBlocked": is_blocked}))["runs"]
            .take()
    };
    assert_eq!(field_values(&search(true), "runId"), json!([id(&second)]));
    assert_eq!(search(false).as_array().unwrap().len(), 2);

    target.kill();
    remote.shell("cd work; touch landed; git add .; git -c user.name=t -c user.email=t@example.invalid commit -qm later; git push -q ../app.git main; touch ../go");
    target.start();
    target.log_of_success(&second);
    let source = target.socket().call("run/inspect", &second)["source"].take();
    assert_eq!(source["revision"], remote.git(&["rev-parse", "main"]));
}

#[test]
fn a_failure_passes_down_the_chain_and_a_resumed_run_waits_again() {
    let remote = Remote::new();
    let target = Target::process(&[]);
    let [fixed, ran] = ["fixed", "ran"].map(|name| remote.path(name));
    let resume = |run: &Value| {
        let successor = uuid::Uuid::now_v7();
        let params = json!({"runId": run["runId"], "successorRunId": successor});
        target.socket().call("run/resume", &params);
        json!({"runId": successor})
    };
    let first = target.submit(&Run::script(&format!("test -e {fixed}")));
    let second = target.submit(&after(Run::script(&format!("touch {ran}")), &[&first]));
    let third = target.submit(&after(Run::script("true"), &[&second]));
    let result = target.result(&third);
    assert_eq!(result["reason"], "dependency_failed");
    assert_contains(&result["context"], id(&second));

    let too_early = resume(&second);
    assert_eq!(target.result(&too_early)["reason"], "dependency_failed");
    assert!(!std::path::Path::new(&ran).exists());
    std::fs::write(fixed, "").unwrap();
    for run in [&first, &too_early, &third].map(resume) {
        target.log_of_success(&run);
    }
}

#[test]
fn a_run_keeps_waiting_while_the_one_before_it_has_a_question() {
    let remote = Remote::new();
    let rig = Rig::with_target(&remote, &[]);
    rig.set_scripts(&format!("[ $CALL != 1 ] || ask Which?; {APPEND}"), "");
    let asking = rig.start(reviewed([]));
    rig.result(&asking);
    let target = rig.target();
    let [waiting, stopped] =
        [(); 2].map(|()| target.submit(&after(Run::script("true"), &[&asking])));
    assert_contains(target.socket().call("run/force", &stopped), "force_stopped");
    assert_eq!(target.status(&waiting)["phase"], "admitted");
    rig.go_on("continue", &asking, "This one.");
    target.log_of_success(&waiting);
}

#[test]
fn only_a_run_that_the_key_can_see_on_a_target_can_be_waited_for() {
    let target = Target::process(&[]);
    let run = target.submit(&Run::of([]));
    let mut outsider = target.socket_for("eve --scope admin --team other");
    outsider.assert_refused(
        "run/submit",
        &after(Run::of([]), &[&run]).0,
        "NOT_FOUND",
        "no run",
    );
    let remote = Remote::new();
    let mut local = Rig::local(&remote).run(json!([{"step": "work", "run": "true"}]));
    assert_contains(
        local.args(["--after", id(&run)]).refusal(),
        "`--after` needs a target",
    );
}
