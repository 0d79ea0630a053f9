//! The graph, plan and input that `run` and `simulate` are given.

use std::path::PathBuf;

use anyhow::Context;
use serde_json::Value;
use zeroshot_engine::check::{self, Admitted};
use zeroshot_engine::templates::{self, Template};
use zeroshot_protocol::plan::UniformPlan;

use crate::files;
use crate::template::{self, DeliveryArgs};

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("process").required(true).args(["graph", "template"])))]
#[command(group(clap::ArgGroup::new("plan").required(true).args(["runtime_config", "uniform_runtime_config"])))]
pub struct Definition {
    /// A graph of your own
    #[arg(long, value_name = "FILE", conflicts_with = "DeliveryArgs")]
    graph: Option<PathBuf>,
    /// A built-in graph
    #[arg(long, value_name = "NAME", value_parser = template::parser())]
    template: Option<Template>,
    /// The graph's input, such as {"task": "..."}
    #[arg(long, value_name = "FILE")]
    input: PathBuf,
    /// A plan that binds each step and verifier to an agent or a script
    #[arg(long, value_name = "FILE")]
    runtime_config: Option<PathBuf>,
    /// One agent for every node, such as {"harness": "claude", "provider": "anthropic", "model": "..."}
    #[arg(long, value_name = "FILE")]
    uniform_runtime_config: Option<PathBuf>,
    #[command(flatten)]
    delivery: DeliveryArgs,
}

impl Definition {
    pub fn admit(&self) -> anyhow::Result<Admitted> {
        let graph = match (self.template, &self.graph) {
            (Some(template), _) => self.delivery.graph_of(template)?,
            (None, file) => {
                files::read("graph", file.as_ref().context("give `--graph` or `--template`")?)?
            }
        };
        let mut plan = match (&self.runtime_config, &self.uniform_runtime_config) {
            (Some(file), _) => files::read("runtime plan", file)?,
            (None, file) => {
                let file = file.as_ref().context("give `--runtime-config`")?;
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
        let input: Value = files::read("input", &self.input)?;
        Ok(check::admit(graph, plan, input)?)
    }
}
