//! The Prometheus metrics. Counters cover this server, and the queue's gauges cover the whole
//! target.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use zeroshot_host::disk::DiskSpace;
use zeroshot_ledger::{Decision, Fact};
use zeroshot_protocol::ending::Ending;
use zeroshot_protocol::error::Code;
use zeroshot_protocol::status::{RunResult, State};
use zeroshot_protocol::teams::Team;
use zeroshot_protocol::text::Name;
use zeroshot_protocol::usage::{Tokens, Usd};
use zeroshot_store::Latencies;
use zeroshot_store::{Body, Entry};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labelled<M> = Family<[(&'static str, &'static str); 1], M>;

/// The labels that a delivery's execution can end with, apart from `ENDINGS`.
const DELIVERY_OUTCOMES: [&str; 8] = [
    "pushed",
    "opened",
    "ready",
    "merged",
    "posted",
    "ci_failed",
    "conflict",
    "repair_required",
];
const ENDINGS: [&str; 8] = [
    "ok",
    "crash",
    "malformed",
    "refusal",
    "timeout",
    "asked",
    "lost",
    "cancelled",
];
const QUEUE_WAIT_SECONDS: [f64; 9] = [0.1, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 14400.0];
const RUN_SECONDS: [f64; 11] = [
    1.0, 10.0, 60.0, 180.0, 300.0, 600.0, 1200.0, 1800.0, 3600.0, 14400.0, 86400.0,
];

