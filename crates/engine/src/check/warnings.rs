//! What is legal, and almost surely not what the author meant.

use std::collections::{BTreeSet, HashMap, HashSet};

use zeroshot_protocol::graph::{Channel, ControlSource, DataSource, Guard, Join, Node, Path};
use zeroshot_protocol::plan::RuntimePlan;
use zeroshot_protocol::text::Name;

use super::Fault;
use super::controls::{ERRORS, Kind, Selected};
use super::flow::Flow;
use super::formula::{FALSE, Formula};
use super::guards::{self, Moment};
use super::report::{Checked, Halt};
use super::tree::{Id, Tree};
use super::writes::Writes;
use super::{missed_case, types};

const MAX_WARNINGS: usize = 20;
/// A fifth of what the faults may take. Past it, the remaining warnings are not looked for.
const UNITS: usize = 4_000_000;

pub fn find(flow: &Flow, writes: &Writes, plan: &RuntimePlan) -> Vec<Fault> {
    flow.outcomes.budget.lower_to(UNITS);
    let mut finder = Finder {
        flow,
        tested: Tested::in_graph(flow.tree),
        found: Vec::new(),
    };
    let _ = finder
        .unapproved_delivery(plan)
        .and_then(|()| finder.unread_verdicts())
        .and_then(|()| finder.dropped_writes(writes))
        .and_then(|()| finder.silent_failures());
    finder.found.sort_by_key(|(id, _)| *id);
    finder
        .found
        .into_iter()
        .map(|(_, warning)| warning)
        .collect()
}

struct Finder<'a> {
    flow: &'a Flow<'a>,
    tested: Tested<'a>,
    found: Vec<(Id, Fault)>,
}

/// What the graph's guards and bindings ask about.
#[derive(Default)]
struct Tested<'a> {
    signals: HashSet<(&'a Name, &'a Name)>,
    errors: HashMap<&'a Name, BTreeSet<&'a str>>,
    groups: HashSet<&'a Name>,
    /// Nodes in a vote, which is there to bear some failures.
    counted: HashSet<&'a Name>,
}

impl<'a> Tested<'a> {
    fn in_graph(tree: &Tree<'a>) -> Self {
        let mut tested = Self::default();
        for guard in tree.ids().flat_map(|id| tree.guards(id)) {
            let Some((controls, labels)) = guards::tested(guard) else {
                continue;
            };
            for control in controls {
                match (control.source, &control.field) {
                    (ControlSource::Signal, Some(signal)) => {
                        tested.signals.insert((&control.name, signal));
                    }
                    (ControlSource::Group, _) => _ = tested.groups.insert(&control.name),
                    _ => tested
                        .errors
                        .entry(&control.name)
                        .or_default()
                        .extend(labels.iter().map(Name::as_str)),
                }
                if !matches!(guard, Guard::In { .. })
                    && !labels.contains("rejected")
                    && control.source == ControlSource::Signal
                {
                    tested.counted.insert(&control.name);
                }
            }
        }
        let bound = tree
            .executables()
            .flat_map(|(_, node)| &node.write_bindings)
            .map(|binding| &binding.value);
        tested.signals.extend(
            bound
                .filter(|value| value.channel == Channel::Signal)
                .map(|value| (&value.node, &value.path[0])),
        );
        tested
    }
}

