//! Works out where a run starts that continues a finished one with a person's words.

use zeroshot_ledger::CatchUp;
use zeroshot_protocol::resume::StartingPoint;
use zeroshot_protocol::task::{Addition, AdditionKind};
use zeroshot_protocol::text::Label;

use super::ReplayedRun;
use crate::run::task::WordsRefused;
use crate::run::{ResumeState, Run};

/// What has become of the branch that a run has pushed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum BranchState {
    /// Its pull request is open, or it has none.
    Open,
    Merged,
    Closed,
}

impl ReplayedRun {
    /// Returns true if the run's delivery has taken a comment on its pull request as feedback.
    pub fn has_handled_comment(&self, id: &str) -> bool {
        let state = self.run.delivery_state.as_ref();
        state.is_some_and(|state| state.handled_comments.contains(id))
    }

    /// Returns the state for a run that goes on from this one's files with `addition`.
    ///
    /// An answer goes to the worker that asked, and what came before that worker is kept. Anything
    /// else starts at the graph's root, so that every check judges the result.
    pub fn into_follow_up(
        self,
        mut addition: Addition,
        forge_users: impl IntoIterator<Item = Label>,
    ) -> Result<ResumeState, WordsRefused> {
        let Run {
            question,
            node_configs,
            ..
        } = &self.run;
        let mut restarts = true;
        if let Some(question) = question {
            addition.kind = AdditionKind::Answer;
            addition.about = Some(question.text.clone());
            restarts = !node_configs[&question.node].is_worker();
        }
        if !node_configs.values().any(|config| config.is_agent()) {
            return Err(WordsRefused::NoAgent);
        }
        self.run.check_room_for(&addition)?;
        let conversations = self.run.conversations.for_later_run();
        let delivery_state = self.run.delivery_state.clone();
        let mut state = self
            .into_resume_state(restarts.then_some(StartingPoint::Restart {}), None)
            .map_err(WordsRefused::NotResumable)?;
        // The comments that were handled are in the task, and must not go back again.
        if restarts {
            state.delivery_state = delivery_state;
        }
        state.conversations = conversations;
        state.task.additions.push(addition);
        state.task.forge_users.extend(forge_users);
        Ok(state)
    }
}

impl ResumeState {
    /// Returns the number of the pull request that the run goes on with, if any.
    pub fn pull_request_number(&self) -> Option<u64> {
        self.delivery_state.as_ref()?.pull
    }

    /// Keeps the delivery from taking a comment as feedback, because it is in the task already.
    pub fn mark_comment_handled(&mut self, id: &str) {
        if let Some(state) = &mut self.delivery_state {
            state.handled_comments.insert(id.into());
        }
    }

    /// Makes a follow-up build on its branch as that is now, or else start a new branch.
    pub fn adapt_to(&mut self, branch: BranchState) {
        let Some(delivery_state) = &self.delivery_state else {
            return;
        };
        self.catch_up = (branch != BranchState::Closed).then(|| CatchUp {
            head: delivery_state.head.clone(),
            is_merged: branch == BranchState::Merged,
        });
        if branch != BranchState::Open {
            self.delivery_state = None;
            self.needs_new_branch = true;
        }
    }
}
