//! The state of the short form's compiler, and the naming of nodes.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use zeroshot_protocol::graph::{Field, Type};
use zeroshot_protocol::mcp::McpServers;
use zeroshot_protocol::plan::Connections;
use zeroshot_protocol::text::Name;

use super::binding_table::{BoundNode, NodeBinding};
use super::build::name;
use super::group_state::StateFields;
use super::items::{Item, ItemKind};
use super::scope::Scope;
use crate::document::{DocumentError, MAX_DIAGNOSTICS, Pointer};
use crate::spelling;

pub struct Compiler {
    /// The fields of the run's input.
    pub input: BTreeMap<Name, Field>,
    /// The input fields that always have a value, and so can be given to a step.
    pub readable_inputs: BTreeSet<Name>,
    /// The outputs of all steps in the file, except for steps inside an `each`.
    pub all_outputs: BTreeSet<Name>,
    /// The fields that make up the run's result.
    pub result_fields: BTreeSet<Name>,
    pub has_delivery: bool,
    /// Whether an agent writes the title and description of the delivery.
    pub has_summary: bool,
    /// The connections of the steps that name none.
    pub default_connections: Connections,
    pub mcp_servers: McpServers,
    pub state: StateFields,
    pub bound_nodes: Vec<BoundNode>,
    /// Where each step is written in the file, by the name of its node.
    pub origins: HashMap<Name, Pointer>,
    pub errors: Vec<DocumentError>,
}

impl Compiler {
    /// Creates a compiler for `items`. `errors` are those that earlier passes found.
    pub fn new(input: BTreeMap<Name, Field>, items: &[Item], errors: Vec<DocumentError>) -> Self {
        let mut all_items = items.iter().flat_map(Item::walk);
        Self {
            input,
            readable_inputs: BTreeSet::new(),
            all_outputs: BTreeSet::new(),
            result_fields: BTreeSet::new(),
            has_delivery: all_items.any(|item| matches!(item.kind, ItemKind::Deliver(_))),
            has_summary: false,
            default_connections: Connections::default(),
            mcp_servers: McpServers::new(),
            state: StateFields::default(),
            bound_nodes: Vec::new(),
            origins: HashMap::new(),
            errors,
        }
    }

    pub fn input_type(&self) -> Type {
        Type::Record {
            fields: self.input.clone(),
        }
    }

    /// Records an error. Compilation continues, so that all errors are reported at once.
    pub fn error(&mut self, pointer: &Pointer, code: &'static str, message: impl Into<String>) {
        self.errors.push(DocumentError::new(pointer, code, message));
    }

    /// Returns a spelling hint for the next error. The search is skipped once there are more errors
    /// than will be shown.
    pub fn hint<'a>(&self, unknown: &Name, known: impl Iterator<Item = &'a Name>) -> String {
        if self.errors.len() >= MAX_DIAGNOSTICS {
            return String::new();
        }
        spelling::hint(unknown.as_str(), known.map(Name::as_str))
    }

    /// Adds the plan's binding for the node that `item` compiles to.
    pub fn bind(&mut self, node: &Name, item: &Item, binding: NodeBinding) {
        self.bound_nodes.push(BoundNode {
            name: node.clone(),
            pointer: item.name_pointer.clone(),
            binding,
        });
    }

    /// Returns the name of an item's node, and records where the item is written. Calling this
    /// again for the same item is harmless. A different item with the same name is an error.
    pub fn register_name(&mut self, item: &Item, scope: &Scope) -> Name {
        let is_delivery = matches!(item.kind, ItemKind::Deliver(_));
        let node_name = if is_delivery {
            item.name.clone()
        } else {
            scope.qualify(&item.name)
        };
        let previous = self
            .origins
            .insert(node_name.clone(), item.name_pointer.clone());
        if previous.is_some_and(|previous| previous != item.name_pointer) {
            let message = if is_delivery {
                "`deliver` appears twice; put one after the cases that share it".into()
            } else {
                format!("an earlier step is named `{}` too; rename one", item.name)
            };
            self.error(&item.name_pointer, "duplicate-name", message);
        }
        node_name
    }

    /// Works like [`Self::register_name`], but appends `suffix` and a number to make the name
    /// unique. This is for a `branch`, `succeed` or `fail`, whose name in the file may be repeated.
    pub fn register_unique_name(&mut self, item: &Item, scope: &Scope, suffix: &str) -> Name {
        let number = self.origins.len();
        let node_name = name(format!("{}.{suffix}{number}", scope.qualify(&item.name)));
        self.origins
            .insert(node_name.clone(), item.name_pointer.clone());
        node_name
    }
}
