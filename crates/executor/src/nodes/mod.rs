//! Runs one turn of a node, from finding or starting its process to reporting its end.
//!
//! Each kind of node has a module here, except delivery, which has its own.

mod agent;
mod baselines;
mod constraints;
mod gate;
mod missing_program;
mod node_jobs;
mod reproduction;
mod script;
mod test_gate;

use tokio_util::sync::CancellationToken;
use zeroshot_error::Context;
use zeroshot_ledger::{Fact, Outcome, Report};
use zeroshot_protocol::approval::ReviewerInfo;
use zeroshot_protocol::ending::NodeError;
use zeroshot_protocol::graph::Executable;
use zeroshot_protocol::json;
use zeroshot_protocol::plan::Binding;

pub use self::gate::GateOutput;
pub use self::node_jobs::{ActiveTurn, JobKind, JobPlacement, NodeJobs};
use self::script::{MAX_ANSWER_BYTES, answer_too_large};
pub use self::test_gate::measure_baselines;
use crate::api::{ExecutorEvent, PullRequestMetadata, TurnRequest};
use crate::delivery;
use crate::error::TurnError;
use crate::retry::RetryPolicy;
use crate::review::workspace_mode;
use crate::snapshots::{SnapshotManager, patches};

/// Carries the turn out. It always reports `TurnEnded`, `Lost` or `EnvironmentLost`.
pub async fn execute(
    nodes: &NodeJobs,
    snapshots: &SnapshotManager,
    request: TurnRequest,
    cancel: CancellationToken,
) {
    let run = &*nodes.run;
    let execution = request.turn.id.execution;
    let metadata = request.pull_request_metadata;
    let mut active = ActiveTurn {
        turn: request.turn,
        image: request.image,
        logged: request.logged,
        has_usage_limit: request.has_usage_limit,
        max_cost: request.max_cost,
        cancel: cancel.clone(),
    };
    // A reproduction runs a reviewer's command, and not the node itself.
    let node = run.spec.nodes.get(&active.turn.node);
    let node = node.filter(|_| active.turn.reproduction_run.is_none());
    let mut retry_policy = RetryPolicy::new(run, &cancel);
    let mut report = loop {
        match dispatch(nodes, snapshots, &mut active, &metadata).await {
            Ok(report) => break report,
            Err(TurnError::Run(error)) if retry_policy.wait_for_retry(&error).await => {}
            Err(TurnError::Run(error)) => {
                run.events.abort(error).await;
                break Outcome::Cancelled.into();
            }
            Err(TurnError::StartupFailed(cause)) => {
                let binding = node.and_then(|node| run.spec.plan.nodes.get(&node.name));
                break startup_failure(binding, cause).into();
            }
            Err(TurnError::Lost) => {
                nodes.ignored.finish_writing(execution);
                let executions = vec![execution];
                return run.events.emit_fact(Fact::Lost { executions }).await;
            }
            Err(TurnError::EnvironmentLost) => {
                return run.events.emit_fact(Fact::EnvironmentLost).await;
            }
        }
    };
    if let Outcome::Answered(answer) = &report.outcome
        && json::to_string(answer).len() > MAX_ANSWER_BYTES
    {
        report.outcome = answer_too_large();
    }
    if let Some(verifier) = node.filter(|node| node.is_verifier()) {
        let reviewer = report.reviewer.get_or_insert_with(ReviewerInfo::default);
        reviewer.workspace = workspace_mode(run, &verifier.name);
    }
    match node {
        Some(step) if run.spec.plan.is_writer(step) => {
            let answer_type = step.answer_type();
            snapshots.end_step(execution, report, &answer_type).await;
        }
        _ => {
            let answer_type = node.map(Executable::answer_type);
            let answer_type = answer_type.as_ref();
            run.events.end_turn(execution, report, answer_type).await;
        }
    }
}

/// Makes one attempt at the turn, in the way that the node's binding asks for.
async fn dispatch(
    nodes: &NodeJobs,
    snapshots: &SnapshotManager,
    active: &mut ActiveTurn,
    metadata: &PullRequestMetadata,
) -> Result<Report, TurnError> {
    let run = &*nodes.run;
    if let Some(reproduction) = active.turn.reproduction_run.clone() {
        let outcome = reproduction::execute(nodes, active, &reproduction).await?;
        return Ok(outcome.into());
    }
    let name = &active.turn.node;
    let found = run.spec.nodes.get(name).zip(run.spec.plan.nodes.get(name));
    let (node, binding) = found.with_context(|| format!("the run has no node `{name}`"))?;
    match binding {
        Binding::Agent(agent) => agent::execute(nodes, active, node, agent).await,
        Binding::Script {
            command,
            gate,
            connections,
            ..
        } => {
            let outcome = script::execute(nodes, active, node, command, connections, *gate);
            Ok(outcome.await?.into())
        }
        Binding::Constraints(constraints) => {
            let outcome = constraints::execute(nodes, active, node, constraints);
            Ok(outcome.await?.into())
        }
        Binding::Tests(settings) => test_gate::execute(nodes, active, node, settings).await,
        Binding::Request(_) => {
            let patch = patches::store(run, active.turn.tree.clone()).await?;
            run.driver.emit(ExecutorEvent::Patch(patch)).await;
            Ok(Outcome::ReadyForApproval.into())
        }
        Binding::GitDelivery { .. } | Binding::CommentDelivery { .. } => {
            let report = delivery::execute(nodes, active, node, metadata).await?;
            // A snapshot with a base has other people's commits or a hook's changes in it.
            if let Some(merged) = report.snapshot.as_ref().filter(|one| one.base.is_some()) {
                run.repository.move_base(merged.base.clone());
                *snapshots.lock_latest().await = Some(merged.tree.clone());
            }
            Ok(report)
        }
    }
}

/// A gate rejects work on which the `startup` hook fails. Any other node fails.
fn startup_failure(binding: Option<&Binding>, cause: String) -> Outcome {
    if binding.is_some_and(Binding::is_gate) {
        gate::verdict(false, format!("Rejected, because {cause}"))
    } else {
        Outcome::failed(NodeError::Crash, cause)
    }
}
