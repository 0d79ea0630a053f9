//! Builders for the facts that tests give to a run.

use serde_json::{Value, json};
use zeroshot_ledger::{Fact, Outcome, Prepared, RecordedFact, Snapshot};
use zeroshot_protocol::ending::NodeError;
use zeroshot_protocol::time::Timestamp;

use crate::run::Run;

/// Returns a snapshot whose tree id is made from `number`.
pub fn snapshot(number: u32) -> Option<Snapshot> {
    Some(Snapshot {
        tree: format!("{number:040}").parse().unwrap(),
        pack: None,
        base: None,
    })
}

/// Returns the fact that the workspace is ready. Only a run's first preparation has a snapshot.
pub fn prepared(is_first: bool) -> Fact {
    Fact::Prepared(Prepared {
        snapshot: snapshot(0).filter(|_| is_first),
        ..Prepared::default()
    })
}

pub fn cleaned_up() -> Fact {
    Fact::CleanedUp {
        patch: None,
        conversations: Vec::new(),
    }
}

/// Returns the outcome for `label`, which is `ok` for a step, a verdict for a verifier, or `crash`.
pub fn outcome(label: &str) -> Outcome {
    match label {
        "ok" => Outcome::Answered(Value::Null),
        "crash" => Outcome::failed(NodeError::Crash, ""),
        verdict => {
            let signals = json!({"verdict": verdict});
            Outcome::Answered(json!({"output": null, "signals": signals, "diagnostic": null}))
        }
    }
}

/// Applies a fact, and returns it with its decisions as the ledger would hold them.
pub fn record(run: &mut Run, fact: Fact) -> RecordedFact {
    let at = Timestamp(0);
    RecordedFact {
        decisions: run.apply(at, &fact),
        at,
        fact,
    }
}
