//! Finds the parts of a step's work that a snapshot cannot hold, so that none is dropped in
//! silence.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;

use zeroshot_error::Result;
use zeroshot_git::Capture;

use crate::context::RunContext;
use crate::listing::{listed, listed_paths};

/// Lists what Git could not read before the first step, which is no step's fault.
const UNREADABLE_AT_START: &str = "unreadable";

/// Warns about the files that are unreadable from the start, and excuses later steps for them.
pub async fn excuse_unreadable(run: &RunContext, capture: &Capture) -> Result<()> {
    if capture.unreadable.is_empty() {
        return Ok(());
    }
    let names = listed(&capture.unreadable);
    let warning = format!("The run goes on without what Git cannot read: {names}");
    run.events.warn(warning).await;
    let lines = Vec::from_iter(capture.unreadable.iter().cloned()).join("\n");
    let file = run.paths.private().join(UNREADABLE_AT_START);
    Ok(fs::write(file, lines)?)
}

/// Describes what the capture lacks of a step's work, and what to do about it.
pub async fn describe(
    run: &RunContext,
    capture: &Capture,
    submodule_edits: &[PathBuf],
) -> Option<String> {
    let mut omissions = Vec::new();
    if !capture.leaks.is_empty() {
        omissions.push(format!(
            "a file with a secret is not kept, and {}. Take the secret out, and read it from the \
             environment; a value that is no secret belongs in the run's `variables`",
            listed(&capture.leaks)
        ));
    }
    let excused = fs::read_to_string(run.paths.private().join(UNREADABLE_AT_START));
    let excused = excused.unwrap_or_default();
    let excused: HashSet<_> = excused.lines().collect();
    let mut unreadable = Vec::from_iter(&capture.unreadable);
    unreadable.retain(|line| !excused.contains(line.as_str()));
    if !unreadable.is_empty() {
        omissions.push(format!(
            "what Git cannot read is not kept ({}). Fix that, delete the file, or have Git ignore \
             it",
            listed(unreadable)
        ));
    }
    if !submodule_edits.is_empty() {
        let edits = listed_paths(submodule_edits);
        if run.repository.is_in_users_directory {
            // The edits stay in the user's own directory, and may well be the user's.
            let warning = format!("`zeroshot diff` lacks the edits in submodules: {edits}");
            run.events.warn(warning).await;
        } else {
            omissions.push(format!(
                "edits inside a submodule cannot be kept or delivered ({edits}). Undo them; such \
                 a change must be made in the submodule's own repository. A submodule may be \
                 moved only to a commit on one of its remote's branches or tags"
            ));
        }
    }
    (!omissions.is_empty()).then(|| omissions.join(". Also, "))
}
