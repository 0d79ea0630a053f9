//! `zeroshot graph`.

use std::path::PathBuf;

use anyhow::Context;
use clap::builder::PossibleValuesParser;
use serde_json::{Value, json};
use zeroshot_engine::document::{Diagnostic, Diagnostics};
use zeroshot_engine::draw::{self, Subject};
use zeroshot_engine::process::{Plan, Process};
use zeroshot_engine::schema;
use zeroshot_protocol::graph::Node;

use crate::definition::{self, ProcessArgs};
use crate::failure::Coded;
use crate::files;
use crate::output::{self, Output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Report all of a graph's faults and warnings
    Check {
        #[command(flatten)]
        files: Files,
        /// Exit with 1 for a warning too
        #[arg(long)]
        deny_warnings: bool,
    },
    /// Draw a graph, with the most agent calls that a run of it can make
    Show {
        #[command(flatten)]
        files: Files,
        /// As a Mermaid flowchart
        #[arg(long)]
        mermaid: bool,
    },
    /// Print the full graph and the runtime plan that a short file stands for
    Expand(Files),
    /// Print the JSON Schema of a kind of file, for editors
    Schema {
        #[arg(value_parser = PossibleValuesParser::new(schema::NAMES))]
        kind: String,
    },
}

#[derive(clap::Args)]
pub struct Files {
    /// Short for `--graph FILE`
    #[arg(conflicts_with_all = ["graph", "template"])]
    file: Option<PathBuf>,
    #[command(flatten)]
    process: ProcessArgs,
    /// An input to check with it, which may also set a loop's rounds
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
}

struct Checked {
    process: Process,
    input: Value,
    warnings: Vec<Diagnostic>,
}

impl Files {
    fn check(mut self) -> anyhow::Result<Checked> {
        self.process.graph = self.process.graph.or(self.file);
        let process = self.process.load(Plan::Unneeded)?;
        let Some(file) = self.input else {
            return Ok(Checked {
                warnings: process.check()?,
                process,
                input: Value::Null,
            });
        };
        let input = files::document("input", &file)?;
        Ok(Checked {
            warnings: process.admit(&input)?.1,
            process,
            input: input.value,
        })
    }
}

impl Command {
    pub fn execute(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Check {
                files,
                deny_warnings,
            } => check(files, deny_warnings, output),
            Self::Show { files, mermaid } => {
                let Checked {
                    process,
                    input,
                    warnings,
                } = files.check()?;
                definition::warn(&warnings);
                let subject = Subject {
                    graph: &process.graph,
                    plan: &process.plan,
                    names_agents: !process.has_stand_ins,
                };
                let calls = draw::most_agent_calls(&process.graph, &process.plan, &input);
                let is_open = |node: &Node| matches!(node, Node::Loop(repeat) if repeat.max_iterations_input.is_some());
                let caveat = match input.is_null() && process.graph.root.walk().any(is_open) {
                    true => " An input can change that; give it with `--input`.",
                    false => "",
                };
                let (drawing, remark) = if mermaid {
                    (draw::mermaid(subject), "    %% ")
                } else {
                    (draw::outline(subject), "\n")
                };
                match output.is_json_asked {
                    true => output::line(json!({"drawing": drawing, "mostAgentCalls": calls})),
                    false => output::line(format_args!(
                        "{drawing}{remark}At most {calls} agent calls, second attempts included.{caveat}"
                    )),
                }
            }
            Self::Expand(files) => {
                let Checked {
                    process, warnings, ..
                } = files.check()?;
                definition::warn(&warnings);
                if process.has_stand_ins {
                    output::note(
                        "zeroshot: `runtime` is null, as no agent is named; add `--uniform-runtime-config`",
                    );
                }
                let runtime = Some(&process.plan).filter(|_| !process.has_stand_ins);
                output.show(
                    &json!({"graph": process.graph, "runtime": runtime}),
                    |both| format!("{both:#}"),
                )
            }
            Self::Schema { kind } => output::line(format_args!(
                "{:#}",
                schema::named(&kind).context("there is no such schema")?
            )),
        }
    }
}

fn check(files: Files, denies_warnings: bool, output: Output) -> anyhow::Result<()> {
    let (is_valid, diagnostics) = match files.check() {
        Ok(checked) => (true, checked.warnings),
        Err(error) => (false, error.downcast::<Diagnostics>()?.0),
    };
    output.show(
        &json!({"valid": is_valid, "diagnostics": diagnostics}),
        |_| {
            let mut parts: Vec<_> = diagnostics.iter().map(ToString::to_string).collect();
            parts.extend(is_valid.then(|| "The graph is valid.".into()));
            parts.join("\n\n")
        },
    )?;
    match (diagnostics.len(), is_valid) {
        (count, false) => Err(Coded("run.rejected", format!("faults found: {count}")).into()),
        (count @ 1.., true) if denies_warnings => {
            Err(Coded("graph.warnings", format!("warnings found: {count}")).into())
        }
        _ => Ok(()),
    }
}
