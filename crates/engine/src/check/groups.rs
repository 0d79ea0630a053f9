//! Checks the state that enters each group, and the writes that the group promotes to its parent.

use zeroshot_protocol::graph::{Join, Node, Path, Type};
use zeroshot_protocol::text::Name;

use super::definite_assignment::{DefiniteAssignment, RequiredValue};
use super::error::CheckResult;
use super::report::Report;
use super::tree::{NodeId, ROOT};
use super::types;
use super::writes::Write;

pub fn check(analysis: &DefiniteAssignment, report: &mut Report) -> CheckResult {
    let state = analysis.state;
    let tree = state.tree;
    for id in tree.ids() {
        let Some((declared, _)) = tree.node(id).scope() else {
            continue;
        };
        let checker = GroupChecker { analysis, id };
        checker.check_state(state.enclosing(id), declared, &[], report)?;
        for path in tree.promoted_paths(id) {
            if let Some(reason) = checker.promotion_error(path)? {
                report.node_error(
                    id,
                    "promotion",
                    format!("it cannot promote `{path}`: {reason}"),
                )?;
            }
        }
        if let Node::Par(par) = tree.node(id)
            && matches!(par.join, Join::All {})
        {
            checker.check_write_conflicts(report)?;
        }
    }
    Ok(())
}

/// Checks the group `id`.
struct GroupChecker<'a> {
    analysis: &'a DefiniteAssignment<'a>,
    id: NodeId,
}

