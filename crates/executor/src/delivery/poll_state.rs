//! What a delivery knows about its pull request, from the current poll and from earlier ones.

use std::collections::HashMap;
use std::time::Instant;

use zeroshot_error::{Error, Result};
use zeroshot_forge::{Author, Check, Forge, Mergeability, PullRequest};
use zeroshot_ledger::DeliveryState;
use zeroshot_protocol::ids::ObjectId;

/// How often a step that a repair can do without is tried, while it fails with a passing error.
const MAX_OPTIONAL_ATTEMPTS: u32 = 3;

/// What earlier polls of one head commit have found. A restart loses this, and waits begin again.
#[derive(Default)]
pub struct PollState {
    pub is_description_current: bool,
    /// The target branch's tip at which the pull request was last found to merge cleanly.
    pub merges_cleanly_with: Option<ObjectId>,
    pub has_ci: bool,
    /// The checks, and when they were first seen in that state.
    pub checks: Option<(Vec<Check>, Instant)>,
    pub failing_since: Option<Instant>,
    /// When a check that the token cannot read may last have been failed or running.
    pub unstable_at: Option<Instant>,
    /// When the pull request was last known to be in the merge queue.
    pub queued_at: Option<Instant>,
    /// The reruns that were asked for, by their `Check::rerun`.
    pub reruns: HashMap<String, RerunRequest>,
    pub blocked_merge: Option<BlockedMerge>,
    write_access: HashMap<Author, bool>,
    /// How often each optional step has failed.
    failed_attempts: HashMap<&'static str, u32>,
}

pub enum RerunRequest {
    Accepted(Instant),
    Refused,
}

/// A merge that the forge has refused because of a rule.
pub struct BlockedMerge {
    pub reason: String,
    pub at: Instant,
    /// The pull request's `updated_at` at that time.
    pub pull_updated_at: Option<String>,
}

impl PollState {
    /// Counts a failure of a step that a repair can do without. Returns true if the poll should end
    /// with the error and try again, and false if it should go on without the step.
    pub fn should_retry(&mut self, step: &'static str, error: &Error) -> bool {
        let attempts = self.failed_attempts.entry(step).or_default();
        *attempts += 1;
        error.kind().is_retryable() && *attempts < MAX_OPTIONAL_ATTEMPTS
    }

    /// Returns true if the author has write access to the repository. The answer is cached.
    pub async fn may_write(&mut self, forge: &dyn Forge, author: &Author) -> Result<bool> {
        if let Some(may_write) = self.write_access.get(author) {
            return Ok(*may_write);
        }
        let may_write = forge.may_write(author).await?;
        self.write_access.insert(author.clone(), may_write);
        Ok(may_write)
    }
}

/// An open pull request, as one poll sees it.
pub struct PolledPullRequest<'a> {
    pub forge: &'a dyn Forge,
    pub pull: &'a PullRequest,
    pub mergeability: &'a Mergeability,
    /// The recorded state, with what this poll has added.
    pub delivery_state: DeliveryState,
    /// The tip of the target branch, which has been fetched.
    pub target_tip: ObjectId,
    pub is_behind_target: bool,
}
