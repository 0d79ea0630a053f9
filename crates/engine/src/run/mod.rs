//! A run as a fold over its facts: `apply` takes one and returns the decisions that follow.

mod claims;
mod delivery;
mod execution;
mod fallback;
mod loss;
mod meter;
mod moment;
mod objections;
mod resume;
mod rules;
mod tally;
mod verdicts;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;
use zeroshot_ledger::DeliveryState;
use zeroshot_ledger::{
    Abort, Conversation, Decision, EngineReason, Fact, Snapshot, Turn, WorkspaceState,
};
use zeroshot_protocol::ending::Ending;
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_protocol::json;
use zeroshot_protocol::moment::Standing;
use zeroshot_protocol::status::{ActiveExecution, Metadata, Parked, RunResult, Status, TokenUsage};
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::usage::Usage;

use self::claims::Case;
use self::execution::{Attempt, Execution};
pub use self::meter::Meter;
use self::objections::Argument;
pub use self::resume::{NotResumable, Past, ResumeState};
use self::resume::{Step, Trail};
use self::rules::{Role, Rules};
use self::tally::Tally;
use self::verdicts::Verdicts;
use crate::check::Admitted;
use crate::machine::{Advance, Fault, Machine, Place, Terminal};

/// Keeps a status within the 64 KiB that the released client reads.
const MAX_SHOWN_EXECUTIONS: usize = 256;
/// It is part of the status, and so of every list of runs.
const MAX_OUTPUT_BYTES: usize = 1 << 20;

/// A node, with its index in each map around it.
type Instance = (Name, Vec<usize>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Queued,
    /// The source is being checked out and the hooks run.
    Preparing,
    Working,
    /// The result is known, and what the run started is being removed.
    Clearing,
    Finished,
}

pub struct Run {
    admitted: Arc<Admitted>,
    rules: HashMap<Name, Arc<Rules>>,
    machine: Machine,
    stage: Stage,
    is_stopping: bool,
    /// Known before it is announced, while cancelled executions are still ending.
    result: Option<RunResult>,
    live: BTreeMap<ExecutionId, Execution>,
    /// Attempts that wait until no cancelled execution can still write to the workspace.
    held: Vec<Attempt>,
    begun: u32,
    /// What a `node_instance` agent resumes.
    conversations: HashMap<Instance, Conversation>,
    verdicts: Verdicts,
    cases: Vec<Case>,
    /// If the plan says to end on a stall.
    argument: Option<Argument>,
    /// The latest snapshot, and the packs of all snapshots.
    workspace_state: Option<WorkspaceState>,
    is_restoring: bool,
    /// The results taken over from the run that this one continues. `None` once the graph has started.
    inherited: Option<Vec<resume::Inherited>>,
    /// Those of them that it took.
    kept: Vec<(Place, Standing)>,
    trail: Trail,
    delivery_state: Option<DeliveryState>,
    /// The first turn of the latest delivery, until that has answered.
    unanswered_delivery: Option<Turn>,
    tally: Tally,
    meter: Meter,
    decisions: Vec<Decision>,
}

impl Run {
    pub fn new(admitted: Arc<Admitted>, inheritance: ResumeState) -> Self {
        Self {
            rules: Rules::of_all(&admitted),
            verdicts: Verdicts::new(),
            cases: inheritance.cases,
            argument: (admitted.plan().end_on_stall == Some(true)).then(Argument::default),
            admitted,
            machine: Machine::new(inheritance.extended),
            stage: Stage::Queued,
            is_stopping: false,
            result: None,
            live: BTreeMap::new(),
            held: Vec::new(),
            begun: 0,
            conversations: HashMap::new(),
            workspace_state: inheritance.workspace_state,
            is_restoring: false,
            inherited: Some(inheritance.results),
            kept: Vec::new(),
            trail: Trail::default(),
            delivery_state: inheritance.delivery_state,
            unanswered_delivery: None,
            tally: Tally::default(),
            meter: Meter::default(),
            decisions: Vec::new(),
        }
    }

