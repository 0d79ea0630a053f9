//! Records the workspace after each step, and rejects a step whose work cannot be kept whole.

pub mod capture;
pub mod omissions;
pub mod packs;
pub mod patches;

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::{Mutex, MutexGuard};
use zeroshot_error::{Context, Result};
use zeroshot_git::Capture;
use zeroshot_ledger::{ArtifactKind, Outcome, Report, WorkspaceState};
use zeroshot_protocol::ending::NodeError;
use zeroshot_protocol::graph::Type;
use zeroshot_protocol::ids::{ExecutionId, ObjectId};
use zeroshot_workspace::ignored::Author;

use crate::context::RunContext;
use crate::disk_limit;
use crate::error::RunError;
use crate::events::MAX_ARTIFACT_BYTES;
use crate::ignored_files::IgnoredFilesTracker;
use crate::listing::{MAX_LISTED, listed_paths};
use crate::retry::retry;

pub struct SnapshotManager {
    run: Arc<RunContext>,
    ignored: Arc<IgnoredFilesTracker>,
    /// The tree of the latest snapshot. The lock is held from taking a snapshot until it is
    /// reported, so that snapshots reach the ledger in order.
    latest: Mutex<Option<ObjectId>>,
    previews: Mutex<patches::Previews>,
}

impl SnapshotManager {
    pub fn new(
        run: Arc<RunContext>,
        ignored: Arc<IgnoredFilesTracker>,
        state: Option<&WorkspaceState>,
    ) -> Self {
        Self {
            run,
            ignored,
            previews: Mutex::default(),
            latest: Mutex::new(state.map(|state| state.tree.clone())),
        }
    }

    /// Returns the latest snapshot's tree. No snapshot is taken while the guard is held.
    pub async fn lock_latest(&self) -> MutexGuard<'_, Option<ObjectId>> {
        self.latest.lock().await
    }

    /// Adds a snapshot to the report of a step's turn, and reports the turn's end.
    pub async fn end_step(&self, execution: ExecutionId, mut report: Report, answer_type: &Type) {
        let events = &self.run.events;
        let mut latest = self.latest.lock().await;
        let before = latest.clone();
        let author = self.ignored.finish_writing(execution);
        let added = self.add_snapshot(execution, author, before.as_ref(), &mut report);
        // Going on after an error would let a reviewer approve an older tree than was written.
        if let Err(error) = added.await {
            events.abort(error).await;
        }
        let after = report.snapshot.as_ref().map(|taken| taken.tree.clone());
        *latest = after.clone().or(before.clone());
        events.end_turn(execution, report, Some(answer_type)).await;
        drop(latest);
        // The patch comes last, so that the next node does not wait for it.
        if let Some((before, after)) = before.zip(after)
            && before != after
        {
            self.emit_patch(execution, &before, &after).await;
        }
    }

    async fn add_snapshot(
        &self,
        execution: ExecutionId,
        author: Author,
        before: Option<&ObjectId>,
        report: &mut Report,
    ) -> Result<(), RunError> {
        let run = &*self.run;
        if let Some(bytes) = disk_limit::oversized_edits(run).await {
            let mebibytes = bytes.div_ceil(1 << 20);
            let warning = format!(
                "The edits of {execution} are not kept, as they take {mebibytes} MiB. A resumed \
                 run starts from the files before them."
            );
            run.events.warn(warning).await;
            report.outcome = Outcome::Cancelled;
            return Ok(());
        }
        let saved = retry(run, &run.ending, || async {
            let before = before.context("the run has no workspace")?;
            let capture = capture::capture_workspace(run, before).await?;
            let snapshot = capture::save(run, &execution.to_string(), &capture).await?;
            Ok((snapshot, capture))
        });
        let (snapshot, capture) = match saved.await {
            Ok(saved) => saved,
            Err(error) => {
                let warning = format!("The edits of {execution} are not kept: {:#}", error.cause);
                run.events.warn(warning).await;
                return Err(error);
            }
        };
        report.snapshot = Some(snapshot);
        let workspace = run.workspace();
        let omissions = retry(run, &run.ending, || async {
            let inspection = self.inspect(execution, author, &capture);
            Ok(capture::with_timeout(&workspace, inspection).await?)
        });
        match (omissions.await?, &report.outcome) {
            (None, _) => {}
            // The answer does not stand while a part of the work is left out. An agent gets this
            // failure as a correction, and can fix it.
            (Some(omissions), Outcome::Answered(_)) => {
                report.outcome = Outcome::failed(NodeError::Malformed, omissions);
            }
            (Some(omissions), _) => {
                let message = format!("Note that {omissions}.");
                run.events.log_execution(execution, message).await;
            }
        }
        Ok(())
    }

    /// Looks at what the snapshot does not cover: submodules and ignored files. Returns a
    /// description of the work that is left out, if there is any.
    async fn inspect(
        &self,
        execution: ExecutionId,
        author: Author,
        capture: &Capture,
    ) -> Result<Option<String>> {
        let submodule_edits = capture::submodule_edits(&self.run, &capture.tree).await?;
        let omissions = omissions::describe(&self.run, capture, &submodule_edits).await;
        let withheld = self.ignored.update(author).await?;
        self.log_ignored_files(execution, &withheld, &capture.no_longer_ignored)
            .await;
        Ok(omissions)
    }

    async fn log_ignored_files(
        &self,
        execution: ExecutionId,
        withheld: &[PathBuf],
        no_longer_ignored: &[PathBuf],
    ) {
        if !withheld.is_empty() {
            let message = format!(
                "Checks do not get the ignored files that it wrote ({}), unless `keepIgnored` or \
                 `deliverIgnored` names them: {}",
                withheld.len(),
                listed_paths(withheld.iter().take(MAX_LISTED))
            );
            self.run.events.log_execution(execution, message).await;
        }
        if !no_longer_ignored.is_empty() {
            let message = format!(
                "These were ignored in your directory, so they stay out of the change unless \
                 `deliverIgnored` names them: {}",
                listed_paths(no_longer_ignored)
            );
            self.run.events.log_execution(execution, message).await;
        }
    }

    async fn emit_patch(&self, execution: ExecutionId, before: &ObjectId, after: &ObjectId) {
        // More is read than is kept, so that no secret is cut in two before it is redacted.
        let max_bytes = 2 * MAX_ARTIFACT_BYTES;
        let patch = self.run.repository.patch_preview(before, after, max_bytes);
        let patch = patch
            .await
            .unwrap_or_else(|error| format!("The change cannot be shown: {error:#}"));
        self.run
            .events
            .emit_artifact(execution, ArtifactKind::Patch, &patch)
            .await;
    }
}
