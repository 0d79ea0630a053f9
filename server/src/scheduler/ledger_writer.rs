//! Applies facts to a run's engine, and commits them with the decisions that follow.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use zeroshot_engine::run::Run;
use zeroshot_error::{Error, ErrorKind, Result};
use zeroshot_executor::{ExecutorEvent, NetworkEvent, PullRequestMetadata};
use zeroshot_ledger::{Decision, Fact, LogBatch, Offsets, Patch, Prepared, RecordedFact, TurnId};
use zeroshot_protocol::budget::Quota;
use zeroshot_protocol::delivery::Delivered;
use zeroshot_protocol::error::{self, Code};
use zeroshot_protocol::ids::Cursor;
use zeroshot_protocol::network::{MAX_HOSTS, RunNetwork};
use zeroshot_protocol::receipt::Envelope;
use zeroshot_protocol::status::{Level, Parked, Record, Speaker, Status};
use zeroshot_protocol::text::Label;
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::usage::{Usage, Usd};
use zeroshot_store::{self as store, Body, Command, Entry, Reply, Requests, RunNumber, RunRecord};

use super::commands;
use super::context::DriverContext;
use super::link::{Message, OwnershipCheck};
use super::log_messages;
use super::receipts::ReceiptBuilder;
use super::telemetry::RunTelemetry;
use crate::budget::BudgetTracker;

/// A subscriber holds a page of entries in memory, so each entry is kept small.
const MAX_LOG_ENTRY_BYTES: usize = 16 << 10;
const RECOVERED_MESSAGE: &str = "This version of Zeroshot would have decided differently from the \
    one that began the run. Going on from the last checkpoint, with the results so far.";

pub struct LedgerWriter {
    context: Arc<DriverContext>,
    run: RunNumber,
    engine: Run,
    head: Cursor,
    log_bytes: u64,
    stored: StoredSummary,
    budget: BudgetTracker,
    has_agents: bool,
    /// When the run's time is up, and the fact that says so.
    deadline: Option<(Timestamp, Fact)>,
    prepared: Option<Prepared>,
    network: Option<RunNetwork>,
    /// The warnings with which the log opens.
    caveats: Vec<&'static str>,
    receipts: ReceiptBuilder,
    telemetry: RunTelemetry,
    /// The receipt of the latest push.
    receipt: Option<Envelope>,
    /// The latest patch that was stored for people to read.
    patch: Option<Patch>,
    submitters: Vec<Label>,
}

/// What the ledger last said about the run as a whole. Each part is stored again when it changes.
struct StoredSummary {
    status: Status,
    parked: Vec<Parked>,
    requests: Requests,
    usage: Option<Usage>,
    delivery: Option<Delivered>,
    network: Option<RunNetwork>,
}

impl LedgerWriter {
    /// Rebuilds the engine's state from the ledger.
    ///
    /// If today's engine would not make the stored decisions, the run goes on from its last
    /// checkpoint instead, and that is committed first.
    pub async fn load(
        context: Arc<DriverContext>,
        run: RunNumber,
        record: &RunRecord,
    ) -> Result<Self> {
        let definition = &record.definition;
        let admitted = definition.admitted.clone();
        let resume_state = definition.resume_state.clone();
        let mut bindings = admitted.plan().nodes.values();
        let mut writer = Self {
            run,
            head: record.head,
            log_bytes: record.log_bytes,
            stored: StoredSummary {
                status: record.status.clone(),
                parked: record.parked.clone(),
                requests: record.requests.clone(),
                usage: None,
                delivery: None,
                network: record.network.clone(),
            },
            budget: BudgetTracker::new(&record.team, &record.submitter, definition),
            has_agents: bindings.any(|binding| binding.agent().is_some()),
            deadline: None,
            prepared: None,
            network: record.network.clone(),
            caveats: log_messages::caveats(&admitted),
            receipts: ReceiptBuilder::new(record),
            telemetry: RunTelemetry::new(record),
            receipt: None,
            patch: None,
            submitters: definition.submitter_names(),
            engine: Run::new(admitted.clone(), resume_state.clone()),
            context: context.clone(),
        };
        if record.head != Cursor(0) {
            let _permit = context.replay_permits.acquire().await;
            let history = context.store().history(run).await?;
            writer.receipt = context.store().receipt(run).await?;
            writer.patch = context.store().interim_patches(run).await?.pop();
            for RecordedFact { at, fact, .. } in &history {
                writer.observe(*at, fact);
            }
            let replay = tokio::task::spawn_blocking(move || {
                match Run::replay(admitted.clone(), resume_state.clone(), &history) {
                    Ok(engine) => (engine, None),
                    Err(divergence) => {
                        tracing::warn!("recovering a run, because {divergence}");
                        let (engine, decisions) = Run::recover(admitted, resume_state, history);
                        (engine, Some(decisions))
                    }
                }
            });
            let panicked = |_| Error::permanent("the engine cannot replay the run");
            let (engine, recovery) = replay.await.map_err(panicked)?;
            writer.engine = engine;
            writer.stored.usage = writer.engine.meter().total();
            if let Some(decisions) = recovery {
                writer.commit_recovery(decisions).await?;
            }
        }
        writer.refresh_budget().await?;
        Ok(writer)
    }

