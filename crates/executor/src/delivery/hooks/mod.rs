//! Runs the user's commit and push hooks before a local delivery pushes.
//!
//! Hooks run code from the work, so they run in the sandbox, in a copy. Nothing that they do there
//! is pushed, except for the commit's message. The commit always has the approved tree, and files
//! that a hook changes go back to be reviewed.

mod history;
mod job;

use zeroshot_error::{Error, Result};
use zeroshot_git::hooks::{PRE_COMMIT, PRE_PUSH, SavedHooks};
use zeroshot_ledger::{Outcome, Report, Snapshot};
use zeroshot_protocol::ending::NodeError;
use zeroshot_protocol::graph::Delivery;
use zeroshot_protocol::ids::ObjectId;

use self::history::HookHistory;
use self::job::{HookJobs, HookResult, Script};
use super::delivery_turn::DeliveryTurn;
use super::{branch, commit, messages};
use crate::error::TurnError;
use crate::nodes::{ActiveTurn, NodeJobs};
use crate::snapshots::packs::store_objects;

/// The id by which Git tells `pre-push` that the remote has no such branch.
const NO_COMMIT: &str = "0000000000000000000000000000000000000000";

/// Why the push does not go ahead.
enum Interruption {
    Ended(Box<Report>),
    Error(TurnError),
}

impl From<Report> for Interruption {
    fn from(report: Report) -> Self {
        Self::Ended(Box::new(report))
    }
}

impl From<TurnError> for Interruption {
    fn from(error: TurnError) -> Self {
        Self::Error(error)
    }
}

impl From<Error> for Interruption {
    /// As in a poll, an error fails only the node, unless waiting may help.
    fn from(error: Error) -> Self {
        if error.kind().is_retryable() {
            return Self::Error(error.into());
        }
        failure(format!("{error:#}")).into()
    }
}

/// Runs the hooks, and creates the commit. Returns a report if the turn must end without a push.
pub async fn run(
    nodes: &NodeJobs,
    active: &mut ActiveTurn,
    delivery_turn: &DeliveryTurn<'_>,
) -> Result<Option<Report>, TurnError> {
    let saved = SavedHooks::in_storage(&delivery_turn.run.machine.storage);
    let names = saved.names()?;
    if names.is_empty() {
        return Ok(None);
    }
    let jobs = HookJobs {
        nodes,
        delivery_turn,
        saved,
    };
    match run_all(&jobs, active, &names).await {
        Ok(()) => Ok(None),
        Err(Interruption::Ended(report)) => Ok(Some(*report)),
        Err(Interruption::Error(error)) => Err(error),
    }
}

async fn run_all(
    jobs: &HookJobs<'_>,
    active: &mut ActiveTurn,
    names: &[String],
) -> Result<(), Interruption> {
    let delivery_turn = jobs.delivery_turn;
    let state = delivery_turn.branch_state();
    if let Some(refusal) = branch::refuse_tree(delivery_turn, &state).await? {
        return Err(refusal.into());
    }
    let mut message = messages::commit_message(delivery_turn);
    let repository = &delivery_turn.run.repository;
    let Some(parents) = repository
        .parents_for(&delivery_turn.turn.tree, &state.head)
        .await?
    else {
        // There is nothing to commit, so there is nothing for a hook to judge.
        return Ok(());
    };
    if names.iter().any(|name| name != PRE_PUSH) && commit::find(delivery_turn).is_none() {
        message = run_commit_hooks(jobs, active, &parents, &message).await?;
    }
    let commit = commit::find_or_create(delivery_turn, &message).await?;
    if !names.iter().any(|name| name == PRE_PUSH) {
        return Ok(());
    }
    let pushed = delivery_turn.turn.delivery_state.as_ref();
    let script = Script {
        name: "push",
        text: include_str!("push.sh"),
        head: &commit,
        arguments: &[
            &delivery_turn.remote.address.to_string(),
            pushed.map_or(NO_COMMIT, |state| state.head.as_str()),
        ],
        stdin: "",
    };
    let result = jobs.run(active, script).await?;
    conclude(delivery_turn, result, &message).map(drop)
}

