//! `zeroshot plan`: submits and follows a set of runs that merge in order.

mod manifest;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::bail;
use serde_json::json;
use uuid::Uuid;
use zeroshot_client as client;
use zeroshot_protocol::api::{
    EmptyParams, Method, PlanForce, PlanGet, PlanList, PlanSubmit, ProfileShow,
};
use zeroshot_protocol::merge_plan::{PlanId, PlanRef, PlanState, PlanStatus};
use zeroshot_protocol::plan::ConnectionKey;
use zeroshot_protocol::profiles::FindProfile;
use zeroshot_protocol::text::Label;

use crate::args::TargetArgs;
use crate::error::CodedError;
use crate::follow::MAX_SERVER_OUTAGE;
use crate::output::Output;
use crate::target::Target;
use crate::{format, run_id, secrets};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a manifest, without a target
    Validate {
        /// The manifest, in JSON or YAML
        file: PathBuf,
    },
    /// Submit all of a manifest's runs or none, and follow the plan to its end
    Submit(SubmitArgs),
    /// List the team's latest plans
    List(TargetArgs),
    /// Show the state of a plan and of its runs
    Status(PlanArgs),
    /// Show each change of a plan until it has ended. It fails unless the plan succeeds
    Watch(PlanArgs),
    /// Stop every unfinished run of a plan
    ForceStop(PlanArgs),
}

#[derive(clap::Args)]
pub struct SubmitArgs {
    /// The manifest, in JSON or YAML
    file: PathBuf,
    /// An idempotency key. Repeating the command with the same key returns the first plan
    #[arg(long, value_name = "KEY")]
    submission_key: Option<Label>,
    /// The connection that holds the Git credentials, as for `zeroshot run`
    #[arg(long, value_name = "KEY")]
    source_connection: Option<ConnectionKey>,
    /// Return as soon as the plan is submitted, without following it
    #[arg(short, long)]
    detach: bool,
    #[command(flatten)]
    target: TargetArgs,
}

#[derive(clap::Args)]
pub struct PlanArgs {
    /// The plan's id
    plan_id: PlanId,
    #[command(flatten)]
    target: TargetArgs,
}

impl Command {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Validate { file } => {
                manifest::validate(&file)?;
                output.show(&json!({"valid": true}), |_| {
                    "The manifest is valid. Its profile, branch and inputs are checked when it is submitted.".into()
                })
            }
            Self::Submit(args) => submit(args, output).await,
            Self::List(target) => {
                let target = target.resolve_server()?;
                let list = target.call::<PlanList>(&EmptyParams {}).await?;
                output.show(&list, |list| table(&list.plans))
            }
            Self::Status(args) => output.show(&args.call::<PlanGet>().await?, describe),
            Self::Watch(args) => {
                let status = args.call::<PlanGet>().await?;
                follow(&args.target.resolve_server()?, status, output).await
            }
            Self::ForceStop(args) => output.show(&args.call::<PlanForce>().await?, describe),
        }
    }
}

impl PlanArgs {
    async fn call<M: Method<Params = PlanRef>>(&self) -> anyhow::Result<M::Result> {
        let plan_id = self.plan_id.clone();
        self.target
            .resolve_server()?
            .call::<M>(&PlanRef { plan_id })
            .await
    }
}

async fn submit(args: SubmitArgs, output: Output) -> anyhow::Result<()> {
    let target = args.target.resolve_server()?;
    let submission_key = match args.submission_key {
        Some(key) => key,
        None => format!("cli-{}", Uuid::new_v4().simple()).parse()?,
    };
    let mut plan = manifest::read(&args.file, submission_key)?;
    let wanted = FindProfile {
        scope: Some(plan.profile.scope),
        name: Some(plan.profile.name.clone()),
    };
    let profile = target.call::<ProfileShow>(&wanted).await?;
    let environment = plan.environment.as_ref().or(profile.environment.as_ref());
    plan.connections = secrets::for_run(profile.runtime, environment, false);
    let address = plan.source.repository.address()?;
    plan.git_credentials = secrets::git_credentials(args.source_connection.as_ref(), &address)?;
    plan.source_connection = args.source_connection;
    if output.is_text {
        secrets::announce(&plan.connections, false)?;
    }
    let status = target.call_with_retries::<PlanSubmit>(&plan).await?;
    if args.detach {
        return output.show(&status, describe);
    }
    follow(&target, status, output).await
}

/// Shows `status` and each later change, until the plan has ended. Ctrl-C stops only the following.
async fn follow(target: &Target, mut status: PlanStatus, output: Output) -> anyhow::Result<()> {
    output.show(&status, describe)?;
    let plan = PlanRef {
        plan_id: status.plan_id.clone(),
    };
    let mut answered_at = Instant::now();
    while !status.state.is_final() {
        tokio::time::sleep(POLL_INTERVAL).await;
        let latest = match target.call::<PlanGet>(&plan).await {
            Err(error) if is_transient(&error) && answered_at.elapsed() < MAX_SERVER_OUTAGE => {
                continue;
            }
            result => result?,
        };
        answered_at = Instant::now();
        if latest != status {
            status = latest;
            output.show(&status, |status| format!("\n{}", describe(status)))?;
        }
    }
    if status.state != PlanState::Succeeded {
        let message = format!(
            "the plan ended as {}; `zeroshot status` gives the cause for each of its runs",
            status.state.name()
        );
        bail!(CodedError::new("plan.failed", message));
    }
    Ok(())
}

fn is_transient(error: &anyhow::Error) -> bool {
    error
        .downcast_ref()
        .is_some_and(client::Error::is_transient)
}

fn describe(plan: &PlanStatus) -> String {
    let rows = plan.runs.iter().map(|run| {
        let detail = run.waiting_reason.as_ref().or(run.error_code.as_ref());
        let detail =
            detail.filter(|_| !matches!(run.state, PlanState::Blocked | PlanState::Queued));
        let detail = detail.map(|detail| format!(" ({detail})"));
        [
            run.name.to_string(),
            run_id::shorten(&run.run_id).to_string(),
            run.state.name().to_owned() + &detail.unwrap_or_default(),
            format::join(&run.needs, ", "),
        ]
    });
    format!(
        "{}  {}\n{}, on {}@{}\n{}",
        plan.plan_id,
        plan.title,
        plan.state.name(),
        plan.repository,
        plan.branch,
        format::table(["NAME", "RUN", "STATE", "NEEDS"], rows)
    )
}

fn table(plans: &[PlanStatus]) -> String {
    let rows = plans.iter().map(|plan| {
        let merged = plan
            .runs
            .iter()
            .filter(|run| run.state == PlanState::Succeeded);
        [
            plan.plan_id.to_string(),
            plan.state.name().into(),
            format!("{} of {}", merged.count(), plan.runs.len()),
            plan.submitted_at.to_string(),
            plan.title.to_string(),
        ]
    });
    format::table(["PLAN", "STATE", "SUCCEEDED", "SUBMITTED", "TITLE"], rows)
}
