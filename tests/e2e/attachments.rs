//! Files that come with a task, and a task on stdin.

use std::fs;

use crate::support::git::Remote;
use crate::support::local_machine::LocalMachine;
use crate::support::postgres::Postgres;
use crate::support::*;

crate::on_both_runners!(every_node_reads_the_attachments_also_after_a_resume);

#[test]
fn on_postgres_attachments_are_stored_too() {
    let postgres = Postgres::start();
    every_node_reads_the_attachments_also_after_a_resume(Target::process(&[
        "--database",
        &postgres.url,
    ]));
}

fn every_node_reads_the_attachments_also_after_a_resume(target: Target) {
    // Two of the large file's three parts are the same.
    fs::write(target.home().join("a b.bin"), vec![7; (2 << 20) + 5]).unwrap();
    fs::write(target.home().join("empty"), "").unwrap();
    let check = r#"cd "$ZEROSHOT_ATTACHMENTS"; test $(wc -c < 'a b.bin') = 2097157; test -e empty
        test $(id -u) = 0 || test ! -w empty"#;
    let run = Run::of([
        Node::step("once", "test -e tried || { touch tried; exit 1; }"),
        Node::step("work", check),
        Node::verifier("review", check),
    ]);
    let failed = target
        .cli(&[])
        .args(run.arguments(target.home()))
        .args([
            "--target=local",
            "--no-source",
            "-d",
            "--attach=a b.bin",
            "--attach=empty",
        ])
        .json_run_id();
    assert_eq!(target.result(&failed)["reason"], "once_failed");
    target.log_of_success(&target.client(&["resume", id(&failed)]).json_run_id());
    target.assert_nothing_is_left();
}

#[test]
fn a_local_agent_is_told_of_attachments_and_gets_its_task_from_stdin() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    machine.install_agent(r#"wc -l < "$ZEROSHOT_ATTACHMENTS/trace.log" > lines"#);
    remote.shell("echo crash > trace.log");
    let steps = json!([{"step": "worker", "prompt": "Work."}, {"deliver": "push"}]);
    let file = json!({"agent": "claude", "model": "sonnet", "steps": steps});
    fs::write(remote.path("process.json"), file.to_string()).unwrap();
    let run = machine
        .cli(&[
            "run",
            "-",
            "-d",
            "--graph=../process.json",
            "--attach=../trace.log",
        ])
        .stdin(stdin_from("\u{feff}Fix the crash.\r\nSee the trace.\r\n"))
        .json_run_id();
    assert_eq!(machine.delivered(&run), "lines");
    assert_contains(machine.prompt(1), "\nFix the crash.\nSee the trace.\n");
    assert_contains(machine.prompt(1), r#"["trace.log"]"#);
}

#[test]
fn attachments_past_a_limit_or_from_another_run_are_refused() {
    let target = Target::process(&[]);
    fs::File::create(target.home().join("large"))
        .unwrap()
        .set_len((100 << 20) + 1)
        .unwrap();
    for (flags, part) in [
        (&["--attach=large"][..], "the limit is 100 MiB"),
        (&["--attach=."], "it is a directory"),
        (&["--attach=none"], "cannot attach none: No such file"),
        (
            &["--attach=graph.json", "--attach=./graph.json"],
            "two attachments are named",
        ),
    ] {
        let mut submit = target.cli(&[]);
        submit
            .args(Run::script("true").arguments(target.home()))
            .args(flags);
        assert_contains(submit.arg("--target=local").refusal(), part);
    }

    let mut socket = target.socket();
    let run_id = uuid::Uuid::now_v7();
    let part = json!({"runId": run_id, "data": "AAAA".repeat(349_525)});
    let part = socket.call("attachment/upload", &part)["id"].take();
    let with = |name: &str, count| {
        Run::script("true").with(
            "attachments",
            json!([{"name": name, "parts": vec![&part; count]}]),
        )
    };
    for (run, expected) in [
        (with("a", 1), "was not uploaded for this `runId`"),
        (with("../a", 1), "is not a file name"),
        (
            with("a", 101).with_param("runId", json!(run_id)),
            "100 MiB in all",
        ),
    ] {
        assert_contains(socket.try_call("run/submit", &run.0).unwrap_err(), expected);
    }
}
