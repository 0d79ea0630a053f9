//! A scheduler on a temporary database, whose executors only do what a test tells them.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use zeroshot_engine::check::Admitted;
use zeroshot_engine::document::Document;
use zeroshot_engine::process::Process;
use zeroshot_error::{Result, bail, ensure};
use zeroshot_executor::{
    Cleanup, DriverLink, Executor, ExecutorEvent, ExecutorFactory, InterruptedDelivery,
    Preparation, Release, RunSpec, TurnRequest,
};
use zeroshot_ledger::{Fact, Outcome, Prepared, Snapshot, Turn, TurnId, WorkspaceState};
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::ids::{ObjectId, RunId};
use zeroshot_protocol::keys::Grants;
use zeroshot_protocol::receipt::ReceiptSigner;
use zeroshot_protocol::status::{RunHeader, State};
use zeroshot_protocol::submission::Secrets;
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::time::Timestamp;
use zeroshot_store::{Command, Definition, NewRun, ServerLease, Store, StoredRun, UserId, Viewer};

use crate::broadcaster::{LedgerBroadcaster, StoreKind};
use crate::cipher::SecretCipher;
use crate::metrics::Metrics;
use crate::scheduler::{DriverContext, Scheduler};

const TIMEOUT: Duration = Duration::from_secs(30);
const SERVER_ID: &str = "test";
const TEAM: &str = "team";

#[derive(Debug, PartialEq)]
pub enum Call {
    DetectLosses(RunId),
    Prepare(RunId),
    Cleanup(RunId),
    Remove(RunId),
}

/// A turn that runs until the test answers it, or the driver cancels it.
pub struct PendingTurn {
    pub id: TurnId,
    pub driver: Arc<dyn DriverLink>,
    node: Name,
    answer: oneshot::Sender<()>,
}

impl PendingTurn {
    /// Reports what a delivery does while CI runs, which frees the run's slot.
    pub async fn wait_for_forge(&self) {
        let waiting = Fact::WaitingForForge {
            execution: self.id.execution,
            reason: "CI is running".into(),
            until: Timestamp(i64::MAX),
            needs_person: false,
        };
        self.driver.emit(ExecutorEvent::Fact(waiting)).await;
    }

    pub fn answer(self) {
        self.answer.send(()).unwrap();
    }
}

pub struct FakeExecutors {
    pub is_broken: AtomicBool,
    pub turns_panic: AtomicBool,
    /// Removing the first of these hangs, and removing the second fails.
    leftovers: Mutex<Vec<RunId>>,
    started: Mutex<Vec<(RunId, TurnId)>>,
    calls: mpsc::UnboundedSender<Call>,
    turns: mpsc::UnboundedSender<PendingTurn>,
}

impl FakeExecutors {
    pub fn add_leftovers(&self) -> [RunId; 3] {
        let mut runs = [(); 3].map(|()| RunId::generate());
        runs.sort();
        *self.leftovers.lock() = runs.to_vec();
        runs
    }
}

#[async_trait]
impl ExecutorFactory for FakeExecutors {
    fn create(
        self: Arc<Self>,
        spec: RunSpec,
        _: Option<&WorkspaceState>,
        driver: Arc<dyn DriverLink>,
    ) -> Result<Arc<dyn Executor>> {
        ensure!(!self.is_broken.load(Ordering::Relaxed), "it is broken");
        Ok(Arc::new(FakeExecutor {
            shared: self,
            run: spec.run,
            driver,
            cancelled: CancellationToken::new(),
        }))
    }

    async fn check(&self) -> Result<()> {
        Ok(())
    }

    fn check_space_for(&self, _: u64) -> Result<()> {
        Ok(())
    }

    async fn list_runs(&self) -> Result<BTreeSet<RunId>> {
        Ok(self.leftovers.lock().iter().cloned().collect())
    }

    async fn remove_run(&self, run: &RunId) -> Result<()> {
        let position = self.leftovers.lock().iter().position(|left| left == run);
        match position {
            Some(0) => std::future::pending().await,
            Some(1) => bail!("it cannot be removed"),
            _ => self.calls.send(Call::Remove(run.clone())).unwrap(),
        }
        Ok(())
    }

    async fn remove_snapshots(&self, _: &RunId) -> Result<()> {
        Ok(())
    }
}

struct FakeExecutor {
    shared: Arc<FakeExecutors>,
    run: RunId,
    driver: Arc<dyn DriverLink>,
    cancelled: CancellationToken,
}

