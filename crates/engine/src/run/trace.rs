//! Records what happens in a run's graph, so that a resume can work out what to repeat.

use serde_json::Value;
use zeroshot_ledger::DeliveryState;
use zeroshot_protocol::approval::Verdict;
use zeroshot_protocol::ending::NodeError;
use zeroshot_protocol::ids::{ExecutionId, ObjectId};
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;

use crate::interpreter::{ForkPath, VisitKey};

/// The events of a run, in order. A trace holds every answer, so it is disabled by default, and is
/// enabled only when a finished run is replayed.
#[derive(Default)]
pub(super) struct Trace(Option<Vec<TraceEvent>>);

pub(super) enum TraceEvent {
    /// The graph reached a step or verifier.
    VisitStarted(ForkPath),
    /// An execution began. Each such event is a checkpoint from which the run can be resumed.
    ExecutionBegan {
        key: VisitKey,
        fork_path: ForkPath,
        is_writer: bool,
        state: CheckpointState,
    },
    VisitFinished {
        key: VisitKey,
        fork_path: ForkPath,
        result: Result<Value, NodeError>,
        verdict: Option<Verdict>,
    },
    /// A loop ran out of iterations.
    LoopExhausted {
        key: VisitKey,
        fork_path: ForkPath,
    },
    /// The graph ended at the `fail` node with this name.
    ReachedFail(Name),
    ReachedSucceed(Name),
}

/// The workspace and the run's branch just before an execution began.
#[derive(Debug, Clone)]
pub(super) struct CheckpointState {
    pub execution: ExecutionId,
    pub at: Timestamp,
    pub tree: ObjectId,
    pub base: Option<ObjectId>,
    pub delivery_state: Option<DeliveryState>,
}

impl Trace {
    pub fn enabled() -> Self {
        Self(Some(Vec::new()))
    }

    /// Appends an event. `make_event` is called only if the trace is enabled.
    pub fn record(&mut self, make_event: impl FnOnce() -> TraceEvent) {
        if let Some(events) = &mut self.0 {
            events.push(make_event());
        }
    }

    pub fn take_events(&mut self) -> Vec<TraceEvent> {
        self.0.take().unwrap_or_default()
    }
}
