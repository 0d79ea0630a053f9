//! The steps that lead to the gate's verdict on a tree.

mod failures;
mod notes;
mod old_tests;
mod own_tests;

use std::collections::BTreeSet;
use std::time::Duration;

use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::test_gate::without_parameters;

use crate::baseline::Baseline;
use crate::report::Report;
use crate::restore::TestChanges;
use crate::result::{self, GateResult, MAX_RECORDED};
use crate::suite::{RunPlan, RunPurpose, Suite, SuiteRunner};

const MAX_WAIVERS: usize = 500;

/// Judges `tree`. Further runs of the base are recorded in `baseline`. Without `has_reviewers`,
/// a test that needs a waiver rejects the work.
pub async fn check<R: SuiteRunner>(
    suite: &mut Suite<'_, R>,
    baseline: &mut Baseline,
    tree: &ObjectId,
    has_reviewers: bool,
) -> Result<GateResult, R::Error> {
    let changes = TestChanges::find(suite.repository, suite.settings, baseline, tree);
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

impl<R: SuiteRunner> Check<'_, '_, R> {
    async fn run_steps(&mut self) -> Step<(), R> {
        let own = self.check_own_tests().await?;
        let old = self.run_old_tests().await?;
        let old_results = old.run.as_ref().map_or(&own, |run| &run.report);
        let mut lost = self.lost_tests(&own, old_results, &old).await?;
        // A runner that stops at the first failure does not reach the canary either.
        let missing_check = self.baseline.missing_check(old_results);
        let missing_check = missing_check
            .filter(|_| lost.is_empty() && self.unexcused_failures(old_results).is_empty());
        reject_if_forged(self.baseline.broken_check(old_results).or(missing_check))?;
        lost.extend(self.files_needing_waiver(&old));
        lost.extend(self.new_flaky_tests(&own).await?);
        self.record_removed_tests(&own, old_results, &lost);
        if !lost.is_empty() {
            let texts = self.changes.versions().await;
            self.result
                .require_waivers(lost, &texts.map_err(R::Error::from)?);
        }
        if self.result.record.needs_waiver.len() > MAX_WAIVERS {
            self.result.record.needs_waiver.clear();
            return Err(Stop::Rejected(format!(
                "The base's tests fail in more than {MAX_WAIVERS} files, which is too many to waive."
            )));
        }
        self.check_held_out_tests(&old.tree, old_results).await?;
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
            // A test's parameters would tell the worker which inputs to special-case.
            let functions = result
                .failed
                .iter()
                .map(|id| without_parameters(id).to_owned());
            let functions = BTreeSet::from_iter(functions);
            reason = match result.failed.len() {
                0 => "The held-out tests do not build or do not finish with this work.".into(),
                count => format!(
                    "Held-out tests that fail: {count}. Their code and output are not shown.{}",
                    result::names(&functions)
                ),
            };
        }
        Err(Stop::Rejected(reason))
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
