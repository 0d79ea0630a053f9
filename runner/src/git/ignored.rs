//! Copies a workspace's ignored files, such as installed dependencies, into a verifier's folder.
//!
//! Another process may be changing the workspace meanwhile, so every path is resolved beneath its
//! root, and no link is followed out of it.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use cap_std::ambient_authority;
use cap_std::fs::{Dir, MetadataExt, OpenOptions, OpenOptionsExt};
use rustix::fs::OFlags;
use tokio_util::sync::CancellationToken;

use super::Repository;
use super::command::{Git, items};
use crate::folders;

impl Repository {
    pub async fn copy_ignored(
        &self,
        workspace: &Path,
        index: &Path,
        copy: &Path,
        cancel: &CancellationToken,
    ) -> anyhow::Result<()> {
        let list = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"];
        let listing = Git::new(&self.folder).work_tree(workspace, index).run(&list);
        let listing = cancel.run_until_cancelled(listing).await.transpose()?.unwrap_or_default();
        let mut pending: Vec<PathBuf> = items(&listing)
            .map(|path| OsStr::from_bytes(path.strip_suffix(b"/").unwrap_or(path)).into())
            .collect();
        // Git lists both a folder and its files, when the files are ignored one by one.
        pending.dedup_by(|inner, outer| inner.starts_with(outer));
        let from = Dir::open_ambient_dir(workspace, ambient_authority())?;
        let to = Dir::open_ambient_dir(copy, ambient_authority())?;
        let cancel = cancel.clone();
        folders::blocking(move || {
            while !cancel.is_cancelled()
                && let Some(path) = pending.pop()
            {
                match copy_entry(&from, &to, &path, &mut pending) {
                    // It is gone or unreadable, or the judged tree has its own file there.
                    Err(error)
                        if matches!(
                            error.kind(),
                            ErrorKind::NotFound
                                | ErrorKind::PermissionDenied
                                | ErrorKind::AlreadyExists
                        ) => {}
                    copied => copied.with_context(|| format!("cannot copy {}", path.display()))?,
                }
            }
            Ok(())
        })
        .await
    }
}

fn copy_entry(from: &Dir, to: &Dir, path: &Path, pending: &mut Vec<PathBuf>) -> io::Result<()> {
    let metadata = from.symlink_metadata(path)?;
    if let Some(parent) = path.parent().filter(|parent| !to.is_dir(parent)) {
        to.create_dir_all(parent)?;
    }
    if metadata.is_dir() {
        to.create_dir_all(path)?;
        for entry in from.read_dir(path)? {
            pending.push(path.join(entry?.file_name()));
        }
    } else if metadata.is_symlink() {
        to.symlink_contents(from.read_link_contents(path)?, path)?;
    } else if metadata.is_file() {
        let mut source = open_regular(from, path)?;
        let mode = metadata.mode() & 0o777;
        let target =
            to.open_with(path, OpenOptions::new().write(true).create_new(true).mode(mode))?;
        let mut target = target.into_std();
        // The kernel makes this a reflink where the file system can.
        io::copy(&mut source, &mut target)?;
        target.set_modified(metadata.modified()?.into_std())?;
    }
    Ok(())
}

/// Opens it without blocking, in case it has just been replaced by a pipe.
pub(super) fn open_regular(root: &Dir, path: &Path) -> io::Result<std::fs::File> {
    let no_wait = OFlags::NONBLOCK.bits().cast_signed();
    let file =
        root.open_with(path, OpenOptions::new().read(true).custom_flags(no_wait))?.into_std();
    if file.metadata()?.is_file() { Ok(file) } else { Err(ErrorKind::NotFound.into()) }
}
