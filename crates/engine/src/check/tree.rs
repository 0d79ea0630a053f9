//! A graph's nodes, numbered in document order, with the links that the syntax lacks.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use zeroshot_protocol::graph::{Executable, Guard, Join, Map, Node, Path};
use zeroshot_protocol::text::Name;

use crate::spelling;

/// A node's position in document order.
pub type Id = usize;

pub const ROOT: Id = 0;

pub struct Tree<'a> {
    places: Vec<Place<'a>>,
    first_by_name: HashMap<&'a Name, Id>,
}

struct Place<'a> {
    node: &'a Node,
    parent: Option<Id>,
    children: Vec<Id>,
    /// The first id after the node's descendants.
    end: Id,
    promoted: Vec<&'a Path>,
}

impl<'a> Tree<'a> {
    pub fn new(root: &'a Node) -> Self {
        let mut tree = Self {
            places: Vec::new(),
            first_by_name: HashMap::new(),
        };
        tree.add(root, None);
        tree
    }

    fn add(&mut self, node: &'a Node, parent: Option<Id>) -> Id {
        let id = self.places.len();
        self.first_by_name.entry(node.name()).or_insert(id);
        let promoted: BTreeSet<_> = node
            .scope()
            .into_iter()
            .flat_map(|(_, paths)| paths)
            .collect();
        let promoted = promoted.into_iter().collect();
        self.places.push(Place {
            node,
            parent,
            children: Vec::new(),
            end: id,
            promoted,
        });
        for child in node.children() {
            let child = self.add(child, Some(id));
            self.places[id].children.push(child);
        }
        self.places[id].end = self.places.len();
        id
    }

    pub fn ids(&self) -> Range<Id> {
        ROOT..self.places.len()
    }

    pub fn node(&self, id: Id) -> &'a Node {
        self.places[id].node
    }

    pub fn name(&self, id: Id) -> &'a Name {
        self.node(id).name()
    }

    pub fn parent(&self, id: Id) -> Option<Id> {
        self.places[id].parent
    }

    pub fn children(&self, id: Id) -> &[Id] {
        &self.places[id].children
    }

    /// The body of a loop or a map.
    pub fn body(&self, id: Id) -> Id {
        id + 1
    }

    /// The node with this name, or a message that says there is none.
    pub fn find(&self, name: &Name) -> Result<Id, String> {
        self.first_by_name.get(name).copied().ok_or_else(|| {
            let names = self.ids().map(|id| self.name(id).as_str());
            format!(
                "no node is called `{name}`{}",
                spelling::hint(name.as_str(), names)
            )
        })
    }

    /// A node and its descendants.
    pub fn within(&self, id: Id) -> Range<Id> {
        id..self.places[id].end
    }

    /// The groups around a node, innermost first.
    pub fn ancestors(&self, id: Id) -> impl Iterator<Item = Id> {
        std::iter::successors(self.parent(id), |&group| self.parent(group))
    }

    /// The steps from a node up to the root, each as a child and its group.
    pub fn climb(&self, id: Id) -> impl Iterator<Item = (Id, Id)> {
        std::iter::once(id)
            .chain(self.ancestors(id))
            .zip(self.ancestors(id))
    }

    /// The maps around a node, innermost first.
    pub fn maps_around(&self, id: Id) -> impl Iterator<Item = (Id, &'a Map)> {
        self.ancestors(id)
            .filter_map(|group| match self.node(group) {
                Node::Map(map) => Some((group, map)),
                _ => None,
            })
    }

    pub fn executables(&self) -> impl Iterator<Item = (Id, &'a Executable)> {
        self.ids()
            .filter_map(|id| Some((id, self.node(id).executable()?)))
    }

    /// The paths that a group promotes, each once.
    pub fn promoted(&self, id: Id) -> &[&'a Path] {
        &self.places[id].promoted
    }

    /// The guards that a node itself holds, with all the guards inside them.
    pub fn guards(&self, id: Id) -> impl Iterator<Item = &'a Guard> {
        let outermost = match self.node(id) {
            Node::Choice(choice) => choice.branches.iter().map(|arm| &arm.when).collect(),
            Node::Loop(repeat) => repeat.until.iter().collect(),
            Node::Par(par) => match &par.join {
                Join::First { when } => vec![when],
                _ => Vec::new(),
            },
            _ => Vec::new(),
        };
        outermost.into_iter().flat_map(parts)
    }
}

/// A guard and all the guards inside it, in document order.
fn parts(guard: &Guard) -> impl Iterator<Item = &Guard> {
    let mut pending = vec![guard];
    std::iter::from_fn(move || {
        let guard = pending.pop()?;
        match guard {
            Guard::All { guards } | Guard::Any { guards } => pending.extend(guards.iter().rev()),
            Guard::Not { guard } => pending.push(guard),
            Guard::In { .. } | Guard::KOfN { .. } | Guard::KOfMap { .. } => {}
        }
        Some(guard)
    })
}
