//! The flags that select a process, which is a graph together with its runtime plan.

use std::path::PathBuf;

use anyhow::{bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use zeroshot_engine::check::Admitted;
use zeroshot_engine::document::{Diagnostic, Document};
use zeroshot_engine::process::{PlanSource, Process};
use zeroshot_engine::short::{self, DeliveryMode};
use zeroshot_engine::templates::Template;
use zeroshot_protocol::graph::Delivery;
use zeroshot_protocol::plan::{Binding, PullRequestFeedback};
use zeroshot_protocol::text::Label;

use super::DeliveryArgs;
use crate::{files, output};

#[derive(clap::Args)]
pub struct ProcessArgs {
    /// Your own graph, in the short or the full format, as YAML or JSON
    #[arg(long, value_name = "FILE", conflicts_with = "template")]
    pub graph: Option<PathBuf>,
    /// A built-in graph
    #[arg(long, value_name = "NAME", value_parser = template_parser())]
    template: Option<Template>,
    /// A runtime plan, which binds each step and verifier to an agent or a script
    #[arg(long, value_name = "FILE", conflicts_with = "uniform_runtime_config")]
    runtime_config: Option<PathBuf>,
    /// A file with one agent for every node, such as {"harness": "claude", "provider": "anthropic",
    /// "model": "..."}
    #[arg(long, value_name = "FILE")]
    uniform_runtime_config: Option<PathBuf>,
    #[command(flatten)]
    delivery: DeliveryArgs,
    /// Do not send the pull request's review comments back for repair
    #[arg(long)]
    no_pr_feedback: bool,
    /// Wait for these CI checks, in addition to those that the forge requires
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    checks: Option<Vec<Label>>,
    /// Do not wait for CI to report on the pull request, even if the repository has CI
    #[arg(long, conflicts_with = "checks")]
    no_checks: bool,
    /// The delivery of the run that is being resumed, which a flag may have chosen.
    #[arg(skip)]
    pub earlier_delivery: Option<DeliveryMode>,
}

impl ProcessArgs {
    pub fn names_a_graph(&self) -> bool {
        self.graph.is_some() || self.template.is_some()
    }

    /// Returns true if any of these flags was given.
    pub fn is_given(&self) -> bool {
        self.names_a_graph()
            || self.runtime_config.is_some()
            || self.uniform_runtime_config.is_some()
            || self.delivery.mode().is_some()
            || self.has_pull_request_flags()
    }

    /// Loads the graph and its plan. `default_plan` applies if no flag names a plan.
    pub fn load(&self, default_plan: PlanSource) -> anyhow::Result<Process> {
        let graph = match (self.template, &self.graph) {
            (Some(template), _) => self.delivery.template_document(template)?,
            (None, Some(file)) => files::read_document("graph", file)?,
            (None, None) => bail!("give `--graph` or `--template`"),
        };
        let plan = match (&self.runtime_config, &self.uniform_runtime_config) {
            (Some(file), _) => PlanSource::Exact(files::read_document("runtime plan", file)?),
            (None, Some(file)) => {
                PlanSource::Uniform(files::read_document("uniform runtime plan", file)?)
            }
            (None, None) => default_plan,
        };
        let from_flags = self.delivery.mode();
        let inherits = from_flags.is_none() && short::is_short(&graph.value);
        let inherited = self.earlier_delivery.filter(|_| inherits);
        if let Some(earlier) = inherited {
            check_delivery_agrees(&graph, earlier)?;
        }
        let mut process = Process::load(graph, plan, from_flags.or(inherited))?;
        if self.has_pull_request_flags() {
            self.apply_pull_request_flags(&mut process)?;
        }
        Ok(process)
    }

    fn has_pull_request_flags(&self) -> bool {
        self.no_pr_feedback || self.no_checks || self.checks.is_some()
    }

    /// Changes the binding of the node that opens the pull request.
    fn apply_pull_request_flags(&self, process: &mut Process) -> anyhow::Result<()> {
        let node = process.graph.executables().find(|node| {
            matches!(
                node.worker.delivery(),
                Some(Delivery::PullRequest(_) | Delivery::Merge(_))
            )
        });
        let binding = node.and_then(|node| process.plan.nodes.get_mut(&node.name));
        let Some(Binding::GitDelivery {
            pull_request_feedback,
            checks,
            ..
        }) = binding
        else {
            bail!(
                "the run opens no pull request; \
                 leave out `--no-pr-feedback`, `--checks` and `--no-checks`"
            );
        };
        if self.no_pr_feedback {
            *pull_request_feedback = PullRequestFeedback::Ignore;
        }
        if self.checks.is_some() {
            *checks = self.checks.clone();
        } else if self.no_checks {
            *checks = Some(Vec::new());
        }
        Ok(())
    }
}

/// Fails if a short file delivers in another way than the run that it is to continue. The user may
/// have corrected the file, or have overridden it with a flag.
fn check_delivery_agrees(file: &Document, earlier: DeliveryMode) -> anyhow::Result<()> {
    let copy = Document::from_value("graph", file.value.clone());
    // The caller reports the file's mistakes, with their lines.
    let Ok(process) = Process::load(copy, PlanSource::Placeholders, None) else {
        return Ok(());
    };
    let own = DeliveryMode::of(&process.graph);
    ensure!(
        own == earlier || [own, earlier].contains(&DeliveryMode::None),
        "the file's `deliver` differs from how the run delivers; choose one with `--delivery`"
    );
    Ok(())
}

/// Returns a parser for the name of a built-in template, which also lists the names in `--help`.
pub fn template_parser() -> impl TypedValueParser<Value = Template> {
    PossibleValuesParser::new(Template::ALL.map(|template| template.name))
        .try_map(|name| Template::named(&name).ok_or("unknown"))
}

/// Checks a process together with its input, as a target would, and prints any warnings.
pub fn admit(process: &Process, input: &Document) -> anyhow::Result<Admitted> {
    let (admitted, warnings) = process.admit(input)?;
    print_warnings(&warnings);
    Ok(admitted)
}

pub fn print_warnings(warnings: &[Diagnostic]) {
    for warning in warnings {
        output::warn(format_args!("{warning}\n"));
    }
}
