//! `zeroshot resume`: continues a failed or stopped run as a new run.

mod replacement;

use zeroshot_protocol::api::{RunConnections, RunRef, RunResume};
use zeroshot_protocol::ids::{ExecutionId, RunId};
use zeroshot_protocol::plan::Variable;
use zeroshot_protocol::resume::{Resume, StartingPoint};
use zeroshot_protocol::status::RunStatus;
use zeroshot_protocol::submission::ConnectionValues;

use self::replacement::{Replacement, ReplacementArgs};
use crate::args::{BudgetArgs, CommitArgs, RunIdArgs};
use crate::follow::Follower;
use crate::output::{self, Output};
use crate::target::Target;
use crate::{commit_identity, format, run_progress, secrets};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: RunIdArgs,
    /// Go back to the results and files of this checkpoint, from `zeroshot checkpoints`
    #[arg(long, value_name = "ID")]
    from_checkpoint: Option<ExecutionId>,
    /// Start again at the graph's root, with the run's latest files
    #[arg(long, conflicts_with = "from_checkpoint")]
    restart: bool,
    #[command(flatten)]
    replacement: ReplacementArgs,
    /// Also replace stored connections with the secrets in this command's environment
    #[arg(long)]
    prefer_env_secrets: bool,
    /// Return at once. By default, the new run is followed if the output is a terminal
    #[arg(short, long)]
    detach: bool,
    #[command(flatten)]
    commit: CommitArgs,
    #[command(flatten)]
    limits: BudgetArgs,
}

impl Args {
    pub async fn execute(mut self, output: Output) -> anyhow::Result<()> {
        self.run.location.target.refuse_key_without_target()?;
        let (target, run_id) = self.run.resolve().await?;
        let run = target.inspect_run(&run_id).await?.run;
        let location = &self.run.location.target;
        let (process, connections, git_credentials) = match self
            .replacement
            .load(location, &target, &run.header)
            .await?
        {
            Some(Replacement {
                process,
                connections,
                git_credentials,
            }) => (Some(process), connections, git_credentials),
            None => (
                None,
                replacement_secrets(&target, &run, self.prefer_env_secrets).await?,
                None,
            ),
        };
        if output.is_text {
            secrets::announce(&connections, self.prefer_env_secrets)?;
        }
        let address = run.header.source.and_then(|source| source.address().ok());
        let is_on_github = address.is_some_and(|address| address.is_github());
        let starting_point = match self.from_checkpoint {
            Some(checkpoint_id) => Some(StartingPoint::Checkpoint { checkpoint_id }),
            None => self.restart.then_some(StartingPoint::Restart {}),
        };
        let successor_id = RunId::generate();
        let project = target.local_runs().and_then(|runs| runs.project(&run_id));
        let params = Resume {
            run_id: run_id.clone(),
            successor_run_id: Some(successor_id.clone()),
            from: starting_point,
            process,
            connections,
            budget: self.limits.budget(),
            delivery: self.commit.options(),
            commit_identity: commit_identity::find(&target, project.as_deref())?,
            git_credentials,
            github_token: secrets::from_variable("GH_TOKEN").filter(|_| is_on_github),
            prefer_sent_secrets: self.prefer_env_secrets,
        };
        let follower = Follower::new(&target)?.retry_first_connection();
        let resume = target.call_with_retries::<RunResume>(&params);
        let resumed = match target.local_runs() {
            Some(runs) => runs.admit_successor(&run_id, &successor_id, resume).await?,
            None => resume.await?,
        };
        if output.supports_live_view() && !self.detach {
            output::print_line(format_args!("It goes on as the run {successor_id}."))?;
            return run_progress::follow(follower, &target, &successor_id, output).await;
        }
        let watch = target.command_line("watch", &successor_id);
        output.show(&resumed, |_| {
            format!("It goes on as a new run. See it with `{watch}`.")
        })
    }
}

/// Returns new values for the secrets that were sent with the run, if this command's environment
/// has all of them. Otherwise it returns none, and the run keeps its earlier secrets.
async fn replacement_secrets(
    target: &Target,
    run: &RunStatus,
    prefer_env_secrets: bool,
) -> anyhow::Result<ConnectionValues> {
    let is_set = |name: &Variable| secrets::from_variable(name.as_str()).is_some();
    let recovery = run.workspace_recovery.as_ref();
    let mut required = recovery
        .and_then(|recovery| recovery.connection_requirements.clone())
        .unwrap_or_default();
    if prefer_env_secrets {
        let run_id = run.header.run_id.clone();
        let mut declared = target.call::<RunConnections>(&RunRef { run_id }).await?;
        declared
            .connections
            .retain(|_, names| names.iter().any(is_set));
        required.extend(declared.connections);
    }
    let (set, unset): (Vec<_>, Vec<_>) = required.values().flatten().partition(|name| is_set(name));
    if unset.is_empty() {
        return Ok(secrets::from_environment(&required));
    }
    if !set.is_empty() {
        let unset = format::join(unset, ", ");
        output::warn(format_args!(
            "zeroshot: using the run's earlier secrets. To replace them, also set {unset}"
        ));
    }
    Ok(ConnectionValues::new())
}
