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
mod quarantine;
mod remote;
mod repository;
mod snapshot;
mod submodules;
mod users_folder;

pub use command::terminated_paths;
pub use inspect::{Change, Status};
pub use leaks::Leak;
pub use mirror::{FetchError, Hold, Mirrors};
pub use path_list::{PathList, read_paths};
pub use remote::{NoBranch, Remote, find_tip, ref_of, tip_in};
pub use repository::Repository;
pub use snapshot::{Capture, SnapshotRequest};
pub use submodules::SubmoduleReport;
pub use users_folder::{Passage, UsersFolder};

#[cfg(test)]
pub(crate) mod tests;
