//! Tells a worker what the gates will run, so that it can run the same before it answers.

use std::collections::HashMap;

use zeroshot_protocol::constraints::{Constraints, Pattern};
use zeroshot_protocol::graph::Executable;
use zeroshot_protocol::plan::{Argument, Binding, RuntimePlan};
use zeroshot_protocol::text::{Name, truncate};

use super::quote::quote;

const MAX_COMMAND_BYTES: usize = 4 << 10;
const MAX_BYTES: usize = 32 << 10;

const INTRODUCTION: &str = "\
These gates may judge your work, in a copy of it. Run what you can of them before you answer.";

const OLD_TESTS: &str = "\
The tests that the project had when the run started also judge your work, so changing, skipping or \
removing one hides nothing. Change one only where the task changes what it checks.";

/// Returns the section about the plan's gates, or nothing if it has none.
pub fn section(plan: &RuntimePlan, nodes: &HashMap<Name, Executable>) -> String {
    let is_verifier = |name| nodes.get(name).is_some_and(Executable::is_verifier);
    let mut text = String::new();
    for (name, binding) in plan.nodes.iter().filter(|(name, _)| is_verifier(*name)) {
        let description = match binding {
            Binding::Script {
                command,
                gate: true,
                ..
            } => format!("This command must succeed:\n\n{}", show(command)),
            Binding::Tests(gate) => {
                format!(
                    "These tests must pass:\n\n{}\n\n{OLD_TESTS}",
                    show(&gate.command)
                )
            }
            Binding::Constraints(constraints) => describe_constraints(constraints),
            _ => continue,
        };
        if text.len() > MAX_BYTES {
            text += "\n\nThere are further gates.";
            break;
        }
        text += &format!("\n\n## `{name}`\n\n{description}");
    }
    if text.is_empty() {
        return text;
    }
    format!("# Gates\n\n{INTRODUCTION}{text}")
}

fn describe_constraints(constraints: &Constraints) -> String {
    let linters = constraints.linters.iter().map(|linter| {
        format!(
            "This linter must find nothing new:\n\n{}",
            show(&linter.command)
        )
    });
    let protected = |verbs, patterns: &[Pattern]| {
        let list = Vec::from_iter(patterns.iter().map(Pattern::as_str)).join("\n");
        (!list.is_empty()).then(|| format!("Do not {verbs} these files:\n\n{}", quote(&list)))
    };
    let rules = [
        protected("add, change or delete", &constraints.protect),
        protected("change or delete", &constraints.protect_existing),
        (constraints.max_lines).map(|max| format!("Add and remove {} lines at most.", max.get())),
        (constraints.max_files).map(|max| format!("Change {} files at most.", max.get())),
    ];
    Vec::from_iter(linters.chain(rules.into_iter().flatten())).join("\n\n")
}

fn show(command: &[Argument]) -> String {
    let line = match Argument::script_of(command) {
        Some(script) => script.into(),
        None => shlex::try_join(command.iter().map(Argument::as_str)).unwrap_or_default(),
    };
    quote(&truncate(line, MAX_COMMAND_BYTES))
}