impl GroupChecker<'_> {
    /// Checks that the `outer` type at `path`, as narrowed by earlier writes, is assignable to the
    /// type that the group has `declared` there.
    fn check_state(
        &self,
        outer: &Type,
        declared: &Type,
        path: &[Name],
        report: &mut Report,
    ) -> CheckResult {
        let budget = self.analysis.state.budget;
        let is_root = self.id == ROOT;
        let outer_name = if is_root {
            "the input"
        } else {
            "the enclosing state"
        };
        let (
            Type::Record {
                fields: outer_fields,
            },
            Type::Record { fields },
        ) = (outer, declared)
        else {
            if types::is_assignable(outer, declared, budget)? {
                return Ok(());
            }
            let location = if path.is_empty() {
                String::new()
            } else {
                format!(" at `{}`", path.join("."))
            };
            let outer = types::quote(outer);
            let declared = types::quote(declared);
            let message =
                format!("its state has {declared}{location}, but {outer_name} has {outer}");
            return report.node_error(self.id, "group-state", message);
        };
        for (name, field) in fields {
            let outer_field = outer_fields.get(name);
            if types::is_field_assignable(outer_field, field, budget)? {
                continue;
            }
            let path = [path, std::slice::from_ref(name)].concat();
            if let Some(outer_field) = outer_field {
                let is_assigned_as = |r#type| {
                    let value = RequiredValue {
                        path: &path,
                        r#type,
                    };
                    self.analysis.is_assigned_before(self.id, value)
                };
                if is_assigned_as(&field.r#type)? {
                    continue;
                }
                // If the field is present whenever it must be, the mismatch is in its type.
                if outer_field.required || !field.required || is_assigned_as(&outer_field.r#type)? {
                    self.check_state(&outer_field.r#type, &field.r#type, &path, report)?;
                    continue;
                }
                if !is_root && self.analysis.is_affected_by_error(self.id) {
                    continue;
                }
            }
            let advice = if is_root {
                "only strings, arrays, null and records of those have a default value"
            } else {
                "declare it there, and make it required or write it on every route"
            };
            let message = format!(
                "its state requires `{}` as {}, which {outer_name} does not guarantee; {advice}",
                path.join("."),
                types::quote(&field.r#type)
            );
            report.node_error(self.id, "group-state", message)?;
        }
        Ok(())
    }

    /// Returns the reason why the group cannot promote `path`, if there is one.
    fn promotion_error(&self, path: &Path) -> CheckResult<Option<String>> {
        let analysis = self.analysis;
        let state = analysis.state;
        let inner = state.visible_to(self.id);
        let outer = if self.id == ROOT {
            inner
        } else {
            state.enclosing(self.id)
        };
        let Some(declared) = state.find(inner, path, self.id)? else {
            return Ok(Some(types::unknown_path_message("its state", inner, path)));
        };
        if types::find(outer, path).is_none() {
            return Ok(Some(types::unknown_path_message(
                "the enclosing state",
                outer,
                path,
            )));
        }
        let is_map = matches!(state.tree.node(self.id), Node::Map(_));
        if is_map && declared.r#type.items().is_none() {
            let found = types::quote(declared.r#type);
            return Ok(Some(format!(
                "a map collects into an array, and this is {found}"
            )));
        }

        let writes = analysis.writes.of(self.id);
        state.budget.spend(writes.len())?;
        let promoted: Vec<_> = writes
            .iter()
            .filter(|write| write.path.starts_with(path))
            .collect();
        for write in &promoted {
            if let Some(reason) = self.outer_type_mismatch(write, outer)? {
                return Ok(Some(reason));
            }
        }
        if is_map {
            let is_unwritten = promoted.is_empty() && !analysis.is_affected_by_error(self.id);
            let reason = "the body never writes it, or a group in the body does not promote it";
            return Ok(is_unwritten.then(|| reason.into()));
        }
        if let Some(reason) = self.branch_type_mismatch(path)? {
            return Ok(Some(reason));
        }
        let value = RequiredValue {
            path,
            r#type: declared.r#type,
        };
        let is_present = declared.required
            || analysis.is_affected_by_error(self.id)
            || analysis.is_written_in(self.id, value)?;
        let reason = "it may be absent; write it from a required source on every route that \
                      continues, or make it required in the group's state";
        Ok((!is_present).then(|| reason.into()))
    }

    /// Returns a message if a promoted write does not match the type of the `outer` state.
    fn outer_type_mismatch(&self, write: &Write, outer: &Type) -> CheckResult<Option<String>> {
        let state = self.analysis.state;
        // Find the longest prefix of the path that the outer state declares. A field that it does
        // not declare is harmless, provided that it is written into a record.
        for length in (1..=write.path.len()).rev() {
            let prefix = &write.path[..length];
            let Some(target) = state.find(outer, prefix, self.id)? else {
                continue;
            };
            let is_valid = if length == write.path.len() {
                types::is_assignable(&write.r#type, target.r#type, state.budget)?
            } else {
                matches!(target.r#type, Type::Record { .. })
            };
            if is_valid {
                return Ok(None);
            }
            return Ok(Some(format!(
                "`{}` writes {} to `{}`, but the enclosing state has {} at `{}`",
                state.tree.name(write.writer),
                types::quote(&write.r#type),
                write.path.join("."),
                types::quote(target.r#type),
                prefix.join("."),
            )));
        }
        Ok(None)
    }

    /// Returns a message if two branches of a par write types to `path` of which neither is
    /// assignable to the other.
    fn branch_type_mismatch(&self, path: &[Name]) -> CheckResult<Option<String>> {
        let state = self.analysis.state;
        if !matches!(state.tree.node(self.id), Node::Par(_)) {
            return Ok(None);
        }
        let mut writes = self.branch_writes()?;
        writes.retain(|(_, write)| write.path == path);
        for (index, (branch, write)) in writes.iter().enumerate() {
            state.budget.spend(index)?;
            for (earlier_branch, earlier) in &writes[..index] {
                if earlier_branch != branch
                    && !types::is_assignable(&write.r#type, &earlier.r#type, state.budget)?
                    && !types::is_assignable(&earlier.r#type, &write.r#type, state.budget)?
                {
                    return Ok(Some(format!(
                        "`{}` writes {} and `{}` writes {}; give them one type",
                        state.tree.name(earlier.writer),
                        types::quote(&earlier.r#type),
                        state.tree.name(write.writer),
                        types::quote(&write.r#type),
                    )));
                }
            }
        }
        Ok(None)
    }

    /// Checks that no two branches write overlapping paths, because an `all` join merges the writes
    /// of every branch.
    fn check_write_conflicts(&self, report: &mut Report) -> CheckResult {
        let tree = self.analysis.state.tree;
        let mut writes = self.branch_writes()?;
        // In sorted order, the paths that start with a path come directly after it.
        writes.sort_by_key(|(_, write)| write.path);
        let mut remaining = &writes[..];
        while let [(branch, write), later @ ..] = remaining {
            let count = later.partition_point(|(_, other)| other.path.starts_with(write.path));
            let (overlapping, rest) = later.split_at(count);
            let conflict = overlapping
                .iter()
                .find(|(other_branch, _)| other_branch != branch);
            if let Some((_, other)) = conflict {
                let message = format!(
                    "`{}` and `{}` both write `{}`, from different branches; give each its own \
                     field",
                    tree.name(write.writer),
                    tree.name(other.writer),
                    other.path.join("."),
                );
                report.node_error(self.id, "write-conflict", message)?;
            }
            remaining = rest;
        }
        Ok(())
    }

    /// Returns the writes of a par's branches, each with the id of its branch.
    fn branch_writes(&self) -> CheckResult<Vec<(NodeId, &Write<'_>)>> {
        let state = self.analysis.state;
        let branches = state.tree.children(self.id);
        let mut writes = Vec::new();
        for &branch in branches {
            writes.extend(
                self.analysis
                    .writes
                    .of(branch)
                    .iter()
                    .map(|write| (branch, write)),
            );
        }
        state.budget.spend(branches.len() + writes.len())?;
        Ok(writes)
    }
}
