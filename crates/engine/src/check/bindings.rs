//! Checks what nodes read: the inputs of executables, the run's output, and the lists of maps.

use std::collections::BTreeSet;

use zeroshot_protocol::graph::{DataSelector, DataSource, InputBinding, Node, Path, Type};
use zeroshot_protocol::text::Name;

use super::certainty::{Certainty, Need};
use super::report::{Checked, Report};
use super::tree::Id;
use super::types::{self, Declared};

pub fn check(certainty: &Certainty, report: &mut Report) -> Checked {
    let tree = certainty.state.tree;
    for id in tree.ids() {
        let mut reader = Reader {
            certainty,
            id,
            report,
        };
        match tree.node(id) {
            Node::Step(node) | Node::Verifier(node) => {
                reader.check_payload("input", &node.input, &node.input_bindings)?;
                reader.check_targets(node.write_bindings.iter().map(|write| &write.target))?;
            }
            Node::Succeed(node) => reader.check_payload("output", &node.output, &node.bindings)?,
            Node::Map(map) => reader.check_list(&map.over)?,
            _ => {}
        }
    }
    Ok(())
}

/// The node under check.
struct Reader<'a, 'r> {
    certainty: &'a Certainty<'a>,
    id: Id,
    report: &'a mut Report<'r>,
}

impl<'a> Reader<'a, '_> {
    fn fault(&mut self, code: &'static str, message: String) -> Checked {
        self.report.at(self.id, code, message)
    }

    fn check_payload(&mut self, what: &str, payload: &Type, bindings: &[InputBinding]) -> Checked {
        if !matches!(payload, Type::Null {} | Type::Record { .. }) {
            let shown = types::shown(payload);
            let message = format!("its {what} is {shown}, but bindings can only build a record");
            return self.fault("payload-root", message);
        }
        let mut has_stray_target = false;
        for InputBinding { target, value } in bindings {
            let source = self.find_source(value)?;
            let Some(wanted) = types::find(payload, target) else {
                has_stray_target = true;
                self.fault(
                    "unknown-path",
                    types::missing(&format!("its {what}"), payload, target),
                )?;
                continue;
            };
            if let Some(source) = source {
                self.check_read(value, source, wanted.r#type)?;
            }
        }
        self.check_targets(bindings.iter().map(|binding| &binding.target))?;
        // A stray target is most likely the misspelt name of the field that is left unbound.
        if has_stray_target {
            return Ok(());
        }
        let targets = bindings.iter().map(|binding| &binding.target[..]).collect();
        self.check_bound(what, payload, &[], &targets)
    }

    fn check_targets<'p>(&mut self, targets: impl Iterator<Item = &'p Path>) -> Checked {
        let mut targets: Vec<_> = targets.collect();
        targets.sort();
        for (first, second) in targets.iter().zip(targets.iter().skip(1)) {
            if types::overlap(first, second) {
                let message = format!("the targets `{first}` and `{second}` overlap; keep one");
                self.fault("write-conflict", message)?;
            }
        }
        Ok(())
    }

    /// Every required leaf under `path` needs a binding, to itself or to a record that holds it.
    fn check_bound(
        &mut self,
        what: &str,
        record: &Type,
        path: &[Name],
        targets: &BTreeSet<&[Name]>,
    ) -> Checked {
        for (name, field) in types::fields(record)
            .iter()
            .filter(|(_, field)| field.required)
        {
            let path = [path, std::slice::from_ref(name)].concat();
            if targets.contains(&path[..]) {
                continue;
            }
            if types::fields(&field.r#type)
                .values()
                .any(|inner| inner.required)
            {
                self.check_bound(what, &field.r#type, &path, targets)?;
            } else {
                let path = path.join(".");
                let message = format!("its {what} requires `{path}`; bind it, or make it optional");
                self.fault("unbound-field", message)?;
            }
        }
        Ok(())
    }

    fn check_list(&mut self, over: &DataSelector) -> Checked {
        let Some(list) = self.find_source(over)? else {
            return Ok(());
        };
        if list.r#type.items().is_some() {
            return self.check_read(over, list, list.r#type);
        }
        let shown = types::shown(list.r#type);
        self.fault(
            "type-mismatch",
            format!("`over` needs an array, but `{}` is {shown}", over.path),
        )
    }

    fn find_source(&mut self, selector: &DataSelector) -> Checked<Option<Declared<'a>>> {
        let (state, path) = (self.certainty.state, &selector.path);
        let (what, root, found) = match (selector.source, state.tree.maps_around(self.id).next()) {
            (DataSource::State, _) => {
                let root = state.of(self.id);
                ("the state", root, state.find(root, path, self.id)?)
            }
            (DataSource::Item, Some((map, _))) => match state.item(map)? {
                Some(root) => ("the item", root, types::find(root, path)),
                None => return Ok(None),
            },
            (DataSource::Item, None) => {
                let message = format!("it reads `{path}` from `item`, but is in no map's body");
                return self.fault("item-outside-map", message).map(|()| None);
            }
        };
        if found.is_none() {
            self.fault("unknown-path", types::missing(what, root, path))?;
        }
        Ok(found)
    }

    fn check_read(&mut self, selector: &DataSelector, source: Declared, wanted: &Type) -> Checked {
        let (certainty, path) = (self.certainty, &selector.path);
        let fits = types::fits(source.r#type, wanted, certainty.state.budget)?;
        // An earlier write may have left something narrower than the state declares.
        let is_certain = match selector.source {
            DataSource::State => certainty.holds_before(
                self.id,
                Need {
                    path,
                    r#type: wanted,
                },
            )?,
            DataSource::Item => fits && source.required,
        };
        if is_certain {
            return Ok(());
        }
        if !fits {
            let (given, wanted) = (types::shown(source.r#type), types::shown(wanted));
            let message = format!("it reads `{path}`, which is {given}, where {wanted} is needed");
            return self.fault("type-mismatch", message);
        }
        let advice = match selector.source {
            DataSource::Item => "make it required in the item's type".into(),
            DataSource::State if certainty.follows_fault(self.id) => return Ok(()),
            DataSource::State => match certainty.writers.first(path) {
                Some(writer) if writer < self.id => format!(
                    "`{}` must write it from a required source, each group between must promote \
                     it, and a choice must rule out errors, overflow and failed joins",
                    certainty.state.tree.name(writer)
                ),
                _ => "write it earlier, or make it required in the state".into(),
            },
        };
        self.fault(
            "undefined-read",
            format!("`{path}` may be absent here; {advice}"),
        )
    }
}
