//! Drives one run in a loop: decide, commit, then act.
//!
//! The engine decides, the ledger writer commits, and the executor acts. The driver outlasts an
//! outage of the database, so that the run's time limits hold meanwhile.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use zeroshot_engine::run::Stage;
use zeroshot_error::{Error, Result};
use zeroshot_executor::{
    Cleanup, Executor, ExecutorEvent, InterruptedDelivery, Preparation, Release, Retain,
    TurnRequest,
};
use zeroshot_ledger::{Abort, Fact, Offsets, Turn, TurnId};
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_protocol::time::Timestamp;
use zeroshot_store::{Command, RunNumber, RunRecord};

use super::context::{DriverContext, DriverHandle, SlotState};
use super::ledger_writer::LedgerWriter;
use super::link::{self, MAX_UNCOMMITTED, Message};

/// A panic's own message is not redacted, so it stays out of the run's record.
pub const PANIC_MESSAGE: &str = "the server met an internal error, which its own log shows";
const FROM_BACKUP_MESSAGE: &str = "the run was unfinished when the backup was made, and its original \
    may have been stopped or delivered since; `zeroshot resume` lets it go on";
const WRONG_MASTER_KEY_MESSAGE: &str =
    "the run's secrets were encrypted with another master.key; resume it with its secrets";

pub enum DriverExit {
    /// The run has finished, or is no longer this server's.
    Done,
    Reload,
}

pub struct Driver {
    context: Arc<DriverContext>,
    run: RunNumber,
    ledger: LedgerWriter,
    executor: Arc<dyn Executor>,
    messages: mpsc::Receiver<Message>,
    tasks: JoinSet<()>,
    /// The life-cycle task that was started last.
    lifecycle_task: Option<LifecycleTask>,
    turns: HashMap<ExecutionId, StartedTurn>,
    /// How much output is in the log already, for the turns that were live when the run was loaded.
    logged: HashMap<TurnId, Offsets>,
    /// A run from a backup leaves the remote alone, because its original may still be delivering.
    is_from_backup: bool,
    is_previewing: bool,
}

/// Work on the run as a whole, as opposed to a turn of one node.
#[derive(Clone, Copy, PartialEq)]
enum LifecycleTask {
    Prepare,
    Restore,
    Suspend,
    Cleanup,
}

struct StartedTurn {
    id: TurnId,
    conversation: ExecutionId,
}

impl From<&Turn> for StartedTurn {
    fn from(turn: &Turn) -> Self {
        Self {
            id: turn.id,
            conversation: turn.conversation.opened_by,
        }
    }
}

impl Driver {
    /// Replays the run, and commits what has happened to it while it had no driver.
    pub async fn load(
        context: &Arc<DriverContext>,
        run: RunNumber,
        record: &RunRecord,
    ) -> Result<Self> {
        let ledger = LedgerWriter::load(context.clone(), run, record).await?;
        let secrets = link::decrypt_secrets(context, record);
        let has_secrets = secrets.is_some();
        let workspace = ledger.engine().workspace_state();
        let (executor, messages) =
            link::connect(context, record, secrets.unwrap_or_default(), workspace)?;
        let mut driver = Self {
            context: context.clone(),
            run,
            ledger,
            executor,
            messages,
            tasks: JoinSet::new(),
            lifecycle_task: None,
            turns: HashMap::new(),
            logged: HashMap::new(),
            is_from_backup: record.is_from_backup,
            is_previewing: false,
        };
        if !record.is_from_backup {
            // Words that were given while the run was queued must come before its first worker.
            let mut commands = context.store().unanswered_commands(run).await?;
            commands.retain(|command| *command != Command::Preview);
            driver
                .ledger
                .commit(commands.into_iter().map(Message::Command).collect())
                .await?;
        }
        let facts = driver.opening_facts(record, has_secrets).await;
        driver.commit_opening_facts(facts).await?;
        driver.logged = driver.ledger.logged_offsets().await?;
        Ok(driver)
    }

