//! What a finished run reports beside its result: the tokens used and the last errors.

use std::collections::VecDeque;

use zeroshot_protocol::ledger::Failure;
use zeroshot_protocol::status::{
    ActiveExecution, Diagnostic, FailureContext, Metadata, RunResult, TokenUsage, Tokens,
};
use zeroshot_protocol::text::{Name, single_line};

const MOST_ERRORS: usize = 5;
const MOST_MESSAGE_BYTES: usize = 1024;

#[derive(Default)]
pub(super) struct Tally {
    usage: Option<TokenUsage>,
    errors: VecDeque<Diagnostic>,
}

impl Tally {
    /// Adds one turn of an agent, which may not have said what it used.
    pub fn count(&mut self, tokens: Option<Tokens>) {
        let usage =
            self.usage.get_or_insert(TokenUsage { tokens: Tokens::default(), complete: true });
        usage.tokens = usage.tokens.plus(tokens.unwrap_or_default());
        usage.complete &= tokens.is_some();
    }

    pub fn note(&mut self, execution: ActiveExecution, Failure { error, message }: &Failure) {
        if self.errors.len() == MOST_ERRORS {
            self.errors.pop_front();
        }
        let message = single_line(&format!("{}: {message}", error.label()), MOST_MESSAGE_BYTES);
        self.errors.push_back(Diagnostic { message, execution: Some(execution) });
    }

    pub fn metadata(&self) -> Option<Metadata> {
        self.usage.map(|token_usage| Metadata { token_usage })
    }

    /// A failed result. Only the engine's own reasons have a `cause`: a graph may have routed
    /// around any of the errors.
    pub fn failure(&self, reason: Name, cause: Option<&str>) -> RunResult {
        let primary = cause.map(|cause| Diagnostic {
            message: single_line(cause, MOST_MESSAGE_BYTES),
            execution: None,
        });
        let recorded = Vec::from(self.errors.clone());
        let has_context = primary.is_some() || !recorded.is_empty();
        RunResult::Failed {
            reason,
            context: has_context.then_some(FailureContext { primary, recorded }),
        }
    }
}
