//! Collects the settings of each step and verifier from the graph and the plan.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use zeroshot_protocol::approval::{ACCEPTED, REJECTED, deciding_signals};
use zeroshot_protocol::graph::{Channel, Executable, Labels, Node, Type};
use zeroshot_protocol::inbox::Approvers;
use zeroshot_protocol::plan::{Binding, SessionScope};
use zeroshot_protocol::text::Name;

use super::waivers::reviewers_of_gates;
use crate::check::{Admitted, contracts};

/// How the engine treats a node. In the graph, a recheck and a delivery are verifiers too.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Step,
    Verifier,
    Recheck,
    Delivery,
}

/// What a verifier's answer means for the work, from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum VerdictKind {
    Accepted,
    /// The verifier has only labels that the graph defines, so any of them may mean a rejection.
    Custom,
    Rejected,
}

pub(super) struct NodeConfig {
    pub role: Role,
    pub answer_type: Type,
    signals: BTreeMap<Name, Labels>,
    /// Whether the node's edits stay in the run's workspace.
    pub is_writer: bool,
    pub max_attempts: u64,
    pub timeout: Option<Duration>,
    /// The session scope of the node's agent, or `None` if the node is not an agent.
    pub session_scope: Option<SessionScope>,
    /// The names that logs show for the node's own agent, at index 0, and for its fallbacks.
    pub agent_labels: Vec<String>,
    /// Whether the node's answer may include reproduction commands.
    pub can_reproduce: bool,
    /// For a recheck, the nodes whose commands it runs.
    pub recheck_scope: Arc<HashSet<Name>>,
    /// For a test gate, the reviewers that may waive its tests.
    pub later_reviewers: BTreeSet<Name>,
    /// For an `approve` step, what the person is asked, and who may decide.
    pub approval: Option<(String, Approvers)>,
    /// Each field of the node's input, with the field of the state that it is read from.
    pub input_sources: Vec<(Name, Name)>,
    /// The fields of the state that the node writes.
    pub written_fields: Vec<Name>,
    /// Whether the graph passes the node's diagnostic on.
    pub gives_feedback: bool,
    /// The signal label that means the node accepts the work.
    accepting_label: String,
}

impl NodeConfig {
    pub fn for_all_nodes(admitted: &Admitted) -> HashMap<Name, Arc<Self>> {
        let graph = admitted.graph();
        let plan = admitted.plan();
        let approval_labels: HashMap<_, _> = plan
            .require_approval
            .iter()
            .flat_map(|approval| approval.verifiers())
            .collect();
        let mut recheck_scopes = recheck_scopes(&graph.root);
        let mut later_reviewers = reviewers_of_gates(&graph.root, plan);

        let mut configs = HashMap::new();
        for node in graph.executables() {
            let role = Role::from_node(node);
            // The released client binds an agent to a recheck too. That binding is not used.
            let binding = plan.nodes.get(&node.name).filter(|_| role != Role::Recheck);
            let agent = binding.and_then(Binding::agent);
            let agent_choices = agent.into_iter().flat_map(|agent| plan.choices(agent));
            let accepting_label = match node.worker.delivery() {
                Some(delivery) => contracts::delivery_labels(delivery)[0],
                None => approval_labels.get(&node.name).unwrap_or(&ACCEPTED),
            };
            let approval = match binding {
                Some(Binding::Request(approvers)) => {
                    let prompt = node.instructions.as_ref().map(ToString::to_string);
                    Some((prompt.unwrap_or_default(), approvers.clone()))
                }
                _ => None,
            };
            let reads = node.input_bindings.iter();
            let writes = || node.write_bindings.iter();
            let config = Self {
                approval,
                input_sources: reads
                    .filter_map(|read| {
                        Some((
                            read.target.first()?.clone(),
                            read.value.path.first()?.clone(),
                        ))
                    })
                    .collect(),
                written_fields: writes()
                    .filter_map(|write| write.target.first().cloned())
                    .collect(),
                gives_feedback: writes().any(|write| write.value.channel == Channel::Diagnostic),
                role,
                answer_type: node.answer_type(),
                signals: node.signals.clone().unwrap_or_default(),
                is_writer: plan.is_writer(node),
                max_attempts: node.attempts.get(),
                timeout: node
                    .timeout_ms
                    .map(|milliseconds| Duration::from_millis(milliseconds.get())),
                session_scope: agent.map(|agent| agent.session_scope),
                agent_labels: agent_choices.map(|choice| choice.to_string()).collect(),
                can_reproduce: node.can_reproduce(),
                recheck_scope: recheck_scopes.remove(&node.name).unwrap_or_default(),
                later_reviewers: later_reviewers.remove(&node.name).unwrap_or_default(),
                accepting_label: accepting_label.into(),
            };
            configs.insert(node.name.clone(), Arc::new(config));
        }
        configs
    }

    pub fn is_agent(&self) -> bool {
        self.session_scope.is_some()
    }

    /// Returns true for an agent whose job is to change the files.
    pub fn is_worker(&self) -> bool {
        self.is_agent() && self.role == Role::Step
    }

    pub fn can_reject(&self) -> bool {
        deciding_signals(&self.signals, REJECTED).next().is_some()
    }

    /// Classifies a verifier's answer by its accepting label, or else by the label `rejected`.
    pub fn verdict_kind(&self, answer: &Value) -> VerdictKind {
        let is_accepted = self.has_label(&answer["signals"], &self.accepting_label);
        let is_rejected = self.has_label(&answer["signals"], REJECTED);
        match (is_accepted, is_rejected) {
            (Some(true), _) | (None, Some(false)) => VerdictKind::Accepted,
            (Some(false), _) | (None, Some(true)) => VerdictKind::Rejected,
            (None, None) => VerdictKind::Custom,
        }
    }

    /// Returns whether all the `signals` of an answer that decide about `label` are set to it.
    /// Returns `None` if none of the node's signals declares that label.
    pub fn has_label(&self, signals: &Value, label: &str) -> Option<bool> {
        deciding_signals(&self.signals, label)
            .map(|(_, (signal, _))| signals[signal.as_str()] == label)
            .reduce(|all, next| all && next)
    }
}

impl Role {
    fn from_node(node: &Executable) -> Self {
        if node.worker.delivery().is_some() {
            Self::Delivery
        } else if node.worker.is_recheck() {
            Self::Recheck
        } else if node.is_verifier() {
            Self::Verifier
        } else {
            Self::Step
        }
    }
}

/// Returns, for each recheck, the nodes of the nearest enclosing loop. For a recheck that is in no
/// loop, it returns the nodes of the whole graph.
fn recheck_scopes(root: &Node) -> HashMap<Name, Arc<HashSet<Name>>> {
    let mut scopes = HashMap::new();
    // Outer loops come first, so the scope of an inner loop replaces theirs.
    let loops = root.walk().filter(|node| matches!(node, Node::Loop(_)));
    for group in std::iter::once(root).chain(loops) {
        let nodes = || group.walk().filter_map(Node::executable);
        if !nodes().any(|node| node.worker.is_recheck()) {
            continue;
        }
        let scope = Arc::new(nodes().map(|node| node.name.clone()).collect());
        for recheck in nodes().filter(|node| node.worker.is_recheck()) {
            scopes.insert(recheck.name.clone(), Arc::clone(&scope));
        }
    }
    scopes
}
