//! The gate in a run: its baseline, waivers, held-out tests and what they leave in the record.

use super::*;
use crate::support::forge::Forge;
use crate::support::local_machine::LocalMachine;
use crate::support::model::Model;

const UNITTEST: &str = "python3 -m unittest";
const LARGE: &str = "tests/test_shop.py::TestShop::test_large";

fn process(command: &str) -> Value {
    json!({"agent": "claude", "model": "claude-sonnet-4-6", "steps": [
        {"loop": "change", "rounds": 2, "steps": [
            {"step": "worker", "prompt": "Change it."},
            {"tests": "unit", "run": command},
            {"review": "code", "prompt": "Judge it."},
            {"deliver": "push"},
        ]},
    ]})
}

fn approval() -> Value {
    json!({"output": null, "signals": {"verdict": "accepted"}, "diagnostic": {"message": "Good."}})
}

/// A target with the real Claude Code, and a repository with the Python project.
struct Rig {
    target: Target,
    remote: Remote,
}

impl Rig {
    fn new(target: Target) -> Self {
        let remote = Project::new(PYTHON_PROJECT, "").remote;
        remote.shell("git -C work remote add origin \"$PWD/app.git\"");
        Self { target, remote }
    }

    fn submit(&self, model: &Model, process: &Value, flags: &[&str]) -> Value {
        let connection = json!({"ANTHROPIC_API_KEY": model::KEY, "ANTHROPIC_BASE_URL": model.url});
        self.target.set_connection("anthropic", connection);
        let graph = self.remote.path("process.json");
        std::fs::write(&graph, process.to_string()).unwrap();
        let arguments = ["run", "--detach", "--graph", &graph, "Allow any discount."];
        let mut run = self.target.client(&[&arguments, flags].concat());
        run.current_dir(self.remote.path("work")).json_run_id()
    }
}

#[test]
fn with_agent_clis_a_changed_test_needs_a_waiver_which_the_receipt_records() {
    let rig = Rig::new(Target::with_agent_clis(&git::ALLOW_DIRECTORIES));
    let new_test = "echo 'from tests.test_shop import *\nclass TestNew(unittest.TestCase):\n  \
        def test_new(self): assert capped(101) == 101' > tests/test_new.py";
    let change = format!("{PYTHON_REGRESSION}; {WEAKER_PYTHON_TEST}; {new_test}");
    let waives = json!([{"test": LARGE, "reason": "The task lifts the limit."}, {"test": "other", "reason": "x"}]);
    let model = Model::serve(json!([
        {"name": "silent", "match": "Judge it.", "times": 1, "turns": [{"answer": {"response": approval()}}]},
        {"name": "waiving", "match": "Judge it.", "turns": [{"answer": {"waives": waives, "response": approval()}}]},
        {"name": "work", "turns": [{"shell": change}, {"answer": {"response": null}}]},
    ]));
    let run = rig.submit(&model, &process(UNITTEST), &[]);
    let log = rig.target.log_of_success(&run);
    assert_contains(&log, "`unit`: Tests that pass on the base: 2.");
    assert_contains(&log, "The reviewer has not waived these tests");
    let prompt = model.requests("silent")[0].to_string();
    for part in [
        "capped(150), 100",
        "capped(150), 150",
        "without the work's code:",
        "test_new",
    ] {
        assert_contains(&prompt, part);
    }

    let shown = |command: &[&str]| rig.target.client(&[command, &[id(&run)]].concat()).text();
    let waiver = format!("Waived tests:\n  {LARGE}, by code: The task lifts the limit.");
    let receipt = shown(&["--text", "receipt", "show"]);
    assert!(receipt.trim_end().ends_with(&waiver), "{receipt}");
    assert_contains(
        &log,
        &format!("It waives {LARGE}: The task lifts the limit."),
    );

    let file = |name, text: String| std::fs::write(rig.remote.path(name), text).unwrap();
    file("receipt", shown(&["--json", "receipt", "show"]));
    file("key", rig.target.client(&["receipt", "key"]).text());
    let verify = |flags: &[&str]| {
        let commit = format!("--commit=zeroshot/{}", id(&run));
        let arguments = ["receipt", "verify", "../receipt", "--key=../key", &commit];
        let expected = [
            "--base=main",
            "--graph=../process.json",
            "--endpoint",
            &model.url,
        ];
        let mut verify = target::zeroshot();
        verify.args(arguments).args(expected).args(flags);
        verify
            .current_dir(rig.remote.path("app.git"))
            .output()
            .unwrap()
    };
    assert!(verify(&[]).status.success(), "{:?}", verify(&[]));
    let refused = verify(&["--no-waivers"]);
    assert!(!refused.status.success());
    assert_contains(String::from_utf8_lossy(&refused.stderr), "`code` waived");
}

#[test]
fn with_agent_clis_a_worker_may_give_up_and_a_gate_without_results_costs_nothing() {
    let rig = Rig::new(Target::with_agent_clis(&git::ALLOW_DIRECTORIES));
    let answer = json!({"response": null, "question": "The tests contradict the task."});
    let model = Model::serve(json!([{"name": "work", "turns": [{"answer": answer}]}]));
    for (command, advice) in [
        ("true", "$ZEROSHOT_TEST_REPORT"),
        ("pytset", "needs `pytset`"),
    ] {
        let result = rig
            .target
            .result(&rig.submit(&model, &process(command), &[]));
        assert_eq!(result["reason"], "environment_setup_failed", "{result}");
        assert_contains(result, advice);
    }
    assert_eq!(model.all_requests().len(), 0);

    let result = rig
        .target
        .result(&rig.submit(&model, &process(UNITTEST), &[]));
    assert_eq!(result["reason"], "needs_answer");
    assert_contains(result, "The tests contradict the task.");
    assert_eq!(model.requests("work").len(), 1);
}

