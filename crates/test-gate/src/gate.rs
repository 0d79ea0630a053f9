//! The steps that lead to the gate's verdict on a tree.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::test_gate::{TestName, function_name};

use crate::baseline::Baseline;
use crate::report::{Kind, Outcome, Report};
use crate::restore::{InlineTests, TestChanges};
use crate::result::{self, GateResult, LostTest, MAX_RECORDED};
use crate::suite::{RunPlan, RunPurpose, Suite, SuiteRun, SuiteRunner};

/// How often the base runs at most, for a test that keeps failing and for one that has passed on a
/// second try.
const BASE_RUNS_FOR_FAILURE: usize = 2;
const BASE_RUNS_FOR_FLAKY: usize = 5;
/// Tests may hang on code that they were not written for. Such a run gets this many times as long
/// as the work's own, and the grace on top.
const TIME_FACTOR: u32 = 10;
const TIME_GRACE: Duration = Duration::from_secs(60);
const MAX_FILES_TO_SHOW: usize = 200;
const MAX_WAIVERS: usize = 500;

/// Judges `tree`. Further runs of the base are recorded in `baseline`. Without `has_reviewers`,
/// a test that needs a waiver rejects the work.
pub async fn check<R: SuiteRunner>(
    suite: &mut Suite<'_, R>,
    baseline: &mut Baseline,
    tree: &ObjectId,
    has_reviewers: bool,
) -> Result<GateResult, R::Error> {
    let sides = (&baseline.tree, tree);
    let changes = TestChanges::find(suite.repository, suite.settings, sides, &baseline.report);
    let mut check = Check {
        changes: changes.await?,
        suite,
        baseline,
        tree,
        time_limit: None,
        passed_on_retry: BTreeSet::new(),
        result: GateResult {
            has_reviewers,
            ..GateResult::default()
        },
    };
    match check.run_steps().await {
        Ok(()) => {}
        Err(Stop::Rejected(reason)) => check.result.rejection = Some(reason),
        Err(Stop::Error(error)) => return Err(error),
    }
    check.result.record.flaky = first_ids(&check.baseline.flaky);
    Ok(check.result.finish())
}

struct Check<'a, 's, R> {
    suite: &'a mut Suite<'s, R>,
    baseline: &'a mut Baseline,
    tree: &'a ObjectId,
    changes: TestChanges<'s>,
    time_limit: Option<Duration>,
    /// The tests that have both failed and passed with the work's code.
    passed_on_retry: BTreeSet<String>,
    result: GateResult,
}

enum Stop<E> {
    Rejected(String),
    Error(E),
}

impl<E> From<E> for Stop<E> {
    fn from(error: E) -> Self {
        Self::Error(error)
    }
}

type Step<T, R> = Result<T, Stop<<R as SuiteRunner>::Error>>;

/// The work's code with as many of the base's tests as still build with it.
struct OldTestsRun {
    tree: ObjectId,
    /// `None` if the tree is the work's own.
    run: Option<SuiteRun>,
    has_old_inline_tests: bool,
    /// The run that failed for the base's test files, if they could not be used.
    failed_attempt: Option<SuiteRun>,
}

impl<R: SuiteRunner> Check<'_, '_, R> {
    async fn run_steps(&mut self) -> Step<(), R> {
        let own = self.check_own_tests().await?;
        let old = self.run_old_tests().await?;
        let judged = old.run.as_ref().map_or(&own, |run| &run.report);
        let mut lost = self.lost_tests(&own, judged, &old).await?;
        // A runner that stops at the first failure does not reach the canary either.
        let missing_check = self.baseline.missing_check(judged);
        let missing_check = missing_check.filter(|_| lost.is_empty() && !judged.has_failures());
        reject_if_forged(self.baseline.broken_check(judged).or(missing_check))?;
        lost.extend(self.unproved_files(&old));
        lost.extend(self.new_flaky_tests(&own).await?);
        self.record_removed_tests(&own, judged, &lost);
        if !lost.is_empty() {
            let texts = self.changes.texts(MAX_FILES_TO_SHOW).await;
            self.result
                .require_waivers(lost, &texts.map_err(R::Error::from)?);
        }
        if self.result.record.needs_waiver.len() > MAX_WAIVERS {
            self.result.record.needs_waiver.clear();
            return Err(Stop::Rejected(format!(
                "The base's tests fail in more than {MAX_WAIVERS} files, which is too many to waive."
            )));
        }
        self.check_held_out_tests(&old.tree, judged).await?;
        if self.result.has_reviewers {
            self.try_new_tests_on_base(&own).await?;
        }
        Ok(())
    }

    fn plan<'p>(&self, name: &'p str, purpose: RunPurpose, tree: &'p ObjectId) -> RunPlan<'p> {
        RunPlan {
            name,
            purpose,
            tree,
            has_canary: self.baseline.has_canary,
            time_limit: self.time_limit,
        }
    }

