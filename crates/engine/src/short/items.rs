//! The tree of a short file's steps. Each entry of a `steps` list is an *item*.

use std::collections::BTreeMap;

use zeroshot_protocol::approval::{ACCEPTED, REJECTED, VERDICT};
use zeroshot_protocol::constraints::Linter;
use zeroshot_protocol::graph::{
    Channel, Count, Delivery, Guard, NonEmpty, Path, Type, WriteBinding,
};
use zeroshot_protocol::plan::{Argument, Workspace};
use zeroshot_protocol::text::Name;

use super::build;
use super::scope::{Scope, feedback_field};
use super::syntax::{self, DeliveryMode};
use crate::document::Pointer;

/// The signal in which an agent with `answers` gives the one that it picked.
pub const ANSWER_SIGNAL: &str = "answer";

pub struct Item {
    pub name: Name,
    /// Points at the key that gives the item's kind and name, such as `step: worker`.
    pub name_pointer: Pointer,
    /// Points at the whole item.
    pub pointer: Pointer,
    pub kind: ItemKind,
}

pub enum ItemKind {
    Work(Box<Work>),
    Loop(Loop),
    Parallel {
        items: Vec<Item>,
        quorum: Option<Count>,
    },
    Sequence(Vec<Item>),
    Each(Each),
    /// A `branch`. The item's name is that of the earlier step whose answer picks the case.
    Branch(Vec<Case>),
    Deliver(Deliver),
    Succeed,
    /// A `fail`. The item's name is the run's failure reason.
    Fail,
}

pub struct Loop {
    pub rounds: Count,
    /// The path in the run's input whose value replaces `rounds`.
    pub rounds_from: Option<Path>,
    pub items: Vec<Item>,
}

pub struct Each {
    pub over: Name,
    pub max_items: Count,
    pub items: Vec<Item>,
}

/// One case of a `branch`.
pub struct Case {
    pub labels: Vec<Name>,
    pub pointer: Pointer,
    pub items: Vec<Item>,
}

/// The key that names a [`Work`] item in the file.
#[derive(Clone, Copy, PartialEq)]
pub enum WorkKind {
    Step,
    Review,
    Ask,
    Command,
    Tests,
    Constraints,
    Recheck,
    Approve,
}

/// One agent, command or built-in check.
pub struct Work {
    pub kind: WorkKind,
    /// The item's keys as they are written. The fields below are those that need further parsing.
    pub keys: syntax::Work,
    pub command: Option<NonEmpty<Argument>>,
    pub linters: Vec<Linter>,
    pub output: BTreeMap<Name, Type>,
    pub timeout_ms: Option<Count>,
}

pub struct Deliver {
    /// The mode after any override from the command line.
    pub mode: DeliveryMode,
    /// The item's keys as they are written.
    pub keys: syntax::Deliver,
    /// Whether a loop repairs what the delivery refuses. Only then is a push a check.
    pub is_in_repair_loop: bool,
    pub timeout_ms: Option<Count>,
}

impl Work {
    pub fn is_agent(&self) -> bool {
        self.keys.prompt.is_some() && self.kind != WorkKind::Approve
    }

    /// Returns whether its edits stay in the run's workspace.
    pub fn is_writer(&self) -> bool {
        self.kind == WorkKind::Step || self.keys.workspace == Some(Workspace::Shared)
    }
}

impl Each {
    /// Returns the outputs that this `each` collects into lists. Those of a `branch` or a nested
    /// `each` are left out, because not every item has them.
    pub fn collected_outputs(&self) -> BTreeMap<&Name, &Type> {
        let mut outputs = BTreeMap::new();
        let mut pending = Vec::from_iter(&self.items);
        while let Some(item) = pending.pop() {
            match &item.kind {
                ItemKind::Work(work) => outputs.extend(&work.output),
                ItemKind::Branch(_) | ItemKind::Each(_) => {}
                _ => pending.extend(item.children()),
            }
        }
        outputs
    }
}

impl Item {
    pub fn children(&self) -> Vec<&Item> {
        match &self.kind {
            ItemKind::Loop(Loop { items, .. })
            | ItemKind::Each(Each { items, .. })
            | ItemKind::Parallel { items, .. }
            | ItemKind::Sequence(items) => items.iter().collect(),
            ItemKind::Branch(cases) => cases.iter().flat_map(|case| &case.items).collect(),
            _ => Vec::new(),
        }
    }

