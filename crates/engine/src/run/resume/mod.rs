//! Continuing a finished run. Its successor plays the graph from the root, and takes the results
//! that it inherits in place of running their nodes. What it does not inherit, it runs.

mod blame;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use zeroshot_ledger::DeliveryState;
use zeroshot_ledger::{Fact, WorkspaceState};
use zeroshot_protocol::approval::Verdict;
use zeroshot_protocol::ending::NodeError;
use zeroshot_protocol::ids::{ExecutionId, ObjectId};
use zeroshot_protocol::resume::{Checkpoint, StartingPoint};
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;

use super::Run;
use super::claims::Case;
use crate::check::Admitted;
use crate::machine::{Place, Route};

pub(super) type Inherited = (Place, Result<Value, NodeError>, Option<Verdict>);

/// What a run takes over from the one that it continues. A new run has none of it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ResumeState {
    /// In the order in which they came, so that races end as they did.
    pub(super) results: Vec<Inherited>,
    /// A loop is here once for each fresh bound that it was given.
    pub(super) extended: Vec<Place>,
    #[serde(rename = "archive")]
    pub(super) workspace_state: Option<WorkspaceState>,
    pub(super) cases: Vec<Case>,
    #[serde(rename = "shipping")]
    pub(super) delivery_state: Option<DeliveryState>,
    /// Whether it goes back to before a push, and so cannot build on what was pushed.
    pub needs_new_branch: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotResumable {
    #[error("the run has no checkpoint {0}; `zeroshot checkpoints` lists them")]
    NoCheckpoint(ExecutionId),
    #[error("no node of the run can change how it ended; use `--restart` or `--from-checkpoint`")]
    NothingToTry,
}

/// One thing that happened in the graph.
pub(super) enum Step {
    Reached(Route),
    Began {
        execution: ExecutionId,
        at: Timestamp,
        place: Place,
        route: Route,
        writes: bool,
        files: Files,
    },
    Ended {
        place: Place,
        route: Route,
        result: Result<Value, NodeError>,
        verdict: Option<Verdict>,
    },
    Exhausted {
        place: Place,
        route: Route,
    },
    /// The graph ended at this `fail` node.
    Failed(Name),
}

/// The workspace and the run's branch at one moment.
#[derive(Clone)]
pub(super) struct Files {
    pub tree: ObjectId,
    pub base: Option<ObjectId>,
    pub delivery_state: Option<DeliveryState>,
}

/// A run's steps. It holds every answer, so it is kept only for a run that is being looked back on.
#[derive(Default)]
pub(super) struct Trail(Option<Vec<Step>>);

impl Trail {
    pub fn note<Steps: IntoIterator<Item = Step>>(&mut self, steps: impl FnOnce() -> Steps) {
        if let Some(trail) = &mut self.0 {
            trail.extend(steps());
        }
    }
}

/// A run, looked back on.
pub struct Past {
    run: Run,
    steps: Vec<Step>,
    extended: Vec<Place>,
}

impl Past {
    pub fn replay(
        admitted: Arc<Admitted>,
        inheritance: ResumeState,
        facts: impl IntoIterator<Item = (Timestamp, Fact)>,
    ) -> Self {
        let extended = inheritance.extended.clone();
        let mut run = Run {
            trail: Trail(Some(Vec::new())),
            ..Run::new(admitted, inheritance)
        };
        facts
            .into_iter()
            .for_each(|(at, fact)| drop(run.apply(at, &fact)));
        Self {
            steps: run.trail.0.take().unwrap_or_default(),
            run,
            extended,
        }
    }

    pub fn checkpoints(&self) -> impl Iterator<Item = Checkpoint> {
        self.steps.iter().filter_map(|step| match step {
            Step::Began {
                execution,
                at,
                place,
                ..
            } => Some(Checkpoint {
                checkpoint_id: *execution,
                sequence: execution.0,
                node: place.node.clone(),
                map_indices: place.item.clone(),
                loop_iterations: place.iterations.iter().map(|index| index + 1).collect(),
                created_at: *at,
            }),
            _ => None,
        })
    }

