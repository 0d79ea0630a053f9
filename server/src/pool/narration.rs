//! The engine's decisions in words, so that a run's log reads as its whole story.

use serde_json::Value;
use zeroshot_protocol::ledger::{Decision, Ending, LogBatch};
use zeroshot_protocol::status::{Level, Record, RunResult, Speaker};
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
        Decision::Cancel { execution } => (Some(execution), (Level::Info, "Stopping it.".into())),
        Decision::Settle { execution, node, ending } => {
            (Some(execution), settled(node.as_str(), ending))
        }
        Decision::Conclude { result } => (None, concluded(result)),
    };
    let records = Record::lines(level, Speaker::Engine, &text);
    LogBatch { at, execution: execution.copied(), records, read: None }
}

pub fn no_global_agents(at: Timestamp) -> LogBatch {
    let text =
        "The plan turns on `activeMemory` or `globalAgents`. No agent is started for either.";
    LogBatch {
        at,
        execution: None,
        records: Record::lines(Level::Info, Speaker::Engine, text),
        read: None,
    }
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
