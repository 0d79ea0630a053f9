//! The engine's decisions in words, so that a run's log reads as its whole story.

use serde_json::Value;
use zeroshot_protocol::ledger::{Decision, Ending, LogBatch};
use zeroshot_protocol::status::{Level, Record, RunResult, Speaker};
use zeroshot_protocol::text::cut;
use zeroshot_protocol::time::Timestamp;

pub fn of(at: Timestamp, decision: &Decision) -> LogBatch {
    let (execution, (level, text)) = match decision {
        Decision::Begin { execution, node, item, attempt, .. } => {
            let item = if item.is_empty() { String::new() } else { format!(" for item {item:?}") };
            let attempt =
                if *attempt == 1 { String::new() } else { format!(", attempt {attempt}") };
            (Some(execution), (Level::Info, format!("{node} started{item}{attempt}.")))
        }
        Decision::Correct { execution, fault } => {
            (Some(execution), (Level::Error, format!("Asking for another answer: {fault}")))
        }
        Decision::Park { execution, node, parking } => (
            Some(execution),
            (
                Level::Error,
                format!("{node} is parked until {}, because {}", parking.until, parking.reason),
            ),
        ),
        Decision::Restore => {
            (None, (Level::Info, "Putting the workspace back to its last checkpoint.".into()))
        }
        Decision::Cancel { execution } => (Some(execution), (Level::Info, "Stopping it.".into())),
        Decision::Settle { execution, node, ending } => {
            (Some(execution), settled(node.as_str(), ending))
        }
        Decision::Conclude { result } => (None, concluded(result)),
    };
    LogBatch { execution: execution.copied(), ..remark(at, level, text) }
}

pub fn no_global_agents(at: Timestamp) -> LogBatch {
    let text =
        "The plan turns on `activeMemory` or `globalAgents`. No agent is started for either.";
    remark(at, Level::Info, text.into())
}

pub fn displaced(at: Timestamp) -> LogBatch {
    let text = "The run's machine or its services were lost. Going on from the last checkpoint.";
    remark(at, Level::Error, text.into())
}

pub fn log_is_full(at: Timestamp, most_bytes: u64) -> LogBatch {
    let limit = most_bytes >> 20;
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

fn remark(at: Timestamp, level: Level, text: String) -> LogBatch {
    let records = Record::lines(level, Speaker::Engine, &cut(text, Record::MOST_TEXT_BYTES));
    LogBatch { at, execution: None, records, read: None }
}

fn settled(node: &str, ending: &Ending) -> (Level, String) {
    match ending {
        Ending::Ok { signals, diagnostic } => {
            let signals = signals.as_object().into_iter().flatten();
            let signals = signals.map(|(name, label)| format!(", {name}: {}", plain(label)));
            let diagnostic = match diagnostic.as_object() {
                Some(fields) if fields.len() == 1 => fields.values().map(plain).collect(),
                _ => plain(diagnostic),
            };
            (Level::Info, format!("{node} finished{}.\n{diagnostic}", signals.collect::<String>()))
        }
        Ending::Failed(failure) => (
            Level::Error,
            format!("{node} failed ({}): {}", failure.error.label(), failure.message),
        ),
        Ending::Lost => (Level::Error, format!("{node} was lost, and runs again.")),
        Ending::Cancelled => (Level::Info, format!("{node} was cancelled.")),
    }
}

fn concluded(result: &RunResult) -> (Level, String) {
    let RunResult::Failed { reason, context } = result else {
        return (Level::Info, "The run succeeded.".into());
    };
    let cause = context.as_ref().and_then(|context| context.primary.as_ref());
    (
        Level::Error,
        format!("The run failed: {reason}.\n{}", cause.map_or("", |cause| &cause.message)),
    )
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
