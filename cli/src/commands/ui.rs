//! `zeroshot ui`: serves the web UI on this machine, and forwards its calls to a server or to the
//! local runs.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::net::TcpListener;
use tokio::process::Command;
use zeroshot_client as client;
use zeroshot_host::platform;
use zeroshot_protocol::api::{
    EmptyParams, KeyCurrent, Method, MethodInfo, ProfileRun, RunContinue, RunDeliver, RunResume,
    RunSubmit,
};
use zeroshot_protocol::budget::Budget;
use zeroshot_protocol::delivery::DeliveryOptions;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::follow_up::{Continue, Deliver, DeliverMode};
use zeroshot_protocol::profiles::SubmitProfile;
use zeroshot_protocol::resume::{Resume, StartingPoint};
use zeroshot_protocol::task::Words;
use zeroshot_server::ui_proxy::{Backend, Reply, UiProxy};

use crate::args::TargetOrFileArgs;
use crate::git;
use crate::output::Output;
use crate::target::Target;

#[derive(clap::Args)]
pub struct Args {
    /// The loopback address to listen on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:4173")]
    listen: SocketAddr,
    #[command(flatten)]
    location: TargetOrFileArgs,
}

impl Args {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        ensure!(
            self.listen.ip().is_loopback(),
            "the UI listens on 127.0.0.1 only; for a team, a target serves the UI at /ui/"
        );
        let target = self.location.resolve()?;
        if !target.is_local() {
            // A wrong address or key should fail here, and not later in the browser.
            target.call::<KeyCurrent>(&EmptyParams {}).await?;
        }
        let address = self.listen;
        let listener = TcpListener::bind(address).await.with_context(|| {
            format!("cannot listen on {address}; choose another address with `--listen`")
        })?;
        let origin = format!("http://{}", listener.local_addr()?).parse()?;
        let backend = UiBackend {
            target,
            project_root: git::project_root(None)?,
        };
        let proxy = UiProxy::new(origin, Box::new(backend));
        output.show(&json!({"url": proxy.link()}), |_| {
            format!(
                "Open {}\nKeep this link private. Ctrl-C stops the UI, and runs continue.",
                proxy.link()
            )
        })?;
        tokio::select! {
            never = proxy.serve(listener) => match never {},
            result = tokio::signal::ctrl_c() => Ok(result?),
        }
    }
}

/// Answers the page's calls.
struct UiBackend {
    target: Target,
    /// The directory in which a local run works if the page starts it.
    project_root: PathBuf,
}

#[async_trait]
impl Backend for UiBackend {
    fn describe(&self) -> (&'static str, String) {
        match (&self.target, self.target.copied_file()) {
            (Target::Server { name, .. }, _) => ("target", name.clone()),
            (_, Some(file)) => ("file", file.display().to_string()),
            (_, None) => ("local", self.project_root.display().to_string()),
        }
    }

    async fn route(&self, method: MethodInfo, params: &Value) -> Result<Reply, client::Error> {
        let local_runs = match &self.target {
            Target::Server {
                origin, credential, ..
            } => {
                return credential.connect(origin).await.map(Reply::Forward);
            }
            Target::Local(local_runs) => local_runs,
        };
        let is_writable = local_runs.copied_file().is_none();
        let result = match method.name {
            ProfileRun::NAME | RunSubmit::NAME if is_writable => {
                start_local_run(params, &self.project_root).await.map(Some)
            }
            RunResume::NAME if is_writable => resume_local_run(params).await.map(Some),
            RunContinue::NAME if is_writable => continue_local_run(params).await.map(Some),
            RunDeliver::NAME if is_writable => deliver_local_run(params).await.map(Some),
            name => local_runs.answer_listing(name, params.clone()).await,
        };
        match result {
            Ok(Some(answer)) => Ok(Reply::Answer(answer)),
            Ok(None) => {
                let client = local_runs
                    .connect(method.name, method.scope, params)
                    .await?;
                Ok(Reply::Forward(client))
            }
            Err(error) => Err(Error::new(Code::RequestInvalid, format!("{error:#}")).into()),
        }
    }
}

