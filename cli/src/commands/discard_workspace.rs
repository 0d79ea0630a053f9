//! `zeroshot discard-workspace`: deletes a finished run's snapshots and secrets.

use zeroshot_protocol::api::{RunDiscard, RunRef};

use crate::args::RunIdArgs;
use crate::output::Output;

pub async fn execute(run: RunIdArgs, output: Output) -> anyhow::Result<()> {
    let (target, run_id) = run.resolve().await?;
    let result = target.call::<RunDiscard>(&RunRef { run_id }).await?;
    output.show(&result, |result| {
        if result.discarded {
            "Deleted the run's snapshots and secrets.".into()
        } else {
            "The run had nothing to delete.".into()
        }
    })
}
