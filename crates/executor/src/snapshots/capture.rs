//! Records a directory as a Git tree, although other processes may be changing it.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use cap_std::ambient_authority;
use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use rustix::fs::OFlags;
use tokio::time::timeout;
use walkdir::WalkDir;
use zeroshot_error::{Context, Result, bail};
use zeroshot_git::{Capture, PathList, SnapshotRequest};
use zeroshot_ledger::Snapshot;
use zeroshot_protocol::ids::ObjectId;

use super::packs;
use crate::content::{lfs, submodules};
use crate::context::RunContext;

/// A stop or a limit waits this long for the last snapshot too, or the step's edits would be lost.
const TIMEOUT: Duration = Duration::from_secs(600);
/// Git gives up on a file that another process changes while it is being read.
const MAX_RETRIES: usize = 19;
const RETRY_DELAY: Duration = Duration::from_millis(25);
/// After this time, the workspace is searched for pipes that Git may be waiting on.
const PIPE_SEARCH_DELAY: Duration = Duration::from_secs(2);
const GIT_FILES: [&str; 4] = [".git", ".gitignore", ".gitattributes", ".gitmodules"];

/// Records the run's workspace. `earlier` is the tree of the snapshot before.
pub async fn capture_workspace(run: &RunContext, earlier: &ObjectId) -> Result<Capture> {
    capture(run, &run.workspace(), &run.paths.index(), earlier).await
}

pub async fn capture(
    run: &RunContext,
    directory: &Path,
    index: &Path,
    earlier: &ObjectId,
) -> Result<Capture> {
    let request = SnapshotRequest {
        directory,
        index,
        earlier,
        scanner: &run.scanner,
        deliver_ignored: run.deliver_ignored(),
    };
    let backoff = ConstantBuilder::new()
        .with_delay(RETRY_DELAY)
        .with_max_times(MAX_RETRIES);
    let with_retries = (|| run.repository.snapshot(&request))
        .retry(backoff)
        .when(|error| !error.is_disk_full());
    let capture = with_timeout(directory, with_retries)
        .await
        .context("cannot record the workspace")?;
    lfs::store(run, &capture.lfs_files).await?;
    Ok(capture)
}

/// Stores a capture as a checkpoint, from which any server can rebuild the workspace.
pub async fn save(run: &RunContext, name: &str, capture: &Capture) -> Result<Snapshot> {
    run.repository.set_checkpoint_ref(name, &capture.tree)?;
    if let Some(pack) = &capture.pack {
        packs::store_pack(run, pack, &run.repository.pack_file(pack)).await?;
    }
    Ok(Snapshot {
        tree: capture.tree.clone(),
        pack: capture.pack.clone(),
        base: None,
    })
}

/// Lists the edits inside submodules, which the workspace's snapshot `tree` cannot hold.
pub async fn submodule_edits(run: &RunContext, tree: &ObjectId) -> Result<Vec<PathBuf>> {
    let repository = &run.repository;
    let workspace = run.workspace();
    let index = run.paths.index();
    let mut edits = Vec::new();
    if repository.has_submodules(&workspace, &index).await? {
        submodules::fetch_for_work(run, tree).await?;
        edits = repository.submodule_edits(&workspace, &index).await?;
    }
    if repository.is_in_users_directory {
        PathList::SubmoduleEdits.write(&index, &edits)?;
    }
    Ok(edits)
}

/// Runs Git commands that read `directory`. They would wait for ever on a pipe named `.gitignore`.
pub async fn with_timeout<T>(directory: &Path, work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut work = std::pin::pin!(work);
    if let Ok(result) = timeout(PIPE_SEARCH_DELAY, &mut work).await {
        return result;
    }
    let directory = directory.to_owned();
    tokio::task::spawn_blocking(move || remove_blocking_pipes(&directory));
    match timeout(TIMEOUT, work).await {
        Ok(result) => result,
        Err(_) => {
            bail!("Git took more than ten minutes; add large generated directories to .gitignore")
        }
    }
}

/// Removes each named pipe that stands in place of one of Git's files, and unblocks its readers.
fn remove_blocking_pipes(directory: &Path) -> std::io::Result<()> {
    // A service may be changing the directory, so no link is followed out of it.
    let root = Dir::open_ambient_dir(directory, ambient_authority())?;
    let mut for_writing = OpenOptions::new();
    for_writing
        .write(true)
        .custom_flags(OFlags::NONBLOCK.bits().cast_signed());
    let entries = WalkDir::new(directory).into_iter().flatten();
    for pipe in entries.filter(|entry| entry.file_type().is_fifo()) {
        let path = pipe.path().strip_prefix(directory).unwrap_or(pipe.path());
        let is_git_file = |name| GIT_FILES.iter().any(|known| name == *known);
        if path.iter().any(is_git_file) {
            let _writer = root.open_with(path, &for_writing);
            root.remove_file(path)?;
        }
    }
    Ok(())
}
