//! The results of the base's own tests, with which the work is compared.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::test_gate::without_parameters;

use crate::report::{Outcome, Report};
use crate::restore::may_have_tests;
use crate::suite::{RunPlan, RunPurpose, Suite, SuiteRunner};

/// pytest and unittest exit with this status if they find no tests.
const NO_TESTS_STATUS: i64 = 5;
const MAX_RUNS: usize = 5;

#[derive(Serialize, Deserialize)]
pub struct Baseline {
    pub(crate) tree: ObjectId,
    /// The results of the first run.
    pub(crate) report: Report,
    /// Whether no test could run because the base does not compile.
    pub(crate) is_broken: bool,
    pub(crate) has_canary: bool,
    /// The tests whose outcome or id has differed between runs. They never block.
    pub(crate) flaky: BTreeSet<String>,
    /// The tests whose outcome has differed from the first run's in every later one.
    changed_in_all_reruns: Option<BTreeSet<String>>,
    runs: usize,
    has_succeeded: bool,
    /// The results with the held-out tests, if the command runs any of those.
    pub(crate) with_held_out: Option<Report>,
}

/// The test command gives no result for each test, so the gate cannot work.
#[derive(Debug)]
pub struct NoResults(String);

impl fmt::Display for NoResults {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "the test command gives no result for each test. Have its runner write JUnit XML to \
             $ZEROSHOT_TEST_REPORT, or use a `command` gate, which checks only the exit status. On \
             the base, {}",
            self.0
        )
    }
}

impl std::error::Error for NoResults {}

impl Baseline {
    /// Runs the tests on the base.
    pub async fn measure<R: SuiteRunner>(
        suite: &mut Suite<'_, R>,
    ) -> Result<Result<Self, NoResults>, R::Error> {
        let tree = suite.repository.tree_of(&suite.repository.base()).await?;
        let plan = RunPlan {
            name: "base",
            purpose: RunPurpose::Baseline,
            tree: &tree,
            has_canary: true,
            time_limit: None,
        };
        let run = suite.run(plan).await?;
        let report = run.report;
        if let Some(problem) = &report.read_error {
            return Ok(Err(NoResults(format!("{problem}."))));
        }
        // In a new project, the command fails before it gets as far as its runner.
        let files = suite.repository.files(&tree, &[]).await?;
        let is_new_project =
            run.ended.status != Some(0) && !may_have_tests(suite.settings, &files)?;
        // A base that hangs is treated like one that does not compile.
        if !report.has_runner && run.ended.status.is_some() && !is_new_project {
            return Ok(Err(NoResults(format!("it {}", run.ended.describe()))));
        }
        let has_no_tests = is_new_project || matches!(run.ended.status, Some(0 | NO_TESTS_STATUS));
        let mut baseline = Self {
            is_broken: !report.has_tests() && !has_no_tests,
            has_canary: !run.did_canary_interfere,
            has_succeeded: run.ended.status == Some(0),
            changed_in_all_reruns: None,
            flaky: BTreeSet::new(),
            runs: 1,
            with_held_out: None,
            report,
            tree,
        };
        if let Some(held_out) = suite.held_out {
            baseline.with_held_out = held_out.try_on_base(suite, &baseline).await?;
        }
        Ok(Ok(baseline))
    }

    /// Returns true if the base has tests, and all of them have run without a failure.
    pub fn is_green(&self) -> bool {
        let report = &self.report;
        self.has_succeeded
            && report.has_tests()
            && !report.has_failures()
            && report.unfinished.is_empty()
    }

    pub fn runs_held_out_tests(&self) -> bool {
        self.with_held_out.is_some()
    }

    /// Returns a sentence for the log.
    pub fn summary(&self) -> String {
        let count = |outcome| self.report.ids_with(outcome).count();
        match (count(Outcome::Passed), count(Outcome::Failed)) {
            _ if self.is_broken => "On the base, the tests do not build, load or finish.".into(),
            (passed, 0) => format!("Tests that pass on the base: {passed}."),
            (passed, failed) => format!(
                "Tests that pass on the base: {passed}. Tests that fail there, and do not block the \
                 work: {failed}."
            ),
        }
    }

    /// Returns true if the test's failure says nothing about the work.
    pub(crate) fn excuses(&self, id: &str) -> bool {
        self.flaky.contains(id) || self.report.outcome_of(id) == Some(Outcome::Failed)
    }

