//! The directory in which a run's steps work. There are three kinds.
//!
//! | Kind | Used by | Where it is |
//! | --- | --- | --- |
//! | `ManagedWorkspace` | a run on a target, or in containers | in the run's directory, checked out from Git |
//! | `LocalCopy` | a local run that delivers | in the run's directory, copied from the user's project |
//! | `InPlaceWorkspace` | any other local run | the user's own directory, or a worktree of it |

mod checkout;
mod in_place;
mod local_copy;
mod managed;
mod project_files;

use std::sync::Arc;

use async_trait::async_trait;
use zeroshot_error::Result;
use zeroshot_ledger::{Snapshot, WorkspaceState};
use zeroshot_protocol::ids::ObjectId;

use self::in_place::InPlaceWorkspace;
use self::local_copy::LocalCopy;
use self::managed::ManagedWorkspace;
pub use self::project_files::USER_CHANGES_PATCH;
use crate::context::RunContext;
use crate::environment::RunEnvironment;
use crate::error::RunError;
use crate::review::ReviewWorkspaces;

/// In each method, `state` is what the ledger has of the workspace. A new run has none.
#[async_trait]
pub trait Workspace: Send + Sync {
    /// Creates the run's repository, and returns the files to start from. This is the quick half of
    /// the preparation, after which the run checks that it could deliver.
    async fn load_source(
        &self,
        state: Option<&WorkspaceState>,
        is_rebuild: bool,
    ) -> Result<Snapshot, RunError>;

    /// Makes the workspace ready for nodes. `start` is the result of `load_source`.
    async fn populate(
        &self,
        start: Snapshot,
        state: Option<&WorkspaceState>,
    ) -> Result<Populated, RunError>;

    /// Resets the files to `tree`, after a lost step or a merge.
    async fn restore(&self, tree: &ObjectId, state: &WorkspaceState) -> Result<()>;

    /// Is called before a step starts while no other is running.
    async fn before_step(&self) -> Result<()> {
        Ok(())
    }

    /// Returns false if the workspace must be built again although the run's directory is there.
    fn exists(&self) -> bool {
        true
    }
}

pub struct Populated {
    /// The files as the first node finds them. It is `None` if the ledger already has this tree.
    pub snapshot: Option<Snapshot>,
    pub image: Option<String>,
}

/// Returns the kind of workspace that the run needs.
pub fn for_run(
    run: Arc<RunContext>,
    environment: RunEnvironment,
    reviews: Arc<ReviewWorkspaces>,
) -> Arc<dyn Workspace> {
    match run.machine.checkout().cloned() {
        Some(checkout) if run.in_place_checkout().is_some() => {
            Arc::new(InPlaceWorkspace { run, checkout })
        }
        Some(checkout) if run.machine.uses_users_tools() => Arc::new(LocalCopy { run, checkout }),
        _ => Arc::new(ManagedWorkspace {
            run,
            environment,
            reviews,
        }),
    }
}
