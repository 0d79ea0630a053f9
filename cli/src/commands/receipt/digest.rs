//! `zeroshot receipt digest`: prints the digest by which receipts identify a process.

use std::path::{Path, PathBuf};

use zeroshot_engine::process::PlanSource;
use zeroshot_protocol::receipt::ProcessDigest;

use crate::args::{ProcessArgs, TargetArgs};
use crate::profiles::{self, FoundProfile, ProfileSelector};
use crate::{files, output};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    files: ProcessFilesArgs,
    /// Use this profile instead of files
    #[arg(long, value_name = "[SCOPE:]NAME", conflicts_with_all = ["ProcessArgs", "environment"])]
    profile: Option<ProfileSelector>,
    #[command(flatten)]
    target: TargetArgs,
}

/// The files and flags that a digest covers.
#[derive(clap::Args)]
pub struct ProcessFilesArgs {
    #[command(flatten)]
    pub process: ProcessArgs,
    /// A file with the process's hooks and variables [default: none]
    #[arg(long, value_name = "FILE")]
    environment: Option<PathBuf>,
}

impl ProcessFilesArgs {
    pub fn digest(&self) -> anyhow::Result<ProcessDigest> {
        let process = self.process.load(PlanSource::Absent)?;
        let environment = files::read_optional("environment", self.environment.as_deref())?;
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
