//! Checks write bindings, and follows each write up through the groups that promote it.

use std::rc::Rc;

use zeroshot_protocol::graph::{Channel, Executable, Node, NodeSelector, Path, Type, WriteBinding};
use zeroshot_protocol::text::Name;

use super::error::CheckResult;
use super::flow::Flow;
use super::report::Report;
use super::state_types::StateTypes;
use super::tree::NodeId;
use super::work_budget::WorkBudget;
use super::{availability, types};

/// A value that a node may write to the state.
#[derive(Clone)]
pub struct Write<'a> {
    pub writer: NodeId,
    pub path: &'a [Name],
    pub r#type: Rc<Type>,
    /// Whether the source is a required field, so that the write happens whenever the writer
    /// succeeds.
    pub is_required: bool,
}

/// For each node, the writes that it may make to the state of its parent.
pub struct Writes<'a> {
    by_node: Vec<Vec<Write<'a>>>,
    /// The first node with a write that is left out because its target is unknown.
    pub first_invalid_writer: Option<NodeId>,
}

/// The part of an answer that a write binding copies.
struct Source {
    r#type: Rc<Type>,
    is_required: bool,
}

impl<'a> Writes<'a> {
    pub fn collect(state: &StateTypes<'a>, flow: &Flow, report: &mut Report) -> CheckResult<Self> {
        let tree = state.tree;
        let mut writes = Self {
            by_node: vec![Vec::new(); tree.ids().len()],
            first_invalid_writer: None,
        };
        for (id, node) in tree.executables() {
            for binding in &node.write_bindings {
                if let Some(write) = check_binding(state, flow, id, binding, report)? {
                    writes.by_node[id].push(write);
                } else {
                    writes.first_invalid_writer.get_or_insert(id);
                }
            }
        }
        // In reverse order, each group comes after its children.
        for id in tree.ids().rev() {
            if tree.node(id).scope().is_some() {
                writes.by_node[id] = writes.promoted_by(state, id)?;
            }
        }
        Ok(writes)
    }

    pub fn of(&self, id: NodeId) -> &[Write<'a>] {
        &self.by_node[id]
    }

