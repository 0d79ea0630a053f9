//! `zeroshot resume`, `checkpoints` and `discard-workspace`.

use zeroshot_protocol::api::{
    RunCheckpoints, RunConnections, RunDiscard, RunInspect, RunRef, RunResume,
};
use zeroshot_protocol::ids::{ExecutionId, RunId};
use zeroshot_protocol::resume::{Checkpoint, ListCheckpoints, Resume, StartingPoint};

use crate::failure;
use crate::follow::Follower;
use crate::observe::RunOn;
use crate::output::{self, Output};
use crate::run::outcome;
use crate::secrets;
use crate::usage::BudgetArgs;

/// If this command's environment has all the secrets that were sent with the run, they replace those.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: RunOn,
    /// Go back to the results and files of this moment, from `zeroshot checkpoints`
    #[arg(long, value_name = "ID")]
    from_checkpoint: Option<ExecutionId>,
    /// Begin at the graph's root, with the run's latest files
    #[arg(long, conflicts_with = "from_checkpoint")]
    restart: bool,
    /// Also replace stored connections with the secrets in this command's environment
    #[arg(long)]
    prefer_env_secrets: bool,
    /// On a terminal, return at once and do not follow it
    #[arg(short, long)]
    detach: bool,
    #[command(flatten)]
    limits: BudgetArgs,
}

impl Args {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        self.run.place.refuse_key_without_target()?;
        let (target, run_id) = self.run.resolve().await?;
        let run = target
            .call::<RunInspect>(&RunRef {
                run_id: run_id.clone(),
            })
            .await?
            .run;
        let mut required = run
            .workspace_recovery
            .and_then(|recovery| recovery.connection_requirements)
            .unwrap_or_default();
        if self.prefer_env_secrets {
            let declared = target
                .call::<RunConnections>(&RunRef {
                    run_id: run_id.clone(),
                })
                .await?;
            required.extend(declared.connections.into_iter().filter(|(_, names)| {
                names
                    .iter()
                    .any(|name| secrets::named(name.as_str()).is_some())
            }));
        }
        let (set, unset): (Vec<_>, Vec<_>) = required
            .values()
            .flatten()
            .map(|name| name.as_str())
            .partition(|name| secrets::named(name).is_some());
        if !set.is_empty() && !unset.is_empty() {
            let unset = unset.join(", ");
            failure::warn(format_args!(
                "zeroshot: using the run's earlier secrets. To replace them, also set {unset}"
            ));
        }
        let is_on_github = run
            .header
            .source
            .is_some_and(|source| source.address().is_ok_and(|address| address.is_github()));
        let checkpoint = self
            .from_checkpoint
            .map(|checkpoint_id| StartingPoint::Checkpoint { checkpoint_id });
        let successor = RunId::generate();
        let resume = Resume {
            run_id: run_id.clone(),
            successor_run_id: Some(successor.clone()),
            from: checkpoint.or(self.restart.then_some(StartingPoint::Restart {})),
            connections: if unset.is_empty() {
                secrets::from_environment(&required)
            } else {
                Default::default()
            },
            budget: self.limits.budget(),
            git_credentials: None,
            github_token: secrets::named("GH_TOKEN").filter(|_| is_on_github),
            prefer_sent_secrets: self.prefer_env_secrets,
        };
        let (follower, resuming) = (
            Follower::new(&target)?.has_answered(),
            target.call_until_answered::<RunResume>(&resume),
        );
        let resumed = match target.local() {
            Some(local) => local.readmit([&run_id, &successor], resuming).await?,
            None => resuming.await?,
        };
        if output.is_live() && !self.detach {
            output::line(format_args!("It goes on as the run {successor}."))?;
            return outcome::follow(follower, &target, RunRef { run_id: successor }, output).await;
        }
        output.show(&resumed, |_| {
            format!(
                "It goes on as a new run. See it with `{}`.",
                target.command("watch", &successor)
            )
        })
    }
}

#[derive(clap::Args)]
pub struct Checkpoints {
    #[command(flatten)]
    run: RunOn,
    /// The page that follows this checkpoint
    #[arg(long, value_name = "ID")]
    after: Option<ExecutionId>,
    /// How many a page has, up to 100 [default: 50]
    #[arg(long, value_name = "COUNT")]
    limit: Option<u32>,
}

impl Checkpoints {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        let (target, run_id) = self.run.resolve().await?;
        let list = ListCheckpoints {
            run_id,
            after: self.after,
            limit: self.limit,
        };
        output.show(&target.call::<RunCheckpoints>(&list).await?, |page| {
            let numbers = |numbers: &[usize]| {
                numbers
                    .iter()
                    .map(usize::to_string)
                    .collect::<Vec<_>>()
                    .join(".")
            };
            let row = |at: &Checkpoint| {
                let (round, item) = (numbers(&at.loop_iterations), numbers(&at.map_indices));
                [
                    at.checkpoint_id.to_string(),
                    at.created_at.to_string(),
                    at.node.to_string(),
                    round,
                    item,
                ]
            };
            let more = page
                .next_after
                .map(|last| format!("\nLater ones: add `--after {last}`"));
            output::table(
                ["CHECKPOINT", "AT", "BEFORE", "ROUND", "ITEM"],
                page.checkpoints.iter().map(row),
            ) + &more.unwrap_or_default()
        })
    }
}

pub async fn discard(run: RunOn, output: Output) -> anyhow::Result<()> {
    let (target, run_id) = run.resolve().await?;
    output.show(
        &target.call::<RunDiscard>(&RunRef { run_id }).await?,
        |answer| {
            if answer.discarded {
                "Deleted its snapshots and secrets."
            } else {
                "It had nothing to delete."
            }
            .into()
        },
    )
}
