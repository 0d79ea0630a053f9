//! Interprets the groups that run concurrently: `par` and `map`. Both are called forks here, and
//! each child of a `par` or item of a `map` is a branch.

use std::collections::BTreeMap;

use serde_json::Value;
use zeroshot_protocol::graph::{Join, Map, Par};

use super::guard;
use super::scope::{Layer, NodeOutcome, Scope};
use super::visit::Branch;
use super::{EngineError, Frame, NodeState, PendingResult, Terminal, Traversal, unexpected_result};

/// The state of a `par` or `map` that is waiting for its branches.
#[derive(Default)]
pub(super) struct ForkFrame {
    fork_id: u64,
    /// The branches that have not ended, by index.
    pub waiting: BTreeMap<usize, Frame>,
    /// The branches that count towards the join, in order of completion.
    completed: Vec<(usize, Layer)>,
    /// The node outcomes of the branches that ended but do not count towards the join.
    discarded: Layer,
    /// The first `succeed` or `fail` that a branch reached.
    terminal: Option<Terminal>,
    /// The list that a `map` iterates over.
    items: Vec<Value>,
}

impl ForkFrame {
    fn branch(&self, index: usize) -> Branch {
        Branch {
            fork_id: self.fork_id,
            index,
        }
    }

    /// Removes the waiting branch that `pending` belongs to, and returns its index and frame. The
    /// path of `pending` then starts inside that branch.
    fn take_branch(&mut self, pending: &mut PendingResult) -> Result<(usize, Frame), EngineError> {
        let (branch, rest) = pending
            .branches
            .split_first()
            .ok_or_else(unexpected_result)?;
        let frame = self
            .waiting
            .remove(&branch.index)
            .ok_or_else(unexpected_result)?;
        pending.branches = rest;
        Ok((branch.index, frame))
    }

    /// Records the new state of a branch.
    fn record(
        &mut self,
        index: usize,
        state: NodeState,
        counts_for_join: impl FnOnce(&Layer) -> bool,
    ) {
        match state {
            NodeState::Waiting(frame) => {
                self.waiting.insert(index, frame);
            }
            NodeState::Completed(layer) if counts_for_join(&layer) => {
                self.completed.push((index, layer));
            }
            NodeState::Completed(layer) => self.discarded.append_outcomes(layer),
            NodeState::Terminated(layer, terminal) => {
                self.discarded.append_outcomes(layer);
                self.terminal.get_or_insert(terminal);
            }
        }
    }

    /// Returns the node outcomes of every branch that has ended, without any of their writes.
    fn into_outcomes(self) -> Layer {
        let mut outcomes = self.discarded;
        for (_, layer) in self.completed {
            outcomes.append_outcomes(layer);
        }
        outcomes
    }
}

