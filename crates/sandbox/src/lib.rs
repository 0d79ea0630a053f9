//! Where jobs run. Starting, waiting, stopping and removing are separate calls, keyed by the
//! job's name, so there is no handle to lose in a restart.

mod docker;
pub mod job;
pub mod output;
mod process;
mod supervisor;

use std::path::{Path, PathBuf};

use zeroshot_protocol::ids::RunId;

pub use self::docker::Docker;
pub use self::docker::{DockerDiagnostics, DockerSettings, Unavailable, docker_is_reachable};
pub use self::supervisor::{SUPERVISE, supervise};
use crate::job::{ATTACHMENT, CommandSpec, Exit, Job, State};

pub enum Sandbox {
    Docker(Box<Docker>),
    /// Plain processes of the server's own user. It is no security boundary.
    Process {
        /// Whether they get that user's home and surroundings, as in a local run.
        is_users: bool,
    },
}

/// A job's surroundings, as its process sees them.
pub struct JobPaths {
    pub workspace: PathBuf,
    pub home: PathBuf,
    pub attachment: PathBuf,
    pub is_root: bool,
    /// Whether `HOME` is the user's own, and not `home`.
    pub is_users: bool,
}

impl Sandbox {
    pub fn new(docker: Option<DockerSettings>, is_users: bool) -> Self {
        docker.map_or(Self::Process { is_users }, |settings| {
            Self::Docker(Box::new(Docker::new(settings)))
        })
    }

    pub fn docker(&self) -> Option<&Docker> {
        match self {
            Self::Docker(docker) => Some(docker),
            Self::Process { .. } => None,
        }
    }

    pub async fn check(&self) -> Result<(), Unavailable> {
        match self {
            Self::Docker(docker) => docker.check().await,
            Self::Process { .. } => Ok(()),
        }
    }

    /// The user that jobs run as, if it is not the server's.
    pub fn other_user(&self) -> Option<u32> {
        self.docker().and_then(|_| docker::other_user())
    }

    pub fn view(&self, job: &Job) -> JobPaths {
        match self {
            Self::Docker(_) => docker::view(),
            Self::Process { is_users } => JobPaths {
                is_users: *is_users,
                workspace: job.workspace.clone(),
                home: job.home.clone(),
                attachment: job.file(ATTACHMENT),
                is_root: rustix::process::geteuid().is_root(),
            },
        }
    }

    pub async fn state(&self, job: &Job) -> anyhow::Result<State> {
        match self {
            Self::Docker(docker) => docker.state(job).await,
            Self::Process { .. } => process::state(job).await,
        }
    }

    /// Starts a job that has not started.
    pub async fn start(&self, job: &Job, launch: CommandSpec) -> anyhow::Result<()> {
        job.create_files(&launch).await?;
        match self {
            Self::Docker(docker) => docker.start(job, launch).await,
            Self::Process { is_users } => process::start(job, launch, *is_users),
        }
    }

    /// Returns once the job's process and all that it started have ended.
    pub async fn wait(&self, job: &Job) -> anyhow::Result<Exit> {
        loop {
            match self {
                Self::Docker(docker) => docker.wait(job).await?,
                Self::Process { .. } => process::wait(&job.folder).await?,
            }
            match self.state(job).await? {
                State::Running => {}
                State::Ended(exit) => return Ok(exit),
                State::NotStarted => return Ok(Exit::Lost),
            }
        }
    }

    /// Ends the job, and returns once it is gone.
    pub async fn stop(&self, job: &Job) -> anyhow::Result<()> {
        match self {
            Self::Docker(docker) => docker.stop(job).await,
            Self::Process { .. } => process::stop(&job.folder).await,
        }
    }

    /// Ends a job and what it left running, and removes its container.
    pub async fn remove(&self, run: &RunId, name: &str, folder: &Path) -> anyhow::Result<()> {
        match self {
            Self::Docker(docker) => docker.remove(run, name).await,
            Self::Process { .. } => process::stop(folder).await,
        }
    }

    /// Ends every job of a run, whose folders are in `jobs`, and removes its containers.
    pub async fn clear(&self, run: &RunId, jobs: PathBuf) -> anyhow::Result<()> {
        match self {
            Self::Docker(docker) => docker.clear(run).await,
            Self::Process { .. } => process::stop_all(&jobs).await,
        }
    }
}

/// Receives the output of an image build.
#[async_trait::async_trait]
pub trait BuildProgress: Sync {
    async fn report(&self, text: &str);
}
