//! Local runs, which work directly on this machine with no server.
//!
//! Each run has a directory with its own SQLite database. While the run is unfinished, a detached
//! controller process drives it and answers calls on a Unix socket. Once it has finished, a command
//! opens the database itself. The layout under the state directory is:
//!
//! ```text
//! runs/ID/       The database, and the controller's configuration, socket and log.
//!                For a resumed run, this is a link to the first run's directory.
//! live/ID        Marks a run whose controller must be running.
//! inbox/ID       Marks a finished run that has asked a question.
//! keys/DIGEST    A link to the run that has this submission key.
//! worktrees/ID/  The Git worktree of a run that was started with `--worktree`.
//! desk/          The database for calls that concern no run, such as `profile/list`.
//! ```

mod admission;
mod controller;
pub mod environment;
pub mod git_credentials;
mod git_hooks;
mod listing;
pub mod project;
pub mod python;
mod service;

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::Context;
use parking_lot::Mutex;
use serde_json::Value;
use tempfile::TempDir;
use zeroshot_client::{self as client, Client};
use zeroshot_executor::USER_CHANGES_PATCH;
use zeroshot_protocol::api::{Method, RunContinue, RunDeliver, RunResume, RunSubmit};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::keys::Scope;
use zeroshot_server::local::SQLITE_FILE;

pub use self::admission::NewLocalRun;
pub use self::controller::{CONTROL_SUBCOMMAND, run_controller};
use self::controller::{Controller, ControllerConfig};
use crate::{directories, run_id};

const RUNS_DIRECTORY: &str = "runs";
const LIVE_DIRECTORY: &str = "live";
const INBOX_DIRECTORY: &str = "inbox";
const SUBMISSION_KEYS_DIRECTORY: &str = "keys";
const WORKTREES_DIRECTORY: &str = "worktrees";
const SHARED_SERVICE_DIRECTORY: &str = "desk";

/// This machine's local runs, or the runs in one copied database.
pub struct LocalRuns {
    root: PathBuf,
    copy: Option<DatabaseCopy>,
    /// The controller that was called last, whose error explains a lost connection.
    last_called: Mutex<Option<Controller>>,
}

/// A temporary copy of the database that `--file` names. Its runs are read, and never executed.
struct DatabaseCopy {
    original: PathBuf,
    /// Deletes the copy when it is dropped.
    _directory: TempDir,
}

impl LocalRuns {
    /// Opens this machine's runs, and restarts any controller that was killed.
    pub fn open() -> anyhow::Result<Self> {
        let root = directories::state()?.join("local");
        for name in [
            RUNS_DIRECTORY,
            LIVE_DIRECTORY,
            INBOX_DIRECTORY,
            SUBMISSION_KEYS_DIRECTORY,
        ] {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(root.join(name))
                .with_context(|| {
                    format!("cannot use {}; set ZEROSHOT_STATE_DIR", root.display())
                })?;
        }
        let local_runs = Self {
            root: root.canonicalize()?,
            copy: None,
            last_called: Mutex::default(),
        };
        for controller in local_runs.live_controllers()? {
            // A controller that cannot start is an error only for a command about its run.
            let _ = controller.ensure_running();
        }
        Ok(local_runs)
    }

    /// Opens a temporary copy of a run's database, together with its write-ahead log.
    pub fn open_copy(file: &Path) -> anyhow::Result<Self> {
        let directory = TempDir::new()?;
        let root = directory.path().to_owned();
        fs::copy(file, root.join(SQLITE_FILE))
            .with_context(|| format!("cannot read {}", file.display()))?;
        fs::set_permissions(root.join(SQLITE_FILE), Permissions::from_mode(0o600))?;
        let mut write_ahead_log = file.as_os_str().to_owned();
        write_ahead_log.push("-wal");
        if Path::new(&write_ahead_log).exists() {
            fs::write(
                root.join(format!("{SQLITE_FILE}-wal")),
                fs::read(write_ahead_log)?,
            )?;
        }
        let copy = DatabaseCopy {
            original: file.into(),
            _directory: directory,
        };
        Ok(Self {
            root,
            copy: Some(copy),
            last_called: Mutex::default(),
        })
    }

    /// Returns true if any connection or profile may have been stored on this machine.
    pub fn has_config_store() -> bool {
        service::config_store_directory().is_ok_and(|directory| directory.exists())
    }

    /// Returns the file that was given to `open_copy`, if any.
    pub fn copied_file(&self) -> Option<&Path> {
        self.copy.as_ref().map(|copy| copy.original.as_path())
    }

