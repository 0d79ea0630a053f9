//! Making, handing over and removing folders that agents work in.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use walkdir::WalkDir;

/// Runs file work that may take long off the async threads.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

pub fn create_private(folder: &Path) -> anyhow::Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    created.with_context(|| format!("cannot create {}", folder.display()))
}

/// Gives a folder that nothing runs in yet to `owner`, if that is not the server's own user.
pub async fn chown_recursive(folder: PathBuf, owner: Option<u32>) -> anyhow::Result<()> {
    let Some(owner) = owner else {
        return Ok(());
    };
    blocking(move || {
        for entry in WalkDir::new(&folder) {
            lchown(entry?.path(), Some(owner), Some(owner))?;
        }
        Ok(())
    })
    .await
}

/// Whether a file or folder was last changed more than `age` ago.
pub fn is_older(path: &Path, age: Duration) -> bool {
    let changed = path.metadata().and_then(|metadata| metadata.modified());
    changed.is_ok_and(|at| at.elapsed().is_ok_and(|elapsed| elapsed > age))
}

/// Removes a folder with all in it. It need not exist.
pub async fn remove(folder: PathBuf) -> anyhow::Result<()> {
    blocking(move || {
        let removed = match fs::remove_dir_all(&folder) {
            // Some tools, such as Go, make their caches read-only.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                make_writable(&folder).and_then(|()| fs::remove_dir_all(&folder))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        };
        removed.with_context(|| format!("cannot remove {}", folder.display()))
    })
    .await
}

fn make_writable(root: &Path) -> io::Result<()> {
    let mut pending = vec![root.to_owned()];
    while let Some(folder) = pending.pop() {
        fs::set_permissions(&folder, Permissions::from_mode(0o700))?;
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                pending.push(entry.path());
            }
        }
    }
    Ok(())
}
