//! The groups that run one child at a time: `seq`, `choice` and `loop`.

use std::ops::ControlFlow::{self, Break, Continue};

use zeroshot_protocol::graph::Node;

use super::guard::holds;
use super::scope::{Layer, Mark, Scope};
use super::{Arrival, Fault, Flow, Walk, out_of_step};

pub(super) struct Frame {
    /// The index of the seq's child, the choice's arm or the loop's iteration.
    position: usize,
    layer: Layer,
    pub child: super::Frame,
}

impl Walk<'_> {
    pub(super) fn enter_serial(&mut self, node: &Node, scope: &Scope) -> Result<Flow, Fault> {
        let position = match node {
            Node::Choice(choice) => {
                let taken = choice
                    .branches
                    .iter()
                    .position(|arm| holds(&arm.when, scope));
                taken.unwrap_or(choice.branches.len())
            }
            _ => 0,
        };
        let flow = self.in_child(node, position, |walk, child| walk.enter(child, scope))?;
        self.go_on(node, position, Layer::default(), flow, scope)
    }

    pub(super) fn resume_serial(
        &mut self,
        node: &Node,
        Frame {
            position,
            layer,
            child,
        }: Frame,
        scope: &Scope,
        arrival: Arrival,
    ) -> Result<Flow, Fault> {
        let flow = self.in_child(node, position, |walk, inner| {
            walk.resume(inner, child, &scope.with(&layer), arrival)
        })?;
        self.go_on(node, position, layer, flow, scope)
    }

    /// Enters one child after another, from the one that gave `flow`, until one waits or none is left.
    fn go_on(
        &mut self,
        node: &Node,
        mut position: usize,
        mut layer: Layer,
        mut flow: Flow,
        scope: &Scope,
    ) -> Result<Flow, Fault> {
        loop {
            match flow {
                Flow::Waiting(child) => {
                    let frame = Box::new(Frame {
                        position,
                        layer,
                        child,
                    });
                    return Ok(Flow::Waiting(super::Frame::Serial(frame)));
                }
                Flow::Ended(marks, terminal) => {
                    layer.gather_marks(marks);
                    return Ok(Flow::Ended(layer, terminal));
                }
                Flow::Continued(added) => layer.absorb(added),
            }
            position += 1;
            if self
                .before_child(node, position, &mut layer, scope)
                .is_break()
            {
                let (_, promoted) = node.scope().ok_or_else(out_of_step)?;
                return Ok(Flow::Continued(layer.promote(promoted)));
            }
            flow = self.in_child(node, position, |walk, child| {
                walk.enter(child, &scope.with(&layer))
            })?;
        }
    }

    fn in_child(
        &mut self,
        node: &Node,
        position: usize,
        act: impl FnOnce(&mut Self, &Node) -> Result<Flow, Fault>,
    ) -> Result<Flow, Fault> {
        let depth = self.iterations.len();
        self.iterations
            .extend(matches!(node, Node::Loop(_)).then_some(position));
        let flow = act(self, child_at(node, position)?);
        self.iterations.truncate(depth);
        flow
    }

    /// Whether the group goes on to `position`.
    fn before_child(
        &mut self,
        node: &Node,
        position: usize,
        layer: &mut Layer,
        scope: &Scope,
    ) -> ControlFlow<()> {
        match node {
            Node::Seq(seq) if position < seq.children.len() => Continue(()),
            Node::Loop(repeat) => {
                let converged = repeat
                    .until
                    .as_ref()
                    .is_some_and(|until| holds(until, &scope.with(layer)));
                let place = self.place(&repeat.name);
                let extensions = self
                    .extended
                    .iter()
                    .filter(|extended| **extended == place)
                    .count();
                if !converged && ((position / (extensions + 1)) as u64) < repeat.bound(self.input) {
                    // No verdict outlives its iteration: the work that it judged is about to change.
                    layer.forget_marks();
                    return Continue(());
                }
                self.advance
                    .exhausted
                    .extend((!converged).then(|| (place, self.route.clone())));
                let label = if converged { "converged" } else { "exhausted" };
                layer.mark(&repeat.name, Mark::Group(label));
                Break(())
            }
            _ => Break(()),
        }
    }
}

fn child_at(node: &Node, position: usize) -> Result<&Node, Fault> {
    match node {
        Node::Seq(seq) => seq.children.get(position).ok_or_else(out_of_step),
        Node::Loop(repeat) => Ok(&repeat.body),
        Node::Choice(choice) => {
            let arm = choice.branches.get(position).map(|arm| &arm.node);
            let no_arm = || Fault(format!("no arm of the choice `{}` applies", choice.name));
            arm.or(choice.otherwise.as_deref()).ok_or_else(no_arm)
        }
        _ => Err(out_of_step()),
    }
}
