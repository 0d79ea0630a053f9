//! `zeroshot diff`: prints a finished run's change as a Git patch.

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
    let patch = patch::fetch(&target, &run_id).await?;
    if output.has_json_flag {
        let diff = Diff {
            base: patch.base,
            tree: patch.tree,
            bytes: STANDARD.encode(patch.bytes),
        };
        output::print_line(json!(diff))
    } else if io::stdout().is_terminal() {
        output::print_bytes(sanitize(&patch.bytes).as_bytes())
    } else {
        output::print_bytes(&patch.bytes)
    }
}

/// Replaces control characters, so that a file's contents cannot control the terminal.
fn sanitize(patch: &[u8]) -> String {
    let is_unsafe = |character: char| character.is_control() && !"\n\t".contains(character);
    String::from_utf8_lossy(patch)
        .replace("\r\n", "\n")
        .replace(is_unsafe, "\u{fffd}")
}
