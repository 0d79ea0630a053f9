//! Keeps a run's engine and its ledger in step.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::oneshot;
use zeroshot_engine::run::Run;
use zeroshot_executor::{ExecutorEvent, PullRequestMetadata};
use zeroshot_ledger::{Decision, Fact, LogBatch, Offsets, Prepared, TurnId};
use zeroshot_protocol::budget::Quota;
use zeroshot_protocol::delivery::Delivered;
use zeroshot_protocol::ids::Cursor;
use zeroshot_protocol::plan::Binding;
use zeroshot_protocol::receipt::Envelope;
use zeroshot_protocol::status::{Level, Parked, Record, Speaker, Status};
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::usage::{Usage, Usd};

use super::receipts::ReceiptBuilder;
use super::{DriverContext, narration};
use crate::allowance::BudgetTracker;
use zeroshot_store::{self as store, Body, Definition, Entry, RunNumber, RunRecord, patiently};

/// A subscriber holds a page of entries in memory, so each is kept small.
const LOG_ENTRY_BYTES: usize = 16 << 10;

pub struct LedgerWriter {
    context: Arc<DriverContext>,
    run: RunNumber,
    engine: Run,
    head: Cursor,
    log_bytes: u64,
    status: Status,
    parked: Vec<Parked>,
    usage: Option<Usage>,
    delivery: Option<Delivered>,
    allowance: BudgetTracker,
    has_agents: bool,
    /// When the run's time is up, and the fact that says so.
    deadline: Option<(Timestamp, Fact)>,
    prepared: Option<Prepared>,
    /// What the log opens with.
    caveats: Vec<&'static str>,
    letterhead: ReceiptBuilder,
    /// Of the latest push.
    receipt: Option<Envelope>,
}

impl LedgerWriter {
    pub async fn replay(
        context: Arc<DriverContext>,
        run: RunNumber,
        work: &RunRecord,
    ) -> Result<Self, store::Error> {
        let facts = if work.head == Cursor(0) {
            Vec::new()
        } else {
            context.broadcaster.store.facts(run).await?
        };
        let Definition {
            admitted,
            inheritance,
            ..
        } = &work.definition;
        let mut ledger_writer = Self {
            context,
            run,
            engine: Run::new(admitted.clone(), inheritance.clone()),
            head: work.head,
            log_bytes: work.log_bytes,
            status: work.status.clone(),
            parked: work.parked.clone(),
            usage: None,
            delivery: None,
            allowance: BudgetTracker::new(&work.team, &work.submitter, &work.definition),
            has_agents: admitted
                .plan()
                .nodes
                .values()
                .any(|binding| matches!(binding, Binding::Agent(_))),
            deadline: None,
            prepared: None,
            caveats: narration::caveats(admitted),
            letterhead: ReceiptBuilder::of(work),
            receipt: None,
        };
        facts
            .into_iter()
            .for_each(|(at, fact)| drop(ledger_writer.apply(at, fact)));
        ledger_writer.usage = ledger_writer.engine.meter().total();
        ledger_writer.refresh_allowance().await?;
        Ok(ledger_writer)
    }

    pub fn engine(&self) -> &Run {
        &self.engine
    }

    pub fn prepared(&self) -> Option<&Prepared> {
        self.prepared.as_ref()
    }

    pub fn deadline(&self) -> Option<&(Timestamp, Fact)> {
        self.deadline.as_ref().filter(|_| !self.engine.is_decided())
    }

    pub fn is_limited(&self) -> bool {
        !self.allowance.limits().iter().all(Quota::is_empty)
    }

    pub fn cost_left(&self) -> Option<Usd> {
        self.allowance.cost_left(self.engine.meter().charged())
    }

    pub fn pull_request_metadata(&self) -> PullRequestMetadata {
        PullRequestMetadata {
            receipt: self.receipt.clone(),
            usage: self.usage,
        }
    }

    pub fn is_log_full(&self) -> bool {
        self.log_bytes > self.context.max_log_bytes
    }

    /// How much of each live turn's output is in the log.
    pub async fn logged(&self) -> Result<HashMap<TurnId, Offsets>, store::Error> {
        let mut logged = HashMap::new();
        for turn in self.engine.turns() {
            logged.insert(
                turn.id,
                self.context
                    .broadcaster
                    .store
                    .logged(self.run, turn.id)
                    .await?,
            );
        }
        Ok(logged)
    }

