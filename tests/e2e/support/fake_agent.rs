//! A fake agent, for tests that need an agent node but no real agent CLI.
//!
//! The fake agent is an adapter. It treats the node's model as the name of an environment variable,
//! and runs the shell script in that variable.

use super::*;

/// The adapter's program. A test's script can read the request in `$request`, and can send events
/// with `use TOKENS [COST]`, `say TEXT`, `answer` and `fail CAUSE`.
const ADAPTER_SCRIPT: &str = r#"request=$(cat)
use() { echo "{\"type\": \"usage\", \"inputTokens\": $1, \"costUsd\": ${2:-null}}"; }
say() { printf '{"type": "text", "text": "%s"}\n' "$1"; }
answer() { printf '%s\n' '{"type": "answer", "text": "{\"response\": null}"}'; }
fail() { echo "{\"type\": \"failed\", \"cause\": \"$1\", \"message\": \"as told\"}"; }
model=${request#*'"model":"'}
eval "$(printenv "${model%%'"'*}")""#;

/// Starts a target that has the fake agent under four adapter names: `puppet` reports tokens and
/// cost, `counter` reports only tokens, `mute` reports no usage, and `judge` may be a verifier. The
/// model `PRICED` has a price.
pub fn target(arguments: &[&str]) -> Target {
    let flags = [&["--runner", "process"], arguments].concat();
    let mut target = Target::unstarted(&flags, &[]);
    let declared =
        |reports: &[&str]| json!({"command": ["sh", "-c", ADAPTER_SCRIPT], "reports": reports});
    let adapters = json!({
        "puppet": declared(&["tokens", "cost"]),
        "counter": declared(&["tokens"]),
        "mute": declared(&[]),
        "judge": {"command": ["sh", "-c", ADAPTER_SCRIPT], "isolates": true},
    });
    target.set_file_setting("adapters", adapters);
    target.set_file_setting("prices", json!({"PRICED": {"input": 1000, "output": 0}}));
    target.start();
    target
}

/// Returns a step whose fake agent runs the script in the variable that `model` names.
pub fn node(name: &str, adapter: &str, model: &str) -> Node {
    Node::step(name, "")
        .by_agent(&format!("adapter:{adapter}"), "none", "Work.")
        .with_binding("model", json!(model))
}

/// Returns a run with one step, `work`, whose fake agent runs `script`.
pub fn run(adapter: &str, script: &str) -> Run {
    Run::of([node("work", adapter, "ACT")])
        .with("environment", json!({"variables": {"ACT": script}}))
}
