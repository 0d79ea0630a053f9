//! Takes files from the user's project, for both kinds of local workspace.

use std::fs;
use std::path::{Path, PathBuf};

use ignore::gitignore::Gitignore;
use zeroshot_error::{Context, Result, bail};
use zeroshot_git::{Capture, LocalCheckout, Refs, patterns};
use zeroshot_host::run_blocking;
use zeroshot_ledger::{Snapshot, WorkspaceState};
use zeroshot_protocol::ids::ObjectId;
use zeroshot_workspace::file_copy::{CopyRequest, IgnoredFilesCopy};
use zeroshot_workspace::ignored::Scan;
use zeroshot_workspace::relocation::Relocation;

use super::checkout;
use crate::context::RunContext;
use crate::listing::listed_paths;

/// The file in a local run's storage with the part of the change that came from the user's project,
/// through `--include-uncommitted` or `deliverIgnored`. `zeroshot apply` leaves that part out.
pub const USER_CHANGES_PATCH: &str = "seed.patch";

pub async fn write_seed_patch(run: &RunContext, tree: &ObjectId) -> Result<()> {
    let patch = run.machine.storage.join(USER_CHANGES_PATCH);
    let draft = patch.with_extension("draft");
    run.repository.write_patch(tree, &draft).await?;
    fs::File::open(&draft)?.sync_data()?;
    Ok(fs::rename(draft, patch)?)
}

/// Creates the run's repository, with the tags and remote branches of the user's clone.
pub async fn open_repository(
    run: &RunContext,
    checkout: &LocalCheckout,
    state: Option<&WorkspaceState>,
) -> Result<Snapshot> {
    let refs = match &checkout.git {
        Some([_, clone]) => Refs::of_clone(clone, &run.paths.private()).await,
        None => Ok(Refs::default()),
    };
    let refs = refs.context("cannot list your tags and branches")?;
    checkout::open_repository(run, &refs, state).await
}

/// Copies the user's `ignored` files into the workspace, because its tests may need them.
pub async fn copy_from_project(
    run: &RunContext,
    project: &Path,
    ignored: Vec<PathBuf>,
) -> Result<()> {
    let workspace = run.workspace();
    let relocation = Relocation::new(&run.paths_to_relocate(), &workspace)?;
    let delivered = patterns::matcher(run.deliver_ignored())?;
    let request = CopyRequest {
        relocation: Some(relocation.except(delivered)),
        cancel: run.ending.clone(),
        ..CopyRequest::new(project, &workspace, ignored)
    };
    let copy = run_blocking(|| IgnoredFilesCopy::create(request))
        .await
        .context("cannot copy your ignored files")?;
    if !copy.too_large.is_empty() {
        let warning = format!(
            "The workspace lacks these ignored files, as all together are over 10 GiB or a \
             million files: {}",
            listed_paths(&copy.too_large)
        );
        run.events.warn(warning).await;
    }
    Ok(())
}

/// Fails if one of the user's own files holds a secret. No agent should be asked to remove it.
pub fn refuse_users_secrets(capture: &Capture) -> Result<()> {
    match capture.leaks.first() {
        Some(leak) => bail!("your file {leak}, so it cannot be recorded; name it in .gitignore"),
        None => Ok(()),
    }
}

/// Lists the user's ignored files one by one, so that a new file beside them can still be
/// delivered.
pub async fn list_user_ignored_files(
    project: &Path,
    ignored: Vec<PathBuf>,
) -> Result<Vec<PathBuf>> {
    let project = project.to_owned();
    run_blocking(move || Ok(Scan::of(&project, &ignored, &Gitignore::empty()).into_paths())).await
}