impl FakeExecutor {
    fn record(&self, call: fn(RunId) -> Call) {
        self.shared.calls.send(call(self.run.clone())).unwrap();
    }

    async fn report(&self, fact: Fact) {
        self.driver.emit(ExecutorEvent::Fact(fact)).await;
    }
}

#[async_trait]
impl Executor for FakeExecutor {
    async fn detect_losses(&self, _: Prepared, _: Vec<Turn>) -> Option<Fact> {
        self.record(Call::DetectLosses);
        None
    }

    async fn has_started(&self, turn: Turn) -> bool {
        let started = (self.run.clone(), turn.id);
        self.shared.started.lock().contains(&started)
    }

    async fn prepare(&self, _: Preparation) {
        self.record(Call::Prepare);
        let snapshot = Snapshot {
            tree: ObjectId::known("4b825dc642cb6eb9a060e54bf8d69288fbee4904"),
            pack: None,
            base: None,
        };
        let prepared = Prepared {
            snapshot: Some(snapshot),
            ..Prepared::default()
        };
        self.report(Fact::Prepared(prepared)).await;
    }

    async fn suspend(&self) {}

    async fn preview(&self) {}

    async fn execute(&self, request: TurnRequest) {
        assert!(!self.shared.turns_panic.load(Ordering::Relaxed));
        self.shared
            .started
            .lock()
            .push((self.run.clone(), request.turn.id));
        let (answer, answered) = oneshot::channel();
        let pending = PendingTurn {
            id: request.turn.id,
            driver: self.driver.clone(),
            node: request.turn.node,
            answer,
        };
        assert!(self.shared.turns.send(pending).is_ok());
        let outcome = match self.cancelled.run_until_cancelled(answered).await {
            Some(Ok(())) => Outcome::Answered(Value::Null),
            Some(Err(_)) | None => Outcome::Cancelled,
        };
        let execution = request.turn.id.execution;
        let report = outcome.into();
        self.report(Fact::TurnEnded { execution, report }).await;
    }

    fn cancel_turn(&self, _: TurnId) {
        self.cancelled.cancel();
    }

    async fn release(&self, _: Release) {}

    async fn restore(&self, _: Option<WorkspaceState>) {
        self.report(Fact::Restored).await;
    }

    async fn wind_up_delivery(&self, _: InterruptedDelivery) {}

    async fn cleanup(&self, _: Cleanup) {
        self.record(Call::Cleanup);
        let cleaned_up = Fact::CleanedUp {
            patch: None,
            conversations: Default::default(),
        };
        self.report(cleaned_up).await;
    }

    fn notify_run_ending(&self) {}

    fn stop_waiting_for_disk(&self) {}

    fn suppress_logs(&self) {}
}

pub struct TestServer {
    pub executors: Arc<FakeExecutors>,
    store: Store,
    scheduler: Arc<Scheduler>,
    task: Option<JoinHandle<Infallible>>,
    calls: mpsc::UnboundedReceiver<Call>,
    turns: mpsc::UnboundedReceiver<PendingTurn>,
    _directory: tempfile::TempDir,
}