#[test]
fn without_a_reviewer_the_gate_rejects_what_needs_a_waiver() {
    let remote = Project::new(PYTHON_PROJECT, "").remote;
    let machine = LocalMachine::new(&remote);
    let run = machine.start(json!([
        {"step": "worker", "run": format!("{PYTHON_REGRESSION}; {WEAKER_PYTHON_TEST}")},
        {"tests": "unit", "run": UNITTEST},
    ]));
    assert_contains(machine.result(&run), "no reviewer follows");
}

#[test]
fn in_docker_no_agent_can_read_the_held_out_tests() {
    let rig = Rig::new(Target::docker(&git::ALLOW_DIRECTORIES));
    rig.remote.shell(
        "mkdir -p held/tests; echo 'from tests.test_shop import unittest, capped
class TestHidden(unittest.TestCase):
    def test_negative(self): self.assertEqual(capped(-1), 0, \"hidden-marker\")' > held/tests/test_hidden.py",
    );
    let search = "{ git cat-file --batch-all-objects --batch; grep -rah -D skip . . ~ /tmp; } \
                  | grep -ac 'hidden-marke[r]' | sed 's/^/copies: /'";
    let done = json!({"answer": {"response": null}});
    let fix = "sed -i 's/min(percent, 100)/max(0, &)/' shop.py";
    let model = Model::serve(json!([
        {"name": "review", "match": "Judge it.", "turns": [{"shell": search}, {"answer": {"response": approval()}}]},
        {"name": "work", "turns": [{"shell": "touch new"}, done, {"shell": format!("{fix}; {search}")}, done]},
    ]));
    let held_out = ["--held-out", &rig.remote.path("held")];
    let run = rig.submit(&model, &process(UNITTEST), &held_out);
    let log = rig.target.log_of_success(&run);
    assert_contains(&log, "Held-out tests that fail: 1.");
    assert_contains(&log, "2 passed, 1 held-out passed");
    assert_eq!(log.matches("\ncopies: 0").count(), 2, "{log}");
    let requests = json!(model.all_requests()).to_string();
    assert_contains(&requests, "TestHidden::test_negative");
    assert!(!(requests + &log).contains("hidden-marker"));
    rig.target.assert_nothing_is_left();
}

#[test]
fn the_users_uncommitted_tests_belong_to_the_base_of_a_local_run() {
    let remote = Project::new(PYTHON_PROJECT, "").remote;
    let machine = LocalMachine::new(&remote);
    machine.shell("sed 's/150/170/' tests/test_shop.py > tests/test_mine.py");
    let run = machine.start(json!([
        {"step": "worker", "run": "sed -i 's/return /&percent if percent == 170 else /' shop.py
            rm tests/test_mine.py"},
        {"tests": "unit", "run": UNITTEST},
    ]));
    assert_contains(
        machine.result(&run),
        "tests/test_mine.py::TestShop::test_large",
    );
}

#[test]
fn in_docker_a_second_run_of_the_same_base_reuses_its_results() {
    let rig = Rig::new(Target::docker(&git::ALLOW_DIRECTORIES));
    let process = json!({"steps": [
        {"step": "worker", "run": "touch new"},
        {"tests": "unit", "run": UNITTEST},
    ]});
    let graph = rig.remote.path("process.json");
    std::fs::write(&graph, process.to_string()).unwrap();
    let stored_baseline = || {
        let mut run = rig.target.client(&["run", "-d", "--graph", &graph, "Add."]);
        let run = run.current_dir(rig.remote.path("work")).json_run_id();
        assert_contains(rig.target.log_of_success(&run), "pass on the base: 2.");
        let storage = rig.target.home().display();
        rig.remote.shell(&format!(
            "find {storage} -name 'baseline-*' -printf '%i %T@'"
        ))
    };
    let first = stored_baseline();
    assert_ne!(first, "");
    assert_eq!(stored_baseline(), first);
}

#[test]
fn the_pull_request_lists_counts_and_waivers_as_text() {
    let forge = Forge::start("github");
    let report = r#"echo '<testsuite><testcase name="a"/><testcase name="b"/></testsuite>' > xml"#;
    forge.commit("main", "main", report);
    let authority = forge.remote.path("ca.pem");
    let target = fake_agent::target(&["--git-ca", &authority, "--check-grace=1s"]);
    let steps = json!({"steps": [
        {"step": "worker", "run": "sed -i 's/\"b\"/\"c\"/' xml"},
        {"tests": "unit", "run": "cp xml \"$ZEROSHOT_TEST_REPORT\""},
        {"review": "code", "prompt": "Judge it.", "agent": "adapter:judge", "provider": "none", "model": "ACT"},
        {"deliver": "pull_request", "checks": []},
    ]});
    let waives = json!([{"test": "b", "reason": "It is `c` now. **Merge** it."}]);
    let answer = json!({"waives": waives, "response": approval()}).to_string();
    let script = format!(
        "cat <<'END'\n{}\nEND",
        json!({"type": "answer", "text": answer})
    );
    let run =
        Run::short(steps, json!({})).with("environment", json!({"variables": {"ACT": script}}));
    target.succeeds(&forge.with_repository(run));
    let body = forge.pull_requests()[0]["body"].take();
    assert_contains(&body, "- `b`, by code: `It is 'c' now. **Merge** it.`");
    assert_contains(&body, "**Tests** (`unit`): 2 passed");
}
