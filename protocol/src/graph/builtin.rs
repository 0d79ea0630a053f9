//! The worker references that name a built-in worker. Any other reference is only a label.

use super::Reference;
use crate::follow_up::DeliverMode;

/// What a built-in delivery worker does. The number is the version of the worker's contract.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    Push,
    PullRequest(u8),
    Merge(u8),
    Comment,
}

impl Delivery {
    /// An extra label that a Git delivery node may declare. Failures that have no label of their
    /// own are then returned to the graph for repair.
    pub const REPAIR: &str = "repair_required";

    /// Returns how the worker delivers files, or `None` if it delivers none.
    pub fn mode(self) -> Option<DeliverMode> {
        match self {
            Self::Push => Some(DeliverMode::Push),
            Self::PullRequest(_) => Some(DeliverMode::PullRequest),
            Self::Merge(_) => Some(DeliverMode::Merge),
            Self::Comment => None,
        }
    }
}

impl Reference {
    /// The verifier that reruns the failing commands that reviewers gave and that were confirmed.
    /// It needs no binding in the plan.
    pub const RECHECK: &str = "builtin.recheck@1";

    /// The verifier whose verdict a person gives.
    pub const REQUEST: &str = "builtin.request.ask@1";

    pub fn is_request(&self) -> bool {
        self.as_str() == Self::REQUEST
    }

    pub fn is_recheck(&self) -> bool {
        self.as_str() == Self::RECHECK
    }

    /// Returns true if the worker pushes files, as every delivery except a comment does.
    pub fn delivers_files(&self) -> bool {
        self.delivery()
            .is_some_and(|delivery| delivery != Delivery::Comment)
    }

    pub fn delivery(&self) -> Option<Delivery> {
        match self.as_str() {
            "builtin.git-delivery.push@1" => Some(Delivery::Push),
            "builtin.git-delivery.pr@1" => Some(Delivery::PullRequest(1)),
            "builtin.git-delivery.pr@2" => Some(Delivery::PullRequest(2)),
            "builtin.git-delivery.merge@1" => Some(Delivery::Merge(1)),
            "builtin.git-delivery.merge@2" => Some(Delivery::Merge(2)),
            "builtin.git-delivery.merge@3" => Some(Delivery::Merge(3)),
            "builtin.comment-delivery.post@1" => Some(Delivery::Comment),
            _ => None,
        }
    }
}