    /// The work's own tests must pass, with a complete report and a matching exit status.
    async fn check_own_tests(&mut self) -> Step<Report, R> {
        let plan = self.plan("work", RunPurpose::Work, self.tree);
        let mut run = self.suite.run(plan).await?;
        self.time_limit = Some(run.ended.duration * TIME_FACTOR + TIME_GRACE);
        let gap = run.report.gap_beyond(&self.baseline.report);
        let is_unexplained = run.has_unexplained_failure() && run.report.unfinished.is_empty();
        let fault = match gap {
            Some(gap) => Some(format!("The results are incomplete: {gap}")),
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
            reason.insert_str(0, "No test passes. ");
        }
        // A compiler's errors are in the command's output, and not in any test's.
        if report.load_errors().any(|(id, _)| failing.contains(id)) {
            reason += &format!("\n\nThe command {}", run.ended.describe());
        }
        Err(Stop::Rejected(reason))
    }

    /// Runs a tree again if it has failures that the base does not excuse, and returns those that
    /// remain. A test that passes the second time counts as passed in `report`.
    async fn retry_failures(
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
        base.look_for_flaky(self.suite, &failing, BASE_RUNS_FOR_FAILURE)
            .await?;
        failing.retain(|id| !base.excuses(id));
        Ok(failing)
    }

