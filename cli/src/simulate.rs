//! `zeroshot simulate`.

use std::path::PathBuf;

use zeroshot_engine::simulate::simulate;

use crate::definition::Definition;
use crate::files;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    definition: Definition,
    /// What each node answers, such as {"worker": [{"error": "crash"}, {"output": null}]}
    #[arg(long, value_name = "FILE")]
    script: PathBuf,
}

impl Args {
    pub fn execute(self, output: Output) -> anyhow::Result<()> {
        let simulation = simulate(self.definition.admit()?, &files::read("script", &self.script)?)?;
        output.show(&simulation, |simulation| format!("{:#}", serde_json::json!(simulation)))
    }
}
