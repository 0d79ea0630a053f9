//! The graph, plan and input that commands are given.

use std::path::{Path, PathBuf};

use anyhow::Context;
use zeroshot_engine::check::Admitted;
use zeroshot_engine::document::Diagnostic;
use zeroshot_engine::process::{Plan, Process};
use zeroshot_engine::templates::Template;

use crate::template::{self, DeliveryArgs};
use crate::{failure, files, output};

/// A graph and its plan.
#[derive(clap::Args)]
pub struct ProcessArgs {
    /// A graph of your own, short or full, in YAML or JSON
    #[arg(long, value_name = "FILE", conflicts_with = "template")]
    pub graph: Option<PathBuf>,
    /// A built-in graph
    #[arg(long, value_name = "NAME", value_parser = template::parser())]
    template: Option<Template>,
    /// A plan that binds each step and verifier to an agent or a script
    #[arg(long, value_name = "FILE", conflicts_with = "uniform_runtime_config")]
    runtime_config: Option<PathBuf>,
    /// One agent for every node, such as {"harness": "claude", "provider": "anthropic", "model": "..."}
    #[arg(long, value_name = "FILE")]
    uniform_runtime_config: Option<PathBuf>,
    #[command(flatten)]
    delivery: DeliveryArgs,
}

#[derive(clap::Args)]
pub struct Definition {
    #[command(flatten)]
    pub process: ProcessArgs,
    /// The graph's input, such as {"task": "..."}
    #[arg(long, value_name = "FILE")]
    pub input: PathBuf,
}

impl ProcessArgs {
    pub fn is_given(&self) -> bool {
        let files = [&self.graph, &self.runtime_config, &self.uniform_runtime_config];
        files.iter().any(|file| file.is_some())
            || self.template.is_some()
            || self.delivery.mode().is_some()
    }

    /// `otherwise` stands for a plan that is not given.
    pub fn load(&self, otherwise: Plan) -> anyhow::Result<Process> {
        let graph = match (self.template, &self.graph) {
            (Some(template), _) => self.delivery.document_of(template)?,
            (None, file) => {
                files::document("graph", file.as_ref().context("give `--graph` or `--template`")?)?
            }
        };
        let plan = match (&self.runtime_config, &self.uniform_runtime_config) {
            (Some(file), _) => Plan::Exact(files::document("runtime plan", file)?),
            (None, Some(file)) => Plan::Uniform(files::document("uniform runtime plan", file)?),
            (None, None) => otherwise,
        };
        Ok(Process::load(graph, plan, self.delivery.mode())?)
    }
}

pub fn admit(process: &Process, input: &Path) -> anyhow::Result<Admitted> {
    let (admitted, warnings) = process.admit(&files::document("input", input)?)?;
    warn(&warnings);
    Ok(admitted)
}

/// A program that asks for errors as JSON takes all of stderr for one.
pub fn warn(warnings: &[Diagnostic]) {
    if !failure::is_json() {
        warnings.iter().for_each(|warning| output::note(format_args!("{warning}\n")));
    }
}
