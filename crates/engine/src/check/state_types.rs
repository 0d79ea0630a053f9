//! Looks up the declared type of the state at each point in a graph.
//!
//! A path that a map promotes is *collected*: it is declared as an array, but inside the map's body
//! it holds the one element that belongs to the current item.

use zeroshot_protocol::graph::{DataSource, Graph, Node, Path, Type};
use zeroshot_protocol::text::Name;

use super::error::CheckResult;
use super::tree::{NodeId, Tree};
use super::types::{self, Declared};
use super::work_budget::WorkBudget;
use crate::value::default_value;

pub struct StateTypes<'a> {
    pub tree: &'a Tree<'a>,
    pub budget: &'a WorkBudget,
    /// The type of the run's input after the root's defaults are filled in.
    pub initial: Type,
}

impl<'a> StateTypes<'a> {
    pub fn new(graph: &Graph, tree: &'a Tree<'a>, budget: &'a WorkBudget) -> CheckResult<Self> {
        let mut initial = graph.initial_input.clone();
        if let Some((root_state, _)) = graph.root.scope() {
            add_defaults(&mut initial, root_state, budget)?;
        }
        Ok(Self {
            tree,
            budget,
            initial,
        })
    }

    /// Returns the state type of the node's parent. For the root, that is the initial state.
    pub fn enclosing(&self, id: NodeId) -> &Type {
        let parent_scope = self
            .tree
            .parent(id)
            .and_then(|parent| self.tree.node(parent).scope());
        parent_scope.map_or(&self.initial, |(state, _)| state)
    }

    /// Returns the state type in which a node's selectors are looked up: its own if it is a group,
    /// and otherwise its parent's.
    pub fn visible_to(&self, id: NodeId) -> &Type {
        match self.tree.node(id).scope() {
            Some((state, _)) => state,
            None => self.enclosing(id),
        }
    }

    /// Returns what `state` declares at `path`, as the node `id` sees it from inside its maps.
    pub fn find<'t>(
        &self,
        state: &'t Type,
        path: &[Name],
        id: NodeId,
    ) -> CheckResult<Option<Declared<'t>>> {
        let mut declared = types::find(state, path);
        for _ in self
            .collected_paths(id)?
            .filter(|collected| collected[..] == *path)
        {
            declared = declared.map(|array| Declared {
                r#type: array.r#type.items().unwrap_or(array.r#type),
                required: false,
            });
        }
        Ok(declared)
    }

    /// Returns the paths that the maps around a node collect. A path appears once for each map.
    pub fn collected_paths(&self, id: NodeId) -> CheckResult<impl Iterator<Item = &'a Path>> {
        let tree = self.tree;
        let paths_by_map = || {
            tree.enclosing_maps(id)
                .map(|(map, _)| tree.promoted_paths(map))
        };
        let path_count: usize = paths_by_map().map(<[_]>::len).sum();
        self.budget.spend(path_count + tree.ancestors(id).count())?;
        Ok(paths_by_map().flatten().copied())
    }

    /// Returns the type of `item` in the body of a map, or `None` if the map's `over` is invalid.
    pub fn item_type(&self, map: NodeId) -> CheckResult<Option<&Type>> {
        let Node::Map(node) = self.tree.node(map) else {
            return Ok(None);
        };
        let path = &node.over.path;
        let array = match (node.over.source, self.tree.enclosing_maps(map).next()) {
            (DataSource::State, _) => self.find(&node.state, path, map)?,
            (DataSource::Item, Some((outer_map, _))) => self
                .item_type(outer_map)?
                .and_then(|item| types::find(item, path)),
            (DataSource::Item, None) => None,
        };
        Ok(array.and_then(|array| array.r#type.items()))
    }
}

/// Changes the input's type in the way that `value::fill_defaults` changes the input.
fn add_defaults(input: &mut Type, state: &Type, budget: &WorkBudget) -> CheckResult {
    let Type::Record { fields } = input else {
        return Ok(());
    };
    for (name, state_field) in types::fields(state) {
        let may_be_defaulted = match fields.get_mut(name) {
            Some(field) => {
                add_defaults(&mut field.r#type, &state_field.r#type, budget)?;
                !field.required && types::is_assignable(&field.r#type, &state_field.r#type, budget)?
            }
            None => true,
        };
        if may_be_defaulted && state_field.required && default_value(&state_field.r#type).is_some()
        {
            fields.insert(name.clone(), state_field.clone());
        }
    }
    Ok(())
}