pub struct Metrics {
    run_slots: usize,
    pub queue_wait: Histogram,
    pub run_duration: Histogram,
    cost: Family<[(&'static str, String); 1], Counter<f64, AtomicU64>>,
    deliveries: Labelled<Counter>,
    runs_finished: Labelled<Counter>,
    executions_started: Counter,
    executions_ended: Labelled<Counter>,
    tokens: Labelled<Counter>,
    refusals: Labelled<Counter>,
    pub sockets: OpenGauge,
    pub subscribers: OpenGauge,
}

impl Metrics {
    /// Every counter exists from the start, because a rate cannot see a series' first value.
    pub fn new(run_slots: usize) -> Self {
        let metrics = Self {
            run_slots,
            queue_wait: Histogram::new(QUEUE_WAIT_SECONDS),
            run_duration: Histogram::new(RUN_SECONDS),
            cost: Family::default(),
            deliveries: zeroed("outcome", DELIVERY_OUTCOMES.into_iter().chain(["failed"])),
            runs_finished: zeroed("state", [State::Succeeded, State::Failed].map(State::name)),
            executions_started: Counter::default(),
            executions_ended: zeroed("ending", ENDINGS),
            tokens: Family::default(),
            refusals: zeroed("code", Code::ALL.iter().map(|code| code.name())),
            sockets: OpenGauge::default(),
            subscribers: OpenGauge::default(),
        };
        metrics.count_tokens(Tokens::default());
        metrics
    }

    pub fn count_cost(&self, team: &Name, cost: Usd) {
        self.cost
            .get_or_create(&[("team", team.to_string())])
            .inc_by(cost.into());
    }

    /// Counts an execution of a delivery node. One that was cancelled is no delivery.
    pub fn count_delivery(&self, ending: &Ending) {
        let labels = ending.labels();
        let outcome = DELIVERY_OUTCOMES
            .into_iter()
            .find(|outcome| labels.contains(outcome));
        if let Some(outcome) = outcome.or(matches!(ending, Ending::Failed(_)).then_some("failed")) {
            self.deliveries.get_or_create(&[("outcome", outcome)]).inc();
        }
    }

    /// Updates the counters and the server's log for an entry that was just committed.
    pub fn observe(&self, entry: &Entry) {
        match &entry.body {
            Body::Fact(Fact::Claimed) => tracing::info!("run started"),
            Body::Decision(Decision::Charge { tokens, .. }) => self.count_tokens(*tokens),
            Body::Decision(Decision::Begin { .. }) => drop(self.executions_started.inc()),
            Body::Decision(Decision::FinishExecution {
                execution,
                node,
                ending,
            }) => {
                tracing::debug!(%execution, %node, ending = ending.name(), "execution ended");
                self.executions_ended
                    .get_or_create(&[("ending", ending.name())])
                    .inc();
            }
            Body::Status(status) if status.is_finished() => {
                let reason = status.result().and_then(|result| match result {
                    RunResult::Failed { reason, .. } => Some(reason.as_str()),
                    RunResult::Succeeded { .. } => None,
                });
                tracing::info!(state = status.state().name(), reason, "run finished");
                self.runs_finished
                    .get_or_create(&[("state", status.state().name())])
                    .inc();
            }
            _ => {}
        }
    }

    pub fn count_refusal(&self, code: Code) {
        self.refusals.get_or_create(&[("code", code.name())]).inc();
    }

    fn count_tokens(&self, used: Tokens) {
        for (kind, count) in [
            ("input", used.input_tokens),
            ("output", used.output_tokens),
            ("cache_read", used.cache_read_input_tokens),
            ("cache_creation", used.cache_creation_input_tokens),
        ] {
            self.tokens.get_or_create(&[("kind", kind)]).inc_by(count);
        }
    }

    pub fn render(&self, teams: &[Team], latencies: &Latencies, disk: DiskSpace) -> String {
        teams
            .iter()
            .for_each(|team| self.count_cost(&team.name, Usd::default()));
        let by_team = |value: fn(&Team) -> u32| {
            let family = Family::<[(&str, String); 1], Gauge>::default();
            for team in teams {
                family
                    .get_or_create(&[("team", team.name.to_string())])
                    .set(value(team).into());
            }
            family
        };
        let mut registry = Registry::with_prefix("zeroshot");
        registry.register("runs_queued", "Runs that wait", by_team(|team| team.queued));
        registry.register(
            "runs_running",
            "Runs on any server",
            by_team(|team| team.running),
        );
        registry.register(
            "run_slots",
            "This server's --max-runs",
            ConstGauge::new(self.run_slots as f64),
        );
        registry.register(
            "queue_wait_seconds",
            "Time that runs waited in the queue",
            self.queue_wait.clone(),
        );
        registry.register(
            "run_duration_seconds",
            "Time from a run's start to its end",
            self.run_duration.clone(),
        );
        registry.register("cost_usd", "Known cost of agents", self.cost.clone());
        registry.register("deliveries", "Deliveries ended", self.deliveries.clone());
        registry.register(
            "storage_free_bytes",
            "Free space on the storage's disk",
            ConstGauge::new(disk.free_bytes as f64),
        );
        registry.register(
            "storage_size_bytes",
            "Size of the storage's disk",
            ConstGauge::new(disk.total_bytes as f64),
        );
        registry.register("runs_finished", "Runs finished", self.runs_finished.clone());
        registry.register(
            "executions_started",
            "Executions started",
            self.executions_started.clone(),
        );
        registry.register(
            "executions_ended",
            "Executions ended",
            self.executions_ended.clone(),
        );
        registry.register("tokens", "Tokens that agents reported", self.tokens.clone());
        registry.register(
            "refusals",
            "Requests answered with an error",
            self.refusals.clone(),
        );
        registry.register("sockets", "Open WebSockets", self.sockets.0.clone());
        registry.register(
            "subscribers",
            "Open subscriptions",
            self.subscribers.0.clone(),
        );
        registry.register(
            "store_seconds",
            "Time that the store took",
            latencies.0.clone(),
        );
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)
            .expect("a string takes any text");
        text
    }
}

fn zeroed(
    label: &'static str,
    values: impl IntoIterator<Item = &'static str>,
) -> Labelled<Counter> {
    let family = Labelled::<Counter>::default();
    for value in values {
        family.get_or_create(&[(label, value)]).inc_by(0);
    }
    family
}

/// A gauge of how many sockets or subscriptions are open.
#[derive(Default)]
pub struct OpenGauge(Gauge);

/// Counts as one open item until it is dropped.
pub struct GaugeGuard(Gauge);

impl OpenGauge {
    pub fn is_zero(&self) -> bool {
        self.0.get() == 0
    }

    pub fn track(&self) -> GaugeGuard {
        self.0.inc();
        GaugeGuard(self.0.clone())
    }
}

impl Drop for GaugeGuard {
    fn drop(&mut self) {
        self.0.dec();
    }
}
