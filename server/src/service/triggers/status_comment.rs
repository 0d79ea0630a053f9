//! Keeps one comment on an issue up to date with the issue's run.
//!
//! The comment is written from the run's present state, and its id is then stored. If the server is
//! killed between the two, the comment is found again by a marker in its text.

use zeroshot_error::{Error, Result};
use zeroshot_executor::{STATUS_MARKER, quote_all};
use zeroshot_forge::{Forge, ignore_statuses};
use zeroshot_ledger::EngineReason;
use zeroshot_protocol::api::{RunSummary, WaitReason};
use zeroshot_protocol::issue_url::IssueUrl;
use zeroshot_protocol::status::State;
use zeroshot_protocol::text::truncate;
use zeroshot_store::{ClaimedTask, PostedComment, StatusComment};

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

    /// Returns true if a comment on the issue would reach this status comment's run.
    async fn takes_answers(&self, comment: &StatusComment) -> Result<bool> {
        let trigger = self.store.trigger(&comment.origin.trigger_id).await?;
        let latest = self
            .store
            .latest_status_comment(&comment.team, &comment.url)
            .await?;
        Ok(trigger.is_some_and(|trigger| !trigger.is_paused)
            && latest.is_some_and(|latest| latest.id == comment.id))
    }

    async fn write_status_comment(&self, comment: &StatusComment) -> Result<()> {
        let origin = &comment.origin;
        let run = match &comment.lineage {
            Some(lineage) => self.store.last_successor(lineage).await?,
            None => None,
        };
        let text = match (run, &origin.refusal) {
            (Some(run), _) => describe(&run.summary, self.takes_answers(comment).await?),
            (None, Some(refusal)) => {
                format!("**Zeroshot has not started a run.**\n\n{}", quote(refusal))
            }
            (None, None) => return Ok(()),
        };
        let marker = format!("{STATUS_MARKER}{} -->", comment.id);
        let body = format!("{marker}\n{text}");
        if comment
            .posted
            .as_ref()
            .is_some_and(|posted| posted.body == body)
        {
            return Ok(());
        }
        let owner = self.trigger_owner(origin.key_id.as_ref()).await?;
        let forge = self
            .forge_for(&owner, &origin.repository, origin.connection.as_ref())
            .await?;
        let url: IssueUrl = comment.url.parse().map_err(Error::permanent)?;
        let known_id = match &comment.posted {
            Some(posted) => Some(posted.id.clone()),
            // Nobody knows the marker before it is posted, so any copy of it comes later.
            None => {
                let mut listed = forge.comments(&url).await?.into_iter();
                listed
                    .find(|one| one.body.starts_with(&marker))
                    .map(|one| one.id)
            }
        };
        let id = edit_or_post(&*forge, &url, known_id, &body).await?;
        let posted = PostedComment { id, body };
        Ok(self
            .store
            .record_posted_comment(&comment.id, &posted)
            .await?)
    }
}

/// Returns the comment's id. A comment that someone has deleted is posted anew.
async fn edit_or_post(
    forge: &dyn Forge,
    url: &IssueUrl,
    id: Option<String>,
    body: &str,
) -> Result<String> {
    if let Some(id) = id
        && ignore_statuses(&[404], forge.edit_comment(url, &id, body).await)?.is_some()
    {
        return Ok(id);
    }
    Ok(forge.comment(url, body).await?)
}

fn describe(run: &RunSummary, takes_answers: bool) -> String {
    let id = run.id();
    let status = &run.run.status;
    let mut details = None;
    let mut next_step = None;
    let headline = if let Some(needed) = run.person_needed() {
        details = Some(needed.text.to_owned());
        match needed.reason {
            WaitReason::Question => {
                next_step = Some(if takes_answers {
                    "The next comment here from someone with write access is taken as the answer."
                        .into()
                } else {
                    format!("Answer with `zeroshot continue {id}`.")
                });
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
    } else if status.failure_reason() == Some(&EngineReason::ForceStopped.name()) {
        "was stopped".into()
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
