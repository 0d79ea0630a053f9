//! Finds the files that Git passes through a filter program.
//!
//! Git LFS is the only filter that is ever run here, because the work could choose any other.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use zeroshot_error::Result;
use zeroshot_protocol::ids::ObjectId;

use crate::changed_files::changed_files;
use crate::command::Git;
use crate::lists::{as_path, nul_terminated_paths};
use crate::repository::EMPTY_TREE;
use crate::{Repository, lfs};

pub(crate) struct FilteredFile {
    pub path: PathBuf,
    pub blob: String,
    pub filter: String,
}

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
        let mut files = self.filtered_files(tree, since).await?;
        files.retain(|file| match file.filter.as_str() {
            lfs::FILTER => !lfs::is_installed(),
            _ => self.user_settings.is_some(),
        });
        Ok(files.into_iter().map(|file| file.path).collect())
    }

    /// Returns true if a `.gitattributes` file in `tree` contains `text`.
    pub(crate) async fn has_attribute(&self, tree: &ObjectId, text: &str) -> Result<bool> {
        let files = ":(glob)**/.gitattributes";
        let search = ["grep", "-l", "-F", text, tree.as_str(), "--", files];
        let git = Git::new(&self.directory).allow_exit_one();
        Ok(!git.run(&search).await?.is_empty())
    }

    pub(crate) async fn filtered_files(
        &self,
        tree: &ObjectId,
        since: Option<&ObjectId>,
    ) -> Result<Vec<FilteredFile>> {
        if !self.has_attribute(tree, "filter=").await? {
            return Ok(Vec::new());
        }
        let since = since.cloned().unwrap_or(ObjectId::known(EMPTY_TREE));
        // A file that is only moved is still stored correctly.
        let files = changed_files(Git::new(&self.directory), &since, tree, &["-M100%"]).await?;
        let paths = nul_terminated_paths(files.iter().map(|file| &file.path));
        let scratch = self.scratch_repository()?;
        let git =
            || Git::new(scratch.path()).work_tree(scratch.path(), &scratch.path().join("index"));
        git().run(&["read-tree", tree.as_str()]).await?;
        let answers = git()
            .input(paths)
            .run(&["check-attr", "--cached", "--stdin", "-z", "filter"])
            .await?;
        let filters: HashMap<_, _> = attribute_values(&answers).collect();
        // Git filters neither links nor submodules.
        let files = files
            .into_iter()
            .filter(|file| file.mode.starts_with("100"));
        let files = files.filter_map(|file| {
            Some(FilteredFile {
                filter: String::from_utf8_lossy(filters.get(file.path.as_path())?).into(),
                path: file.path,
                blob: file.id,
            })
        });
        Ok(files.collect())
    }
}

/// Returns each path for which `git check-attr -z` has found a value, with that value.
pub(crate) fn attribute_values(output: &[u8]) -> impl Iterator<Item = (&Path, &[u8])> {
    let mut fields = output.split(|byte| *byte == 0);
    let answers = std::iter::from_fn(move || Some((as_path(fields.next()?), fields.nth(1)?)));
    answers.filter(|(_, value)| !matches!(*value, b"unspecified" | b"unset"))
}