    /// Connects to whatever can answer a call: the run's controller, or a service in this process.
    pub async fn connect(
        &self,
        method: &str,
        scope: Option<Scope>,
        params: &Value,
    ) -> Result<Client, client::Error> {
        if self.copy.is_some() {
            if scope.is_some_and(|scope| scope != Scope::RunsRead) {
                return Err(Error::new(Code::Forbidden, "a copied run can only be read").into());
            }
            let service = service::open_copy(&self.root).await.map_err(unavailable)?;
            return Client::over(service.connect()).await;
        }
        if scope == Some(Scope::Admin) {
            let message = "only a target has keys and teams; name one with `--target`";
            return Err(Error::new(Code::Forbidden, message).into());
        }
        if let Some(id) = params["runId"].as_str() {
            let run_id = id.parse().map_err(|_| run_id::not_found(id))?;
            return self.connect_to_run(&run_id, method).await;
        }
        let directory = self.root.join(SHARED_SERVICE_DIRECTORY);
        let service = service::open(&directory, None).await.map_err(unavailable)?;
        Client::over(service.connect()).await
    }

    /// Connects to the run's controller, which is started only if there is work for it.
    async fn connect_to_run(&self, run_id: &RunId, method: &str) -> Result<Client, client::Error> {
        let controller = self.controller(run_id)?;
        *self.last_called.lock() = Some(controller.clone());
        if !controller.is_running() {
            let starts_work = [
                RunSubmit::NAME,
                RunResume::NAME,
                RunContinue::NAME,
                RunDeliver::NAME,
            ]
            .contains(&method);
            if !starts_work {
                let service = service::open(&controller.directory, None)
                    .await
                    .map_err(unavailable)?;
                if !service.has_work().await.map_err(unavailable)? {
                    return Client::over(service.connect()).await;
                }
            }
            controller.ensure_running().map_err(unavailable)?;
        }
        let stream = controller
            .connect()
            .and_then(tokio::net::UnixStream::from_std)
            .map_err(|error| client::Error::Unreachable(error.to_string()))?;
        Client::over(stream).await
    }

    /// Says why the controller that was called last does not respond.
    pub fn explain_lost_controller(&self) -> String {
        let controller = self.last_called.lock();
        match controller.as_ref().and_then(Controller::last_error) {
            Some(error) => format!("the run's controller has ended ({error})"),
            None => "the run's controller has ended".into(),
        }
    }

    /// Returns the user's directory that the run works in, unless it has a workspace of its own.
    pub fn working_directory(&self, run_id: &RunId) -> Option<PathBuf> {
        let config = self.controller_config(run_id)?;
        config.working_directory().map(Path::to_owned)
    }

    /// Returns true if the run was started from the user's directory, and not from a repository
    /// that was named by its address.
    pub fn is_from_user_directory(&self, run_id: &RunId) -> bool {
        self.controller_config(run_id)
            .is_some_and(|config| config.checkout.is_some())
    }

    /// Returns the patch file with the user's uncommitted edits that the run started from, if any.
    pub fn user_changes_patch(&self, run_id: &RunId) -> Option<PathBuf> {
        let file = self
            .controller(run_id)
            .ok()?
            .directory
            .join(USER_CHANGES_PATCH);
        file.exists().then_some(file)
    }

    fn run_directory(&self, run_id: &RunId) -> PathBuf {
        self.root.join(RUNS_DIRECTORY).join(run_id.as_str())
    }

    /// Returns the run's controller. A resumed run shares the controller of the run it continues.
    fn controller(&self, run_id: &RunId) -> Result<Controller, client::Error> {
        match self.run_directory(run_id).canonicalize() {
            Ok(directory) => Ok(Controller { directory }),
            Err(_) => Err(run_id::not_found(run_id)),
        }
    }

    /// Returns the user's directory from which a run was started, if there is one.
    pub fn project(&self, run_id: &RunId) -> Option<PathBuf> {
        Some(self.controller_config(run_id)?.checkout?.project().into())
    }

    pub fn uses_docker(&self, run_id: &RunId) -> bool {
        self.controller_config(run_id)
            .is_some_and(|config| config.uses_docker)
    }

    fn controller_config(&self, run_id: &RunId) -> Option<ControllerConfig> {
        self.controller(run_id).ok()?.read_config().ok()
    }

    /// Returns the controllers that should be running.
    fn live_controllers(&self) -> anyhow::Result<Vec<Controller>> {
        let ids = self.run_ids_in(LIVE_DIRECTORY)?;
        Ok(ids
            .iter()
            .filter_map(|id| self.controller(id).ok())
            .collect())
    }

    fn run_ids_in(&self, directory: &str) -> anyhow::Result<BTreeSet<RunId>> {
        let entries = self.root.join(directory).read_dir()?.flatten();
        let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        Ok(ids.collect())
    }
}

/// Reports a failure to open or start a run in the way that a server would.
fn unavailable(error: anyhow::Error) -> client::Error {
    Error::new(Code::RunnerUnavailable, format!("{error:#}")).into()
}
