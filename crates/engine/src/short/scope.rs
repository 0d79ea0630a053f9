//! What a step can see from where it stands.

use std::collections::{BTreeMap, BTreeSet};

use zeroshot_protocol::graph::{Field, Labels};
use zeroshot_protocol::text::Name;

use super::build;

#[derive(Clone, Default)]
pub struct Scope {
    /// The cases around it, as in `critical.`.
    pub prefix: String,
    /// What earlier steps have handed on.
    pub outputs: BTreeSet<Name>,
    /// The earlier agents that surely picked one of their `answers`, with their names in the graph.
    pub answers: BTreeMap<Name, (Name, Labels)>,
    /// What the checks of the loops around it write.
    pub feedback: BTreeSet<Name>,
    /// The nearest loop, unless only its last check leads here.
    pub repeat: Option<Name>,
    pub each: Option<InEach>,
    /// In a loop, a step may read what a later one wrote in the round before.
    pub is_in_loop: bool,
    /// Whether the nearest loop has one, so that its reviews may give commands.
    pub has_recheck: bool,
}

/// The nearest `each`.
#[derive(Clone)]
pub struct InEach {
    pub name: Name,
    pub item: BTreeMap<Name, Field>,
    /// False in a case, which not every item takes.
    pub collects: bool,
}

impl Scope {
    /// A step's name in the graph.
    pub fn qualified(&self, name: &Name) -> Name {
        build::name(format!("{}{name}", self.prefix))
    }
}

pub fn feedback_of(check: &Name) -> Name {
    build::name(format!(
        "{}Feedback",
        if check.as_str() == "deliver" {
            "delivery"
        } else {
            check.as_str()
        }
    ))
}
