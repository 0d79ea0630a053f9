//! Collects the review comments that go back to the run: each once, and only from people who have
//! write access.

use zeroshot_error::Result;
use zeroshot_protocol::graph::Delivery;
use zeroshot_protocol::plan::{Binding, PullRequestFeedback};
use zeroshot_protocol::task::{Addition, AdditionKind};
use zeroshot_protocol::time::Timestamp;

use super::comment::MARKER;
use super::delivery_turn::DeliveryTurn;
use super::poll_state::{PollState, PolledPullRequest};

const MAX_COMMENT_BYTES: usize = 8 << 10;
/// Comments past this size go back in the next round.
const MAX_BYTES: usize = 32 << 10;

/// Returns the new comments, and records them in the snapshot as handled.
pub async fn take_new_comments(
    delivery_turn: &DeliveryTurn<'_>,
    polled: &mut PolledPullRequest<'_>,
    state: &mut PollState,
) -> Result<Vec<Addition>> {
    let is_wanted = matches!(
        delivery_turn.binding(),
        Some(Binding::GitDelivery {
            pull_request_feedback: PullRequestFeedback::Consider,
            ..
        })
    );
    if !is_wanted || !delivery_turn.may_answer(Delivery::REPAIR) {
        return Ok(Vec::new());
    }
    let handled = &mut polled.delivery_state.handled_comments;
    let mut comments = Vec::new();
    let mut bytes = 0;
    for comment in polled.forge.feedback(polled.pull.number).await? {
        let body = comment.body.trim();
        // What a run has posted is an agent's text, whoever's token it used.
        let is_from_person = !comment.author.is_bot && !body.starts_with(MARKER);
        let is_new = is_from_person && !body.is_empty() && !handled.contains(&comment.id);
        if is_new && bytes <= MAX_BYTES && state.may_write(polled.forge, &comment.author).await? {
            let events = &delivery_turn.run.events;
            let text = events.redact_and_truncate(body, MAX_COMMENT_BYTES);
            bytes += text.len();
            comments.push(Addition {
                kind: AdditionKind::Comment,
                author: comment.author.name,
                at: Timestamp::now(),
                text,
                about: comment.location.map(|location| events.redact(&location)),
            });
            handled.insert(comment.id);
        }
    }
    Ok(comments)
}

/// Returns the comments as a part of the delivery's message.
pub fn to_markdown(url: &str, comments: &[Addition]) -> String {
    let sections = comments.iter().map(|comment| {
        let location = comment.about.as_ref().map(|at| format!(", on {at}"));
        let location = location.unwrap_or_default();
        format!("\n## {}{location}\n\n{}\n", comment.author, comment.text)
    });
    format!(
        "Maintainers have commented on {url}.\n{}",
        String::from_iter(sections)
    )
}
