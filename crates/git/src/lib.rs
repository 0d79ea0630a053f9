//! Records workspaces as Git trees, and exchanges commits with remotes, using the `git` program.
//!
//! An agent can write to any `.git` in its workspace, so Git is never run with one of those. It is
//! not run with the host's configuration either.

mod attributes;
mod changed_files;
mod checkout;
mod combined_tree;
mod command;
mod commits;
mod config;
mod conversions;
mod failure;
mod filters;
mod history;
pub mod hooks;
mod inspect;
mod layout;
pub mod lfs;
mod lfs_transfer;
mod lists;
mod local_checkout;
mod mirror;
mod path_list;
pub mod patterns;
mod quarantine;
mod rebase;
mod refs;
mod remote;
mod replaced_files;
mod repository;
mod secrets;
mod signing;
mod snapshot;
mod submodules;

pub use commits::NewCommit;
pub use config::{FileSettings, quoted};
pub use history::Merge;
pub use layout::{CACHES_DIRECTORY, is_empty_directory};
pub use lists::nul_terminated_paths;
pub use local_checkout::{LocalCheckout, TreeTransition};
pub use mirror::{FetchError, MirrorGuard, Mirrors};
pub use path_list::{PathList, read_paths};
pub use rebase::{Comparison, TreeChange, compare_changes};
pub use refs::Refs;
pub use remote::{
    CredentialSource, NoBranch, Remote, TipError, check_object_format, parse_tip, ref_to_query,
};
pub use replaced_files::ReplacedFiles;
pub use repository::Repository;
pub use secrets::SecretFinding;
pub use snapshot::{Capture, SnapshotRequest};
pub use submodules::Submodule;

#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
