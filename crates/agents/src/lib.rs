//! Builds the commands of agent CLIs, and parses their output.
//!
//! An [`Adapter`] consists of two pure functions: one turns a [`Request`] into a command, and the
//! other turns a line of output into events. A [`Transcript`] folds those events into log lines,
//! usage and an outcome. Processes, timeouts and redaction are the same for every agent, so the
//! executor handles them.

mod adapter;
mod answer;
mod claude;
mod codex;
mod copilot;
mod custom;
mod endpoint;
mod error_wording;
mod event;
mod list_prices;
mod mcp;
mod pi;
mod prices;
mod prompt;
mod provider_error;
mod registry;
mod request;
mod reset_time;
mod review_context;
mod side_answer;
#[cfg(test)]
mod tests;
mod transcript;
mod usage;

pub use adapter::Adapter;
pub use custom::{AdapterConfig, UsageKind};
pub use endpoint::{CUSTOM_HEADERS_VARIABLE, ModelEndpoint, UrlSource, is_public_provider};
pub use list_prices::{LIST_PRICES_DATE, list_cost};
pub use prices::Price;
pub use prompt::{ATTACHMENTS_VARIABLE, Audience, Prompt, attachments_section};
pub use registry::AgentRegistry;
pub use request::Request;
pub use review_context::ReviewContext;
pub use side_answer::{Remarks, SideAnswer};
pub use transcript::Transcript;
