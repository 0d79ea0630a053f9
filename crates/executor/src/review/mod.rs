//! What a verifier gets: a private copy of the work, and a description of the change.

pub mod context;
mod tools;
mod workspaces;

pub use self::tools::copy_verifier_tools;
pub use self::workspaces::{ReviewWorkspace, ReviewWorkspaces, startup_job_name, workspace_mode};
