//! `zeroshot watch`: follows a run's status, in the live view if the output is a terminal.

use crate::args::RunIdArgs;
use crate::follow::Follower;
use crate::output::Output;
use crate::{live_view, run_progress};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: RunIdArgs,
    /// Begin after this cursor instead of at the run's start
    #[arg(long, value_name = "CURSOR")]
    after: Option<String>,
}

impl Args {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        let (target, run_id) = self.run.resolve().await?;
        let follower = Follower::new(&target)?;
        if output.supports_live_view() && self.after.is_none() {
            // The view draws the past from the run's history, so it needs only new log lines.
            let log_cursor = target.inspect_run(&run_id).await?.run.at_cursor;
            live_view::show(follower, &target, &run_id, Some(log_cursor)).await?;
            return Ok(());
        }
        run_progress::print_status_changes(follower, &target, &run_id, self.after, output).await?;
        Ok(())
    }
}
