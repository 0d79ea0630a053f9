//! The kinds of workspace in which a verifier can run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The workspace in which a verifier runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Workspace {
    /// A copy of the tree under review and of the ignored files. The verifier's writes are
    /// discarded.
    #[default]
    Copy,
    /// Only the tree under review, with its own run of the `startup` hook and its own network.
    Clean,
    /// The run's own workspace. The verifier's writes are kept, so its verdict is not independent.
    Shared,
}

impl Workspace {
    pub fn name(self) -> &'static str {
        match self {
            Self::Copy => "copy",
            Self::Clean => "clean",
            Self::Shared => "shared",
        }
    }
}
