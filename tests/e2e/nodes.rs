//! Script steps and verifiers: what they receive, and how they can end.

use crate::support::*;

crate::on_both_runners!(
    a_verifier_works_on_a_copy_with_the_ignored_files,
    each_way_to_fail_has_its_label_and_cause,
    a_nodes_background_processes_end_with_it,
);

fn a_verifier_works_on_a_copy_with_the_ignored_files(target: Target) {
    let write = "echo deps > .gitignore; mkdir deps; echo lib > deps/lib; \
                 ln -s /etc/hosts deps/link; echo good > work";
    let check = "grep -qx good work; grep -qx lib deps/lib; test -L deps/link; test ! -e extra";
    let check_and_edit = format!(
        "{check}; git diff --cached --name-only | grep -qx work; \
         echo bad | tee work deps/lib > extra"
    );
    target.succeeds(&Run::of([
        Node::step("write", write),
        Node::verifier("first", &check_and_edit),
        Node::verifier("second", &check_and_edit),
        Node::step("after", check),
    ]));
    target.assert_nothing_is_left();
}

fn each_way_to_fail_has_its_label_and_cause(target: Target) {
    for (node, cause) in [
        (
            Node::step("work", "echo boom >&2; exit 3"),
            "crash: the script exited with status 3. boom",
        ),
        (
            Node::step("work", "echo hello"),
            "malformed: stdout is not one JSON value",
        ),
        (
            Node::step("work", "echo 7"),
            "malformed: the answer does not have the declared type",
        ),
        (
            Node::step("work", "yes | head -c 2000000"),
            "malformed: the answer is over 1 MiB",
        ),
        (
            Node::idle("work").with("timeoutMs", json!(200)),
            "timeout: it took more than 200ms",
        ),
    ] {
        assert_contains(target.fails(&Run::of([node]), "work_failed"), cause);
    }
    target.assert_nothing_is_left();
}

fn a_nodes_background_processes_end_with_it(target: Target) {
    let daemon = "mkfifo up; setsid sh -c 'trap \"\" TERM; exec 9> lock; flock 9; echo > up; \
                  sleep 600' >&2 & cat up >&2; rm up";
    target.succeeds(&Run::of([
        Node::step("start", daemon),
        Node::step("check", "flock --nonblock lock true"),
    ]));
}

#[test]
fn a_crash_is_retried_up_to_the_nodes_attempts() {
    let flaky = Node::step("work", "echo x >> tries; test $(wc -l < tries) = 3");
    let target = Target::process(&[]);
    target.fails(
        &Run::of([flaky.clone().with("attempts", json!(2))]),
        "work_failed",
    );
    assert_contains(
        target.succeeds(&Run::of([flaky.with("attempts", json!(3))])),
        "work started, attempt 3.",
    );
}

#[test]
fn the_loser_of_a_race_is_stopped_before_the_next_node_starts() {
    let slow = Node::step("slow", "exec 9> lock; flock 9; echo > ../go; sleep 600");
    let quick = Node::step("quick", "cat ../go >&2");
    let mut run = Run::of([
        Node::step("first", "mkfifo ../go"),
        Node::step("next", "rm ../go; flock --nonblock lock true"),
    ]);
    let race = json!({
        "kind": "par", "name": "race", "state": {
            "kind": "record",
            "fields": {},
        }, "promotedStatePaths": [],
        "join": {"kind": "any"}, "branches": [slow.graph, quick.graph],
    });
    let submission = &mut run.0["submission"];
    submission["graph"]["root"]["children"]
        .as_array_mut()
        .unwrap()
        .insert(1, race);
    submission["runtime"]["nodes"]["slow"] = slow.binding;
    submission["runtime"]["nodes"]["quick"] = quick.binding;
    assert_contains(
        Target::process(&[]).succeeds(&run),
        "slow was cancelled.\nnext started.",
    );
}
