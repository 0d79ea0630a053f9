//! The messages that the engine and the server write to a run's log.

use serde_json::Value;
use zeroshot_engine::check::Admitted;
use zeroshot_ledger::{Decision, LogBatch};
use zeroshot_protocol::ending::Ending;
use zeroshot_protocol::graph::Executable;
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_protocol::status::{Level, Record, RunResult, Speaker};
use zeroshot_protocol::test_gate::Waiver;
use zeroshot_protocol::text::{single_line, truncate};
use zeroshot_protocol::time::Timestamp;

/// Returns the log lines that describe a decision.
pub fn for_decision(at: Timestamp, decision: &Decision) -> LogBatch {
    let log = |execution: &ExecutionId, level, text| LogBatch {
        execution: Some(*execution),
        ..engine_message(at, level, text)
    };
    match decision {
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
            let text = format!("{node} started{item}{attempt}.");
            log(execution, Level::Info, text)
        }
        Decision::InheritConversation { execution, .. } => {
            let text =
                "It goes on with its conversation from the earlier run, if that still exists.";
            log(execution, Level::Info, text.into())
        }
        Decision::AddToTask { addition } => {
            let text = format!(
                "{} is added to the task:\n{}",
                addition.heading(),
                addition.text
            );
            engine_message(at, Level::Info, text)
        }
        Decision::AwaitApproval {
            execution,
            node,
            tree,
        } => {
            let text = format!("{node} waits for a person to approve or reject the tree {tree}.");
            log(execution, Level::Info, text)
        }
        Decision::Suspend => {
            let text = "Stopping the run's services until a person has decided.";
            engine_message(at, Level::Info, text.into())
        }
        Decision::RequestCorrection { execution, problem } => {
            let text = format!("Asking for another answer: {problem}");
            log(execution, Level::Error, text)
        }
        Decision::RunReproduction { execution, command } => {
            let text = format!("Running a reviewer's command in a fresh copy: {command}");
            log(execution, Level::Info, text)
        }
        Decision::IssueReceipt {
            execution,
            delivery_record,
            ..
        } => {
            let text = format!("Signed a receipt for the tree {}.", delivery_record.tree);
            log(execution, Level::Info, text)
        }
        Decision::Park {
            execution,
            node,
            parking,
        } => {
            let text = format!(
                "{node} is parked until {}, because {}",
                parking.until, parking.reason
            );
            log(execution, Level::Error, text)
        }
        Decision::FallBack {
            execution,
            node,
            agent,
            reason,
        } => {
            let text = format!("{node} goes on with {agent}, because {reason}");
            log(execution, Level::Error, text)
        }
        Decision::ReportForgeWait {
            execution,
            node,
            reason,
        } => log(execution, Level::Info, format!("{node} waits: {reason}.")),
        // An empty message has no lines.
        Decision::Charge { .. } => engine_message(at, Level::Info, String::new()),
        Decision::Restore => {
            let text = "Restoring the workspace to its last checkpoint.";
            engine_message(at, Level::Info, text.into())
        }
        Decision::Cancel { execution } => log(execution, Level::Info, "Stopping it.".into()),
        Decision::FinishExecution {
            execution,
            node,
            ending,
        } => {
            let (level, text) = describe_ending(node.as_str(), ending);
            log(execution, level, text)
        }
        Decision::FinishRun { result } => {
            let (level, text) = describe_result(result);
            engine_message(at, level, text)
        }
    }
}

/// Returns the warnings about a run's plan with which its log opens.
pub fn caveats(admitted: &Admitted) -> Vec<&'static str> {
    let plan = admitted.plan();
    let mut nodes = admitted.graph().executables();
    let mut caveats = Vec::new();
    if plan.asks_for_global_agents() {
        caveats.push(
            "The plan turns on `activeMemory` or `globalAgents`. No agent is started for either.",
        );
    }
    if plan.require_approval.is_none() && nodes.any(|node| node.worker.delivers_files()) {
        caveats.push(
            "The plan has no `requireApproval`, so nothing holds its delivery to a tree that was \
             accepted.",
        );
    }
    caveats
}

pub fn environment_lost(at: Timestamp) -> LogBatch {
    let text = "The run's machine or its services were lost. Going on from the last checkpoint.";
    engine_message(at, Level::Error, text.into())
}

pub fn log_is_full(at: Timestamp, max_bytes: u64) -> LogBatch {
    let limit = max_bytes >> 20;
    let text = format!(
        "[cut] The log has reached {limit} MiB, the target's `--max-log-mib`. Further output is \
         left out."
    );
    engine_message(at, Level::Error, text)
}

pub fn log_was_deleted(at: Timestamp) -> LogBatch {
    let text = "The log was deleted, as it was older than the target's `--keep-logs`.";
    engine_message(at, Level::Info, text.into())
}

pub fn engine_message(at: Timestamp, level: Level, text: String) -> LogBatch {
    let records = Record::lines(
        level,
        Speaker::Engine,
        &truncate(text, Record::MAX_TEXT_BYTES),
    );
    LogBatch {
        at,
        execution: None,
        records,
        logged_up_to: None,
    }
}

fn describe_ending(node: &str, ending: &Ending) -> (Level, String) {
    match ending {
        Ending::Ok {
            signals,
            diagnostic,
            tree,
            waivers,
        } => {
            let signals = signals.as_object().into_iter().flatten();
            let signals = signals.map(|(name, label)| format!(", {name}: {}", plain(label)));
            let fields = diagnostic.as_object().into_iter().flatten();
            // The commands to reproduce are left out, since the message lists them with their
            // results.
            let fields: Vec<_> = fields
                .filter(|(name, _)| *name != Executable::REPRODUCE)
                .collect();
            let diagnostic = match fields[..] {
                [(_, only)] => plain(only),
                _ => plain(diagnostic),
            };
            let tree = tree
                .as_ref()
                .map(|tree| format!("\nThat verdict is on the tree {tree}."));
            let waivers = waivers.iter().map(|Waiver { test, reason }| {
                format!(
                    "It waives {}\n",
                    single_line(&format!("{test}: {reason}"), 1024)
                )
            });
            let diagnostic = String::from_iter(waivers) + &diagnostic;
            let diagnostic = truncate(diagnostic, Record::MAX_TEXT_BYTES - 1024);
            let signals: String = signals.collect();
            let tree = tree.unwrap_or_default();
            let text = format!("{node} finished{signals}.\n{diagnostic}{tree}");
            (Level::Info, text)
        }
        Ending::Failed(failure) => (
            Level::Error,
            format!(
                "{node} failed ({}): {}",
                failure.error.label(),
                failure.message
            ),
        ),
        Ending::Asked => (Level::Info, format!("{node} has a question.")),
        Ending::Lost => (Level::Error, format!("{node} was lost, and runs again.")),
        Ending::Cancelled => (Level::Info, format!("{node} was cancelled.")),
    }
}

pub fn describe_result(result: &RunResult) -> (Level, String) {
    let RunResult::Failed { reason, context } = result else {
        return (Level::Info, "The run succeeded.".into());
    };
    let cause = context
        .as_ref()
        .and_then(|context| context.primary.as_ref());
    let message = cause.map_or("", |cause| &cause.message);
    let text = format!("The run failed: {reason}.\n{message}");
    (Level::Error, text)
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
