//! Drives one run: decide, commit, then act.
//!
//! It holds nothing that the ledger and the run's folder do not. When anything fails it is thrown
//! away and loaded again, exactly as after a restart of the server.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use zeroshot_engine::run::Stage;
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_protocol::ledger::{Abort, Fact, Offsets, Outcome, TurnId};
use zeroshot_protocol::submission::Secrets;
use zeroshot_runner::{Assignment, Brief, Progress, Site};

use super::Crew;
use super::journal::Journal;
use crate::store::{RunNumber, Work};

const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// When the store falls behind, readers of output wait and the output stays in its files.
const MOST_UNCOMMITTED: usize = 16;

pub async fn drive(crew: Arc<Crew>, run: RunNumber, stop: CancellationToken) {
    while let Err(error) = async { Driver::load(&crew, run).await?.run(&stop).await }.await {
        tracing::error!("driving {run:?} failed, and starts again from its record: {error:#}");
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

struct Driver {
    journal: Journal,
    site: Arc<Site>,
    sender: mpsc::Sender<Progress>,
    progress: mpsc::Receiver<Progress>,
    tasks: JoinSet<()>,
    is_preparing: bool,
    turns: HashMap<ExecutionId, StartedTurn>,
    /// For turns that were live when the run was loaded.
    logged: HashMap<TurnId, Offsets>,
    is_clearing: bool,
}

struct StartedTurn {
    id: TurnId,
    conversation: ExecutionId,
    cancel: CancellationToken,
}

impl Driver {
    async fn load(crew: &Arc<Crew>, run: RunNumber) -> anyhow::Result<Self> {
        let work = crew.hub.store.work(run).await?;
        let mut journal = Journal::replay(crew.clone(), run, &work).await?;
        let secrets = crew.sealer.open(work.heading.run_id.as_str(), &work.sealed_secrets);
        let opening = match journal.engine().stage() {
            Stage::Clearing | Stage::Finished => Vec::new(),
            _ if secrets.is_none() => without_secrets(&journal),
            _ if work.is_to_stop => vec![Fact::StopRequested],
            Stage::Queued => vec![Fact::Claimed],
            Stage::Preparing | Stage::Working => Vec::new(),
        };
        journal.commit(opening.into_iter().map(Progress::Fact)).await?;
        let (sender, progress) = mpsc::channel(MOST_UNCOMMITTED);
        let brief = brief(work, secrets.unwrap_or_default());
        Ok(Self {
            site: Arc::new(Site::new(crew.runner.clone(), brief, sender.clone())?),
            logged: journal.logged().await?,
            journal,
            sender,
            progress,
            tasks: JoinSet::new(),
            is_preparing: false,
            turns: HashMap::new(),
            is_clearing: false,
        })
    }

    async fn run(mut self, stop: &CancellationToken) -> anyhow::Result<()> {
        let mut is_stop_recorded = false;
        while self.journal.engine().stage() != Stage::Finished {
            self.act();
            let mut batch = Vec::new();
            tokio::select! {
                biased;
                () = stop.cancelled(), if !is_stop_recorded => {
                    is_stop_recorded = true;
                    batch.push(Progress::Fact(Fact::StopRequested));
                }
                Some(joined) = self.tasks.join_next() => joined?,
                _ = self.progress.recv_many(&mut batch, MOST_UNCOMMITTED) => {}
            }
            let ended: Vec<_> = batch.iter().filter_map(ended_execution).collect();
            self.journal.commit(batch).await?;
            ended.into_iter().for_each(|execution| self.release(execution));
        }
        Ok(())
    }

    /// Starts and cancels work until it matches what the engine wants, all of which is committed.
    fn act(&mut self) {
        let site = self.site.clone();
        if self.journal.engine().is_decided() {
            site.hurry();
        }
        match self.journal.engine().stage() {
            Stage::Preparing if !self.is_preparing => {
                self.is_preparing = true;
                self.tasks.spawn(async move { site.prepare().await });
            }
            Stage::Working => self.act_on_turns(),
            Stage::Clearing if self.tasks.is_empty() && !self.is_clearing => {
                self.is_clearing = true;
                let sender = self.sender.clone();
                self.tasks.spawn(async move {
                    site.clear_or_say_why().await;
                    let _ = sender.send(Progress::Fact(Fact::Cleared)).await;
                });
            }
            _ => {}
        }
    }

    fn act_on_turns(&mut self) {
        let engine = self.journal.engine();
        for turn in engine.turns() {
            let is_new = !self.turns.contains_key(&turn.id.execution);
            let started = self.turns.entry(turn.id.execution).or_insert_with(|| StartedTurn {
                id: turn.id,
                conversation: turn.conversation.opened_by,
                cancel: CancellationToken::new(),
            });
            if engine.is_cancelled(turn.id.execution) {
                started.cancel.cancel();
            }
            if is_new {
                let assignment = Assignment {
                    turn: turn.clone(),
                    image: self.journal.image(),
                    logged: self.logged.remove(&turn.id).unwrap_or_default(),
                    cancel: started.cancel.clone(),
                };
                let site = self.site.clone();
                self.tasks.spawn(async move { site.perform(assignment).await });
            }
        }
    }

    /// Removes what a turn used, now that its outcome is committed.
    fn release(&mut self, execution: ExecutionId) {
        let Some(StartedTurn { id, conversation, .. }) = self.turns.remove(&execution) else {
            return;
        };
        let ended =
            Some(conversation).filter(|opened_by| !self.journal.engine().remembers(*opened_by));
        let site = self.site.clone();
        self.tasks.spawn(async move {
            if let Err(error) = site.release(id, ended).await {
                tracing::warn!("{id} stays until its run ends: {error:#}");
            }
        });
    }
}

fn ended_execution(progress: &Progress) -> Option<ExecutionId> {
    match progress {
        Progress::Fact(Fact::TurnEnded { execution, .. }) => Some(*execution),
        _ => None,
    }
}

/// Ends a run whose secrets cannot be opened. Its output is not read: it could not be redacted.
fn without_secrets(journal: &Journal) -> Vec<Fact> {
    let message = "the run's secrets were sealed under another master.key; submit it again".into();
    let ended = journal.engine().turns().map(|turn| Fact::TurnEnded {
        execution: turn.id.execution,
        report: Outcome::Cancelled.into(),
    });
    [Fact::Aborted { reason: Abort::RuntimeFailed, message }].into_iter().chain(ended).collect()
}

fn brief(Work { team, heading, definition, .. }: Work, secrets: Secrets) -> Brief {
    let nodes = definition.admitted.graph().executables();
    Brief {
        run: heading.run_id,
        team,
        title: heading.title,
        nodes: nodes.map(|node| (node.name.clone(), node.clone())).collect(),
        plan: definition.admitted.plan().clone(),
        environment: definition.environment,
        source: heading.source,
        secrets,
    }
}
