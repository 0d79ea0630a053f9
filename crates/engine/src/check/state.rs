//! What the state is declared to hold at each place in a graph.
//!
//! A path that a map promotes is a *slot* in its body: declared as an array, it holds one element.

use zeroshot_protocol::graph::{DataSource, Field, Graph, Node, Path, Type};
use zeroshot_protocol::text::Name;

use super::budget::Budget;
use super::report::Checked;
use super::tree::{Id, Tree};
use super::types::{self, Declared};
use crate::value::default_of;

pub struct State<'a> {
    pub tree: &'a Tree<'a>,
    pub budget: &'a Budget,
    /// The type of the input, once the root's defaults are filled in.
    pub initial: Type,
}

impl<'a> State<'a> {
    pub fn new(graph: &Graph, tree: &'a Tree<'a>, budget: &'a Budget) -> Checked<Self> {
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

    /// The state type of the group that holds a node.
    pub fn around(&self, id: Id) -> &Type {
        let group = self
            .tree
            .parent(id)
            .and_then(|group| self.tree.node(group).scope());
        group.map_or(&self.initial, |(state, _)| state)
    }

    /// The state type in which a node's own selectors are looked up.
    pub fn of(&self, id: Id) -> &Type {
        self.tree
            .node(id)
            .scope()
            .map_or(self.around(id), |(state, _)| state)
    }

    /// What `state` declares at `path`, as the node `id` sees it from inside its maps.
    pub fn find<'t>(
        &self,
        state: &'t Type,
        path: &[Name],
        id: Id,
    ) -> Checked<Option<Declared<'t>>> {
        let mut declared = types::find(state, path);
        for _ in self.slots(id)?.filter(|slot| slot[..] == *path) {
            declared = declared.map(|array| Declared {
                r#type: array.r#type.items().unwrap_or(array.r#type),
                required: false,
            });
        }
        Ok(declared)
    }

    /// The slots of the maps around a node, once for each map.
    pub fn slots(&self, id: Id) -> Checked<impl Iterator<Item = &'a Path>> {
        let maps = || {
            self.tree
                .maps_around(id)
                .map(|(map, _)| self.tree.promoted(map))
        };
        let paths: usize = maps().map(<[_]>::len).sum();
        self.budget.spend(paths + self.tree.ancestors(id).count())?;
        Ok(maps().flatten().copied())
    }

    /// The type of `item` in the body of a map, unless its `over` is faulty.
    pub fn item(&self, map: Id) -> Checked<Option<&Type>> {
        let Node::Map(node) = self.tree.node(map) else {
            return Ok(None);
        };
        let array = match (node.over.source, self.tree.maps_around(map).next()) {
            (DataSource::State, _) => self.find(&node.state, &node.over.path, map)?,
            (DataSource::Item, Some((outer, _))) => self
                .item(outer)?
                .and_then(|item| types::find(item, &node.over.path)),
            (DataSource::Item, None) => None,
        };
        Ok(array.and_then(|array| array.r#type.items()))
    }
}

/// Does to the input's type what `value::fill_defaults` does to the input.
fn add_defaults(input: &mut Type, state: &Type, budget: &Budget) -> Checked {
    let Type::Record { fields } = input else {
        return Ok(());
    };
    for (name, wanted) in types::fields(state) {
        let may_be_defaulted = match fields.get_mut(name) {
            Some(Field { r#type, required }) => {
                add_defaults(r#type, &wanted.r#type, budget)?;
                !*required && types::fits(r#type, &wanted.r#type, budget)?
            }
            None => true,
        };
        if may_be_defaulted && wanted.required && default_of(&wanted.r#type).is_some() {
            fields.insert(name.clone(), wanted.clone());
        }
    }
    Ok(())
}
