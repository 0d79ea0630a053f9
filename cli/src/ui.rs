//! `zeroshot ui`.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use zeroshot_client::{self as client, Client};
use zeroshot_host::platform;
use zeroshot_protocol::api::{
    KeyCurrent, Method, Nothing, ProfileRun, RunResume, RunSubmit, Signature,
};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::profiles::SubmitProfile;
use zeroshot_protocol::resume::{Resume, StartingPoint};
use zeroshot_server::ui_proxy::{Backend, Reply, UiProxy};

use crate::local::checkout::top_of;
use crate::output::Output;
use crate::targets::{RunsArg, Target};

#[derive(clap::Args)]
pub struct Args {
    /// A loopback address
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:4173")]
    listen: SocketAddr,
    #[command(flatten)]
    place: RunsArg,
}

struct Runs {
    target: Target,
    /// Where a local run that the page starts will work.
    folder: PathBuf,
}

impl Args {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        ensure!(
            self.listen.ip().is_loopback(),
            "it listens on 127.0.0.1 only; for a team, a target serves the UI at /ui/"
        );
        let target = self.place.resolve()?;
        if target.local().is_none() {
            target.call::<KeyCurrent>(&Nothing {}).await?;
        }
        let listener = TcpListener::bind(self.listen).await;
        let listener = listener.with_context(|| {
            format!(
                "cannot listen on {}; choose another address with `--listen`",
                self.listen
            )
        })?;
        let bridge = UiProxy::new(
            format!("http://{}", listener.local_addr()?).parse()?,
            Box::new(Runs {
                target,
                folder: top_of(None)?,
            }),
        );
        output.show(&json!({"url": bridge.link()}), |_| {
            format!(
                "Open {}\nThe link is yours alone. Ctrl-C ends the UI, and no run.",
                bridge.link()
            )
        })?;
        tokio::select! {
            never = bridge.serve(listener) => match never {},
            interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
        }
    }
}

#[async_trait]
impl Backend for Runs {
    fn describe(&self) -> (&'static str, String) {
        match &self.target {
            Target::Served { name, .. } => ("target", name.clone()),
            Target::Local(local) => local
                .copied_file()
                .map_or(("local", self.folder.display().to_string()), |file| {
                    ("file", file.display().to_string())
                }),
        }
    }

    async fn reach(&self, method: Signature, params: &Value) -> Result<Reply, client::Error> {
        let local = match &self.target {
            Target::Served { origin, key, .. } => {
                return Client::connect(origin, key.as_ref()).await.map(Reply::Ask);
            }
            Target::Local(local) => local,
        };
        let answer = match method.name {
            ProfileRun::NAME | RunResume::NAME | RunSubmit::NAME
                if local.copied_file().is_none() =>
            {
                self.start(method.name, params).await.map(Some)
            }
            _ => local.answer_for_all(method.name, params.clone()).await,
        };
        match answer.map_err(|error| Error::new(Code::RequestInvalid, format!("{error:#}")))? {
            Some(answer) => Ok(Reply::Answer(answer)),
            None => local
                .connect(method.name, method.scope, params)
                .await
                .map(Reply::Ask),
        }
    }
}

impl Runs {
    /// As the user would, since a local run takes its folder and its logins from the command.
    async fn start(&self, method: &str, params: &Value) -> anyhow::Result<Value> {
        let (mut command, input) = (
            tokio::process::Command::new(platform::own_program()?),
            tempfile::NamedTempFile::new()?,
        );
        let budget = if method == RunResume::NAME {
            let resume: Resume = serde_json::from_value(params.clone())?;
            command
                .args(["resume", resume.run_id.as_str()])
                .args(resume.from.map(|from| match from {
                    StartingPoint::Checkpoint { checkpoint_id } => {
                        format!("--from-checkpoint={checkpoint_id}")
                    }
                    StartingPoint::Restart {} => "--restart".into(),
                }));
            resume.budget
        } else {
            let run: SubmitProfile = serde_json::from_value(params.clone())
                .context("a local run is started from a profile")?;
            ensure!(
                run.source.is_none() && run.environment.is_none(),
                "a local run works in {}, as it is",
                self.folder.display()
            );
            serde_json::to_writer(&input, &run.initial_input)?;
            let flags = [
                format!("--profile=local:{}", run.profile.name),
                format!("--title={}", run.title),
                format!("--submission-key={}", run.submission_key),
            ];
            command
                .arg("run")
                .args(flags)
                .arg("--input")
                .arg(input.path());
            run.budget
        };
        for (flag, member) in [("tokens", "tokens"), ("cost", "costUsd"), ("time", "time")] {
            let limit = json!(budget)
                .get(member)
                .map(|limit| limit.as_str().map_or(limit.to_string(), Into::into));
            command.args(limit.map(|limit| format!("--max-{flag}={limit}")));
        }
        let ended = command
            .args(["--detach", "--json"])
            .env_remove("ZEROSHOT_TARGET")
            .env("ZEROSHOT_ERROR_FORMAT", "json")
            .output()
            .await?;
        let said: Value = serde_json::from_slice(if ended.status.success() {
            &ended.stdout
        } else {
            &ended.stderr
        })?;
        ensure!(
            ended.status.success(),
            "{}",
            said["message"].as_str().unwrap_or_default()
        );
        Ok(said)
    }
}
