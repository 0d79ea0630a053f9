//! Finds what a step has done to submodules.
//!
//! A tree holds only a submodule's commit, so an edit inside one can never be delivered.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use zeroshot_error::{Result, ensure};
use zeroshot_protocol::ids::ObjectId;

use super::{Gitlink, declarations, submodule_index};
use crate::Repository;
use crate::command::Git;
use crate::conversions::StoredFile;
use crate::inspect::LIST_EDITS;
use crate::layout::{NO_SUBMODULES, is_empty_directory, is_real_directory};
use crate::lists::{as_path, items, paths, split_once};
use crate::quarantine::Quarantine;

const MAX_GITMODULES_BYTES: u64 = 16 << 20;

impl Repository {
    /// Lists the files in submodules that differ from the commits that `index` records. A submodule
    /// is listed as a whole if its commit is not marked as fetched, unless it is as the base has it
    /// and empty.
    pub async fn submodule_edits(&self, directory: &Path, index: &Path) -> Result<Vec<PathBuf>> {
        let mut edits = Vec::new();
        for gitlink in self.gitlinks(directory, index).await? {
            let Gitlink { path, commit } = &gitlink;
            if !is_real_directory(directory, path) {
                continue;
            }
            let submodule = self.submodule(path);
            let files = directory.join(path);
            let index = submodule_index(index, path)?;
            let is_unfilled = is_empty_directory(&files) && !index.exists();
            if !submodule.is_fetched(commit) {
                let is_unchanged = is_unfilled && self.is_in_base(&gitlink).await?;
                edits.extend((!is_unchanged).then(|| path.clone()));
            } else if !is_unfilled {
                match Box::pin(submodule.edits_since(commit, &files, &index)).await {
                    Ok(inner) => edits.extend(inner.iter().map(|file| path.join(file))),
                    Err(error) if error.is_disk_full() => return Err(error),
                    Err(_) => edits.push(path.clone()),
                }
            }
        }
        Ok(edits)
    }

    /// Lists the files of a submodule that differ from `commit`, recursively.
    async fn edits_since(
        &self,
        commit: &ObjectId,
        files: &Path,
        index: &Path,
    ) -> Result<Vec<PathBuf>> {
        // A Git that was killed may have left its lock.
        let _ = fs::remove_file(index.with_extension("lock"));
        let _ = fs::remove_file(index.with_extension(NO_SUBMODULES));
        let git = || Git::new(&self.directory).work_tree(files, index);
        git()
            .run(&["read-tree", "--reset", commit.as_str()])
            .await?;
        // This saves the files' times, so that the next snapshot need not read them again.
        let refresh = ["update-index", "-q", "--ignore-submodules", "--refresh"];
        git().allow_exit_one().run(&refresh).await?;
        let (listing, warnings) = git().run_with_warnings(&LIST_EDITS).await?;
        ensure!(!warnings.contains("Permission denied"), "{warnings}");
        let mut edits = Vec::from_iter(paths(&listing).map(Path::to_owned));
        if !edits.is_empty() {
            let stored = git().run(&["ls-files", "-z", "--stage"]).await?;
            let untouched = self
                .untouched_files(files, stored_ids(&stored, &edits))
                .await?;
            edits.retain(|path| !untouched.contains(path));
        }
        edits.extend(self.submodule_edits(files, index).await?);
        Ok(edits)
    }

    async fn is_in_base(&self, gitlink: &Gitlink) -> Result<bool> {
        // A nested submodule's commit is fixed by the commit of the submodule that has it.
        if self.is_submodule {
            return Ok(true);
        }
        let entry = format!("{}:{}", self.base(), gitlink.path.display());
        let git = Git::new(&self.directory).allow_exit_one();
        let recorded = git
            .run(&["rev-parse", "--quiet", "--verify", &entry])
            .await?;
        Ok(recorded.trim_ascii_end() == gitlink.commit.as_str().as_bytes())
    }
}

impl Quarantine<'_> {
    /// Returns the submodules that were taken out of `.gitmodules` and replaced by ordinary files.
    pub async fn vendored_submodules(&self) -> Result<Vec<PathBuf>> {
        let gitlinks = self.repository.gitlinks(self.directory, self.index).await?;
        let mut paths = Vec::from_iter(gitlinks.into_iter().map(|gitlink| gitlink.path));
        paths.retain(|path| {
            let files = self.directory.join(path);
            !files.join(".git").exists() && !is_empty_directory(&files)
        });
        if !paths.is_empty() {
            // A `.gitmodules` that Git cannot parse takes no submodule out.
            let declared = self.declared_paths().await;
            paths.retain(|path| declared.as_ref().is_ok_and(|all| !all.contains(path)));
        }
        Ok(paths)
    }

    /// Takes those that `.gitmodules` names out of a list of new nested repositories.
    pub async fn take_new_submodules(&self, repositories: &mut Vec<PathBuf>) -> Vec<PathBuf> {
        if repositories.is_empty() {
            return Vec::new();
        }
        let declared = self.declared_paths().await.unwrap_or_default();
        let submodules = repositories.extract_if(.., |path| declared.contains(path));
        // Git would ignore a path with the trailing slash that these have.
        let submodules = Vec::from_iter(submodules.map(|path| path.iter().collect()));
        if !submodules.is_empty() {
            let _ = fs::remove_file(self.index.with_extension(NO_SUBMODULES));
        }
        submodules
    }

    /// Returns the paths that the directory's `.gitmodules` names.
    async fn declared_paths(&self) -> Result<HashSet<PathBuf>> {
        let file = self.directory.join(".gitmodules");
        let Some(metadata) = file.symlink_metadata().ok().filter(|found| found.is_file()) else {
            return Ok(HashSet::new());
        };
        ensure!(
            metadata.len() <= MAX_GITMODULES_BYTES,
            ".gitmodules is too large"
        );
        let entries = self.repository.parse_config(tokio::fs::read(file).await?);
        Ok(declarations(entries.await?).into_keys().collect())
    }
}

/// Returns the id that the output of `ls-files --stage` has for each of the `wanted` paths.
fn stored_ids<'a>(listing: &'a [u8], wanted: &[PathBuf]) -> Vec<StoredFile<'a>> {
    let wanted: HashSet<_> = wanted.iter().map(PathBuf::as_path).collect();
    let entries = items(listing).filter_map(|entry| {
        let (fields, path) = split_once(entry, b'\t')?;
        let id = str::from_utf8(fields).ok()?.split(' ').nth(1)?;
        let path = as_path(path);
        Some(StoredFile { path, id })
    });
    entries.filter(|file| wanted.contains(file.path)).collect()
}
