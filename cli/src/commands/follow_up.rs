//! `zeroshot continue` and `zeroshot deliver`: start a run from a finished run's files.

use anyhow::{Context, bail, ensure};
use zeroshot_protocol::api::{RunDeliver, RunGetReport, RunRef, RunSearch, Search};
use zeroshot_protocol::follow_up::{Deliver, DeliverMode};
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::issue_url::IssueUrl;
use zeroshot_protocol::source::Address;
use zeroshot_protocol::task::{AdditionKind, Words};

use super::run::working_copy::WorkingCopy;
use crate::args::{BudgetArgs, CommitArgs, RunIdArgs, TargetArgs, WordsArg};
use crate::follow::Follower;
use crate::output::{self, Output};
use crate::run_progress;
use crate::successor::Predecessor;
use crate::target::Target;

/// How each forge's URL of a pull request goes on after the repository.
const PULL_REQUEST_PATHS: [&str; 3] = ["pull", "pulls", "-/merge_requests"];

#[derive(clap::Args)]
pub struct ContinueArgs {
    /// The run's id, or the URL of its pull request
    #[arg(value_name = "RUN_ID|URL")]
    run: String,
    /// What to change, or the answer to the run's question. `-` reads that from stdin
    words: WordsArg,
    #[command(flatten)]
    start: StartArgs,
    #[command(flatten)]
    location: TargetArgs,
    #[command(flatten)]
    limits: BudgetArgs,
}

#[derive(clap::Args)]
pub struct DeliverArgs {
    #[command(flatten)]
    run: RunIdArgs,
    #[command(flatten)]
    mode: ModeArgs,
    /// Also deliver your own edits that a local run has taken in
    #[arg(long)]
    include_uncommitted: bool,
    #[command(flatten)]
    commit: CommitArgs,
    #[command(flatten)]
    start: StartArgs,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct ModeArgs {
    /// Push the change to a branch
    #[arg(long)]
    push: bool,
    /// Also open a pull request, and repair it until its CI is green
    #[arg(long)]
    pr: bool,
    /// Also merge the pull request
    #[arg(long)]
    ship: bool,
}

#[derive(clap::Args)]
struct StartArgs {
    /// Use the secrets in this command's environment also in place of stored connections, and for
    /// another user's process
    #[arg(long)]
    prefer_env_secrets: bool,
    /// Print the new run's id and return, instead of following the run to its end
    #[arg(short, long)]
    detach: bool,
}

impl ContinueArgs {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        self.location.refuse_key_without_target()?;
        let target = self.location.resolve()?;
        let is_url = self.run.contains("://");
        let run_id = match is_url {
            true => latest_run_of(&target, self.run.trim()).await?,
            false => target.find_run(self.run.parse()?).await?,
        };
        let words = self.words.read()?;
        let find = async |run_id| {
            Predecessor::find(&target, &run_id, self.start.prefer_env_secrets, output).await
        };
        let latest = find(run_id.clone()).await?;
        // The URL of a repeated command leads to the run that the first one has started. The server
        // knows whether the same person has started it from its predecessor.
        if is_url
            && is_last_follow_up(&latest, &words).await?
            && let Some(before) = latest.summary.run.resumed_from()
            && let Ok(same) = find(before.clone())
                .await?
                .continue_with(words.clone(), Default::default())
                .await
        {
            let again = target.command_line("continue", &run_id);
            output::warn(format_args!(
                "zeroshot: your last follow-up has these words, so no new run starts. To ask again, \
                 use `{again}`"
            ));
            return self.start.show(&target, same, output).await;
        }
        let started = latest.continue_with(words, self.limits.budget()).await?;
        self.start.show(&target, started, output).await
    }
}

impl DeliverArgs {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        self.run.location.target.refuse_key_without_target()?;
        let (target, run_id) = self.run.resolve().await?;
        let earlier =
            Predecessor::find(&target, &run_id, self.start.prefer_env_secrets, output).await?;
        check_working_copy(&earlier)?;
        let mode = match self.mode {
            ModeArgs { ship: true, .. } => DeliverMode::Merge,
            ModeArgs { pr: true, .. } => DeliverMode::PullRequest,
            ModeArgs { .. } => DeliverMode::Push,
        };
        let successor_id = RunId::generate();
        let params = Deliver {
            run_id,
            mode,
            successor_run_id: Some(successor_id.clone()),
            delivery: self.commit.options(),
            include_uncommitted: self.include_uncommitted,
            secrets: earlier.secrets(Some(mode.into())).await?,
        };
        let call = target.call_with_retries::<RunDeliver>(&params);
        let was_in_place = target.working_directory(&params.run_id).is_some();
        let started = earlier.admit(&successor_id, true, call).await?;
        if was_in_place && target.working_directory(&started.run_id).is_none() {
            output::warn(
                "zeroshot: repairs and follow-ups now work in a separate workspace. Use \
                 `zeroshot apply` to get their changes",
            );
        }
        self.start.show(&target, started, output).await
    }
}

impl StartArgs {
    async fn show(&self, target: &Target, started: RunRef, output: Output) -> anyhow::Result<()> {
        let run_id = &started.run_id;
        output.show(&started, |_| format!("It goes on as the run {run_id}."))?;
        if !self.detach {
            let follower = Follower::new(target)?.retry_first_connection();
            return run_progress::follow(follower, target, run_id, output).await;
        }
        if output.is_text {
            output::print_line(format_args!(
                "See it with `{}`.",
                target.command_line("watch", run_id)
            ))?;
        }
        Ok(())
    }
}

/// Returns the last run in the chain that has pushed to the pull request at `url`.
async fn latest_run_of(target: &Target, url: &str) -> anyhow::Result<RunId> {
    let IssueUrl {
        repository,
        is_pull_request,
        number,
    } = url.parse()?;
    ensure!(
        is_pull_request,
        "{url} is an issue; start a run on it with `zeroshot run --task-from`"
    );
    for path in PULL_REQUEST_PATHS
        .iter()
        .filter(|path| url.contains(&format!("/{path}/")))
    {
        let search = Search {
            pull_request: Some(format!("{repository}/{path}/{number}")),
            limit: Some(1),
            ..Search::default()
        };
        let Some(mut run) = target.call::<RunSearch>(&search).await?.runs.pop() else {
            continue;
        };
        while let Some(successor) = &run.successor {
            run = target.inspect_run(successor).await?;
        }
        return Ok(run.run.header.run_id);
    }
    bail!("no run here has opened {url}; check `--target`, or give the run's id")
}

async fn is_last_follow_up(run: &Predecessor<'_>, words: &Words) -> anyhow::Result<bool> {
    let report = run.target.call::<RunGetReport>(&run.run()).await?;
    let last = report
        .additions
        .iter()
        .rfind(|one| matches!(one.kind, AdditionKind::FollowUp | AdditionKind::Answer));
    Ok(last.is_some_and(|last| last.text == words.as_str().trim()))
}

/// Makes the checks that `zeroshot run` leaves out for a local run that does not deliver.
fn check_working_copy(run: &Predecessor<'_>) -> anyhow::Result<()> {
    let source = run.summary.run.header.source.as_ref();
    let Some((project, source)) = run.project.as_deref().zip(source) else {
        return Ok(());
    };
    ensure!(
        source.branch.as_str() != "HEAD",
        "the run started on no branch, so its work has no target; commit and push it yourself"
    );
    if source.address()? == Address::Directory(project.into()) {
        return Ok(());
    }
    let working_copy = WorkingCopy {
        directory: Some(project),
    };
    let pushed = working_copy.check_pushed(&source.revision);
    pushed.context("the run cannot be delivered yet")
}
