//! The flags that select a target, and a run on it.

use std::path::PathBuf;

use anyhow::Context;
use zeroshot_protocol::ids::RunId;

use crate::error::CodedError;
use crate::local::LocalRuns;
use crate::secrets;
use crate::target::Target;

#[derive(clap::Args)]
pub struct TargetArgs {
    /// The target's URL, or its name in `zeroshot target list`. `local` is the server on this
    /// machine [default: no target, which means local runs]
    #[arg(
        long,
        value_name = "NAME|URL",
        env = "ZEROSHOT_TARGET",
        hide_env_values = true
    )]
    target: Option<String>,
}

/// Selects where runs are read from: a target, the local runs, or a copied database file.
#[derive(clap::Args)]
pub struct TargetOrFileArgs {
    #[command(flatten)]
    pub target: TargetArgs,
    /// Read a copy of a local run's zeroshot.sqlite, for example one from another machine
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
}

/// Selects one run.
#[derive(clap::Args)]
pub struct RunIdArgs {
    /// The run's id, or enough of its beginning or end to identify it
    run_id: RunId,
    #[command(flatten)]
    pub location: TargetOrFileArgs,
}

impl TargetArgs {
    /// Returns the target's name or URL, unless it is absent or blank.
    pub fn name(&self) -> Option<&str> {
        let name = self.target.as_deref()?.trim();
        (!name.is_empty()).then_some(name)
    }

    /// Returns the named server, or the local runs if none is named.
    pub fn resolve(&self) -> anyhow::Result<Target> {
        match self.name() {
            Some(name) => Target::server(name),
            None => LocalRuns::open().map(Target::Local),
        }
    }

    /// Returns the named server, for a command that has no meaning for local runs.
    pub fn resolve_server(&self) -> anyhow::Result<Target> {
        let name = self.name().context(
            "name a target with `--target` or ZEROSHOT_TARGET; \
             `local` is the one that `zeroshot target serve` starts",
        )?;
        Target::server(name)
    }

    /// Guards a command that would run or store something on this machine. An API key with no
    /// target suggests that it was meant for a server, as in a CI job that lacks a variable.
    pub fn refuse_key_without_target(&self) -> Result<(), CodedError> {
        let mut variables = ["ZEROSHOT_API_KEY", "ZEROSHOT_ID_TOKEN"].into_iter();
        let variable = variables.find(|name| secrets::own_variable(name).is_some());
        let Some(variable) = variable.filter(|_| self.name().is_none()) else {
            return Ok(());
        };
        let message = format!(
            "{variable} is set but no target is named, so the command would act on this machine; set \
             ZEROSHOT_TARGET or pass `--target`, or unset {variable} to work locally"
        );
        Err(CodedError::new("target.required", message))
    }
}

impl TargetOrFileArgs {
    pub fn resolve(&self) -> anyhow::Result<Target> {
        match &self.file {
            Some(file) => LocalRuns::open_copy(file).map(Target::Local),
            None => self.target.resolve(),
        }
    }
}

impl RunIdArgs {
    /// Returns the target and the run's full id.
    pub async fn resolve(&self) -> anyhow::Result<(Target, RunId)> {
        let target = self.location.resolve()?;
        let run_id = target.find_run(self.run_id.clone()).await?;
        Ok((target, run_id))
    }

    /// Does the same for a command that an operator may use on any team's run.
    pub async fn resolve_in_all_teams(&self) -> anyhow::Result<(Target, RunId)> {
        let target = self.location.resolve()?;
        let run_id = target.find_run_in(self.run_id.clone(), true).await?;
        Ok((target, run_id))
    }
}
