//! The user's own working copy, in a local run.
//!
//! Its `.git` is only read, and a file is saved elsewhere before it is overwritten or removed.

use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use zeroshot_error::{Context, Result, ensure};
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::time::Timestamp;

use crate::command::Git;
use crate::layout::copy_index;
use crate::lists::nul_terminated_paths;
use crate::repository::EMPTY_TREE;
use crate::{FileSettings, Repository};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LocalCheckout {
    pub path: PathBuf,
    /// Its Git directory and its common Git directory, which has the objects. These are absent if
    /// it has no commit.
    pub git: Option<[PathBuf; 2]>,
    /// What the user's Git ignores, beside what `.gitignore` says.
    pub excludes: String,
    /// The user's `[core]` settings that say how files are stored.
    pub settings: String,
    /// The text of the user's `info/attributes`.
    #[serde(default)]
    pub attributes: String,
    /// The working copy of which this is a new worktree. It lends its ignored files and submodules.
    pub original: Option<PathBuf>,
    /// Another path to the working copy, through a symbolic link, that the user's tools may know it
    /// by.
    pub alias: Option<PathBuf>,
    /// Where the user's Python environments outside the working copy install packages.
    #[serde(default)]
    pub python_sites: Vec<PathBuf>,
    /// Whether the user's edits are to be reviewed and delivered as a part of the change.
    pub includes_uncommitted: bool,
}

impl LocalCheckout {
    pub fn file_settings(&self) -> FileSettings {
        FileSettings {
            core: self.settings.clone(),
            attributes: self.attributes.clone(),
        }
    }

    /// The working copy in which the user started the run.
    pub fn project(&self) -> &Path {
        self.original.as_ref().unwrap_or(&self.path)
    }
}

/// A change of the user's directory from one tree to another.
pub struct TreeTransition<'a> {
    pub from: &'a ObjectId,
    pub to: &'a ObjectId,
    /// A snapshot of the directory as it is now.
    pub current: &'a ObjectId,
    /// The files that the user has added, which are kept.
    pub users_files: HashSet<PathBuf>,
    /// Where to save each file that is overwritten or removed.
    pub save_in: &'a Path,
}

impl Repository {
    /// Copies the user's index and excludes, so that files their Git knows as unchanged are not
    /// read.
    pub fn copy_user_index(&self, directory: &LocalCheckout, index: &Path) -> std::io::Result<()> {
        fs::write(self.directory.join("info/exclude"), &directory.excludes)?;
        let Some([own, _]) = &directory.git else {
            return Ok(());
        };
        for entry in own.read_dir()?.flatten() {
            let name = entry.file_name();
            if name == "index" {
                copy_index(&entry.path(), index)?;
            } else if name.as_bytes().starts_with(b"sharedindex.") {
                fs::copy(entry.path(), self.directory.join(name))?;
            }
        }
        Ok(())
    }

    /// Makes Git trust the times in the index of a new worktree. It would otherwise read the files
    /// of the last second again, and take one that a filter has decrypted for an edit.
    pub async fn advance_index_mtime(&self, index: &Path) -> Result<()> {
        if !self
            .files_needing_filter(&self.base(), None)
            .await?
            .is_empty()
        {
            tokio::time::sleep(Duration::from_secs(1)).await;
            fs::File::open(index)?.set_modified(SystemTime::now())?;
        }
        Ok(())
    }

    /// Resets the copy of the user's index to `tree`, and keeps the cached times of unchanged
    /// files. An agent may have staged files in the user's index since the run began.
    pub async fn reset_index(&self, tree: &ObjectId, directory: &Path, index: &Path) -> Result<()> {
        let git = Git::new(&self.directory).work_tree(directory, index);
        git.run(&["read-tree", "--reset", tree.as_str()])
            .await
            .map(drop)
    }

    /// Commits the user's uncommitted work, to serve as the run's base. It is never pushed.
    pub async fn commit_uncommitted(&self, tree: &ObjectId) -> Result<ObjectId> {
        let parent = Some(self.base()).filter(|base| base.as_str() != EMPTY_TREE);
        self.write_commit(
            tree,
            parent.as_slice(),
            "Uncommitted work",
            Timestamp::now(),
        )
        .await
    }

