//! The environment as it applies on this machine, with what its preparation has found out.

use std::fs;

use serde::{Deserialize, Serialize};
use zeroshot_error::{Context, Result};
use zeroshot_protocol::environment::Environment;
use zeroshot_protocol::json;

use crate::paths::RunPaths;

/// It is kept in the run's directory, so that a restarted server describes jobs in the same way.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ResolvedEnvironment {
    /// The run's environment, with the variables and commands of its devcontainer added.
    pub definition: Environment,
    /// The id of the image before `setup`, if the sandbox uses images.
    pub base_image: Option<String>,
    /// The programs that the run needs, and that image lacks.
    pub missing_programs: Vec<String>,
    /// The sandbox's name for the programs that it supplies.
    pub bundle: Option<String>,
    /// The cache's keys for the lock files after and before the first `startup`, if they differ.
    /// A hook may write the lock file that a project lacks.
    pub cache_alias: Option<CacheAlias>,
}

impl ResolvedEnvironment {
    pub fn load(paths: &RunPaths) -> Option<Self> {
        json::parse(&fs::read(paths.resolved_environment()).ok()?).ok()
    }

    pub fn save(&self, paths: &RunPaths) -> Result<()> {
        fs::write(paths.resolved_environment(), json::to_string(self))
            .context("cannot write to the run's directory")
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CacheAlias {
    pub key_after_startup: String,
    pub saved_key: String,
}
