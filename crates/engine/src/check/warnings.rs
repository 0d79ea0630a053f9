//! Finds what is valid in a graph, but almost surely not what its author meant.

use std::collections::{BTreeSet, HashMap, HashSet};

use zeroshot_protocol::approval::REJECTED;
use zeroshot_protocol::graph::{Channel, ControlSource, DataSource, Guard, Join, Node, Path};
use zeroshot_protocol::plan::RuntimePlan;
use zeroshot_protocol::text::Name;

use super::controls::{ControlKind, ERROR_LABELS, ResolvedControl};
use super::error::{CheckAborted, CheckResult, ValidationError};
use super::flow::Flow;
use super::formula::{FALSE, Formula};
use super::guard_formula::{self, GuardPosition};
use super::tree::{NodeId, Tree};
use super::writes::{Write, Writes};
use super::{missed_case, types};

const MAX_WARNINGS: usize = 20;
/// The work budget for warnings, which is a fifth of the budget for errors.
const MAX_WORK_UNITS: usize = 4_000_000;

/// Returns the warnings, in document order. The graph must have no errors.
pub fn find(flow: &Flow, writes: &Writes, plan: &RuntimePlan) -> Vec<ValidationError> {
    flow.budget().limit_to(MAX_WORK_UNITS);
    let mut finder = WarningFinder {
        flow,
        tested: TestedControls::collect(flow.tree),
        warnings: Vec::new(),
    };
    // Reaching a limit is not an error here. The warnings that were found so far are returned.
    let _ = finder.find_all(writes, plan);
    finder.warnings.sort_by_key(|(id, _)| *id);
    finder
        .warnings
        .into_iter()
        .map(|(_, warning)| warning)
        .collect()
}

struct WarningFinder<'a> {
    flow: &'a Flow<'a>,
    tested: TestedControls<'a>,
    warnings: Vec<(NodeId, ValidationError)>,
}

/// The controls that the graph's guards and bindings use.
#[derive(Default)]
struct TestedControls<'a> {
    /// The signals that are used, each as a node and a signal name.
    signals: HashSet<(&'a Name, &'a Name)>,
    /// The error labels that are tested for each node.
    errors: HashMap<&'a Name, BTreeSet<&'a str>>,
    groups: HashSet<&'a Name>,
    /// The nodes whose approvals are counted in a vote. A vote is meant to tolerate some failures.
    voters: HashSet<&'a Name>,
}

impl<'a> TestedControls<'a> {
    fn collect(tree: &Tree<'a>) -> Self {
        let mut tested = Self::default();
        for guard in tree.ids().flat_map(|id| tree.guards(id)) {
            let Some((controls, labels)) = guard_formula::tested_controls(guard) else {
                continue;
            };
            let is_vote = !matches!(guard, Guard::In { .. }) && !labels.contains(REJECTED);
            for control in controls {
                match (control.source, &control.field) {
                    (ControlSource::Signal, Some(signal)) => {
                        tested.signals.insert((&control.name, signal));
                    }
                    (ControlSource::Group, _) => {
                        tested.groups.insert(&control.name);
                    }
                    _ => {
                        let errors = tested.errors.entry(&control.name).or_default();
                        errors.extend(labels.iter().map(Name::as_str));
                    }
                }
                if is_vote && control.source == ControlSource::Signal {
                    tested.voters.insert(&control.name);
                }
            }
        }
        for binding in tree
            .executables()
            .flat_map(|(_, node)| &node.write_bindings)
        {
            let source = &binding.value;
            if source.channel == Channel::Signal {
                tested.signals.insert((&source.node, &source.path[0]));
            }
        }
        tested
    }
}

