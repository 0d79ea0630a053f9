//! Workspaces as Git trees, by way of the `git` program.
//!
//! An agent may write any `.git`, so Git is never run with one from a workspace, nor with the
//! host's own configuration.

mod command;
mod filters;
mod history;
mod inspect;
mod leaks;
mod mirror;
mod path_list;
pub mod patterns;
mod quarantine;
mod remote;
mod repository;
mod snapshot;
mod submodules;
mod users_folder;

pub use command::terminated_paths;
pub use leaks::SecretFinding;
pub use mirror::{FetchError, MirrorGuard, Mirrors};
pub use path_list::{PathList, read_paths};
pub use remote::{CredentialSource, NoBranch, Remote, ref_of, tip_in};
pub use repository::Repository;
pub use snapshot::{Capture, SnapshotRequest};
pub use submodules::SubmoduleReport;
pub use users_folder::{LocalCheckout, TreeTransition};

#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
