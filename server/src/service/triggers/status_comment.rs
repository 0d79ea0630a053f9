//! Keeps one comment on an issue up to date with the issue's run.
//!
//! The comment is written from the run's present state, and is found again by a marker in its text.
//! So neither a restart nor two quick changes can lead to a second one.

use zeroshot_error::{Error, Result};
use zeroshot_executor::{STATUS_MARKER, quote_all};
use zeroshot_protocol::api::{RunSummary, WaitReason};
use zeroshot_protocol::issue_url::IssueUrl;
use zeroshot_protocol::status::State;
use zeroshot_protocol::text::truncate;
use zeroshot_store::{ClaimedTask, StatusComment};

use crate::service::background::Next;
use crate::service::state::Service;

/// With the growing delay between attempts, the forge has about a day to come back.
const MAX_FAILURES: u32 = 300;
const MAX_QUOTE_BYTES: usize = 16 << 10;

impl Service {
    pub(in crate::service) async fn update_status_comment(
        &self,
        claimed: &ClaimedTask,
    ) -> Result<Next> {
        let Some(comment) = self.store.status_comment(&claimed.task.subject).await? else {
            return Ok(Next::WHEN_WOKEN);
        };
        match self.write_status_comment(&comment).await {
            Err(error) if error.kind().is_retryable() && claimed.failures < MAX_FAILURES => {
                return Err(error);
            }
            Err(error) => {
                let remark = format!("cannot write the status comment: {error:#}");
                tracing::warn!(url = comment.url, "{remark}");
                let key = &comment.origin.firing_key;
                self.store
                    .annotate_firing(&comment.team, key, &remark)
                    .await?;
            }
            Ok(()) => {}
        }
        if comment.lineage.is_none() {
            self.store.delete_status_comment(&comment.id).await?;
        }
        Ok(Next::WHEN_WOKEN)
    }

    async fn write_status_comment(&self, comment: &StatusComment) -> Result<()> {
        let origin = &comment.origin;
        let run = match &comment.lineage {
            Some(lineage) => self.store.last_successor(lineage).await?,
            None => None,
        };
        let text = match (run, &origin.refusal) {
            (Some(run), _) => describe(&run.summary),
            (None, Some(refusal)) => {
                format!("**Zeroshot has not started a run.**\n\n{}", quote(refusal))
            }
            (None, None) => return Ok(()),
        };
        let marker = format!("{STATUS_MARKER}{} -->", comment.id);
        let body = format!("{marker}\n{text}");
        let owner = self.trigger_owner(origin.key_id.as_ref()).await?;
        let forge = self
            .forge_for(&owner, &origin.repository, origin.connection.as_ref())
            .await?;
        let url: IssueUrl = comment.url.parse().map_err(Error::permanent)?;
        let posted = forge.comments(&url).await?;
        // Nobody knows the marker before it is posted, so any copy comes later.
        match posted.iter().find(|one| one.body.starts_with(&marker)) {
            None => forge.comment(&url, &body).await?,
            Some(posted) if posted.body != body => {
                forge.edit_comment(&url, &posted.id, &body).await?
            }
            Some(_) => {}
        }
        Ok(())
    }
}

fn describe(run: &RunSummary) -> String {
    let id = run.id();
    let status = &run.run.status;
    let mut details = None;
    let mut next_step = None;
    let headline = if let Some(needed) = run.person_needed() {
        details = Some(needed.text.to_owned());
        match needed.reason {
            WaitReason::Question => {
                next_step = Some(
                    "The next comment here from someone with write access is taken as the answer."
                        .into(),
                );
                "has a question".into()
            }
            WaitReason::Approval => {
                next_step = Some(format!(
                    "Decide with `zeroshot approve {id}` or `zeroshot reject`."
                ));
                "is waiting for approval".into()
            }
            WaitReason::PullRequest => "is waiting for a person on its pull request".into(),
        }
    } else if let Some(reason) = status.failure_reason() {
        details = status.failure_cause();
        format!("has failed with `{reason}`")
    } else if status.state() == State::Succeeded {
        "is done".into()
    } else {
        "has started".into()
    };
    let paragraphs = [
        Some(format!("**Zeroshot {headline}.**")),
        details
            .filter(|text| !text.trim().is_empty())
            .map(|text| quote(&text)),
        next_step,
        run.pull_request().map(|url| format!("Pull request: {url}")),
        Some(format!("Run: `{id}`")),
    ];
    Vec::from_iter(paragraphs.into_iter().flatten()).join("\n\n")
}

fn quote(text: &str) -> String {
    quote_all(&truncate(text.trim().into(), MAX_QUOTE_BYTES))
}
