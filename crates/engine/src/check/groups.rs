//! Checks the state that enters each group, and the writes that leave it.

use zeroshot_protocol::graph::{Join, Node, Path, Type};
use zeroshot_protocol::text::Name;

use super::certainty::{Certainty, Need};
use super::report::{Checked, Report};
use super::tree::{Id, ROOT};
use super::types;
use super::writes::Write;

pub fn check(certainty: &Certainty, report: &mut Report) -> Checked {
    let state = certainty.state;
    for id in state.tree.ids() {
        let Some((declared, _)) = state.tree.node(id).scope() else {
            continue;
        };
        let group = Group { certainty, id };
        group.check_entry(state.around(id), declared, &[], report)?;
        for path in state.tree.promoted(id) {
            if let Some(why) = group.promotion_fault(path)? {
                report.at(
                    id,
                    "promotion",
                    format!("it cannot promote `{path}`: {why}"),
                )?;
            }
        }
        if let Node::Par(par) = state.tree.node(id)
            && matches!(par.join, Join::All {})
        {
            group.check_conflicts(report)?;
        }
    }
    Ok(())
}

struct Group<'a> {
    certainty: &'a Certainty<'a>,
    id: Id,
}

impl Group<'_> {
    /// What is `given` at `path`, narrowed by earlier writes, must fit what the group declares.
    fn check_entry(
        &self,
        given: &Type,
        wanted: &Type,
        path: &[Name],
        report: &mut Report,
    ) -> Checked {
        let budget = self.certainty.state.budget;
        let outside = if self.id == ROOT {
            "the input"
        } else {
            "the enclosing state"
        };
        let (
            Type::Record {
                fields: given_fields,
            },
            Type::Record { fields },
        ) = (given, wanted)
        else {
            if types::fits(given, wanted, budget)? {
                return Ok(());
            }
            let place = if path.is_empty() {
                String::new()
            } else {
                format!(" at `{}`", path.join("."))
            };
            let (given, wanted) = (types::shown(given), types::shown(wanted));
            let message = format!("its state has {wanted}{place}, but {outside} has {given}");
            return report.at(self.id, "group-state", message);
        };
        for (name, wanted) in fields {
            let given = given_fields.get(name);
            if types::field_fits(given, wanted, budget)? {
                continue;
            }
            let path = [path, std::slice::from_ref(name)].concat();
            let holds = |r#type| {
                self.certainty.holds_before(
                    self.id,
                    Need {
                        path: &path,
                        r#type,
                    },
                )
            };
            match given {
                Some(_) if holds(&wanted.r#type)? => {}
                Some(given) if given.required || !wanted.required || holds(&given.r#type)? => {
                    self.check_entry(&given.r#type, &wanted.r#type, &path, report)?;
                }
                Some(_) if self.id != ROOT && self.certainty.follows_fault(self.id) => {}
                _ => {
                    let advice = match self.id {
                        ROOT => "only strings, arrays, null and records of those start by default",
                        _ => "it must be declared there, and required or surely written",
                    };
                    let (path, wanted) = (path.join("."), types::shown(&wanted.r#type));
                    let message = format!(
                        "its state requires `{path}` as {wanted}, which {outside} does not \
                         promise; {advice}"
                    );
                    report.at(self.id, "group-state", message)?;
                }
            }
        }
        Ok(())
    }

    fn promotion_fault(&self, path: &Path) -> Checked<Option<String>> {
        let Certainty { state, writes, .. } = *self.certainty;
        let inner = state.of(self.id);
        let outer = if self.id == ROOT {
            inner
        } else {
            state.around(self.id)
        };
        let Some(declared) = state.find(inner, path, self.id)? else {
            return Ok(Some(types::missing("its state", inner, path)));
        };
        if types::find(outer, path).is_none() {
            return Ok(Some(types::missing("the enclosing state", outer, path)));
        }
        let is_map = matches!(state.tree.node(self.id), Node::Map(_));
        if is_map && declared.r#type.items().is_none() {
            let shown = types::shown(declared.r#type);
            return Ok(Some(format!(
                "a map collects into an array, and this is {shown}"
            )));
        }
        state.budget.spend(writes.of(self.id).len())?;
        let promoted = writes
            .of(self.id)
            .iter()
            .filter(|write| write.path.starts_with(path));
        let promoted: Vec<_> = promoted.collect();
        for write in &promoted {
            if let Some(why) = self.misfit(write, outer)? {
                return Ok(Some(why));
            }
        }
        if is_map {
            let why = "the body never writes it, or a group in the body does not promote it";
            let is_unwritten = promoted.is_empty() && !self.certainty.follows_fault(self.id);
            return Ok(is_unwritten.then(|| why.into()));
        }
        if let Some(why) = self.disagreement(path)? {
            return Ok(Some(why));
        }
        let need = Need {
            path,
            r#type: declared.r#type,
        };
        let is_set = declared.required
            || self.certainty.follows_fault(self.id)
            || self.certainty.is_written_in(self.id, need)?;
        let why = "it may be absent; write it from a required source on every route that \
                   continues, or make it required in the group's state";
        Ok((!is_set).then(|| why.into()))
    }

    /// Says why a promoted write does not suit the `outer` state, if so.
    fn misfit(&self, write: &Write, outer: &Type) -> Checked<Option<String>> {
        let state = self.certainty.state;
        // A field that the outer state does not know is only an extra, if it goes into a record.
        for length in (1..=write.path.len()).rev() {
            let path = &write.path[..length];
            let Some(target) = state.find(outer, path, self.id)? else {
                continue;
            };
            let fits = match length == write.path.len() {
                true => types::fits(&write.value, target.r#type, state.budget)?,
                false => matches!(target.r#type, Type::Record { .. }),
            };
            return Ok((!fits).then(|| {
                format!(
                    "`{}` writes {} to `{}`, but the enclosing state has {} at `{}`",
                    state.tree.name(write.writer),
                    types::shown(&write.value),
                    write.path.join("."),
                    types::shown(target.r#type),
                    path.join("."),
                )
            }));
        }
        Ok(None)
    }

    /// Of any two types that different branches of a par write to a path, one must fit the other.
    fn disagreement(&self, path: &[Name]) -> Checked<Option<String>> {
        let state = self.certainty.state;
        if !matches!(state.tree.node(self.id), Node::Par(_)) {
            return Ok(None);
        }
        let mut writes = self.branch_writes()?;
        writes.retain(|(_, write)| write.path == path);
        for (index, (branch, write)) in writes.iter().enumerate() {
            state.budget.spend(index)?;
            for (_, other) in writes[..index].iter().filter(|(other, _)| other != branch) {
                let (one, another) = (&write.value, &other.value);
                if !types::fits(one, another, state.budget)?
                    && !types::fits(another, one, state.budget)?
                {
                    return Ok(Some(format!(
                        "`{}` writes {} and `{}` writes {}; give them one type",
                        state.tree.name(other.writer),
                        types::shown(another),
                        state.tree.name(write.writer),
                        types::shown(one),
                    )));
                }
            }
        }
        Ok(None)
    }

    /// Every branch of an `all` join is merged, so no two may write the same place.
    fn check_conflicts(&self, report: &mut Report) -> Checked {
        let tree = self.certainty.state.tree;
        let mut writes = self.branch_writes()?;
        writes.sort_by_key(|(_, write)| write.path);
        // In this order, all that overlaps a path follows it directly.
        let mut rest = &writes[..];
        while let [(branch, write), later @ ..] = rest {
            let overlapping =
                later.partition_point(|(_, other)| other.path.starts_with(write.path));
            if let Some((_, other)) = later[..overlapping]
                .iter()
                .find(|(other, _)| other != branch)
            {
                let message = format!(
                    "`{}` and `{}` both write `{}`, from different branches; give each its own \
                     field",
                    tree.name(write.writer),
                    tree.name(other.writer),
                    other.path.join("."),
                );
                report.at(self.id, "write-conflict", message)?;
            }
            rest = &later[overlapping..];
        }
        Ok(())
    }

    /// The writes of a par's branches, each with its branch.
    fn branch_writes(&self) -> Checked<Vec<(Id, &Write<'_>)>> {
        let Certainty { state, writes, .. } = *self.certainty;
        let branches = state.tree.children(self.id);
        let of_branch = |&branch: &Id| writes.of(branch).iter().map(move |write| (branch, write));
        let all: Vec<_> = branches.iter().flat_map(of_branch).collect();
        state.budget.spend(branches.len() + all.len())?;
        Ok(all)
    }
}
