//! Creates and removes the directories that jobs work in.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use walkdir::WalkDir;
use zeroshot_error::{Context, Result};

use crate::run_blocking;

/// Creates a directory, and its parents, that only its owner can enter.
pub fn create_private(directory: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(directory)
        .with_context(|| format!("cannot create {}", directory.display()))
}

/// Gives a directory in which nothing runs yet to `owner`. Without an owner, it does nothing.
pub async fn chown_recursive(directory: PathBuf, owner: Option<u32>) -> Result<()> {
    let Some(owner) = owner else {
        return Ok(());
    };
    run_blocking(move || {
        for entry in WalkDir::new(&directory) {
            let entry = entry.map_err(io::Error::from)?;
            lchown(entry.path(), Some(owner), Some(owner))?;
        }
        Ok(())
    })
    .await
}

/// Returns true if a file or directory was last changed more than `age` ago.
pub fn is_older_than(path: &Path, age: Duration) -> bool {
    let changed = path.metadata().and_then(|metadata| metadata.modified());
    changed.is_ok_and(|at| at.elapsed().is_ok_and(|elapsed| elapsed > age))
}

/// Returns how much space the directories take up. What cannot be read is left out.
pub async fn disk_usage(directories: Vec<PathBuf>) -> Result<u64> {
    /// Even an empty file uses an inode, of which a disk has a limited number.
    const MIN_FILE_BYTES: u64 = 512;
    run_blocking(move || {
        let mut linked = HashSet::new();
        let entries = directories.iter().flat_map(WalkDir::new).flatten();
        let files = entries.filter_map(|entry| entry.metadata().ok());
        let once_each = files.filter(|file| file.nlink() < 2 || linked.insert(file.ino()));
        Ok(once_each
            .map(|file| (file.blocks() * 512).max(MIN_FILE_BYTES))
            .sum())
    })
    .await
}

/// Removes a directory with everything in it. The directory need not exist.
pub async fn remove(directory: PathBuf) -> Result<()> {
    run_blocking(move || {
        let removed = match fs::remove_dir_all(&directory) {
            // Some tools, such as Go, make their caches read-only.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                make_writable(&directory).and_then(|()| fs::remove_dir_all(&directory))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        };
        removed.with_context(|| format!("cannot remove {}", directory.display()))
    })
    .await
}

fn make_writable(root: &Path) -> io::Result<()> {
    let mut pending = vec![root.to_owned()];
    while let Some(directory) = pending.pop() {
        fs::set_permissions(&directory, Permissions::from_mode(0o700))?;
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                pending.push(entry.path());
            }
        }
    }
    Ok(())
}
