//! Checks write bindings, and follows each write up through the groups that promote it.

use std::rc::Rc;

use zeroshot_protocol::graph::{Channel, Executable, Node, NodeSelector, Path, Type, WriteBinding};
use zeroshot_protocol::text::Name;

use super::budget::Budget;
use super::flow::Flow;
use super::report::{Checked, Report};
use super::state::State;
use super::tree::Id;
use super::{availability, types};

/// A value that may be put into the state.
#[derive(Clone)]
pub struct Write<'a> {
    pub writer: Id,
    pub path: &'a [Name],
    pub value: Rc<Type>,
    /// Whether the source is required, so that a writer that succeeds does write.
    pub is_required: bool,
}

/// For each node, the writes that it may make to the state of the group around it.
pub struct Writes<'a> {
    by_node: Vec<Vec<Write<'a>>>,
    /// The first node with a write that had to be left out, since its target is unknown.
    pub first_stray: Option<Id>,
}

impl<'a> Writes<'a> {
    pub fn collect(state: &State<'a>, flow: &Flow, report: &mut Report) -> Checked<Self> {
        let tree = state.tree;
        let mut writes = Self {
            by_node: vec![Vec::new(); tree.ids().len()],
            first_stray: None,
        };
        for (id, node) in tree.executables() {
            for binding in &node.write_bindings {
                match check_binding(state, flow, id, binding, report)? {
                    Some(write) => writes.by_node[id].push(write),
                    None => writes.first_stray = writes.first_stray.or(Some(id)),
                }
            }
        }
        for group in tree
            .ids()
            .rev()
            .filter(|&id| tree.node(id).scope().is_some())
        {
            writes.by_node[group] = writes.promote(state, group)?;
        }
        Ok(writes)
    }

    pub fn of(&self, id: Id) -> &[Write<'a>] {
        &self.by_node[id]
    }

    fn promote(&self, state: &State<'a>, group: Id) -> Checked<Vec<Write<'a>>> {
        let (tree, budget) = (state.tree, state.budget);
        let mut promoted = Vec::new();
        for write in tree
            .children(group)
            .iter()
            .flat_map(|&child| self.of(child))
        {
            promoted.extend(write.parts_at(tree.promoted(group), budget)?);
        }
        budget.keep(promoted.len())?;
        if let Node::Map(_) = tree.node(group) {
            for write in &mut promoted {
                let items = Box::new(Type::clone(&write.value));
                write.value = share(&Type::Array { items }, budget)?;
            }
        }
        Ok(promoted)
    }
}

impl<'a> Write<'a> {
    /// What promoting `paths` keeps of this write: all of it, or the parts that they lead to.
    fn parts_at(&self, paths: &[&'a Path], budget: &Budget) -> Checked<Vec<Self>> {
        budget.spend(paths.len())?;
        if paths.iter().any(|path| self.path.starts_with(path)) {
            return Ok(vec![self.clone()]);
        }
        let parts = paths.iter().filter_map(|&path| {
            Some((
                path,
                types::find(&self.value, path.strip_prefix(self.path)?)?,
            ))
        });
        parts
            .map(|(path, part)| {
                Ok(Self {
                    path,
                    value: share(part.r#type, budget)?,
                    ..*self
                })
            })
            .collect()
    }
}

/// Copies a type, at a price.
fn share(r#type: &Type, budget: &Budget) -> Checked<Rc<Type>> {
    budget.keep(types::size(r#type))?;
    Ok(Rc::new(r#type.clone()))
}

/// The write that a binding makes. One with a faulty source is taken to write what its target
/// declares, so that the fault has no echo.
fn check_binding<'a>(
    state: &State,
    flow: &Flow,
    writer: Id,
    binding: &'a WriteBinding,
    report: &mut Report,
) -> Checked<Option<Write<'a>>> {
    let path = &binding.target;
    let source = check_source(flow, writer, &binding.value, report)?;
    let Some(target) = state.find(state.around(writer), path, writer)? else {
        let message = types::missing("the state", state.around(writer), path);
        report.at(writer, "unknown-path", message)?;
        return Ok(None);
    };
    if let Some((value, is_required)) = source {
        if types::fits(&value, target.r#type, state.budget)? {
            return Ok(Some(Write {
                writer,
                path,
                value,
                is_required,
            }));
        }
        let (given, wanted) = (types::shown(&value), types::shown(target.r#type));
        let message = format!(
            "it writes `{}`, which is {given}, to `{path}`, which takes {wanted}",
            binding.value.path
        );
        report.at(writer, "type-mismatch", message)?;
    }
    Ok(Some(Write {
        writer,
        path,
        value: share(target.r#type, state.budget)?,
        is_required: true,
    }))
}

/// The type of a binding's source, and whether the answer must have it.
fn check_source(
    flow: &Flow,
    writer: Id,
    selector: &NodeSelector,
    report: &mut Report,
) -> Checked<Option<(Rc<Type>, bool)>> {
    let source = match flow.tree.find(&selector.node) {
        Ok(source) => source,
        Err(message) => return report.at(writer, "not-dominated", message).map(|()| None),
    };
    let Some(node) = flow.tree.node(source).executable() else {
        let message = format!(
            "`{}` is no step or verifier, so it has no answer",
            selector.node
        );
        return report.at(writer, "unknown-path", message).map(|()| None);
    };
    if source != writer {
        check_earlier_answer(flow, writer, source, report)?;
    }
    match part_of_answer(node, selector, flow.outcomes.budget)? {
        Ok(part) => Ok(Some(part)),
        Err(message) => report.at(writer, "unknown-path", message).map(|()| None),
    }
}

fn part_of_answer(
    node: &Executable,
    selector: &NodeSelector,
    budget: &Budget,
) -> Checked<Result<(Rc<Type>, bool), String>> {
    let signals;
    let (what, channel) = match (selector.channel, &node.signals, &node.diagnostic) {
        (Channel::Out, ..) => ("output", &node.output),
        (Channel::Diagnostic, _, Some(diagnostic)) => ("diagnostic", diagnostic),
        (Channel::Signal, Some(declared), _) => {
            let declared = declared.iter();
            signals = Type::record(declared.map(|(name, labels)| {
                (
                    name.clone(),
                    Type::Enum {
                        values: labels.clone(),
                    },
                )
            }));
            budget.keep(types::size(&signals))?;
            ("signal channel", &signals)
        }
        _ => {
            return Ok(Err(format!(
                "`{}` is a step, so its only channel is `out`",
                node.name
            )));
        }
    };
    Ok(match types::find(channel, &selector.path) {
        Some(part) => Ok((share(part.r#type, budget)?, part.required)),
        None => Err(types::missing(
            &format!("the {what} of `{}`", node.name),
            channel,
            &selector.path,
        )),
    })
}

fn check_earlier_answer(flow: &Flow, writer: Id, source: Id, report: &mut Report) -> Checked {
    let formulas = &flow.outcomes.formulas;
    let Some(has_run) = availability::before(flow, source, writer)? else {
        return report.at(
            writer,
            "not-dominated",
            availability::explain(flow, source, writer),
        );
    };
    let has_answered = formulas.and(has_run, flow.outcomes.succeeded(source)?)?;
    if flow.is_guessed(writer) || formulas.implies(flow.route(writer).starts, has_answered)? {
        return Ok(());
    }
    let name = flow.tree.name(source);
    let message = format!("`{name}` may have no answer here; rule out its errors with a choice");
    report.at(writer, "undefined-read", message)
}