    pub fn engine(&self) -> &Run {
        &self.engine
    }

    pub fn prepared(&self) -> Option<&Prepared> {
        self.prepared.as_ref()
    }

    pub fn stored_patch(&self) -> Option<&Patch> {
        self.patch.as_ref()
    }

    pub fn deadline(&self) -> Option<&(Timestamp, Fact)> {
        self.deadline.as_ref().filter(|_| !self.engine.has_result())
    }

    pub fn has_usage_limit(&self) -> bool {
        !self.budget.limits().iter().all(Quota::is_empty)
    }

    pub fn cost_left(&self) -> Option<Usd> {
        self.budget.cost_left(self.engine.meter().charged())
    }

    pub fn pull_request_metadata(&self) -> PullRequestMetadata {
        PullRequestMetadata {
            receipt: self.receipt.clone(),
            usage: self.stored.usage,
        }
    }

    pub fn is_log_full(&self) -> bool {
        self.log_bytes > self.context.max_log_bytes
    }

    /// Returns how much of each live turn's output is in the log.
    pub async fn logged_offsets(&self) -> Result<HashMap<TurnId, Offsets>> {
        let mut logged = HashMap::new();
        for turn in self.engine.turns() {
            let offsets = self
                .context
                .store()
                .logged_offsets(self.run, turn.id)
                .await?;
            logged.insert(turn.id, offsets);
        }
        Ok(logged)
    }

    /// Commits the events with all that follows from them, and waits if the database is down.
    ///
    /// After an error, the engine is ahead of the ledger, and the run must be loaded again.
    pub async fn commit(&mut self, messages: Vec<Message>) -> Result<()> {
        let needs_budget = |message: &Message| {
            matches!(
                message,
                Message::Event(ExecutorEvent::Fact(_)) | Message::BudgetCheck(_)
            )
        };
        if messages.iter().any(needs_budget) {
            self.refresh_budget().await?;
        }
        let at = Timestamp::now();
        let mut bodies = Vec::new();
        let mut ownership_checks = Vec::new();
        let mut budget_checks = Vec::new();
        for message in messages {
            match message {
                Message::Event(event) => bodies.extend(self.bodies_of(at, event)),
                Message::Command(command) => bodies.extend(self.carry_out(at, command)),
                Message::OwnershipCheck(check) => ownership_checks.push(check),
                Message::BudgetCheck(check) => budget_checks.push(check),
            }
        }
        if !budget_checks.is_empty()
            && !self.engine.has_result()
            && let Some(breach) = self.budget.breach_by_next_call(&self.engine)
        {
            bodies.extend(self.apply(at, breach));
        }
        self.append(at, bodies).await?;
        for may_call in budget_checks {
            let _ = may_call.send(!self.engine.has_result());
        }
        for check in ownership_checks {
            self.answer(check).await;
        }
        Ok(())
    }

    async fn commit_recovery(&mut self, decisions: Vec<Decision>) -> Result<()> {
        let at = Timestamp::now();
        let mut bodies = message(at, Level::Error, RECOVERED_MESSAGE.into());
        bodies.push(Body::Fact(Fact::Recovered));
        bodies.extend(self.record_decisions(at, decisions));
        self.append(at, bodies).await
    }

