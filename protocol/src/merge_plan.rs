//! Merge plans. A merge plan is a set of runs that merge into one branch, each after those that it
//! needs. Do not add fields to `PlanStatus`, because the released client rejects unknown ones.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::credentials::GitCredentials;
use crate::environment::Environment;
use crate::ids::{ObjectId, RunId};
use crate::profiles::ProfileRef;
use crate::secrets::{ConnectionKey, ConnectionValues, Secret};
use crate::source::{Branch, Repository};
use crate::text::{Label, Name, ShortName, checked_text, is_printable};
use crate::time::{DateTime, Timestamp};

/// The most runs in a plan, and the most runs that one run may wait for.
pub const MAX_RUNS: usize = 64;
const MAX_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

checked_text!(
    /// The id of a merge plan.
    PlanId,
    "a plan's id",
    |text| is_printable(text, 256)
);

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SubmitPlan {
    /// An idempotency key.
    pub submission_key: Label,
    pub title: Label,
    /// A run that has not started by this time is failed. It must be within seven days.
    pub expires_at: DateTime,
    pub source: PlanSource,
    /// The profile of every run. It must have exactly one delivery, which merges.
    pub profile: ProfileRef,
    /// From 1 to 64 runs.
    pub runs: Vec<PlannedRun>,
    /// Replaces the profile's environment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<Environment>,
    /// The connection that holds the Git credentials.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_connection: Option<ConnectionKey>,
    /// Secret values, as in `run/submit`.
    #[serde(default)]
    pub connections: ConnectionValues,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub git_credentials: Option<GitCredentials>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub github_token: Option<Secret>,
}

/// The branch that a plan's runs start from and merge into.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PlanSource {
    pub repository: Repository,
    pub branch: Branch,
}

/// One run of a merge plan.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PlannedRun {
    pub name: ShortName,
    /// The names of the runs that must succeed first.
    #[serde(default)]
    pub needs: Vec<ShortName>,
    pub initial_input: Value,
}

/// A reference to a merge plan.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PlanRef {
    pub plan_id: PlanId,
}

/// A merge plan, and the progress of its runs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlanStatus {
    pub plan_id: PlanId,
    pub title: Label,
    /// It is never `blocked` or `cancelling`.
    pub state: PlanState,
    pub repository: Repository,
    pub branch: Branch,
    pub submitted_at: DateTime,
    pub expires_at: DateTime,
    /// Each run comes after those that it needs.
    pub runs: Vec<PlannedRunStatus>,
}

/// The progress of one run of a merge plan.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlannedRunStatus {
    pub name: ShortName,
    /// If the run has failed and was resumed or answered, this is the run that took over.
    pub run_id: RunId,
    pub state: PlanState,
    pub needs: Vec<ShortName>,
    /// The commit that the run starts from. It is null until the runs that it needs have succeeded.
    pub source_revision: Option<ObjectId>,
    /// When the run entered the queue.
    pub ready_at: Option<DateTime>,
    /// When the run expires if it is still in the queue.
    pub queue_expires_at: Option<DateTime>,
    /// When the run ended.
    pub terminal_at: Option<DateTime>,
    /// What the run waits for: `dependencies`, `queue`, `approval`, `question` or `pull_request`.
    pub waiting_reason: Option<Name>,
    /// The reason with which the run has failed.
    pub error_code: Option<Name>,
}

/// The state of a merge plan, or of one of its runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PlanState {
    /// The run waits for those that it needs.
    Blocked,
    Queued,
    Running,
    Cancelling,
    Succeeded,
    Failed,
    /// Someone has stopped it.
    Cancelled,
    Expired,
}

/// A list of merge plans.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Plans {
    pub plans: Vec<PlanStatus>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PlanError {
    #[error("a plan must have from 1 to {MAX_RUNS} runs, and this one has {0}")]
    Size(usize),
    #[error("two runs are named `{0}`; rename one")]
    RepeatedName(ShortName),
    #[error("the run `{0}` needs `{1}` twice; list it once")]
    RepeatedNeed(ShortName, ShortName),
    #[error("the run `{0}` needs `{1}`, which is not in the plan; add it, or correct the name")]
    UnknownNeed(ShortName, ShortName),
    #[error("the runs form a cycle, so none of them could start: {0}; remove one of these needs")]
    Cycle(String),
    #[error("`expiresAt` is {0}; give a time in the next seven days")]
    Expiry(DateTime),
}

