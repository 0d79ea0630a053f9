//! The script of a simulation, which says how each execution of each node ends.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use zeroshot_protocol::ending::NodeError;
use zeroshot_protocol::graph::{Executable, Type};
use zeroshot_protocol::text::Name;

use crate::spelling;
use crate::value::default_value;

/// The scripted outcomes of each node.
pub type Script = BTreeMap<Name, NodeScript>;

/// The outcomes of one node. Each execution takes the next outcome, and the last one repeats.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Value")]
pub enum NodeScript {
    Outcomes(Vec<ScriptedOutcome>),
    ByItem(OutcomesByItem),
}

/// A separate list of outcomes for each value of the input field `key`, for a node in a map.
#[derive(Debug, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a list of outcomes, or `key` and `items`"
)]
pub struct OutcomesByItem {
    pub(super) key: String,
    pub(super) items: BTreeMap<String, Vec<ScriptedOutcome>>,
}

/// How one execution ends.
#[derive(Debug, Default, Deserialize)]
pub struct ScriptedOutcome {
    pub(super) error: Option<NodeError>,
    /// Whether the execution never answers.
    #[serde(default)]
    pub(super) hang: bool,
    /// How many executions of other nodes must end first.
    #[serde(default)]
    pub(super) after: BTreeMap<Name, usize>,
    /// A name for the files that a writer leaves, where `base` names the initial files. Without a
    /// name, each execution leaves different files.
    pub(super) tree: Option<String>,
    /// Either a verifier's whole answer (`output`, `signals` and `diagnostic`), or the shorthand:
    /// `output`, `message` and each signal by its name.
    #[serde(flatten)]
    pub(super) answer: Map<String, Value>,
}

impl TryFrom<Value> for NodeScript {
    type Error = serde_json::Error;

    fn try_from(value: Value) -> serde_json::Result<Self> {
        if value.is_array() {
            serde_json::from_value(value).map(Self::Outcomes)
        } else {
            serde_json::from_value(value).map(Self::ByItem)
        }
    }
}

impl NodeScript {
    pub(super) fn all_outcomes(&self) -> Vec<&ScriptedOutcome> {
        match self {
            Self::Outcomes(outcomes) => outcomes.iter().collect(),
            Self::ByItem(by_item) => by_item.items.values().flatten().collect(),
        }
    }
}

impl ScriptedOutcome {
    fn is_whole_answer(&self) -> bool {
        self.answer.contains_key("signals") || self.answer.contains_key("diagnostic")
    }

    /// Checks the keys and labels of a shorthand answer. If a typo were simulated as a malformed
    /// answer, the user's test could pass for the wrong reason.
    pub(super) fn validate(&self, node: &Executable) -> Result<(), String> {
        if self.is_whole_answer() {
            return Ok(());
        }
        let signals = node.signals.iter().flatten();
        let mut known_keys = vec!["output", "message", "error", "hang", "after", "tree"];
        if node.can_reproduce() {
            known_keys.push(Executable::REPRODUCE);
        }
        known_keys.extend(signals.clone().map(|(signal, _)| signal.as_str()));
        for key in self.answer.keys() {
            if !known_keys.contains(&key.as_str()) {
                let hint = spelling::hint(key, known_keys);
                return Err(format!("unknown key `{key}`{hint}"));
            }
        }
        if self.error.is_some() || self.hang {
            return Ok(());
        }
        for (signal, labels) in signals {
            let label = self.answer.get(signal.as_str()).and_then(Value::as_str);
            if !label.is_some_and(|label| labels.contains(label)) {
                return Err(format!(
                    "`{signal}` must be {labels}; set it to one of those"
                ));
            }
        }
        Ok(())
    }

    /// Returns the answer that `node` gives. A whole answer is returned unchanged, even if it is
    /// invalid. A shorthand answer is completed with placeholder values.
    pub(super) fn to_answer(&self, node: &Executable) -> Value {
        let output = self.answer.get("output").cloned();
        let mut output = output.unwrap_or_else(|| placeholder_value(&node.output));
        let Some(diagnostic_type) = &node.diagnostic else {
            return output;
        };
        if self.is_whole_answer() {
            return self.answer.clone().into();
        }

        // Once the other keys are removed, only the signals remain.
        let mut signals = self.answer.clone();
        signals.remove("output");
        let mut diagnostic = placeholder_value(diagnostic_type);
        if let Some(message) = signals.remove("message")
            && let Some(field) = diagnostic.get_mut("message")
        {
            *field = message;
        }
        if let Some(commands) = signals.remove(Executable::REPRODUCE)
            && node.can_reproduce()
        {
            diagnostic[Executable::REPRODUCE] = commands;
        }
        if let Some(label) = signals.get("delivery")
            && let Some(field) = output.get_mut("outcome")
        {
            *field = label.clone();
        }
        json!({"output": output, "signals": signals, "diagnostic": diagnostic})
    }
}

/// Returns the simplest value of a type.
fn placeholder_value(r#type: &Type) -> Value {
    match r#type {
        Type::Boolean {} => false.into(),
        Type::Integer {} | Type::Number {} => 0.into(),
        Type::Enum { values } => json!(values.first()),
        Type::Record { fields } => fields
            .iter()
            .filter(|(_, field)| field.required)
            .map(|(name, field)| (name.to_string(), placeholder_value(&field.r#type)))
            .collect(),
        _ => default_value(r#type).unwrap_or_default(),
    }
}
