//! The workspace of a local run that delivers: a copy of the user's project that goes with the run.
//!
//! The user's folder is only read, at the start. So they can go on working and start other runs,
//! and a restart treats the workspace as it would on a target.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use ignore::gitignore::Gitignore;
use zeroshot_ledger::{Snapshot, WorkspaceState};
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::status::Speaker;

use super::{RunExecutor, listed, listed_paths};
use zeroshot_git::patterns;
use zeroshot_git::{Capture, LocalCheckout, PathList};
use zeroshot_host::folders;
use zeroshot_workspace::editable_installs;
use zeroshot_workspace::ignored::Scan;
use zeroshot_workspace::relocation::Relocation;
use zeroshot_workspace::replica::{CopyRequest, IgnoredFilesCopy};

/// The file in a local run's folder with the part of the change that came from the user's folder,
/// through `--include-uncommitted` or `deliverIgnored`. `zeroshot apply` leaves that part out.
pub const SEED_PATCH: &str = "seed.patch";
const REBUILT: &str = "\
The workspace has the checkpoint's files and your ignored ones. If a node needs ignored files that an \
earlier step made, `zeroshot resume --restart` runs that step again.";
const CREATED_MARKER: &str = "private/local-workspace";
/// The user's variables that may name a toolchain or an environment inside their project.
const PATH_VARIABLES: [&str; 10] = [
    "PATH",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "PYTHONPATH",
    "LD_LIBRARY_PATH",
    "PKG_CONFIG_PATH",
    "GEM_HOME",
    "GEM_PATH",
    "GOPATH",
    "PNPM_HOME",
];

impl RunExecutor {
    /// The folder in which the user started a local run, wherever its steps work.
    pub(super) fn local_folder(&self) -> Option<&LocalCheckout> {
        self.runner.local.as_ref()?.folder.as_ref()
    }

    /// Whether the run needs a local workspace and has none. The released version began such runs
    /// in the user's folder, and they go on from their last checkpoint.
    pub(super) fn lacks_local_workspace(&self) -> bool {
        self.local_folder().is_some()
            && self.users_folder().is_none()
            && !self.folder.join(CREATED_MARKER).exists()
    }

    /// Returns the files that the workspace starts with.
    pub(super) async fn seed(
        &self,
        folder: &LocalCheckout,
        workspace_state: Option<&WorkspaceState>,
    ) -> anyhow::Result<Snapshot> {
        self.repository
            .adopt(folder, &self.users_index())
            .context("cannot copy your index")?;
        let start = self.starting_tree(workspace_state).await?;
        if workspace_state.is_some() || !folder.includes_uncommitted {
            return Ok(Snapshot {
                tree: start,
                pack: None,
                base: None,
            });
        }
        let tree = self.take_uncommitted(folder, &start).await?;
        let mut pack = None;
        if tree != start {
            pack = Some(self.store(&[&tree], &[&start]).await?);
        }
        Ok(Snapshot {
            tree,
            pack,
            base: None,
        })
    }

    /// Reads the user's edits only once, so that a restart does not take later ones.
    async fn take_uncommitted(
        &self,
        folder: &LocalCheckout,
        base: &ObjectId,
    ) -> anyhow::Result<ObjectId> {
        let patch = self.runner.storage.join(SEED_PATCH);
        if patch.exists() {
            return self.repository.read_patch(&patch).await;
        }
        let index = self.users_index();
        self.repository
            .note_tracked_ignored(&folder.path, &index)
            .await?;
        let capture = self.capture(&folder.path, &index, base).await?;
        refuse_users_secrets(&capture)?;
        ensure!(
            capture.unreadable.is_empty(),
            "Git cannot read some of your files ({}); make them readable, or name them in .gitignore",
            listed(&capture.unreadable)
        );
        let edits = self
            .repository
            .inspect_submodules(&folder.path, &index, None)
            .await?
            .edits;
        ensure!(
            edits.is_empty(),
            "your edits inside a submodule cannot be delivered ({}); commit and push them there first",
            listed_paths(&edits)
        );
        self.write_seed_patch(&capture.tree).await?;
        Ok(capture.tree)
    }

    pub(super) async fn write_seed_patch(&self, tree: &ObjectId) -> anyhow::Result<()> {
        let patch = self.runner.storage.join(SEED_PATCH);
        let draft = patch.with_extension("draft");
        self.repository.write_patch(tree, &draft).await?;
        fs::File::open(&draft)?.sync_data()?;
        Ok(fs::rename(draft, patch)?)
    }

