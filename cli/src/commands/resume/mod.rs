//! `zeroshot resume`: continues a failed or stopped run as a new run.

mod replacement;

use zeroshot_protocol::api::RunResume;
use zeroshot_protocol::ids::{ExecutionId, RunId};
use zeroshot_protocol::resume::{Resume, StartingPoint};

use self::replacement::{Replacement, ReplacementArgs};
use crate::args::{BudgetArgs, CommitArgs, RunIdArgs};
use crate::follow::Follower;
use crate::output::{self, Output};
use crate::run_progress;
use crate::successor::Predecessor;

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
    /// Use the secrets in this command's environment also in place of stored connections, and for
    /// another user's process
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
        let earlier = Predecessor::find(&target, &run_id, self.prefer_env_secrets, output).await?;
        let location = &self.run.location.target;
        let (process, secrets) = match self.replacement.load(location, &earlier).await? {
            Some(Replacement {
                process,
                connections,
                git_credentials,
            }) => (
                Some(process),
                earlier.complete_secrets(connections, git_credentials)?,
            ),
            None => (
                None,
                earlier
                    .secrets_for_same_process(earlier.is_own().await?, None)
                    .await?,
            ),
        };
        let starting_point = match self.from_checkpoint {
            Some(checkpoint_id) => Some(StartingPoint::Checkpoint { checkpoint_id }),
            None => self.restart.then_some(StartingPoint::Restart {}),
        };
        let successor_id = RunId::generate();
        let params = Resume {
            run_id,
            successor_run_id: Some(successor_id.clone()),
            from: starting_point,
            process,
            connections: secrets.connections,
            budget: self.limits.budget(),
            delivery: self.commit.options(),
            commit_identity: secrets.commit_identity,
            git_credentials: secrets.git_credentials,
            github_token: secrets.github_token,
            prefer_sent_secrets: secrets.prefer_sent_secrets,
        };
        let follower = Follower::new(&target)?.retry_first_connection();
        let resume = target.call_with_retries::<RunResume>(&params);
        let resumed = earlier.admit(&successor_id, false, resume).await?;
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
