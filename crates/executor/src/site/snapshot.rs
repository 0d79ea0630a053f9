//! Records the workspace after each step, and rejects a step whose work cannot be kept whole.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use cap_std::ambient_authority;
use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use rustix::fs::OFlags;
use tokio::sync::MutexGuard;
use tokio::time::{sleep, timeout};
use walkdir::WalkDir;
use zeroshot_ledger::{Abort, Outcome, Report, Snapshot};
use zeroshot_protocol::ending::NodeError;
use zeroshot_protocol::ids::{ExecutionId, ObjectId};

use super::{RunExecutor, listed, listed_paths};
use crate::halt::Halt;
use zeroshot_git::{Capture, LocalCheckout, SnapshotRequest, SubmoduleReport};

/// A stop or a limit waits for the last snapshot just as long, or the step's edits would be lost.
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(600);
/// Git gives up on a file that another process changes while it is being read.
const MAX_SNAPSHOT_TRIES: u32 = 20;
const RETRY_DELAY: Duration = Duration::from_millis(25);
/// After this time, the workspace is searched for pipes that Git may be waiting on.
const SLOW_SNAPSHOT: Duration = Duration::from_secs(2);
const GIT_FILES: [&str; 4] = [".git", ".gitignore", ".gitattributes", ".gitmodules"];
/// Lists what Git could not read before the first step, for which no step is to blame.
const UNREADABLE_AT_START: &str = "private/unreadable";

impl RunExecutor {
    /// Adds the workspace to a step's report. No other snapshot is taken while the guard is held.
    /// With it comes the tree from before.
    pub(super) async fn add_snapshot(
        &self,
        execution: ExecutionId,
        report: &mut Report,
    ) -> (MutexGuard<'_, Option<ObjectId>>, Option<ObjectId>) {
        let mut latest = self.latest.lock().await;
        let before = latest.clone();
        let author = self.finish_writing(execution);
        let saved = self.patiently(|| async {
            let earlier = before.as_ref().context("the run has no workspace")?;
            let capture = self.capture_workspace(earlier).await?;
            Ok((self.save(&execution.to_string(), &capture).await?, capture))
        });
        let (snapshot, capture) = match saved.await {
            Ok(saved) => saved,
            // Going on would let a reviewer approve an older tree than the one that was written.
            Err(halt) => {
                let warning = format!("The edits of {execution} are not kept: {:#}", halt.cause);
                self.feed.warn(warning).await;
                self.feed.abort(halt).await;
                return (latest, before);
            }
        };
        *latest = Some(report.snapshot.insert(snapshot).tree.clone());
        let inspect = async || {
            let submodules = self.inspect_submodules().await?;
            let omissions = self.omissions(&capture, &submodules.edits).await;
            let withheld = self.note_ignored_files(author, submodules.ignored).await?;
            self.log_ignored_files(execution, &withheld, &capture.exposed)
                .await;
            Ok(omissions)
        };
        let workspace = self.workspace();
        match self
            .patiently(|| async { Ok(with_timeout(&workspace, inspect()).await?) })
            .await
        {
            Ok(omissions) => {
                self.reject_incomplete(&omissions, execution, &mut report.outcome)
                    .await
            }
            Err(halt) => self.feed.abort(halt).await,
        }
        (latest, before)
    }

    /// Records what the source's `change` and the `startup` hook have made of the base.
    pub(super) async fn first_snapshot(&self) -> Result<Snapshot, Halt> {
        let base = self.repository.tree_of(&self.repository.base()).await?;
        let capture = self.capture_workspace(&base).await?;
        if !capture.leaks.is_empty() {
            return Err(Halt::because(Abort::EnvironmentSetupFailed)(anyhow!(
                "the `startup` hook put a secret into the work: {}. Have Git ignore the file, or \
                 write it outside the workspace",
                listed(&capture.leaks)
            )));
        }
        self.note_unreadable_at_start(&capture).await?;
        Ok(self.save("start", &capture).await?)
    }

    pub(super) async fn note_unreadable_at_start(&self, capture: &Capture) -> anyhow::Result<()> {
        if capture.unreadable.is_empty() {
            return Ok(());
        }
        let names = listed(&capture.unreadable);
        self.feed
            .warn(format!(
                "The run goes on without what Git cannot read: {names}"
            ))
            .await;
        let lines = Vec::from_iter(capture.unreadable.iter().cloned()).join("\n");
        Ok(fs::write(self.folder.join(UNREADABLE_AT_START), lines)?)
    }

    pub(super) async fn capture_workspace(&self, earlier: &ObjectId) -> anyhow::Result<Capture> {
        self.capture(&self.workspace(), &self.index(), earlier)
            .await
    }

