//! What the ledger records of a run's files.

use serde::{Deserialize, Serialize};
use zeroshot_protocol::ids::ObjectId;

/// The workspace at one moment.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub tree: ObjectId,
    /// The stored Git pack with the objects that the snapshot before lacked, if there are any.
    pub pack: Option<ObjectId>,
    /// A later commit of the source's branch, which was merged in and is the base from now on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<ObjectId>,
}

/// Everything that a server needs, apart from the source, to rebuild a workspace.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WorkspaceState {
    /// The tree that the first node found.
    pub start: ObjectId,
    /// The tree of the latest snapshot.
    pub tree: ObjectId,
    pub packs: Vec<ObjectId>,
    /// The base commit, if it is no longer the source's.
    pub base: Option<ObjectId>,
    /// The tree and the base into which a delivery has merged other people's commits. It is cleared
    /// once a step has worked on the result.
    pub before_merge: Option<(ObjectId, Option<ObjectId>)>,
    /// The tree that is still on disk, after a merge or a return to a checkpoint has set `tree`.
    #[serde(rename = "replaced")]
    pub tree_on_disk: Option<ObjectId>,
    /// Whether the change includes what the user did in their directory between two runs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_users_edits: bool,
}

/// A finished run's change, as a patch in the store.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Patch {
    /// The id under which the patch is stored, or `None` if nothing changed.
    pub id: Option<ObjectId>,
    pub base: ObjectId,
    pub tree: ObjectId,
}

/// The commits that a follow-up takes into its files before it starts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CatchUp {
    /// The last commit of the run's branch that its files include.
    pub head: ObjectId,
    /// If true, the pull request was merged, and the commits are those of its target branch.
    /// Otherwise they are those of the run's own branch.
    pub is_merged: bool,
}
