//! Runs commands in copies of the user's own checkout, for `zeroshot gate`. They run as the user,
//! with no sandbox.

use std::fs::File;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use ignore::gitignore::Gitignore;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio_util::sync::CancellationToken;
use zeroshot_error::{Context, Result, bail};
use zeroshot_git::{Refs, Repository};
use zeroshot_host::directories;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::source::{self, Branch, Source};

use crate::copies::{Copies, CopySource};

const COPY_NAME: &str = "copy";

/// The user's checkout, and a snapshot of the files to check.
pub struct Checkout {
    pub repository: Repository,
    pub tree: ObjectId,
    /// A directory for the gates' own use.
    pub scratch: PathBuf,
    directory: PathBuf,
    index: PathBuf,
    copies: Copies,
}

pub struct CopyCommand<'a> {
    pub arguments: Vec<String>,
    pub variables: Vec<(String, String)>,
    pub has_ignored_files: bool,
    /// See `CopySource::protected`.
    pub protected: Option<&'a Gitignore>,
    pub time_limit: Option<Duration>,
}

/// The files stay until the next command is run.
pub struct CommandOutput {
    /// The status as a shell gives it, or `None` if the command was stopped at its time limit.
    pub status: Option<i64>,
    pub stdout_file: PathBuf,
    pub stderr_file: PathBuf,
    /// The path at which the command saw the copy.
    pub directory: PathBuf,
}

/// Kills a command's process group when it is dropped, so that nothing outlasts the copy.
struct ProcessGroup(Option<Pid>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

impl Checkout {
    /// `scratch/objects` must give access to the Git objects of `base` and `tree`, and `index` must
    /// list `tree`.
    pub fn new(
        directory: PathBuf,
        scratch: PathBuf,
        index: PathBuf,
        base: ObjectId,
        tree: ObjectId,
    ) -> Result<Self> {
        let source = Source {
            repository: source::Repository::known("/"),
            branch: Branch::known("main"),
            revision: base,
            change: None,
            remote: None,
        };
        let source = Some((source, scratch.clone()));
        let repository = Repository::new(scratch.join("repository"), source);
        repository.create(&Refs::default())?;
        Ok(Self {
            copies: Copies::new(scratch.join("copies"), None),
            repository,
            tree,
            scratch,
            directory,
            index,
        })
    }

    /// Runs a command at the root of a fresh copy of `tree`.
    pub async fn run_in_copy(
        &self,
        tree: &ObjectId,
        command: CopyCommand<'_>,
    ) -> Result<CommandOutput> {
        self.create_copy(tree, &command).await?;
        let mut output = CommandOutput {
            status: None,
            stdout_file: self.scratch.join("stdout"),
            stderr_file: self.scratch.join("stderr"),
            directory: self.copies.files(COPY_NAME),
        };
        let program = &command.arguments[0];
        let mut process = tokio::process::Command::new(program);
        process
            .args(&command.arguments[1..])
            .current_dir(&output.directory)
            .envs(command.variables)
            .stdin(Stdio::null())
            .stdout(File::create(&output.stdout_file)?)
            .stderr(File::create(&output.stderr_file)?)
            .process_group(0);
        // In a Git hook, these variables would point the command at the user's own repository.
        for name in ["GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE"] {
            process.env_remove(name);
        }
        let child = process.spawn();
        let mut child = child.with_context(|| format!("cannot run `{program}`"))?;
        let group = ProcessGroup(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
        let time_limit = command.time_limit.unwrap_or(Duration::MAX);
        if let Ok(status) = tokio::time::timeout(time_limit, child.wait()).await {
            let status = status?;
            let of_signal = status.signal().map(|signal| 128 + signal);
            output.status = Some(status.code().or(of_signal).unwrap_or(1).into());
        }
        drop(group);
        if let Some(leftover) = self.copies.retire(COPY_NAME) {
            directories::remove(leftover).await?;
        }
        Ok(output)
    }

    async fn create_copy(&self, tree: &ObjectId, command: &CopyCommand<'_>) -> Result<()> {
        let source = command.has_ignored_files.then(|| CopySource {
            protected: command.protected,
            ..CopySource::new(&self.directory, &self.index)
        });
        let never_cancelled = CancellationToken::new();
        let too_large = self
            .copies
            .create(COPY_NAME, &self.repository, tree, source, &never_cancelled)
            .await?;
        if let Some(largest) = too_large.last() {
            bail!(
                "the ignored path `{}` is too large to copy; pass `--clean` to run without \
                 ignored files",
                largest.display()
            );
        }
        Ok(())
    }
}
