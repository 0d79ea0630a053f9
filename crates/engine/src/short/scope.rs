//! Tracks what a step can read, and what surrounds it, at its position in a short file.

use std::collections::{BTreeMap, BTreeSet};

use zeroshot_protocol::graph::{Field, Labels};
use zeroshot_protocol::text::Name;

use super::build;

#[derive(Clone, Default)]
pub struct Scope {
    /// The prefix that the enclosing cases add to node names, such as `critical.`.
    pub prefix: String,
    /// The outputs of earlier steps.
    pub outputs: BTreeSet<Name>,
    /// The earlier agents that have certainly picked one of their `answers`. Each name in the file
    /// maps to the name of the agent's node and to its possible answers.
    pub answers: BTreeMap<Name, (Name, Labels)>,
    /// The feedback fields of the checks in the enclosing loops.
    pub feedback: BTreeSet<Name>,
    /// The nearest loop whose repeated items contain the step.
    pub repair_loop: Option<Name>,
    pub each: Option<EachScope>,
    /// Whether the step is in a loop, where it may read what a later step wrote in the last round.
    pub is_in_loop: bool,
    /// Whether the nearest loop has a `recheck`, so that its reviews may give reproduction
    /// commands.
    pub has_recheck: bool,
}

/// The nearest enclosing `each`.
#[derive(Clone)]
pub struct EachScope {
    pub name: Name,
    pub item_fields: BTreeMap<Name, Field>,
    /// Whether the `each` collects this step's outputs. It does not inside a case of a `branch`,
    /// because not every item takes that case.
    pub collects_outputs: bool,
}

impl Scope {
    /// Returns the name of a step's node in the graph.
    pub fn qualify(&self, step: &Name) -> Name {
        build::name(format!("{}{step}", self.prefix))
    }

    /// Returns the name of the `succeed` node that is added at the end of the run.
    pub fn final_node_name(&self) -> Name {
        build::name(format!("{}run.done", self.prefix))
    }

    /// Returns the scope inside the case of a `branch` whose first label is `label`.
    pub fn enter_case(&self, label: &Name) -> Self {
        let mut scope = self.clone();
        scope.prefix += &format!("{label}.");
        if let Some(each) = &mut scope.each {
            each.collects_outputs = false;
        }
        scope
    }
}

/// Returns the field of the state that holds the latest message of the check with this name.
pub fn feedback_field(check: &str) -> Name {
    let subject = if check == "deliver" {
        "delivery"
    } else {
        check
    };
    build::name(format!("{subject}Feedback"))
}