    /// Commits the facts, and releases the turns that they end, which an earlier driver started.
    async fn commit_opening_facts(&mut self, facts: Vec<Fact>) -> Result<()> {
        let ended: Vec<_> = facts
            .iter()
            .flat_map(Fact::ended_executions)
            .copied()
            .collect();
        for turn in self.ledger.engine().turns() {
            if ended.contains(&turn.id.execution) {
                self.turns.insert(turn.id.execution, turn.into());
            }
        }
        let messages = facts.into_iter().map(fact_message).collect();
        self.ledger.commit(messages).await?;
        for execution in ended {
            self.release(execution).await;
        }
        Ok(())
    }

    /// Returns true if the run was interrupted with work to do and no process running. It may have
    /// been waiting for a slot, so it must ask for one again.
    async fn needs_new_slot(&self) -> bool {
        let engine = self.ledger.engine();
        if self.ledger.prepared().is_none() || engine.has_result() {
            return false;
        }
        for turn in engine.turns() {
            if self.executor.has_started(turn.clone()).await {
                return false;
            }
        }
        true
    }

    async fn opening_facts(&self, record: &RunRecord, has_secrets: bool) -> Vec<Fact> {
        let engine = self.ledger.engine();
        // `EnvironmentLost` ends the live turns without their output being read. Without the run's
        // secrets, that output could not be redacted.
        let abort = |reason, message: &str| {
            let message = message.into();
            vec![Fact::Aborted { reason, message }, Fact::EnvironmentLost]
        };
        let stop = record.stop_command.clone().map(|command| match command {
            Command::Abort { reason, message } => Fact::Aborted { reason, message },
            _ => Fact::StopRequested,
        });
        let mut facts = Vec::from_iter(stop);
        match (engine.stage(), self.ledger.prepared()) {
            (Stage::CleaningUp | Stage::Finished, _) => return Vec::new(),
            _ if record.is_from_backup => {
                return abort(Abort::RestoredFromBackup, FROM_BACKUP_MESSAGE);
            }
            _ if !has_secrets => return abort(Abort::RuntimeFailed, WRONG_MASTER_KEY_MESSAGE),
            (Stage::Working, Some(prepared)) if !engine.is_suspended() => {
                let turns = engine.turns().cloned().collect();
                facts.extend(self.executor.detect_losses(prepared.clone(), turns).await);
            }
            (Stage::Queued, _) if record.stop_command.is_none() => facts.push(Fact::Claimed),
            _ => {}
        }
        facts
    }

    pub(super) async fn run(&mut self, handle: &DriverHandle) -> Result<DriverExit> {
        if self.needs_new_slot().await {
            *handle.slot.lock() = SlotState::Wanted;
            self.context.slots_changed.notify_one();
        }
        while self.ledger.engine().stage() != Stage::Finished {
            if self.update_slot(handle) != SlotState::Wanted {
                self.start_lifecycle_task(handle);
                self.start_and_cancel_turns();
            }
            let mut batch = Vec::new();
            let time_is_up = async {
                let (deadline, fact) = self.ledger.deadline()?;
                sleep_until(*deadline).await;
                Some(fact.clone())
            };
            let approval_times_out = async {
                let (deadline, execution) = self.ledger.engine().next_approval_deadline()?;
                sleep_until(deadline).await;
                Some(Fact::ApprovalTimedOut { execution })
            };
            tokio::select! {
                biased;
                () = handle.recheck_owner.notified() => return Ok(DriverExit::Reload),
                () = handle.stop.cancelled(), if !self.ledger.engine().has_result() => {
                    batch.push(fact_message(Fact::StopRequested));
                }
                Some(fact) = time_is_up => batch.push(fact_message(fact)),
                Some(fact) = approval_times_out => batch.push(fact_message(fact)),
                () = handle.has_commands.notified() => batch = self.take_commands().await,
                () = handle.slot_granted.notified() => continue,
                Some(joined) = self.tasks.join_next() => {
                    joined.map_err(|_| Error::permanent(PANIC_MESSAGE))?;
                }
                _ = self.messages.recv_many(&mut batch, MAX_UNCOMMITTED) => {}
            }
            if let Some(exit) = self.commit(batch, &handle.stop).await? {
                return Ok(exit);
            }
        }
        Ok(DriverExit::Done)
    }

    /// Aborts the driver's tasks, and waits for them. Their jobs keep running.
    pub async fn shutdown(mut self) {
        self.tasks.shutdown().await;
    }