    pub(super) async fn capture(
        &self,
        folder: &Path,
        index: &Path,
        earlier: &ObjectId,
    ) -> anyhow::Result<Capture> {
        let deliver_ignored = self.deliver_ignored();
        let request = SnapshotRequest {
            folder,
            index,
            earlier,
            scanner: &self.scanner,
            deliver_ignored,
        };
        let with_retries = async {
            for _ in 1..MAX_SNAPSHOT_TRIES {
                match self.repository.snapshot(&request).await {
                    Err(error) if !zeroshot_host::disk::is_out_of_space(&error) => {
                        sleep(RETRY_DELAY).await
                    }
                    captured => return captured,
                }
            }
            self.repository.snapshot(&request).await
        };
        with_timeout(folder, with_retries)
            .await
            .context("cannot record the workspace")
    }

    /// Makes a capture a checkpoint, from which any server can rebuild the workspace.
    pub(super) async fn save(&self, name: &str, capture: &Capture) -> anyhow::Result<Snapshot> {
        self.repository.keep(name, &capture.tree)?;
        if let Some(pack) = &capture.pack {
            self.store_pack(pack, &self.repository.pack_file(pack))
                .await?;
        }
        Ok(Snapshot {
            tree: capture.tree.clone(),
            pack: capture.pack.clone(),
            base: None,
        })
    }

    pub(super) async fn inspect_submodules(&self) -> anyhow::Result<SubmoduleReport> {
        let project = self.local_folder().map(LocalCheckout::project);
        self.repository
            .inspect_submodules(&self.workspace(), &self.index(), project)
            .await
    }

    /// Describes each part of a step's work that the capture lacks, and what to do about it.
    async fn omissions(&self, capture: &Capture, submodule_edits: &[PathBuf]) -> Vec<String> {
        let mut omissions = Vec::new();
        if !capture.leaks.is_empty() {
            omissions.push(format!(
                "a file with a secret is not kept, and {}. Take the secret out, and read it from \
                 the environment; a value that is no secret belongs in the run's `variables`",
                listed(&capture.leaks)
            ));
        }
        let at_start =
            fs::read_to_string(self.folder.join(UNREADABLE_AT_START)).unwrap_or_default();
        let at_start: HashSet<_> = at_start.lines().collect();
        let unreadable: Vec<_> = capture
            .unreadable
            .iter()
            .filter(|line| !at_start.contains(line.as_str()))
            .collect();
        if !unreadable.is_empty() {
            omissions.push(format!(
                "what Git cannot read is not kept ({}). Make it readable, delete it, or have Git \
                 ignore it",
                listed(unreadable)
            ));
        }
        if !submodule_edits.is_empty() {
            let edits = listed_paths(submodule_edits);
            if self
                .users_folder()
                .is_some_and(|folder| folder.original.is_none())
            {
                // They stay in the user's own folder, and may well be the user's.
                let warning = format!("`zeroshot diff` lacks the edits in submodules: {edits}");
                self.feed.warn(warning).await;
            } else {
                omissions.push(format!(
                    "edits inside a submodule cannot be kept or delivered ({edits}). Undo them; \
                     such a change must be made in the submodule's own repository"
                ));
            }
        }
        omissions
    }

    /// An answer does not stand while a part of the work is left out. An agent is asked to mend it.
    async fn reject_incomplete(
        &self,
        omissions: &[String],
        execution: ExecutionId,
        outcome: &mut Outcome,
    ) {
        if omissions.is_empty() {
            return;
        }
        let fault = omissions.join(". Also, ");
        match outcome {
            Outcome::Answered(_) => *outcome = Outcome::failed(NodeError::Malformed, fault),
            _ => {
                self.feed
                    .remark(execution, format!("Note that {fault}."))
                    .await
            }
        }
    }
}

/// Runs Git commands that read `folder`. They would wait for ever on a pipe named `.gitignore`.
async fn with_timeout<T>(
    folder: &Path,
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    let mut work = std::pin::pin!(work);
    if let Ok(done) = timeout(SLOW_SNAPSHOT, &mut work).await {
        return done;
    }
    let folder = folder.to_owned();
    tokio::task::spawn_blocking(move || remove_blocking_pipes(&folder));
    match timeout(SNAPSHOT_TIMEOUT, work).await {
        Ok(done) => done,
        Err(_) => bail!("Git took more than ten minutes"),
    }
}

/// Removes the pipes that stand in for Git's own files, and wakes whoever waits to read one.
fn remove_blocking_pipes(folder: &Path) -> std::io::Result<()> {
    // A service may be changing the folder, so no link is followed out of it.
    let root = Dir::open_ambient_dir(folder, ambient_authority())?;
    let mut for_writing = OpenOptions::new();
    for_writing
        .write(true)
        .custom_flags(OFlags::NONBLOCK.bits().cast_signed());
    let entries = WalkDir::new(folder).into_iter().flatten();
    for pipe in entries.filter(|entry| entry.file_type().is_fifo()) {
        let path = pipe.path().strip_prefix(folder).unwrap_or(pipe.path());
        if path
            .iter()
            .any(|name| GIT_FILES.iter().any(|known| name == *known))
        {
            let _writer = root.open_with(path, &for_writing);
            root.remove_file(path)?;
        }
    }
    Ok(())
}
