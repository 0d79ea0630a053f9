//! The intermediate forms between an item of a short file and finished graph nodes.

use zeroshot_protocol::graph::{Arm, Guard, Node};
use zeroshot_protocol::text::Name;

use super::build;
use super::items::Item;

/// A part of a compiled list of steps. `Compiler::join_fragments` nests the parts into one node.
#[expect(
    clippy::large_enum_variant,
    reason = "half of all fragments are nodes, and none lives long"
)]
pub enum Fragment {
    Node(Node),
    /// The arms of a choice that handle the failures of the preceding node. What follows in the
    /// list becomes the choice's `otherwise`.
    Exits {
        name: Name,
        arms: Vec<Arm>,
        /// Whether one of the arms skips the rest of the list. All other arms end the run.
        skips_rest: bool,
    },
}

/// What happens when a check rejects the work.
#[derive(Clone, Copy, PartialEq)]
pub enum OnRejection {
    FailRun,
    /// The loop skips the rest of this round, and starts the next one.
    SkipRestOfRound,
    /// The round continues, and the loop's `until` sees the rejection.
    FinishRound,
}

impl OnRejection {
    /// Returns whether `item` is a check whose message goes to the next round of its loop.
    pub fn gives_feedback(self, item: &Item) -> bool {
        self != Self::FailRun && item.is_check()
    }
}

/// The node for one item, before the choice that handles its failures is added.
pub struct UnroutedNode {
    pub node: Node,
    pub failures: Vec<FailureCase>,
    /// The guard that is true if the item rejected the work. It is `None` if the item cannot
    /// reject.
    pub rejected: Option<Guard>,
}

/// One way in which an item can fail the run.
pub struct FailureCase {
    pub when: Guard,
    /// The end of the run's failure reason, such as `failed` in `worker_failed`.
    pub suffix: &'static str,
}

impl UnroutedNode {
    /// Wraps the step or verifier that `item` compiled to.
    pub fn for_executable(item: &Item, node: Node) -> Self {
        let error = FailureCase {
            when: build::has_error(node.name()),
            suffix: "failed",
        };
        Self {
            failures: vec![error],
            rejected: item.own_rejection_guard(node.name()),
            node,
        }
    }
}
