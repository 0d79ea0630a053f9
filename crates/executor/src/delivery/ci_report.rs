//! Describes failed checks, for the agent that repairs them and for the run's result.

use std::sync::LazyLock;

use regex::Regex;
use zeroshot_error::{Error, Result};
use zeroshot_forge::{Check, CheckResult};
use zeroshot_protocol::text::single_line;

use super::delivery_turn::DeliveryTurn;
use super::poll_state::{PollState, PolledPullRequest};

const MAX_FAILURES: usize = 20;
const MAX_LOGS: usize = 4;
const MAX_LOG_BYTES: usize = 10 << 10;
const MAX_SUMMARY_BYTES: usize = 1 << 10;

/// Describes the failed checks for the agent, with the ends of their logs.
pub async fn failure_report(
    delivery_turn: &DeliveryTurn<'_>,
    polled: &PolledPullRequest<'_>,
    failed: &[&Check],
    state: &mut PollState,
) -> Result<String> {
    let events = &delivery_turn.run.events;
    let head = &polled.delivery_state.head;
    let mut report = format!("CI failed on {head}: {}.\n", names(failed));
    // This comes before the logs, because a run's result quotes only the ends of a long report.
    report += &failures_on_base(delivery_turn, polled, failed, state).await?;
    let mut log_count = 0;
    for check in failed.iter().take(MAX_FAILURES) {
        let name = single_line(&check.name, MAX_SUMMARY_BYTES);
        let summary = events.redact_and_truncate(check.summary.trim(), MAX_SUMMARY_BYTES);
        report += &format!("\n## {name}\n\n{summary}\n");
        if log_count == MAX_LOGS {
            continue;
        }
        let log = polled.forge.log(check, head).await;
        if let Some(log) = optional(delivery_turn, "a job's log", log, state)
            .await?
            .flatten()
            && !log.trim().is_empty()
        {
            log_count += 1;
            let excerpt = log_excerpt(&events.redact(&log));
            report += &format!("\nThe end of its log:\n\n{excerpt}\n");
        }
    }
    Ok(report)
}

/// Says which of the checks also fail on the target branch: at its tip, or where the work began.
async fn failures_on_base(
    delivery_turn: &DeliveryTurn<'_>,
    polled: &PolledPullRequest<'_>,
    failed: &[&Check],
    state: &mut PollState,
) -> Result<String> {
    let mut commits = vec![
        polled.target_tip.clone(),
        delivery_turn.run.repository.base(),
    ];
    commits.dedup();
    let mut unexplained = failed.to_vec();
    let mut text = String::new();
    for commit in commits {
        let on_base = polled.forge.checks(&commit, None).await;
        let Some(on_base) = optional(delivery_turn, "the base's checks", on_base, state).await?
        else {
            continue;
        };
        let fails_there = |check: &mut &Check| {
            on_base.visible.iter().any(|other| {
                matches!(
                    other.result,
                    CheckResult::Failed
                        | CheckResult::FailedInRunningWorkflow
                        | CheckResult::AllowedFailure
                ) && other.name_without_event() == check.name_without_event()
            })
        };
        let shared = Vec::from_iter(unexplained.extract_if(.., fails_there));
        if !shared.is_empty() {
            text += &format!(
                "These checks also fail on the base ({} at {commit}), so the change may not be \
                 the cause: {}.\n",
                delivery_turn.source.branch,
                names(&shared)
            );
        }
    }
    Ok(text)
}

/// Returns what was read for a part of the report, or `None` if the report must do without it.
async fn optional<T>(
    delivery_turn: &DeliveryTurn<'_>,
    part: &'static str,
    read: zeroshot_forge::Result<T>,
    state: &mut PollState,
) -> Result<Option<T>> {
    match read.map_err(Error::from) {
        Ok(value) => Ok(Some(value)),
        Err(error) if state.should_retry(part, &error) => Err(error),
        Err(error) => {
            let message = format!("The report of the failure goes without {part}: {error:#}.");
            delivery_turn.log(message).await;
            Ok(None)
        }
    }
}

pub fn names(checks: &[&Check]) -> String {
    let mut names: Vec<_> = checks.iter().map(|check| check.name.as_str()).collect();
    names.sort_unstable();
    names.dedup();
    single_line(&names.join(", "), MAX_SUMMARY_BYTES)
}

/// Returns the end of a log, without the timestamps and section markers that CI runners add.
fn log_excerpt(log: &str) -> String {
    static NOISE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)^\d{4}-\d\d-\d\dT[\d:.]+Z |section_(start|end):\d+:\S+\r?")
            .expect("the pattern is valid")
    });
    let log = NOISE.replace_all(log, "");
    let end = &log[log.ceil_char_boundary(log.len().saturating_sub(MAX_LOG_BYTES))..];
    end.trim().into()
}
