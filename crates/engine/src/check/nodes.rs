//! Rules about what single nodes declare: names, reasons, attempts and workers.

use std::collections::HashMap;

use zeroshot_ledger::EngineReason;
use zeroshot_protocol::graph::{Executable, Node};

use super::report::{Checked, Report};
use super::tree::Tree;

const MAX_ATTEMPTS: u64 = 100;

pub fn check_names(tree: &Tree, report: &mut Report) -> Checked {
    for id in tree.ids().filter(|&id| tree.find(tree.name(id)) != Ok(id)) {
        report.at(
            id,
            "duplicate-name",
            "an earlier node has this name; rename one of them",
        )?;
    }
    Ok(())
}

pub fn check(tree: &Tree, report: &mut Report) -> Checked {
    for id in tree.ids() {
        if let Node::Fail(fail) = tree.node(id)
            && EngineReason::named(&fail.reason).is_some()
        {
            let message = format!(
                "the reason `{}` is reserved for runs that the engine ends; choose another name",
                fail.reason
            );
            report.at(id, "graph-syntax", message)?;
        }
    }
    let mut first_users = HashMap::new();
    for (id, node) in tree.executables() {
        let most = if node.worker.delivery().is_some() {
            1
        } else {
            MAX_ATTEMPTS
        };
        if node.attempts.get() > most {
            let message = format!(
                "`attempts` is {}, and may be {most} at most",
                node.attempts.get()
            );
            report.at(id, "attempts", message)?;
        }
        let first = *first_users.entry(&node.worker).or_insert(node);
        if let Some(part) = difference(first, node) {
            let message = format!(
                "it shares the worker `{}` with `{}`, but not its {part}; give it a worker of \
                 its own",
                node.worker, first.name
            );
            report.at(id, "worker-reuse", message)?;
        }
    }
    Ok(())
}

/// The first part of a worker's contract on which two nodes differ.
fn difference(left: &Executable, right: &Executable) -> Option<&'static str> {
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
