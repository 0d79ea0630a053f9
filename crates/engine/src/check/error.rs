//! The errors that admission reports, and the reasons for which it stops early.

use std::fmt;

use serde::Serialize;
use zeroshot_protocol::text::Name;

/// One reason to refuse a run, which the API and the user docs call a fault. Warnings have the
/// same form.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct ValidationError {
    /// A stable code, such as `unknown-path`.
    pub code: &'static str,
    /// The node with the error, or `None` for an error in the plan, the input or the whole graph.
    pub node: Option<Name>,
    pub message: String,
}

/// All the errors that admission found, in document order.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct ValidationErrors(pub Vec<ValidationError>);

impl fmt::Display for ValidationError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.node {
            Some(node) => write!(formatter, "[{}] node `{node}`: {}", self.code, self.message),
            None => write!(formatter, "[{}] {}", self.code, self.message),
        }
    }
}

impl fmt::Display for ValidationErrors {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.0.iter().map(ToString::to_string).collect();
        formatter.write_str(&lines.join("\n"))
    }
}

/// The result of a check. An error in the graph is not an `Err`: it is added to the report, and
/// checking continues. An `Err` means that checking must stop.
pub(super) type CheckResult<T = ()> = Result<T, CheckAborted>;

/// Why checking stopped before it was complete.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum CheckAborted {
    TooManyErrors,
    WorkBudgetExceeded,
}

impl CheckAborted {
    pub fn to_error(self) -> ValidationError {
        let (code, message) = match self {
            Self::TooManyErrors => (
                "too-many-faults",
                "there are more faults; fix these and check again",
            ),
            Self::WorkBudgetExceeded => (
                "analysis-limit",
                "the graph is too complex to check; split guards that relate many nodes, and \
                 keep nodes that are tested together next to each other",
            ),
        };
        ValidationError {
            code,
            node: None,
            message: message.into(),
        }
    }
}