    /// Returns the writes of a group's children that the group promotes. A map promotes an array.
    fn promoted_by(&self, state: &StateTypes<'a>, group: NodeId) -> CheckResult<Vec<Write<'a>>> {
        let tree = state.tree;
        let budget = state.budget;
        let mut promoted = Vec::new();
        for &child in tree.children(group) {
            for write in self.of(child) {
                promoted.extend(write.restrict_to(tree.promoted_paths(group), budget)?);
            }
        }
        budget.spend_on_memory(promoted.len())?;
        if let Node::Map(_) = tree.node(group) {
            for write in &mut promoted {
                let array = types::array_of(Type::clone(&write.r#type));
                write.r#type = copy_type(&array, budget)?;
            }
        }
        Ok(promoted)
    }
}

impl<'a> Write<'a> {
    /// Returns what remains of this write if only `paths` are promoted: the whole write, or the
    /// fields inside it that the paths name.
    fn restrict_to(&self, paths: &[&'a Path], budget: &WorkBudget) -> CheckResult<Vec<Self>> {
        budget.spend(paths.len())?;
        if paths.iter().any(|path| self.path.starts_with(path)) {
            return Ok(vec![self.clone()]);
        }
        let mut parts = Vec::new();
        for &path in paths {
            if let Some(inner_path) = path.strip_prefix(self.path)
                && let Some(field) = types::find(&self.r#type, inner_path)
            {
                parts.push(Self {
                    path,
                    r#type: copy_type(field.r#type, budget)?,
                    ..*self
                });
            }
        }
        Ok(parts)
    }
}

/// Copies a type, and charges the budget for its memory.
fn copy_type(r#type: &Type, budget: &WorkBudget) -> CheckResult<Rc<Type>> {
    budget.spend_on_memory(types::size(r#type))?;
    Ok(Rc::new(r#type.clone()))
}

/// Checks a binding and returns its write, or `None` if its target is unknown.
///
/// A binding with an invalid source is treated as writing what its target declares, so that the
/// nodes that read the target get no follow-on errors.
fn check_binding<'a>(
    state: &StateTypes,
    flow: &Flow,
    writer: NodeId,
    binding: &'a WriteBinding,
    report: &mut Report,
) -> CheckResult<Option<Write<'a>>> {
    let path = &binding.target;
    let source = check_source(flow, writer, &binding.value, report)?;
    let state_type = state.enclosing(writer);
    let Some(target) = state.find(state_type, path, writer)? else {
        let message = types::unknown_path_message("the state", state_type, path);
        report.node_error(writer, "unknown-path", message)?;
        return Ok(None);
    };
    if let Some(Source {
        r#type,
        is_required,
    }) = source
    {
        if types::is_assignable(&r#type, target.r#type, state.budget)? {
            return Ok(Some(Write {
                writer,
                path,
                r#type,
                is_required,
            }));
        }
        let message = format!(
            "it writes `{}`, which is {}, to `{path}`, which takes {}",
            binding.value.path,
            types::quote(&r#type),
            types::quote(target.r#type)
        );
        report.node_error(writer, "type-mismatch", message)?;
    }
    Ok(Some(Write {
        writer,
        path,
        r#type: copy_type(target.r#type, state.budget)?,
        is_required: true,
    }))
}

/// Checks the source of a binding. Returns `None` if the source does not exist.
fn check_source(
    flow: &Flow,
    writer: NodeId,
    selector: &NodeSelector,
    report: &mut Report,
) -> CheckResult<Option<Source>> {
    let name = &selector.node;
    let Some(source_id) = flow.tree.find(name) else {
        report.node_error(
            writer,
            "not-dominated",
            flow.tree.unknown_node_message(name),
        )?;
        return Ok(None);
    };
    let Some(node) = flow.tree.node(source_id).executable() else {
        let message = format!("`{name}` is not a step or verifier, so it has no answer");
        report.node_error(writer, "unknown-path", message)?;
        return Ok(None);
    };
    if source_id != writer {
        check_has_answered(flow, writer, source_id, report)?;
    }
    match find_in_answer(node, selector, flow.budget())? {
        Ok(source) => Ok(Some(source)),
        Err(message) => {
            report.node_error(writer, "unknown-path", message)?;
            Ok(None)
        }
    }
}

/// Returns the part of the node's answer that `selector` names, or an error message.
fn find_in_answer(
    node: &Executable,
    selector: &NodeSelector,
    budget: &WorkBudget,
) -> CheckResult<Result<Source, String>> {
    let name = &node.name;
    let signals_type;
    let (channel_name, channel_type) = match (selector.channel, &node.signals, &node.diagnostic) {
        (Channel::Out, ..) => ("output", &node.output),
        (Channel::Diagnostic, _, Some(diagnostic)) => ("diagnostic", diagnostic),
        (Channel::Signal, Some(signals), _) => {
            signals_type = Type::record(signals.iter().map(|(signal, labels)| {
                let values = labels.clone();
                (signal.clone(), Type::Enum { values })
            }));
            budget.spend_on_memory(types::size(&signals_type))?;
            ("signal channel", &signals_type)
        }
        _ => {
            return Ok(Err(format!(
                "`{name}` is a step, so its only channel is `out`"
            )));
        }
    };
    let Some(field) = types::find(channel_type, &selector.path) else {
        let owner = format!("the {channel_name} of `{name}`");
        return Ok(Err(types::unknown_path_message(
            &owner,
            channel_type,
            &selector.path,
        )));
    };
    Ok(Ok(Source {
        r#type: copy_type(field.r#type, budget)?,
        is_required: field.required,
    }))
}

/// Checks that `source` has answered whenever `writer`, which copies from its answer, starts.
fn check_has_answered(
    flow: &Flow,
    writer: NodeId,
    source: NodeId,
    report: &mut Report,
) -> CheckResult {
    let formulas = flow.formulas();
    let Some(has_run) = availability::before(flow, source, writer)? else {
        let message = availability::unavailable_message(flow, source, writer);
        return report.node_error(writer, "not-dominated", message);
    };
    let has_answered = formulas.and(has_run, flow.outcomes.succeeded(source)?)?;
    if flow.is_affected_by_error(writer)
        || formulas.implies(flow.of(writer).starts, has_answered)?
    {
        return Ok(());
    }
    let name = flow.tree.name(source);
    let message = format!("`{name}` may have no answer here; rule out its errors with a choice");
    report.node_error(writer, "undefined-read", message)
}
