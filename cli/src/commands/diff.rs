//! `zeroshot diff`: prints a run's change as a Git patch.

use std::io::{self, IsTerminal};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;
use zeroshot_protocol::delivery::Diff;
use zeroshot_protocol::ids::ObjectId;

use crate::args::RunIdArgs;
use crate::output::{self, Output};
use crate::patch;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: RunIdArgs,
    /// Show the change of this tree, from `zeroshot inbox` [default: the run's latest files]
    #[arg(long, value_name = "ID")]
    tree: Option<ObjectId>,
}

/// Prints the patch itself even into a pipe, so that `git apply` can read it.
pub async fn execute(Args { run, tree }: Args, output: Output) -> anyhow::Result<()> {
    let (target, run_id) = run.resolve().await?;
    let patch = patch::fetch(&target, &run_id, tree).await?;
    if output.has_json_flag {
        let diff = Diff {
            base: patch.base,
            tree: patch.tree,
            bytes: STANDARD.encode(patch.bytes),
        };
        output::print_line(json!(diff))
    } else if io::stdout().is_terminal() {
        output::print_bytes(patch.to_safe_text().as_bytes())
    } else {
        output::print_bytes(&patch.bytes)
    }
}
