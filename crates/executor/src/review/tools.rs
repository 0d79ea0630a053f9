//! Gives verifiers their own copy of `$ZEROSHOT_TOOLS`, made from files that no writer has touched.

use std::path::Path;

use zeroshot_error::{Context, Result, ensure};
use zeroshot_host::{directories, run_blocking};
use zeroshot_ledger::WorkspaceState;
use zeroshot_protocol::plan::Workspace as WorkspaceMode;
use zeroshot_workspace::file_copy::{CopyRequest, IgnoredFilesCopy};

use super::workspaces::{ReviewWorkspace, ReviewWorkspaces, verifier_tools};
use crate::context::RunContext;
use crate::environment::Trust;
use crate::error::RunError;

/// Copies the tools that the `startup` hook has just installed.
///
/// If steps have changed the workspace already, the hook has run the writer's code. It is then run
/// once more, on the tree that the run started from, and the tools are taken from there.
pub async fn copy_verifier_tools(
    run: &RunContext,
    reviews: &ReviewWorkspaces,
    state: Option<&WorkspaceState>,
    image: Option<String>,
    trust: Trust,
) -> Result<(), RunError> {
    let mut nodes = run.spec.nodes.values();
    let has_verifiers = nodes.any(|node| node.is_verifier() && node.worker.delivery().is_none());
    if !has_verifiers || verifier_tools(run) == run.paths.tools() {
        return Ok(());
    }
    let Some(state) = state.filter(|state| state.tree != state.start) else {
        return Ok(copy_tools(run, &run.paths.tools()).await?);
    };
    let workspace = ReviewWorkspace {
        trust,
        ..reviews.describe("start".into(), &state.start, WorkspaceMode::Clean)
    };
    reviews.populate(&workspace, image, &run.ending).await?;
    if let Some(startup) = reviews.startup_job(&workspace, None) {
        copy_tools(run, &startup.tools).await?;
    }
    Ok(reviews.remove(&workspace).await?)
}

async fn copy_tools(run: &RunContext, from: &Path) -> Result<()> {
    let to = verifier_tools(run);
    let owner = run.sandbox().job_user();
    directories::create_private(&to)?;
    directories::chown_recursive(to.clone(), owner).await?;
    let entries = from.read_dir()?.flatten();
    let paths = entries.map(|entry| entry.file_name().into()).collect();
    let request = CopyRequest {
        owner,
        cancel: run.ending.clone(),
        ..CopyRequest::new(from, &to, paths)
    };
    let copy = run_blocking(|| IgnoredFilesCopy::create(request))
        .await
        .context("cannot copy the run's tools")?;
    ensure!(
        copy.too_large.is_empty(),
        "$ZEROSHOT_TOOLS is over 10 GiB or a million files; install the large tools with `setup`, \
         elsewhere"
    );
    Ok(())
}
