//! Agent CLIs. An adapter is two pure functions: a request to a command, and an output line to
//! events. Processes, deadlines, corrections and redaction are the same for all, and live elsewhere.

mod answer;
mod claude;
mod codex;
mod copilot;
mod declared;
mod event;
mod gauge;
mod pi;
mod prompt;
mod provider_error;
mod registry;
mod request;
mod review_context;
mod transcript;

pub use declared::{AdapterConfig, Measure};
pub use gauge::Price;
pub use prompt::{Audience, prompt};
pub use registry::AgentRegistry;
pub use request::Request;
pub use review_context::ReviewContext;
use serde_json::Value;
pub use transcript::Transcript;
use zeroshot_protocol::plan::Choice;

use self::event::Event;
use zeroshot_sandbox::job::CommandSpec;

#[derive(Clone, Copy)]
pub enum Adapter<'a> {
    Claude,
    Codex,
    Copilot,
    Pi,
    Declared(&'a AdapterConfig),
}

impl Adapter<'_> {
    pub fn launch(self, request: Request) -> CommandSpec {
        match self {
            Self::Claude => claude::launch(request),
            Self::Codex => codex::launch(request),
            Self::Copilot => copilot::launch(request),
            Self::Pi => pi::launch(request),
            Self::Declared(declaration) => declaration.launch(request),
        }
    }

    fn events(self, line: &Value) -> Vec<Event> {
        match self {
            Self::Claude => claude::events(line),
            Self::Codex => codex::events(line),
            Self::Copilot => copilot::events(line),
            Self::Pi => pi::events(line),
            Self::Declared(_) => declared::events(line),
        }
    }

    /// `None` for a line of stderr that is only for the log.
    fn events_in_stderr(self, line: &str) -> Option<Vec<Event>> {
        if let Self::Codex = self {
            codex::events_in_stderr(line)
        } else {
            None
        }
    }

    pub fn counts_tokens(self) -> bool {
        if let Self::Declared(declaration) = self {
            declaration.reports.contains(&Measure::Tokens)
        } else {
            true
        }
    }

    pub fn tells_cost(self, choice: &Choice) -> bool {
        match self {
            Self::Declared(declaration) => declaration.reports.contains(&Measure::Cost),
            Self::Claude => claude::knows_the_price(choice),
            Self::Pi => pi::knows_the_price(choice),
            Self::Codex | Self::Copilot => false,
        }
    }

    /// Whether it can be kept from loading what a writer has left in the workspace.
    pub fn isolates(self) -> bool {
        if let Self::Declared(declaration) = self {
            declaration.isolates
        } else {
            true
        }
    }

    /// What must be on the job's `PATH`.
    pub fn needs(self) -> String {
        match self {
            Self::Claude => "`claude`".into(),
            Self::Codex => "`codex`".into(),
            Self::Copilot => "`copilot`".into(),
            Self::Pi => "`pi`".into(),
            Self::Declared(declaration) => declaration.needs(),
        }
    }
}

#[cfg(test)]
mod tests;
