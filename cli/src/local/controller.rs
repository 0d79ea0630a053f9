//! The controller: a detached process that drives one local run, and outlives the command that
//! started it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::Context;
use serde::{Deserialize, Serialize};
use zeroshot_git::LocalCheckout;
use zeroshot_host::platform;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_redact::PROXY_VARIABLES;

use super::python::PythonEnvironment;
use super::{INBOX_DIRECTORY, LIVE_DIRECTORY, environment, service};
use crate::files;

/// The hidden subcommand that must call `run_controller` with its one argument.
pub const CONTROL_SUBCOMMAND: &str = "control";
const CONFIG_FILE: &str = "orders.json";
const SOCKET_FILE: &str = "socket";
const LOG_FILE: &str = "controller.log";
/// Holds the error with which the controller last exited.
const ERROR_FILE: &str = "controller.error";
const LOCK_FILE: &str = "start.lock";
pub const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// What a controller needs in addition to the run's database. It is kept in a file, so that any
/// later command can restart the controller as it was first started.
#[derive(Serialize, Deserialize)]
pub struct ControllerConfig {
    /// The user's directory that the run was started from, if any.
    #[serde(rename = "folder")]
    pub checkout: Option<LocalCheckout>,
    /// Whether the run only reads the checkout, and works in a workspace of its own.
    #[serde(default)]
    pub has_own_workspace: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub uses_docker: bool,
    /// The commit that the run started from.
    pub head: Option<ObjectId>,
    /// The controller's environment variables. They hold no secrets.
    pub environment: BTreeMap<String, String>,
}

impl ControllerConfig {
    /// Records the environment variables and the Python environments of the current command.
    pub fn capture_environment(&mut self, git_ca: Option<&Path>) {
        self.environment = environment::for_controller(git_ca);
        let Some(checkout) = &mut self.checkout else {
            return;
        };
        let pythons = PythonEnvironment::find_outside(checkout.project());
        let import_paths = pythons
            .iter()
            .flat_map(|python| &python.project_directories);
        if let Ok(paths) = std::env::join_paths(import_paths)
            && let Ok(paths) = paths.into_string()
            && !paths.is_empty()
        {
            self.environment.insert("PYTHONPATH".into(), paths);
        }
        checkout.python_sites = pythons
            .into_iter()
            .flat_map(|python| python.site_directories)
            .collect();
    }

    /// Returns the user's directory, if the run's steps work there.
    pub fn working_directory(&self) -> Option<&Path> {
        let checkout = self.checkout.as_ref()?;
        (!self.has_own_workspace).then_some(&checkout.path)
    }
}

/// A handle on the controller of a run's directory, whether or not its process is running.
#[derive(Clone)]
pub struct Controller {
    pub directory: PathBuf,
}

impl Controller {
    pub fn read_config(&self) -> anyhow::Result<ControllerConfig> {
        files::read("run's configuration", &self.directory.join(CONFIG_FILE))
    }

    pub fn write_config(&self, config: &ControllerConfig) -> anyhow::Result<()> {
        files::write_json(&self.directory, CONFIG_FILE, config)
    }

    pub fn is_running(&self) -> bool {
        self.connect().is_ok()
    }

    pub fn connect(&self) -> io::Result<UnixStream> {
        let stream = self.with_socket_path(UnixStream::connect)?;
        stream.set_nonblocking(true)?;
        Ok(stream)
    }

