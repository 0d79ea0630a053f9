//! `zeroshot force-stop`: stops a run, and prints its resulting status.

use zeroshot_protocol::api::{RunForce, RunRef};

use super::status::format_run;
use crate::args::RunIdArgs;
use crate::output::Output;

pub async fn execute(run: RunIdArgs, output: Output) -> anyhow::Result<()> {
    let (target, run_id) = run.resolve_in_all_teams().await?;
    let run = target.call::<RunForce>(&RunRef { run_id }).await?;
    output.show(&run, |run| format_run(run, ""))
}
