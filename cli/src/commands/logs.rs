//! `zeroshot logs`: follows a run's log.

use zeroshot_protocol::api::{Logs, RunLogs};
use zeroshot_protocol::ids::ExecutionId;

use crate::args::RunIdArgs;
use crate::follow::Follower;
use crate::format;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: RunIdArgs,
    /// Begin after this cursor instead of at the run's start
    #[arg(long, value_name = "CURSOR")]
    after: Option<String>,
    /// Show only the records of this execution
    #[arg(long, value_name = "ID")]
    execution: Option<ExecutionId>,
}

impl Args {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        let (target, run_id) = self.run.resolve().await?;
        let params_from = |from_cursor| Logs {
            run_id: run_id.clone(),
            from_cursor,
            execution: self.execution,
        };
        let print = |event| output.show(&event, format::log_line);
        Follower::new(&target)?
            .follow::<RunLogs>(self.after, params_from, print)
            .await?;
        Ok(())
    }
}