    /// Returns the messages for the run's new commands, and starts a preview if one is wanted.
    async fn take_commands(&mut self) -> Vec<Message> {
        // After an error, the scheduler's next round finds the commands again.
        let commands = self.context.store().unanswered_commands(self.run).await;
        let commands = commands.unwrap_or_default().into_iter();
        let messages = commands.filter_map(|command| match command {
            Command::Preview => self.start_preview(),
            other => Some(Message::Command(other)),
        });
        messages.collect()
    }

    /// Returns the reply at once if the run has no workspace. An ending run needs none, since its
    /// final patch follows.
    fn start_preview(&mut self) -> Option<Message> {
        let engine = self.ledger.engine();
        if engine.has_result() || self.is_previewing {
            return None;
        }
        if engine.stage() != Stage::Working || engine.is_suspended() {
            let cause = "the run's workspace is being prepared".into();
            return Some(Message::Event(ExecutorEvent::Preview(Err(cause))));
        }
        self.is_previewing = true;
        let executor = self.executor.clone();
        self.tasks
            .spawn(async move { executor.preview().await }.in_current_span());
        None
    }

    /// Commits a batch, and then releases the turns that it has ended.
    async fn commit(
        &mut self,
        batch: Vec<Message>,
        stop: &CancellationToken,
    ) -> Result<Option<DriverExit>> {
        let mut ended = Vec::new();
        let mut is_environment_lost = false;
        let was_suspended = self.ledger.engine().is_suspended();
        for message in &batch {
            if let Message::Event(ExecutorEvent::Preview(_)) = message {
                self.is_previewing = false;
            }
            if let Message::Event(ExecutorEvent::Fact(fact)) = message {
                ended.extend_from_slice(fact.ended_executions());
                is_environment_lost |= *fact == Fact::EnvironmentLost;
                if *fact == Fact::Restored {
                    self.lifecycle_task = None;
                }
            }
        }
        let deadline = self.ledger.deadline().map(|(deadline, _)| *deadline);
        let cancelling = cancel_when_due(&*self.executor, &self.turns, deadline, stop);
        tokio::select! {
            biased;
            committed = self.ledger.commit(batch) => committed?,
            never = cancelling => match never {},
        }
        // An executor prepares a run only once, so a new one takes over.
        if is_environment_lost || was_suspended && !self.ledger.engine().is_suspended() {
            return Ok(Some(DriverExit::Reload));
        }
        for execution in ended {
            self.release(execution).await;
        }
        Ok(None)
    }

    /// A run gives up its slot while it waits for its forge or for people. It must regain one
    /// before it starts more work, but not to clean up.
    fn update_slot(&self, handle: &DriverHandle) -> SlotState {
        let engine = self.ledger.engine();
        let mut slot = handle.slot.lock();
        let next = match *slot {
            _ if engine.is_waiting_for_forge() || engine.is_waiting_for_people() => {
                SlotState::Released
            }
            SlotState::Held => SlotState::Held,
            _ if engine.has_result() => SlotState::Released,
            _ => SlotState::Wanted,
        };
        if std::mem::replace(&mut *slot, next) != next {
            self.context.slots_changed.notify_one();
        }
        next
    }

    /// Starts the task that the run's stage calls for, unless it has been started.
    fn start_lifecycle_task(&mut self, handle: &DriverHandle) {
        let engine = self.ledger.engine();
        let executor = self.executor.clone();
        if engine.has_result() {
            executor.notify_run_ending();
        }
        if self.ledger.is_log_full() {
            executor.suppress_logs();
        }
        let task = match engine.stage() {
            Stage::Preparing => LifecycleTask::Prepare,
            Stage::Working if engine.is_restoring() => LifecycleTask::Restore,
            Stage::Working if engine.is_suspended() => LifecycleTask::Suspend,
            Stage::CleaningUp if self.tasks.is_empty() => LifecycleTask::Cleanup,
            _ => return,
        };
        if self.lifecycle_task.replace(task) == Some(task) {
            return;
        }
        let workspace = engine.workspace_state().cloned();
        let work = match task {
            LifecycleTask::Prepare => {
                let preparation = Preparation {
                    workspace,
                    is_rebuild: self.ledger.prepared().is_some(),
                    conversations: engine.needed_conversations().collect(),
                };
                async move { executor.prepare(preparation).await }.boxed()
            }
            LifecycleTask::Restore => async move { executor.restore(workspace).await }.boxed(),
            LifecycleTask::Suspend => async move { executor.suspend().await }.boxed(),
            LifecycleTask::Cleanup => self.clean_up(handle.stop.clone()).boxed(),
        };
        self.tasks.spawn(work.in_current_span());
    }

