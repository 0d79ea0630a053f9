//! Drives one run: decide, commit, then act.
//!
//! It holds nothing that the ledger and the run's folder do not. When anything fails it is thrown
//! away and loaded again, exactly as after a restart of the server. It stays through an outage of
//! the store, so that the run's time limits hold meanwhile.

use std::collections::HashMap;
use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span, field};
use zeroshot_engine::run::Stage;
use zeroshot_executor::{ExecutorEvent, Retain, RunExecutor, RunSpec, TurnRequest};
use zeroshot_ledger::{Abort, Fact, Offsets, TurnId};
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_protocol::submission::Secrets;
use zeroshot_protocol::time::Timestamp;

use super::abandon::abandon;
use super::ledger_writer::LedgerWriter;
use super::vault::DatabasePackStore;
use super::{DriverContext, Line, Place};
use zeroshot_store::{self as store, RunNumber, RunRecord};

const MIN_RETRY_DELAY: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(4);
/// A run fails once its driver has met so many errors that are no outage of the store.
const MAX_FAULTS: u32 = 3;
/// A panic's own message is not redacted, so it stays out of the run's record.
const PANICKED: &str = "the server met an internal error, which its own log shows";
/// When the store falls behind, readers of output wait and the output stays in its files.
const MAX_UNCOMMITTED: usize = 16;

