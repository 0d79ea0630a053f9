//! Runs the base's tests with the work's code, and finds what needs a waiver.

use std::collections::HashSet;

use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::test_gate::{TestName, function_name};

use super::{Check, Step};
use crate::definition;
use crate::report::{Kind, Outcome, Report};
use crate::restore::InlineTests;
use crate::result::NeedsWaiver;
use crate::suite::{RunPurpose, SuiteRun, SuiteRunner};

/// How pytest-cov, coverage.py, Jest, Vitest, c8 and Node say that the coverage is too low.
const LOW_COVERAGE: [&str; 4] = [
    "not reached",
    "less than fail-under",
    "coverage threshold",
    "does not meet",
];

/// The work's code with as many of the base's tests as still build with it.
pub(super) struct OldTestsRun {
    pub tree: ObjectId,
    /// `None` if the tree is the work's own.
    pub run: Option<SuiteRun>,
    has_old_inline_tests: bool,
    /// The run that failed for the base's test files, if they could not be used.
    failed_attempt: Option<SuiteRun>,
}

impl<R: SuiteRunner> Check<'_, '_, R> {
    /// Runs the work's code with the base's tests. If nothing builds that way, Rust's inline tests
    /// are left as the work has them, and after that the test files too.
    pub(super) async fn run_old_tests(&mut self) -> Step<OldTestsRun, R> {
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

    /// Returns the base's tests that no longer pass. `old_results` has their results with the work's
    /// code, and `own` those of the work's own tests.
    pub(super) async fn lost_tests(
        &mut self,
        own: &Report,
        old_results: &Report,
        old: &OldTestsRun,
    ) -> Step<Vec<NeedsWaiver>, R> {
        let InlineTests { unchanged, changed } = self.changes.inline_tests();
        let base = &self.baseline.report;
        let passed = own.ids_with(Outcome::Passed);
        let added = passed.filter(|id| !base.tests.contains_key(*id));
        let added = HashSet::<&str>::from_iter(added.map(|id| item_name(id)));
        // Test files whose old versions do not build need a waiver as a whole.
        let mut unusable_files = Vec::new();
        if old.failed_attempt.is_some() {
            unusable_files = self.changes.versions().await.map_err(R::Error::from)?;
        }
        let in_unusable_files = unusable_files
            .iter()
            .flat_map(|file| definition::functions(&file.old));
        let in_unusable_files = HashSet::<&str>::from_iter(in_unusable_files);
        let mut lost = Vec::new();
        for (id, before) in &base.tests {
            let function = item_name(id);
            let edited = changed.range((function.to_owned(), String::new())..).next();
            let edited = edited.filter(|(name, _)| name == function && !old.has_old_inline_tests);
            let edited = edited.filter(|(_, file)| file.ends_with(".rs"));
            let has_moved = unchanged.contains(function)
                && (added.contains(function) || own.has_passed(id, before));
            let now = old_results.tests.get(id);
            let cause = match (before.outcome, now.map(|test| test.outcome)) {
                (Outcome::Failed | Outcome::Skipped, _) => continue,
                (_, Some(Outcome::Failed)) => "fails with the work's code",
                _ if edited.is_some() => "was changed, and its old version no longer builds",
                _ if old_results.has_passed(id, before) => continue,
                (_, Some(Outcome::Skipped)) => "is skipped with the work's code",
                _ if has_moved || in_unusable_files.contains(function) => continue,
                _ => {
                    "is not run with the work's code: its id has changed, it does not load, or the runner ends before it"
                }
            };
            let container = id.split("::").next().unwrap_or_default();
            let load_error = old_results.tests.get_key_value(container);
            let load_error = load_error.filter(|(_, test)| test.kind == Kind::LoadError);
            let file = before.file.as_ref().or(edited.map(|(_, file)| file));
            let output = now.or(load_error.map(|(_, error)| error));
            lost.push(NeedsWaiver {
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
        base.check_whether_flaky(self.suite, &suspects).await?;
        lost.retain(|test| !base.flaky.contains(&test.name.test));
        Ok(lost)
    }

    /// Returns the changed test files whose old versions could not judge the work.
    pub(super) fn files_needing_waiver(&self, old: &OldTestsRun) -> Vec<NeedsWaiver> {
        let failed_otherwise = old.run.as_ref().filter(|run| {
            run.has_unexplained_failure()
                && run.report.unfinished.is_empty()
                && !has_too_little_coverage(&run.ended.output)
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
        let lost = paths.into_iter().map(|path| NeedsWaiver {
            name: TestName {
                test: path.into(),
                file: None,
            },
            cause,
            output: std::mem::take(&mut output),
        });
        lost.collect()
    }
}

/// The id of a Python doctest has its module too.
fn item_name(id: &str) -> &str {
    function_name(id).rsplit('.').next().unwrap_or_default()
}

/// The old tests do not cover new code, so a minimum for the coverage may well fail with them.
fn has_too_little_coverage(output: &str) -> bool {
    output.to_lowercase().lines().any(|line| {
        line.contains("coverage") && LOW_COVERAGE.iter().any(|words| line.contains(words))
    })
}
