//! Finds the files that Git passes through a filter program.
//!
//! Git LFS is the only filter that is ever run here, because the work could choose any other.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use zeroshot_error::Result;
use zeroshot_protocol::ids::ObjectId;

use crate::changed_files::{ChangedFile, changed_files};
use crate::command::Git;
use crate::repository::EMPTY_TREE;
use crate::{Repository, attributes, lfs};

impl Repository {
    /// Lists the files of `tree` that `git add` would pass through a filter that cannot run here. A
    /// run sees them as Git stores them. On a target only LFS counts, as in a fresh clone.
    ///
    /// With `since`, only the files that were written after that tree are listed.
    pub async fn files_needing_filter(
        &self,
        tree: &ObjectId,
        since: Option<&ObjectId>,
    ) -> Result<Vec<PathBuf>> {
        if !self.attributes_mention(tree, "filter=").await? {
            return Ok(Vec::new());
        }
        let since = since.cloned().unwrap_or(ObjectId::known(EMPTY_TREE));
        let mut filters = self.filters_of_written_files(tree, &since).await?;
        filters.retain(|_, filter| match filter.as_str() {
            lfs::FILTER => !lfs::is_installed(),
            _ => self.user_settings.is_some(),
        });
        Ok(filters.into_keys().collect())
    }

    /// Returns true if the attributes put one of the files of `tree` into Git LFS.
    pub async fn uses_lfs(&self, tree: &ObjectId) -> Result<bool> {
        if !self.attributes_mention(tree, "filter=lfs").await? {
            return Ok(false);
        }
        let nothing = ObjectId::known(EMPTY_TREE);
        let filters = self.filters_of_written_files(tree, &nothing).await?;
        Ok(filters.values().any(|filter| filter == lfs::FILTER))
    }

    async fn filters_of_written_files(
        &self,
        tree: &ObjectId,
        since: &ObjectId,
    ) -> Result<BTreeMap<PathBuf, String>> {
        let files = self.written_files(tree, since).await?;
        let paths = Vec::from_iter(files.into_iter().map(|file| file.path));
        self.filters(tree, paths).await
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

    /// Returns the filter of each path that has one in `tree`.
    pub(crate) async fn filters(
        &self,
        tree: &ObjectId,
        paths: impl IntoIterator<Item: AsRef<Path>>,
    ) -> Result<BTreeMap<PathBuf, String>> {
        let answers = self.check_attributes(tree, &["filter"], paths).await?;
        let filters = attributes::parse(&answers).map(|filter| {
            let name = String::from_utf8_lossy(filter.value);
            (filter.path.into(), name.into())
        });
        Ok(filters.collect())
    }
}
