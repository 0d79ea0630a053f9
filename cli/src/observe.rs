//! The commands that look at runs, and the one that stops them.

use zeroshot_protocol::api::{
    self, Nothing, RunAttach, RunForce, RunInspect, RunList, RunLogs, RunRef, RunSearch,
    RunSummary, RunWatch, Search, SearchPage,
};
use zeroshot_protocol::ids::{ExecutionId, RunId};
use zeroshot_protocol::source::{Branch, Repository};
use zeroshot_protocol::status::{Activity, Parked, RunStatus, State};
use zeroshot_protocol::text::Label;
use zeroshot_protocol::time::Timestamp;

use crate::follow::Follower;
use crate::output::{self, Output};
use crate::targets::{RunsArg, Target, short};
use crate::view;

const TITLE_COLUMNS: usize = 40;

#[derive(clap::Args)]
pub struct RunOn {
    /// The run's id, or enough of its beginning or end
    run_id: RunId,
    #[command(flatten)]
    pub place: RunsArg,
}

/// A status as the released CLI prints it, with its submitter on a target, and a member more
/// while it waits or is parked.
#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
struct Shown {
    #[serde(flatten)]
    run: RunStatus,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    parked: Vec<Parked>,
    #[serde(skip_serializing_if = "Option::is_none")]
    queue_place: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    submitter: Option<Label>,
}

impl RunOn {
    pub async fn resolve(self) -> anyhow::Result<(Target, RunId)> {
        let target = self.place.resolve()?;
        let id = target.find(self.run_id).await?;
        Ok((target, id))
    }

    pub async fn status(self, output: Output) -> anyhow::Result<()> {
        let (target, run_id) = self.resolve().await?;
        let RunSummary {
            mut run,
            submitter,
            parked,
            queue_place,
            usage,
            delivery,
            ..
        } = target.call::<RunInspect>(&RunRef { run_id }).await?;
        let folder = target
            .local()
            .and_then(|local| local.folder_of(&run.header.run_id));
        let is_from_folder = target
            .local()
            .is_some_and(|local| local.is_from_folder(&run.header.run_id));
        // A working copy with no remote is no source that the released SDK can read.
        run.header
            .source
            .take_if(|source| is_from_folder && !source.is_portable());
        let submitter = target.local().is_none().then_some(submitter);
        output.show(
            &Shown {
                run,
                parked,
                queue_place,
                submitter,
            },
            |Shown {
                 run,
                 parked,
                 submitter,
                 ..
             }| {
                let submitter = submitter
                    .as_ref()
                    .map(|name| format!("\nIt was submitted by {name}."));
                let waits = parked.iter().map(|wait| {
                    format!(
                        "\n  {} waits, until {} at the latest, because {}",
                        wait.node, wait.until, wait.reason
                    )
                });
                let pull = delivery
                    .and_then(|delivery| delivery.pull_request)
                    .map(|url| format!("\nIts pull request is {}.", url.escape_debug()));
                let used = usage.map(|usage| format!("\nIts agents have used {usage}."));
                let folder = folder
                    .map(|folder| format!("\nIts folder is {}.", folder.display()))
                    .unwrap_or_default();
                describe(run, queue_place)
                    + &submitter.unwrap_or_default()
                    + &pull.unwrap_or_default()
                    + &folder
                    + &waits.collect::<String>()
                    + &used.unwrap_or_default()
            },
        )
    }

    pub async fn force_stop(self, output: Output) -> anyhow::Result<()> {
        let (target, run_id) = self.resolve().await?;
        let run = target.call::<RunForce>(&RunRef { run_id }).await?;
        output.show(&run, |run| describe(run, None))
    }
}

fn place(in_queue: Option<u32>) -> String {
    in_queue
        .map(|place| format!(", at place {place}"))
        .unwrap_or_default()
}

fn describe(
    RunStatus {
        header,
        status,
        workspace_recovery: recovery,
        ..
    }: &RunStatus,
    queue_place: Option<u32>,
) -> String {
    let mut lines = vec![format!("{}  {}", header.run_id, header.title)];
    lines.extend(header.source.as_ref().map(ToString::to_string));
    lines.push(output::in_full(status) + &place(queue_place));
    if let Some(recovery) = recovery {
        lines.extend(
            recovery
                .resumed_from
                .as_ref()
                .map(|earlier| format!("It continues {earlier}.")),
        );
        lines.extend(
            recovery
                .successor_run_id
                .as_ref()
                .map(|later| format!("It was resumed as {later}.")),
        );
        lines.extend(
            recovery
                .recoverable
                .then(|| "`zeroshot resume` continues it.".into()),
        );
    }
    lines.join("\n")
}

/// With a filter, or on a terminal, it shows one page, newest first.
#[derive(clap::Args)]
pub struct List {
    /// Only runs that are queued, running, succeeded or failed
    #[arg(long, value_parser = |text: &str| serde_json::from_value::<State>(text.into()))]
    state: Option<State>,
    /// Only runs on this repository
    #[arg(long)]
    repository: Option<Repository>,
    /// Only runs from this branch
    #[arg(long)]
    branch: Option<Branch>,
    /// Only runs whose title contains this
    #[arg(long, value_name = "TEXT")]
    title: Option<Label>,
    /// Only runs submitted with the key of this name
    #[arg(long, value_name = "NAME")]
    submitter: Option<Label>,
    /// How many runs a page has [default: 50]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
    /// The page that follows this run
    #[arg(long, value_name = "RUN_ID")]
    after: Option<RunId>,
    #[command(flatten)]
    target: RunsArg,
}