async fn start_local_run(params: &Value, project_root: &Path) -> anyhow::Result<Value> {
    let run: SubmitProfile =
        serde_json::from_value(params.clone()).context("a local run is started from a profile")?;
    ensure!(
        run.source.is_none() && run.environment.is_none(),
        "a local run works in {}, as it is",
        project_root.display()
    );
    let input = NamedTempFile::new()?;
    serde_json::to_writer(&input, &run.initial_input)?;
    let mut command = Command::new(platform::own_program()?);
    command
        .arg("run")
        .arg(format!("--profile=local:{}", run.profile.name))
        .arg(format!("--title={}", run.title))
        .arg(format!("--submission-key={}", run.submission_key))
        .arg("--input")
        .arg(input.path())
        .args(delivery_flags(&run.delivery));
    run_cli(command, &run.budget, None).await
}

async fn resume_local_run(params: &Value) -> anyhow::Result<Value> {
    let resume: Resume = serde_json::from_value(params.clone())?;
    let starting_point = resume.from.map(|from| match from {
        StartingPoint::Checkpoint { checkpoint_id } => format!("--from-checkpoint={checkpoint_id}"),
        StartingPoint::Restart {} => "--restart".into(),
    });
    let mut command = Command::new(platform::own_program()?);
    command
        .args(["resume", resume.run_id.as_str()])
        .args(starting_point)
        .args(delivery_flags(&resume.delivery));
    run_cli(command, &resume.budget, None).await
}

async fn continue_local_run(params: &Value) -> anyhow::Result<Value> {
    let follow_up: Continue = serde_json::from_value(params.clone())?;
    let mut command = Command::new(platform::own_program()?);
    command.args(["continue", follow_up.run_id.as_str()]);
    run_cli(command, &follow_up.budget, Some(&follow_up.words)).await
}

async fn deliver_local_run(params: &Value) -> anyhow::Result<Value> {
    let deliver: Deliver = serde_json::from_value(params.clone())?;
    let mode = match deliver.mode {
        DeliverMode::Push => "--push",
        DeliverMode::PullRequest => "--pr",
        DeliverMode::Merge => "--ship",
    };
    let mut command = Command::new(platform::own_program()?);
    command
        .args(["deliver", deliver.run_id.as_str(), mode])
        .args(
            deliver
                .include_uncommitted
                .then_some("--include-uncommitted"),
        )
        .args(delivery_flags(&deliver.delivery));
    run_cli(command, &Budget::default(), None).await
}

/// Runs a command that starts a run, as the user would, and returns its JSON output. A local run is
/// started this way because it takes its directory and credentials from that command.
async fn run_cli(
    mut command: Command,
    budget: &Budget,
    words: Option<&Words>,
) -> anyhow::Result<Value> {
    let output = command
        .args(budget_flags(budget))
        .args(["--detach", "--json", "--"])
        .args(words.map(Words::as_str))
        .env_remove("ZEROSHOT_TARGET")
        .env("ZEROSHOT_ERROR_FORMAT", "json")
        .output()
        .await?;
    if !output.status.success() {
        let error: Value = serde_json::from_slice(&output.stderr)?;
        bail!("{}", error["message"].as_str().unwrap_or_default());
    }
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn delivery_flags(options: &DeliveryOptions) -> impl Iterator<Item = String> {
    let head_branch = options.head_branch.iter();
    let head_branch = head_branch.map(|name| format!("--head-branch={name}"));
    head_branch.chain(options.signoff.then(|| "--signoff".into()))
}

fn budget_flags(budget: &Budget) -> Vec<String> {
    let mut flags = Vec::new();
    if let Some(tokens) = budget.tokens {
        flags.push(format!("--max-tokens={}", tokens.get()));
    }
    if let Some(cost) = budget.cost_usd {
        flags.push(format!("--max-cost={}", f64::from(cost)));
    }
    if let Some(time) = &budget.time {
        flags.push(format!("--max-time={time}"));
    }
    flags
}