    /// A fact that no longer matters, such as a stop after the result, changes nothing.
    pub fn apply(&mut self, at: Timestamp, fact: &Fact) -> Vec<Decision> {
        match (self.stage, fact) {
            (Stage::Queued, Fact::Claimed) => self.stage = Stage::Preparing,
            (Stage::Preparing, Fact::Prepared(prepared)) => {
                self.stage = Stage::Working;
                self.doubt_verdicts(prepared.snapshot.as_ref());
                self.keep(prepared.snapshot.as_ref());
                self.start();
            }
            (Stage::Working, Fact::Lost { executions }) => self.lose(executions),
            (Stage::Working, Fact::Restored) => {
                self.is_restoring = false;
                self.workspace_state
                    .iter_mut()
                    .for_each(|workspace_state| workspace_state.replaced = None);
            }
            (Stage::Working, Fact::EnvironmentLost) => self.displace(),
            (
                Stage::Working,
                Fact::Used {
                    execution,
                    agent,
                    usage_report,
                },
            ) => {
                let turn = self.live.get(execution).map(|execution| &execution.turn);
                self.decisions
                    .extend(turn.and_then(|turn| self.meter.on_line(turn, agent, *usage_report)));
            }
            (
                Stage::Working,
                Fact::Waiting {
                    execution,
                    reason,
                    until,
                    needs_person,
                },
            ) => self.wait(*execution, (reason.clone(), *until, *needs_person)),
            (Stage::Working, Fact::TurnEnded { execution, report }) => {
                self.end_turn(at, *execution, report);
            }
            (_, Fact::StopRequested) if self.result.is_none() => {
                self.is_stopping = true;
                self.end_early(self.tally.failure(EngineReason::ForceStopped.name(), None));
            }
            (_, Fact::Aborted { reason, message }) if self.result.is_none() => {
                self.abort(*reason, message);
            }
            (Stage::Clearing, Fact::CleanedUp { .. }) => self.stage = Stage::Finished,
            _ => {}
        }
        self.release(at);
        std::mem::take(&mut self.decisions)
    }

    pub fn stage(&self) -> Stage {
        self.stage
    }

    /// Whether the result is known, though it may not be announced yet.
    pub fn is_decided(&self) -> bool {
        self.result.is_some()
    }

    /// What the workspace must be rebuilt from, if the run has had one or inherits one.
    pub fn workspace_state(&self) -> Option<&WorkspaceState> {
        self.workspace_state.as_ref()
    }

    /// Whether the workspace must be put back to the latest snapshot before anything begins.
    pub fn is_restoring(&self) -> bool {
        self.is_restoring
    }

    /// The executions whose current turn had to wait, whether or not the wait is over.
    pub fn parked(&self) -> Vec<Parked> {
        let parked = self
            .live
            .values()
            .filter_map(|Execution { turn, wait, .. }| {
                let parking = turn
                    .parking
                    .as_ref()
                    .map(|parking| (parking.reason.clone(), parking.until, false));
                let (reason, until, needs_person) = parking.or(wait.clone())?;
                Some(Parked {
                    execution: turn.id.execution,
                    node: turn.node.clone(),
                    reason,
                    until,
                    needs_person,
                })
            });
        parked.take(MAX_SHOWN_EXECUTIONS).collect()
    }

    pub fn meter(&self) -> &Meter {
        &self.meter
    }

    pub fn has_agents_at_work(&self) -> bool {
        self.live.values().any(Execution::asks_an_agent)
    }

    /// The turns that should be running now.
    pub fn turns(&self) -> impl Iterator<Item = &Turn> {
        self.live.values().map(|execution| &execution.turn)
    }

    /// Whether a live execution should be stopped. Its turn must still report.
    pub fn is_cancelled(&self, execution: ExecutionId) -> bool {
        self.live
            .get(&execution)
            .is_some_and(|execution| execution.is_cancelled)
    }

    /// Whether a live or later turn can still be part of the conversation.
    pub fn remembers(&self, opened_by: ExecutionId) -> bool {
        let live = self.turns().map(|turn| &turn.conversation);
        live.chain(self.conversations.values())
            .any(|known| known.opened_by == opened_by)
    }

    pub fn status(&self) -> Status {
        let active = self
            .turns()
            .take(MAX_SHOWN_EXECUTIONS)
            .map(|turn| ActiveExecution {
                execution: turn.id.execution,
                node: turn.node.clone(),
            });
        match (self.stage, &self.result) {
            (Stage::Queued, _) => Status::Admitted,
            (Stage::Finished, Some(result)) => Status::Finished {
                terminal_result: result.clone(),
                metadata: self.meter.total().map(
                    |Usage {
                         tokens, complete, ..
                     }| Metadata {
                        token_usage: TokenUsage { tokens, complete },
                    },
                ),
            },
            _ if self.is_stopping => Status::Stopping {
                active_executions: active.collect(),
            },
            _ => Status::Running {
                active_executions: active.collect(),
            },
        }
    }

    /// The user may have edited their folder before a resume. What judged it as it was is asked again.
    fn doubt_verdicts(&mut self, found: Option<&Snapshot>) {
        if let (Some(inherited), Some(left), Some(found)) =
            (&mut self.inherited, &self.workspace_state, found)
            && found.tree != left.tree
        {
            inherited.retain(|(_, _, verdict)| {
                verdict
                    .as_ref()
                    .is_none_or(|verdict| verdict.tree != left.tree)
            });
        }
    }

