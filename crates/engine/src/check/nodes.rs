//! Checks what individual nodes declare: names, failure reasons, attempts and workers.

use std::collections::HashMap;

use zeroshot_ledger::EngineReason;
use zeroshot_protocol::graph::{Executable, Node};

use super::error::CheckResult;
use super::report::Report;
use super::tree::Tree;

const MAX_ATTEMPTS: u64 = 100;

pub fn check_unique_names(tree: &Tree, report: &mut Report) -> CheckResult {
    for id in tree.ids() {
        if tree.find(tree.name(id)) != Some(id) {
            let message = "an earlier node has this name; rename one of them";
            report.node_error(id, "duplicate-name", message)?;
        }
    }
    Ok(())
}

pub fn check(tree: &Tree, report: &mut Report) -> CheckResult {
    for id in tree.ids() {
        if let Node::Fail(fail) = tree.node(id)
            && EngineReason::named(&fail.reason).is_some()
        {
            let message = format!(
                "the reason `{}` is reserved for runs that the engine ends; choose another name",
                fail.reason
            );
            report.node_error(id, "graph-syntax", message)?;
        }
    }
    let mut first_node_by_worker = HashMap::new();
    for (id, node) in tree.executables() {
        let attempts = node.attempts.get();
        let max_attempts = if node.worker.delivery().is_some() {
            1
        } else {
            MAX_ATTEMPTS
        };
        if attempts > max_attempts {
            let message =
                format!("`attempts` is {attempts}, over the limit of {max_attempts}; lower it");
            report.node_error(id, "attempts", message)?;
        }
        let first = *first_node_by_worker.entry(&node.worker).or_insert(node);
        if let Some(part) = first_contract_difference(first, node) {
            let message = format!(
                "it shares the worker `{}` with `{}`, but not its {part}; give it a worker of \
                 its own",
                node.worker, first.name
            );
            report.node_error(id, "worker-reuse", message)?;
        }
    }
    Ok(())
}

/// Returns the name of the first part of a worker's contract in which two nodes differ.
fn first_contract_difference(left: &Executable, right: &Executable) -> Option<&'static str> {
    let parts = [
        ("kind", left.is_verifier() == right.is_verifier()),
        ("input", left.input == right.input),
        ("output", left.output == right.output),
        ("signals", left.signals == right.signals),
        ("diagnostic", left.diagnostic == right.diagnostic),
    ];
    parts
        .into_iter()
        .find(|(_, is_same)| !is_same)
        .map(|(part, _)| part)
}
