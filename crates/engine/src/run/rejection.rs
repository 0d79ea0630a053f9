//! Summarises a verifier's rejection, so that the result of a failed run can quote it.

use serde_json::Value;
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_protocol::text::{Name, single_line};

use super::node_config::VerdictKind;

/// How much is kept of each end of a long message. Both ends matter: a reviewer puts the worst
/// defect first, and a test runner puts it last.
const MAX_BYTES_PER_END: usize = 420;

#[derive(Clone)]
pub(super) struct VerifierRejection {
    pub node: Name,
    /// The execution that rejected, or `None` if the verdict was inherited from an earlier run.
    pub execution: Option<ExecutionId>,
    pub kind: VerdictKind,
    /// The labels of the answer's signals, separated by commas.
    pub labels: String,
    /// The answer's diagnostic, shortened and on one line.
    pub message: String,
}

impl VerifierRejection {
    /// Returns the rejection in a verifier's answer, if there is one. An answer with custom labels
    /// counts as a rejection if it has a diagnostic.
    pub fn from_answer(
        node: &Name,
        execution: Option<ExecutionId>,
        kind: VerdictKind,
        answer: &Value,
    ) -> Option<Self> {
        let message = shorten(diagnostic_text(&answer["diagnostic"]).trim());
        let is_rejection = match kind {
            VerdictKind::Accepted => false,
            VerdictKind::Custom => !message.is_empty(),
            VerdictKind::Rejected => true,
        };
        let signals = answer["signals"].as_object().into_iter().flatten();
        let labels: Vec<_> = signals.filter_map(|(_, label)| label.as_str()).collect();
        is_rejection.then(|| Self {
            node: node.clone(),
            execution,
            kind,
            labels: labels.join(", "),
            message,
        })
    }
}

pub(super) fn diagnostic_text(diagnostic: &Value) -> String {
    if let Some(message) = diagnostic["message"].as_str() {
        return message.to_owned();
    }
    match diagnostic {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Puts a text on one line, and leaves out its middle if it is long.
fn shorten(text: &str) -> String {
    if text.len() <= 2 * MAX_BYTES_PER_END {
        return single_line(text, usize::MAX);
    }
    let head = &text[..text.floor_char_boundary(MAX_BYTES_PER_END)];
    let tail = &text[text.ceil_char_boundary(text.len() - MAX_BYTES_PER_END)..];
    single_line(&format!("{head} … {tail}"), usize::MAX)
}