impl Traversal<'_> {
    pub(super) fn enter_par(&mut self, par: &Par, scope: &Scope) -> Result<NodeState, EngineError> {
        let mut frame = self.new_fork();
        for (index, node) in par.branches.iter().enumerate() {
            let branch = frame.branch(index);
            let state = self.in_branch(branch, |traversal| traversal.enter(node, scope))?;
            frame.record(index, state, |layer| counts_for_join(par, layer, scope));
        }
        Ok(self.try_finish_par(par, frame))
    }

    pub(super) fn resume_par(
        &mut self,
        par: &Par,
        mut frame: Box<ForkFrame>,
        scope: &Scope,
        mut pending: PendingResult,
    ) -> Result<NodeState, EngineError> {
        let (index, branch_frame) = frame.take_branch(&mut pending)?;
        let state = self.in_branch(frame.branch(index), |traversal| {
            traversal.resume(&par.branches[index], branch_frame, scope, pending)
        })?;
        frame.record(index, state, |layer| counts_for_join(par, layer, scope));
        Ok(self.try_finish_par(par, frame))
    }

    /// Completes the `par` if its join is reached or all its branches have ended.
    fn try_finish_par(&mut self, par: &Par, mut frame: Box<ForkFrame>) -> NodeState {
        let is_joined = frame.completed.len() >= par.required_branches();
        if !is_joined && !frame.waiting.is_empty() {
            return NodeState::Waiting(Frame::Fork(frame));
        }
        self.cancel_branches(&mut frame);
        let mut layer = if is_joined {
            let mut merged = Layer::default();
            for (_, winner) in frame.completed.into_iter().take(par.required_branches()) {
                merged.merge(winner);
            }
            merged.promote(&par.promoted_state_paths)
        } else {
            // A later guard must still see a rejection that kept the join from being reached.
            frame.into_outcomes()
        };
        let label = match par.join {
            Join::First { .. } if is_joined => "satisfied",
            Join::First { .. } => "no_satisfier",
            _ if is_joined => "reached",
            _ => "quorum_unreachable",
        };
        layer.set_outcome(&par.name, NodeOutcome::Group(label));
        NodeState::Completed(layer)
    }

    pub(super) fn enter_map(&mut self, map: &Map, scope: &Scope) -> Result<NodeState, EngineError> {
        let Some(Value::Array(items)) = scope.select(&map.over) else {
            let message = format!(
                "map `{}` reads `{}`, which is absent",
                map.name, map.over.path
            );
            return Err(EngineError(message));
        };
        if items.len() as u64 > map.max_items.get() {
            let mut layer = Layer::default();
            layer.set_outcome(&map.name, NodeOutcome::Group("overflow"));
            return Ok(NodeState::Completed(layer));
        }
        let mut frame = self.new_fork();
        for (index, item) in items.iter().enumerate() {
            let state = self.in_map_item(frame.branch(index), |traversal| {
                traversal.enter(&map.body, &scope.with_item(item))
            })?;
            frame.record(index, state, |_| true);
        }
        frame.items = items;
        Ok(self.try_finish_map(map, frame))
    }

    pub(super) fn resume_map(
        &mut self,
        map: &Map,
        mut frame: Box<ForkFrame>,
        scope: &Scope,
        mut pending: PendingResult,
    ) -> Result<NodeState, EngineError> {
        let (index, item_frame) = frame.take_branch(&mut pending)?;
        let scope = scope.with_item(&frame.items[index]);
        let state = self.in_map_item(frame.branch(index), |traversal| {
            traversal.resume(&map.body, item_frame, &scope, pending)
        })?;
        frame.record(index, state, |_| true);
        Ok(self.try_finish_map(map, frame))
    }

    /// Ends the `map` if an item reached a terminal or all items have completed. A promoted path
    /// becomes the list of the items' values, but only if every item wrote it.
    fn try_finish_map(&mut self, map: &Map, mut frame: Box<ForkFrame>) -> NodeState {
        if let Some(terminal) = frame.terminal.take() {
            self.cancel_branches(&mut frame);
            return NodeState::Terminated(frame.into_outcomes(), terminal);
        }
        if !frame.waiting.is_empty() {
            return NodeState::Waiting(Frame::Fork(frame));
        }
        frame.completed.sort_by_key(|(index, _)| *index);
        let mut layer = Layer::default();
        for path in &map.promoted_state_paths {
            let values = frame
                .completed
                .iter()
                .map(|(_, item)| item.read(path, || None));
            if let Some(values) = values.collect() {
                layer.write(path, Value::Array(values));
            }
        }
        layer.append_outcomes(frame.into_outcomes());
        layer.set_outcome(&map.name, NodeOutcome::Group("ok"));
        NodeState::Completed(layer)
    }

    pub(super) fn cancel_branches(&mut self, frame: &mut ForkFrame) {
        for branch_frame in std::mem::take(&mut frame.waiting).into_values() {
            self.cancel(branch_frame);
        }
    }

    fn new_fork(&mut self) -> Box<ForkFrame> {
        Box::new(ForkFrame {
            fork_id: self.next_id(),
            ..ForkFrame::default()
        })
    }

    /// Calls `action` with the traversal positioned inside `branch`.
    fn in_branch<T>(&mut self, branch: Branch, action: impl FnOnce(&mut Self) -> T) -> T {
        self.fork_path.0.push(branch);
        let result = action(self);
        self.fork_path.0.pop();
        result
    }

    /// Works like `in_branch`, and also records the index of the map item.
    fn in_map_item<T>(&mut self, branch: Branch, action: impl FnOnce(&mut Self) -> T) -> T {
        self.map_indices.push(branch.index);
        let result = self.in_branch(branch, action);
        self.map_indices.pop();
        result
    }
}

/// Returns whether a completed branch counts towards the join. Only a `first` join has a condition.
fn counts_for_join(par: &Par, branch: &Layer, scope: &Scope) -> bool {
    match &par.join {
        Join::First { when } => guard::evaluate(when, &scope.with_layer(branch)),
        _ => true,
    }
}