impl WarningFinder<'_> {
    fn find_all(&mut self, writes: &Writes, plan: &RuntimePlan) -> CheckResult {
        self.find_unapproved_delivery(plan)?;
        self.find_unread_verdicts()?;
        self.find_dropped_writes(writes)?;
        self.find_silent_failures()
    }

    fn warn(&mut self, id: NodeId, code: &'static str, message: String) -> CheckResult {
        let node = Some(self.flow.tree.name(id).clone());
        self.warnings.push((
            id,
            ValidationError {
                code,
                node,
                message,
            },
        ));
        if self.warnings.len() == MAX_WARNINGS {
            return Err(CheckAborted::TooManyErrors);
        }
        Ok(())
    }

    fn find_unapproved_delivery(&mut self, plan: &RuntimePlan) -> CheckResult {
        let mut executables = self.flow.tree.executables();
        if plan.require_approval.is_none()
            && let Some((id, _)) = executables.find(|(_, node)| node.worker.delivers_files())
        {
            let message = "it can deliver files that no verifier has accepted; before it, have the \
                           whole work judged by a verifier whose workspace is not `shared`, and \
                           name that in `requireApproval`";
            self.warn(id, "unapproved-delivery", message.into())?;
        }
        Ok(())
    }

    fn find_unread_verdicts(&mut self) -> CheckResult {
        for (id, node) in self.flow.tree.executables() {
            for (signal, labels) in node.signals.iter().flatten() {
                if labels.len() > 1 && !self.tested.signals.contains(&(&node.name, signal)) {
                    let message = format!(
                        "nothing reads its `{signal}`, so the run goes the same way whatever it \
                         says; test it in a guard"
                    );
                    self.warn(id, "unread-verdict", message)?;
                }
            }
        }
        Ok(())
    }

    /// Finds writes that a group does not promote, although only nodes outside it read that path.
    fn find_dropped_writes(&mut self, writes: &Writes) -> CheckResult {
        let tree = self.flow.tree;
        let readers_by_field = state_readers(tree);
        for (writer, _) in tree.executables() {
            for write in writes.of(writer) {
                let promotes_write = |group: NodeId| {
                    let mut paths = tree.promoted_paths(group).iter();
                    paths.any(|path| types::paths_overlap(path, write.path))
                };
                if let Some(group) = tree.ancestors(writer).find(|&group| !promotes_write(group))
                    && let Some(readers) = readers_by_field.get(&write.path[0])
                    && let Some(reader) = self.find_missed_reader(write, group, readers)?
                {
                    let message = format!(
                        "its write to `{}` ends with `{}`, so `{}` never sees it; add it to that \
                         group's `promotedStatePaths`",
                        write.path.join("."),
                        tree.name(group),
                        tree.name(reader)
                    );
                    self.warn(writer, "dropped-write", message)?;
                }
            }
        }
        Ok(())
    }

    /// Returns a node that reads the written path after the write, but cannot see it because
    /// `group` drops it. Returns `None` if any reader does see the write.
    fn find_missed_reader(
        &self,
        write: &Write,
        group: NodeId,
        readers: &[(NodeId, &Path)],
    ) -> CheckResult<Option<NodeId>> {
        let tree = self.flow.tree;
        let writer = write.writer;
        let loops: Vec<_> = tree
            .ancestors(writer)
            .filter(|&id| matches!(tree.node(id), Node::Loop(_)))
            .collect();
        let mut missed_reader = None;
        // Start after the writer, because that is where its reader usually is.
        let (earlier, later) =
            readers.split_at(readers.partition_point(|(reader, _)| *reader <= writer));
        for &(reader, path) in later.iter().chain(earlier) {
            self.flow.budget().spend(1 + loops.len())?;
            let shared_loop = loops.iter().copied().find(|&id| tree.contains(id, reader));
            let is_later = runs_after(tree, writer, reader);
            if !types::paths_overlap(path, write.path) || (!is_later && shared_loop.is_none()) {
                continue;
            }
            let sees_previous_iteration = shared_loop.is_some_and(|id| tree.contains(group, id));
            if tree.contains(group, reader) && (is_later || sees_previous_iteration) {
                return Ok(None);
            }
            missed_reader.get_or_insert(reader);
        }
        Ok(missed_reader)
    }

    /// Finds errors and exhausted loops that no guard tests, and after which the run can succeed.
    fn find_silent_failures(&mut self) -> CheckResult {
        let tree = self.flow.tree;
        // A `succeed` inside a par ends only its own branch.
        let is_in_par = |id| {
            tree.ancestors(id)
                .any(|group| matches!(tree.node(group), Node::Par(_)))
        };
        let succeed_nodes: Vec<_> = tree
            .ids()
            .filter(|&id| matches!(tree.node(id), Node::Succeed(_)) && !is_in_par(id))
            .collect();
        for id in tree.ids() {
            match tree.node(id) {
                Node::Step(_) | Node::Verifier(_) => self.find_silent_error(id, &succeed_nodes)?,
                Node::Loop(loop_node) if !self.tested.groups.contains(&loop_node.name) => {
                    if let Some(until) = &loop_node.until {
                        self.find_silent_exhaustion(id, until, &succeed_nodes)?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn find_silent_error(&mut self, id: NodeId, succeed_nodes: &[NodeId]) -> CheckResult {
        let tree = self.flow.tree;
        let name = tree.name(id);
        if self.tested.voters.contains(name) || is_in_race(tree, id) {
            return Ok(());
        }
        let tested_labels = self.tested.errors.get(name);
        let is_untested = |label: &&str| tested_labels.is_none_or(|tested| !tested.contains(label));
        let Some(label) = ERROR_LABELS.into_iter().rfind(is_untested) else {
            return Ok(());
        };
        let error = ResolvedControl::error_of(id);
        let has_error = self
            .flow
            .outcomes
            .has_label(&error, &error.mask_for(label))?;
        if let Some(succeed) = self.find_success_after(id, has_error, succeed_nodes)? {
            let message = format!(
                "when it {}, the run can still succeed, at `{}`; test its error in a choice",
                missed_case::verb_phrase(ControlKind::Error, label),
                tree.name(succeed)
            );
            self.warn(id, "silent-error", message)?;
        }
        Ok(())
    }

    fn find_silent_exhaustion(
        &mut self,
        id: NodeId,
        until: &Guard,
        succeed_nodes: &[NodeId],
    ) -> CheckResult {
        let flow = self.flow;
        let converges =
            guard_formula::translate(flow, until, GuardPosition::After(flow.tree.body(id)))?;
        let is_exhausted = flow.formulas().not(converges)?;
        if let Some(succeed) = self.find_success_after(id, is_exhausted, succeed_nodes)? {
            let message = format!(
                "when its iterations run out, the run can still succeed, at `{}`; test \
                 `terminated` in a choice",
                flow.tree.name(succeed)
            );
            self.warn(id, "silent-exhaustion", message)?;
        }
        Ok(())
    }

    /// Returns the last of the `succeed_nodes` that the run can reach after `event` has happened at
    /// the node `id`.
    fn find_success_after(
        &self,
        id: NodeId,
        event: Formula,
        succeed_nodes: &[NodeId],
    ) -> CheckResult<Option<NodeId>> {
        let flow = self.flow;
        let tree = flow.tree;
        let formulas = flow.formulas();
        let mut condition = formulas.and(flow.of(id).starts, event)?;
        for (map, _) in tree.enclosing_maps(id) {
            condition = formulas.and(condition, flow.of(tree.body(map)).continues)?;
        }
        let end = tree.subtree(id).end;
        for &succeed in succeed_nodes.iter().rev().take_while(|&&node| node >= end) {
            if formulas.and(condition, flow.of(succeed).starts)? != FALSE {
                return Ok(Some(succeed));
            }
        }
        Ok(None)
    }
}

/// Returns the nodes that read the state and the paths that they read, in document order, grouped
/// by the first name of the path.
fn state_readers<'a>(tree: &Tree<'a>) -> HashMap<&'a Name, Vec<(NodeId, &'a Path)>> {
    let mut readers = HashMap::<_, Vec<_>>::new();
    for id in tree.ids() {
        let selectors: Vec<_> = match tree.node(id) {
            Node::Step(node) | Node::Verifier(node) => node
                .input_bindings
                .iter()
                .map(|binding| &binding.value)
                .collect(),
            Node::Succeed(node) => node.bindings.iter().map(|binding| &binding.value).collect(),
            Node::Map(map) => vec![&map.over],
            _ => Vec::new(),
        };
        for selector in selectors {
            if selector.source == DataSource::State {
                let path = &selector.path;
                readers.entry(&path[0]).or_default().push((id, path));
            }
        }
    }
    readers
}

/// Returns whether `later` runs after `node`, as opposed to concurrently or in another arm.
fn runs_after(tree: &Tree, node: NodeId, later: NodeId) -> bool {
    let common_group = tree
        .ancestors(node)
        .find(|&group| tree.contains(group, later));
    later > node && common_group.is_some_and(|group| matches!(tree.node(group), Node::Seq(_)))
}

/// Returns whether the node is inside a par with a `first` join, which tolerates failed branches.
fn is_in_race(tree: &Tree, id: NodeId) -> bool {
    tree.ancestors(id).any(|group| match tree.node(group) {
        Node::Par(par) => matches!(par.join, Join::First { .. }),
        _ => false,
    })
}
