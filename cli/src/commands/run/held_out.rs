//! Reads the folder that `--held-out` names.

use std::path::Path;

use anyhow::{Context, ensure};
use zeroshot_protocol::plan::RuntimePlan;
use zeroshot_test_gate::HeldOut;

use crate::git;

/// Returns the folder as an archive. `project` is the directory that the run starts from.
pub fn read(folder: &Path, project: Option<&Path>, plan: &RuntimePlan) -> anyhow::Result<Vec<u8>> {
    ensure!(
        plan.has_test_gate(),
        "`--held-out` needs a `tests` gate, and the process has none; add one"
    );
    let context = || format!("cannot hold out {}", folder.display());
    let held_out = HeldOut::read_directory(folder).with_context(context)?;
    let path = folder.canonicalize().with_context(context)?;
    let working_copy = git::working_copy_root(project);
    let working_copy = working_copy.and_then(|root| root.canonicalize().ok());
    ensure!(
        working_copy.is_none_or(|root| !path.starts_with(root)),
        "{}: it is inside the repository, where agents could read it; move it out",
        context()
    );
    Ok(held_out.to_archive()?)
}
