//! Gives each compiled group a state type with the fields that its nodes use, and makes it promote
//! the paths that they write.

use std::collections::{BTreeMap, BTreeSet};

use zeroshot_protocol::graph::{DataSelector, DataSource, Executable, Field, Node, Path, Type};
use zeroshot_protocol::text::Name;

/// All fields of the run's state.
#[derive(Default)]
pub struct StateFields {
    /// Only the fields of a receipt are optional. They are read in the group that writes them, and
    /// so are never promoted.
    pub fields: BTreeMap<Name, Field>,
    /// The fields that hold the messages of checks. A loop does not promote them, so they are empty
    /// again each time that the loop is entered.
    pub feedback: BTreeSet<Name>,
}

/// How a node and its descendants use the state.
#[derive(Default)]
struct StateUsage {
    /// The fields that are read or written.
    fields: BTreeSet<Name>,
    /// The written paths that the enclosing group must promote.
    writes: BTreeSet<Path>,
}

impl StateFields {
    /// Sets the state type and the promoted paths of every group in the graph.
    pub fn declare_in_groups(&self, root: &mut Node) {
        self.visit(root);
        if let Node::Seq(root) = root {
            root.promoted_state_paths.clear();
        }
    }

    fn visit(&self, node: &mut Node) -> StateUsage {
        let mut usage = StateUsage::default();
        let is_map = matches!(node, Node::Map(_));
        let is_loop = matches!(node, Node::Loop(_));
        let mut children: Vec<&mut Node> = Vec::new();
        let (state, promoted_paths) = match node {
            Node::Step(node) | Node::Verifier(node) => return self.usage_of_executable(node),
            Node::Succeed(succeed) => {
                for binding in &succeed.bindings {
                    usage.add_read(&binding.value);
                }
                return usage;
            }
            Node::Fail(_) => return usage,
            Node::Seq(seq) => {
                children.extend(seq.children.iter_mut());
                (&mut seq.state, &mut seq.promoted_state_paths)
            }
            Node::Par(par) => {
                children.extend(par.branches.iter_mut());
                (&mut par.state, &mut par.promoted_state_paths)
            }
            Node::Loop(loop_node) => {
                children.push(&mut loop_node.body);
                (&mut loop_node.state, &mut loop_node.promoted_state_paths)
            }
            Node::Map(map) => {
                usage.add_read(&map.over);
                children.push(&mut map.body);
                (&mut map.state, &mut map.promoted_state_paths)
            }
            Node::Choice(choice) => {
                children.extend(choice.branches.iter_mut().map(|arm| &mut arm.node));
                children.extend(choice.otherwise.as_deref_mut());
                (&mut choice.state, &mut choice.promoted_state_paths)
            }
        };
        for child in children {
            let child_usage = self.visit(child);
            usage.fields.extend(child_usage.fields);
            usage.writes.extend(child_usage.writes);
        }
        let fields = usage
            .fields
            .iter()
            .filter_map(|name| Some((name.clone(), self.fields.get(name)?.clone())));
        *state = Type::Record {
            fields: fields.collect(),
        };
        if is_map {
            // A map promotes only the lists that it collects, which were set when it was compiled.
            usage.writes = promoted_paths.iter().cloned().collect();
        } else if is_loop {
            usage
                .writes
                .retain(|path| !self.feedback.contains(&path[0]));
        }
        *promoted_paths = usage.writes.iter().cloned().collect();
        usage
    }

    fn usage_of_executable(&self, node: &Executable) -> StateUsage {
        let mut usage = StateUsage::default();
        for binding in &node.input_bindings {
            usage.add_read(&binding.value);
        }
        for binding in &node.write_bindings {
            let field = &binding.target[0];
            usage.fields.insert(field.clone());
            if self
                .fields
                .get(field)
                .is_some_and(|declared| declared.required)
            {
                usage.writes.insert(binding.target.clone());
            }
        }
        usage
    }
}

impl StateUsage {
    fn add_read(&mut self, selector: &DataSelector) {
        if selector.source == DataSource::State {
            self.fields.insert(selector.path[0].clone());
        }
    }
}
