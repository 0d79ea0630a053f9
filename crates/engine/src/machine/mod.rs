//! Routing: given how one visit ended, which visits start next and which are no longer wanted.
//!
//! A node that is waiting for visits is a frame, and frames nest as the graph does. Attempts,
//! corrections and stopping are not known here; they belong to `run`.

mod executable;
mod fork;
mod guard;
mod scope;
mod serial;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use zeroshot_protocol::ending::NodeError;
use zeroshot_protocol::graph::{Fail, Graph, Node};
use zeroshot_protocol::text::Name;

use self::scope::{Layer, Scope};
use crate::value::fill_defaults;

/// Nested maps and loops of empty groups could otherwise keep one decision busy for hours.
const MAX_ENTRIES_PER_DECISION: u32 = 2_000_000;

/// A step or verifier that the graph has reached.
#[derive(Debug, Clone)]
pub struct Visit {
    pub id: VisitId,
    pub place: Place,
    pub route: Route,
    pub input: Value,
}

/// One visit to a node, in terms that stay the same when the graph is played again.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Place {
    pub node: Name,
    /// Its index in each enclosing map, outermost first.
    pub item: Vec<usize>,
    /// Likewise for loops.
    pub iterations: Vec<usize>,
}

/// The branch or item taken at each enclosing fork, outermost first.
#[derive(Debug, Clone, Default)]
pub struct Route(Vec<Lane>);

#[derive(Debug, Clone, Copy, PartialEq)]
struct Lane {
    /// Tells one entry into a `par` or `map` from all others.
    fork: u64,
    index: usize,
}

impl Route {
    /// Whether the two run side by side, so that neither depends on the other.
    pub fn is_beside(&self, other: &Self) -> bool {
        let parting = self
            .0
            .iter()
            .zip(&other.0)
            .find(|(ours, theirs)| ours != theirs);
        parting.is_some_and(|(ours, theirs)| ours.fork == theirs.fork)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct VisitId(u64);

/// How the graph ended.
#[derive(Debug, Clone, PartialEq)]
pub enum Terminal {
    Succeeded(Value),
    Failed(Fail),
}

/// A state that admission should have ruled out, or a limit on work.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fault(String);

/// What follows from one step of the machine. A visit can be in both lists.
#[derive(Debug, Default)]
pub struct Advance {
    pub started: Vec<Visit>,
    pub dropped: Vec<VisitId>,
    /// The loops that ran out of iterations.
    pub exhausted: Vec<(Place, Route)>,
    pub terminal: Option<Terminal>,
}

#[derive(Default)]
pub struct Machine {
    initial: Layer,
    root: Option<Frame>,
    /// Numbers visits and forks.
    serial: u64,
    extended: Vec<Place>,
}

impl Machine {
    /// A loop gets its bound once more for each time that it is in `extended`.
    pub fn new(extended: Vec<Place>) -> Self {
        Self {
            extended,
            ..Self::default()
        }
    }

    pub fn start(&mut self, graph: &Graph, input: &Value) -> Result<Advance, Fault> {
        let mut state = input.clone();
        if let Some((declared, _)) = graph.root.scope() {
            fill_defaults(declared, &mut state);
        }
        self.initial.write(&[], state);
        self.step(input, |walk, scope| walk.enter(&graph.root, scope))
    }

    /// Goes on from a visit that was started and has not been dropped.
    pub fn resume(
        &mut self,
        graph: &Graph,
        input: &Value,
        visit: &Visit,
        result: Result<Value, NodeError>,
    ) -> Result<Advance, Fault> {
        let frame = self.root.take().ok_or_else(out_of_step)?;
        let arrival = Arrival {
            route: &visit.route.0,
            result,
        };
        self.step(input, |walk, scope| {
            walk.resume(&graph.root, frame, scope, arrival)
        })
    }

    fn step(
        &mut self,
        input: &Value,
        act: impl FnOnce(&mut Walk, &Scope) -> Result<Flow, Fault>,
    ) -> Result<Advance, Fault> {
        let mut walk = Walk {
            input,
            serial: &mut self.serial,
            extended: &self.extended,
            entries: 0,
            route: Route::default(),
            item: Vec::new(),
            iterations: Vec::new(),
            advance: Advance::default(),
        };
        match act(&mut walk, &Scope::root(&self.initial))? {
            Flow::Waiting(frame) => self.root = Some(frame),
            Flow::Ended(_, terminal) => walk.advance.terminal = Some(terminal),
            Flow::Continued(_) => {
                return Err(Fault(
                    "the graph ended without reaching `succeed` or `fail`".into(),
                ));
            }
        }
        Ok(walk.advance)
    }
}

/// A node that is waiting.
enum Frame {
    Visit(VisitId),
    Serial(Box<serial::Frame>),
    Fork(Box<fork::Frame>),
}

enum Flow {
    Waiting(Frame),
    Continued(Layer),
    /// A terminal was reached. The layer holds the marks made on the way.
    Ended(Layer, Terminal),
}

/// A visit's result, on its way down to the visit's frame.
struct Arrival<'a> {
    route: &'a [Lane],
    result: Result<Value, NodeError>,
}

/// One pass over the graph.
struct Walk<'a> {
    input: &'a Value,
    serial: &'a mut u64,
    extended: &'a [Place],
    entries: u32,
    route: Route,
    item: Vec<usize>,
    iterations: Vec<usize>,
    advance: Advance,
}