    /// Finds out whether tests that keep failing with the work are flaky on the base.
    ///
    /// A later run may have dependencies that the worker has changed. A test that fails in all of
    /// those runs may therefore be the work's fault, and does not count as flaky.
    pub(crate) async fn check_whether_flaky<R: SuiteRunner>(
        &mut self,
        suite: &mut Suite<'_, R>,
        suspects: &BTreeSet<String>,
    ) -> Result<(), R::Error> {
        let is_open = |baseline: &Self, id: &String| match &baseline.changed_in_all_reruns {
            None => baseline.report.tests.contains_key(id),
            Some(changed) => changed.contains(id) && !baseline.flaky.contains(id),
        };
        while self.runs < MAX_RUNS && suspects.iter().any(|id| is_open(self, id)) {
            self.run_again(suite).await?;
        }
        Ok(())
    }

    /// Runs the base until each of `suspects`, which have both passed and failed with the work, has
    /// failed on the base too.
    pub(crate) async fn look_for_failure<R: SuiteRunner>(
        &mut self,
        suite: &mut Suite<'_, R>,
        suspects: &BTreeSet<String>,
    ) -> Result<(), R::Error> {
        loop {
            let changed = self.changed_in_all_reruns.iter().flatten();
            self.flaky
                .extend(changed.filter(|id| suspects.contains(*id)).cloned());
            let is_open = |id| self.report.tests.contains_key(id) && !self.flaky.contains(id);
            if self.runs == MAX_RUNS || !suspects.iter().any(is_open) {
                return Ok(());
            }
            self.run_again(suite).await?;
        }
    }

    async fn run_again<R: SuiteRunner>(
        &mut self,
        suite: &mut Suite<'_, R>,
    ) -> Result<(), R::Error> {
        self.runs += 1;
        let plan = RunPlan {
            name: &format!("base-{}", self.runs),
            purpose: RunPurpose::Comparison,
            tree: &self.tree,
            has_canary: false,
            time_limit: None,
        };
        let again = suite.run(plan).await?.report;
        // A missing test has a random id only if a new one has appeared beside it. Otherwise the run
        // has stopped early, which says nothing about that test.
        let new_ids = again
            .tests
            .keys()
            .filter(|id| !self.report.tests.contains_key(*id));
        let with_new_ids = BTreeSet::from_iter(new_ids.filter_map(|id| parent_of(id)));
        let mut changed = BTreeSet::new();
        for (id, test) in &self.report.tests {
            match again.outcome_of(id) {
                Some(outcome) if outcome != test.outcome => drop(changed.insert(id.clone())),
                None if parent_of(id).is_some_and(|parent| with_new_ids.contains(parent)) => {
                    self.flaky.insert(id.clone());
                }
                _ => {}
            }
        }
        if let Some(earlier) = &self.changed_in_all_reruns {
            let varying = earlier.symmetric_difference(&changed);
            self.flaky
                .extend(varying.filter(|id| again.tests.contains_key(*id)).cloned());
            changed.retain(|id| earlier.contains(id));
        }
        self.changed_in_all_reruns = Some(changed);
        Ok(())
    }

    /// Returns a check of the runner that has failed in `report`, and did not fail on the base.
    pub(crate) fn broken_check<'a>(&self, report: &'a Report) -> Option<&'a String> {
        let on_base = &self.report.runner_checks;
        let mut failed = report
            .runner_checks
            .iter()
            .filter(|(_, has_held)| !**has_held);
        let found = failed.find(|(subject, _)| on_base.get(*subject) != Some(&false));
        found.map(|(subject, _)| subject)
    }

    /// Returns a check of the runner that held on the base, and was not made in `report`.
    pub(crate) fn missing_check(&self, report: &Report) -> Option<&String> {
        let mut checks = self.report.runner_checks.iter();
        let found = checks.find(|(subject, has_held)| {
            self.has_canary && **has_held && !report.runner_checks.contains_key(*subject)
        });
        found.map(|(subject, _)| subject)
    }
}

/// Returns the function of a parametrised test, and else the suite or the file of a test.
fn parent_of(id: &str) -> Option<&str> {
    let function = Some(without_parameters(id)).filter(|function| *function != id);
    function.or(id.rsplit_once("::").map(|(parent, _)| parent))
}
