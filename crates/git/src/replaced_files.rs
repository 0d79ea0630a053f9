//! Finds the files in which the work has replaced other people's changes, because Git cannot merge
//! them by lines. Such a conflict has no markers, so nothing else shows how it was resolved.
//!
//! The answer follows from commits and trees alone, so it is the same after a restart or a resume.

use std::path::Path;

use zeroshot_error::Result;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::time::Timestamp;

use crate::Repository;
use crate::command::Git;
use crate::layout::copy_index;

/// Files whose version in `commit` the work does not keep.
pub struct ReplacedFiles {
    pub commit: ObjectId,
    pub paths: Vec<String>,
}

impl Repository {
    /// Returns the commit that the run started from, if a later one has been merged in since.
    pub fn earlier_base(&self) -> Option<&ObjectId> {
        let (source, _) = self.source.as_ref()?;
        Some(&source.revision).filter(|start| **start != self.base())
    }

    /// Finds the files that the base has changed since the run started, and `tree` replaces.
    pub async fn replaced_in_base(&self, tree: &ObjectId) -> Result<Option<ReplacedFiles>> {
        match self.earlier_base() {
            Some(start) => self.replaced(start, self.base(), tree).await,
            None => Ok(None),
        }
    }

    /// Finds the files that others have changed on the branch that ends at `head`, and `head`
    /// replaces. A commit is the run's own if its message has `own_text`.
    pub async fn replaced_on_branch(
        &self,
        head: &ObjectId,
        own_text: &str,
    ) -> Result<Option<ReplacedFiles>> {
        let list = [
            "rev-list",
            "--first-parent",
            "--invert-grep",
            "--fixed-strings",
            &format!("--grep={own_text}"),
            &format!("{}..{head}", self.base()),
        ];
        let listing = Git::new(&self.directory).run(&list).await?;
        let listing = String::from_utf8_lossy(&listing);
        let newest = listing.lines().next().and_then(|line| line.parse().ok());
        let Some((newest, oldest)) = newest.zip(listing.lines().last()) else {
            return Ok(None);
        };
        let parent = ["rev-parse", &format!("{oldest}^")];
        let since = Git::new(&self.directory).object_id(&parent).await?;
        let tree = self.tree_of(head).await?;
        self.replaced(&since, newest, &tree).await
    }

    /// Merges `tree` with `commit` as if both had started at `since`. A file that has both sides'
    /// lines merges or gets markers, so only the replaced ones remain.
    async fn replaced(
        &self,
        since: &ObjectId,
        commit: ObjectId,
        tree: &ObjectId,
    ) -> Result<Option<ReplacedFiles>> {
        let parents = std::slice::from_ref(since);
        let ours = self.write_commit(tree, parents, "", Timestamp(0)).await?;
        let paths = self.merge(&ours, &commit).await?.unmarked;
        Ok((!paths.is_empty()).then_some(ReplacedFiles { commit, paths }))
    }

    /// Returns the tree in a workspace's index, which is that of its latest snapshot.
    pub async fn tree_in_index(&self, index: &Path) -> Result<ObjectId> {
        // Git locks the index that it reads, and several reviewers may ask at once.
        let scratch = tempfile::tempdir_in(&self.directory)?;
        let copy = scratch.path().join("index");
        copy_index(index, &copy)?;
        let git = Git::new(&self.directory).work_tree(scratch.path(), &copy);
        git.object_id(&["write-tree"]).await
    }
}