impl PlanState {
    pub fn is_final(self) -> bool {
        matches!(
            self,
            Self::Succeeded | Self::Failed | Self::Cancelled | Self::Expired
        )
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Blocked => "blocked",
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Cancelling => "cancelling",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Expired => "expired",
        }
    }
}

pub fn check_expiry(expires_at: DateTime, now: Timestamp) -> Result<(), PlanError> {
    if now < expires_at.0 && expires_at.0 <= now.plus(MAX_LIFETIME) {
        return Ok(());
    }
    Err(PlanError::Expiry(expires_at))
}

/// Checks a plan's runs, and returns them with each after those that it needs.
pub fn in_order(runs: &[PlannedRun]) -> Result<Vec<&PlannedRun>, PlanError> {
    if !(1..=MAX_RUNS).contains(&runs.len()) {
        return Err(PlanError::Size(runs.len()));
    }
    let mut left = BTreeMap::new();
    for run in runs {
        if left.insert(&run.name, run).is_some() {
            return Err(PlanError::RepeatedName(run.name.clone()));
        }
    }
    for run in runs {
        let mut seen = BTreeSet::new();
        for need in &run.needs {
            if !left.contains_key(need) {
                return Err(PlanError::UnknownNeed(run.name.clone(), need.clone()));
            }
            if !seen.insert(need) {
                return Err(PlanError::RepeatedNeed(run.name.clone(), need.clone()));
            }
        }
    }
    let mut ordered = Vec::new();
    while !left.is_empty() {
        let is_ready = |run: &&PlannedRun| !run.needs.iter().any(|need| left.contains_key(need));
        let ready = Vec::from_iter(left.values().copied().filter(is_ready));
        if ready.is_empty() {
            return Err(PlanError::Cycle(describe_cycle(&left)));
        }
        for run in ready {
            left.remove(&run.name);
            ordered.push(run);
        }
    }
    Ok(ordered)
}

/// Each of the `runs` needs another of them, so following the needs must lead into a cycle.
fn describe_cycle(runs: &BTreeMap<&ShortName, &PlannedRun>) -> String {
    let next = |run: &&PlannedRun| run.needs.iter().find_map(|need| runs.get(need).copied());
    let mut path = Vec::new();
    for run in std::iter::successors(runs.values().next().copied(), next) {
        let name = format!("`{}`", run.name);
        let start = path.iter().position(|earlier| *earlier == name);
        path.push(name);
        if let Some(start) = start {
            path.drain(..start);
            break;
        }
    }
    path.join(" needs ")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Orders runs that are written as `NAME:NEED,NEED`.
    fn order(plan: &str) -> String {
        let parse = |text: &str| {
            let (name, needs) = text.split_once(':').unwrap();
            let needs = needs.split_terminator(',');
            PlannedRun {
                name: name.parse().unwrap(),
                needs: needs.map(|need| need.parse().unwrap()).collect(),
                initial_input: Value::Null,
            }
        };
        let runs = Vec::from_iter(plan.split_whitespace().map(parse));
        match in_order(&runs) {
            Ok(ordered) => ordered.iter().map(|run| run.name.as_str()).collect(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn each_run_comes_after_those_that_it_needs() {
        assert_eq!(order("a:b,c b:d c:d d: e:"), "debca");
    }

    #[test]
    fn a_refusal_names_the_runs_at_fault() {
        for (plan, message) in [
            (
                "a:b b:c c:e,d d:b e:",
                ": `b` needs `c` needs `d` needs `b`;",
            ),
            ("a:a", ": `a` needs `a`;"),
            ("a:b", "`a` needs `b`, which is not in the plan"),
            ("a:b,b b:", "`a` needs `b` twice"),
            ("a: a:", "two runs are named `a`"),
            ("", "this one has 0"),
        ] {
            assert!(order(plan).contains(message), "{}", order(plan));
        }
    }
}
