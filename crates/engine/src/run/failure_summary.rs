//! Collects the context that the result of a failed run gives: its last errors and rejections.

use std::collections::{BTreeMap, VecDeque};

use zeroshot_protocol::ending::Failure;
use zeroshot_protocol::status::{ActiveExecution, Diagnostic, FailureContext, RunResult};
use zeroshot_protocol::text::{Name, single_line};

use super::node_instance::NodeInstance;
use super::rejection::VerifierRejection;

/// The most diagnostics in a result. The released client refuses more.
const MAX_DIAGNOSTICS: usize = 5;
/// How many of those are reserved for errors, however many rejections there are.
const MIN_ERRORS: usize = 2;
const MAX_MESSAGE_BYTES: usize = 1024;

#[derive(Default)]
pub(super) struct FailureSummary {
    /// The latest errors of executions, oldest first.
    errors: VecDeque<Diagnostic>,
    /// The verifiers whose latest answer is a rejection.
    rejections: BTreeMap<NodeInstance, VerifierRejection>,
}

impl FailureSummary {
    pub fn record_error(&mut self, execution: ActiveExecution, failure: &Failure) {
        if self.errors.len() == MAX_DIAGNOSTICS {
            self.errors.pop_front();
        }
        let message = format!("{}: {}", failure.error.label(), failure.message);
        self.errors.push_back(Diagnostic {
            message: single_line(&message, MAX_MESSAGE_BYTES),
            execution: Some(execution),
        });
    }

    /// Records a verifier's latest answer, which replaces any earlier rejection by that verifier.
    pub fn record_verdict(&mut self, verifier: NodeInstance, rejection: Option<VerifierRejection>) {
        match rejection {
            Some(rejection) => self.rejections.insert(verifier, rejection),
            None => self.rejections.remove(&verifier),
        };
    }

    /// Returns the result of a run that failed for `reason`.
    ///
    /// Only the engine's own reasons have a `cause`. When a graph reaches a `fail` node, the engine
    /// cannot tell which error was the cause, because the graph may have handled any of them.
    pub fn to_result(&self, reason: Name, cause: Option<&str>) -> RunResult {
        let primary = cause.map(|cause| Diagnostic {
            message: single_line(cause, MAX_MESSAGE_BYTES),
            execution: None,
        });
        let recorded = self.diagnostics();
        let has_context = primary.is_some() || !recorded.is_empty();
        RunResult::Failed {
            reason,
            context: has_context.then_some(FailureContext { primary, recorded }),
        }
    }

    /// Returns the most important rejections, followed by the latest errors.
    fn diagnostics(&self) -> Vec<Diagnostic> {
        let mut rejections: Vec<_> = self.rejections.values().collect();
        // Explicit and recent rejections sort last, and the last ones are kept.
        rejections.sort_by_key(|rejection| (rejection.kind, rejection.execution));
        let max_rejections = MAX_DIAGNOSTICS - self.errors.len().min(MIN_ERRORS);
        rejections.drain(..rejections.len().saturating_sub(max_rejections));

        let max_errors = MAX_DIAGNOSTICS - rejections.len();
        let errors = self
            .errors
            .iter()
            .skip(self.errors.len().saturating_sub(max_errors));
        rejections
            .into_iter()
            .map(to_diagnostic)
            .chain(errors.cloned())
            .collect()
    }
}

fn to_diagnostic(rejection: &VerifierRejection) -> Diagnostic {
    let mut message = format!("{}: {}", rejection.labels, rejection.message);
    if rejection.execution.is_none() {
        message = format!("{}, before the resume, {message}", rejection.node);
    }
    Diagnostic {
        message: single_line(&message, MAX_MESSAGE_BYTES),
        execution: rejection.execution.map(|execution| ActiveExecution {
            execution,
            node: rejection.node.clone(),
        }),
    }
}