    async fn write_files(
        &self,
        tree: &ObjectId,
        files: &HashSet<PathBuf>,
        directory: &Path,
    ) -> Result<()> {
        let scratch = tempfile::tempdir_in(&self.directory)?;
        let git = || Git::new(&self.directory).work_tree(directory, &scratch.path().join("index"));
        git().run(&["read-tree", tree.as_str()]).await?;
        git()
            .input(nul_terminated_paths(files))
            .run(&["checkout-index", "--force", "-z", "--stdin"])
            .await
            .map(drop)
    }

    /// Lists the files that differ between two trees. `kinds` has the letters of `--diff-filter`.
    pub async fn differences(
        &self,
        from: &ObjectId,
        to: &ObjectId,
        kinds: &str,
    ) -> Result<HashSet<PathBuf>> {
        let kinds = format!("--diff-filter={kinds}");
        let options = ["--ignore-submodules", &kinds];
        Ok(HashSet::from_iter(
            self.changed_paths(from, to, &options).await?,
        ))
    }

    /// Changes only the files in which the two trees differ. Returns those that it removed or
    /// overwrote, having saved a copy of each.
    pub async fn apply_transition(
        &self,
        directory: &Path,
        transition: TreeTransition<'_>,
    ) -> Result<Vec<PathBuf>> {
        let TreeTransition {
            from,
            to,
            current,
            users_files,
            save_in,
        } = transition;
        let mut changed = self.differences(from, to, "ADMT").await?;
        // The tree may have such a file as the filter stores it, such as encrypted.
        for path in self.files_needing_filter(to, Some(current)).await? {
            changed.remove(&path);
        }
        let mut gone = self.differences(current, to, "D").await?;
        let mut written = self.differences(current, to, "AMT").await?;
        gone.retain(|path| changed.contains(path) && !users_files.contains(path));
        written.retain(|path| changed.contains(path));
        let mut saved = Vec::new();
        for path in gone.iter().chain(&written) {
            let copy = save_in.join(path);
            let is_saved = save(&directory.join(path), &copy)
                .with_context(|| format!("cannot save a copy of {}", path.display()))?;
            saved.extend(is_saved.then(|| path.clone()));
        }
        for path in &gone {
            fs::remove_file(directory.join(path))
                .with_context(|| format!("cannot remove {}", path.display()))?;
            let mut parents = path
                .ancestors()
                .skip(1)
                .filter(|parent| !parent.as_os_str().is_empty());
            let _ = parents.try_for_each(|parent| fs::remove_dir(directory.join(parent)));
        }
        for path in &written {
            let is_directory = |path: &Path| {
                directory
                    .join(path)
                    .symlink_metadata()
                    .ok()
                    .map(|found| found.is_dir())
            };
            let is_blocked = is_directory(path) == Some(true)
                || path
                    .ancestors()
                    .skip(1)
                    .any(|parent| is_directory(parent) == Some(false));
            ensure!(
                !is_blocked,
                "cannot write {}, because one of your files or directories is in the way; move \
                 that, then resume the run",
                path.display()
            );
        }
        self.write_files(to, &written, directory).await?;
        for path in saved.iter().filter(|path| written.contains(*path)) {
            keep_private(&directory.join(path), &save_in.join(path))?;
        }
        Ok(saved)
    }
}

/// Keeps a rewritten file as private as it was, since Git makes every file readable by all.
fn keep_private(file: &Path, earlier: &Path) -> std::io::Result<()> {
    let current = file.symlink_metadata()?;
    let earlier = earlier.symlink_metadata()?;
    if !current.is_file() || !earlier.is_file() {
        return Ok(());
    }
    let mode = current.mode() & (earlier.mode() | 0o711);
    fs::set_permissions(file, fs::Permissions::from_mode(mode))
}

/// Copies a file or a link durably. Returns false if there is no such file.
fn save(file: &Path, copy: &Path) -> std::io::Result<bool> {
    let kind = match file.symlink_metadata() {
        Ok(found) if !found.is_dir() => found.file_type(),
        Err(error) if ![ErrorKind::NotFound, ErrorKind::NotADirectory].contains(&error.kind()) => {
            return Err(error);
        }
        _ => return Ok(false),
    };
    fs::create_dir_all(copy.parent().unwrap_or(copy))?;
    if kind.is_symlink() {
        std::os::unix::fs::symlink(file.read_link()?, copy)?;
    } else {
        fs::copy(file, copy)?;
        fs::File::open(copy)?.sync_all()?;
    }
    Ok(true)
}