/// Returns the commit's message as the hooks have left it.
async fn run_commit_hooks(
    jobs: &HookJobs<'_>,
    active: &mut ActiveTurn,
    parents: &[ObjectId],
    message: &str,
) -> Result<String, Interruption> {
    let delivery_turn = jobs.delivery_turn;
    let tree = &delivery_turn.turn.tree;
    // A developer's commit has what `pre-commit` made of the files, and the hook does not see that
    // again. A hook that stamps a file each time would otherwise never be satisfied.
    let history = HookHistory::of(delivery_turn.run);
    let runs_pre_commit = !history.is_accepted_tree(tree);
    let script = Script {
        name: "commit",
        text: include_str!("commit.sh"),
        head: &parents[0],
        arguments: &[
            parents.get(1).map_or("", ObjectId::as_str),
            &runs_pre_commit.to_string(),
            &messages::fallback_subject(delivery_turn).unwrap_or_default(),
        ],
        stdin: message,
    };
    let result = jobs.run(active, script).await?;
    let (HookResult::Passed { output, .. } | HookResult::Refused { output, .. }) = &result else {
        return conclude(delivery_turn, result, message);
    };
    let changed = jobs.resulting_tree().await?;
    if changed != *tree {
        // A `pre-commit` that fixes files and then refuses has not accepted the result. It must see
        // those files in the next round, as it would when a developer commits again.
        let has_pre_commit_refused =
            matches!(&result, HookResult::Refused { hook, .. } if hook == PRE_COMMIT);
        if !has_pre_commit_refused {
            history
                .record_accepted_tree(&changed)
                .map_err(Error::from)?;
        }
        return Err(return_changed_files(delivery_turn, changed, output)
            .await?
            .into());
    }
    let message = conclude(delivery_turn, result, message)?;
    if message.trim().is_empty() {
        return Err(failure("your Git hooks left the commit's message empty".into()).into());
    }
    Ok(delivery_turn.run.events.redact(&message))
}

/// Returns the script's answer if its hooks have passed.
fn conclude(
    delivery_turn: &DeliveryTurn<'_>,
    result: HookResult,
    message: &str,
) -> Result<String, Interruption> {
    let report = match result {
        HookResult::Passed { answer, .. } => return Ok(answer),
        HookResult::Refused { hook, output } => {
            return_refusal(delivery_turn, &hook, &output, message)?
        }
        HookResult::Failed(reason) => failure(reason),
        HookResult::Cancelled => Outcome::Cancelled.into(),
    };
    Err(report.into())
}

/// Sends the work back, unless the hook has just refused the same. Further rounds would then only
/// cost money, as when the hook needs a program that is missing.
fn return_refusal(
    delivery_turn: &DeliveryTurn<'_>,
    hook: &str,
    output: &str,
    message: &str,
) -> Result<Report> {
    let turn = delivery_turn.turn;
    let (what, judged_message) = match hook {
        PRE_COMMIT | PRE_PUSH => ("the change", String::new()),
        _ => (
            "the commit's message",
            format!("\n\nThe message was:\n{}", message.trim_end()),
        ),
    };
    let execution = turn.id.execution;
    let refused = format!("{hook} {}{judged_message}", turn.tree);
    let history = HookHistory::of(delivery_turn.run);
    if history.is_repeated_refusal(execution, &refused) {
        return Ok(failure(format!(
            "your `{hook}` hook has refused {what} again, and the repair changed nothing; fix what \
             the hook needs, then resume.{output}"
        )));
    }
    history.record_refusal(execution, &refused)?;
    let feedback = format!(
        "The Git hook `{hook}` refused {what}, so it was not pushed.{output}{judged_message}"
    );
    Ok(send_back(delivery_turn, feedback))
}

/// Sends the work back with the hooks' changes in its files, so that those are reviewed too.
async fn return_changed_files(
    delivery_turn: &DeliveryTurn<'_>,
    changed: ObjectId,
    output: &str,
) -> Result<Report> {
    let DeliveryTurn { run, turn, .. } = delivery_turn;
    let paths = run
        .repository
        .changed_paths(&turn.tree, &changed, &[])
        .await?;
    let paths = branch::path_bullets(&paths);
    if !delivery_turn.may_answer(Delivery::REPAIR) {
        return Ok(failure(format!(
            "your Git hooks changed files, and only reviewed files are pushed; put the delivery in \
             a loop with the checks, or run the same tools in a step before them. The files are:\n\
             {paths}{output}"
        )));
    }
    let pack = store_objects(run, &[&changed], &[&turn.tree]).await?;
    run.repository
        .set_checkpoint_ref(&turn.id.execution.to_string(), &changed)?;
    let feedback = format!(
        "The Git hooks changed these files, so nothing was pushed. Your files now have those \
         changes. Keep them, and fix anything else that the hooks report.\n{paths}{output}"
    );
    // A snapshot with a base replaces the workspace's files.
    let snapshot = Snapshot {
        tree: changed,
        pack: Some(pack),
        base: Some(run.repository.base()),
    };
    Ok(Report {
        snapshot: Some(snapshot),
        ..send_back(delivery_turn, feedback)
    })
}

fn send_back(delivery_turn: &DeliveryTurn<'_>, feedback: String) -> Report {
    let state = delivery_turn.branch_state();
    Report {
        // Nothing was pushed, so there is nothing to record about the branch.
        delivery_state: None,
        ..delivery_turn.answer(Delivery::REPAIR, feedback, &state, None)
    }
}

fn failure(message: String) -> Report {
    Outcome::failed(NodeError::Crash, message).into()
}
