//! Passes what a test gate has found to the reviewers that follow it, and holds them to their
//! waivers.
//!
//! The gate accepts work that fails some of the base's tests, if a reviewer follows. That reviewer's
//! approval then counts only if it waives each of those tests.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;
use zeroshot_protocol::approval::{ACCEPTED, REJECTED, VERDICT, Verdict};
use zeroshot_protocol::graph::{Executable, Node};
use zeroshot_protocol::plan::{Binding, RuntimePlan};
use zeroshot_protocol::test_gate::{TestName, TestRecord, Waiver};
use zeroshot_protocol::text::Name;

use super::Run;
use super::execution::Execution;
use super::node_instance::NodeInstance;

const UNWAIVED: &str = "The reviewer has not waived these tests of the base, so make them pass as \
    they were. If the task does change what they check, make that plain in the change.";

/// Returns, for each test gate, the reviewers that come after it.
pub(super) fn reviewers_of_gates(root: &Node, plan: &RuntimePlan) -> HashMap<Name, BTreeSet<Name>> {
    let is_gate =
        |node: &&Executable| matches!(plan.nodes.get(&node.name), Some(Binding::Tests(_)));
    let mut reviewers: HashMap<Name, BTreeSet<Name>> = HashMap::new();
    if !plan.has_test_gate() {
        return reviewers;
    }
    for sequence in root.walk().filter(|node| matches!(node, Node::Seq(_))) {
        let mut later = BTreeSet::new();
        for child in sequence.children().into_iter().rev() {
            let nodes = || child.walk().filter_map(Node::executable);
            for gate in nodes().filter(is_gate) {
                let of_gate = reviewers.entry(gate.name.clone()).or_default();
                of_gate.extend(later.iter().cloned());
            }
            let own = nodes().filter(|node| can_waive(node, plan));
            later.extend(own.map(|node| node.name.clone()));
        }
    }
    reviewers
}

/// Only an independent agent whose approval can be turned into a rejection may waive a test.
fn can_waive(node: &Executable, plan: &RuntimePlan) -> bool {
    let verdict = node
        .signals
        .as_ref()
        .and_then(|signals| signals.get(VERDICT));
    let is_agent = plan
        .nodes
        .get(&node.name)
        .and_then(Binding::agent)
        .is_some();
    is_agent
        && !plan.is_writer(node)
        && !node.worker.is_recheck()
        && verdict.is_some_and(|labels| labels.contains(ACCEPTED) && labels.contains(REJECTED))
}

impl Run {
    /// Returns what the test gates before `reviewer` have found in the work that they accepted.
    pub(super) fn test_records_for(&self, reviewer: &NodeInstance) -> Vec<TestRecord> {
        let gates = self.accepting_test_gates();
        let followed =
            gates.filter(|(gate, _)| self.follows(gate, &reviewer.node, &reviewer.map_indices));
        followed.map(|(_, record)| record.clone()).collect()
    }

    /// Turns an approval that leaves a test unwaived into a rejection. The execution keeps only the
    /// waivers that have an effect.
    pub(super) fn apply_waivers(execution: &mut Execution, answer: &mut Value) {
        let records = &execution.turn.test_records;
        let waivers = &mut execution.reviewer_info.waivers;
        let needed = || records.iter().flat_map(|record| &record.needs_waiver);
        let is_approval = answer["signals"][VERDICT] == ACCEPTED;
        if is_approval && needed().all(|test| is_waived(test, waivers)) {
            return waivers.retain(|waiver| needed().any(|test| waiver.covers(test)));
        }
        waivers.clear();
        if !is_approval {
            return;
        }
        answer["signals"][VERDICT] = REJECTED.into();
        if let Some(message @ Value::String(_)) = answer.pointer_mut("/diagnostic/message") {
            let details = records.iter().map(|record| record.for_reviewers.as_str());
            *message = Vec::from_iter([UNWAIVED].into_iter().chain(details))
                .join("\n\n")
                .into();
        }
    }

    /// Returns false if the verdict is a test gate's, and no reviewer has given the waivers that it
    /// needs.
    pub(super) fn has_needed_waivers(&self, gate: &Verdict) -> bool {
        let Some(record) = &gate.reviewer.tests else {
            return true;
        };
        let waives_all = |review: &Verdict| {
            let mut needed = record.needs_waiver.iter();
            needed.all(|test| is_waived(test, &review.reviewer.waivers))
        };
        record.needs_waiver.is_empty() || self.reviews_after(gate).any(waives_all)
    }

    /// Returns a failure message if the run's route has passed by all reviewers of a test gate that
    /// needs waivers.
    pub(super) fn unreviewed_tests(&self) -> Option<String> {
        let (gate, record) = self.accepting_test_gates().find(|(gate, record)| {
            !record.needs_waiver.is_empty() && self.reviews_after(gate).next().is_none()
        })?;
        Some(format!(
            "`{}` needs a waiver for {}, and no reviewer has judged the work since; put a `review` \
             on every route after it",
            gate.node, record.needs_waiver[0].test
        ))
    }

    fn accepting_test_gates(&self) -> impl Iterator<Item = (&Verdict, &TestRecord)> {
        let verdicts = self.verdicts.values();
        let with_records =
            verdicts.filter_map(|gate| Some((gate, gate.reviewer.tests.as_deref()?)));
        with_records.filter(|(gate, _)| gate.signals[VERDICT] == ACCEPTED)
    }

    /// A review of an earlier round is about another tree than the gate's or the latest.
    fn reviews_after<'a>(&'a self, gate: &'a Verdict) -> impl Iterator<Item = &'a Verdict> {
        let latest = self.workspace_state.as_ref().map(|state| &state.tree);
        self.verdicts.values().filter(move |review| {
            self.follows(gate, &review.node, &review.item)
                && (review.tree == gate.tree || Some(&review.tree) == latest)
        })
    }

    fn follows(&self, gate: &Verdict, reviewer: &Name, item: &[usize]) -> bool {
        let config = self.node_configs.get(&gate.node);
        config.is_some_and(|config| config.later_reviewers.contains(reviewer))
            && (item.starts_with(&gate.item) || gate.item.starts_with(item))
    }
}

fn is_waived(test: &TestName, waivers: &[Waiver]) -> bool {
    waivers.iter().any(|waiver| waiver.covers(test))
}
