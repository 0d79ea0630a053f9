//! Decides whether CI is green on the pull request's head commit. In doubt, it is not.

use std::time::Instant;

use globset::Glob;
use zeroshot_error::Result;
use zeroshot_forge::{Check, CheckResult, Forge};
use zeroshot_protocol::plan::Binding;

use super::ci_report::{failure_report, names};
use super::delivery_turn::DeliveryTurn;
use super::poll_state::{PollState, PolledPullRequest};
use super::rerun::rerun_failed;

/// A failure waits this many grace periods for the other checks, so that one repair can fix all.
const FAILURE_GRACE_PERIODS: u32 = 5;
const NO_CHECKS_YET: &str = "the repository has CI, and none has reported on this head (if no \
    check is expected, run with `--no-checks`)";

/// The state of CI, with a message that explains it.
#[derive(Debug, PartialEq)]
pub enum CiStatus {
    Green(String),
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
    let mut checks = forge.checks(head, Some(polled.pull)).await?;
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
        let report = failure_report(delivery_turn, polled, &failed).await?;
        return Ok(CiStatus::Red(report));
    }
    state.failing_since = None;

    if let Some(status) = obstacle(&checks, &required, &must_pass) {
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
    if unchanged_since.elapsed() < grace {
        return Ok(CiStatus::Undecided("further checks may yet report".into()));
    }
    Ok(match with_result(&checks, &CheckResult::Passed).len() {
        0 => CiStatus::Green("No CI has run on it.".into()),
        passed => CiStatus::Green(format!("CI is green, with {passed} passed.")),
    })
}

/// Returns true if CI ran on the base commit or on a recently merged pull request.
async fn repository_has_ci(delivery_turn: &DeliveryTurn<'_>, forge: &dyn Forge) -> Result<bool> {
    let base = delivery_turn.run.repository.base();
    for commit in [base]
        .into_iter()
        .chain(forge.recently_merged_head().await?)
    {
        if any_has_run(&forge.checks(&commit, None).await?) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Returns why CI is not green although no check has failed.
///
/// A check that the forge has `required` may be skipped, as the forge itself allows. One that the
/// user has named in `must_pass` may not.
fn obstacle(checks: &[Check], required: &[String], must_pass: &[String]) -> Option<CiStatus> {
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
    let mut expected = required.iter().chain(must_pass);
    if let Some(name) = expected.find(|name| !is_among(name, checks)) {
        return Some(CiStatus::Undecided(format!(
            "the required check `{name}` has not reported"
        )));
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
        assert_eq!(obstacle(&checks, &required, &required[..2]), None);
        assert!(matches!(
            obstacle(&checks, &[], &required),
            Some(CiStatus::NeedsPerson(why)) if why.contains("`ci / *` was skipped")
        ));
        assert!(matches!(
            obstacle(&checks, &["test".into()], &[]),
            Some(CiStatus::Undecided(why)) if why.contains("`test` has not reported")
        ));
        checks.push(check("deploy", CheckResult::Other("marvellous".into())));
        assert!(matches!(
            obstacle(&checks, &[], &[]),
            Some(CiStatus::NeedsPerson(why)) if why.contains("`marvellous`")
        ));
    }
}
