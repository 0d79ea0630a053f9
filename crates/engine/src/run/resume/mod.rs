//! Works out how to resume a finished run.
//!
//! A resumed run is a new run with a [`ResumeState`]. It starts at the root of the graph, and uses
//! each inherited result instead of running that visit. It runs every visit that has no such
//! result.

mod changed_process;
mod failure_analysis;
mod follow_up;
mod late_delivery;

use std::sync::Arc;

use zeroshot_ledger::RecordedFact;
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_protocol::resume::{Checkpoint, StartingPoint};

pub use self::changed_process::ChangedProcess;
pub use self::follow_up::BranchState;
pub use self::late_delivery::NotDeliverable;
use super::Run;
use super::resume_state::{InheritedResult, ResumeState};
use super::trace::{CheckpointState, Trace, TraceEvent};
use crate::check::Admitted;
use crate::interpreter::VisitKey;

/// Why a run cannot be resumed from the requested point.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotResumable {
    #[error("the run has no checkpoint {0}; `zeroshot checkpoints` lists them")]
    NoCheckpoint(ExecutionId),
    #[error("no node of the run can change how it ended; use `--restart` or `--from-checkpoint`")]
    NothingToRetry,
}

/// A run that was replayed from its facts, with the trace of what happened in it.
pub struct ReplayedRun {
    run: Run,
    events: Vec<TraceEvent>,
    /// The loops that earlier resumes have already extended.
    extended_loops: Vec<VisitKey>,
}

impl ReplayedRun {
    /// Replays a run. `resume_state` is the state that this run itself started with.
    pub fn replay(
        admitted: Arc<Admitted>,
        resume_state: ResumeState,
        history: &[RecordedFact],
    ) -> Self {
        let traced_run = || Run {
            trace: Trace::enabled(),
            ..Run::new(admitted.clone(), resume_state.clone())
        };
        let mut run = traced_run();
        if run.apply_history(history).is_err() {
            // The stored results lead this engine's graph as far as they can.
            run = traced_run();
            run.adopt_history(history);
            run.start_graph();
        }
        let events = run.trace.take_events();
        Self {
            run,
            events,
            extended_loops: resume_state.extended_loops,
        }
    }

    /// Returns the points from which the run can be resumed. There is one before each execution.
    pub fn checkpoints(&self) -> impl Iterator<Item = Checkpoint> {
        self.events.iter().filter_map(|event| match event {
            TraceEvent::ExecutionBegan { key, state, .. } => Some(Checkpoint {
                checkpoint_id: state.execution,
                sequence: state.execution.0,
                node: key.node.clone(),
                map_indices: key.map_indices.clone(),
                loop_iterations: key.iterations.iter().map(|index| index + 1).collect(),
                created_at: state.at,
            }),
            _ => None,
        })
    }

    /// Returns the state for a run that resumes this one. Without a starting point, the new run
    /// repeats only what caused the failure and what depended on that. With a `changed` process, it
    /// also repeats the nodes that are defined differently.
    pub fn into_resume_state(
        mut self,
        from: Option<StartingPoint>,
        changed: Option<&ChangedProcess>,
    ) -> Result<ResumeState, NotResumable> {
        let mut state = self.take_common_state();
        let mut causes = Vec::new();
        let checkpoint = match from {
            Some(StartingPoint::Restart {}) => {
                // A restart loses the feedback from review comments, so they must be read again.
                if let Some(delivery_state) = &mut state.delivery_state {
                    delivery_state.handled_comments.clear();
                }
                return Ok(state);
            }
            Some(StartingPoint::Checkpoint { checkpoint_id }) => Some(checkpoint_id),
            None => {
                causes = failure_analysis::find_causes(&self.events, self.run.admitted.graph());
                // A run that was stopped needs no cause, because it has unfinished visits.
                if causes.is_empty()
                    && changed.is_none()
                    && matches!(self.events.last(), Some(TraceEvent::ReachedFail(_)))
                {
                    return Err(NotResumable::NothingToRetry);
                }
                failure_analysis::first_dependent_writer(&self.events, &causes)
            }
        };

        if let Some(checkpoint) = checkpoint {
            let (index, checkpoint_state) = self.find_checkpoint(checkpoint)?;
            self.events.truncate(index);
            roll_back(&mut state, checkpoint_state);
        } else {
            // After a rollback these are dropped, because they may be about work that is undone.
            state.reproductions = std::mem::take(&mut self.run.reproductions);
        }
        let earlier = self.run.admitted.clone();
        self.inherit_results(&mut state, &causes);
        if let Some(changed) = changed {
            changed.drop_outdated_results(&earlier, &mut state);
        }
        Ok(state)
    }

    /// Returns what every successor inherits, wherever it starts.
    fn take_common_state(&mut self) -> ResumeState {
        ResumeState {
            workspace_state: self.run.workspace_state.take(),
            delivery_state: self.run.delivery_state.take(),
            task: std::mem::take(&mut self.run.task),
            catch_up: self.run.catch_up.take(),
            ..ResumeState::default()
        }
    }

    /// Gives `state` the result of each visit, except for the events at the indexes `causes`.
    fn inherit_results(self, state: &mut ResumeState, causes: &[usize]) {
        // A run that ended before its graph started passes on the results that it inherited.
        state.results = self.run.inherited_results.unwrap_or_default();
        state.extended_loops = self.extended_loops;
        for (index, event) in self.events.into_iter().enumerate() {
            let is_cause = causes.binary_search(&index).is_ok();
            match event {
                TraceEvent::VisitFinished {
                    key,
                    result,
                    verdict,
                    ..
                } if !is_cause => {
                    state.results.push(InheritedResult {
                        key,
                        result,
                        verdict,
                        checkpoint: None,
                    });
                }
                TraceEvent::LoopExhausted { key, .. } if is_cause => state.extended_loops.push(key),
                _ => {}
            }
        }
    }

    /// Returns the index of a checkpoint's event, and the state that was recorded there.
    fn find_checkpoint(&self, id: ExecutionId) -> Result<(usize, CheckpointState), NotResumable> {
        for (index, event) in self.events.iter().enumerate() {
            if let TraceEvent::ExecutionBegan { state, .. } = event
                && state.execution == id
            {
                return Ok((index, state.clone()));
            }
        }
        Err(NotResumable::NoCheckpoint(id))
    }
}

/// Resets the workspace and the run's branch in `state` to how they were at a checkpoint.
fn roll_back(state: &mut ResumeState, checkpoint: CheckpointState) {
    if let Some(workspace) = &mut state.workspace_state {
        let latest_tree = std::mem::replace(&mut workspace.tree, checkpoint.tree);
        workspace.tree_on_disk.get_or_insert(latest_tree);
        workspace.base = checkpoint.base;
        workspace.before_merge = None;
    }
    let Some(latest) = &mut state.delivery_state else {
        return;
    };
    if let Some(earlier) = checkpoint.delivery_state
        && earlier.head == latest.head
    {
        latest.handled_comments = earlier.handled_comments;
    } else {
        // The run has pushed since the checkpoint.
        state.delivery_state = None;
        state.needs_new_branch = true;
    }
}

#[cfg(test)]
mod tests;
