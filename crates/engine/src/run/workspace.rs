//! Tracks the snapshots of the run's workspace, and when it must be restored from the latest one.

use zeroshot_ledger::{Decision, Snapshot, WorkspaceState};
use zeroshot_protocol::ids::ObjectId;

use super::Run;

impl Run {
    /// Returns the data from which the workspace can be rebuilt. It is `None` until the run has had
    /// a workspace or has inherited one.
    pub fn workspace_state(&self) -> Option<&WorkspaceState> {
        self.workspace_state.as_ref()
    }

    /// Returns whether the workspace must be reset to the latest snapshot before anything begins.
    pub fn is_restoring(&self) -> bool {
        self.is_restoring
    }

    /// Returns the commit that the work is based on, if it is no longer the source's commit.
    pub(super) fn base_commit(&self) -> Option<ObjectId> {
        self.workspace_state.as_ref()?.base.clone()
    }

    /// Makes `snapshot` the latest state of the workspace. A snapshot that has a `base` comes from
    /// a delivery that merged new commits from the source's branch.
    pub(super) fn record_snapshot(&mut self, snapshot: &Snapshot) {
        let Snapshot { tree, pack, base } = snapshot.clone();
        let Some(state) = &mut self.workspace_state else {
            self.workspace_state = Some(WorkspaceState {
                start: tree.clone(),
                tree,
                packs: Vec::from_iter(pack),
                base,
                before_merge: None,
                tree_on_disk: None,
                has_users_edits: false,
            });
            return;
        };
        let previous_tree = std::mem::replace(&mut state.tree, tree);
        state.packs.extend(pack);
        if let Some(base) = base {
            let previous_base = state.base.replace(base);
            state.tree_on_disk = Some(previous_tree.clone());
            state
                .before_merge
                .get_or_insert((previous_tree, previous_base));
        } else {
            state.tree_on_disk = None;
            if state.tree != previous_tree {
                state.before_merge = None;
            }
        }
    }

    /// Decides to reset the workspace to the latest snapshot, unless the run is ending anyway.
    pub(super) fn request_restore(&mut self) {
        if self.result.is_none() {
            self.is_restoring = true;
            self.decisions.push(Decision::Restore);
        }
    }

    pub(super) fn finish_restore(&mut self) {
        self.is_restoring = false;
        if let Some(state) = &mut self.workspace_state {
            state.tree_on_disk = None;
        }
    }
}
