//! Rebuilds a run from its ledger, and checks that this engine decides as the one that wrote it.

use std::sync::Arc;

use zeroshot_ledger::{Decision, Fact, RecordedFact};

use super::{ResumeState, Run};
use crate::check::Admitted;

/// The first stored fact for which this engine does not make the stored decisions.
#[derive(Debug, thiserror::Error)]
#[error("this version decides differently after fact {number} of its ledger")]
pub struct Divergence {
    /// The position of the fact in the history, counted from 1.
    number: usize,
}

impl Run {
    /// Applies the facts of `history` again. If that fails, [`Run::recover`] continues the run.
    pub fn replay(
        admitted: Arc<Admitted>,
        resume_state: ResumeState,
        history: &[RecordedFact],
    ) -> Result<Self, Divergence> {
        let mut run = Self::new(admitted, resume_state);
        run.apply_history(history)?;
        Ok(run)
    }

    pub(super) fn apply_history(&mut self, history: &[RecordedFact]) -> Result<(), Divergence> {
        let last_recovery = history
            .iter()
            .rposition(|recorded| recorded.fact == Fact::Recovered);
        let start = last_recovery.map_or(0, |index| index + 1);
        self.adopt_history(&history[..start]);

        for (index, recorded) in history.iter().enumerate().skip(start) {
            let decisions = self.apply(recorded.at, &recorded.fact);
            if !are_equivalent(&decisions, &recorded.decisions) {
                return Err(Divergence { number: index + 1 });
            }
        }
        Ok(())
    }
}

fn are_equivalent(decided: &[Decision], stored: &[Decision]) -> bool {
    let mut pairs = decided.iter().zip(stored);
    decided.len() == stored.len() && pairs.all(|(decided, stored)| decided.is_equivalent_to(stored))
}