impl Walk<'_> {
    fn enter(&mut self, node: &Node, scope: &Scope) -> Result<Flow, Fault> {
        self.entries += 1;
        if self.entries > MAX_ENTRIES_PER_DECISION {
            return Err(Fault(format!(
                "the graph passed through {MAX_ENTRIES_PER_DECISION} nodes at once; \
                 lower the bounds of its nested maps and loops"
            )));
        }
        match node {
            Node::Step(node) | Node::Verifier(node) => self.start_visit(node, scope),
            Node::Seq(_) | Node::Choice(_) | Node::Loop(_) => self.enter_serial(node, scope),
            Node::Par(par) => self.enter_par(par, scope),
            Node::Map(map) => self.enter_map(map, scope),
            Node::Succeed(node) => {
                let output = executable::bind(&node.name, &node.bindings, scope)?;
                Ok(Flow::Ended(Layer::default(), Terminal::Succeeded(output)))
            }
            Node::Fail(node) => Ok(Flow::Ended(
                Layer::default(),
                Terminal::Failed(node.clone()),
            )),
        }
    }

    fn resume(
        &mut self,
        node: &Node,
        frame: Frame,
        scope: &Scope,
        arrival: Arrival,
    ) -> Result<Flow, Fault> {
        match (node, frame) {
            (Node::Step(node) | Node::Verifier(node), Frame::Visit(_)) => Ok(Flow::Continued(
                executable::finish(node, arrival.result, scope),
            )),
            (_, Frame::Serial(frame)) => self.resume_serial(node, *frame, scope, arrival),
            (Node::Par(par), Frame::Fork(frame)) => self.resume_par(par, frame, scope, arrival),
            (Node::Map(map), Frame::Fork(frame)) => self.resume_map(map, frame, scope, arrival),
            _ => Err(out_of_step()),
        }
    }

    fn next_serial(&mut self) -> u64 {
        *self.serial += 1;
        *self.serial
    }

    fn place(&self, node: &Name) -> Place {
        Place {
            node: node.clone(),
            item: self.item.clone(),
            iterations: self.iterations.clone(),
        }
    }

    /// Gives up every visit that `frame` waits for.
    fn abandon(&mut self, frame: Frame) {
        match frame {
            Frame::Visit(visit) => self.advance.dropped.push(visit),
            Frame::Serial(frame) => self.abandon(frame.child),
            Frame::Fork(frame) => frame
                .waiting
                .into_values()
                .for_each(|lane| self.abandon(lane)),
        }
    }
}

fn out_of_step() -> Fault {
    Fault("a result arrived for a node that was not waiting".into())
}

#[cfg(test)]
mod tests;
