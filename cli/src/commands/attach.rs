//! `zeroshot attach`: follows the output of one running execution.

use zeroshot_protocol::api::{Attach, RunAttach};
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_protocol::status::{Activity, AttachEvent};

use crate::args::RunIdArgs;
use crate::follow::Follower;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: RunIdArgs,
    /// The execution's id from `zeroshot status`, such as exec-3
    execution: ExecutionId,
}

impl Args {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        let (target, run_id) = self.run.resolve().await?;
        let params = Attach {
            run_id,
            execution: self.execution,
        };
        let print = |event| output.show(&event, format_event);
        Follower::new(&target)?
            .follow::<RunAttach>(None, |_| params.clone(), print)
            .await?;
        Ok(())
    }
}

fn format_event(event: &AttachEvent) -> String {
    match &event.event {
        Activity::Working => format!("{} is working.", event.execution),
        Activity::Output { text } => text.clone(),
        Activity::Settled => format!("{} has settled.", event.execution),
    }
}
