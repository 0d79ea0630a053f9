//! `zeroshot steer`: adds words to the task of a run that is going.

use zeroshot_protocol::api::RunSteer;
use zeroshot_protocol::task::Steer;

use crate::args::{RunIdArgs, WordsArg};
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: RunIdArgs,
    /// What the worker is to do differently, or `-` to read that from stdin
    words: WordsArg,
}

impl Args {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        let (target, run_id) = self.run.resolve().await?;
        let words = self.words.read()?;
        let steered = target
            .call_with_retries::<RunSteer>(&Steer { run_id, words })
            .await?;
        output.show(&steered, |steered| match steered.is_repeat {
            true => "You have said this already, so nothing has changed.".into(),
            false => "The words are added to the task. The worker goes on with them.".into(),
        })
    }
}
