//! Runs each job as a process of the server's own user. This is not a security boundary.
//!
//! A small supervisor process runs the job. A named pipe in the job's directory is the supervisor's
//! stdin, from before it is spawned until it exits. So the job is alive exactly while the pipe has
//! a reader, and a byte written to the pipe tells it to stop. No process id is stored, so none can
//! be mistaken for another process's.

mod supervisor;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use tokio::io::Interest;
use tokio::net::unix::pipe;
use zeroshot_error::{Context, Result};
use zeroshot_host::orphans::{self, JOB_MARKER};
use zeroshot_host::platform;
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::json;

use self::supervisor::{CONFIG_FILE, SupervisorConfig};
pub use self::supervisor::{SUPERVISE, supervise};
use crate::job::around_inherited_path;
use crate::job::{CommandSpec, Exit, INPUT_FILE, Job, Role, State, recorded_exit};
use crate::{JobPaths, Sandbox};

const CONTROL_PIPE: &str = "control";

pub struct ProcessSandbox {
    /// Whether jobs get the user's own home directory and variables, as in a local run.
    pub inherits_environment: bool,
}

#[async_trait]
impl Sandbox for ProcessSandbox {
    fn job_user(&self) -> Option<u32> {
        None
    }

    fn has_fixed_paths(&self) -> bool {
        false
    }

    fn paths(&self, job: &Job) -> JobPaths {
        JobPaths {
            workspace: job.workspace.clone(),
            home: job.home.clone(),
            input_file: job.file(INPUT_FILE),
            attachments: job.attachments.clone(),
            is_root: rustix::process::geteuid().is_root(),
            uses_users_home: self.inherits_environment,
        }
    }

    async fn state(&self, job: &Job) -> Result<State> {
        if open_control_pipe(&job.directory)?.is_some() {
            return Ok(State::Running);
        }
        let state = job.state_from_files();
        if state == State::Ended(Exit::Lost) {
            // The supervisor was killed, and the agent must not go on beside its replacement.
            orphans::kill(JOB_MARKER, &job.directory).await;
        }
        Ok(state)
    }

    async fn start(&self, job: &Job, command: CommandSpec) -> Result<Vec<String>> {
        job.create_files(&command).await?;
        let config = SupervisorConfig {
            command: command.command,
            environment: self.environment(job, command.environment, &command.search_last),
            workspace: job.workspace.clone(),
            keep_alive: job.role == Role::Startup,
        };
        fs::write(job.file(CONFIG_FILE), json::to_string(&config))?;
        let pipe = job.file(CONTROL_PIPE);
        platform::create_fifo(&pipe)?;
        // The pipe is opened for writing too, so that the supervisor never reads an end of file.
        let pipe = File::options().read(true).write(true).open(pipe)?;
        tokio::process::Command::new(platform::own_program()?)
            .arg0("zeroshot")
            .arg(SUPERVISE)
            .arg(&job.directory)
            .env_clear()
            .stdin(pipe)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .context("cannot start a supervisor process")?;
        Ok(Vec::new())
    }

    async fn wait_for_change(&self, job: &Job) -> Result<()> {
        wait_for_supervisor(&job.directory).await
    }

    async fn stop(&self, job: &Job) -> Result<()> {
        stop_supervisor(&job.directory).await
    }

    async fn remove(&self, _: &RunId, _: &str, directory: &Path) -> Result<()> {
        stop_supervisor(directory).await
    }

    async fn remove_run(&self, _: &RunId, jobs: &Path) -> Result<()> {
        let directories: Vec<PathBuf> = match fs::read_dir(jobs) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            entries => entries?
                .map(|entry| Ok(entry?.path()))
                .collect::<io::Result<_>>()?,
        };
        try_join_all(directories.iter().map(|job| stop_supervisor(job))).await?;
        // A supervisor that recorded an exit has killed its orphans, unless it was a `startup`
        // hook's. That one records the exit first, and may have been killed since.
        let may_have_orphans = |job: &PathBuf| {
            job.to_string_lossy().ends_with(Role::Startup.name()) || recorded_exit(job).is_none()
        };
        if directories.iter().any(may_have_orphans) {
            orphans::kill(JOB_MARKER, jobs).await;
        }
        Ok(())
    }
}

impl ProcessSandbox {
    fn environment(
        &self,
        job: &Job,
        given: BTreeMap<String, String>,
        search_last: &[String],
    ) -> BTreeMap<String, String> {
        let mut environment = BTreeMap::new();
        if self.inherits_environment {
            // A local run's controller was started without the user's secret variables.
            environment.extend(std::env::vars().filter(|(name, _)| is_for_jobs(name)));
        }
        environment.extend(given);
        if !self.inherits_environment {
            environment.insert("HOME".into(), job.home.display().to_string());
        }
        let inherited = std::env::var("PATH").unwrap_or_default();
        let path = match environment.remove("PATH") {
            Some(path) => Vec::from_iter(around_inherited_path(&path)).join(&inherited),
            None => inherited,
        };
        let path = [&[path], search_last].concat().join(":");
        environment.extend([
            (JOB_MARKER.into(), job.directory.display().to_string()),
            ("ZEROSHOT_TOOLS".into(), job.tools.display().to_string()),
            ("PATH".into(), format!("{}/bin:{path}", job.tools.display())),
        ]);
        environment
    }
}

/// Returns false for the controller's own settings.
fn is_for_jobs(name: &str) -> bool {
    !name.starts_with("ZEROSHOT_")
}

async fn wait_for_supervisor(directory: &Path) -> Result<()> {
    if let Some(pipe) = open_control_pipe(directory)? {
        // A pipe reports an error to its writers when its last reader has gone.
        pipe::Sender::from_file(pipe)?
            .ready(Interest::ERROR)
            .await?;
    }
    Ok(())
}

async fn stop_supervisor(directory: &Path) -> Result<()> {
    if let Some(mut pipe) = open_control_pipe(directory)? {
        // The write fails only if the supervisor has exited meanwhile.
        let _ = pipe.write(b"\n");
    }
    wait_for_supervisor(directory).await
}

/// Opens the control pipe for writing. Returns `None` if no supervisor is alive.
fn open_control_pipe(directory: &Path) -> Result<Option<File>> {
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    match rustix::fs::open(directory.join(CONTROL_PIPE), flags, Mode::empty()) {
        Ok(pipe) => Ok(Some(pipe.into())),
        Err(Errno::NXIO | Errno::NOENT) => Ok(None),
        Err(error) => Err(io::Error::from(error)).context("cannot reach the job's supervisor"),
    }
}
