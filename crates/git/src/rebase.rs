//! Tells whether a commit carries an approved change to a later base, as a squash or a rebase does.

use std::path::Path;

use zeroshot_error::Result;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::time::Timestamp;

use crate::{Refs, Repository};

/// The difference between a commit and a tree.
pub struct TreeChange<'a> {
    pub base: &'a ObjectId,
    pub tree: &'a ObjectId,
}

/// Whether a commit makes the approved change.
#[derive(Debug, PartialEq)]
pub enum Comparison {
    Same,
    Different,
    /// The clone lacks the approved tree, and it cannot be worked out from the commit.
    Unknown,
}

/// Compares `candidate` with what merging `approved` into the candidate's base gives. `clone` is a
/// Git directory, which is only read.
pub async fn compare_changes(
    clone: &Path,
    approved: &TreeChange<'_>,
    candidate: &TreeChange<'_>,
) -> Result<Comparison> {
    let scratch = tempfile::tempdir()?;
    let repository = Repository::new(scratch.path().into(), None);
    repository.borrow(&[clone.join("objects")], &Refs::default(), None)?;
    // The delivered branch is usually deleted after a squash, so its tree is worked out again. That
    // alone would not notice a candidate that also reverts something of its base.
    if repository.tree_of(approved.tree).await.is_err() {
        let original = repository.apply(candidate, approved.base).await?;
        if original.as_ref() != Some(approved.tree) {
            // A merge cannot always be undone, as when the base has made one of the same edits.
            return Ok(Comparison::Unknown);
        }
    }
    let expected = repository.apply(approved, candidate.base).await?;
    Ok(if expected.as_ref() == Some(candidate.tree) {
        Comparison::Same
    } else {
        Comparison::Different
    })
}

impl Repository {
    /// Returns the tree that a change makes of the commit `onto`, or `None` if they conflict.
    async fn apply(&self, change: &TreeChange<'_>, onto: &ObjectId) -> Result<Option<ObjectId>> {
        // Two new children of the change's base have that as their merge base.
        let parents = [change.base.clone()];
        let onto = self.tree_of(onto).await?;
        let ours = self.write_commit(&onto, &parents, "", Timestamp(0)).await?;
        let theirs = self
            .write_commit(change.tree, &parents, "", Timestamp(0))
            .await?;
        let merge = self.merge(&ours, &theirs).await?;
        Ok(merge.conflicts.is_empty().then_some(merge.tree))
    }
}