impl TestServer {
    pub async fn new(max_runs: usize) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::sqlite(&directory.path().join("db")).await.unwrap();
        store.migrate().await.unwrap();
        let cipher = SecretCipher::new(&"0".repeat(64)).unwrap();
        let lease = ServerLease {
            id: SERVER_ID.into(),
            master_key_digest: cipher.digest.clone(),
            duration: Duration::from_secs(3600),
        };
        assert!(store.join(&lease).await.unwrap());
        let (call_sender, calls) = mpsc::unbounded_channel();
        let (turn_sender, turns) = mpsc::unbounded_channel();
        let executors = Arc::new(FakeExecutors {
            is_broken: AtomicBool::new(false),
            turns_panic: AtomicBool::new(false),
            leftovers: Mutex::default(),
            started: Mutex::default(),
            calls: call_sender,
            turns: turn_sender,
        });
        let context = DriverContext::new(
            SERVER_ID.into(),
            LedgerBroadcaster::new(store.clone(), StoreKind::Shared, Metrics::new(1).into()),
            store.clone(),
            executors.clone(),
            cipher,
            ReceiptSigner::new(&[0; 32]),
            u64::MAX,
        );
        Self {
            scheduler: Arc::new(Scheduler::new(context, max_runs.try_into().unwrap())),
            task: None,
            executors,
            store,
            calls,
            turns,
            _directory: directory,
        }
    }

    pub fn start(&mut self) {
        let scheduler = self.scheduler.clone();
        self.task = Some(tokio::spawn(async move { scheduler.run().await }));
    }

    /// Drops the scheduler's drivers, as a killed server would, and forgets the calls so far.
    pub async fn restart(&mut self) {
        let task = self.task.take().unwrap();
        task.abort();
        task.await.unwrap_err();
        while self.calls.try_recv().is_ok() {}
        self.start();
    }

    /// Asserts that no further turn starts within a short time.
    pub async fn assert_no_turn(&mut self) {
        let next = timeout(Duration::from_millis(300), self.turns.recv()).await;
        assert!(next.is_err(), "another turn has started");
    }

    /// Queues a run with these steps of a short file.
    pub async fn submit(&self, steps: impl IntoIterator<Item = Value>) -> RunId {
        let id = RunId::generate();
        let cipher = &self.scheduler.context.cipher;
        let run = NewRun {
            team: Name::known(TEAM),
            submitter: UserId::first(Label::known("ci")),
            submission_key: id.to_string(),
            digest: String::new(),
            header: RunHeader {
                run_id: id.clone(),
                title: Label::known("test"),
                source: None,
                size: Default::default(),
            },
            definition: Definition {
                admitted: Arc::new(admit(json!({"steps": Vec::from_iter(steps)}))),
                environment: Default::default(),
                attachments: Vec::new(),
                held_out: Vec::new(),
                environment_policy: Default::default(),
                resume_state: Default::default(),
                profile: None,
                used_connections: Default::default(),
                branch_run_id: id.clone(),
                budget: Default::default(),
                delivery: Default::default(),
                key_limit: Default::default(),
                first_submitter: UserId::first(Label::known("ci")),
                forge_users: Default::default(),
                has_foreign_secrets: Some(false),
            },
            encrypted_secrets: cipher.encrypt(id.as_str(), &Secrets::default()),
            predecessor: None,
            links: Default::default(),
            is_blocked: false,
            start_by: None,
        };
        let inserted = self.store.insert_run(&run, AuditEvent::default()).await;
        assert!(inserted.unwrap());
        self.scheduler.wake_for_submission();
        id
    }

    pub async fn record_stop(&self, run: &RunId) {
        let number = self.find(run).await.number;
        let audit = AuditEvent::default();
        let sent = self.store.send_command(number, &Command::Stop, audit).await;
        sent.unwrap();
    }

    pub async fn stop(&self, run: &RunId) {
        self.record_stop(run).await;
        self.scheduler.wake_for_command();
    }

    pub async fn next_call(&mut self) -> Call {
        timeout(TIMEOUT, self.calls.recv()).await.unwrap().unwrap()
    }

    pub async fn next_turn(&mut self, node: &str) -> PendingTurn {
        let turn = timeout(TIMEOUT, self.turns.recv()).await.unwrap().unwrap();
        assert_eq!(turn.node.as_str(), node);
        turn
    }

    pub async fn state(&self, run: &RunId) -> State {
        self.find(run).await.summary.run.status.state()
    }

    pub async fn wait_for(&self, run: &RunId, state: State) {
        let reached = async {
            while self.state(run).await != state {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        timeout(TIMEOUT, reached).await.unwrap();
    }

    pub async fn active_nodes(&self, run: &RunId) -> Vec<Value> {
        let status = self.status(run).await;
        let active = status["activeExecutions"].as_array().unwrap();
        active.iter().map(|one| one["node"].clone()).collect()
    }

    pub async fn failure_reason(&self, run: &RunId) -> Value {
        self.status(run).await["terminalResult"]["reason"].take()
    }

    async fn status(&self, run: &RunId) -> Value {
        json!(self.find(run).await.summary.run.status)
    }

    async fn find(&self, run: &RunId) -> StoredRun {
        let viewer = Viewer {
            team: Some(&Name::known(TEAM)),
            grants: &Grants::default(),
        };
        self.store.run(viewer, run).await.unwrap().unwrap()
    }
}

fn admit(short_file: Value) -> Admitted {
    let process = Process::from_text(&short_file.to_string()).unwrap();
    let input = Document::from_value("input", json!({"task": "test"}));
    process.admit(&input).unwrap().0
}
