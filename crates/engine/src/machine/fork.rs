//! The groups that run lanes side by side: the branches of a `par` and the items of a `map`.

use std::collections::BTreeMap;

use serde_json::Value;
use zeroshot_protocol::graph::{Join, Map, Par};

use super::guard::holds;
use super::scope::{Layer, Mark, Scope};
use super::{Arrival, Fault, Flow, Lane, Terminal, Walk, out_of_step};

#[derive(Default)]
pub(super) struct Frame {
    fork: u64,
    pub waiting: BTreeMap<usize, super::Frame>,
    /// Lanes that count towards the join, in order of completion.
    completed: Vec<(usize, Layer)>,
    /// The marks of lanes that ended and do not count.
    spent: Layer,
    /// The first terminal that a lane reached.
    terminal: Option<Terminal>,
    items: Vec<Value>,
}

impl Frame {
    fn lane(&self, index: usize) -> Lane {
        Lane {
            fork: self.fork,
            index,
        }
    }

    fn take_lane<'a>(
        &mut self,
        arrival: Arrival<'a>,
    ) -> Result<(usize, super::Frame, Arrival<'a>), Fault> {
        let (&Lane { index, .. }, route) = arrival.route.split_first().ok_or_else(out_of_step)?;
        let lane = self.waiting.remove(&index).ok_or_else(out_of_step)?;
        Ok((index, lane, Arrival { route, ..arrival }))
    }

    fn record(&mut self, index: usize, flow: Flow, counts: impl FnOnce(&Layer) -> bool) {
        match flow {
            Flow::Waiting(lane) => drop(self.waiting.insert(index, lane)),
            Flow::Continued(layer) if counts(&layer) => self.completed.push((index, layer)),
            Flow::Continued(layer) => self.spent.gather_marks(layer),
            Flow::Ended(layer, terminal) => {
                self.spent.gather_marks(layer);
                self.terminal.get_or_insert(terminal);
            }
        }
    }

    /// The marks of every lane that has ended, without any of their writes.
    fn into_marks(mut self) -> Layer {
        self.completed
            .into_iter()
            .for_each(|(_, layer)| self.spent.gather_marks(layer));
        self.spent
    }
}

impl Walk<'_> {
    pub(super) fn enter_par(&mut self, par: &Par, scope: &Scope) -> Result<Flow, Fault> {
        let mut frame = self.new_fork();
        for (index, branch) in par.branches.iter().enumerate() {
            let flow = self.in_branch(frame.lane(index), |walk| walk.enter(branch, scope))?;
            frame.record(index, flow, |layer| satisfies(par, layer, scope));
        }
        Ok(self.join(par, frame))
    }

    pub(super) fn resume_par(
        &mut self,
        par: &Par,
        mut frame: Box<Frame>,
        scope: &Scope,
        arrival: Arrival,
    ) -> Result<Flow, Fault> {
        let (index, lane, arrival) = frame.take_lane(arrival)?;
        let branch = &par.branches[index];
        let flow = self.in_branch(frame.lane(index), |walk| {
            walk.resume(branch, lane, scope, arrival)
        })?;
        frame.record(index, flow, |layer| satisfies(par, layer, scope));
        Ok(self.join(par, frame))
    }

    fn join(&mut self, par: &Par, mut frame: Box<Frame>) -> Flow {
        let reached = frame.completed.len() >= par.needed();
        if !reached && !frame.waiting.is_empty() {
            return Flow::Waiting(super::Frame::Fork(frame));
        }
        self.abandon_lanes(&mut frame);
        let mut layer = if reached {
            let mut merged = Layer::default();
            let winners = frame.completed.into_iter().take(par.needed());
            winners.for_each(|(_, winner)| merged.absorb(winner));
            merged.promote(&par.promoted_state_paths)
        } else {
            // A later guard must still see a rejection that kept the join from being reached.
            frame.into_marks()
        };
        let label = match (&par.join, reached) {
            (Join::First { .. }, true) => "satisfied",
            (Join::First { .. }, false) => "no_satisfier",
            (_, true) => "reached",
            (_, false) => "quorum_unreachable",
        };
        layer.mark(&par.name, Mark::Group(label));
        Flow::Continued(layer)
    }

    pub(super) fn enter_map(&mut self, map: &Map, scope: &Scope) -> Result<Flow, Fault> {
        let Some(Value::Array(items)) = scope.select(&map.over) else {
            return Err(Fault(format!(
                "map `{}` reads `{}`, which is absent",
                map.name, map.over.path
            )));
        };
        if items.len() as u64 > map.max_items.get() {
            let mut layer = Layer::default();
            layer.mark(&map.name, Mark::Group("overflow"));
            return Ok(Flow::Continued(layer));
        }
        let mut frame = self.new_fork();
        for (index, item) in items.iter().enumerate() {
            let flow = self.in_item(frame.lane(index), |walk| {
                walk.enter(&map.body, &scope.with_item(item))
            })?;
            frame.record(index, flow, |_| true);
        }
        frame.items = items;
        Ok(self.collect(map, frame))
    }

    pub(super) fn resume_map(
        &mut self,
        map: &Map,
        mut frame: Box<Frame>,
        scope: &Scope,
        arrival: Arrival,
    ) -> Result<Flow, Fault> {
        let (index, lane, arrival) = frame.take_lane(arrival)?;
        let scope = scope.with_item(&frame.items[index]);
        let flow = self.in_item(frame.lane(index), |walk| {
            walk.resume(&map.body, lane, &scope, arrival)
        })?;
        frame.record(index, flow, |_| true);
        Ok(self.collect(map, frame))
    }

    fn collect(&mut self, map: &Map, mut frame: Box<Frame>) -> Flow {
        if let Some(terminal) = frame.terminal.take() {
            self.abandon_lanes(&mut frame);
            return Flow::Ended(frame.into_marks(), terminal);
        }
        if !frame.waiting.is_empty() {
            return Flow::Waiting(super::Frame::Fork(frame));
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
        layer.gather_marks(frame.into_marks());
        layer.mark(&map.name, Mark::Group("ok"));
        Flow::Continued(layer)
    }

    fn abandon_lanes(&mut self, frame: &mut Frame) {
        std::mem::take(&mut frame.waiting)
            .into_values()
            .for_each(|lane| self.abandon(lane));
    }

    fn new_fork(&mut self) -> Box<Frame> {
        Box::new(Frame {
            fork: self.next_serial(),
            ..Frame::default()
        })
    }

    fn in_branch<T>(&mut self, lane: Lane, act: impl FnOnce(&mut Self) -> T) -> T {
        self.route.0.push(lane);
        let result = act(self);
        self.route.0.pop();
        result
    }

    fn in_item<T>(&mut self, lane: Lane, act: impl FnOnce(&mut Self) -> T) -> T {
        self.item.push(lane.index);
        let result = self.in_branch(lane, act);
        self.item.pop();
        result
    }
}

fn satisfies(par: &Par, branch: &Layer, scope: &Scope) -> bool {
    match &par.join {
        Join::First { when } => holds(when, &scope.with(branch)),
        _ => true,
    }
}
