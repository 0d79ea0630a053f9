//! Push delivery: the turn's tree, as one commit, on the run's own branch.

use anyhow::Context;
use serde_json::json;
use tokio_util::sync::CancellationToken;
use zeroshot_protocol::ledger::{NodeError, Outcome, Report, Turn};
use zeroshot_protocol::text::single_line;

use super::Site;
use super::turn::timed_out;
use crate::job::until;

const MOST_SUBJECT_BYTES: usize = 200;

impl Site {
    pub(super) async fn deliver(&self, turn: &Turn, cancel: &CancellationToken) -> Report {
        tokio::select! {
            biased;
            () = cancel.cancelled() => Outcome::Cancelled.into(),
            () = until(turn.deadline) => timed_out(turn).into(),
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
        let commit =
            self.repository.commit(&turn.tree, parent, &self.message(turn), turn.began_at).await?;
        let pushed = self.repository.push(remote, &branch, &commit, turn.pushed.as_ref()).await;
        pushed.with_context(|| {
            format!(
                "cannot push {branch} to {}; check that the run's credentials may write there. \
                 The work is commit {commit} in runs/{}/git under the target's storage",
                remote.address, self.brief.run,
            )
        })?;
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
        Ok(Report { pushed: Some(commit), ..Outcome::Answered(answer).into() })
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
