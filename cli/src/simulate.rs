//! `zeroshot simulate`.

use std::path::PathBuf;

use anyhow::ensure;
use zeroshot_engine::process::Plan;
use zeroshot_engine::simulate::{Simulation, simulate};
use zeroshot_protocol::status::RunResult;

use crate::definition::{self, ProcessArgs};
use crate::failure::Coded;
use crate::files;
use crate::output::{self, Output};

/// It needs no plan, since no agent or command is run.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    process: ProcessArgs,
    /// The graph's input, such as {"task": "..."}
    #[arg(long, value_name = "FILE")]
    input: PathBuf,
    /// What each node answers, such as {"worker": [{}], "review": [{"verdict": "rejected"}, {"error": "crash"}]}
    #[arg(long, value_name = "FILE")]
    script: PathBuf,
    /// Exit with 1 unless the run ends so: `succeeded`, or the reason of its failure
    #[arg(long, value_name = "ENDING")]
    expect: Option<String>,
}

impl Args {
    pub fn execute(self, output: Output) -> anyhow::Result<()> {
        let admitted = definition::admit(
            &self.process.load(Plan::Unneeded)?,
            &files::document("input", &self.input)?,
        )?;
        let simulation = simulate(admitted, &files::read("script", &self.script)?)?;
        let ending = match &simulation.result {
            RunResult::Succeeded { .. } => "succeeded",
            RunResult::Failed { reason, .. } => reason.as_str(),
        };
        output.show(&simulation, |Simulation { nodes, .. }| {
            let rows = nodes.iter().map(|(node, played)| {
                let endings: Vec<_> = played.iter().map(|played| played.ended).collect();
                [
                    node.to_string(),
                    played.len().to_string(),
                    endings.join(" "),
                ]
            });
            format!(
                "{}\n\nResult: {ending}",
                output::table(["NODE", "RUNS", "ENDED"], rows)
            )
        })?;
        let unexpected = self.expect.filter(|expected| expected != ending);
        let message = |expected| format!("the run ended as `{ending}`, and not as `{expected}`");
        ensure!(
            unexpected.is_none(),
            Coded(
                "simulate.unexpected",
                unexpected.map(message).unwrap_or_default()
            )
        );
        Ok(())
    }
}
