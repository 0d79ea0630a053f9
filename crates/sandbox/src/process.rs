//! The server's side of a job that runs under a supervisor process.
//!
//! A named pipe in the job's folder is the supervisor's stdin from before it is spawned until it
//! exits. So the job is alive exactly while the pipe has a reader, and a byte written to it is the
//! order to stop. No process id is kept, and so none can be mistaken for another's.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::process::Stdio;

use anyhow::Context;
use futures_util::future::try_join_all;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use tokio::io::Interest;
use tokio::net::unix::pipe;
use zeroshot_protocol::json;

use super::supervisor::{ORDERS, Orders, SUPERVISE};
use crate::job::{CommandSpec, Exit, Job, Role, State, recorded_exit};
use zeroshot_host::orphans;
use zeroshot_host::platform;

const CONTROL: &str = "control";

pub async fn state(job: &Job) -> anyhow::Result<State> {
    if control(&job.folder)?.is_some() {
        return Ok(State::Running);
    }
    let state = job.state_at_rest();
    if state == State::Ended(Exit::Lost) {
        // Its supervisor was killed, and the agent must not work on beside its replacement.
        orphans::end(orphans::JOB, &job.folder).await;
    }
    Ok(state)
}

pub fn start(
    job: &Job,
    CommandSpec {
        command,
        mut environment,
        ..
    }: CommandSpec,
    is_users: bool,
) -> anyhow::Result<()> {
    if is_users {
        // A local controller has only such of the user's variables as are no secrets.
        let own = std::env::vars().filter(|(name, _)| {
            !["GIT_", "SSH_", "ZEROSHOT_"]
                .iter()
                .any(|start| name.starts_with(start))
        });
        environment = own.chain(environment).collect();
    } else {
        environment.insert("HOME".into(), job.home.display().to_string());
    }
    let path = environment
        .remove("PATH")
        .or_else(|| std::env::var("PATH").ok())
        .unwrap_or_default();
    environment.extend([
        (orphans::JOB.into(), job.folder.display().to_string()),
        ("ZEROSHOT_TOOLS".into(), job.tools.display().to_string()),
        ("PATH".into(), format!("{}/bin:{path}", job.tools.display())),
    ]);
    let workspace = job.workspace.clone();
    let orders = Orders {
        command,
        environment,
        workspace,
        lingers: job.role == Role::Startup,
    };
    fs::write(job.file(ORDERS), json::to_string(&orders))?;
    platform::make_pipe(&job.file(CONTROL))?;
    // Open for writing too, so that the supervisor never reads an end of file.
    let control = File::options()
        .read(true)
        .write(true)
        .open(job.file(CONTROL))?;
    tokio::process::Command::new(platform::own_program()?)
        .arg0("zeroshot")
        .arg(SUPERVISE)
        .arg(&job.folder)
        .env_clear()
        .stdin(control)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .context("cannot start a supervisor process")?;
    Ok(())
}

pub async fn wait(folder: &Path) -> anyhow::Result<()> {
    if let Some(control) = control(folder)? {
        // A pipe reports an error to its writers when its last reader has gone.
        pipe::Sender::from_file(control)?
            .ready(Interest::ERROR)
            .await?;
    }
    Ok(())
}

pub async fn stop(folder: &Path) -> anyhow::Result<()> {
    if let Some(mut control) = control(folder)? {
        // It fails only if the supervisor has exited meanwhile.
        let _ = control.write(b"\n");
    }
    wait(folder).await
}

pub async fn stop_all(jobs: &Path) -> anyhow::Result<()> {
    let folders: Vec<_> = match fs::read_dir(jobs) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        entries => entries?
            .map(|entry| Ok(entry?.path()))
            .collect::<anyhow::Result<_>>()?,
    };
    try_join_all(folders.iter().map(|folder| stop(folder))).await?;
    // A supervisor that ends by itself has swept up, and one that lingers may have been killed.
    if folders.iter().any(|folder| {
        folder.to_string_lossy().ends_with(Role::Startup.name()) || recorded_exit(folder).is_none()
    }) {
        orphans::end(orphans::JOB, jobs).await;
    }
    Ok(())
}

/// The pipe's writing end, if a supervisor is alive.
fn control(folder: &Path) -> anyhow::Result<Option<File>> {
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    match rustix::fs::open(folder.join(CONTROL), flags, Mode::empty()) {
        Err(Errno::NXIO | Errno::NOENT) => Ok(None),
        opened => Ok(Some(
            opened.context("cannot reach the job's supervisor")?.into(),
        )),
    }
}