    /// Commits the progress with all that follows from it, and waits for the store if that is down.
    /// After an error the engine is ahead of the ledger, and the journal must be replayed.
    pub async fn commit(&mut self, progress: Vec<ExecutorEvent>) -> Result<(), store::Error> {
        if progress.iter().any(|progress| progress.fact().is_some()) {
            self.refresh_allowance().await?;
        }
        let at = Timestamp::now();
        let mut bodies = Vec::new();
        let mut ownership_checks = Vec::new();
        for progress in progress {
            let was_full = self.is_log_full();
            let mut added = match progress {
                // The engine's own words are never left out.
                ExecutorEvent::Logs(batch)
                    if was_full
                        && batch
                            .records
                            .iter()
                            .all(|record| record.target != Speaker::Engine) =>
                {
                    continue;
                }
                ExecutorEvent::Logs(batch) => split(batch),
                ExecutorEvent::OwnershipCheck(reply) => {
                    ownership_checks.push(reply);
                    continue;
                }
                ExecutorEvent::Artifact(_) if was_full => continue,
                ExecutorEvent::Artifact(exhibit) => vec![Body::Artifact(exhibit)],
                ExecutorEvent::Fact(fact) => {
                    let mut added = self.apply(at, fact);
                    // Before the next fact, so that the agent's end cannot pass for the run's reason.
                    let breach = self
                        .allowance
                        .breach(&self.engine)
                        .filter(|_| !self.engine.is_decided());
                    added.extend(breach.into_iter().flat_map(|breach| self.apply(at, breach)));
                    added
                }
            };
            self.log_bytes += added.iter().map(Body::log_bytes).sum::<u64>();
            if !was_full && self.is_log_full() {
                added.extend(split(narration::log_is_full(
                    at,
                    self.context.max_log_bytes,
                )));
            }
            bodies.extend(added);
        }
        self.append(at, bodies).await?;
        for reply in ownership_checks {
            self.confirm_ownership(reply).await;
        }
        Ok(())
    }

    async fn append(&mut self, at: Timestamp, mut bodies: Vec<Body>) -> Result<(), store::Error> {
        if bodies.is_empty() {
            return Ok(());
        }
        let parked = self.engine.parked();
        if parked != self.parked {
            self.parked = parked.clone();
            bodies.push(Body::Parked(parked));
        }
        let usage = self.engine.meter().total();
        if usage != self.usage {
            self.usage = usage;
            bodies.extend(usage.map(Body::Usage));
        }
        let delivery = self.engine.delivered();
        if delivery != self.delivery {
            self.delivery = delivery.clone();
            bodies.extend(delivery.map(Body::Delivery));
        }
        let status = self.engine.status();
        if status != self.status {
            self.status = status.clone();
            bodies.push(Body::Status(status));
        }
        let entries = Entry::sequence(self.head, at, bodies);
        self.head = entries.last().map_or(self.head, |last| last.cursor);
        // If an attempt was committed and its reply lost, the next is refused as overtaken.
        patiently(|| {
            self.context
                .broadcaster
                .commit(self.run, &self.context.server_id, entries.clone())
        })
        .await
    }

    /// Replies with the end of this server's lease, unless the run is ending or is another's.
    async fn confirm_ownership(&self, reply: oneshot::Sender<Instant>) {
        let asked_at = Instant::now();
        if !self.engine.is_decided()
            && let Ok(Some(owned)) = self
                .context
                .broadcaster
                .store
                .owned_run(self.run, &self.context.server_id)
                .await
            && !owned.is_to_stop
        {
            let _ = reply.send(asked_at + owned.lease_left);
        }
    }

    async fn refresh_allowance(&mut self) -> Result<(), store::Error> {
        if self.has_agents && !self.engine.is_decided() {
            self.allowance
                .refresh(
                    &self.context.broadcaster.store,
                    self.engine.meter().charged(),
                )
                .await?;
        }
        Ok(())
    }

    /// The fact, the decisions that follow, and the log's words for them.
    fn apply(&mut self, at: Timestamp, fact: Fact) -> Vec<Body> {
        let decisions = self.engine.apply(at, &fact);
        let mut bodies = Vec::new();
        match &fact {
            Fact::Prepared(prepared) => self.prepared = Some(prepared.clone()),
            Fact::Claimed => {
                self.deadline = self.allowance.deadline(at);
                bodies.extend(split(narration::remark(
                    at,
                    Level::Info,
                    self.caveats.join("\n"),
                )))
            }
            Fact::EnvironmentLost if !self.engine.is_decided() => {
                bodies.extend(split(narration::displaced(at)))
            }
            _ => {}
        }
        bodies.push(Body::Fact(fact));
        for decision in decisions {
            if let (Decision::FinishRun { .. }, Some(usage)) =
                (&decision, self.engine.meter().total())
            {
                bodies.extend(split(narration::remark(
                    at,
                    Level::Info,
                    format!("The run's agents used {usage}."),
                )));
            }
            // Before the decision, so that whoever is attached hears it before the execution settles.
            bodies.extend(split(narration::of(at, &decision)));
            if let Decision::IssueReceipt {
                delivery_record,
                base,
                ..
            } = &decision
            {
                let receipt = self
                    .letterhead
                    .receipt(at, delivery_record.clone(), base.clone());
                self.receipt = receipt.map(|receipt| self.context.receipt_signer.sign(receipt));
                bodies.extend(self.receipt.clone().map(Body::Receipt));
            }
            bodies.push(Body::Decision(decision));
        }
        bodies
    }
}

fn split(mut batch: LogBatch) -> Vec<Body> {
    let mut parts: Vec<Vec<Record>> = Vec::new();
    let mut bytes = 0;
    for record in std::mem::take(&mut batch.records) {
        bytes += record.weight();
        match parts.last_mut() {
            Some(part) if bytes <= LOG_ENTRY_BYTES => part.push(record),
            _ => {
                bytes = record.weight();
                parts.push(vec![record]);
            }
        }
    }
    parts
        .into_iter()
        .map(|records| {
            Body::Logs(LogBatch {
                records,
                ..batch.clone()
            })
        })
        .collect()
}
