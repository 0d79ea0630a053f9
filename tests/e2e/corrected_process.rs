//! A gate whose program is missing, and resuming with a corrected process.

use std::fs;

use crate::support::git::{ALLOW_DIRECTORIES, Remote};
use crate::support::local_machine::LocalMachine;
use crate::support::*;

fn process(check: Value) -> Value {
    let steps = [
        json!({"step": "worker", "prompt": "Work."}),
        check,
        json!({"deliver": "none"}),
    ];
    json!({"agent": "claude", "model": "sonnet", "steps": [{"loop": "change", "rounds": 5, "steps": steps}]})
}

fn gate(script: &str) -> Value {
    process(json!({"command": "gate", "run": script}))
}

#[test]
fn a_missing_program_costs_one_turn_and_the_corrected_gate_is_the_one_in_the_receipt() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    machine.install_agent("echo $CALL > made");
    let failed = machine
        .run(gate("pytset -q"))
        .args(["-d", "--push"])
        .json_run_id();
    let result = machine.result(&failed);
    assert_eq!(result["reason"], "environment_setup_failed");
    assert_contains(result, "needs `pytset`");

    fs::write(
        remote.path("fixed.json"),
        gate("grep -qx 1 made").to_string(),
    )
    .unwrap();
    let resumed = machine
        .cli(&["resume", id(&failed), "--graph=../fixed.json"])
        .json_run_id();
    assert_eq!(machine.delivered(&resumed), "made");
    assert_eq!(remote.shell("ls home/prompts"), "1");
    let digest = machine
        .cli(&["receipt", "digest", "--graph=../fixed.json", "--push"])
        .text();
    assert_contains(
        machine
            .cli(&["receipt", "show", id(&resumed), "--text"])
            .text(),
        &digest,
    );
}

#[test]
fn a_missing_linter_fails_the_run_and_a_program_that_the_work_removed_goes_back() {
    let remote = Remote::with("echo 'exit 0' > check; chmod +x check");
    let machine = LocalMachine::new(&remote);
    machine.install_agent("echo $CALL > made");
    let linted = machine.start(process(
        json!({"constraints": "lint", "linters": ["no-such-linter ."]}),
    ));
    assert_contains(machine.result(&linted), "needs `no-such-linter`");

    machine.install_agent(
        "echo $CALL > made; if [ $CALL = 1 ]; then mv check ..; else mv ../check .; fi",
    );
    machine.log_of_success(&machine.start(gate("./check")));
    assert_contains(machine.prompt(2), "./check: No such file");
}

#[test]
fn another_process_is_checked_like_a_submission_and_gets_none_of_the_earlier_secrets() {
    let target = Target::process(&ALLOW_DIRECTORIES);
    let secret = Node::printing_secret("service", "TOKEN");
    let first = Run::of([secret.clone(), Node::step("fail", "false")]);
    let failed =
        target.submit(&first.with_param("connections", json!({"service": {"TOKEN": "first"}})));
    assert_eq!(target.result(&failed)["reason"], "fail_failed");

    let with = |run: Run| {
        let submission = &run.0["submission"];
        let process = json!({"kind": "graph", "graph": submission["graph"], "runtime": submission["runtime"]});
        json!({"runId": failed["runId"], "process": process})
    };
    let reading = Node {
        binding: secret.binding.clone(),
        ..Node::step("fail", "")
    };
    let mut params = with(Run::of([secret, reading]));
    let refusal = |flags: &str, params: &Value| {
        target
            .socket_for(flags)
            .try_call("run/resume", params)
            .unwrap_err()
    };
    assert_contains(
        refusal("ada --scope runs:read,runs:control", &params),
        "runs:submit",
    );
    let member = "bob --scope runs:read,runs:control,runs:submit";
    assert_contains(refusal(member, &params), "no value was given for TOKEN");
    assert_contains(
        refusal(member, &with(Run::of([Node::push()]))),
        "delivers files",
    );

    params["connections"] = json!({"service": {"TOKEN": "second"}});
    let resumed = target.socket_for(member).call("run/resume", &params);
    let log = target.log_of_success(&json!({"runId": resumed["runId"]}));
    assert_eq!(
        (log.matches("FIRST").count(), log.matches("SECOND").count()),
        (0, 1)
    );
}

#[test]
fn a_corrected_profile_or_environment_repeats_the_checks_and_not_the_work() {
    let target = Target::process(&[]);
    let nodes = [
        Node::step("work", "echo working >&2"),
        Node::verifier("check", "echo checking >&2"),
        Node::step("last", "test $MODE = ci"),
    ];
    let run = Run::of(nodes);
    let first = target.submit(&run);
    target.result(&first);
    fs::write(
        target.home().join("environment.yaml"),
        "variables: {MODE: other}",
    )
    .unwrap();
    let second = target
        .client(&["resume", id(&first), "--environment=environment.yaml"])
        .json_run_id();
    target.result(&second);
    target.set_profile(
        "fixed",
        &run.with("environment", json!({"variables": {"MODE": "ci"}})),
    );
    let third = target
        .client(&["resume", id(&second), "--profile=fixed"])
        .json_run_id();
    for log in [target.log(&second), target.log_of_success(&third)] {
        assert!(
            log.contains("checking") && !log.contains("working"),
            "{log}"
        );
    }
}

#[test]
fn verdicts_do_not_count_for_another_person_or_a_demanded_profile() {
    let target = Target::process(&ALLOW_DIRECTORIES);
    let remote = Remote::new();
    let ending_with = |last: &str| {
        Run::of([
            Node::step("work", "echo working >&2; touch made"),
            Node::verifier("check", "echo checking >&2"),
            Node::step("last", last),
            Node::push(),
        ])
    };
    target.set_profile("strict", &ending_with("true"));
    let failed = || {
        let run = target.submit(&ending_with("false").with("source", remote.directory_source()));
        target.result(&run);
        run
    };
    let repeats_check = |run: &Value, key: &str| {
        let mut resume = target.client(&["resume", id(run), "--profile=org:strict"]);
        let log = target.log_of_success(&resume.env("ZEROSHOT_API_KEY", key).json_run_id());
        assert!(!log.contains("working"), "{log}");
        log.contains("checking")
    };
    let [own, others, demanded] = [failed(), failed(), failed()];
    assert!(!repeats_check(&own, &target.admin_key()));

    let key = target.key_for("ada --scope admin");
    let mut resume = target.client(&["resume", id(&others), "--no-environment"]);
    assert_contains(
        resume.env("ZEROSHOT_API_KEY", &key).refusal(),
        "someone else chose",
    );
    assert!(repeats_check(&others, &key));

    let demand = ["team", "set", "default", "--delivery-profiles", "strict"];
    target.client(&demand).text();
    assert!(repeats_check(&demanded, &target.admin_key()));
}

#[test]
fn a_local_run_that_is_resumed_at_once_gets_the_new_environment() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    let failed = machine.start(json!([{"step": "work", "run": "test \"${TZ:-}\" = Etc/UTC"}]));
    assert_eq!(machine.result(&failed)["reason"], "work_failed");
    let mut resume = machine.cli(&["resume", id(&failed)]);
    machine.log_of_success(&resume.env("TZ", "Etc/UTC").json_run_id());
}