    pub fn bequeath(self, from: Option<StartingPoint>) -> Result<ResumeState, NotResumable> {
        let Self {
            run,
            mut steps,
            mut extended,
        } = self;
        let (mut workspace_state, mut cases, mut delivery_state) =
            (run.workspace_state, run.cases, run.delivery_state);
        let mut needs_new_branch = false;
        let (undone, checkpoint) = match from {
            Some(StartingPoint::Restart {}) => {
                // What the comments said is lost with the feedback.
                delivery_state
                    .iter_mut()
                    .for_each(|delivery_state| delivery_state.handled_comments.clear());
                return Ok(ResumeState {
                    workspace_state,
                    delivery_state,
                    ..Default::default()
                });
            }
            Some(StartingPoint::Checkpoint { checkpoint_id }) => (Vec::new(), Some(checkpoint_id)),
            None => {
                let undone = blame::culprits(&steps, run.admitted.graph())?;
                let first_to_undo = first_writer_after(&steps, &undone);
                (undone, first_to_undo)
            }
        };
        if let Some(checkpoint) = checkpoint {
            let (
                index,
                Files {
                    tree,
                    base,
                    delivery_state: then,
                },
            ) = find(&steps, checkpoint)?;
            steps.truncate(index);
            // They may be about work that is now undone.
            cases.clear();
            workspace_state = workspace_state.map(|workspace_state| {
                let replaced = workspace_state.replaced.or(Some(workspace_state.tree));
                WorkspaceState {
                    tree,
                    base,
                    before_merge: None,
                    replaced,
                    ..workspace_state
                }
            });
            let (head, handled_comments) =
                then.map(|then| (then.head, then.handled_comments)).unzip();
            needs_new_branch = delivery_state
                .take_if(|delivery_state| Some(&delivery_state.head) != head.as_ref())
                .is_some();
            delivery_state =
                delivery_state
                    .zip(handled_comments)
                    .map(|(delivery_state, handled_comments)| DeliveryState {
                        handled_comments,
                        ..delivery_state
                    });
        }
        // A run that ended before its graph started passes on what it was given.
        let mut results = run.inherited.unwrap_or_default();
        for (index, step) in steps.into_iter().enumerate() {
            match (step, undone.binary_search(&index).is_ok()) {
                (
                    Step::Ended {
                        place,
                        result,
                        verdict,
                        ..
                    },
                    false,
                ) => results.push((place, result, verdict)),
                (Step::Exhausted { place, .. }, true) => extended.push(place),
                _ => {}
            }
        }
        Ok(ResumeState {
            results,
            extended,
            workspace_state,
            cases,
            delivery_state,
            needs_new_branch,
        })
    }
}

/// The first step that ran because of something that is now undone. Its edits must go with it, or
/// they would be delivered under verdicts from before them.
fn first_writer_after(steps: &[Step], undone: &[usize]) -> Option<ExecutionId> {
    steps.iter().enumerate().find_map(|(index, step)| {
        let Step::Began {
            execution,
            route,
            writes: true,
            ..
        } = step
        else {
            return None;
        };
        let leads_here = |earlier: &usize| match &steps[*earlier] {
            Step::Ended { route: cause, .. } | Step::Exhausted { route: cause, .. } => {
                !cause.is_beside(route)
            }
            _ => false,
        };
        undone
            .iter()
            .take_while(|earlier| **earlier < index)
            .any(leads_here)
            .then_some(*execution)
    })
}

fn find(steps: &[Step], checkpoint: ExecutionId) -> Result<(usize, Files), NotResumable> {
    let found = steps
        .iter()
        .enumerate()
        .find_map(|(index, step)| match step {
            Step::Began {
                execution, files, ..
            } if *execution == checkpoint => Some((index, files.clone())),
            _ => None,
        });
    found.ok_or(NotResumable::NoCheckpoint(checkpoint))
}

#[cfg(test)]
mod tests;
