//! `zeroshot diff`: prints a run's change as a Git patch.

use std::io::{self, IsTerminal};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;
use zeroshot_protocol::delivery::Diff;

use crate::args::RunIdArgs;
use crate::output::{self, Output};
use crate::patch;

/// Prints the patch itself even into a pipe, so that `git apply` can read it.
pub async fn execute(run: RunIdArgs, output: Output) -> anyhow::Result<()> {
    let (target, run_id) = run.resolve().await?;
    let patch = patch::fetch(&target, &run_id, None).await?;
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
