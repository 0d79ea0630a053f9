//! Checks the tests as the work has them.

use std::time::Duration;

use super::{Check, Step, Stop, first_ids, reject_if_forged};
use crate::report::{Outcome, Report};
use crate::result;
use crate::suite::{RunPurpose, SuiteRunner};

/// Tests may hang on code that they were not written for. Such a run gets this many times as long
/// as the work's own, and the grace on top.
const TIME_FACTOR: u32 = 10;
const TIME_GRACE: Duration = Duration::from_secs(60);

impl<R: SuiteRunner> Check<'_, '_, R> {
    /// The work's own tests must pass, with a complete report and a matching exit status.
    pub(super) async fn check_own_tests(&mut self) -> Step<Report, R> {
        let plan = self.plan("work", RunPurpose::Work, self.tree);
        let mut run = self.suite.run(plan).await?;
        self.time_limit = Some(run.ended.duration * TIME_FACTOR + TIME_GRACE);
        let gap = run.report.gap_beyond(&self.baseline.report);
        let is_unexplained = run.has_unexplained_failure() && run.report.unfinished.is_empty();
        let fault = match gap {
            Some(gap) => Some(format!("The results are incomplete: {gap}")),
            None if !run.report.has_runner => Some(
                "No test was run by a known runner, and no JUnit XML was written to \
                 $ZEROSHOT_TEST_REPORT"
                    .into(),
            ),
            None if run.report.tests.is_empty() => Some("No test was run".into()),
            None => is_unexplained.then(|| "No test failed, but the command did".into()),
        };
        if let Some(fault) = fault {
            let ending = run.ended.describe();
            return Err(Stop::Rejected(format!("{fault}. The command {ending}")));
        }
        reject_if_forged(self.baseline.broken_check(&run.report))?;

        let failing = self
            .retry_failures("work-again", self.tree, &mut run.report)
            .await?;
        let report = &run.report;
        let record = &mut self.result.record;
        record.passed = report.ids_with(Outcome::Passed).count();
        record.failed = report.ids_with(Outcome::Failed).count();
        record.skipped = report.ids_with(Outcome::Skipped).count();
        let failed = report.ids_with(Outcome::Failed);
        let is_old = |id: &&String| !failing.contains(*id) && !self.baseline.flaky.contains(*id);
        record.old_failures = first_ids(failed.filter(is_old));
        if failing.is_empty() && record.passed > 0 {
            return Ok(run.report);
        }
        let failed = report.tests.iter().filter(|(id, test)| {
            failing.contains(*id) || (failing.is_empty() && test.outcome == Outcome::Failed)
        });
        let failed = Vec::from_iter(failed.map(|(id, test)| (id, test.output.as_str())));
        let mut reason = result::failures(&failed);
        if failing.is_empty() {
            reason.insert_str(0, "No test passes, and these fail on the base too. ");
        }
        // A compiler's errors are in the command's output, and not in any test's.
        if report.load_errors().any(|(id, _)| failing.contains(id)) {
            reason += &format!("\n\nThe command {}", run.ended.describe());
        }
        Err(Stop::Rejected(reason))
    }
}