    /// Returns the run's files as the first node finds them.
    pub(super) async fn create_local_workspace(
        &self,
        folder: &LocalCheckout,
        mut seed: Snapshot,
        workspace_state: Option<&WorkspaceState>,
    ) -> anyhow::Result<Snapshot> {
        self.check_out(&seed.tree).await?;
        let ignored = self.repository.ignored(&folder.path, &self.index()).await?;
        let private = private_paths(&folder.path, ignored.clone()).await?;
        PathList::Private.write(&self.index(), private)?;
        self.copy_from_project(folder.project(), ignored).await?;
        if workspace_state.is_some() {
            self.feed.say(Speaker::Engine, REBUILT).await;
        } else if !folder.includes_uncommitted && !self.deliver_ignored().is_empty() {
            let capture = self.capture_workspace(&seed.tree).await?;
            refuse_users_secrets(&capture)?;
            self.write_seed_patch(&capture.tree).await?;
            seed = self.save("start", &capture).await?;
        }
        fs::write(self.folder.join(CREATED_MARKER), "")?;
        Ok(seed)
    }

    /// Gives the workspace what its tests need beside the tree: submodules, and the `ignored` files.
    pub(super) async fn copy_from_project(
        &self,
        project: &Path,
        mut ignored: Vec<PathBuf>,
    ) -> anyhow::Result<()> {
        let workspace = self.workspace();
        let submodules = self
            .repository
            .check_out_submodules(&workspace, &self.index(), project)
            .await;
        let submodules = submodules.context("cannot check out your submodules")?;
        if !submodules.missing.is_empty() {
            let warning = format!(
                "These submodules are empty, because your clones of them lack the recorded commit. \
                 Run `git submodule update` before the next run: {}",
                listed_paths(&submodules.missing)
            );
            self.feed.warn(warning).await;
        }
        ignored.extend(submodules.ignored);
        let relocation = Relocation::new(&self.paths_to_relocate(), &workspace)?;
        let delivered = patterns::matcher(self.deliver_ignored())?;
        let order = CopyRequest {
            relocation: Some(relocation.except(delivered)),
            cancel: self.ending.clone(),
            ..CopyRequest::new(project, &workspace, ignored)
        };
        let copied = folders::blocking(|| IgnoredFilesCopy::make(order)).await;
        let left_out = copied.context("cannot copy your ignored files")?.left_out;
        if !left_out.is_empty() {
            let warning = format!(
                "The workspace lacks these ignored files, as all together are over 10 GiB or a \
                 million files: {}",
                listed_paths(&left_out)
            );
            self.feed.warn(warning).await;
        }
        Ok(())
    }

    /// Returns the paths that a copy must not refer to. Docker mounts every copy at the same path.
    pub(super) fn paths_to_relocate(&self) -> Vec<PathBuf> {
        if self.runner.sandbox.docker().is_some() {
            return Vec::new();
        }
        let mut paths = vec![self.workspace()];
        if let Some(folder) = self.local_folder() {
            paths.push(folder.project().into());
            paths.extend(folder.alias.clone());
        }
        paths
    }

    /// Points the variables that name the user's project at the copy in which a job works.
    pub(super) fn relocate_variables(
        &self,
        environment: &mut BTreeMap<String, String>,
        copy: &Path,
    ) -> anyhow::Result<()> {
        if self
            .local_folder()
            .is_none_or(|folder| folder.project() == copy)
        {
            return Ok(());
        }
        let relocation = Relocation::new(&self.paths_to_relocate(), copy)?;
        let declared = self
            .brief
            .environment
            .variables
            .keys()
            .map(|name| name.as_str());
        for name in declared.chain(PATH_VARIABLES) {
            let value = environment
                .get(name)
                .cloned()
                .or_else(|| std::env::var(name).ok());
            if let Some(value) = value.and_then(|value| relocation.rewrite(&value)) {
                environment.insert(name.into(), value);
            }
        }
        Ok(())
    }

    /// Points the user's Python environments back at their project, once all nodes have ended.
    pub(super) async fn repair_editable_installs(&self) {
        let Some(folder) = self.local_folder().cloned() else {
            return;
        };
        let run_folder = self.folder.clone();
        let repaired = folders::blocking(move || {
            editable_installs::point_back(&folder.python_sites, &run_folder, folder.project())
        });
        if let Err(error) = repaired.await {
            let warning =
                format!("Install your project into your Python environment again: {error:#}");
            self.feed.warn(warning).await;
        }
    }

    /// The engine's copy of the user's index.
    fn users_index(&self) -> PathBuf {
        self.folder.join("private/users-index")
    }
}

/// No agent is to blame for a secret in a file of the user's, or should take it out.
pub(super) fn refuse_users_secrets(capture: &Capture) -> anyhow::Result<()> {
    match capture.leaks.first() {
        Some(leak) => bail!("your file {leak}, so it cannot be recorded; name it in .gitignore"),
        None => Ok(()),
    }
}

/// Lists the user's ignored files one by one, so that a new file beside them can still be delivered.
pub(super) async fn private_paths(
    project: &Path,
    ignored: Vec<PathBuf>,
) -> anyhow::Result<Vec<PathBuf>> {
    let project = project.to_owned();
    folders::blocking(move || Ok(Scan::of(&project, &ignored, &Gitignore::empty()).into_paths()))
        .await
}
