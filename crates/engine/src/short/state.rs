//! Gives each group the state that the nodes in it use, and has it promote what they write.

use std::collections::{BTreeMap, BTreeSet};

use zeroshot_protocol::graph::{DataSelector, DataSource, Field, Node, Path, Type};
use zeroshot_protocol::text::Name;

/// Every field of the run's state.
#[derive(Default)]
pub struct State {
    /// The optional ones are a receipt's, which is read where it is written.
    pub fields: BTreeMap<Name, Field>,
    /// What checks write. It ends with their loop, so each entry to that starts afresh.
    pub feedback: BTreeSet<Name>,
}

#[derive(Default)]
struct Use {
    fields: BTreeSet<Name>,
    writes: BTreeSet<Path>,
}

impl State {
    pub fn declare_in(&self, root: &mut Node) {
        self.visit(root);
        if let Node::Seq(root) = root {
            root.promoted_state_paths.clear();
        }
    }

    fn visit(&self, node: &mut Node) -> Use {
        let mut used = Use::default();
        let (is_map, is_loop) = (matches!(node, Node::Map(_)), matches!(node, Node::Loop(_)));
        let (state, promoted, children): (_, _, Vec<&mut Node>) = match node {
            Node::Step(work) | Node::Verifier(work) => {
                work.input_bindings
                    .iter()
                    .for_each(|binding| used.read(&binding.value));
                used.writes.extend(
                    work.write_bindings
                        .iter()
                        .map(|binding| binding.target.clone()),
                );
                used.fields
                    .extend(used.writes.iter().map(|path| path[0].clone()));
                used.writes.retain(|path| {
                    self.fields
                        .get(&path[0])
                        .is_some_and(|field| field.required)
                });
                return used;
            }
            Node::Succeed(end) => {
                end.bindings
                    .iter()
                    .for_each(|binding| used.read(&binding.value));
                return used;
            }
            Node::Fail(_) => return used,
            Node::Seq(seq) => (
                &mut seq.state,
                &mut seq.promoted_state_paths,
                seq.children.iter_mut().collect(),
            ),
            Node::Par(par) => (
                &mut par.state,
                &mut par.promoted_state_paths,
                par.branches.iter_mut().collect(),
            ),
            Node::Loop(repeat) => (
                &mut repeat.state,
                &mut repeat.promoted_state_paths,
                vec![&mut repeat.body],
            ),
            Node::Map(map) => {
                used.read(&map.over);
                (
                    &mut map.state,
                    &mut map.promoted_state_paths,
                    vec![&mut map.body],
                )
            }
            Node::Choice(choice) => {
                let arms = choice.branches.iter_mut().map(|arm| &mut arm.node);
                (
                    &mut choice.state,
                    &mut choice.promoted_state_paths,
                    arms.chain(choice.otherwise.as_deref_mut()).collect(),
                )
            }
        };
        for child in children {
            let inner = self.visit(child);
            used.fields.extend(inner.fields);
            used.writes.extend(inner.writes);
        }
        let fields = used
            .fields
            .iter()
            .filter_map(|name| Some((name.clone(), self.fields.get(name)?.clone())));
        *state = Type::Record {
            fields: fields.collect(),
        };
        if is_map {
            // It was made with the lists that it collects.
            used.writes = promoted.iter().cloned().collect();
        } else if is_loop {
            used.writes.retain(|path| !self.feedback.contains(&path[0]));
        }
        *promoted = used.writes.iter().cloned().collect();
        used
    }
}

impl Use {
    fn read(&mut self, selector: &DataSelector) {
        if selector.source == DataSource::State {
            self.fields.insert(selector.path[0].clone());
        }
    }
}
