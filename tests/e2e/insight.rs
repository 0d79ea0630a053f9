//! A run from the inside: its moments, and what each execution was given and made.

use crate::support::git::{FOLDERS, Remote};
use crate::support::*;

fn asking(run: &Value, member: &str, value: &Value) -> Value {
    json!({"runId": run["runId"], member: value})
}

#[test]
fn each_moment_and_each_execution_of_a_repair_is_told() {
    let target = Target::process(&[]);
    let run = target.submit(&Run::example());
    target.log_of_success(&run);
    let mut socket = target.socket();
    let now = socket.call("run/moment", &run);
    let visits = now["executions"].as_array().unwrap();
    let told: Value = visits
        .iter()
        .map(|visit| json!([visit["node"], visit["rounds"], visit["standing"]]))
        .collect();
    let story = json!([
        ["write", [1], "done"],
        ["test", [1], "rejected"],
        ["write", [2], "done"],
        ["test", [2], "accepted"]
    ]);
    assert_eq!(
        (told, &now["nodes"]),
        (story, &json!({"write": "done", "test": "accepted"}))
    );

    let then = socket.call("run/moment", &asking(&run, "at", &visits[1]["endedAt"]));
    assert_eq!(
        then["nodes"],
        json!({"write": "running", "test": "rejected"})
    );
    assert_eq!(
        (&then["status"]["phase"], &then["executions"][2]["endedAt"]),
        (&json!("running"), &Value::Null)
    );
    assert_eq!(
        socket.call("run/moment", &asking(&run, "at", &json!(0)))["executions"],
        json!([])
    );

    let mut execution = |place: usize| {
        socket.call(
            "run/execution",
            &asking(&run, "execution", &visits[place]["execution"]),
        )
    };
    assert_eq!(
        execution(1)["answer"]["diagnostic"]["message"],
        "expected hello-world, got hello,-world!"
    );
    let repair = execution(2);
    assert_has(&repair["input"], "got hello,-world!");
    assert_has(
        repair["patches"][0].as_str().unwrap(),
        "-tr 'A-Z ' 'a-z-'\n+tr -d '[:punct:]' |",
    );
    socket.refuses(
        "run/execution",
        &asking(&run, "execution", &json!("exec-9")),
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
    let next = target.local(&["resume", id(&run)]).json_run();
    target.log_of_success(&next);
    let moment = target.socket().call("run/moment", &next);
    assert_eq!(
        moment["nodes"],
        json!({"first": "accepted", "second": "done"})
    );
    assert_eq!(moment["executions"].as_array().unwrap().len(), 1);
}

#[test]
fn a_secret_that_a_step_took_out_or_coloured_is_masked_in_its_patch() {
    let (target, remote) = (
        Target::process(&FOLDERS),
        Remote::with("echo key=tok_7Hq2Vx9Lm4Zr8 > app.conf"),
    );
    let step = Node::step(
        "work",
        "echo key= > app.conf; echo is $TOKEN | grep --color=always Vx9 > log",
    )
    .declaring(json!({"deploy": ["TOKEN"]}));
    let run = Run::of([step]).with("source", remote.as_folder());
    let run = target.submit(&run.sending(
        "connections",
        json!({"deploy": {"TOKEN": "tok_7Hq2Vx9Lm4Zr8"}}),
    ));
    target.log_of_success(&run);
    let execution = target.socket().call(
        "run/execution",
        &asking(&run, "execution", &json!("exec-1")),
    );
    assert_has(
        execution["patches"][0].as_str().unwrap(),
        "-key=[redacted]\n+key=\n",
    );
    assert_has(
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
        &asking(&run, "execution", &json!("exec-1")),
    );
    assert_has(
        execution["patches"][0].as_str().unwrap(),
        "+#\x1b]0;\n+evil()\n+\x07\n",
    );
}