    /// Returns the entries for one event, within the limit on the log's size.
    fn bodies_of(&mut self, at: Timestamp, event: ExecutorEvent) -> Vec<Body> {
        let was_full = self.is_log_full();
        // The engine's own messages are never left out.
        let is_from_engine = |record: &Record| record.target == Speaker::Engine;
        let mut bodies = match event {
            ExecutorEvent::Logs(batch) if !was_full || batch.records.iter().any(is_from_engine) => {
                split(batch)
            }
            ExecutorEvent::Artifact(artifact) if !was_full => vec![Body::Artifact(artifact)],
            ExecutorEvent::Logs(_) | ExecutorEvent::Artifact(_) => Vec::new(),
            ExecutorEvent::Network(event) => self.record_network(at, event),
            ExecutorEvent::Patch(patch) => self.record_patch(patch),
            ExecutorEvent::Preview(Ok(patch)) => {
                [self.record_patch(patch), reply(Command::Preview, None)].concat()
            }
            ExecutorEvent::Preview(Err(cause)) => {
                let message =
                    format!("the change cannot be shown now, because {cause}; try again later");
                reply(
                    Command::Preview,
                    Some(error::Error::new(Code::RequestInvalid, message)),
                )
            }
            ExecutorEvent::Fact(fact) => {
                let mut bodies = self.apply(at, fact);
                // This comes before the next fact, so that the limit is the run's reason for
                // ending.
                if let Some(breach) = self.budget.breach(&self.engine)
                    && !self.engine.has_result()
                {
                    bodies.extend(self.apply(at, breach));
                }
                bodies
            }
        };
        self.log_bytes += bodies.iter().map(Body::log_bytes).sum::<u64>();
        if !was_full && self.is_log_full() {
            let notice = log_messages::log_is_full(at, self.context.max_log_bytes);
            bodies.extend(split(notice));
        }
        bodies
    }

    /// Returns the entries for a person's command, with its reply.
    fn carry_out(&mut self, at: Timestamp, command: Command) -> Vec<Body> {
        match commands::to_fact(&self.engine, &self.submitters, &command, at) {
            Ok(fact) => {
                let bodies = fact.map(|fact| self.apply(at, fact));
                [bodies.unwrap_or_default(), reply(command, None)].concat()
            }
            Err(refusal) => reply(command, Some(refusal)),
        }
    }

    fn record_patch(&mut self, patch: Patch) -> Vec<Body> {
        let is_new = self.patch.replace(patch.clone()).as_ref() != Some(&patch);
        Vec::from_iter(is_new.then_some(Body::Patch(patch)))
    }

    /// Returns the log's message for an event that is new. `append` stores the record itself.
    fn record_network(&mut self, at: Timestamp, event: NetworkEvent) -> Vec<Body> {
        let network = self.network.get_or_insert_default();
        let add = |hosts: &mut BTreeSet<_>, host| hosts.len() < MAX_HOSTS && hosts.insert(host);
        match event {
            NetworkEvent::Policy(policy) => network.policy = Some(policy),
            NetworkEvent::Reached(host) => _ = add(&mut network.reached, host),
            NetworkEvent::Refused { host, explanation } => {
                if add(&mut network.refused, host) {
                    return message(at, Level::Error, explanation);
                }
            }
        }
        Vec::new()
    }

    /// Gives a fact to the engine. Returns the fact, the decisions, and the log's messages for
    /// them.
    fn apply(&mut self, at: Timestamp, fact: Fact) -> Vec<Body> {
        let decisions = self.engine.apply(at, &fact);
        self.observe(at, &fact);
        let mut bodies = match &fact {
            Fact::Claimed => message(at, Level::Info, self.caveats.join("\n")),
            Fact::EnvironmentLost if !self.engine.has_result() => {
                split(log_messages::environment_lost(at))
            }
            _ => Vec::new(),
        };
        bodies.push(Body::Fact(fact));
        bodies.extend(self.record_decisions(at, decisions));
        bodies
    }

    /// Keeps what the driver needs from a fact, whether it is new or replayed.
    fn observe(&mut self, at: Timestamp, fact: &Fact) {
        match fact {
            Fact::Prepared(prepared) => self.prepared = Some(prepared.clone()),
            Fact::Claimed => {
                self.deadline = self.budget.deadline(at);
                self.telemetry.started_at.get_or_insert(at);
            }
            _ => {}
        }
    }

    fn record_decisions(&mut self, at: Timestamp, decisions: Vec<Decision>) -> Vec<Body> {
        let mut bodies = Vec::new();
        for decision in decisions {
            if matches!(decision, Decision::FinishRun { .. })
                && let Some(usage) = self.engine.meter().total()
            {
                let text = format!("The run's agents used {usage}.");
                bodies.extend(message(at, Level::Info, text));
            }
            // The message comes first, so that an attached client gets it before the execution
            // ends.
            bodies.extend(split(log_messages::for_decision(at, &decision)));
            if let Decision::IssueReceipt {
                delivery_record,
                base,
                ..
            } = &decision
            {
                let network = self.network.as_ref().and_then(|one| one.policy.clone());
                let receipt =
                    self.receipts
                        .receipt(at, delivery_record.clone(), base.clone(), network);
                self.receipt = receipt.map(|receipt| self.context.receipt_signer.sign(receipt));
                bodies.extend(self.receipt.clone().map(Body::Receipt));
            }
            bodies.push(Body::Decision(decision));
        }
        bodies
    }