impl List {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        let Self {
            state,
            repository,
            branch,
            title,
            submitter,
            limit,
            after,
            target,
        } = self;
        let target = target.resolve()?;
        let after = if let Some(part) = after {
            Some(target.find(part).await?)
        } else {
            None
        };
        let search = Search {
            id: None,
            state,
            repository,
            branch,
            title,
            submitter,
            since: None,
            limit,
            after,
        };
        if search == Search::default() && !output.is_for_people {
            return output.show(&target.call::<RunList>(&Nothing {}).await?, |_| {
                String::new()
            });
        }
        output.show(
            &target.call::<RunSearch>(&search).await?,
            |SearchPage { runs, next }| {
                let more = next
                    .as_ref()
                    .map(|next| format!("\nOlder runs: add `--after {}`", short(next)));
                let rows = runs.iter().map(row);
                let table = match target.local() {
                    _ if runs.is_empty() => "There are no such runs.".into(),
                    Some(_) => output::table(
                        ["RUN", "AGE", "TOOK", "COST", "TITLE", "STATUS"],
                        rows.map(|[run, age, took, cost, _, title, status]| {
                            [run, age, took, cost, title, status]
                        }),
                    ),
                    None => output::table(
                        ["RUN", "AGE", "TOOK", "COST", "BY", "TITLE", "STATUS"],
                        rows,
                    ),
                };
                table + &more.unwrap_or_default()
            },
        )
    }
}

fn row(
    RunSummary {
        run,
        submitter,
        submitted_at,
        updated_at,
        parked,
        queue_place,
        usage,
        ..
    }: &RunSummary,
) -> [String; 7] {
    let wait = parked
        .first()
        .map(|wait| format!(", parked until {}", wait.until));
    let took = run
        .status
        .is_finished()
        .then(|| output::span(updated_at.since(*submitted_at)));
    [
        short(&run.header.run_id).into(),
        output::span(Timestamp::now().since(*submitted_at)),
        took.unwrap_or_default(),
        usage
            .map(|usage| {
                usage
                    .cost_usd
                    .map_or("unknown".into(), |cost| cost.to_string())
            })
            .unwrap_or_default(),
        submitter.to_string(),
        console::truncate_str(run.header.title.as_str(), TITLE_COLUMNS, "…").into(),
        output::brief(&run.status) + &place(*queue_place) + &wait.unwrap_or_default(),
    ]
}

#[derive(clap::Args)]
pub struct Watch {
    #[command(flatten)]
    run: RunOn,
    /// Begin after this cursor, and not at the run's start
    #[arg(long, value_name = "CURSOR")]
    after: Option<String>,
}

impl Watch {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        let (target, run_id) = self.run.resolve().await?;
        let mut follower = Follower::new(&target)?;
        if output.is_live() && self.after.is_none() {
            let from = target
                .call::<RunInspect>(&RunRef {
                    run_id: run_id.clone(),
                })
                .await?
                .run
                .at_cursor;
            return view::show(follower, &target, &run_id, Some(from))
                .await
                .map(drop);
        }
        let params = |from_cursor| api::Watch {
            run_id: run_id.clone(),
            from_cursor,
        };
        let followed = follower.follow::<RunWatch>(self.after, params, |event| {
            output.show(&event, |event| output::in_full(&event.status))
        });
        followed.await.map(drop)
    }
}

#[derive(clap::Args)]
pub struct Logs {
    #[command(flatten)]
    from: Watch,
    /// Only this execution's records
    #[arg(long, value_name = "ID")]
    execution: Option<ExecutionId>,
}

impl Logs {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        let Self {
            from: Watch { run, after },
            execution,
        } = self;
        let (target, run_id) = run.resolve().await?;
        let params = |from_cursor| api::Logs {
            run_id: run_id.clone(),
            from_cursor,
            execution,
        };
        let mut follower = Follower::new(&target)?;
        follower
            .follow::<RunLogs>(after, params, |event| output.show(&event, output::log_line))
            .await
            .map(drop)
    }
}

#[derive(clap::Args)]
pub struct Attach {
    #[command(flatten)]
    run: RunOn,
    /// From the run's status, such as exec-3
    execution: ExecutionId,
}

impl Attach {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        let (target, run_id) = self.run.resolve().await?;
        let params = |_| api::Attach {
            run_id: run_id.clone(),
            execution: self.execution,
        };
        let mut follower = Follower::new(&target)?;
        let followed = follower.follow::<RunAttach>(None, params, |event| {
            output.show(&event, |event| match &event.event {
                Activity::Working => format!("{} is working.", event.execution),
                Activity::Output { text } => text.clone(),
                Activity::Settled => format!("{} has settled.", event.execution),
            })
        });
        followed.await.map(drop)
    }
}
