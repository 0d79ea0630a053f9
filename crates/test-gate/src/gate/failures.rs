//! Tells the work's own failures from those that the base has too, and from flaky ones.

use std::collections::{BTreeSet, HashSet};

use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::test_gate::{TestName, function_name};

use super::{Check, Step};
use crate::report::{Kind, Outcome, Report};
use crate::result::NeedsWaiver;
use crate::suite::{RunPurpose, SuiteRunner};

impl<R: SuiteRunner> Check<'_, '_, R> {
    /// Runs a tree again if it has failures that the base does not excuse, and returns those that
    /// remain. A test that passes the second time counts as passed in `report`.
    pub(super) async fn retry_failures(
        &mut self,
        name: &str,
        tree: &ObjectId,
        report: &mut Report,
    ) -> Step<BTreeSet<String>, R> {
        let mut failing = self.unexcused_failures(report);
        if failing
            .iter()
            .all(|id| report.tests[id].kind == Kind::LoadError)
        {
            return Ok(failing);
        }
        let plan = self.plan(name, RunPurpose::Comparison, tree);
        let again = self.suite.run(plan).await?.report;
        let has_passed = |report: &Report, id| report.outcome_of(id) == Some(Outcome::Passed);
        let failing_again = self.unexcused_failures(&again);
        let newly_failing = failing_again.iter().filter(|id| has_passed(report, id));
        self.passed_on_retry.extend(newly_failing.cloned());
        for id in failing.extract_if(.., |id| again.outcome_of(id) == Some(Outcome::Passed)) {
            report.tests.entry(id.clone()).or_default().outcome = Outcome::Passed;
            self.passed_on_retry.insert(id);
        }
        let base = &mut *self.baseline;
        base.check_whether_flaky(self.suite, &failing).await?;
        failing.retain(|id| !base.excuses(id));
        Ok(failing)
    }

    /// A test that failed on the base is also excused if it has only moved.
    pub(super) fn unexcused_failures(&self, report: &Report) -> BTreeSet<String> {
        let base = &self.baseline.report;
        let gone = base
            .ids_with(Outcome::Failed)
            .filter(|id| !report.tests.contains_key(*id));
        let moved = HashSet::<&str>::from_iter(gone.map(|id| function_name(id)));
        let has_moved =
            |id: &str| !base.tests.contains_key(id) && moved.contains(function_name(id));
        let failed = report.ids_with(Outcome::Failed);
        failed
            .filter(|id| !self.baseline.excuses(id) && !has_moved(id))
            .cloned()
            .collect()
    }

    /// Returns the tests that are flaky with the work's code, and have not proved so on the base.
    pub(super) async fn new_flaky_tests(&mut self, own: &Report) -> Step<Vec<NeedsWaiver>, R> {
        let base = &mut *self.baseline;
        let suspects = &self.passed_on_retry;
        base.look_for_failure(self.suite, suspects).await?;
        let lost = suspects.difference(&base.flaky).map(|id| {
            let test = own.tests.get(id).cloned().unwrap_or_default();
            NeedsWaiver {
                name: TestName {
                    test: id.clone(),
                    file: test.file,
                },
                cause: "failed once and passed once, and is not flaky on the base",
                output: test.output,
            }
        });
        Ok(lost.collect())
    }
}
