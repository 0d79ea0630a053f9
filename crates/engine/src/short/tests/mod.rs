//! Tests the short form from a file's text through admission and simulation.

mod errors;
mod routes;
mod soundness;

use crate::document::{Diagnostics, Document};
use crate::process::{PlanSource, Process};

/// Loads and checks a short file. The compiled graph must not cause any warnings of its own.
fn load(text: &str, plan: PlanSource) -> Result<Process, Diagnostics> {
    let process = Process::load(Document::parse("p.yaml", text.into())?, plan, None)?;
    let mut warnings = process.check()?;
    warnings.retain(|warning| warning.code != "unapproved-delivery");
    assert_eq!(warnings, [], "{text}");
    Ok(process)
}