    /// Starts the controller unless it is running. The socket accepts connections as soon as this
    /// returns, because it is bound here and handed to the controller as its stdin.
    pub fn ensure_running(&self) -> anyhow::Result<()> {
        let _lock = self.lock()?;
        if self.is_running() {
            return Ok(());
        }
        let config = self.read_config()?;
        File::create(self.live_marker())?;
        let _ = fs::remove_file(self.directory.join(SOCKET_FILE));
        let listener = self
            .with_socket_path(UnixListener::bind)
            .context("cannot create the run's socket")?;
        // A proxy's URL may contain a password, so it is never written to the config file.
        let proxies = PROXY_VARIABLES
            .into_iter()
            .filter_map(|name| Some((name, std::env::var_os(name)?)));
        let mut command = Command::new(platform::own_program()?);
        command
            .arg0("zeroshot")
            .arg(CONTROL_SUBCOMMAND)
            .arg(&self.directory)
            .current_dir("/")
            .env_clear()
            .envs(config.environment)
            .envs(proxies);
        // The controller must not inherit the caller's pipes and locks, which it would hold open.
        close_fds::set_fds_cloexec_threadsafe(3, &[]);
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.directory.join(LOG_FILE))?;
        command
            .stdin(OwnedFd::from(listener))
            .stdout(Stdio::null())
            .stderr(log)
            .spawn()
            .context("cannot start the run's controller")?;
        Ok(())
    }

    /// Waits without connecting, since each connection keeps an idle controller up for longer.
    pub async fn wait_for_exit(&self, limit: Duration) {
        let deadline = Instant::now() + limit;
        while self.live_marker().exists() && Instant::now() < deadline {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Returns the path of the file that says that this controller must be running.
    pub fn live_marker(&self) -> PathBuf {
        self.marker_in(LIVE_DIRECTORY)
    }

    fn marker_in(&self, directory: &str) -> PathBuf {
        let root = self.directory.ancestors().nth(2).unwrap_or(&self.directory);
        let run_id = self.directory.file_name().unwrap_or_default();
        root.join(directory).join(run_id)
    }

    /// Returns the error with which the controller last exited, if any.
    pub fn last_error(&self) -> Option<String> {
        fs::read_to_string(self.directory.join(ERROR_FILE)).ok()
    }

    /// Calls `use_path` with a short path to the socket, because the kernel limits its length.
    fn with_socket_path<T>(&self, use_path: fn(PathBuf) -> io::Result<T>) -> io::Result<T> {
        let handle = File::open(&self.directory)?;
        use_path(platform::short_path(&handle, &self.directory).join(SOCKET_FILE))
    }

    /// Takes the lock that keeps a starting controller apart from another, or from an exiting one.
    fn lock(&self) -> io::Result<File> {
        let file = File::create(self.directory.join(LOCK_FILE))?;
        file.lock()?;
        Ok(file)
    }

    /// Drives the run, and answers calls on the socket that is stdin, until there is no more work.
    async fn serve(&self) -> anyhow::Result<()> {
        rustix::process::setsid()?;
        tracing_subscriber::fmt()
            .with_writer(io::stderr)
            .with_ansi(false)
            .with_max_level(tracing::Level::WARN)
            .init();
        let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
        listener.set_nonblocking(true)?;
        let service = service::open(&self.directory, Some(self.read_config()?)).await?;
        let _ = fs::remove_file(self.directory.join(ERROR_FILE));
        let has_question = service
            .run_controller(tokio::net::UnixListener::from_std(listener)?)
            .await?;
        if has_question {
            File::create(self.marker_in(INBOX_DIRECTORY))?;
        } else {
            let _ = fs::remove_file(self.marker_in(INBOX_DIRECTORY));
        }
        let _lock = self.lock()?;
        fs::remove_file(self.live_marker())?;
        fs::remove_file(self.directory.join(SOCKET_FILE))?;
        Ok(())
    }
}

/// The entry point of the controller process.
pub async fn run_controller(directory: PathBuf) -> anyhow::Result<()> {
    let controller = Controller { directory };
    let result = controller.serve().await;
    if let Err(error) = &result {
        // The command that is waiting on the socket reads this to tell the user what happened.
        let _ = fs::write(controller.directory.join(ERROR_FILE), format!("{error:#}"));
    }
    result
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_config_keeps_the_field_names_that_earlier_versions_wrote() {
        let stored = json!({
            "folder": null,
            "has_own_workspace": true,
            "head": null,
            "environment": {"PATH": "/bin"},
        });
        let config: ControllerConfig = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(json!(config), stored);
    }
}
