//! Records the metrics that need to know about a run, and asks for its trace to be exported.

use std::sync::Arc;

use zeroshot_engine::check::Admitted;
use zeroshot_ledger::{Decision, Fact};
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::plan::Binding;
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;
use zeroshot_store::{Body, Entry, RunRecord, TaskKind};

use super::context::DriverContext;

pub struct RunTelemetry {
    run_id: RunId,
    team: Name,
    admitted: Arc<Admitted>,
    /// `None` for a run that has never entered the queue.
    queued_at: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
}

impl RunTelemetry {
    pub fn new(record: &RunRecord) -> Self {
        let enters_queue = !record.is_blocked && record.stop_command.is_none();
        Self {
            run_id: record.header.run_id.clone(),
            team: record.team.clone(),
            admitted: record.definition.admitted.clone(),
            queued_at: enters_queue.then_some(record.queued_at),
            started_at: None,
        }
    }

    /// Takes note of entries that have just been committed.
    pub async fn observe(&self, context: &DriverContext, entries: &[Entry]) {
        let metrics = &context.broadcaster.metrics;
        for Entry { at, body, .. } in entries {
            let seconds_since =
                |start: Option<Timestamp>| start.map(|start| at.since(start).as_secs_f64());
            match body {
                Body::Fact(Fact::Claimed) => {
                    seconds_since(self.queued_at).inspect(|wait| metrics.queue_wait.observe(*wait));
                }
                Body::Decision(Decision::Charge { known_cost, .. }) => {
                    metrics.count_cost(&self.team, *known_cost)
                }
                Body::Decision(Decision::FinishExecution { node, ending, .. })
                    if self.is_delivery(node) =>
                {
                    metrics.count_delivery(ending);
                }
                Body::Status(status) if status.is_finished() => {
                    seconds_since(self.started_at)
                        .inspect(|took| metrics.run_duration.observe(*took));
                    self.request_trace(context).await;
                }
                _ => {}
            }
        }
    }

    fn is_delivery(&self, node: &Name) -> bool {
        let binding = self.admitted.plan().nodes.get(node);
        matches!(
            binding,
            Some(Binding::GitDelivery { .. } | Binding::CommentDelivery { .. })
        )
    }

    async fn request_trace(&self, context: &DriverContext) {
        if context.exports_traces
            && let Err(error) = context
                .store()
                .wake_task(TaskKind::Trace, self.run_id.as_str())
                .await
        {
            tracing::warn!("cannot queue the run's trace: {error}");
        }
    }
}
