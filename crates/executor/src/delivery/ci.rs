//! Decides whether CI is green on the pull request's head commit. In doubt, it is not.

use std::time::{Duration, Instant};

use globset::Glob;
use zeroshot_error::Result;
use zeroshot_forge::{Check, CheckResult, Checks, Forge, HiddenChecks};
use zeroshot_protocol::plan::Binding;

use super::ci_report::{failure_report, names};
use super::delivery_turn::DeliveryTurn;
use super::poll_state::{PollState, PolledPullRequest};
use super::rerun::rerun_failed;

/// A failure waits this many grace periods for the other checks, so that one repair can fix all.
const FAILURE_GRACE_PERIODS: u32 = 5;
/// A failed job waits for its workflow's end until no check has changed for this many grace
/// periods. Another job of the workflow may be waiting for a runner that never comes.
const WORKFLOW_GRACE_PERIODS: u32 = 60;
const HIDDEN_CHECK_MAY_FAIL: &str = "the forge says that a check has failed or is running, and it \
    may be another App's, which the token cannot read (if this lasts, resume the run with a \
    classic token or a GitHub App)";
const NO_CHECKS_YET: &str = "the repository has CI, and none has reported on this head (if no \
    check is expected, run with `--no-checks`)";

/// The state of CI, with a message that explains it.
#[derive(Debug, PartialEq)]
pub enum CiStatus {
    Green(String),
    /// The checks that the token can read are green, and nothing is known of the others.
    Unverified(String),
    Red(String),
    Undecided(String),
    /// A check has ended in a state that only a person can change.
    NeedsPerson(String),
}

/// CI is green if no check has failed or is running, every required check has reported, and nothing
/// has changed for one grace period.
pub async fn status(
    delivery_turn: &DeliveryTurn<'_>,
    polled: &mut PolledPullRequest<'_>,
    state: &mut PollState,
) -> Result<CiStatus> {
    let forge = polled.forge;
    let grace = delivery_turn.run.machine.limits.check_grace;
    let head = &polled.delivery_state.head;
    let named = match delivery_turn.binding() {
        Some(Binding::GitDelivery { checks, .. }) => checks.as_ref(),
        _ => None,
    };
    let must_pass = Vec::from_iter(named.into_iter().flatten().map(ToString::to_string));
    let Checks {
        visible: mut checks,
        hidden,
    } = forge.checks(head, Some(polled.pull)).await?;
    let required = forge.required_checks(&delivery_turn.source.branch).await?;
    for check in &mut checks {
        let mut expected = required.iter().chain(&must_pass);
        if check.result == CheckResult::AllowedFailure
            && expected.any(|name| is_among(name, [&*check]))
        {
            check.result = CheckResult::Failed;
        }
    }
    checks.sort_by(|one, other| one.name.cmp(&other.name));
    state.checks.take_if(|(earlier, _)| *earlier != checks);
    let first_seen = || (checks.clone(), Instant::now());
    let (_, unchanged_since) = *state.checks.get_or_insert_with(first_seen);
    state.has_ci |= any_has_run(&checks);
    polled.delivery_state.has_ci |= state.has_ci;
    limit_wait_for_workflows(&mut checks, unchanged_since.elapsed(), grace);

    let failed = with_result(&checks, &CheckResult::Failed);
    if rerun_failed(delivery_turn, polled, &failed, state).await? {
        state.failing_since = None;
        let reason = format!("{} failed, and may be run again", names(&failed));
        return Ok(CiStatus::Undecided(reason));
    }
    if !failed.is_empty() {
        let failing_since = state.failing_since.get_or_insert_with(Instant::now);
        let has_pending = !with_result(&checks, &CheckResult::Pending).is_empty();
        if has_pending && failing_since.elapsed() < grace * FAILURE_GRACE_PERIODS {
            let reason = format!("{} failed, and other checks still run", names(&failed));
            return Ok(CiStatus::Undecided(reason));
        }
        let report = failure_report(delivery_turn, polled, &failed, state).await?;
        return Ok(CiStatus::Red(report));
    }
    state.failing_since = None;

    let is_unverified = hidden == Some(HiddenChecks::Unverified);
    if hidden == Some(HiddenChecks::Unstable) {
        state.unstable_at = Some(Instant::now());
    }
    if let Some(status) = obstacle(&checks, hidden, &required, &must_pass) {
        return Ok(status);
    }
    // `--no-checks` names an empty list of checks.
    let has_no_checks = !any_has_run(&checks) && required.is_empty() && named.is_none();
    if has_no_checks
        && (polled.delivery_state.has_ci || repository_has_ci(delivery_turn, forge).await?)
    {
        return Ok(CiStatus::Undecided(NO_CHECKS_YET.into()));
    }
    // Checks report one by one, and one that passes may start the next.
    let was_unstable = state.unstable_at.is_some_and(|at| at.elapsed() < grace);
    if unchanged_since.elapsed() < grace || was_unstable {
        return Ok(CiStatus::Undecided("further checks may yet report".into()));
    }
    Ok(match with_result(&checks, &CheckResult::Passed).len() {
        passed if is_unverified => CiStatus::Unverified(format!(
            "Of the checks that the token can read, {passed} passed and none failed. Those of \
             other Apps are unverified{}.",
            unseen_requirements(&checks, &required)
        )),
        0 => CiStatus::Green("No CI has run on it.".into()),
        passed => CiStatus::Green(format!("CI is green, with {passed} passed.")),
    })
}

