//! Delivers a comment on an issue or a pull request. A hidden marker shows if it has been posted.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use zeroshot_error::{Context, Error, Result, ensure};
use zeroshot_forge::Comment;
use zeroshot_ledger::Report;
use zeroshot_protocol::issue_url::IssueUrl;
use zeroshot_protocol::text::truncate;

use super::delivery_turn::{DeliveryTurn, PollOutcome};
use super::sanitize::sanitize;
use crate::context::RunContext;
use crate::task::check_same_repository;

/// The start of the marker. `sanitize` keeps it out of an agent's text.
pub const MARKER: &str = "<!-- zeroshot ";
/// The start of a trigger's status comment. It begins with `MARKER`.
pub const STATUS_MARKER: &str = "<!-- zeroshot status ";
/// GitHub takes 65,536 characters.
const MAX_BODY_BYTES: usize = 60_000;

pub async fn post(delivery_turn: &DeliveryTurn<'_>) -> Result<PollOutcome> {
    let run = delivery_turn.run;
    let forge = delivery_turn.forge().await?;
    let input = &delivery_turn.turn.input;
    let issue_url = parse_issue_url(&input["url"])?;
    check_same_repository(forge, &issue_url)?;
    let text = input["body"].as_str().unwrap_or_default().trim();
    ensure!(!text.is_empty(), "the comment is empty");
    let source = delivery_turn.source;
    let revision = source.change.as_ref().unwrap_or(&source.revision);
    let mut comment = find_posted(run, &issue_url).await?;
    if comment.is_none() {
        let body = format!(
            "{}\n*An agent wrote this about commit {revision}.*\n\n{}",
            marker_of(run),
            truncate(sanitize(text), MAX_BODY_BYTES)
        );
        let intent = format!("Posting a comment on #{}.", issue_url.number);
        let posted = delivery_turn.write(intent, forge.comment(&issue_url, &body));
        posted.await.context("cannot post the comment")?;
        comment = find_posted(run, &issue_url).await?;
    }
    let comment = comment.context(
        "the forge took the comment, and does not list it; look there before you resume",
    )?;
    let known = json!({"receipt": {
        "version": "v1",
        "mode": "comment",
        "outcome": "posted",
        "repository": source.repository,
        "destinationUrl": input["url"],
        "discussionKind": if issue_url.is_pull_request { "pull_request" } else { "issue" },
        "discussionId": issue_url.number.to_string(),
        "commentId": comment.id,
        "url": comment.url,
        "bodyHash": hex::encode(Sha256::digest(&comment.body)),
        "sourceRevision": revision,
    }});
    let message = format!("Posted {}.", comment.url);
    Ok(Report::from(delivery_turn.outcome("posted", message, &known)).into())
}

/// Parses the `url` input of a comment node.
pub fn parse_issue_url(url: &Value) -> Result<IssueUrl> {
    let url = url.as_str().unwrap_or_default();
    url.parse().map_err(Error::permanent)
}

/// Returns the comment that this run, or one that it resumes, has posted.
pub async fn find_posted(run: &RunContext, issue_url: &IssueUrl) -> Result<Option<Comment>> {
    let marker = marker_of(run);
    let comments = run.source()?.forge().await?.comments(issue_url).await?;
    Ok(comments
        .into_iter()
        .find(|one| one.body.starts_with(&marker)))
}

fn marker_of(run: &RunContext) -> String {
    format!("{MARKER}{} -->", run.spec.branch_run_id)
}
