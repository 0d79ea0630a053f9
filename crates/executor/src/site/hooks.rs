//! The `setup` and `startup` hooks of a run's environment.

use anyhow::bail;
use tokio_util::sync::CancellationToken;
use zeroshot_ledger::Abort;
use zeroshot_protocol::json;
use zeroshot_protocol::plan::Argument;
use zeroshot_protocol::script::{self, Purpose};
use zeroshot_protocol::status::{Level, Speaker};

use super::RunExecutor;

use crate::halt::{Foreign, Halt};
use crate::job::{End, FLOODED, Follower};
use zeroshot_sandbox::job::{CommandSpec, Exit, Job, Role};
use zeroshot_sandbox::output::LogLine;
use zeroshot_sandbox::output::{OutputParser, Stream};

impl RunExecutor {
    /// Returns the image for the run's other jobs.
    pub(super) async fn run_setup(
        &self,
        image: Option<String>,
        cancel: &CancellationToken,
    ) -> Result<Option<String>, Halt> {
        let environment = &self.brief.environment;
        let Some(script) = &environment.setup else {
            return Ok(image);
        };
        let job = self.job(Role::Setup, Role::Setup.name().into(), image);
        let Some(docker) = self.runner.sandbox.docker() else {
            return self.run_hook(&job, script, cancel).await.map(|()| None);
        };
        // What is made with secrets may hold them, so no other run gets it.
        let recipe = environment.connections.fields().next().is_none().then(|| {
            let team = &self.brief.team;
            json::to_string(&(
                team,
                &job.image,
                script,
                &environment.variables,
                job.run_has_startup,
            ))
        });
        let name = docker.setup_image(&job.run, recipe.as_deref());
        if recipe.is_some() {
            docker.note_use(&name, &job.run).await?;
        }
        if let Some(cached) = docker.image_id(&name).await? {
            self.feed
                .say(
                    Speaker::Engine,
                    "Using the image that this `setup` made before.",
                )
                .await;
            return Ok(Some(cached));
        }
        self.run_hook(&job, script, cancel).await?;
        let image = docker.commit(&job, &name).await?;
        self.remove_job(&job.name).await?;
        Ok(Some(image))
    }

    /// Says whether the run has the hook.
    pub(super) async fn run_startup(
        &self,
        image: Option<String>,
        cancel: &CancellationToken,
    ) -> Result<bool, Halt> {
        let Some(script) = &self.brief.environment.startup else {
            return Ok(false);
        };
        let job = self.job(Role::Startup, Role::Startup.name().into(), image);
        self.run_hook(&job, script, cancel).await.map(|()| true)
    }

    pub(super) async fn run_hook(
        &self,
        job: &Job,
        script: &Argument,
        cancel: &CancellationToken,
    ) -> Result<(), Halt> {
        let (hook, place) = (
            job.role.name(),
            if job.name == job.role.name() {
                ""
            } else {
                " in a clean copy"
            },
        );
        self.feed
            .say(
                Speaker::Engine,
                &format!("Running the `{hook}` hook{place}."),
            )
            .await;
        let ran = self.try_hook(job, script, cancel).await;
        ran.map_err(|cause| cause.context(format!("the `{hook}` hook failed")))
            .map_err(Halt::because(Abort::EnvironmentSetupFailed))
    }

    async fn try_hook(
        &self,
        job: &Job,
        script: &Argument,
        cancel: &CancellationToken,
    ) -> anyhow::Result<()> {
        let timeout = self.runner.limits.hook;
        // A script saved on Windows would otherwise end each command with a carriage return.
        let script = script::rewrite(&script.as_str().replace("\r\n", "\n"), Purpose::Step);
        let mut launch = CommandSpec {
            command: ["bash", "-e", "-c", "--", &script].map(Into::into).into(),
            environment: self.environment(&self.brief.environment.connections),
            ..CommandSpec::default()
        };
        // A hook with tools of its own still needs those of `setup`, which on Docker it finds there.
        if job.tools != self.tools() && job.image.is_none() {
            let path = launch
                .environment
                .entry("PATH".into())
                .or_insert(std::env::var("PATH").unwrap_or_default());
            *path = format!("{}/bin:{path}", self.tools().display());
        }
        self.runner.disk.check_room()?;
        self.provide(job.home.clone()).await?;
        self.runner.sandbox.start(job, launch).await?;
        let follower = Follower {
            runner: &self.runner,
            feed: &self.feed,
            job,
            timeout: Some(timeout),
            silence: None,
            cancel,
            turn: None,
            agent: None,
            logged: &mut Default::default(),
        };
        let mut output = HookOutput::default();
        match follower.follow(&mut output).await?.0 {
            End::DiskWasFull => Err(std::io::Error::from(rustix::io::Errno::NOSPC).into()),
            End::Exited(Exit::SUCCESS) => Ok(()),
            End::Exited(exit) => Err(Foreign(format!(
                "it {exit}; see the run's log. {}",
                output.last_line
            ))
            .into()),
            End::TimedOut | End::FellSilent => {
                bail!("it took more than {timeout:?}, the target's `--hook-timeout`")
            }
            End::Flooded => bail!(FLOODED),
            End::Cancelled => bail!("it was cancelled"),
        }
    }
}

#[derive(Default)]
struct HookOutput {
    last_line: String,
}

impl OutputParser for HookOutput {
    fn speaker(&self) -> Speaker {
        Speaker::Hook
    }

    fn on_line(&mut self, _: Stream, line: String, said: &mut Vec<LogLine>) {
        self.last_line.clone_from(&line);
        said.push(LogLine::new(Level::Info, line));
    }
}
