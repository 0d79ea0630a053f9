//! A job is one process in a sandbox, with a private directory for its input and its raw output.
//!
//! The process writes to files and not to pipes that the server holds, so it outlives the server.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use zeroshot_error::{Context, Result};
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::plan::Size;

use zeroshot_host::directories;

pub const STDIN: &str = "stdin";
pub const STDOUT: &str = "stdout";
pub const STDERR: &str = "stderr";
/// A further input, for a program that wants one in a file.
pub const INPUT_FILE: &str = "attachment";
/// The sandbox writes to this file when it launches the process, and launches it only while the
/// file is empty.
pub const STARTED: &str = "started";
/// This file is empty until the sandbox writes the exit status to it.
pub const EXIT: &str = "exit";
/// The `forwarder_address` of a job with a network of its own. No common program uses the port, and
/// Linux does not give it to an outgoing connection.
pub const DEFAULT_FORWARDER_ADDRESS: SocketAddr =
    SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 28_417);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Setup,
    /// The processes that a `startup` hook starts stay alive until the run ends.
    Startup,
    Node,
}

impl Role {
    /// Returns the name of a hook's job. A verifier's own `startup` job has it as a suffix.
    pub fn name(self) -> &'static str {
        match self {
            Self::Setup => "setup",
            Self::Startup => "startup",
            Self::Node => "node",
        }
    }
}

pub struct Job {
    pub run: RunId,
    /// A name that is unique in the run.
    pub name: String,
    pub role: Role,
    pub directory: PathBuf,
    pub workspace: PathBuf,
    pub home: PathBuf,
    pub tools: PathBuf,
    /// The Git object stores that the workspace borrows from.
    pub objects: Vec<PathBuf>,
    pub image: Option<String>,
    /// The programs that the image lacks, from `Containers::prepare_bundle`.
    pub bundle: Option<String>,
    /// The directory of the run's attachments, if it has any.
    pub attachments: Option<PathBuf>,
    pub size: Size,
    pub has_startup_job: bool,
    /// The name of the `startup` job whose network this job shares.
    pub network_owner: Option<String>,
    /// Further names for `localhost`.
    pub host_names: Vec<String>,
    /// The directory of the socket that is a container's only way out.
    pub proxy_directory: PathBuf,
    /// Where the job's forwarder listens. Jobs that share a network each have their own address.
    pub forwarder_address: SocketAddr,
}

/// What a job runs. The sandbox adds `HOME`, `PATH` and `ZEROSHOT_TOOLS`.
#[derive(Debug, Clone, Default)]
pub struct CommandSpec {
    pub command: Vec<String>,
    pub environment: BTreeMap<String, String>,
    /// Directories for the end of `PATH`.
    pub search_last: Vec<String>,
    pub stdin: String,
    pub input_file: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    NotStarted,
    /// The job's container exists, but starting it failed or was interrupted.
    Created,
    Running,
    Ended(Exit),
}

/// How a job's process ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    /// A status as a shell gives it: 127 for a missing program, and 128 plus a fatal signal's
    /// number.
    Status(i64),
    OutOfMemory,
    /// The job was started, but has neither a process nor a status, as after a reboot.
    Lost,
}

impl Exit {
    pub const SUCCESS: Self = Self::Status(0);
    pub const NOT_FOUND: Self = Self::Status(127);
}

impl std::fmt::Display for Exit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::OutOfMemory => {
                formatter.write_str("was killed for running out of memory; raise the plan's `size`")
            }
            Self::Status(137) => formatter.write_str(
                "was killed (status 137), perhaps because the machine ran out of memory",
            ),
            Self::Status(status) => write!(formatter, "exited with status {status}"),
            Self::Lost => formatter.write_str("vanished without an exit status"),
        }
    }
}

impl Job {
    pub fn file(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    /// Returns when one of the job's files was last written, or `None` if it is empty.
    pub fn written_at(&self, name: &str) -> Option<SystemTime> {
        self.file(name)
            .metadata()
            .ok()
            .filter(|metadata| metadata.len() > 0)?
            .modified()
            .ok()
    }

    /// Returns the state of a job that has no live process.
    pub fn state_from_files(&self) -> State {
        match self.written_at(STARTED) {
            Some(_) => State::Ended(recorded_exit(&self.directory).unwrap_or(Exit::Lost)),
            None => State::NotStarted,
        }
    }

    /// Creates the job's directory and files afresh, for a job that has not started.
    pub(crate) async fn create_files(&self, command: &CommandSpec) -> Result<()> {
        directories::remove(self.directory.clone()).await?;
        directories::create_private(&self.directory)?;
        let inputs = [
            (STDIN, command.stdin.as_str()),
            (INPUT_FILE, &command.input_file),
        ];
        for (name, content) in inputs
            .into_iter()
            .chain([STDOUT, STDERR, STARTED, EXIT].map(|name| (name, "")))
        {
            let file = self.file(name);
            fs::write(&file, content)
                .with_context(|| format!("cannot write {}", file.display()))?;
        }
        Ok(())
    }
}

/// Returns the status in a job's exit file, once it has been written completely.
pub fn recorded_exit(directory: &Path) -> Option<Exit> {
    let mut text = String::new();
    fs::File::open(directory.join(EXIT))
        .ok()?
        .take(32)
        .read_to_string(&mut text)
        .ok()?;
    text.strip_suffix('\n')?.parse().ok().map(Exit::Status)
}

/// Splits a value for `PATH` at each `$PATH`, which stands for the one that the job would inherit.
pub(crate) fn around_inherited_path(value: &str) -> impl Iterator<Item = &str> {
    value.split("${PATH}").flat_map(|part| part.split("$PATH"))
}