/// Counts a failed job as failed once the wait for its workflow's end has lasted too long.
fn limit_wait_for_workflows(checks: &mut [Check], unchanged_for: Duration, grace: Duration) {
    if unchanged_for < grace * WORKFLOW_GRACE_PERIODS {
        return;
    }
    for check in checks {
        if check.result == CheckResult::FailedInRunningWorkflow {
            check.result = CheckResult::Failed;
            check.rerun = None;
        }
    }
}

/// Returns a clause that names the required checks which are not among `checks`, if there are any.
fn unseen_requirements(checks: &[Check], required: &[String]) -> String {
    let unseen = required.iter().filter(|name| !is_among(name, checks));
    match Vec::from_iter(unseen.map(String::as_str)).join("`, `") {
        names if names.is_empty() => names,
        names => format!(", and so is the required `{names}`"),
    }
}

/// Returns true if CI ran on the base commit or on a recently merged pull request.
async fn repository_has_ci(delivery_turn: &DeliveryTurn<'_>, forge: &dyn Forge) -> Result<bool> {
    let base = delivery_turn.run.repository.base();
    for commit in [base]
        .into_iter()
        .chain(forge.recently_merged_head().await?)
    {
        if any_has_run(&forge.checks(&commit, None).await?.visible) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Returns why CI is not green although no check has failed.
///
/// A check that the forge has `required` may be skipped, as the forge itself allows. One that the
/// user has named in `must_pass` may not.
fn obstacle(
    checks: &[Check],
    hidden: Option<HiddenChecks>,
    required: &[String],
    must_pass: &[String],
) -> Option<CiStatus> {
    let failing = with_result(checks, &CheckResult::FailedInRunningWorkflow);
    if !failing.is_empty() {
        let reason = format!("{} failed, and its workflow has not ended", names(&failing));
        return Some(CiStatus::Undecided(reason));
    }
    let pending = with_result(checks, &CheckResult::Pending);
    if !pending.is_empty() {
        return Some(CiStatus::Undecided(format!(
            "CI is running: {}",
            names(&pending)
        )));
    }
    for check in checks {
        if let CheckResult::Other(state) = &check.result {
            let name = &check.name;
            return Some(CiStatus::NeedsPerson(format!(
                "the check `{name}` is `{state}`, which is no success"
            )));
        }
    }
    // A required check that the token cannot read would never be seen to report.
    let is_unverified = hidden == Some(HiddenChecks::Unverified);
    let mut expected = required.iter().filter(|_| !is_unverified).chain(must_pass);
    if let Some(name) = expected.find(|name| !is_among(name, checks)) {
        let doubt = hidden.map_or("", |_| ", or the token cannot read it");
        return Some(CiStatus::Undecided(format!(
            "the required check `{name}` has not reported{doubt}"
        )));
    }
    if hidden == Some(HiddenChecks::Unstable) {
        return Some(CiStatus::Undecided(HIDDEN_CHECK_MAY_FAIL.into()));
    }
    let passed = with_result(checks, &CheckResult::Passed);
    let has_passed = |name: &str| is_among(name, passed.iter().copied());
    let name = must_pass.iter().find(|name| !has_passed(name))?;
    Some(CiStatus::NeedsPerson(format!(
        "the required check `{name}` was skipped, or ended without a pass"
    )))
}

/// Returns true if one of the checks has this name, or matches it as a glob pattern.
fn is_among<'a>(name: &str, checks: impl IntoIterator<Item = &'a Check>) -> bool {
    let glob = Glob::new(name).map(|glob| glob.compile_matcher());
    checks.into_iter().any(|check| {
        check.name == name || glob.as_ref().is_ok_and(|glob| glob.is_match(&check.name))
    })
}

fn any_has_run(checks: &[Check]) -> bool {
    checks
        .iter()
        .any(|check| check.result != CheckResult::Skipped)
}

fn with_result<'a>(checks: &'a [Check], result: &CheckResult) -> Vec<&'a Check> {
    checks
        .iter()
        .filter(|check| check.result == *result)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_required_name_is_met_by_itself_or_as_a_pattern_and_any_odd_state_needs_a_person() {
        let check = |name: &str, result| Check::new(name, result, String::new());
        let mut checks = vec![
            check("test [3.12]", CheckResult::Passed),
            check("ci / lint (push)", CheckResult::Skipped),
            check("audit", CheckResult::Neutral),
            check("nightly", CheckResult::AllowedFailure),
        ];
        let required = [
            "test [3.12]".into(),
            globset::escape("test [3.12]"),
            "ci / *".into(),
        ];
        assert_eq!(obstacle(&checks, None, &required, &required[..2]), None);
        assert!(matches!(
            obstacle(&checks, None, &[], &required),
            Some(CiStatus::NeedsPerson(why)) if why.contains("`ci / *` was skipped")
        ));
        assert!(matches!(
            obstacle(&checks, None, &["test".into()], &[]),
            Some(CiStatus::Undecided(why)) if why.contains("`test` has not reported")
        ));
        checks.push(check("deploy", CheckResult::Other("marvellous".into())));
        assert!(matches!(
            obstacle(&checks, None, &[], &[]),
            Some(CiStatus::NeedsPerson(why)) if why.contains("`marvellous`")
        ));
    }

    #[test]
    fn a_failed_job_is_named_while_it_waits_for_its_workflow_and_the_wait_is_limited() {
        let mut checks = [
            Check::new("gpu", CheckResult::Pending, String::new()),
            Check::new("lint", CheckResult::FailedInRunningWorkflow, String::new()),
        ];
        let grace = Duration::from_secs(60);
        limit_wait_for_workflows(&mut checks, grace * (WORKFLOW_GRACE_PERIODS - 1), grace);
        assert!(matches!(
            obstacle(&checks, None, &[], &[]),
            Some(CiStatus::Undecided(why)) if why.starts_with("lint failed")
        ));
        limit_wait_for_workflows(&mut checks, grace * WORKFLOW_GRACE_PERIODS, grace);
        assert_eq!(
            checks.map(|check| check.result),
            [CheckResult::Pending, CheckResult::Failed]
        );
    }
}
