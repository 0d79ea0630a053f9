//! A folder that is the user's. Its `.git` is only ever read, and nothing in it is lost.

use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::time::Timestamp;

use super::Repository;
use super::command::{Git, copy_index, paths, terminated_paths};
use super::repository::EMPTY_TREE;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LocalCheckout {
    pub path: PathBuf,
    /// Its own Git folder and the one with its objects, if it has a commit.
    pub git: Option<[PathBuf; 2]>,
    /// What the user's Git ignores, beside what `.gitignore` says.
    pub excludes: String,
    /// The lines of their `[core]` that say how files are stored.
    pub settings: String,
    /// The working copy of which this is a new worktree. It lends its ignored files and submodules.
    pub original: Option<PathBuf>,
    /// Another path to the working copy, through a symbolic link, that the user's tools may know it by.
    pub alias: Option<PathBuf>,
    /// Where the user's Python environments outside the working copy install packages.
    #[serde(default)]
    pub python_sites: Vec<PathBuf>,
    /// Whether the user's edits are to be reviewed and delivered as a part of the change.
    pub includes_uncommitted: bool,
}

impl LocalCheckout {
    /// The working copy in which the user started the run.
    pub fn project(&self) -> &Path {
        self.original.as_ref().unwrap_or(&self.path)
    }
}

/// How a folder is to go from one tree to another.
pub struct TreeTransition<'a> {
    pub from: &'a ObjectId,
    pub to: &'a ObjectId,
    /// The folder's own snapshot.
    pub now: &'a ObjectId,
    /// Files that the user has added, which stay.
    pub users: HashSet<PathBuf>,
    pub save_in: &'a Path,
}

impl Repository {
    /// Starts from a copy of the user's index, so a file that their Git calls unchanged is not read.
    pub fn adopt(&self, folder: &LocalCheckout, index: &Path) -> std::io::Result<()> {
        fs::write(self.folder.join("info/exclude"), &folder.excludes)?;
        let Some([own, _]) = &folder.git else {
            return Ok(());
        };
        for entry in own.read_dir()?.flatten() {
            let name = entry.file_name();
            if name == "index" {
                copy_index(&entry.path(), index)?;
            } else if name.as_bytes().starts_with(b"sharedindex.") {
                fs::copy(entry.path(), self.folder.join(name))?;
            }
        }
        Ok(())
    }

    /// Has Git trust the times in the index of a new worktree. It would otherwise read the files of
    /// the last second again, and take one that a filter has decrypted for an edit.
    pub async fn trust_new_worktree(&self, index: &Path) -> anyhow::Result<()> {
        if !self.filtered_files(&self.base(), None).await?.is_empty() {
            tokio::time::sleep(Duration::from_secs(1)).await;
            fs::File::open(index)?.set_modified(SystemTime::now())?;
        }
        Ok(())
    }

    /// Makes an adopted index hold `tree`, and keeps what it knows of the files that are the same.
    /// An agent may have staged files in the user's index since the run began.
    pub async fn reset_index(
        &self,
        tree: &ObjectId,
        folder: &Path,
        index: &Path,
    ) -> anyhow::Result<()> {
        let git = Git::new(&self.folder).work_tree(folder, index);
        git.run(&["read-tree", "--reset", tree.as_str()])
            .await
            .map(drop)
    }

    /// A commit that stands for where the user is, and is never pushed.
    pub async fn mark_start(&self, tree: &ObjectId) -> anyhow::Result<ObjectId> {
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
        folder: &Path,
    ) -> anyhow::Result<()> {
        let scratch = tempfile::tempdir_in(&self.folder)?;
        let git = || Git::new(&self.folder).work_tree(folder, &scratch.path().join("index"));
        git().run(&["read-tree", tree.as_str()]).await?;
        git()
            .input(terminated_paths(files))
            .run(&["checkout-index", "--force", "-z", "--stdin"])
            .await
            .map(drop)
    }

    /// The files that differ in one of these ways, in the letters of `--diff-filter`.
    pub async fn differences(
        &self,
        [from, to]: [&ObjectId; 2],
        kinds: &str,
    ) -> anyhow::Result<HashSet<PathBuf>> {
        let kinds = format!("--diff-filter={kinds}");
        let diff = [
            "diff-tree",
            "-r",
            "-z",
            "--name-only",
            "--ignore-submodules",
            &kinds,
            from.as_str(),
            to.as_str(),
        ];
        Ok(paths(&Git::new(&self.folder).run(&diff).await?)
            .map(Path::to_owned)
            .collect())
    }

    /// Changes only the files in which the two trees differ. Returns those that it removed or
    /// overwrote, having saved a copy of each.
    pub async fn take_folder(
        &self,
        folder: &Path,
        passage: TreeTransition<'_>,
    ) -> anyhow::Result<Vec<PathBuf>> {
        let TreeTransition {
            from,
            to,
            now,
            users,
            save_in,
        } = passage;
        let mut changed = self.differences([from, to], "ADMT").await?;
        // The tree may have such a file as the filter stores it: encrypted, or as a pointer.
        for filtered in self.filtered_files(to, Some(now)).await? {
            changed.remove(Path::new(&filtered.path));
        }
        let (mut gone, mut written) = (
            self.differences([now, to], "D").await?,
            self.differences([now, to], "AMT").await?,
        );
        gone.retain(|path| changed.contains(path) && !users.contains(path));
        written.retain(|path| changed.contains(path));
        let mut saved = Vec::new();
        for path in gone.iter().chain(&written) {
            let copy = save_in.join(path);
            let is_saved = save(&folder.join(path), &copy)
                .with_context(|| format!("cannot save a copy of {}", path.display()))?;
            saved.extend(is_saved.then(|| path.clone()));
        }
        for path in &gone {
            fs::remove_file(folder.join(path))
                .with_context(|| format!("cannot remove {}", path.display()))?;
            let mut parents = path
                .ancestors()
                .skip(1)
                .filter(|parent| !parent.as_os_str().is_empty());
            let _ = parents.try_for_each(|parent| fs::remove_dir(folder.join(parent)));
        }
        for path in &written {
            let is_folder = |path: &Path| {
                folder
                    .join(path)
                    .symlink_metadata()
                    .ok()
                    .map(|found| found.is_dir())
            };
            let is_blocked = is_folder(path) == Some(true)
                || path
                    .ancestors()
                    .skip(1)
                    .any(|parent| is_folder(parent) == Some(false));
            ensure!(
                !is_blocked,
                "something of yours is in the way of {}; move it, and resume",
                path.display()
            );
        }
        self.write_files(to, &written, folder).await?;
        for path in saved.iter().filter(|path| written.contains(*path)) {
            keep_private(&folder.join(path), &save_in.join(path))?;
        }
        Ok(saved)
    }
}

/// Git writes every file for all to read.
fn keep_private(file: &Path, earlier: &Path) -> std::io::Result<()> {
    let (now, earlier) = (file.symlink_metadata()?, earlier.symlink_metadata()?);
    match now.is_file() && earlier.is_file() {
        true => fs::set_permissions(
            file,
            fs::Permissions::from_mode(now.mode() & (earlier.mode() | 0o711)),
        ),
        false => Ok(()),
    }
}

/// Returns false if there is no such file.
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
