//! Finds what people should know about the tests, although it does not affect the verdict.

use std::collections::HashSet;

use zeroshot_protocol::test_gate::function_name;

use super::{Check, Step, first_ids};
use crate::report::{Outcome, Report};
use crate::result::{self, NeedsWaiver};
use crate::suite::{RunPlan, RunPurpose, SuiteRunner};

impl<R: SuiteRunner> Check<'_, '_, R> {
    pub(super) fn record_removed_tests(
        &mut self,
        own: &Report,
        old_results: &Report,
        lost: &[NeedsWaiver],
    ) {
        let base = &self.baseline;
        let lost = HashSet::<&String>::from_iter(lost.iter().map(|test| &test.name.test));
        let removed = base.report.ids_with(Outcome::Passed).filter(|id| {
            let is_gone = matches!(own.outcome_of(id), None | Some(Outcome::Skipped));
            is_gone && !lost.contains(id) && !base.flaky.contains(*id)
        });
        self.result.record.removed = first_ids(removed);

        let silenced = Vec::from_iter(base.report.ids_with(Outcome::Failed).filter(|id| {
            let has_failed = |report: &Report| report.outcome_of(id) == Some(Outcome::Failed);
            has_failed(old_results) && !has_failed(own) && !base.flaky.contains(*id)
        }));
        if !silenced.is_empty() {
            self.result.notes.push(format!(
                "These failed on the base, and their old versions still fail. The work has changed \
                 or removed the tests, and not fixed the code:{}",
                result::names(silenced)
            ));
        }
    }

    /// Tells the reviewers which new tests fail without the work's code, and so show something.
    pub(super) async fn try_new_tests_on_base(&mut self, own: &Report) -> Step<(), R> {
        let base = &self.baseline.report;
        let gone = base.tests.keys().filter(|id| !own.tests.contains_key(*id));
        let moved = HashSet::<&str>::from_iter(gone.map(|id| function_name(id)));
        let is_new =
            |id: &&String| !base.tests.contains_key(*id) && !moved.contains(function_name(id));
        let new_tests = Vec::from_iter(own.ids_with(Outcome::Passed).filter(is_new));
        let tree = self.changes.base_with_new_tests().await;
        let tree = tree.map_err(R::Error::from)?;
        if new_tests.is_empty() || tree == self.baseline.tree || !base.has_tests() {
            return Ok(());
        }
        let mut run = None;
        if tree != *self.tree {
            let plan = RunPlan {
                has_canary: false,
                ..self.plan("new-tests", RunPurpose::Comparison, &tree)
            };
            run = Some(self.suite.run(plan).await?.report);
        }
        let on_base = run.as_ref().unwrap_or(own);
        let (passing, failing): (Vec<_>, Vec<_>) = new_tests
            .into_iter()
            .partition(|id| on_base.outcome_of(id) == Some(Outcome::Passed));
        for (heading, tests) in [
            (
                "New tests that fail or do not build without the work's code",
                failing,
            ),
            ("New tests that pass without the work's code too", passing),
        ] {
            if !tests.is_empty() {
                let note = format!("{heading}:{}", result::names(tests));
                self.result.notes.push(note);
            }
        }
        Ok(())
    }
}
