//! The interface that every kind of sandbox implements.

use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use zeroshot_error::Result;
use zeroshot_protocol::ids::RunId;

use crate::Containers;
use crate::job::{CommandSpec, Exit, Job, State};

/// A place where jobs run. The provided methods are those of a sandbox without images or networks.
///
/// An error is transient only if the sandbox itself is unavailable, as when Docker is restarting.
#[async_trait]
pub trait Sandbox: Send + Sync {
    /// Fails if a job could not be started now.
    async fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Fails if jobs could never work with this configuration.
    async fn check_configuration(&self) -> Result<()> {
        Ok(())
    }

    /// Returns the id of the user that jobs run as, unless that is the server's own user.
    fn job_user(&self) -> Option<u32>;

    /// Returns true if every job sees its directories at the same paths, wherever they really are.
    /// A copy of a directory then works without rewriting the paths in its files.
    fn has_fixed_paths(&self) -> bool;

    /// Returns a job's directories as its process sees them.
    fn paths(&self, job: &Job) -> JobPaths;

    /// Returns `None` if the sandbox has no containers.
    fn containers(&self) -> Option<&dyn Containers> {
        None
    }

    /// Returns the image that `save_setup_image` made for the same `cache_key`, if it still exists.
    async fn find_setup_image(
        &self,
        _: &RunId,
        _cache_key: Option<&str>,
    ) -> Result<Option<String>> {
        Ok(None)
    }

    /// Saves what a finished `setup` job has installed, and returns the image for later jobs.
    /// Without a `cache_key`, the image is private to the run and is removed with it.
    async fn save_setup_image(&self, _: &Job, _cache_key: Option<&str>) -> Result<Option<String>> {
        Ok(None)
    }

    /// Removes the images that this sandbox made and no run has used for `age`.
    async fn expire_images(&self, _age: Duration) -> Result<()> {
        Ok(())
    }

    /// Returns the job's state. It never starts anything.
    async fn state(&self, job: &Job) -> Result<State>;

    /// Creates and starts a job that is `NotStarted`. Returns the sandbox's warnings about it, such
    /// as a limit that is not enforced.
    async fn start(&self, job: &Job, command: CommandSpec) -> Result<Vec<String>>;

    /// Starts a job that is `Created`.
    async fn start_created(&self, _: &Job) -> Result<()> {
        Ok(())
    }

    /// Waits until the job's process, and all that it started, may have ended.
    async fn wait_for_change(&self, job: &Job) -> Result<()>;

    /// Waits until the job has ended, and returns how.
    async fn wait(&self, job: &Job) -> Result<Exit> {
        loop {
            self.wait_for_change(job).await?;
            match self.state(job).await? {
                State::Running => {}
                State::Ended(exit) => return Ok(exit),
                State::NotStarted | State::Created => return Ok(Exit::Lost),
            }
        }
    }

    /// Stops the job, and returns once it has ended.
    async fn stop(&self, job: &Job) -> Result<()>;

    /// Freezes or unfreezes a job that has fewer rights than the server.
    async fn set_paused(&self, _: &Job, _is_paused: bool) -> Result<()> {
        Ok(())
    }

    /// Stops the job `name`, whose files are in `directory`, and frees what the sandbox has of it.
    async fn remove(&self, run: &RunId, name: &str, directory: &Path) -> Result<()>;

    /// Does the same for all jobs of a run, whose directories are in `jobs`.
    async fn remove_run(&self, run: &RunId, jobs: &Path) -> Result<()>;

    /// Lists the runs for which the sandbox keeps something outside the runs' own directories.
    async fn list_runs(&self) -> Result<Vec<RunId>> {
        Ok(Vec::new())
    }
}

/// A job's directories and user, as its process sees them.
pub struct JobPaths {
    pub workspace: PathBuf,
    pub home: PathBuf,
    pub input_file: PathBuf,
    pub attachments: Option<PathBuf>,
    pub is_root: bool,
    /// Whether `HOME` is the user's own home directory, and not `home`.
    pub uses_users_home: bool,
}

/// Receives the output of an image build.
#[async_trait]
pub trait BuildProgress: Sync {
    async fn report(&self, text: &str);
}
