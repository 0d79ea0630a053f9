//! `zeroshot receipt digest`: prints the digest by which receipts identify a process.

use std::path::Path;

use zeroshot_engine::process::PlanSource;
use zeroshot_protocol::receipt::ProcessDigest;

use crate::args::{EnvironmentArgs, ProcessArgs, TargetArgs};
use crate::output;
use crate::profiles::{self, FoundProfile, ProfileSelector};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    files: ProcessFilesArgs,
    /// Use this profile instead of files
    #[arg(long, value_name = "[SCOPE:]NAME", conflicts_with_all = ["ProcessArgs", "EnvironmentArgs"])]
    profile: Option<ProfileSelector>,
    #[command(flatten)]
    target: TargetArgs,
}

/// The files and flags that a digest covers.
#[derive(clap::Args)]
pub struct ProcessFilesArgs {
    #[command(flatten)]
    pub process: ProcessArgs,
    #[command(flatten)]
    environment: EnvironmentArgs,
}

impl ProcessFilesArgs {
    pub fn digest(&self) -> anyhow::Result<ProcessDigest> {
        let process = self.process.load(PlanSource::Absent)?;
        let environment = self.environment.read()?.or(process.environment);
        let environment = environment.unwrap_or_default();
        Ok(ProcessDigest::of(
            &process.graph,
            &process.plan,
            &environment,
        ))
    }
}

impl Args {
    pub async fn execute(mut self) -> anyhow::Result<()> {
        output::print_line(self.digest(None).await?)
    }

    pub fn is_given(&self) -> bool {
        self.profile.is_some() || self.files.process.is_given()
    }

    /// `directory` is in the repository whose profiles count, if that is not the current one.
    pub async fn digest(&mut self, directory: Option<&Path>) -> anyhow::Result<ProcessDigest> {
        let Some(selector) = &self.profile else {
            return self.files.digest();
        };
        let target = self.target.resolve()?;
        let digest = match profiles::find(Some(selector), &target, directory).await? {
            FoundProfile::File(file) => {
                self.files.process.graph = Some(file);
                self.files.digest()?
            }
            FoundProfile::Local(profile) | FoundProfile::OnServer(profile) => {
                let environment = profile.environment.unwrap_or_default();
                ProcessDigest::of(&profile.graph, &profile.runtime, &environment)
            }
        };
        Ok(digest)
    }
}