    /// Returns this item and all its descendants.
    pub fn walk(&self) -> Vec<&Item> {
        let descendants = self.children().into_iter().flat_map(Item::walk);
        std::iter::once(self).chain(descendants).collect()
    }

    pub fn work(&self) -> Option<&Work> {
        match &self.kind {
            ItemKind::Work(work) => Some(work),
            _ => None,
        }
    }

    pub fn is_work(&self, kind: WorkKind) -> bool {
        self.work().is_some_and(|work| work.kind == kind)
    }

    /// Returns whether the item itself can reject the work.
    pub fn is_check(&self) -> bool {
        match &self.kind {
            ItemKind::Work(work) => !matches!(work.kind, WorkKind::Step | WorkKind::Ask),
            ItemKind::Deliver(deliver) => match deliver.mode {
                DeliveryMode::PullRequest | DeliveryMode::Merge => true,
                DeliveryMode::Push => deliver.is_in_repair_loop,
                DeliveryMode::None | DeliveryMode::Comment => false,
            },
            _ => false,
        }
    }

    /// Returns the checks whose verdicts a guard can test after this item: the item itself, the
    /// checks directly in a `parallel`, or the only step of an `each`.
    pub fn checks(&self) -> Vec<&Item> {
        let candidates = match &self.kind {
            ItemKind::Parallel { items, .. } => items,
            ItemKind::Each(each) if each.items.len() == 1 => &each.items,
            _ => std::slice::from_ref(self),
        };
        candidates.iter().filter(|item| item.is_check()).collect()
    }

    pub fn has_checks(&self) -> bool {
        !self.checks().is_empty()
    }

    /// Returns whether every route through the item ends the run.
    pub fn always_ends_run(&self) -> bool {
        match &self.kind {
            ItemKind::Succeed | ItemKind::Fail => true,
            ItemKind::Branch(cases) => !cases.is_empty() && cases.iter().all(Case::always_ends_run),
            ItemKind::Sequence(items) => items.iter().any(Item::always_ends_run),
            _ => false,
        }
    }

    /// Returns the field of the state that holds this check's latest message.
    pub fn feedback_field(&self) -> Name {
        feedback_field(self.name.as_str())
    }

    /// Returns the binding that writes the message of this check's `node` to its feedback field.
    pub fn feedback_binding(&self, node: &Name) -> WriteBinding {
        let target = build::path([&self.feedback_field()]);
        build::write_binding(target, node, Channel::Diagnostic, &build::name("message"))
    }

    /// Returns the guard that is true if this item's checks reject the work. A `parallel` with a
    /// `quorum` rejects if too few checks accept, and anything else rejects if any check does.
    pub fn rejection_guard(&self, scope: &Scope) -> Option<Guard> {
        let checks = self.checks().into_iter();
        let ItemKind::Parallel {
            quorum: Some(quorum),
            ..
        } = self.kind
        else {
            let guards =
                checks.filter_map(|check| check.own_rejection_guard(&scope.qualify(&check.name)));
            return build::any(guards.collect());
        };
        let verdicts: Vec<_> = checks
            .map(|check| build::signal_control(&scope.qualify(&check.name), VERDICT))
            .collect();
        Some(build::not(Guard::KOfN {
            count: quorum,
            values: verdicts.try_into().ok()?,
            labels: build::labels([ACCEPTED]),
        }))
    }

    /// Returns the guard that is true if this item's `node` rejects, or `None` if it is not a
    /// check.
    pub fn own_rejection_guard(&self, node: &Name) -> Option<Guard> {
        self.is_check().then(|| match &self.kind {
            ItemKind::Deliver(deliver) if deliver.mode == DeliveryMode::Push => {
                build::has_signal(node, "delivery", build::labels([Delivery::REPAIR]))
            }
            ItemKind::Deliver(_) => {
                let labels = build::labels(["ci_failed", "conflict", Delivery::REPAIR]);
                build::has_signal(node, "delivery", labels)
            }
            _ => build::has_signal(node, VERDICT, build::labels([REJECTED])),
        })
    }
}

impl Case {
    pub fn always_ends_run(&self) -> bool {
        self.items.iter().any(Item::always_ends_run)
    }
}
