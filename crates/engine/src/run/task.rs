//! Keeps what people add to the task, and brings their steering to the workers.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use zeroshot_ledger::Decision;
use zeroshot_protocol::task::Addition;
use zeroshot_protocol::text::{Label, Name};

use super::execution::{Attempt, Execution};
use super::node_config::NodeConfig;
use super::{NotResumable, Run};

/// What a run and all that follow it know of the task, beside their input.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Task {
    pub additions: Vec<Addition>,
    /// The forge accounts of those who have steered or continued the task.
    pub forge_users: BTreeSet<Label>,
    /// The latest summary that an agent has given of its work.
    pub summary: Option<String>,
    /// What has happened on the remote, until a worker has answered with that knowledge.
    pub remote_changes: Option<String>,
}

/// Why a run does not take a person's words.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum WordsRefused {
    #[error("the run has ended; give the words to `zeroshot continue`")]
    Ended,
    #[error(
        "no worker is running; steer the next round if there is one, or wait for the run's end and \
         use `zeroshot continue`"
    )]
    BetweenWorkers,
    #[error("the run waits for approval; give the words to `zeroshot reject`")]
    AwaitingApproval,
    #[error(transparent)]
    NotResumable(NotResumable),
    #[error("the run has no agent that could act on the words; start a new run")]
    NoAgent,
    #[error("the additions to the task would be over 256 KiB; start a new run with the whole task")]
    TaskIsFull,
}

impl Task {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Returns the people who have become authors of the task since it was submitted.
    pub fn coauthors(&self) -> BTreeSet<String> {
        let additions = self.additions.iter();
        let authored = additions.filter(|addition| addition.kind.is_authorship());
        authored.map(|addition| addition.author.clone()).collect()
    }

    /// Returns every name that a coauthor may have on the forge.
    pub fn coauthor_logins(&self) -> Vec<String> {
        let accounts = self.forge_users.iter().map(Label::to_string);
        self.coauthors().into_iter().chain(accounts).collect()
    }
}

impl Run {
    /// Fails unless a worker is running, or the run's first one is still to come. Later words might
    /// never be acted on, since the checks may accept the work as it is.
    pub fn check_steering(&self, addition: &Addition) -> Result<(), WordsRefused> {
        let is_worker = |node: &Name| {
            self.node_configs
                .get(node)
                .is_some_and(|one| one.is_worker())
        };
        let is_pending = |attempt: &Attempt| is_worker(&attempt.visit.key.node);
        let mut inherited = self.inherited_results.iter().flatten();
        let has_worked = self.has_worker_finished || inherited.any(|one| is_worker(&one.key.node));
        if self.result.is_some() {
            Err(WordsRefused::Ended)
        } else if !self.node_configs.keys().any(is_worker) {
            Err(WordsRefused::NoAgent)
        } else if has_worked && self.is_waiting_for_people() {
            Err(WordsRefused::AwaitingApproval)
        } else if has_worked
            && !self.live.values().any(Execution::is_running_worker)
            && !self.pending.iter().any(is_pending)
        {
            Err(WordsRefused::BetweenWorkers)
        } else {
            self.check_room_for(addition)
        }
    }

    pub fn last_addition(&self) -> Option<&Addition> {
        self.task.additions.last()
    }

    pub fn check_room_for(&self, addition: &Addition) -> Result<(), WordsRefused> {
        let fits = addition.fits_after(&self.task.additions);
        fits.then_some(()).ok_or(WordsRefused::TaskIsFull)
    }

    /// Adds the words to the task, and has each running worker's turn stopped.
    pub(super) fn steer(&mut self, addition: &Addition, forge_users: &[Label]) {
        self.add_to_task(addition.clone());
        self.task.forge_users.extend(forge_users.iter().cloned());
        for execution in self.live.values_mut() {
            execution.is_steered |= execution.can_be_steered();
        }
    }

    /// Starts the turn in which a worker goes on after it was steered.
    pub(super) fn continue_after_steering(&mut self, mut execution: Execution) {
        execution.turn.was_interrupted = true;
        execution.turn.correction = None;
        self.start_next_turn(execution);
    }

    /// Adds the maintainers' comments that the task lacks. A restart reads old ones again.
    pub(super) fn add_comments(&mut self, comments: Vec<Addition>) {
        for comment in comments {
            let is_known = self.task.additions.iter().any(|one| one.repeats(&comment));
            if !is_known && self.check_room_for(&comment).is_ok() {
                self.add_to_task(comment);
            }
        }
    }

    pub(super) fn additions_for(&self, config: &NodeConfig) -> Vec<Addition> {
        let additions = config.is_agent().then(|| self.task.additions.clone());
        additions.unwrap_or_default()
    }

    pub(super) fn add_to_task(&mut self, addition: Addition) {
        self.task.additions.push(addition.clone());
        self.decisions.push(Decision::AddToTask { addition });
    }
}
