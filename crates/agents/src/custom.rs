//! Adapters that the operator declares. Each is a program that follows the adapter contract in
//! `zeroshot_protocol::adapter`: it reads one request on stdin, and prints events on stdout.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use zeroshot_error::{Context, Result, bail, ensure};
use zeroshot_protocol::graph::NonEmpty;
use zeroshot_protocol::plan::Argument;
use zeroshot_protocol::usage::Tokens;
use zeroshot_protocol::{adapter as contract, json};
use zeroshot_sandbox::job::CommandSpec;

use crate::answer;
use crate::endpoint::{DeclaredProvider, parse_url};
use crate::event::Event;
use crate::provider_error::{Cause, ProviderError};
use crate::request::{Request, split_args};
use crate::usage::UsageSample;

/// The script that translates between the adapter contract and the Agent Client Protocol.
const ACP_SCRIPT: &str = include_str!("acp.py");

/// One entry of the operator's adapters file.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AdapterConfig {
    /// A program on the job's `PATH`, and its arguments.
    command: Option<NonEmpty<Argument>>,
    /// A script on the target, which is copied into each job.
    script: Option<PathBuf>,
    #[serde(skip)]
    script_text: String,
    /// A command that speaks the Agent Client Protocol.
    acp: Option<NonEmpty<Argument>>,
    /// Arguments that are added when the agent runs as a verifier.
    #[serde(default)]
    verifier_arguments: Vec<Argument>,
    /// The operator's promise that, as a verifier, the agent loads nothing from the workspace.
    #[serde(default)]
    pub(crate) isolates: bool,
    #[serde(default)]
    pub reports: Vec<UsageKind>,
    /// The adapter's own provider, for a node whose provider is `none`.
    pub(crate) provider: Option<DeclaredProvider>,
}

/// A kind of usage that an adapter can report.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UsageKind {
    Tokens,
    Cost,
}

impl AdapterConfig {
    /// Validates the configuration, and loads its script, if it has one, with `read_file`.
    pub fn validate_and_load(&mut self, read_file: impl Fn(&Path) -> Result<String>) -> Result<()> {
        if let Some(DeclaredProvider { url, .. }) = &self.provider {
            ensure!(
                parse_url(url).is_some(),
                "the `url` of its `provider` is not a URL; give one that begins with https://"
            );
        }
        match (&self.command, &self.acp, &self.script) {
            (Some(command), None, None) | (None, Some(command), None) => {
                let program = command[0].as_str();
                ensure!(
                    program.starts_with('/') || !program.contains('/'),
                    "`{program}` is a relative path, which would be resolved in a run's \
                     workspace; give an absolute path, a name on the PATH, or `script`"
                );
            }
            (None, None, Some(file)) => {
                let text =
                    read_file(file).with_context(|| format!("cannot read {}", file.display()))?;
                ensure!(
                    text.starts_with("#!"),
                    "{} has no `#!` line; begin it with one that names its interpreter",
                    file.display()
                );
                self.script_text = text.replace("\r\n", "\n");
            }
            _ => bail!("give one of `command`, `script` and `acp`"),
        }
        Ok(())
    }

    pub(crate) fn required_program(&self) -> String {
        match (&self.command, &self.acp) {
            (Some(command), _) => format!("`{}`", command[0]),
            (_, Some(agent)) => format!("`{}` with `python3`", agent[0]),
            _ => {
                let shebang = self.script_text.lines().next().unwrap_or_default();
                format!("`{}`", shebang.trim_start_matches("#!"))
            }
        }
    }

    pub(crate) fn command(&self, mut request: Request) -> CommandSpec {
        let mut args = Vec::new();
        let mut input_file = String::new();
        if let Some(provider) = &self.provider {
            let url = request.environment.entry(provider.url_variable.to_string());
            url.or_insert_with(|| provider.url.clone());
        }
        if self.acp.is_some() {
            args = split_args("python3 -I");
            args.push(request.paths.input_file.display().to_string());
            input_file = ACP_SCRIPT.into();
        } else if self.script.is_some() {
            let file = request.paths.home.join(".zeroshot/adapter");
            args = request.install_input_file_args(&file);
            args.push(file.display().to_string());
            input_file = self.script_text.clone();
        }
        for command in self.command.iter().chain(&self.acp) {
            args.extend(command.iter().map(ToString::to_string));
        }
        if !request.trusts_workspace {
            args.extend(self.verifier_arguments.iter().map(ToString::to_string));
        }
        let input = contract::Request {
            version: contract::VERSION,
            prompt: std::mem::take(&mut request.prompt),
            schema: answer::schema(request.answer_type, request.side_answer, false),
            directory: request.paths.workspace.clone(),
            state_directory: request.paths.home.clone(),
            provider: request.choice.provider,
            model: request.choice.model.clone(),
            effort: request.choice.effort,
            conversation: request.conversation_id.map(Into::into),
            trust_workspace: request.trusts_workspace,
        };
        CommandSpec {
            stdin: json::to_string(&input) + "\n",
            ..request.into_command(args, input_file)
        }
    }
}

pub fn parse_stdout(line: &Value) -> Vec<Event> {
    match contract::Event::deserialize(line) {
        Ok(event) => convert(event),
        Err(error) => vec![Event::Failed(format!(
            "the adapter breaks its contract: {error}. Test it with `zeroshot adapter check`"
        ))],
    }
}

fn convert(event: contract::Event) -> Vec<Event> {
    // The contract has no event for the end of a message, so these events imply one.
    let after_text = |event| vec![Event::TextEnded(String::new()), event];
    match event {
        contract::Event::Started { conversation } => vec![Event::Started(conversation)],
        contract::Event::Text { text } => vec![Event::TextDelta(text)],
        contract::Event::Command { command } => after_text(Event::shell_command(&command)),
        contract::Event::ToolCall { name, subject } => {
            after_text(Event::tool_call(&name, &subject))
        }
        contract::Event::ToolResult { text } => vec![Event::ToolResult(text)],
        contract::Event::Retry { message } => after_text(Event::retry_notice(&message)),
        contract::Event::Usage {
            input_tokens,
            output_tokens,
            cache_read_input_tokens,
            cache_creation_input_tokens,
            cost_usd,
        } => {
            let tokens = Tokens {
                input_tokens,
                output_tokens,
                cache_read_input_tokens,
                cache_creation_input_tokens,
            };
            vec![Event::Usage(UsageSample::Delta(tokens, cost_usd))]
        }
        contract::Event::Answer { text } => vec![
            Event::TextEnded(String::new()),
            Event::Answered(answer::extract(&text)),
            Event::Completed,
        ],
        contract::Event::Failed {
            cause,
            message,
            retry_after_seconds,
        } => {
            let cause = match cause {
                contract::Cause::Auth => Cause::Credentials,
                contract::Cause::RateLimit => Cause::Limit,
                contract::Cause::Unavailable => Cause::Outage,
                contract::Cause::Forgotten => {
                    return vec![Event::ConversationLost, Event::Failed(message)];
                }
                contract::Cause::ContextOverflow => {
                    let mut events = after_text(Event::ContextOverflowed);
                    events.push(Event::Failed(message));
                    return events;
                }
                contract::Cause::Crash => return after_text(Event::Failed(message)),
            };
            let reset_in =
                retry_after_seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
            after_text(Event::ProviderFailed(ProviderError {
                cause,
                message,
                reset_in,
            }))
        }
    }
}
