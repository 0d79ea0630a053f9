//! Nodes that print too much output, or run out of memory.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

const KIB_PER_MIB: u64 = 1024;

/// A fake Claude Code. It prints 200 MB of text, a line of 50 MB and invalid UTF-8, and then
/// answers.
const FLOODING_AGENT: &str = r#"#!/bin/sh
event='{"type":"stream_event","event":{"type":"content_block_%s","delta":{"text":"%s"}}}\n'
printf "$event" delta "$(head -c 70000 /dev/zero | tr '\0' w)" stop ''
head -c 50000000 /dev/zero | tr '\0' x; echo
printf 'bad \377\376\n' >&2
yes "$(printf "$event" delta "$(head -c 20000 /dev/zero | tr '\0' y)" stop '')" | head -n 20000
echo '{"type":"result","is_error":false,"structured_output":{"response":null}}'
"#;

#[test]
fn huge_output_is_truncated_visibly_in_little_memory_and_the_answer_still_arrives() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("claude"), FLOODING_AGENT).unwrap();
    fs::set_permissions(
        directory.path().join("claude"),
        fs::Permissions::from_mode(0o755),
    )
    .unwrap();
    let path = format!(
        "{}:{}",
        directory.path().display(),
        std::env::var("PATH").unwrap()
    );
    let target = Target::serve(&["--runner=process", "--max-log-mib=4"], &[("PATH", &path)]);
    let nodes = [
        Node::step("agent", "").by_agent("claude", "anthropic", "Work."),
        Node::step("short", "yes | head -n 500000 >&2"),
    ];
    let log = target.succeeds(&Run::of(nodes).with_param(
        "connections",
        json!({"anthropic": {"ANTHROPIC_API_KEY": "dummy"}}),
    ));
    for marker in [
        "… [cut]\n",
        "x… [cut]\n",
        "bad \u{fffd}\u{fffd}\n",
        "agent finished.\nshort started.\nshort finished.",
    ] {
        assert!(log.contains(marker), "{marker}");
    }
    assert_eq!(log.matches("[cut] The log has reached 4 MiB").count(), 1);
    assert!(log.len() < 5 << 20);
    assert!(
        target.memory_kib("VmHWM") < 150 * KIB_PER_MIB,
        "{}",
        target.memory_kib("VmHWM")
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
    // This limit is lower than that of any `size`, so that the test need not fill gigabytes.
    command("docker")
        .args(["update", "--memory=64m", "--memory-swap=64m"])
        .args(target.containers())
        .text();
    target.open_gate(&run, "");
    assert_contains(
        target.result(&run),
        "killed for running out of memory; raise the plan's `size`",
    );
}
