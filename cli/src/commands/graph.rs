//! `zeroshot graph`: checks, draws and expands graphs, without running them.

use std::path::PathBuf;

use anyhow::{Context, bail};
use clap::builder::PossibleValuesParser;
use serde_json::{Value, json};
use zeroshot_engine::document::{Diagnostic, Diagnostics};
use zeroshot_engine::draw::{self, DiagramInput};
use zeroshot_engine::process::{PlanSource, Process};
use zeroshot_engine::schema;
use zeroshot_protocol::graph::{Graph, Node};

use crate::args::{ProcessArgs, print_warnings};
use crate::error::CodedError;
use crate::files;
use crate::output::{self, Output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Report all of a graph's errors and warnings
    Check {
        #[command(flatten)]
        args: GraphArgs,
        /// Also exit with status 1 if there is a warning
        #[arg(long)]
        deny_warnings: bool,
    },
    /// Draw a graph, and show the maximum number of agent calls that a run can make
    Show {
        #[command(flatten)]
        args: GraphArgs,
        /// Draw it as a Mermaid flowchart
        #[arg(long)]
        mermaid: bool,
    },
    /// Print the full graph and the runtime plan that a short file compiles to
    Expand(GraphArgs),
    /// Print the JSON Schema of a kind of file, for editors
    Schema {
        /// The kind of file
        #[arg(value_parser = PossibleValuesParser::new(schema::NAMES))]
        kind: String,
    },
}

#[derive(clap::Args)]
pub struct GraphArgs {
    /// Short for `--graph FILE`
    #[arg(conflicts_with_all = ["graph", "template"])]
    file: Option<PathBuf>,
    #[command(flatten)]
    process: ProcessArgs,
    /// An input to check the graph with. It may also set the number of a loop's rounds
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
}

/// A process that has passed its checks.
struct CheckedProcess {
    process: Process,
    /// The input that it was checked with, or null if none was given.
    input: Value,
    warnings: Vec<Diagnostic>,
}

impl GraphArgs {
    fn load_and_check(mut self) -> anyhow::Result<CheckedProcess> {
        self.process.graph = self.process.graph.or(self.file);
        let process = self.process.load(PlanSource::Placeholders)?;
        let Some(file) = self.input else {
            return Ok(CheckedProcess {
                warnings: process.check()?,
                process,
                input: Value::Null,
            });
        };
        let input = files::read_document("input", &file)?;
        let (_, warnings) = process.admit(&input)?;
        Ok(CheckedProcess {
            process,
            input: input.value,
            warnings,
        })
    }
}

impl Command {
    pub fn execute(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Check {
                args,
                deny_warnings,
            } => check(args, deny_warnings, output),
            Self::Show { args, mermaid } => show(args, mermaid, output),
            Self::Expand(args) => expand(args, output),
            Self::Schema { kind } => {
                let schema = schema::named(&kind).context("there is no such schema")?;
                output::print_line(format_args!("{schema:#}"))
            }
        }
    }
}

fn check(args: GraphArgs, deny_warnings: bool, output: Output) -> anyhow::Result<()> {
    let (is_valid, diagnostics) = match args.load_and_check() {
        Ok(checked) => (true, checked.warnings),
        Err(error) => (false, error.downcast::<Diagnostics>()?.0),
    };
    let json = json!({"valid": is_valid, "diagnostics": diagnostics});
    output.show(&json, |_| {
        let mut paragraphs: Vec<_> = diagnostics.iter().map(ToString::to_string).collect();
        if is_valid {
            paragraphs.push("The graph is valid.".into());
        }
        paragraphs.join("\n\n")
    })?;
    let count = diagnostics.len();
    if !is_valid {
        bail!(CodedError::new(
            "run.rejected",
            format!("faults found: {count}")
        ));
    }
    if deny_warnings && count > 0 {
        bail!(CodedError::new(
            "graph.warnings",
            format!("warnings found: {count}")
        ));
    }
    Ok(())
}

fn show(args: GraphArgs, as_mermaid: bool, output: Output) -> anyhow::Result<()> {
    let CheckedProcess {
        process,
        input,
        warnings,
    } = args.load_and_check()?;
    print_warnings(&warnings);
    let subject = DiagramInput {
        graph: &process.graph,
        plan: &process.plan,
        show_agents: !process.has_placeholder_agents,
    };
    let drawing = if as_mermaid {
        draw::mermaid(subject)
    } else {
        draw::outline(subject)
    };
    let max_calls = draw::max_agent_calls(&process.graph, &process.plan, &input);
    if output.has_json_flag {
        return output::print_line(json!({"drawing": drawing, "mostAgentCalls": max_calls}));
    }
    let mut footer = format!("At most {max_calls} agent calls, second attempts included.");
    if input.is_null() && takes_rounds_from_input(&process.graph) {
        footer += " An input can change that; give it with `--input`.";
    }
    // In Mermaid, the footer is a comment.
    let separator = if as_mermaid { "    %% " } else { "\n" };
    output::print_line(format_args!("{drawing}{separator}{footer}"))
}

fn takes_rounds_from_input(graph: &Graph) -> bool {
    let mut nodes = graph.root.walk();
    nodes.any(|node| matches!(node, Node::Loop(repeat) if repeat.max_iterations_input.is_some()))
}

fn expand(args: GraphArgs, output: Output) -> anyhow::Result<()> {
    let CheckedProcess {
        process, warnings, ..
    } = args.load_and_check()?;
    print_warnings(&warnings);
    let runtime = if process.has_placeholder_agents {
        output::note(
            "zeroshot: `runtime` is null, because no agent is named; \
             add `--uniform-runtime-config`",
        );
        None
    } else {
        Some(&process.plan)
    };
    let json = json!({"graph": process.graph, "runtime": runtime});
    output.show(&json, |json| format!("{json:#}"))
}
