//! What a finished run reports beside its result: the last errors and objections.

use std::collections::{BTreeMap, VecDeque};

use zeroshot_protocol::ending::Failure;
use zeroshot_protocol::status::{ActiveExecution, Diagnostic, FailureContext, RunResult};
use zeroshot_protocol::text::{Name, single_line};

use super::Instance;
use super::objections::Objection;

/// The released client refuses more.
const MAX_RECORDED: usize = 5;
/// So many errors keep their place, however many objections there are.
const MIN_ERRORS: usize = 2;
const MAX_MESSAGE_BYTES: usize = 1024;

#[derive(Default)]
pub(super) struct Tally {
    errors: VecDeque<Diagnostic>,
    objections: BTreeMap<Instance, Objection>,
}

impl Tally {
    pub fn note(&mut self, execution: ActiveExecution, Failure { error, message }: &Failure) {
        if self.errors.len() == MAX_RECORDED {
            self.errors.pop_front();
        }
        let message = single_line(&format!("{}: {message}", error.label()), MAX_MESSAGE_BYTES);
        self.errors.push_back(Diagnostic {
            message,
            execution: Some(execution),
        });
    }

    /// Takes a verifier's latest answer.
    pub fn on_line(&mut self, verifier: Instance, objection: Option<Objection>) {
        match objection {
            Some(objection) => self.objections.insert(verifier, objection),
            None => self.objections.remove(&verifier),
        };
    }

    /// A failed result. Only the engine's own reasons have a `cause`: a graph may have routed
    /// around any of the errors.
    pub fn failure(&self, reason: Name, cause: Option<&str>) -> RunResult {
        let primary = cause.map(|cause| Diagnostic {
            message: single_line(cause, MAX_MESSAGE_BYTES),
            execution: None,
        });
        let recorded = self.recorded();
        let has_context = primary.is_some() || !recorded.is_empty();
        RunResult::Failed {
            reason,
            context: has_context.then_some(FailureContext { primary, recorded }),
        }
    }

    fn recorded(&self) -> Vec<Diagnostic> {
        let mut objections: Vec<_> = self.objections.values().collect();
        objections.sort_by_key(|objection| (objection.stance, objection.execution));
        let room = MAX_RECORDED - self.errors.len().min(MIN_ERRORS);
        let objections = &objections[objections.len().saturating_sub(room)..];
        let errors = self
            .errors
            .iter()
            .skip((self.errors.len() + objections.len()).saturating_sub(MAX_RECORDED));
        let objections = objections.iter().map(
            |Objection {
                 node,
                 execution,
                 labels,
                 text,
                 ..
             }| {
                let speaker = if execution.is_some() {
                    String::new()
                } else {
                    format!("{node}, before the resume, ")
                };
                Diagnostic {
                    message: single_line(&format!("{speaker}{labels}: {text}"), MAX_MESSAGE_BYTES),
                    execution: execution.map(|execution| ActiveExecution {
                        execution,
                        node: node.clone(),
                    }),
                }
            },
        );
        objections.chain(errors.cloned()).collect()
    }
}
