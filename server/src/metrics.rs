//! The Prometheus metrics. Counters cover this server, and the queue's gauges cover the whole
//! target.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use zeroshot_ledger::{Decision, Fact};
use zeroshot_protocol::error::Code;
use zeroshot_protocol::status::RunResult;
use zeroshot_protocol::teams::Team;
use zeroshot_protocol::usage::Tokens;
use zeroshot_store::Latencies;
use zeroshot_store::{Body, Entry};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labelled<M> = Family<[(&'static str, &'static str); 1], M>;

#[derive(Default)]
pub struct Metrics {
    runs_finished: Labelled<Counter>,
    executions_started: Counter,
    executions_ended: Labelled<Counter>,
    tokens: Labelled<Counter>,
    refusals: Labelled<Counter>,
    pub sockets: OpenGauge,
    pub subscribers: OpenGauge,
}

impl Metrics {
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

    pub fn render(&self, teams: &[Team], latencies: &Latencies) -> String {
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
