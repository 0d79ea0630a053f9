//! Interprets a graph: given the result of one visit to a node, it says which visits start next
//! and which are cancelled.
//!
//! Each node that is waiting has a [`Frame`], and frames nest as the graph does. The interpreter
//! knows nothing of retries, corrections or stop requests, which belong to the `run` module.
//! Its tests are in `simulate`, which can script the result of every visit.

mod executable;
mod fork;
mod guard;
mod scope;
mod serial;
mod visit;

use serde_json::Value;
use zeroshot_protocol::ending::NodeError;
use zeroshot_protocol::graph::{Fail, Graph, Node};
use zeroshot_protocol::text::Name;

use self::fork::ForkFrame;
use self::scope::{Layer, Scope};
use self::serial::SerialFrame;
use self::visit::Branch;
pub use self::visit::{ForkPath, Visit, VisitId, VisitKey};
use crate::value::fill_defaults;

/// The most nodes that one transition may enter. Without a limit, nested maps and loops that start
/// no visits could keep the interpreter busy for hours.
const MAX_NODES_PER_TRANSITION: u32 = 2_000_000;

/// The `succeed` or `fail` node at which the graph ended.
#[derive(Debug, Clone, PartialEq)]
pub enum Terminal {
    Succeeded { node: Name, output: Value },
    Failed(Fail),
}

/// The interpreter reached a state that admission should have ruled out, or exceeded its limit on
/// work.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct EngineError(String);

/// The effects of one call to the interpreter. A visit can be both started and cancelled.
#[derive(Debug, Default)]
pub struct Transition {
    pub started: Vec<Visit>,
    pub cancelled: Vec<VisitId>,
    /// The loops that ran out of iterations.
    pub exhausted_loops: Vec<(VisitKey, ForkPath)>,
    pub terminal: Option<Terminal>,
}

/// The position of one run in its graph, and the graph's state.
#[derive(Default)]
pub struct Interpreter {
    initial_state: Layer,
    root: Option<Frame>,
    /// The last id that was given to a visit or a fork.
    last_id: u64,
    extended_loops: Vec<VisitKey>,
}

impl Interpreter {
    /// Creates an interpreter. Each time that a loop is listed in `extended_loops`, it may run for
    /// its maximum number of iterations once more.
    pub fn new(extended_loops: Vec<VisitKey>) -> Self {
        Self {
            extended_loops,
            ..Self::default()
        }
    }

    /// Enters the root of the graph.
    pub fn start(&mut self, graph: &Graph, input: &Value) -> Result<Transition, EngineError> {
        let mut state = input.clone();
        if let Some((state_type, _)) = graph.root.scope() {
            fill_defaults(state_type, &mut state);
        }
        self.initial_state.write(&[], state);
        self.traverse(input, |traversal, scope| {
            traversal.enter(&graph.root, scope)
        })
    }

    /// Continues the graph with the result of a visit that was started and not cancelled.
    pub fn finish_visit(
        &mut self,
        graph: &Graph,
        input: &Value,
        visit: &Visit,
        result: Result<Value, NodeError>,
    ) -> Result<Transition, EngineError> {
        let frame = self.root.take().ok_or_else(unexpected_result)?;
        let pending = PendingResult {
            branches: &visit.fork_path.0,
            result,
        };
        self.traverse(input, |traversal, scope| {
            traversal.resume(&graph.root, frame, scope, pending)
        })
    }

    /// Runs `visit_root` in a new traversal, and stores the root's new state.
    fn traverse(
        &mut self,
        input: &Value,
        visit_root: impl FnOnce(&mut Traversal, &Scope) -> Result<NodeState, EngineError>,
    ) -> Result<Transition, EngineError> {
        let mut traversal = Traversal {
            input,
            last_id: &mut self.last_id,
            extended_loops: &self.extended_loops,
            nodes_entered: 0,
            fork_path: ForkPath::default(),
            map_indices: Vec::new(),
            iterations: Vec::new(),
            transition: Transition::default(),
        };
        match visit_root(&mut traversal, &Scope::root(&self.initial_state))? {
            NodeState::Waiting(frame) => self.root = Some(frame),
            NodeState::Terminated(_, terminal) => traversal.transition.terminal = Some(terminal),
            NodeState::Completed(_) => {
                let message = "the graph ended without reaching `succeed` or `fail`";
                return Err(EngineError(message.into()));
            }
        }
        Ok(traversal.transition)
    }
}

