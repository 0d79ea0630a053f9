//! Finds the files that Git passes through a filter program.
//!
//! Git LFS is the only filter that is ever run here, because the work could choose any other.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use zeroshot_error::Result;
use zeroshot_protocol::ids::ObjectId;

use crate::changed_files::{ChangedFile, changed_files};
use crate::command::Git;
use crate::lists::{as_path, nul_terminated_paths};
use crate::repository::EMPTY_TREE;
use crate::{Repository, lfs};

impl Repository {
    /// Lists the files of `tree` that `git add` would pass through a filter that cannot run here. A
    /// run sees them as Git stores them. On a target only LFS counts, as in a fresh clone.
    ///
    /// With `since`, only the files that were written after that tree are listed.
    pub async fn unconvertible_files(
        &self,
        tree: &ObjectId,
        since: Option<&ObjectId>,
    ) -> Result<Vec<PathBuf>> {
        if !self.has_attribute(tree, "filter=").await? {
            return Ok(Vec::new());
        }
        let since = since.cloned().unwrap_or(ObjectId::known(EMPTY_TREE));
        let files = self.written_files(tree, &since).await?;
        let mut paths = Vec::from_iter(files.into_iter().map(|file| file.path));
        let filters = self.filters(tree, &paths).await?;
        paths.retain(|path| match filters.get(path).map(String::as_str) {
            None => false,
            Some(lfs::FILTER) => !lfs::is_installed(),
            Some(_) => self.user_settings.is_some(),
        });
        Ok(paths)
    }

    /// Returns true if a `.gitattributes` file in `tree` contains `text`.
    pub(crate) async fn has_attribute(&self, tree: &ObjectId, text: &str) -> Result<bool> {
        let files = ":(glob)**/.gitattributes";
        let search = ["grep", "-l", "-F", text, tree.as_str(), "--", files];
        let git = Git::new(&self.directory).allow_exit_one();
        Ok(!git.run(&search).await?.is_empty())
    }

    /// Lists the regular files that were written between two trees. A file that was only moved is
    /// left out, because it is still stored correctly.
    pub(crate) async fn written_files(
        &self,
        tree: &ObjectId,
        since: &ObjectId,
    ) -> Result<Vec<ChangedFile>> {
        let mut files = changed_files(Git::new(&self.directory), since, tree, &["-M100%"]).await?;
        files.retain(|file| file.mode.starts_with("100"));
        Ok(files)
    }

    /// Returns the filter that the `.gitattributes` files of `tree` give each path, if any.
    pub(crate) async fn filters(
        &self,
        tree: &ObjectId,
        paths: impl IntoIterator<Item: AsRef<Path>>,
    ) -> Result<HashMap<PathBuf, String>> {
        let paths = nul_terminated_paths(paths);
        let scratch = self.scratch_repository()?;
        let git =
            || Git::new(scratch.path()).work_tree(scratch.path(), &scratch.path().join("index"));
        git().run(&["read-tree", tree.as_str()]).await?;
        let check = ["check-attr", "--cached", "--stdin", "-z", "filter"];
        let answers = git().input(paths).run(&check).await?;
        let filters = attribute_values(&answers);
        Ok(filters
            .map(|(path, filter)| (path.into(), String::from_utf8_lossy(filter).into()))
            .collect())
    }
}

/// Returns each path for which `git check-attr -z` has found a value, with that value.
pub(crate) fn attribute_values(output: &[u8]) -> impl Iterator<Item = (&Path, &[u8])> {
    let mut fields = output.split(|byte| *byte == 0);
    let answers = std::iter::from_fn(move || Some((as_path(fields.next()?), fields.nth(1)?)));
    answers.filter(|(_, value)| !matches!(*value, b"unspecified" | b"unset"))
}
