//! The flags that replace the environment of a profile or a short file.

use std::path::PathBuf;

use zeroshot_protocol::environment::Environment;

use crate::files;

#[derive(clap::Args)]
pub struct EnvironmentArgs {
    /// A file that replaces the process's `environment`, and has the same keys
    #[arg(long, value_name = "FILE")]
    environment: Option<PathBuf>,
    /// Use no environment, not even the process's own
    #[arg(long, conflicts_with = "environment")]
    no_environment: bool,
}

impl EnvironmentArgs {
    /// Returns `None` if the process keeps its own environment.
    pub fn read(&self) -> anyhow::Result<Option<Environment>> {
        match &self.environment {
            Some(file) => files::read_environment(file).map(Some),
            None => Ok(self.no_environment.then(Environment::default)),
        }
    }
}
