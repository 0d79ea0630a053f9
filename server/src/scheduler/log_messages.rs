//! The engine's decisions in words, so that a run's log reads as its whole story.

use serde_json::Value;
use zeroshot_engine::check::Admitted;
use zeroshot_ledger::{Decision, LogBatch};
use zeroshot_protocol::ending::Ending;
use zeroshot_protocol::graph::Executable;
use zeroshot_protocol::status::{Level, Record, RunResult, Speaker};
use zeroshot_protocol::text::truncate;
use zeroshot_protocol::time::Timestamp;

pub fn of(at: Timestamp, decision: &Decision) -> LogBatch {
    let (execution, (level, text)) = match decision {
        Decision::Begin {
            execution,
            node,
            item,
            attempt,
            ..
        } => {
            let item = if item.is_empty() {
                String::new()
            } else {
                format!(" for item {item:?}")
            };
            let attempt = if *attempt == 1 {
                String::new()
            } else {
                format!(", attempt {attempt}")
            };
            (
                Some(execution),
                (Level::Info, format!("{node} started{item}{attempt}.")),
            )
        }
        Decision::Correct { execution, fault } => (
            Some(execution),
            (Level::Error, format!("Asking for another answer: {fault}")),
        ),
        Decision::Try { execution, command } => (
            Some(execution),
            (
                Level::Info,
                format!("Running a reviewer's command in a fresh copy: {command}"),
            ),
        ),
        Decision::IssueReceipt {
            execution,
            delivery_record,
            ..
        } => (
            Some(execution),
            (
                Level::Info,
                format!("Signed a receipt for the tree {}.", delivery_record.tree),
            ),
        ),
        Decision::Park {
            execution,
            node,
            parking,
        } => (
            Some(execution),
            (
                Level::Error,
                format!(
                    "{node} is parked until {}, because {}",
                    parking.until, parking.reason
                ),
            ),
        ),
        Decision::FallBack {
            execution,
            node,
            agent,
            reason,
        } => (
            Some(execution),
            (
                Level::Error,
                format!("{node} goes on with {agent}, because {reason}"),
            ),
        ),
        Decision::Wait {
            execution,
            node,
            reason,
        } => (
            Some(execution),
            (Level::Info, format!("{node} waits: {reason}.")),
        ),
        Decision::Charge { .. } => (None, (Level::Info, String::new())),
        Decision::Restore => (
            None,
            (
                Level::Info,
                "Putting the workspace to its last checkpoint.".into(),
            ),
        ),
        Decision::Cancel { execution } => (Some(execution), (Level::Info, "Stopping it.".into())),
        Decision::FinishExecution {
            execution,
            node,
            ending,
        } => (Some(execution), settled(node.as_str(), ending)),
        Decision::FinishRun { result } => (None, concluded(result)),
    };
    LogBatch {
        execution: execution.copied(),
        ..remark(at, level, text)
    }
}

pub fn caveats(admitted: &Admitted) -> Vec<&'static str> {
    let (plan, mut nodes) = (admitted.plan(), admitted.graph().executables());
    let caveats = [
        (
            plan.asks_for_global_agents(),
            "The plan turns on `activeMemory` or `globalAgents`. No agent is started for either.",
        ),
        (
            plan.require_approval.is_none() && nodes.any(|node| node.worker.delivers_files()),
            "The plan has no `requireApproval`, so nothing holds its delivery to a tree that was accepted.",
        ),
    ];
    caveats
        .into_iter()
        .filter_map(|(applies, text)| applies.then_some(text))
        .collect()
}

pub fn displaced(at: Timestamp) -> LogBatch {
    let text = "The run's machine or its services were lost. Going on from the last checkpoint.";
    remark(at, Level::Error, text.into())
}

pub fn log_is_full(at: Timestamp, max_bytes: u64) -> LogBatch {
    let limit = max_bytes >> 20;
    remark(
        at,
        Level::Error,
        format!(
            "[cut] The log has reached {limit} MiB, the target's `--max-log-mib`. Further output is left out."
        ),
    )
}

pub fn log_was_deleted(at: Timestamp) -> LogBatch {
    remark(
        at,
        Level::Info,
        "The log was deleted, as it was older than the target's `--keep-logs`.".into(),
    )
}

pub fn remark(at: Timestamp, level: Level, text: String) -> LogBatch {
    let records = Record::lines(
        level,
        Speaker::Engine,
        &truncate(text, Record::MAX_TEXT_BYTES),
    );
    LogBatch {
        at,
        execution: None,
        records,
        read: None,
    }
}

fn settled(node: &str, ending: &Ending) -> (Level, String) {
    match ending {
        Ending::Ok {
            signals,
            diagnostic,
            tree,
        } => {
            let signals = signals.as_object().into_iter().flatten();
            let signals = signals.map(|(name, label)| format!(", {name}: {}", plain(label)));
            let fields = diagnostic.as_object().into_iter().flatten();
            // The message gives the commands too, with what came of them.
            let diagnostic =
                match Vec::from_iter(fields.filter(|(name, _)| *name != Executable::REPRODUCE))[..]
                {
                    [(_, only)] => plain(only),
                    _ => plain(diagnostic),
                };
            let tree = tree
                .as_ref()
                .map(|tree| format!("\nThat verdict is on the tree {tree}."));
            let diagnostic = truncate(diagnostic, Record::MAX_TEXT_BYTES - 1024);
            let signals: String = signals.collect();
            (
                Level::Info,
                format!(
                    "{node} finished{signals}.\n{diagnostic}{}",
                    tree.unwrap_or_default()
                ),
            )
        }
        Ending::Failed(failure) => (
            Level::Error,
            format!(
                "{node} failed ({}): {}",
                failure.error.label(),
                failure.message
            ),
        ),
        Ending::Lost => (Level::Error, format!("{node} was lost, and runs again.")),
        Ending::Cancelled => (Level::Info, format!("{node} was cancelled.")),
    }
}

pub fn concluded(result: &RunResult) -> (Level, String) {
    let RunResult::Failed { reason, context } = result else {
        return (Level::Info, "The run succeeded.".into());
    };
    let cause = context
        .as_ref()
        .and_then(|context| context.primary.as_ref());
    (
        Level::Error,
        format!(
            "The run failed: {reason}.\n{}",
            cause.map_or("", |cause| &cause.message)
        ),
    )
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
