//! The graph, plan and input that commands are given.

use std::path::PathBuf;

use anyhow::Context;
use zeroshot_engine::check::{self, Admitted};
use zeroshot_engine::templates::{self, Template};
use zeroshot_protocol::graph::Graph;
use zeroshot_protocol::plan::{RuntimePlan, UniformPlan};

use crate::files;
use crate::template::{self, DeliveryArgs};

/// A graph and its plan.
#[derive(clap::Args)]
pub struct Process {
    /// A graph of your own
    #[arg(long, value_name = "FILE", conflicts_with_all = ["template", "DeliveryArgs"])]
    graph: Option<PathBuf>,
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
    pub process: Process,
    /// The graph's input, such as {"task": "..."}
    #[arg(long, value_name = "FILE")]
    input: PathBuf,
}

impl Process {
    pub fn is_given(&self) -> bool {
        let files = [&self.graph, &self.runtime_config, &self.uniform_runtime_config];
        files.iter().any(|file| file.is_some())
            || self.template.is_some()
            || self.delivery.is_given()
    }

    pub fn load(&self) -> anyhow::Result<(Graph, RuntimePlan)> {
        let graph = match (self.template, &self.graph) {
            (Some(template), _) => self.delivery.graph_of(template)?,
            (None, file) => {
                files::read("graph", file.as_ref().context("give `--graph` or `--template`")?)?
            }
        };
        let mut plan = match (&self.runtime_config, &self.uniform_runtime_config) {
            (Some(file), _) => files::read("runtime plan", file)?,
            (None, file) => {
                let file = file
                    .as_ref()
                    .context("give `--runtime-config` or `--uniform-runtime-config`")?;
                let uniform: UniformPlan = files::read("uniform runtime plan", file)?;
                match self.template {
                    Some(_) => templates::bind_uniform(&graph, uniform),
                    None => uniform.bind(&graph),
                }
            }
        };
        if self.template.is_some() {
            templates::bind_delivery(&graph, &mut plan);
        }
        Ok((graph, plan))
    }
}

impl Definition {
    pub fn admit(&self) -> anyhow::Result<Admitted> {
        self.admit_to(self.process.load()?)
    }

    pub fn admit_to(&self, (graph, plan): (Graph, RuntimePlan)) -> anyhow::Result<Admitted> {
        Ok(check::admit(graph, plan, files::read("input", &self.input)?)?)
    }
}
