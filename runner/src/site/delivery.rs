//! Push delivery: the turn's tree, as one commit, on the run's own branch.

use std::time::Duration;

use anyhow::Context;
use serde_json::json;
use tokio_util::sync::CancellationToken;
use zeroshot_protocol::graph::Executable;
use zeroshot_protocol::ledger::{NodeError, Outcome, Report, Snapshot, Turn};
use zeroshot_protocol::text::single_line;

use super::Site;
use super::turn::timed_out;
use crate::job::sleep;

const MOST_SUBJECT_BYTES: usize = 200;
/// A second try finds the branch in place if a stale server's push of the same commit came first.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

impl Site {
    pub(super) async fn deliver(
        &self,
        turn: &Turn,
        node: &Executable,
        cancel: &CancellationToken,
    ) -> Report {
        tokio::select! {
            biased;
            () = cancel.cancelled() => Outcome::Cancelled.into(),
            () = sleep(turn.timeout) => timed_out(node).into(),
            pushed = self.push(turn) => pushed.unwrap_or_else(|cause| {
                Outcome::failed(NodeError::Crash, format!("{cause:#}")).into()
            }),
        }
    }

    /// The commit and the head that it expects both follow from the record, so a repeat is harmless.
    async fn push(&self, turn: &Turn) -> anyhow::Result<Report> {
        let source = self.brief.source.as_ref().zip(self.remote.as_ref());
        let (source, remote) = source.context("the run has no source to push to")?;
        let branch = format!("zeroshot/{}", self.brief.run);
        let parent = turn.pushed.as_ref().unwrap_or(&source.revision);
        let commit = self
            .repository
            .commit(&turn.tree, parent, &self.message(turn), turn.reached_at)
            .await?;
        // A later push builds on this commit, perhaps on another server.
        let pack = Some(self.store(&commit, &[parent, &turn.tree]).await?);
        let push = || self.repository.push(remote, &branch, &commit, turn.pushed.as_ref());
        if push().await.is_err() {
            tokio::time::sleep(RETRY_PAUSE).await;
            push().await.with_context(|| {
                format!("cannot push {branch} to {}; see that the run's credentials may write there, and resume", remote.address)
            })?;
        }
        let change = if commit == source.revision { ", with no change" } else { "" };
        let answer = json!({
            "output": {
                "version": "v1",
                "mode": "push",
                "outcome": "pushed",
                "repository": source.repository,
                "targetBranch": source.branch,
                "headBranch": branch,
                "headRevision": commit,
            },
            "signals": {"delivery": "pushed"},
            "diagnostic": {"message": format!("Pushed {commit} to {branch}{change}.")},
        });
        let snapshot = Some(Snapshot { tree: turn.tree.clone(), pack });
        Ok(Report { pushed: Some(commit), snapshot, ..Outcome::Answered(answer).into() })
    }

    fn message(&self, turn: &Turn) -> String {
        let given =
            |name: &str| turn.input[name].as_str().map(str::trim).filter(|text| !text.is_empty());
        let subject =
            single_line(given("title").unwrap_or(self.brief.title.as_str()), MOST_SUBJECT_BYTES);
        let body = given("description").map(|text| format!("{text}\n\n")).unwrap_or_default();
        format!("{subject}\n\n{body}Zeroshot-Run: {}\n", self.brief.run)
    }
}