    fn keep(&mut self, snapshot: Option<&Snapshot>) {
        let Some(Snapshot { tree, pack, base }) = snapshot.cloned() else {
            return;
        };
        let Some(workspace_state) = &mut self.workspace_state else {
            let (start, packs) = (tree.clone(), Vec::from_iter(pack));
            self.workspace_state = Some(WorkspaceState {
                start,
                tree,
                packs,
                base,
                before_merge: None,
                replaced: None,
            });
            return;
        };
        let earlier = std::mem::replace(&mut workspace_state.tree, tree);
        workspace_state.packs.extend(pack);
        workspace_state.replaced = base.is_some().then(|| earlier.clone());
        if let Some(base) = base {
            workspace_state
                .before_merge
                .get_or_insert((earlier, workspace_state.base.replace(base)));
        } else if workspace_state.tree != earlier {
            workspace_state.before_merge = None;
        }
    }

    /// Enters the graph, unless that was done on an earlier site, and gives it the inherited results.
    fn start(&mut self) {
        let Some(inherited) = self.inherited.take() else {
            return;
        };
        let advance = self
            .machine
            .start(self.admitted.graph(), self.admitted.input());
        self.follow(advance);
        for (place, result, verdict) in inherited {
            // One that the graph is not waiting for depended on something that is to be done again.
            if let Some(index) = self
                .held
                .iter()
                .position(|attempt| attempt.visit.place == place)
            {
                let attempt = self.held.remove(index);
                let signals = verdict
                    .as_ref()
                    .map_or(Value::Null, |verdict| verdict.signals.clone());
                let ending = Ending::Ok {
                    signals,
                    diagnostic: Value::Null,
                    tree: None,
                };
                self.kept.push((
                    place,
                    if result.is_ok() {
                        ending.standing()
                    } else {
                        Standing::Errored
                    },
                ));
                self.route(&attempt.visit, None, result, verdict);
            }
        }
    }

    fn follow(&mut self, advance: Result<Advance, Fault>) {
        let Advance {
            started,
            dropped,
            exhausted,
            terminal,
        } = match advance {
            Ok(advance) => advance,
            Err(fault) => return self.abort(Abort::RuntimeFailed, &fault.to_string()),
        };
        self.trail.note(|| {
            exhausted
                .into_iter()
                .map(|(place, route)| Step::Exhausted { place, route })
        });
        self.trail.note(|| {
            started
                .iter()
                .map(|visit| Step::Reached(visit.route.clone()))
        });
        self.held.extend(started.into_iter().map(Attempt::first));
        if !dropped.is_empty() {
            let dropped: HashSet<_> = dropped.into_iter().collect();
            self.cancel(|attempt| dropped.contains(&attempt.visit.id));
        }
        self.result = terminal.map(|terminal| match terminal {
            Terminal::Succeeded(output) if json::to_string(&output).len() > MAX_OUTPUT_BYTES => {
                let cause = "the run's output is over 1 MiB; bind less to its `succeed` node";
                self.tally
                    .failure(EngineReason::OutputTooLarge.name(), Some(cause))
            }
            Terminal::Succeeded(output) => RunResult::Succeeded { output },
            Terminal::Failed(node) => {
                self.trail.note(|| [Step::Failed(node.name)]);
                self.tally.failure(node.reason, None)
            }
        });
    }

    fn abort(&mut self, reason: Abort, message: &str) {
        self.end_early(self.tally.failure(reason.reason(), Some(message)));
    }

    fn end_early(&mut self, result: RunResult) {
        self.result = Some(result);
        self.cancel(|_| true);
    }

    fn cancel(&mut self, is_unwanted: impl Fn(&Attempt) -> bool) {
        self.held.retain(|attempt| !is_unwanted(attempt));
        for (id, execution) in &mut self.live {
            if !execution.is_cancelled && is_unwanted(&execution.attempt) {
                execution.is_cancelled = true;
                self.decisions.push(Decision::Cancel { execution: *id });
            }
        }
    }

    /// Begins the held attempts or announces the result, once every cancelled execution has ended.
    fn release(&mut self, at: Timestamp) {
        let is_cancelling = |run: &Self| run.live.values().any(|execution| execution.is_cancelled);
        while self.stage == Stage::Working
            && !self.is_restoring
            && !self.held.is_empty()
            && !is_cancelling(self)
        {
            // A recheck with nothing to run ends at once, which may add to the rest or drop them.
            let role = |attempt: &Attempt| Some(self.rules.get(&attempt.visit.place.node)?.role);
            let recheck = self
                .held
                .iter()
                .position(|attempt| role(attempt) == Some(Role::Recheck));
            let later = self
                .held
                .split_off(recheck.map_or(self.held.len(), |index| index + 1));
            for attempt in std::mem::replace(&mut self.held, later) {
                if self.result.is_none() {
                    self.begin(at, attempt);
                }
            }
        }
        if let Some(result) = &self.result
            && !is_cancelling(self)
            && !matches!(self.stage, Stage::Clearing | Stage::Finished)
        {
            self.stage = Stage::Clearing;
            self.decisions.push(Decision::FinishRun {
                result: result.clone(),
            });
        }
    }
}

#[cfg(test)]
mod replay_tests;
#[cfg(test)]
pub(crate) mod tests;
