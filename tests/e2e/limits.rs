//! Floods of output, and running out of memory.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

const MIB: u64 = 1024;

/// Stands in for Claude Code. It prints 200 MB of text, a line of 50 MB and bad UTF-8, and answers.
const FLOODING_AGENT: &str = r#"#!/bin/sh
event='{"type":"stream_event","event":{"type":"content_block_%s","delta":{"text":"%s"}}}\n'
printf "$event" delta "$(head -c 70000 /dev/zero | tr '\0' w)" stop ''
head -c 50000000 /dev/zero | tr '\0' x; echo
printf 'bad \377\376\n' >&2
yes "$(printf "$event" delta "$(head -c 20000 /dev/zero | tr '\0' y)" stop '')" | head -n 20000
echo '{"type":"result","is_error":false,"structured_output":{"response":null}}'
"#;

#[test]
fn a_flood_is_cut_visibly_in_little_memory_and_the_answer_still_arrives() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("claude"), FLOODING_AGENT).unwrap();
    fs::set_permissions(
        folder.path().join("claude"),
        fs::Permissions::from_mode(0o755),
    )
    .unwrap();
    let path = format!(
        "{}:{}",
        folder.path().display(),
        std::env::var("PATH").unwrap()
    );
    let target = Target::serve(&["--runner=process", "--max-log-mib=4"], &[("PATH", &path)]);
    let nodes = [
        Node::step("agent", "").by_agent("claude", "anthropic", "Work."),
        Node::step("short", "yes | head -n 500000 >&2"),
    ];
    let log = target.succeeds(&Run::of(nodes).sending(
        "connections",
        json!({"anthropic": {"ANTHROPIC_API_KEY": "dummy"}}),
    ));
    for mark in [
        "… [cut]\n",
        "x… [cut]\n",
        "bad \u{fffd}\u{fffd}\n",
        "agent finished.\nshort started.\nshort finished.",
    ] {
        assert!(log.contains(mark), "{mark}");
    }
    assert_eq!(log.matches("[cut] The log has reached 4 MiB").count(), 1);
    assert!(log.len() < 5 << 20);
    assert!(
        target.memory("VmHWM") < 150 * MIB,
        "{}",
        target.memory("VmHWM")
    );
}

#[test]
fn in_docker_running_out_of_memory_is_reported_as_that() {
    let target = Target::docker(&[]);
    let run = target.submit(&Run::of([Node::gated(
        ":",
        "python3 -c 'b\"x\" * (1 << 30)'",
    )]));
    target.logs(&run).until("ready");
    // Less than any `size` gives, so that the test need not fill gigabytes.
    command("docker")
        .args(["update", "--memory=64m", "--memory-swap=64m"])
        .args(target.containers())
        .text();
    target.open_gate(&run, "");
    assert_has(
        target.result(&run),
        "killed for running out of memory; raise the plan's `size`",
    );
}