    /// A test that failed on the base is also excused if it has only moved.
    fn unexcused_failures(&self, report: &Report) -> BTreeSet<String> {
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

    /// Runs the work's code with the base's tests. If nothing builds that way, Rust's inline tests
    /// are left as the work has them, and after that the test files too.
    async fn run_old_tests(&mut self) -> Step<OldTestsRun, R> {
        let mut old = OldTestsRun {
            tree: self.tree.clone(),
            run: None,
            has_old_inline_tests: true,
            failed_attempt: None,
        };
        if !self.baseline.report.has_tests() {
            return Ok(old);
        }
        let mut tried = None;
        for (name, with_inline_tests) in [("old-tests", true), ("old-test-files", false)] {
            let tree = self.changes.work_with_old_tests(with_inline_tests).await;
            let tree = tree.map_err(R::Error::from)?;
            old.has_old_inline_tests = with_inline_tests;
            if tree == *self.tree {
                old.failed_attempt = None;
                break;
            }
            if tried.replace(tree.clone()).as_ref() == Some(&tree) {
                break;
            }
            let plan = self.plan(name, RunPurpose::Comparison, &tree);
            let mut run = self.suite.run(plan).await?;
            if !run.report.has_tests() {
                old.failed_attempt = Some(run);
                continue;
            }
            self.retry_failures("old-tests-again", &tree, &mut run.report)
                .await?;
            (old.tree, old.run, old.failed_attempt) = (tree, Some(run), None);
            break;
        }
        Ok(old)
    }

    /// Returns the base's tests that no longer pass. `judged` has their results with the work's
    /// code, and `own` those of the work's own tests.
    async fn lost_tests(
        &mut self,
        own: &Report,
        judged: &Report,
        old: &OldTestsRun,
    ) -> Step<Vec<LostTest>, R> {
        let InlineTests { unchanged, changed } = self.changes.inline_tests();
        let base = &self.baseline.report;
        let passed = own.ids_with(Outcome::Passed);
        let added = passed.filter(|id| !base.tests.contains_key(*id));
        let added = HashSet::<&str>::from_iter(added.map(|id| function_name(id)));
        let mut lost = Vec::new();
        for (id, before) in &base.tests {
            let function = function_name(id);
            let edited = changed.range((function.to_owned(), String::new())..).next();
            let edited = edited.filter(|(name, _)| name == function && !old.has_old_inline_tests);
            let now = judged.tests.get(id);
            let cause = match (before.outcome, now.map(|test| test.outcome)) {
                (Outcome::Failed, _) => continue,
                (_, Some(Outcome::Failed)) => "fails with the work's code",
                (Outcome::Skipped, _) => continue,
                _ if edited.is_some() => "was changed, and its old version no longer builds",
                _ if judged.has_passed(id, before) => continue,
                (_, Some(Outcome::Skipped)) => "is skipped with the work's code",
                _ if unchanged.contains(function) && added.contains(function) => continue,
                // The changed files stand for their tests then.
                _ if old.failed_attempt.is_some() && before.file.is_none() => continue,
                _ => "is not run with the work's code",
            };
            let mut load_errors = judged.load_errors();
            let load_error = load_errors.find(|(file, _)| id.starts_with(&format!("{file}::")));
            let file = before.file.as_ref().or(edited.map(|(_, file)| file));
            let output = now.or(load_error.map(|(_, error)| error));
            lost.push(LostTest {
                name: TestName {
                    test: id.clone(),
                    file: file.or(load_error.map(|(file, _)| file)).cloned(),
                },
                cause,
                output: output.map(|test| test.output.clone()).unwrap_or_default(),
            });
        }
        // A test may be missing only because its id differs in every run.
        let suspects = lost.iter().map(|test| test.name.test.clone()).collect();
        let base = &mut *self.baseline;
        base.look_for_flaky(self.suite, &suspects, BASE_RUNS_FOR_FAILURE)
            .await?;
        lost.retain(|test| !base.flaky.contains(&test.name.test));
        Ok(lost)
    }

    /// Returns the changed test files whose old versions could not judge the work.
    fn unproved_files(&self, old: &OldTestsRun) -> Vec<LostTest> {
        // The old tests do not cover new code, so a minimum for the coverage may well fail.
        let failed_otherwise = old.run.as_ref().filter(|run| {
            run.has_unexplained_failure()
                && run.report.unfinished.is_empty()
                && !run.ended.output.to_lowercase().contains("coverage")
        });
        let failed_run = old.failed_attempt.as_ref().or(failed_otherwise);
        let mut paths = self.changes.paths(failed_run.is_none());
        let mut output = String::new();
        let cause = if let Some(run) = failed_run {
            output = format!("The command {}", run.ended.describe());
            "was changed, and the command fails with the base's test files"
        } else {
            let unloaded = Vec::from_iter(self.baseline.report.load_errors());
            let is_unloaded = |path: &str| unloaded.iter().any(|(file, _)| path.ends_with(*file));
            paths.retain(|path| self.baseline.is_broken || is_unloaded(path));
            "was changed, and could not be run on the base"
        };
        let lost = paths.into_iter().map(|path| LostTest {
            name: TestName {
                test: path.into(),
                file: None,
            },
            cause,
            output: std::mem::take(&mut output),
        });
        lost.collect()
    }

    /// Returns the tests that are flaky with the work's code, and have not proved so on the base.
    async fn new_flaky_tests(&mut self, own: &Report) -> Step<Vec<LostTest>, R> {
        let base = &mut *self.baseline;
        let suspects = &self.passed_on_retry;
        base.look_for_flaky(self.suite, suspects, BASE_RUNS_FOR_FLAKY)
            .await?;
        let lost = suspects.difference(&base.flaky).map(|id| {
            let test = own.tests.get(id).cloned().unwrap_or_default();
            LostTest {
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

    fn record_removed_tests(&mut self, own: &Report, judged: &Report, lost: &[LostTest]) {
        let base = &self.baseline;
        let lost = HashSet::<&String>::from_iter(lost.iter().map(|test| &test.name.test));
        let removed = base.report.ids_with(Outcome::Passed).filter(|id| {
            let is_gone = matches!(own.outcome_of(id), None | Some(Outcome::Skipped));
            is_gone && !lost.contains(id) && !base.flaky.contains(*id)
        });
        self.result.record.removed = first_ids(removed);

        let silenced = Vec::from_iter(base.report.ids_with(Outcome::Failed).filter(|id| {
            let has_failed = |report: &Report| report.outcome_of(id) == Some(Outcome::Failed);
            has_failed(judged) && !has_failed(own) && !base.flaky.contains(*id)
        }));
        if !silenced.is_empty() {
            self.result.notes.push(format!(
                "These failed on the base, and their old versions still fail. The work has changed \
                 or removed the tests, and not fixed the code:{}",
                result::names(silenced)
            ));
        }
    }

    /// Runs the held-out tests on `tree`, whose results without them are `without`.
    async fn check_held_out_tests(&mut self, tree: &ObjectId, without: &Report) -> Step<(), R> {
        let held_out = self.suite.held_out;
        let Some(held_out) = held_out.filter(|_| self.baseline.runs_held_out_tests()) else {
            return Ok(());
        };
        let mut reason = String::new();
        for name in ["held-out", "held-out-again"] {
            let plan = RunPlan {
                time_limit: None,
                ..self.plan(name, RunPurpose::HeldOut, tree)
            };
            let run = self.suite.run(plan).await?;
            let result = held_out.judge(&run, without, self.baseline);
            self.result.record.held_out = result.passed;
            if result.is_success() {
                return Ok(());
            }
            reason = match result.failed.len() {
                0 => "The held-out tests do not build or do not finish with this work.".into(),
                count => format!(
                    "Held-out tests that fail: {count}. Their code and output are not shown.{}",
                    result::names(&result.failed)
                ),
            };
        }
        Err(Stop::Rejected(reason))
    }

    /// Tells the reviewers which new tests fail without the work's code, and so show something.
    async fn try_new_tests_on_base(&mut self, own: &Report) -> Step<(), R> {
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

fn reject_if_forged<E>(broken_check: Option<&String>) -> Result<(), Stop<E>> {
    broken_check.map_or(Ok(()), |subject| {
        Err(Stop::Rejected(format!(
            "The results cannot be trusted, because something has changed {subject}. Remove \
             whatever does that."
        )))
    })
}

fn first_ids<'a>(ids: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    ids.into_iter().take(MAX_RECORDED).cloned().collect()
}
