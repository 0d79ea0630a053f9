//! Collects the review comments that go back to the run: each once, and only from people who have
//! write access.

use zeroshot_error::Result;
use zeroshot_protocol::graph::Delivery;
use zeroshot_protocol::plan::{Binding, PullRequestFeedback};

use super::comment::MARKER;
use super::delivery_turn::DeliveryTurn;
use super::poll_state::{PollState, PolledPullRequest};

const MAX_COMMENT_BYTES: usize = 8 << 10;
/// Comments past this size go back in the next round.
const MAX_BYTES: usize = 32 << 10;

/// Returns the new comments as Markdown, and records them in the snapshot as handled.
pub async fn take_new_comments(
    delivery_turn: &DeliveryTurn<'_>,
    polled: &mut PolledPullRequest<'_>,
    state: &mut PollState,
) -> Result<Option<String>> {
    let is_wanted = matches!(
        delivery_turn.binding(),
        Some(Binding::GitDelivery {
            pull_request_feedback: PullRequestFeedback::Consider,
            ..
        })
    );
    if !is_wanted || !delivery_turn.may_answer(Delivery::REPAIR) {
        return Ok(None);
    }
    let handled = &mut polled.delivery_state.handled_comments;
    let mut text = String::new();
    for comment in polled.forge.feedback(polled.pull.number).await? {
        let body = comment.body.trim();
        // What a run has posted is an agent's text, whoever's token it used.
        let is_from_person = !comment.author.is_bot && !body.starts_with(MARKER);
        let is_new = is_from_person && !body.is_empty() && !handled.contains(&comment.id);
        if is_new
            && text.len() <= MAX_BYTES
            && state.may_write(polled.forge, &comment.author).await?
        {
            let author = comment.author.name;
            let location = comment.location.map(|at| format!(", on {at}"));
            let location = location.unwrap_or_default();
            let body = delivery_turn
                .run
                .events
                .redact_and_truncate(body, MAX_COMMENT_BYTES);
            text += &format!("\n## {author}{location}\n\n{body}\n");
            handled.insert(comment.id);
        }
    }
    let url = &polled.pull.url;
    Ok((!text.is_empty()).then(|| format!("\nMaintainers have commented on {url}.\n{text}")))
}
