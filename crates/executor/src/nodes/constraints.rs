//! Runs a constraints gate. Each run of a linter is a job of its own, which a restart finds again.

use zeroshot_constraints::{LinterOutput, LinterRunner, read_output};
use zeroshot_ledger::Outcome;
use zeroshot_protocol::constraints::{Constraints, Linter};
use zeroshot_protocol::graph::Executable;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::script::Purpose;
use zeroshot_sandbox::job::{STDERR, STDOUT};
use zeroshot_sandbox::output::DiscardOutput;

use super::gate::verdict;
use super::missing_program;
use super::node_jobs::{ActiveTurn, NodeJobs};
use crate::error::{Interruption, TurnError};
use crate::jobs::Termination;
use crate::review::workspace_mode;

pub async fn execute(
    nodes: &NodeJobs,
    active: &mut ActiveTurn,
    node: &Executable,
    constraints: &Constraints,
) -> Result<Outcome, TurnError> {
    let tree = active.turn.tree.clone();
    let timeout = active.turn.timeout;
    let mut linters = SandboxedLinters {
        nodes,
        active,
        node,
        constraints,
        job_count: 0,
    };
    let repository = &nodes.run.repository;
    let result = zeroshot_constraints::check(constraints, repository, &tree, &mut linters).await;
    // A retry of this turn follows the same jobs again, and subtracts their time again.
    active.turn.timeout = timeout;
    match result {
        Ok(result) => Ok(verdict(result.is_accepted(), result.to_string())),
        Err(Interruption::Ended(outcome)) => Ok(outcome),
        Err(Interruption::Error(error)) => Err(error),
    }
}

struct SandboxedLinters<'a> {
    nodes: &'a NodeJobs,
    active: &'a mut ActiveTurn,
    node: &'a Executable,
    constraints: &'a Constraints,
    job_count: usize,
}

impl LinterRunner for SandboxedLinters<'_> {
    type Error = Interruption;

    async fn run(
        &mut self,
        linter: &Linter,
        tree: &ObjectId,
    ) -> Result<LinterOutput, Interruption> {
        let nodes = self.nodes;
        let run = &*nodes.run;
        self.job_count += 1;
        let name = format!("{}.{}", self.active.turn.id, self.job_count);
        let mode = workspace_mode(run, &self.node.name);
        let mut workspace = nodes.reviews.describe(name.clone(), tree, mode);
        workspace.protected = Some(zeroshot_constraints::protected_paths(self.constraints)?);
        let placement = nodes.placement_in(workspace, name, self.active.image.clone());
        let connections = &self.constraints.connections;
        let mut command = nodes
            .jobs
            .command(&linter.command, Purpose::Step, connections);
        let paths = run.sandbox().paths(&placement.job);
        let cache = zeroshot_constraints::private_cache_variable(&paths.home);
        command.environment.extend([cache]);
        // Old findings would flood the log. The verdict lists the new ones.
        let (termination, duration) = nodes
            .run_job_and_discard(
                self.active.control(),
                &placement,
                command.clone(),
                &mut DiscardOutput,
            )
            .await
            .map_err(Interruption::Error)?;
        if *tree == self.active.turn.tree {
            let ended = (&placement.job, termination);
            let checked = missing_program::check(nodes, self.active, self.node, ended, command);
            checked.await.map_err(Interruption::Error)?;
        }
        // All linters of the gate share the node's timeout.
        if let Some(time_left) = &mut self.active.turn.timeout {
            *time_left = time_left.saturating_sub(duration);
        }
        let Termination::Exited(exit) = termination else {
            let outcome = nodes.outcome(termination, self.node, |_| Outcome::Cancelled);
            return Err(Interruption::Ended(outcome));
        };
        Ok(LinterOutput {
            exit,
            stdout: run
                .events
                .redact(&read_output(&placement.job.file(STDOUT))?),
            stderr: run
                .events
                .redact(&read_output(&placement.job.file(STDERR))?),
            directory: paths.workspace,
        })
    }
}
