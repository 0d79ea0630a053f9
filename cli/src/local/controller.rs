//! The detached process that drives a local run.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Context;
use serde::{Deserialize, Serialize};
use zeroshot_git::LocalCheckout;
use zeroshot_host::platform;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_redact::PROXIES;
use zeroshot_server::local::{LocalService, Settings};

use super::{logins, python};
use crate::files;
use crate::registry;
use crate::serve;
use crate::settings;

/// The hidden subcommand that must call `control` with its one argument.
pub const CONTROL: &str = "control";
/// In the folder of the user's settings.
pub const SHELVES: &str = "local";
const ORDERS: &str = "orders.json";
const SOCKET: &str = "socket";
const LOG: &str = "controller.log";

/// What a controller needs beside its file, whichever command starts it.
#[derive(Serialize, Deserialize)]
pub struct Orders {
    pub folder: Option<LocalCheckout>,
    /// Whether the run only reads `folder`, and works in a workspace of its own.
    #[serde(default)]
    pub has_own_workspace: bool,
    /// The commit that the run started from.
    pub head: Option<ObjectId>,
    pub environment: BTreeMap<String, String>,
}

impl Orders {
    /// Takes the variables and the Python environments of the command that is running now.
    pub fn take_surroundings(&mut self, git_ca: Option<&Path>) {
        self.environment = logins::surroundings(git_ca);
        let Some(folder) = &mut self.folder else {
            return;
        };
        let pythons = python::Environment::outside(folder.project());
        let imported = std::env::join_paths(pythons.iter().flat_map(|it| &it.project_folders));
        let imported = imported.ok().and_then(|paths| paths.into_string().ok());
        if let Some(paths) = imported.filter(|paths| !paths.is_empty()) {
            self.environment.insert("PYTHONPATH".into(), paths);
        }
        folder.python_sites = pythons.into_iter().flat_map(|it| it.site_folders).collect();
    }

    /// The user's folder, if the run's steps work there.
    pub fn working_folder(&self) -> Option<&Path> {
        self.folder
            .as_ref()
            .filter(|_| !self.has_own_workspace)
            .map(|folder| &*folder.path)
    }
}

pub struct Controller {
    pub folder: PathBuf,
}

/// Those of a target's settings that are about runs.
#[derive(clap::Parser)]
struct Tuning {
    #[arg(long)]
    config: Option<PathBuf>,
    #[command(flatten)]
    runs: serve::Runs,
}

impl Controller {
    pub fn orders(&self) -> anyhow::Result<Orders> {
        files::read("run's orders", &self.folder.join(ORDERS))
    }

    pub fn give(&self, orders: &Orders) -> anyhow::Result<()> {
        registry::write(&self.folder, ORDERS, orders)
    }

    pub fn dial(&self) -> io::Result<UnixStream> {
        let folder = File::open(&self.folder)?;
        let stream = UnixStream::connect(platform::short_path(&folder, &self.folder).join(SOCKET))?;
        stream.set_nonblocking(true).map(|()| stream)
    }

    /// Unless it is running. Its socket takes connections when this returns, since it is bound here.
    pub fn start(&self) -> anyhow::Result<()> {
        let _lock = self.lock()?;
        if self.dial().is_ok() {
            return Ok(());
        }
        let (folder, orders) = (File::open(&self.folder)?, self.orders()?);
        File::create(self.mark())?;
        let _ = fs::remove_file(self.folder.join(SOCKET));
        let listener = UnixListener::bind(platform::short_path(&folder, &self.folder).join(SOCKET))
            .context("cannot make the run's socket")?;
        let mut command = Command::new(platform::own_program()?);
        command
            .arg0("zeroshot")
            .arg(CONTROL)
            .arg(&self.folder)
            .current_dir("/")
            .env_clear()
            .envs(orders.environment)
            .envs(
                PROXIES
                    .into_iter()
                    .filter_map(|name| Some((name, std::env::var_os(name)?))),
            );
        // It would hold the caller's pipes and locks for as long as it runs.
        close_fds::set_fds_cloexec_threadsafe(3, &[]);
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.folder.join(LOG))?;
        let started = command
            .stdin(OwnedFd::from(listener))
            .stdout(Stdio::null())
            .stderr(log)
            .spawn();
        started
            .map(drop)
            .context("cannot start the run's controller")
    }

    pub fn mark(&self) -> PathBuf {
        let root = self.folder.ancestors().nth(2).unwrap_or(&self.folder);
        root.join("live")
            .join(self.folder.file_name().unwrap_or_default())
    }

    fn lock(&self) -> io::Result<File> {
        let file = File::create(self.folder.join("start.lock"))?;
        file.lock().map(|()| file)
    }
}

/// Its socket is its stdin.
pub async fn control(folder: PathBuf) -> anyhow::Result<()> {
    rustix::process::setsid()?;
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_ansi(false)
        .with_max_level(tracing::Level::WARN)
        .init();
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    listener.set_nonblocking(true)?;
    let controller = Controller { folder };
    let local = zeroshot_executor::Local {
        folder: controller.orders()?.folder,
    };
    let desk = LocalService::open(settings(&controller.folder, local, false)?).await?;
    desk.control(tokio::net::UnixListener::from_std(listener)?)
        .await?;
    let _lock = controller.lock()?;
    fs::remove_file(controller.mark())?;
    Ok(fs::remove_file(controller.folder.join(SOCKET))?)
}

pub async fn desk(folder: &Path, is_copy: bool) -> anyhow::Result<LocalService> {
    LocalService::open(settings(
        folder,
        zeroshot_executor::Local { folder: None },
        is_copy,
    )?)
    .await
}

pub fn last_words(folder: &Path) -> Option<String> {
    let log = fs::read_to_string(folder.join(LOG)).ok()?;
    Some(log.rsplit_once("zeroshot: ")?.1.trim().into())
}

fn settings(
    folder: &Path,
    local: zeroshot_executor::Local,
    is_copy: bool,
) -> anyhow::Result<Settings> {
    let (config, mut arguments) = (registry::config_folder()?, vec![OsString::from("zeroshot")]);
    if config.join("local.toml").exists() {
        arguments.extend(["--config".into(), config.join("local.toml").into()]);
    }
    let Tuning { runs, .. } = settings::parse(&arguments)?;
    Ok(Settings {
        shelves: config.join(SHELVES),
        keys: registry::user_folder("XDG_DATA_HOME", ".local/share")?.join("local"),
        max_log_bytes: runs.log_limit_bytes(),
        runner: zeroshot_executor::Settings {
            storage: folder.into(),
            docker: None,
            limits: runs.limits(),
            agent_registry: runs.agent_registry()?,
            git_ca: runs.git_ca,
            local: Some(local),
        },
        is_copy,
    })
}
