//! Inspecting a run: its state at each moment, and each execution's input, answer and patch.

use crate::support::git::{ALLOW_DIRECTORIES, Remote};
use crate::support::*;

fn params_with(run: &Value, field: &str, value: &Value) -> Value {
    json!({"runId": run["runId"], field: value})
}

#[test]
fn each_moment_and_each_execution_of_a_repair_can_be_inspected() {
    let target = Target::process(&[]);
    let run = target.submit(&Run::example());
    target.log_of_success(&run);
    let mut socket = target.socket();
    let now = socket.call("run/moment", &run);
    let visits = now["executions"].as_array().unwrap();
    let actual: Value = visits
        .iter()
        .map(|visit| json!([visit["node"], visit["rounds"], visit["standing"]]))
        .collect();
    let expected = json!([
        ["write", [1], "done"],
        ["test", [1], "rejected"],
        ["write", [2], "done"],
        ["test", [2], "accepted"]
    ]);
    assert_eq!(
        (actual, &now["nodes"]),
        (expected, &json!({"write": "done", "test": "accepted"}))
    );

    let earlier = socket.call(
        "run/moment",
        &params_with(&run, "at", &visits[1]["endedAt"]),
    );
    assert_eq!(
        earlier["nodes"],
        json!({"write": "running", "test": "rejected"})
    );
    assert_eq!(
        (
            &earlier["status"]["phase"],
            &earlier["executions"][2]["endedAt"]
        ),
        (&json!("running"), &Value::Null)
    );
    assert_eq!(
        socket.call("run/moment", &params_with(&run, "at", &json!(0)))["executions"],
        json!([])
    );

    let mut execution = |index: usize| {
        socket.call(
            "run/execution",
            &params_with(&run, "execution", &visits[index]["execution"]),
        )
    };
    assert_eq!(
        execution(1)["answer"]["diagnostic"]["message"],
        "expected hello-world, got hello,-world!"
    );
    let repair = execution(2);
    assert_contains(&repair["input"], "got hello,-world!");
    assert_contains(
        repair["patches"][0].as_str().unwrap(),
        "-tr 'A-Z ' 'a-z-'\n+tr -d '[:punct:]' |",
    );
    socket.assert_refused(
        "run/execution",
        &params_with(&run, "execution", &json!("exec-9")),
        "NOT_FOUND",
        "`run/moment` lists them",
    );
}

#[test]
fn a_resumed_run_shows_the_nodes_that_it_kept() {
    let target = Target::process(&[]);
    let second = Node::step("second", "test -e tried || { touch tried; exit 1; }");
    let run = target.submit(&Run::of([Node::verifier("first", "true"), second]));
    target.result(&run);
    assert_eq!(
        target.socket().call("run/moment", &run)["nodes"],
        json!({"first": "accepted", "second": "errored"})
    );
    let next = target.client(&["resume", id(&run)]).json_run_id();
    target.log_of_success(&next);
    let moment = target.socket().call("run/moment", &next);
    assert_eq!(
        moment["nodes"],
        json!({"first": "accepted", "second": "done"})
    );
    assert_eq!(moment["executions"].as_array().unwrap().len(), 1);
}

#[test]
fn a_secret_that_a_step_removed_or_coloured_is_redacted_in_its_patch() {
    let target = Target::process(&ALLOW_DIRECTORIES);
    let remote = Remote::with("echo key=tok_7Hq2Vx9Lm4Zr8 > app.conf");
    let step = Node::step(
        "work",
        "echo key= > app.conf; echo is $TOKEN | grep --color=always Vx9 > log",
    )
    .with_connections(json!({"deploy": ["TOKEN"]}));
    let run = Run::of([step]).with("source", remote.directory_source());
    let run = target.submit(&run.with_param(
        "connections",
        json!({"deploy": {"TOKEN": "tok_7Hq2Vx9Lm4Zr8"}}),
    ));
    target.log_of_success(&run);
    let execution = target.socket().call(
        "run/execution",
        &params_with(&run, "execution", &json!("exec-1")),
    );
    assert_contains(
        execution["patches"][0].as_str().unwrap(),
        "-key=[redacted]\n+key=\n",
    );
    assert_contains(
        execution["patches"][0].as_str().unwrap(),
        "+is [redacted]\n",
    );
}

#[test]
fn a_terminal_escape_hides_no_line_of_a_patch() {
    let target = Target::process(&[]);
    let run = target.submit(&Run::script(r"printf '#\033]0;\nevil()\n\007\n' > a.py"));
    target.log_of_success(&run);
    let execution = target.socket().call(
        "run/execution",
        &params_with(&run, "execution", &json!("exec-1")),
    );
    assert_contains(
        execution["patches"][0].as_str().unwrap(),
        "+#\x1b]0;\n+evil()\n+\x07\n",
    );
}
