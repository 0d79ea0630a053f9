//! Interprets the groups that run one child at a time: `seq`, `choice` and `loop`.

use zeroshot_protocol::graph::{Loop, Node};

use super::guard;
use super::scope::{Layer, NodeOutcome, Scope};
use super::{EngineError, Frame, NodeState, PendingResult, Traversal, unexpected_result};

/// The state of a `seq`, `choice` or `loop` that is waiting for its current child.
pub(super) struct SerialFrame {
    /// The index of the seq's child, the choice's arm or the loop's iteration.
    position: usize,
    /// The writes and outcomes of the earlier children.
    layer: Layer,
    pub child: Frame,
}

impl Traversal<'_> {
    pub(super) fn enter_serial(
        &mut self,
        group: &Node,
        scope: &Scope,
    ) -> Result<NodeState, EngineError> {
        let position = match group {
            Node::Choice(choice) => {
                let arms = &choice.branches;
                let taken = arms
                    .iter()
                    .position(|arm| guard::evaluate(&arm.when, scope));
                // The position after the last arm stands for `otherwise`.
                taken.unwrap_or(arms.len())
            }
            _ => 0,
        };
        let child_state = self.in_child(group, position, |traversal, child| {
            traversal.enter(child, scope)
        })?;
        self.run_children(group, position, Layer::default(), child_state, scope)
    }

    pub(super) fn resume_serial(
        &mut self,
        group: &Node,
        frame: SerialFrame,
        scope: &Scope,
        pending: PendingResult,
    ) -> Result<NodeState, EngineError> {
        let child_state = self.in_child(group, frame.position, |traversal, child| {
            traversal.resume(child, frame.child, &scope.with_layer(&frame.layer), pending)
        })?;
        self.run_children(group, frame.position, frame.layer, child_state, scope)
    }

    /// Takes the state of the child at `position`, and then enters one child after another until
    /// one has to wait or the group ends.
    fn run_children(
        &mut self,
        group: &Node,
        mut position: usize,
        mut layer: Layer,
        mut child_state: NodeState,
        scope: &Scope,
    ) -> Result<NodeState, EngineError> {
        loop {
            match child_state {
                NodeState::Waiting(child) => {
                    let frame = SerialFrame {
                        position,
                        layer,
                        child,
                    };
                    return Ok(NodeState::Waiting(Frame::Serial(Box::new(frame))));
                }
                NodeState::Terminated(outcomes, terminal) => {
                    layer.append_outcomes(outcomes);
                    return Ok(NodeState::Terminated(layer, terminal));
                }
                NodeState::Completed(child_layer) => layer.merge(child_layer),
            }
            position += 1;
            let has_next = match group {
                Node::Seq(seq) => position < seq.children.len(),
                Node::Loop(loop_node) => self.advance_loop(loop_node, position, &mut layer, scope),
                _ => false,
            };
            if !has_next {
                let (_, promoted_paths) = group.scope().ok_or_else(unexpected_result)?;
                return Ok(NodeState::Completed(layer.promote(promoted_paths)));
            }
            child_state = self.in_child(group, position, |traversal, child| {
                traversal.enter(child, &scope.with_layer(&layer))
            })?;
        }
    }

    /// Calls `action` with the child at `position`, and with the traversal positioned inside it.
    fn in_child(
        &mut self,
        group: &Node,
        position: usize,
        action: impl FnOnce(&mut Self, &Node) -> Result<NodeState, EngineError>,
    ) -> Result<NodeState, EngineError> {
        let depth = self.iterations.len();
        if let Node::Loop(_) = group {
            self.iterations.push(position);
        }
        let state = action(self, child_at(group, position)?);
        self.iterations.truncate(depth);
        state
    }

    /// Returns whether a loop that has completed this many `iterations` runs another one. If it
    /// does not, the loop's outcome is recorded in `layer`.
    fn advance_loop(
        &mut self,
        loop_node: &Loop,
        iterations: usize,
        layer: &mut Layer,
        scope: &Scope,
    ) -> bool {
        if let Some(until) = &loop_node.until
            && guard::evaluate(until, &scope.with_layer(layer))
        {
            layer.set_outcome(&loop_node.name, NodeOutcome::Group("converged"));
            return false;
        }
        let key = self.visit_key(&loop_node.name);
        let extensions = self
            .extended_loops
            .iter()
            .filter(|extended| **extended == key)
            .count();
        let max_iterations = loop_node
            .iteration_limit(self.input)
            .saturating_mul(extensions as u64 + 1);
        if (iterations as u64) < max_iterations {
            // A verdict does not outlive its iteration, because the next one changes the work.
            layer.clear_outcomes();
            return true;
        }
        self.transition
            .exhausted_loops
            .push((key, self.fork_path.clone()));
        layer.set_outcome(&loop_node.name, NodeOutcome::Group("exhausted"));
        false
    }
}

fn child_at(group: &Node, position: usize) -> Result<&Node, EngineError> {
    match group {
        Node::Seq(seq) => seq.children.get(position).ok_or_else(unexpected_result),
        Node::Loop(loop_node) => Ok(&loop_node.body),
        Node::Choice(choice) => {
            let arm = choice.branches.get(position).map(|arm| &arm.node);
            arm.or(choice.otherwise.as_deref()).ok_or_else(|| {
                EngineError(format!("no arm of the choice `{}` applies", choice.name))
            })
        }
        _ => Err(unexpected_result()),
    }
}
