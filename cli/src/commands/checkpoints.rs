//! `zeroshot checkpoints`: lists the checkpoints from which a run can be resumed.

use zeroshot_protocol::api::RunCheckpoints;
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_protocol::resume::{Checkpoints, ListCheckpoints};

use crate::args::RunIdArgs;
use crate::format;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: RunIdArgs,
    /// Show the page that follows this checkpoint
    #[arg(long, value_name = "ID")]
    after: Option<ExecutionId>,
    /// The number of checkpoints per page, up to 100 [default: 50]
    #[arg(long, value_name = "COUNT")]
    limit: Option<u32>,
}

impl Args {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        let (target, run_id) = self.run.resolve().await?;
        let params = ListCheckpoints {
            run_id,
            after: self.after,
            limit: self.limit,
        };
        output.show(&target.call::<RunCheckpoints>(&params).await?, format_page)
    }
}

fn format_page(page: &Checkpoints) -> String {
    let rows = page.checkpoints.iter().map(|checkpoint| {
        [
            checkpoint.checkpoint_id.to_string(),
            checkpoint.created_at.to_string(),
            checkpoint.node.to_string(),
            format::join(&checkpoint.loop_iterations, "."),
            format::join(&checkpoint.map_indices, "."),
        ]
    });
    let mut text = format::table(["CHECKPOINT", "AT", "BEFORE", "ROUND", "ITEM"], rows);
    if let Some(last) = page.next_after {
        text += &format!("\nLater ones: add `--after {last}`");
    }
    text
}
