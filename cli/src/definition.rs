//! The graph, plan and input that commands are given.

use std::path::PathBuf;

use anyhow::{Context, bail};
use zeroshot_engine::check::Admitted;
use zeroshot_engine::document::{Diagnostic, Document};
use zeroshot_engine::process::{Plan, Process};
use zeroshot_engine::templates::Template;
use zeroshot_protocol::graph::{Delivery, Executable};
use zeroshot_protocol::plan::{Binding, PullRequestFeedback};
use zeroshot_protocol::text::Label;

use crate::failure;
use crate::files;
use crate::template::{self, DeliveryArgs};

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
    /// Send no review comment back for repair
    #[arg(long)]
    no_pr_feedback: bool,
    /// Wait for these checks, beside those that the forge requires
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    checks: Option<Vec<Label>>,
    /// Take it that no CI need report on the pull request, though the repository has some
    #[arg(long, conflicts_with = "checks")]
    no_checks: bool,
}

impl ProcessArgs {
    pub fn names_a_graph(&self) -> bool {
        self.graph.is_some() || self.template.is_some()
    }

    pub fn is_given(&self) -> bool {
        self.names_a_graph()
            || self.runtime_config.is_some()
            || self.uniform_runtime_config.is_some()
            || self.delivery.mode().is_some()
            || self.adjusts_pull_request()
    }

    /// `otherwise` stands for a plan that is not given.
    pub fn load(&self, otherwise: Plan) -> anyhow::Result<Process> {
        let graph = match (self.template, &self.graph) {
            (Some(template), _) => self.delivery.document_of(template)?,
            (None, file) => files::document(
                "graph",
                file.as_ref().context("give `--graph` or `--template`")?,
            )?,
        };
        let plan = match (&self.runtime_config, &self.uniform_runtime_config) {
            (Some(file), _) => Plan::Exact(files::document("runtime plan", file)?),
            (None, Some(file)) => Plan::Uniform(files::document("uniform runtime plan", file)?),
            (None, None) => otherwise,
        };
        let mut process = Process::load(graph, plan, self.delivery.mode())?;
        if self.adjusts_pull_request() {
            let opens_one = |node: &&Executable| {
                matches!(
                    node.worker.delivery(),
                    Some(Delivery::PullRequest(_) | Delivery::Merge(_))
                )
            };
            let binding = process
                .graph
                .executables()
                .find(opens_one)
                .and_then(|node| process.plan.nodes.get_mut(&node.name));
            let Some(Binding::GitDelivery {
                pull_request_feedback,
                checks,
                ..
            }) = binding
            else {
                bail!(
                    "the run opens no pull request; leave out `--no-pr-feedback`, `--checks` and `--no-checks`"
                );
            };
            if self.no_pr_feedback {
                *pull_request_feedback = PullRequestFeedback::Ignore;
            }
            *checks = self
                .checks
                .clone()
                .or(self.no_checks.then(Vec::new))
                .or(checks.take());
        }
        Ok(process)
    }

    fn adjusts_pull_request(&self) -> bool {
        self.no_pr_feedback || self.no_checks || self.checks.is_some()
    }
}

pub fn admit(process: &Process, input: &Document) -> anyhow::Result<Admitted> {
    let (admitted, warnings) = process.admit(input)?;
    warn(&warnings);
    Ok(admitted)
}

pub fn warn(warnings: &[Diagnostic]) {
    warnings
        .iter()
        .for_each(|warning| failure::warn(format_args!("{warning}\n")));
}