    fn clean_up(&self, stop: CancellationToken) -> impl Future<Output = ()> + use<> {
        let engine = self.ledger.engine();
        let executor = self.executor.clone();
        let pull = engine.pull_request_number();
        let delivery = engine
            .unanswered_delivery()
            .filter(|_| !self.is_from_backup);
        let interrupted = delivery.map(|delivery| InterruptedDelivery {
            node: delivery.node.clone(),
            input: delivery.input.clone(),
            pull,
            may_be_queued: pull.is_some(),
        });
        let conversations = engine.worker_conversations();
        let cleanup = Cleanup {
            workspace: engine.workspace_state().cloned(),
            stored_patch: self.ledger.stored_patch().cloned(),
            conversations: conversations
                .map(|(worker, id)| (worker.clone(), id))
                .collect(),
        };
        async move {
            if let Some(interrupted) = interrupted {
                executor.wind_up_delivery(interrupted).await;
            }
            let mut cleanup = executor.cleanup(cleanup);
            if stop.run_until_cancelled(&mut cleanup).await.is_none() {
                executor.stop_waiting_for_disk();
                cleanup.await;
            }
        }
    }

    /// Makes the running turns match those that the engine wants, all of which are committed.
    fn start_and_cancel_turns(&mut self) {
        let engine = self.ledger.engine();
        for turn in engine.turns() {
            let execution = turn.id.execution;
            if engine.must_stop(execution) {
                self.executor.cancel_turn(turn.id);
            }
            if self.turns.contains_key(&execution) {
                continue;
            }
            self.turns.insert(execution, turn.into());
            let prepared = self.ledger.prepared();
            let request = TurnRequest {
                turn: turn.clone(),
                image: prepared.and_then(|prepared| prepared.image.clone()),
                logged: self.logged.remove(&turn.id).unwrap_or_default(),
                pull_request_metadata: self.ledger.pull_request_metadata(),
                has_usage_limit: self.ledger.has_usage_limit(),
                max_cost: self.ledger.cost_left(),
            };
            let executor = self.executor.clone();
            let work = async move { executor.execute(request).await };
            self.tasks.spawn(work.in_current_span());
        }
    }

    /// Frees what a turn used, now that its outcome is committed.
    async fn release(&mut self, execution: ExecutionId) {
        let Some(StartedTurn { id, conversation }) = self.turns.remove(&execution) else {
            return;
        };
        let engine = self.ledger.engine();
        let next_turn = engine.turns().find(|turn| turn.id.execution == execution);
        let retain = match next_turn {
            Some(next) if next.reproduction_run.is_none() => Retain::HomeAndWorkspace,
            _ if engine.needed_conversations().any(|id| id == conversation) => Retain::Home,
            _ => Retain::Nothing,
        };
        let release = Release {
            turn: id,
            conversation,
            retain,
        };
        self.executor.release(release).await;
    }
}

fn fact_message(fact: Fact) -> Message {
    Message::Event(ExecutorEvent::Fact(fact))
}

/// Cancels the run's work at its time limit or its stop, although the database cannot record that
/// yet. Both follow from what is stored already, so any later driver comes to the same decision.
async fn cancel_when_due(
    executor: &dyn Executor,
    turns: &HashMap<ExecutionId, StartedTurn>,
    deadline: Option<Timestamp>,
    stop: &CancellationToken,
) -> Infallible {
    match deadline {
        Some(deadline) => _ = stop.run_until_cancelled(sleep_until(deadline)).await,
        None => stop.cancelled().await,
    }
    executor.notify_run_ending();
    for turn in turns.values() {
        executor.cancel_turn(turn.id);
    }
    std::future::pending().await
}

/// Is ready at once if the time has passed, which a timer of zero length is not.
async fn sleep_until(at: Timestamp) {
    while Timestamp::now() < at {
        tokio::time::sleep(at.since(Timestamp::now())).await;
    }
}
