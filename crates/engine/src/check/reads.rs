//! Checks what nodes read: the inputs of steps and verifiers, the run's output, and the lists of
//! maps.

use std::collections::BTreeSet;

use zeroshot_protocol::graph::{DataSelector, DataSource, InputBinding, Node, Path, Type};
use zeroshot_protocol::text::Name;

use super::definite_assignment::{DefiniteAssignment, RequiredValue};
use super::error::CheckResult;
use super::report::Report;
use super::tree::NodeId;
use super::types::{self, Declared};

pub fn check(analysis: &DefiniteAssignment, report: &mut Report) -> CheckResult {
    let tree = analysis.state.tree;
    for id in tree.ids() {
        let mut checker = NodeChecker {
            analysis,
            id,
            report,
        };
        match tree.node(id) {
            Node::Step(node) | Node::Verifier(node) => {
                checker.check_payload("input", &node.input, &node.input_bindings)?;
                let write_targets = node.write_bindings.iter().map(|write| &write.target);
                checker.check_targets_are_disjoint(write_targets)?;
            }
            Node::Succeed(node) => checker.check_payload("output", &node.output, &node.bindings)?,
            Node::Map(map) => checker.check_map_list(&map.over)?,
            _ => {}
        }
    }
    Ok(())
}

/// Checks the reads of the node `id`.
struct NodeChecker<'a, 'r> {
    analysis: &'a DefiniteAssignment<'a>,
    id: NodeId,
    report: &'a mut Report<'r>,
}

impl<'a> NodeChecker<'a, '_> {
    fn error(&mut self, code: &'static str, message: String) -> CheckResult {
        self.report.node_error(self.id, code, message)
    }

    /// Checks that the bindings build a value of the type `payload`. Messages call that value by
    /// `payload_name`, which is `input` or `output`.
    fn check_payload(
        &mut self,
        payload_name: &str,
        payload: &Type,
        bindings: &[InputBinding],
    ) -> CheckResult {
        if !matches!(payload, Type::Null {} | Type::Record { .. }) {
            let found = types::quote(payload);
            let message =
                format!("its {payload_name} is {found}, but bindings can only build a record");
            return self.error("payload-root", message);
        }
        let mut has_unknown_target = false;
        for InputBinding { target, value } in bindings {
            let source = self.resolve_source(value)?;
            let Some(expected) = types::find(payload, target) else {
                has_unknown_target = true;
                let owner = format!("its {payload_name}");
                self.error(
                    "unknown-path",
                    types::unknown_path_message(&owner, payload, target),
                )?;
                continue;
            };
            if let Some(source) = source {
                self.check_read(value, source, expected.r#type)?;
            }
        }
        self.check_targets_are_disjoint(bindings.iter().map(|binding| &binding.target))?;
        // An unknown target is most likely the misspelt name of the field that is left unbound.
        if has_unknown_target {
            return Ok(());
        }
        let targets = bindings.iter().map(|binding| &binding.target[..]).collect();
        self.check_required_fields(payload_name, payload, &[], &targets)
    }

    fn check_targets_are_disjoint<'p>(
        &mut self,
        targets: impl Iterator<Item = &'p Path>,
    ) -> CheckResult {
        let mut targets: Vec<_> = targets.collect();
        targets.sort();
        for (first, second) in targets.iter().zip(targets.iter().skip(1)) {
            if types::paths_overlap(first, second) {
                let message = format!("the targets `{first}` and `{second}` overlap; keep one");
                self.error("write-conflict", message)?;
            }
        }
        Ok(())
    }

    /// Checks that each required field of `record`, which is at `path` in the payload, is bound.
    /// A nested record can be bound as a whole or field by field.
    fn check_required_fields(
        &mut self,
        payload_name: &str,
        record: &Type,
        path: &[Name],
        targets: &BTreeSet<&[Name]>,
    ) -> CheckResult {
        for (name, field) in types::fields(record) {
            let path = [path, std::slice::from_ref(name)].concat();
            if !field.required || targets.contains(&path[..]) {
                continue;
            }
            let inner_fields = types::fields(&field.r#type);
            if inner_fields.values().any(|inner| inner.required) {
                self.check_required_fields(payload_name, &field.r#type, &path, targets)?;
            } else {
                let path = path.join(".");
                let message =
                    format!("its {payload_name} requires `{path}`; bind it, or make it optional");
                self.error("unbound-field", message)?;
            }
        }
        Ok(())
    }

    fn check_map_list(&mut self, over: &DataSelector) -> CheckResult {
        let Some(list) = self.resolve_source(over)? else {
            return Ok(());
        };
        if list.r#type.items().is_some() {
            return self.check_read(over, list, list.r#type);
        }
        let found = types::quote(list.r#type);
        let message = format!("`over` needs an array, but `{}` is {found}", over.path);
        self.error("type-mismatch", message)
    }

    /// Returns the declared type of what a selector reads, or `None` after an error.
    fn resolve_source(&mut self, selector: &DataSelector) -> CheckResult<Option<Declared<'a>>> {
        let state = self.analysis.state;
        let path = &selector.path;
        let (owner, root, found) = match selector.source {
            DataSource::State => {
                let root = state.visible_to(self.id);
                ("the state", root, state.find(root, path, self.id)?)
            }
            DataSource::Item => {
                let Some((map, _)) = state.tree.enclosing_maps(self.id).next() else {
                    let message = format!("it reads `{path}` from `item`, but is not inside a map");
                    self.error("item-outside-map", message)?;
                    return Ok(None);
                };
                let Some(root) = state.item_type(map)? else {
                    return Ok(None);
                };
                ("the item", root, types::find(root, path))
            }
        };
        if found.is_none() {
            self.error(
                "unknown-path",
                types::unknown_path_message(owner, root, path),
            )?;
        }
        Ok(found)
    }

    /// Checks that the value that a selector reads is always present and has the `expected` type.
    fn check_read(
        &mut self,
        selector: &DataSelector,
        source: Declared,
        expected: &Type,
    ) -> CheckResult {
        let analysis = self.analysis;
        let path = &selector.path;
        let is_assignable = types::is_assignable(source.r#type, expected, analysis.state.budget)?;
        let is_valid = match selector.source {
            // An earlier write may have left a narrower type than the state declares.
            DataSource::State => analysis.is_assigned_before(
                self.id,
                RequiredValue {
                    path,
                    r#type: expected,
                },
            )?,
            DataSource::Item => is_assignable && source.required,
        };
        if is_valid {
            return Ok(());
        }
        if !is_assignable {
            let found = types::quote(source.r#type);
            let expected = types::quote(expected);
            let message =
                format!("it reads `{path}`, which is {found}, where {expected} is needed");
            return self.error("type-mismatch", message);
        }
        let advice = match selector.source {
            DataSource::Item => "make it required in the item's type".into(),
            DataSource::State if analysis.is_affected_by_error(self.id) => return Ok(()),
            DataSource::State => match analysis.first_writers.find(path) {
                Some(writer) if writer < self.id => format!(
                    "`{}` must write it from a required source, each group between must promote \
                     it, and a choice must rule out errors, overflow and failed joins",
                    analysis.state.tree.name(writer)
                ),
                _ => "write it earlier, or make it required in the state".into(),
            },
        };
        self.error(
            "undefined-read",
            format!("`{path}` may be absent here; {advice}"),
        )
    }
}
