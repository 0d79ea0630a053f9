//! Runs a command with which a reviewer claims that the work fails, in a fresh copy and without
//! secrets.

use zeroshot_error::{Context, Error};
use zeroshot_ledger::{Outcome, ReproductionResult, ReproductionRun};
use zeroshot_protocol::ending::NodeError;
use zeroshot_protocol::plan::{Argument, Connections};
use zeroshot_protocol::script::Purpose;
use zeroshot_sandbox::job::Exit;

use super::gate::GateOutput;
use super::node_jobs::{ActiveTurn, NodeJobs};
use crate::error::TurnError;
use crate::jobs::{OUTPUT_LIMIT_MESSAGE, Termination};

pub async fn execute(
    nodes: &NodeJobs,
    active: &mut ActiveTurn,
    reproduction: &ReproductionRun,
) -> Result<Outcome, TurnError> {
    let script = reproduction.command.parse().map_err(Error::permanent);
    let script: Argument = script.context("cannot run a reviewer's command")?;
    let no_secrets = Connections::default();
    let command = nodes
        .jobs
        .command(&script.in_bash(), Purpose::Step, &no_secrets);
    let placement = nodes.placement_of(&active.turn, active.image.clone());
    let mut output = GateOutput::default();
    let (termination, _) = nodes
        .run_job_and_discard(active.control(), &placement, command, &mut output)
        .await?;
    let excerpt = output.excerpt(&nodes.run.events);
    let is_first_run = reproduction.reviewer == active.turn.node;
    let ending = match termination {
        Termination::Cancelled | Termination::DiskWasFull => return Ok(Outcome::Cancelled),
        // A missing program proves nothing about the work.
        Termination::Exited(Exit::NOT_FOUND) if is_first_run => {
            let message = format!("a program is missing.{excerpt}");
            return Ok(Outcome::failed(NodeError::Crash, message));
        }
        Termination::Exited(exit) => format!("It {exit}."),
        Termination::TimedOut | Termination::IdleTimeout => {
            let timeout = active.turn.timeout.unwrap_or_default();
            format!("It was stopped after {timeout:?}.")
        }
        Termination::OutputLimit => format!("It was stopped, as {OUTPUT_LIMIT_MESSAGE}."),
    };
    Ok(Outcome::ReproductionFinished(ReproductionResult {
        has_failed: termination != Termination::Exited(Exit::SUCCESS),
        summary: ending + &excerpt,
    }))
}