/// The saved state of a node that is waiting for one or more visits.
enum Frame {
    Visit(VisitId),
    Serial(Box<SerialFrame>),
    Fork(Box<ForkFrame>),
}

/// The state of a node after the traversal has entered or resumed it.
enum NodeState {
    Waiting(Frame),
    /// The node is done, and control passes to the next one. The layer holds what the node added.
    Completed(Layer),
    /// The node reached `succeed` or `fail`. The layer holds the outcomes of the nodes on the way.
    Terminated(Layer, Terminal),
}

/// A visit's result while it is passed down from the root to the visit's frame.
struct PendingResult<'a> {
    /// The branches that remain to be entered on the way to the frame.
    branches: &'a [Branch],
    result: Result<Value, NodeError>,
}

/// One pass over the graph, which produces one [`Transition`].
struct Traversal<'a> {
    input: &'a Value,
    last_id: &'a mut u64,
    extended_loops: &'a [VisitKey],
    nodes_entered: u32,
    // The next three fields describe the position of the current node.
    fork_path: ForkPath,
    map_indices: Vec<usize>,
    iterations: Vec<usize>,
    transition: Transition,
}

impl Traversal<'_> {
    /// Starts a node, and runs it until it has to wait or ends.
    fn enter(&mut self, node: &Node, scope: &Scope) -> Result<NodeState, EngineError> {
        self.nodes_entered += 1;
        if self.nodes_entered > MAX_NODES_PER_TRANSITION {
            return Err(EngineError(format!(
                "the graph passed through {MAX_NODES_PER_TRANSITION} nodes at once; \
                 lower the bounds of its nested maps and loops"
            )));
        }
        match node {
            Node::Step(node) | Node::Verifier(node) => self.start_visit(node, scope),
            Node::Seq(_) | Node::Choice(_) | Node::Loop(_) => self.enter_serial(node, scope),
            Node::Par(par) => self.enter_par(par, scope),
            Node::Map(map) => self.enter_map(map, scope),
            Node::Succeed(node) => {
                let output = executable::evaluate_bindings(&node.name, &node.bindings, scope)?;
                Ok(NodeState::Terminated(
                    Layer::default(),
                    Terminal::Succeeded {
                        node: node.name.clone(),
                        output,
                    },
                ))
            }
            Node::Fail(node) => {
                let terminal = Terminal::Failed(node.clone());
                Ok(NodeState::Terminated(Layer::default(), terminal))
            }
        }
    }

    /// Passes a result to a waiting node, and runs the node until it has to wait again or ends.
    fn resume(
        &mut self,
        node: &Node,
        frame: Frame,
        scope: &Scope,
        pending: PendingResult,
    ) -> Result<NodeState, EngineError> {
        match (node, frame) {
            (Node::Step(node) | Node::Verifier(node), Frame::Visit(_)) => {
                let layer = executable::finish_visit(node, pending.result, scope);
                Ok(NodeState::Completed(layer))
            }
            (_, Frame::Serial(frame)) => self.resume_serial(node, *frame, scope, pending),
            (Node::Par(par), Frame::Fork(frame)) => self.resume_par(par, frame, scope, pending),
            (Node::Map(map), Frame::Fork(frame)) => self.resume_map(map, frame, scope, pending),
            _ => Err(unexpected_result()),
        }
    }

    fn next_id(&mut self) -> u64 {
        *self.last_id += 1;
        *self.last_id
    }

    /// Returns the key of a visit to `node` at the current position.
    fn visit_key(&self, node: &Name) -> VisitKey {
        VisitKey {
            node: node.clone(),
            map_indices: self.map_indices.clone(),
            iterations: self.iterations.clone(),
        }
    }

    /// Cancels every visit that `frame` is waiting for.
    fn cancel(&mut self, frame: Frame) {
        match frame {
            Frame::Visit(visit) => self.transition.cancelled.push(visit),
            Frame::Serial(frame) => self.cancel(frame.child),
            Frame::Fork(mut frame) => self.cancel_branches(&mut frame),
        }
    }
}

fn unexpected_result() -> EngineError {
    EngineError("a result arrived for a node that was not waiting".into())
}
