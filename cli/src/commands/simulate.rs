//! `zeroshot simulate`: runs a graph with scripted answers. It needs no plan, because no agent or
//! command is started.

use std::path::PathBuf;

use anyhow::bail;
use zeroshot_engine::process::PlanSource;
use zeroshot_engine::simulate::{Simulation, simulate};
use zeroshot_protocol::status::RunResult;

use crate::args::{ProcessArgs, admit};
use crate::error::CodedError;
use crate::output::Output;
use crate::{files, format};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    process: ProcessArgs,
    /// A file with the graph's input, such as {"task": "..."}
    #[arg(long, value_name = "FILE")]
    input: PathBuf,
    /// A file with each node's answers, such as {"worker": [{}], "review": [{"verdict":
    /// "rejected"}, {"error": "crash"}]}
    #[arg(long, value_name = "FILE")]
    script: PathBuf,
    /// Exit with status 1 unless the run ends this way: `succeeded`, or the reason for its failure
    #[arg(long, value_name = "ENDING")]
    expect: Option<String>,
}

impl Args {
    pub fn execute(self, output: Output) -> anyhow::Result<()> {
        let process = self.process.load(PlanSource::Placeholders)?;
        let input = files::read_document("input", &self.input)?;
        let admitted = admit(&process, &input)?;
        let simulation = simulate(admitted, &files::read("script", &self.script)?)?;
        let ending = match &simulation.result {
            RunResult::Succeeded { .. } => "succeeded",
            RunResult::Failed { reason, .. } => reason.as_str(),
        };
        output.show(&simulation, |simulation| {
            format!("{}\n\nResult: {ending}", table(simulation))
        })?;
        if let Some(expected) = self.expect
            && expected != ending
        {
            let message = format!("the run ended as `{ending}`, and not as `{expected}`");
            bail!(CodedError::new("simulate.unexpected", message));
        }
        Ok(())
    }
}

fn table(simulation: &Simulation) -> String {
    let rows = simulation.nodes.iter().map(|(node, executions)| {
        let endings = executions.iter().map(|execution| execution.ended);
        [
            node.to_string(),
            executions.len().to_string(),
            format::join(endings, " "),
        ]
    });
    format::table(["NODE", "RUNS", "ENDED"], rows)
}