impl Finder<'_> {
    fn warn(&mut self, id: Id, code: &'static str, message: String) -> Checked {
        self.found.push((
            id,
            Fault {
                code,
                node: Some(self.flow.tree.name(id).clone()),
                message,
            },
        ));
        if self.found.len() < MAX_WARNINGS {
            Ok(())
        } else {
            Err(Halt::TooManyFaults)
        }
    }

    fn unapproved_delivery(&mut self, plan: &RuntimePlan) -> Checked {
        let delivery = self
            .flow
            .tree
            .executables()
            .find(|(_, node)| node.worker.delivers_files());
        let Some((delivery, _)) = delivery.filter(|_| plan.require_approval.is_none()) else {
            return Ok(());
        };
        let message = "nothing holds it to a tree that was accepted; before it, have the whole work \
                       judged by a verifier whose workspace is not `shared`, and name that in `requireApproval`";
        self.warn(delivery, "unapproved-delivery", message.into())
    }

    fn unread_verdicts(&mut self) -> Checked {
        for (id, node) in self.flow.tree.executables() {
            for (signal, labels) in node.signals.iter().flatten() {
                if labels.len() > 1 && !self.tested.signals.contains(&(&node.name, signal)) {
                    let message = format!(
                        "nothing reads its `{signal}`, so the run goes the same way whatever it says; test it in a guard"
                    );
                    self.warn(id, "unread-verdict", message)?;
                }
            }
        }
        Ok(())
    }

    /// A write that ends with a group, although only nodes that it cannot reach read that path.
    fn dropped_writes(&mut self, writes: &Writes) -> Checked {
        let (tree, budget) = (self.flow.tree, self.flow.outcomes.budget);
        let readers = readers(tree);
        for (writer, _) in tree.executables() {
            for write in writes.of(writer) {
                let readers = readers.get(&write.path[0]).map_or(&[][..], Vec::as_slice);
                let is_kept = |&group: &Id| {
                    tree.promoted(group)
                        .iter()
                        .any(|path| types::overlap(path, write.path))
                };
                let Some(group) = tree.ancestors(writer).find(|group| !is_kept(group)) else {
                    continue;
                };
                let loops: Vec<_> = tree
                    .ancestors(writer)
                    .filter(|&id| matches!(tree.node(id), Node::Loop(_)))
                    .collect();
                let (mut is_heard, mut deaf) = (false, None);
                // From the writer on, since that is where its reader usually is.
                let (earlier, later) =
                    readers.split_at(readers.partition_point(|(reader, _)| *reader <= writer));
                for &(reader, path) in later.iter().chain(earlier) {
                    budget.spend(1 + loops.len())?;
                    let shared_loop = loops
                        .iter()
                        .find(|&&repeat| tree.within(repeat).contains(&reader));
                    let follows = is_after(tree, writer, reader);
                    if !types::overlap(path, write.path) || !follows && shared_loop.is_none() {
                        continue;
                    }
                    is_heard = tree.within(group).contains(&reader)
                        && (follows || shared_loop >= Some(&group));
                    deaf = deaf.or(Some(reader));
                    if is_heard {
                        break;
                    }
                }
                if let Some(reader) = deaf.filter(|_| !is_heard) {
                    let (path, group, reader) =
                        (write.path.join("."), tree.name(group), tree.name(reader));
                    let message = format!(
                        "its write to `{path}` ends with `{group}`, so `{reader}` never sees it; add it to that group's `promotedStatePaths`"
                    );
                    self.warn(writer, "dropped-write", message)?;
                }
            }
        }
        Ok(())
    }

    /// An error that no guard names, or a loop that runs out, after which the run can still succeed.
    fn silent_failures(&mut self) -> Checked {
        let (flow, tree) = (self.flow, self.flow.tree);
        let (outcomes, formulas) = (flow.outcomes, &flow.outcomes.formulas);
        let in_par = |id| {
            tree.ancestors(id)
                .any(|group| matches!(tree.node(group), Node::Par(_)))
        };
        let mut successes: Vec<_> = tree
            .ids()
            .filter(|&id| matches!(tree.node(id), Node::Succeed(_)) && !in_par(id))
            .collect();
        successes.reverse();
        let flows_on = |id: Id, event: Formula| -> Checked<Option<&Name>> {
            let mut happens = formulas.and(flow.route(id).starts, event)?;
            for (map, _) in tree.maps_around(id) {
                happens = formulas.and(happens, flow.route(tree.body(map)).continues)?;
            }
            for &end in successes
                .iter()
                .take_while(|&&end| end >= tree.within(id).end)
            {
                if formulas.and(happens, flow.route(end).starts)? != FALSE {
                    return Ok(Some(tree.name(end)));
                }
            }
            Ok(None)
        };
        for id in tree.ids() {
            let name = tree.name(id);
            match tree.node(id) {
                Node::Step(_) | Node::Verifier(_)
                    if !self.tested.counted.contains(name) && !may_lose(tree, id) =>
                {
                    let named = self.tested.errors.get(name);
                    let untested =
                        ERRORS.map(|label| named.is_none_or(|named| !named.contains(label)));
                    let Some(label) = ERRORS
                        .iter()
                        .zip(untested)
                        .rfind(|(_, untested)| *untested)
                        .map(|(label, _)| label)
                    else {
                        continue;
                    };
                    let only = ERRORS.map(|other| other == *label);
                    if let Some(end) =
                        flows_on(id, outcomes.has_label(&Selected::error_of(id), &only)?)?
                    {
                        let verb = missed_case::verb(Kind::Error, label);
                        let message = format!(
                            "when it {verb}, the run can still succeed, at `{end}`; test its error in a choice"
                        );
                        self.warn(id, "silent-error", message)?;
                    }
                }
                Node::Loop(repeat) if !self.tested.groups.contains(name) => {
                    let Some(until) = &repeat.until else { continue };
                    let is_met = guards::formula(flow, until, Moment::After(tree.body(id)))?;
                    if let Some(end) = flows_on(id, formulas.not(is_met)?)? {
                        let message = format!(
                            "when its iterations run out, the run can still succeed, at `{end}`; test `terminated` in a choice"
                        );
                        self.warn(id, "silent-exhaustion", message)?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// The nodes that read the state, in order, by the first name of the path.
fn readers<'a>(tree: &Tree<'a>) -> HashMap<&'a Name, Vec<(Id, &'a Path)>> {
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
        for selector in selectors
            .into_iter()
            .filter(|selector| selector.source == DataSource::State)
        {
            readers
                .entry(&selector.path[0])
                .or_default()
                .push((id, &selector.path));
        }
    }
    readers
}

/// Whether `later` runs after `node`, and not beside it or in its stead.
fn is_after(tree: &Tree, node: Id, later: Id) -> bool {
    let shared = tree
        .ancestors(node)
        .find(|&group| tree.within(group).contains(&later));
    later > node && shared.is_some_and(|group| matches!(tree.node(group), Node::Seq(_)))
}

/// Whether it races for a join that asks for more than its completion, and so bears its failure.
fn may_lose(tree: &Tree, id: Id) -> bool {
    tree.ancestors(id).any(|group| matches!(tree.node(group), Node::Par(par) if matches!(par.join, Join::First { .. })))
}