/// Returns when the run has finished, or is no longer this server's.
pub async fn drive(context: Arc<DriverContext>, run: RunNumber, line: Arc<Line>) {
    let mut faults = 0;
    let mut pause = MIN_RETRY_DELAY;
    loop {
        // At this level, so that no filter leaves a line without its run.
        let span = tracing::error_span!("run", run_id = field::Empty, team = field::Empty);
        let driving = AssertUnwindSafe(take_up(&context, run, &line)).catch_unwind();
        let error = match driving.instrument(span.clone()).await {
            Ok(Ok(Next::Nothing)) => return,
            Ok(Ok(Next::LoadAgain)) => continue,
            Ok(Err(error)) => error,
            Err(_) => anyhow!(PANICKED),
        };
        tracing::error!(parent: &span, "driving failed: {error:#}");
        let is_transient = error.downcast_ref().is_some_and(|error: &store::Error| {
            error.is_transient() || matches!(error, store::Error::Overtaken)
        });
        faults += u32::from(!is_transient);
        if faults >= MAX_FAULTS {
            match abandon(&context, run, &error)
                .instrument(span.clone())
                .await
            {
                Ok(()) => return,
                Err(error) => tracing::error!(parent: &span, "cannot fail the run yet: {error:#}"),
            }
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(MAX_RETRY_DELAY);
    }
}

enum Next {
    Nothing,
    LoadAgain,
}

async fn take_up(
    context: &Arc<DriverContext>,
    run: RunNumber,
    line: &Line,
) -> anyhow::Result<Next> {
    let work = context.broadcaster.store.work(run).await?;
    let id = &work.header.run_id;
    Span::current()
        .record("run_id", id.as_str())
        .record("team", work.team.as_str());
    if work.owner.as_ref() != Some(&context.server_id) {
        tracing::warn!("the run was taken from this server; ending what it has here");
        // The pool's sweep does it later, if it fails now.
        let _ = context
            .runner
            .clear(id)
            .await
            .and(context.runner.remove_snapshots(id).await);
        return Ok(Next::Nothing);
    }
    let mut driver = Driver::load(context, run, work).await?;
    let next = driver.run(context, line).await;
    driver.tasks.shutdown().await;
    next
}

struct Driver {
    ledger_writer: LedgerWriter,
    site: Arc<RunExecutor>,
    progress: mpsc::Receiver<ExecutorEvent>,
    tasks: JoinSet<()>,
    /// The work on the whole site that was started last.
    chore: Option<Chore>,
    turns: HashMap<ExecutionId, StartedTurn>,
    /// For turns that were live when the run was loaded.
    logged: HashMap<TurnId, Offsets>,
    /// A run from a backup leaves the remote alone, where its original may still be delivering.
    is_restored: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Chore {
    Prepare,
    Restore,
    Clear,
}

struct StartedTurn {
    id: TurnId,
    conversation: ExecutionId,
    cancel: CancellationToken,
}

impl Driver {
    async fn load(
        context: &Arc<DriverContext>,
        run: RunNumber,
        work: RunRecord,
    ) -> anyhow::Result<Self> {
        let mut ledger_writer = LedgerWriter::replay(context.clone(), run, &work).await?;
        let secrets = work
            .sealed_secrets
            .as_ref()
            .and_then(|sealed| context.cipher.open(work.header.run_id.as_str(), sealed));
        let (has_secrets, is_to_stop) = (secrets.is_some(), work.is_to_stop);
        let is_restored = work.is_restored;
        let (sender, progress) = mpsc::channel(MAX_UNCOMMITTED);
        let vault = Box::new(DatabasePackStore {
            store: context.broadcaster.store.clone(),
            runner: context.runner.clone(),
            lineage: work.lineage.clone(),
        });
        let site = RunExecutor::new(
            context.runner.clone(),
            brief(work, secrets.unwrap_or_default()),
            ledger_writer.engine().workspace_state(),
            vault,
            sender,
        )?;

        let opening = match (ledger_writer.engine().stage(), ledger_writer.prepared()) {
            (Stage::Clearing | Stage::Finished, _) => Vec::new(),
            _ if is_restored => {
                let message =
                    "the run was unfinished when the backup was made, and its original may \
                    have been stopped or delivered since; `zeroshot resume` lets it go on"
                        .into();
                vec![
                    Fact::Aborted {
                        reason: Abort::RestoredFromBackup,
                        message,
                    },
                    Fact::EnvironmentLost,
                ]
            }
            // Its output is not read either, since that could not be redacted.
            _ if !has_secrets => {
                let message = "the run's secrets were sealed under another master.key; resume it with its secrets".into();
                vec![
                    Fact::Aborted {
                        reason: Abort::RuntimeFailed,
                        message,
                    },
                    Fact::EnvironmentLost,
                ]
            }
            (Stage::Working, Some(prepared)) => {
                let found = site
                    .survey(prepared, ledger_writer.engine().turns().collect())
                    .await;
                is_to_stop
                    .then_some(Fact::StopRequested)
                    .into_iter()
                    .chain(found)
                    .collect()
            }
            _ if is_to_stop => vec![Fact::StopRequested],
            (Stage::Queued, _) => vec![Fact::Claimed],
            _ => Vec::new(),
        };
        ledger_writer
            .commit(opening.into_iter().map(ExecutorEvent::Fact).collect())
            .await?;
        Ok(Self {
            logged: ledger_writer.logged().await?,
            ledger_writer,
            site: Arc::new(site),
            progress,
            tasks: JoinSet::new(),
            chore: None,
            turns: HashMap::new(),
            is_restored,
        })
    }

    async fn run(&mut self, context: &DriverContext, line: &Line) -> anyhow::Result<Next> {
        while self.ledger_writer.engine().stage() != Stage::Finished {
            if self.may_work(context, line) {
                self.act(line);
            }
            let mut batch = Vec::new();
            let deadline = self.ledger_writer.deadline().map(|(at, _)| *at);
            let time_is_up = async {
                let (at, fact) = self.ledger_writer.deadline()?;
                sleep_until(*at).await;
                Some(fact.clone())
            };
            tokio::select! {
                biased;
                () = line.doubt.notified() => return Ok(Next::LoadAgain),
                () = line.stop.cancelled(), if !self.ledger_writer.engine().is_decided() => {
                    batch.push(ExecutorEvent::Fact(Fact::StopRequested));
                }
                Some(fact) = time_is_up => batch.push(ExecutorEvent::Fact(fact)),
                () = line.granted.notified() => continue,
                Some(joined) = self.tasks.join_next() => joined.map_err(|_| anyhow!(PANICKED))?,
                _ = self.progress.recv_many(&mut batch, MAX_UNCOMMITTED) => {}
            }
            let facts = || batch.iter().filter_map(ExecutorEvent::fact);
            let ended: Vec<_> = facts().flat_map(Fact::ended_executions).copied().collect();
            let is_displaced = facts().any(|fact| *fact == Fact::EnvironmentLost);
            if facts().any(|fact| *fact == Fact::Restored) {
                self.chore = None;
            }
            tokio::select! {
                biased;
                committed = self.ledger_writer.commit(batch) => committed?,
                never = cancel_when_due(&self.site, &self.turns, deadline, &line.stop) => match never {},
            }
            if is_displaced {
                return Ok(Next::LoadAgain);
            }
            ended
                .into_iter()
                .for_each(|execution| self.release(execution));
        }
        Ok(Next::Nothing)
    }

    /// A run gives up its place while it waits for its forge, and needs one again to do more than end.
    fn may_work(&self, context: &DriverContext, line: &Line) -> bool {
        let (engine, mut place) = (self.ledger_writer.engine(), line.place.lock());
        let next = match *place {
            _ if engine.is_resting() => Place::None,
            Place::Held => Place::Held,
            _ if engine.is_decided() => Place::None,
            _ => Place::Wanted,
        };
        if std::mem::replace(&mut *place, next) != next {
            context.places_changed.notify_one();
        }
        next != Place::Wanted
    }

    /// Starts and cancels work until it matches what the engine wants, all of which is committed.
    fn act(&mut self, line: &Line) {
        let (engine, site) = (self.ledger_writer.engine(), self.site.clone());
        if engine.is_decided() {
            site.hurry();
        }
        if self.ledger_writer.is_log_full() {
            site.mute();
        }
        let wanted = match engine.stage() {
            Stage::Preparing => Some(Chore::Prepare),
            Stage::Working if engine.is_restoring() => Some(Chore::Restore),
            Stage::Clearing if self.tasks.is_empty() => Some(Chore::Clear),
            _ => None,
        };
        if let Some(chore) = wanted.filter(|chore| self.chore.replace(*chore) != Some(*chore)) {
            let (workspace_state, is_rebuild) = (
                engine.workspace_state().cloned(),
                self.ledger_writer.prepared().is_some(),
            );
            let delivery = engine.unanswered_delivery().filter(|_| !self.is_restored);
            let stop = line.stop.clone();
            self.tasks.spawn(async move {
                match chore {
                    Chore::Prepare => site.prepare(workspace_state, is_rebuild).await,
                    Chore::Restore => site.restore(workspace_state).await,
                    Chore::Clear => {
                        if let Some(delivery) = delivery {
                            site.wind_up_delivery(&delivery).await;
                        }
                        site.clear(workspace_state, &stop).await
                    }
                }
            });
        }
        self.act_on_turns();
    }

    fn act_on_turns(&mut self) {
        let engine = self.ledger_writer.engine();
        for turn in engine.turns() {
            let is_new = !self.turns.contains_key(&turn.id.execution);
            let started = self
                .turns
                .entry(turn.id.execution)
                .or_insert_with(|| StartedTurn {
                    id: turn.id,
                    conversation: turn.conversation.opened_by,
                    cancel: CancellationToken::new(),
                });
            if engine.is_cancelled(turn.id.execution) {
                started.cancel.cancel();
            }
            if is_new {
                let assignment = TurnRequest {
                    turn: turn.clone(),
                    image: self
                        .ledger_writer
                        .prepared()
                        .and_then(|prepared| prepared.image.clone()),
                    logged: self.logged.remove(&turn.id).unwrap_or_default(),
                    pull_request_metadata: self.ledger_writer.pull_request_metadata(),
                    is_limited: self.ledger_writer.is_limited(),
                    max_cost: self.ledger_writer.cost_left(),
                    cancel: started.cancel.clone(),
                };
                let site = self.site.clone();
                self.tasks
                    .spawn(async move { site.perform(assignment).await });
            }
        }
    }

    /// Removes what a turn used, now that its outcome is committed.
    fn release(&mut self, execution: ExecutionId) {
        let Some(StartedTurn {
            id, conversation, ..
        }) = self.turns.remove(&execution)
        else {
            return;
        };
        let engine = self.ledger_writer.engine();
        let need = match engine.turns().find(|turn| turn.id.execution == execution) {
            Some(next) if next.trial.is_none() => Retain::Copy,
            _ if engine.remembers(conversation) => Retain::Home,
            _ => Retain::Nothing,
        };
        let released = self.site.clone().release(id, conversation, need);
        self.tasks.spawn(
            async move {
                if let Err(error) = released.await {
                    tracing::warn!("{id} stays until its run ends: {error:#}");
                }
            }
            .in_current_span(),
        );
    }
}

/// Cancels the run's work at its time limit or its stop, though the store cannot record that yet.
/// Both follow from what is stored already, so any later driver comes to the same decision.
async fn cancel_when_due(
    site: &RunExecutor,
    turns: &HashMap<ExecutionId, StartedTurn>,
    deadline: Option<Timestamp>,
    stop: &CancellationToken,
) -> Infallible {
    match deadline {
        Some(deadline) => _ = stop.run_until_cancelled(sleep_until(deadline)).await,
        None => stop.cancelled().await,
    }
    site.hurry();
    turns.values().for_each(|turn| turn.cancel.cancel());
    std::future::pending().await
}

/// Is ready at once if the time has passed, which a timer of no length is not.
async fn sleep_until(at: Timestamp) {
    while Timestamp::now() < at {
        tokio::time::sleep(at.since(Timestamp::now())).await;
    }
}

fn brief(
    RunRecord {
        team,
        header,
        definition,
        ..
    }: RunRecord,
    secrets: Secrets,
) -> RunSpec {
    let nodes = definition.admitted.graph().executables();
    RunSpec {
        run: header.run_id,
        branch_of: definition.branch_of,
        input: definition.admitted.input().clone(),
        team,
        submitter: definition.first_submitter,
        forge_users: definition.forge_users.into_iter().collect(),
        title: header.title,
        nodes: nodes
            .map(|node| (node.name.clone(), node.clone()))
            .collect(),
        plan: definition.admitted.plan().clone(),
        environment: definition.environment,
        source: header.source,
        secrets,
    }
}
