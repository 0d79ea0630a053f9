//! Dispatches to the module that supports each agent CLI.

use serde_json::Value;
use zeroshot_protocol::plan::{Choice, Provider};
use zeroshot_sandbox::job::CommandSpec;

use crate::custom::{self, AdapterConfig, UsageKind};
use crate::endpoint::DeclaredProvider;
use crate::event::Event;
use crate::request::Request;
use crate::{claude, codex, copilot, pi};

#[derive(Clone, Copy)]
pub enum Adapter<'a> {
    Claude,
    Codex,
    Copilot,
    Pi,
    /// An adapter that the operator declared with `--adapters`.
    Custom(&'a AdapterConfig),
}

impl<'a> Adapter<'a> {
    /// Returns the command that runs one turn of the agent.
    pub fn command(self, request: Request) -> CommandSpec {
        match self {
            Self::Claude => claude::command(request),
            Self::Codex => codex::command(request),
            Self::Copilot => copilot::command(request),
            Self::Pi => pi::command(request),
            Self::Custom(config) => config.command(request),
        }
    }

    pub(crate) fn parse_stdout(self, line: &Value) -> Vec<Event> {
        match self {
            Self::Claude => claude::parse_stdout(line),
            Self::Codex => codex::parse_stdout(line),
            Self::Copilot => copilot::parse_stdout(line),
            Self::Pi => pi::parse_stdout(line),
            Self::Custom(_) => custom::parse_stdout(line),
        }
    }

    /// Returns the events in a line of stderr, or `None` if the line should only be logged.
    pub(crate) fn parse_stderr(self, line: &str) -> Option<Vec<Event>> {
        match self {
            Self::Codex => codex::parse_stderr(line),
            _ => None,
        }
    }

    /// Returns the provider that the operator has declared, which applies to the provider `none`.
    pub(crate) fn declared_provider(self, provider: Provider) -> Option<&'a DeclaredProvider> {
        match (self, provider) {
            (Self::Custom(config), Provider::None) => config.provider.as_ref(),
            _ => None,
        }
    }

    /// Returns the directory, in the job's home, in which the CLI keeps its conversations. It is
    /// `None` unless the CLI is known to resume them in another working directory.
    pub fn conversation_directory(self) -> Option<&'static str> {
        match self {
            Self::Claude => Some(".claude/projects"),
            Self::Codex => Some("sessions"),
            Self::Copilot => Some(".copilot/session-state"),
            Self::Pi | Self::Custom(_) => None,
        }
    }

    pub fn reports_tokens(self) -> bool {
        match self {
            Self::Custom(config) => config.reports.contains(&UsageKind::Tokens),
            _ => true,
        }
    }

    pub fn reports_cost(self, choice: &Choice) -> bool {
        match self {
            Self::Custom(config) => config.reports.contains(&UsageKind::Cost),
            Self::Claude => claude::reports_cost(choice),
            Self::Pi => pi::reports_cost(choice),
            Self::Codex | Self::Copilot => false,
        }
    }

    /// Returns true if the agent can be kept from loading the instructions, settings and hooks that
    /// a writer left in the workspace.
    pub fn supports_isolation(self) -> bool {
        match self {
            Self::Custom(config) => config.isolates,
            _ => true,
        }
    }

    /// Returns the program that must be on the job's `PATH`, quoted for an error message.
    pub fn required_program(self) -> String {
        match self {
            Self::Claude => "`claude`".into(),
            Self::Codex => "`codex`".into(),
            Self::Copilot => "`copilot`".into(),
            Self::Pi => "`pi`".into(),
            Self::Custom(config) => config.required_program(),
        }
    }
}
