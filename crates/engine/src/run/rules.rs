//! What the graph and the plan say about carrying out each node.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use zeroshot_protocol::approval::{ACCEPTED, REJECTED};
use zeroshot_protocol::graph::{Executable, Labels, Node, Type};
use zeroshot_protocol::plan::{Binding, SessionScope};
use zeroshot_protocol::text::Name;

use super::objections::Stance;
use super::verdicts::gives;
use crate::check::{Admitted, contracts};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Step,
    Verifier,
    Recheck,
    Delivery,
}

pub(super) struct Rules {
    pub role: Role,
    pub answer: Type,
    pub signals: BTreeMap<Name, Labels>,
    /// Whether what it writes stays in the run's workspace.
    pub writes: bool,
    pub attempts: u64,
    pub timeout: Option<Duration>,
    /// `None` unless the node is an agent.
    pub session: Option<SessionScope>,
    /// Its own and its fallbacks, in words.
    pub agents: Vec<String>,
    pub may_give_commands: bool,
    /// For a recheck: the nodes of the nearest loop around it, or of the graph.
    pub rechecks: Arc<HashSet<Name>>,
    accepts_with: String,
}

impl Rules {
    pub fn of_all(admitted: &Admitted) -> HashMap<Name, Arc<Self>> {
        let (graph, plan) = (admitted.graph(), admitted.plan());
        let approvers = plan
            .require_approval
            .iter()
            .flat_map(|approval| approval.verifiers());
        let (labels, mut rechecks): (HashMap<_, _>, _) =
            (approvers.collect(), rechecks(&graph.root));
        let rules = graph.executables().map(|node| {
            let role = Role::of(node);
            let agent = plan
                .nodes
                .get(&node.name)
                .and_then(Binding::agent)
                .filter(|_| role != Role::Recheck);
            let rules = Self {
                role,
                answer: node.answer_type(),
                signals: node.signals.clone().unwrap_or_default(),
                writes: plan.is_writer(node),
                attempts: node.attempts.get(),
                timeout: node
                    .timeout_ms
                    .map(|count| Duration::from_millis(count.get())),
                session: agent.map(|agent| agent.session_scope),
                agents: agent
                    .into_iter()
                    .flat_map(|agent| plan.choices(agent))
                    .map(|choice| choice.to_string())
                    .collect(),
                may_give_commands: node.may_give_commands(),
                rechecks: rechecks.remove(&node.name).unwrap_or_default(),
                accepts_with: match node.worker.delivery() {
                    Some(delivery) => contracts::labels_of(delivery)[0],
                    None => labels.get(&node.name).unwrap_or(&ACCEPTED),
                }
                .into(),
            };
            (node.name.clone(), Arc::new(rules))
        });
        rules.collect()
    }

    pub fn stance(&self, answer: &Value) -> Stance {
        let gives = |label| gives(&self.signals, &answer["signals"], label);
        match (gives(&self.accepts_with), gives(REJECTED)) {
            (Some(true), _) | (None, Some(false)) => Stance::Accepts,
            (Some(false), _) | (None, Some(true)) => Stance::Rejects,
            (None, None) => Stance::Unclear,
        }
    }
}

impl Role {
    fn of(node: &Executable) -> Self {
        match node {
            _ if node.worker.delivery().is_some() => Self::Delivery,
            _ if node.worker.is_recheck() => Self::Recheck,
            _ if node.is_verifier() => Self::Verifier,
            _ => Self::Step,
        }
    }
}

fn rechecks(root: &Node) -> HashMap<Name, Arc<HashSet<Name>>> {
    let mut rechecks = HashMap::new();
    // The outer ones come first, and the inner ones replace them.
    let loops = root.walk().filter(|node| matches!(node, Node::Loop(_)));
    for group in std::iter::once(root).chain(loops) {
        let nodes = || group.walk().filter_map(Node::executable);
        let mut names = None;
        for recheck in nodes().filter(|node| node.worker.is_recheck()) {
            let all = || Arc::new(nodes().map(|node| node.name.clone()).collect());
            rechecks.insert(
                recheck.name.clone(),
                Arc::clone(names.get_or_insert_with(all)),
            );
        }
    }
    rechecks
}
