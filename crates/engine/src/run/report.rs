//! Reads a run's result for people from its ledger, and from what the run has inherited.

use std::collections::HashSet;

use serde_json::Value;
use zeroshot_ledger::{Decision, Fact, RecordedFact, history};
use zeroshot_protocol::ending::Ending;
use zeroshot_protocol::report::{CheckReport, RunReport};
use zeroshot_protocol::text::{Name, truncate};

use super::ResumeState;
use super::rejection::diagnostic_text;
use super::resume_state::InheritedResult;
use crate::check::Admitted;

const MAX_MESSAGE_BYTES: usize = 8 << 10;
const MAX_CHECKS: usize = 256;

pub fn report(admitted: &Admitted, inherited: ResumeState, history: &[RecordedFact]) -> RunReport {
    let input = admitted.input();
    let mut report = RunReport {
        task: input["task"].as_str().or(input.as_str()).map(Into::into),
        additions: inherited.task.additions,
        summary: inherited.task.summary,
        checks: inherited
            .results
            .iter()
            .filter_map(inherited_check)
            .collect(),
    };
    let mut tree = inherited.workspace_state.map(|state| state.tree);
    let visits = history::executions(history);
    for RecordedFact {
        fact, decisions, ..
    } in history
    {
        let mut person = None;
        let mut snapshot = None;
        match fact {
            Fact::Prepared(prepared) => snapshot = prepared.snapshot.as_ref(),
            Fact::TurnEnded { report: turn, .. } => {
                snapshot = turn.snapshot.as_ref();
                report.summary = turn.summary.clone().or(report.summary);
            }
            Fact::VerdictGiven { person: name, .. } => person = Some(name),
            _ => {}
        }
        tree = snapshot.map(|snapshot| snapshot.tree.clone()).or(tree);
        for decision in decisions {
            match decision {
                Decision::AddToTask { addition } => report.additions.push(addition.clone()),
                Decision::FinishExecution {
                    execution,
                    node,
                    ending: ending @ (Ending::Ok { .. } | Ending::Failed(_)),
                } => {
                    let index = visits.binary_search_by_key(execution, |visit| visit.execution);
                    let item = index.map_or(&[][..], |index| &visits[index].item);
                    report.checks.push(CheckReport {
                        execution: Some(*execution),
                        person: person.take().cloned(),
                        ..check(node, item, ending)
                    });
                }
                _ => {}
            }
        }
    }
    keep_latest_verdicts(&mut report.checks, admitted);
    for check in &mut report.checks {
        check.is_outdated = check.tree.is_some() && check.tree != tree;
    }
    report
}

fn keep_latest_verdicts(checks: &mut Vec<CheckReport>, admitted: &Admitted) {
    let verifiers = admitted.graph().executables().filter(|node| {
        let has_signals = node.signals.as_ref().is_some_and(|all| !all.is_empty());
        has_signals && !node.worker.is_recheck()
    });
    let verifiers = HashSet::<&Name>::from_iter(verifiers.map(|node| &node.name));
    let mut seen = HashSet::new();
    checks.reverse();
    checks.retain(|check| {
        verifiers.contains(&check.node) && seen.insert((check.node.clone(), check.item.clone()))
    });
    checks.truncate(MAX_CHECKS);
    checks.reverse();
}

fn inherited_check(inherited: &InheritedResult) -> Option<CheckReport> {
    let verdict = inherited.verdict.as_ref()?;
    let answer = inherited.result.as_ref().unwrap_or(&Value::Null);
    let ending = Ending::Ok {
        signals: verdict.signals.clone(),
        diagnostic: answer["diagnostic"].clone(),
        tree: Some(verdict.tree.clone()),
        waivers: verdict.reviewer.waivers.clone(),
    };
    Some(CheckReport {
        person: verdict.reviewer.person.clone(),
        ..check(&verdict.node, &verdict.item, &ending)
    })
}

fn check(node: &Name, item: &[usize], ending: &Ending) -> CheckReport {
    let (message, tree, waivers) = match ending {
        Ending::Ok {
            diagnostic,
            tree,
            waivers,
            ..
        } => (diagnostic_text(diagnostic), tree.clone(), waivers.clone()),
        Ending::Failed(failure) => (failure.message.clone(), None, Vec::new()),
        Ending::Asked | Ending::Lost | Ending::Cancelled => Default::default(),
    };
    CheckReport {
        node: node.clone(),
        item: item.into(),
        execution: None,
        standing: ending.standing(),
        labels: ending.labels().into_iter().map(Into::into).collect(),
        message: truncate(message, MAX_MESSAGE_BYTES),
        tree,
        is_outdated: false,
        person: None,
        waivers,
    }
}
