//! Comment delivery. A mark in the comment tells whether it has been posted.

use anyhow::{Context, ensure};
use serde_json::json;
use sha2::{Digest, Sha256};
use zeroshot_ledger::{Outcome, Report};
use zeroshot_protocol::discussion::Discussion;
use zeroshot_protocol::text::cut;

use super::inert::inert;
use super::{Courier, Look, RunExecutor, filled};
use crate::task::check_place;
use zeroshot_forge::Comment;

/// No agent's text can hold it.
pub(super) const MARK: &str = "<!-- zeroshot ";
/// GitHub takes 65,536 characters.
const MAX_BODY_BYTES: usize = 60_000;

impl RunExecutor {
    fn comment_mark(&self) -> String {
        format!("{MARK}{} -->", self.brief.branch_of)
    }

    pub(super) async fn posted_comment(
        &self,
        discussion: &Discussion,
    ) -> anyhow::Result<Option<Comment>> {
        let mark = self.comment_mark();
        let comments = self.forge().await?.comments(discussion).await?;
        Ok(comments
            .into_iter()
            .find(|comment| comment.body.starts_with(&mark)))
    }
}

impl Courier<'_> {
    pub(super) async fn post_comment(&self) -> anyhow::Result<Look> {
        let (forge, input) = (self.site.forge().await?, &self.turn.input);
        let discussion: Discussion = input["url"].as_str().unwrap_or_default().parse()?;
        check_place(forge, &discussion)?;
        let said = input["body"].as_str().unwrap_or_default().trim();
        ensure!(!said.is_empty(), "the comment is empty");
        let mark = self.site.comment_mark();
        let revision = self.source.change.as_ref().unwrap_or(&self.source.revision);
        let body = format!(
            "{mark}\n*An agent wrote this, of {revision}.*\n\n{}",
            cut(inert(said), MAX_BODY_BYTES)
        );
        let comment = match self.site.posted_comment(&discussion).await? {
            Some(comment) => comment,
            None => {
                let intent = format!("Posting a comment on #{}.", discussion.number);
                self.write(intent, forge.comment(&discussion, &body))
                    .await
                    .context("cannot post the comment")?;
                self.site.posted_comment(&discussion).await?.context("the forge took the comment, and does not list it; look there before you resume")?
            }
        };
        let receipt = json!({"receipt": {
            "version": "v1",
            "mode": "comment",
            "outcome": "posted",
            "repository": self.source.repository,
            "destinationUrl": input["url"],
            "discussionKind": if discussion.is_pull { "pull_request" } else { "issue" },
            "discussionId": discussion.number.to_string(),
            "commentId": comment.id,
            "url": comment.url,
            "bodyHash": hex::encode(Sha256::digest(&comment.body)),
            "sourceRevision": revision,
        }});
        let answer = json!({
            "output": filled(&self.node.output, &receipt),
            "signals": {"delivery": "posted"},
            "diagnostic": {"message": format!("Posted {}.", comment.url)},
        });
        Ok(Report::from(Outcome::Answered(answer)).into())
    }
}
