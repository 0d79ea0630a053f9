//! A job is one process in a sandbox, with a private folder: input in, raw output out.
//!
//! The process writes to files and not to pipes that the server holds, so it outlives the server.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Context;
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::plan::Size;

use zeroshot_host::folders;

pub const STDIN: &str = "stdin";
pub const STDOUT: &str = "stdout";
pub const STDERR: &str = "stderr";
/// A further input, for a program that wants one in a file.
pub const ATTACHMENT: &str = "attachment";
/// Empty until the sandbox launches the process, which it does only while this is empty.
pub const STARTED: &str = "started";
/// Empty until the sandbox writes an exit status to it.
pub const EXIT: &str = "exit";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Setup,
    /// What it starts stays up until the run ends.
    Startup,
    Node,
}

impl Role {
    /// A hook's job is named after it. That of a verifier's own `startup` ends with the name.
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
    /// Unique in its run.
    pub name: String,
    pub role: Role,
    pub folder: PathBuf,
    pub workspace: PathBuf,
    pub home: PathBuf,
    pub tools: PathBuf,
    /// The Git object stores that the workspace borrows from.
    pub objects: Vec<PathBuf>,
    pub image: Option<String>,
    pub size: Size,
    pub run_has_startup: bool,
    /// The `startup` job whose network it shares.
    pub services: Option<String>,
}

/// What a job runs. The sandbox adds `HOME`, `PATH` and `ZEROSHOT_TOOLS`.
#[derive(Debug, Default)]
pub struct CommandSpec {
    pub command: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub stdin: String,
    pub attachment: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    NotStarted,
    Running,
    Ended(Exit),
}

/// How a job's process ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    /// As a shell gives it: 127 for a missing program, 128 plus the number of a fatal signal.
    Status(i64),
    OutOfMemory,
    /// It was started, and has neither a process nor a status, as after a reboot.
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
        self.folder.join(name)
    }

    /// When one of its files was last written, if anything was.
    pub fn written_at(&self, name: &str) -> Option<SystemTime> {
        self.file(name)
            .metadata()
            .ok()
            .filter(|metadata| metadata.len() > 0)?
            .modified()
            .ok()
    }

    /// How it stands when it has no process.
    pub fn state_at_rest(&self) -> State {
        match self.written_at(STARTED) {
            Some(_) => State::Ended(recorded_exit(&self.folder).unwrap_or(Exit::Lost)),
            None => State::NotStarted,
        }
    }

    /// Makes the folder afresh, for a job that has not started.
    pub async fn create_files(&self, launch: &CommandSpec) -> anyhow::Result<()> {
        folders::remove(self.folder.clone()).await?;
        folders::create_private(&self.folder)?;
        let inputs = [
            (STDIN, launch.stdin.as_str()),
            (ATTACHMENT, &launch.attachment),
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

/// The status in a job's exit file, once it is there whole.
pub fn recorded_exit(folder: &Path) -> Option<Exit> {
    let mut text = String::new();
    fs::File::open(folder.join(EXIT))
        .ok()?
        .take(32)
        .read_to_string(&mut text)
        .ok()?;
    text.strip_suffix('\n')?.parse().ok().map(Exit::Status)
}
