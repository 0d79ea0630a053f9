//! The workspace of a run on a target, or of a local run in containers: a checkout of the source,
//! prepared by the run's hooks.

use std::sync::Arc;

use async_trait::async_trait;
use zeroshot_error::{Error, Result};
use zeroshot_git::{FetchError, Mirrors, Refs};
use zeroshot_ledger::{Abort, Snapshot, WorkspaceState};
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::source::Address;

use super::local_copy::LocalCopy;
use super::{Populated, Workspace, checkout};
use crate::context::RunContext;
use crate::environment::{RunEnvironment, StartupError, StartupRequest, Trust};
use crate::error::RunError;
use crate::listing::listed;
use crate::review::{ReviewWorkspaces, copy_verifier_tools};
use crate::snapshots::{capture, omissions};

pub struct ManagedWorkspace {
    pub run: Arc<RunContext>,
    pub environment: RunEnvironment,
    pub reviews: Arc<ReviewWorkspaces>,
}

#[async_trait]
impl Workspace for ManagedWorkspace {
    async fn load_source(
        &self,
        state: Option<&WorkspaceState>,
        is_rebuild: bool,
    ) -> Result<Snapshot, RunError> {
        if let Some(checkout) = self.run.machine.checkout().cloned() {
            let run = self.run.clone();
            return LocalCopy { run, checkout }
                .load_source(state, is_rebuild)
                .await;
        }
        let refs = self.fetch(state.is_none(), is_rebuild).await?;
        Ok(checkout::open_repository(&self.run, &refs, state).await?)
    }

    async fn populate(
        &self,
        start: Snapshot,
        state: Option<&WorkspaceState>,
    ) -> Result<Populated, RunError> {
        let run = &*self.run;
        let trust = self.environment.trust_in_source().await?;
        let image = run
            .unless_ending(self.environment.prepare_image(trust))
            .await?;
        let image = self.environment.run_setup(image, trust).await?;
        let is_changed = state.is_some_and(|state| state.tree != state.start);
        let trust_in_files = if is_changed { Trust::Untrusted } else { trust };
        run.unless_ending(checkout::check_out(run, &start.tree))
            .await?;
        let startup = self.environment.startup_job(image.clone());
        let tree = start.tree.clone();
        let index = run.paths.index();
        let request = startup.as_ref().map(|job| StartupRequest {
            job,
            tree: &tree,
            index: &index,
            trust: trust_in_files,
            uses_cache: true,
            cancel: &run.ending,
        });
        let mut cache_key = None;
        if let Some(request) = &request {
            cache_key = match self.environment.start_up(request).await {
                Err(StartupError::Hook(cause)) => {
                    let cause = self.environment.explain_withheld(cause, request.trust);
                    return Err(StartupError::Hook(cause).into());
                }
                started => started?,
            };
        }
        self.environment.check_agents(image.clone()).await?;
        copy_verifier_tools(run, &self.reviews, state, image.clone(), trust).await?;
        let source = run.spec.source.as_ref();
        let has_change = source.is_some_and(|source| source.change.is_some());
        let snapshot = match state {
            Some(state) => {
                self.reapply_snapshot(state).await?;
                if run.has_startup_hook() {
                    let capture = capture::capture_workspace(run, &state.tree).await?;
                    omissions::excuse_unreadable(run, &capture).await?;
                }
                None
            }
            None if run.has_startup_hook() || has_change => Some(self.first_snapshot().await?),
            None => Some(start),
        };
        if let (Some(key), Some(request), Some(first)) = (cache_key, &request, &snapshot) {
            self.environment
                .save_to_cache(key, request, &first.tree)
                .await;
        }
        Ok(Populated { snapshot, image })
    }

    async fn restore(&self, tree: &ObjectId, _: &WorkspaceState) -> Result<()> {
        self.write_to_workspace(checkout::reset(&self.run, tree))
            .await
    }
}

impl ManagedWorkspace {
    /// Fetches the source into the team's mirror, and returns the refs that a clone would have.
    async fn fetch(&self, is_first: bool, is_rebuild: bool) -> Result<Refs, RunError> {
        let Some((source, mirror)) = &self.run.repository.source else {
            return Ok(Refs::default());
        };
        // A run that was prepared before has already proved that its credentials can read.
        if is_rebuild && let Some(refs) = Mirrors::cached(mirror, &source.revision) {
            return Ok(refs);
        }
        let remote = &self.run.source()?.remote;
        let message = format!("Fetching {} at {}.", remote.address, source.revision);
        self.run.events.info(message).await;
        let mirrors = &self.run.machine.mirrors;
        let explain = |error, commit| explain(error, &remote.address, commit, is_rebuild);
        let refs = mirrors.update(mirror, remote, Some(&source.branch)).await;
        let refs = refs.map_err(|error| explain(error, &source.revision))?;
        // A pull request's change is needed only once, since the first snapshot stores its files.
        let change = source.change.as_ref().filter(|_| is_first);
        for commit in [&source.revision].into_iter().chain(change) {
            let fetched = mirrors.fetch_commit(mirror, remote, commit).await;
            fetched.map_err(|error| explain(error, commit))?;
        }
        Ok(refs)
    }

    /// Records what the source's `change` and the `startup` hook have made of the base.
    async fn first_snapshot(&self) -> Result<Snapshot, RunError> {
        let run = &*self.run;
        let base = run.repository.tree_of(&run.repository.base()).await?;
        let capture = capture::capture_workspace(run, &base).await?;
        if !capture.leaks.is_empty() {
            let cause = Error::permanent(format!(
                "the `startup` hook put a secret into the work: {}. Have Git ignore the file, or \
                 write it outside the workspace",
                listed(&capture.leaks)
            ));
            let reason = Abort::EnvironmentSetupFailed;
            return Err(RunError { reason, cause });
        }
        omissions::excuse_unreadable(run, &capture).await?;
        Ok(capture::save(run, "start", &capture).await?)
    }

    /// Undoes what a repeated `startup` hook did to the files that steps had changed, so that it
    /// cannot slip into a tree that was approved.
    async fn reapply_snapshot(&self, state: &WorkspaceState) -> Result<()> {
        let run = &self.run;
        if !run.has_startup_hook() {
            return Ok(());
        }
        let workspace = run.paths.own_workspace();
        let index = run.paths.index();
        let repository = &run.repository;
        let write = repository.check_out_changes(&state.start, &state.tree, &workspace, &index);
        self.write_to_workspace(write).await
    }

    async fn write_to_workspace(&self, write: impl Future<Output = Result<()>>) -> Result<()> {
        let startup = self.environment.startup_job(None);
        let workspace = self.run.paths.own_workspace();
        self.environment
            .write_to_workspace(startup.as_ref(), &workspace, write)
            .await
    }
}

/// Gives a failed fetch its reason and its advice.
fn explain(error: FetchError, address: &Address, commit: &ObjectId, is_rebuild: bool) -> RunError {
    if let FetchError::UnknownRevision(_) = error {
        let cause = Error::from(error).context(format!(
            "{address} has no commit {commit} with all its history; push it first, and use no \
             shallow clone"
        ));
        let reason = Abort::SourceRevisionUnknown;
        return RunError { reason, cause };
    }
    let advice = match address {
        Address::Directory(_) => "it must be a repository that the target's user owns",
        _ => {
            "check the address, the credentials (`--source-connection`, or a stored connection \
             that the key may use) and the target's `--git-ca`"
        }
    };
    let cause = Error::from(error).context(format!("cannot fetch {address}; {advice}"));
    RunError::unavailable_source(cause, is_rebuild)
}