    async fn append(&mut self, at: Timestamp, mut bodies: Vec<Body>) -> Result<()> {
        if self.network != self.stored.network {
            self.stored.network.clone_from(&self.network);
            bodies.extend(self.network.clone().map(Body::Network));
        }
        if bodies.is_empty() {
            return Ok(());
        }
        bodies.extend(self.stored.update(&self.engine, &self.submitters));
        let entries = Entry::sequence(self.head, at, bodies);
        self.head = entries.last().map_or(self.head, |last| last.cursor);
        let context = &self.context;
        let commit = || {
            context
                .broadcaster
                .commit(self.run, &context.server_id, entries.clone())
        };
        match store::retry(commit).await {
            // Either the run is another server's, or an attempt was committed and its reply was
            // lost. Loading the run again tells which.
            Err(error @ store::Error::WriteConflict) => {
                Err(Error::from(error).with_kind(ErrorKind::Transient))
            }
            committed => {
                committed?;
                self.telemetry.observe(context, &entries).await;
                Ok(())
            }
        }
    }

    async fn answer(&self, check: OwnershipCheck) {
        let store = self.context.store();
        let Ok(Some(owned)) = store.owned_run(self.run, &self.context.server_id).await else {
            return;
        };
        let is_ending = self.engine.has_result() || owned.has_stop_command;
        if check.even_if_ending || !is_ending {
            let _ = check.lease_left.send(owned.lease_left);
        }
    }

    async fn refresh_budget(&mut self) -> Result<()> {
        if self.has_agents && !self.engine.has_result() {
            let charged = self.engine.meter().charged();
            self.budget.refresh(self.context.store(), charged).await?;
        }
        Ok(())
    }
}

impl StoredSummary {
    /// Returns an entry for each part that the engine now sees differently.
    fn update(&mut self, engine: &Run, submitters: &[Label]) -> Vec<Body> {
        let mut bodies = Vec::new();
        let requests = Requests {
            items: engine.requests(submitters),
            is_idle: engine.is_waiting_for_people(),
        };
        let has_new_request = requests
            .items
            .iter()
            .any(|one| !self.requests.items.contains(one));
        if requests != self.requests {
            self.requests = requests.clone();
            bodies.push(Body::Requests(requests));
        }
        let parked = engine.parked();
        if parked != self.parked {
            self.parked = parked.clone();
            bodies.push(Body::Parked(parked));
        }
        let usage = engine.meter().total();
        if usage != self.usage {
            self.usage = usage;
            bodies.extend(usage.map(Body::Usage));
        }
        let delivery = engine.delivered();
        if delivery != self.delivery {
            self.delivery = delivery.clone();
            bodies.extend(delivery.map(Body::Delivery));
        }
        let status = engine.status();
        // The status has no field for requests, so its repetition is what tells a watcher.
        if status != self.status || has_new_request {
            self.status = status.clone();
            bodies.push(Body::Status(status));
        }
        bodies
    }
}

fn reply(command: Command, refusal: Option<error::Error>) -> Vec<Body> {
    vec![Body::Reply(Reply { command, refusal })]
}

/// Returns the entries for a message from the engine.
fn message(at: Timestamp, level: Level, text: String) -> Vec<Body> {
    split(log_messages::engine_message(at, level, text))
}

/// Splits a batch into entries of at most `MAX_LOG_ENTRY_BYTES`. An empty batch gives none.
fn split(mut batch: LogBatch) -> Vec<Body> {
    let mut parts: Vec<Vec<Record>> = Vec::new();
    let mut bytes = 0;
    for record in std::mem::take(&mut batch.records) {
        bytes += record.stored_bytes();
        match parts.last_mut() {
            Some(part) if bytes <= MAX_LOG_ENTRY_BYTES => part.push(record),
            _ => {
                bytes = record.stored_bytes();
                parts.push(vec![record]);
            }
        }
    }
    let with_records = |records| LogBatch {
        records,
        ..batch.clone()
    };
    parts
        .into_iter()
        .map(with_records)
        .map(Body::Logs)
        .collect()
}
