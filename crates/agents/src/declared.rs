//! Agents that the operator has declared, which speak the adapter contract.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use zeroshot_error::{Context, Result, bail, ensure};
use zeroshot_protocol::graph::NonEmpty;
use zeroshot_protocol::plan::Argument;
use zeroshot_protocol::{adapter as contract, json};

use super::answer;
use super::event::{Event, UsageSample, tokens};
use super::provider_error::{Cause, ProviderError};
use super::request::{Request, words};
use zeroshot_sandbox::job::CommandSpec;

const ACP: &str = include_str!("acp.py");

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AdapterConfig {
    /// A program on the job's `PATH`, and its arguments.
    command: Option<NonEmpty<Argument>>,
    /// A script of the target's, which is copied into each job.
    script: Option<PathBuf>,
    #[serde(skip)]
    script_text: String,
    /// A command that speaks the Agent Client Protocol.
    acp: Option<NonEmpty<Argument>>,
    /// Added for a verifier.
    #[serde(default)]
    verifier_arguments: Vec<Argument>,
    /// The operator's word that, as a verifier, it loads nothing from the workspace.
    #[serde(default)]
    pub(crate) isolates: bool,
    #[serde(default)]
    pub reports: Vec<Measure>,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    Tokens,
    Cost,
}

impl AdapterConfig {
    /// Checks it, and has `read` fetch its script.
    pub fn complete(&mut self, read: impl Fn(&Path) -> Result<String>) -> Result<()> {
        match (&self.command, &self.acp, &self.script) {
            (Some(command), None, None) | (None, Some(command), None) => {
                let program = command[0].as_str();
                ensure!(
                    program.starts_with('/') || !program.contains('/'),
                    "`{program}` would be looked for in a run's workspace; give an absolute path, a name on the PATH, or `script`"
                );
            }
            (None, None, Some(file)) => {
                let text = read(file).with_context(|| format!("cannot read {}", file.display()))?;
                ensure!(
                    text.starts_with("#!"),
                    "begin {} with a `#!` line that names its interpreter",
                    file.display()
                );
                self.script_text = text.replace("\r\n", "\n");
            }
            _ => bail!("give one of `command`, `script` and `acp`"),
        }
        Ok(())
    }

    pub(super) fn needs(&self) -> String {
        match (&self.command, &self.acp) {
            (Some(command), _) => format!("`{}`", command[0]),
            (_, Some(agent)) => format!("`{}` with `python3`", agent[0]),
            _ => format!(
                "`{}`",
                self.script_text
                    .lines()
                    .next()
                    .unwrap_or_default()
                    .trim_start_matches("#!")
            ),
        }
    }

    pub(super) fn launch(&self, mut request: Request) -> CommandSpec {
        let (mut command, attachment) = match (&self.acp, &self.script) {
            (Some(_), _) => {
                let mut command = words("python3 -I");
                command.push(request.view.attachment.display().to_string());
                (command, ACP.into())
            }
            (_, Some(_)) => {
                let file = request.view.home.join(".zeroshot/adapter");
                let mut command = request.after_installing(&file);
                command.push(file.display().to_string());
                (command, self.script_text.clone())
            }
            _ => Default::default(),
        };
        let own = self
            .command
            .iter()
            .chain(&self.acp)
            .flat_map(|words| words.iter());
        let added = self
            .verifier_arguments
            .iter()
            .filter(|_| !request.trusts_workspace);
        command.extend(own.chain(added).map(ToString::to_string));
        let asked = contract::Request {
            version: contract::VERSION,
            prompt: std::mem::take(&mut request.prompt),
            schema: answer::schema(request.answer, false),
            directory: request.view.workspace.clone(),
            state_directory: request.view.home.clone(),
            provider: request.choice.provider,
            model: request.choice.model.clone(),
            effort: request.choice.effort,
            conversation: request.resume.map(Into::into),
            trust_workspace: request.trusts_workspace,
        };
        CommandSpec {
            stdin: json::to_string(&asked) + "\n",
            ..request.into_launch(command, attachment)
        }
    }
}

pub fn events(line: &Value) -> Vec<Event> {
    use contract::Event as Told;
    let told = match Told::deserialize(line) {
        Ok(told) => told,
        Err(fault) => {
            let message = format!(
                "the adapter breaks its contract: {fault}. Try it with `zeroshot adapter check`"
            );
            return vec![Event::Failed(message)];
        }
    };
    let after_text = |event| vec![Event::TextEnded(String::new()), event];
    match told {
        Told::Started { conversation } => vec![Event::Started(conversation)],
        Told::Text { text } => vec![Event::Text(text)],
        Told::Command { command } => after_text(Event::command(&command)),
        Told::ToolCall { name, subject } => after_text(Event::tool(&name, &subject)),
        Told::ToolResult { text } => vec![Event::ToolAnswered(text)],
        Told::Retry { message } => after_text(Event::retry(&message)),
        Told::Usage {
            input_tokens,
            output_tokens,
            cache_read_input_tokens,
            cache_creation_input_tokens,
            cost_usd,
        } => {
            let counts = [
                input_tokens,
                output_tokens,
                cache_read_input_tokens,
                cache_creation_input_tokens,
            ];
            vec![Event::Used(UsageSample::More(tokens(counts), cost_usd))]
        }
        Told::Answer { text } => {
            vec![
                Event::TextEnded(String::new()),
                Event::Answered(answer::in_message(&text)),
                Event::Completed,
            ]
        }
        Told::Failed {
            cause,
            message,
            retry_after_seconds,
        } => {
            let cause = match cause {
                contract::Cause::Auth => Cause::Credentials,
                contract::Cause::RateLimit => Cause::Limit,
                contract::Cause::Unavailable => Cause::Outage,
                contract::Cause::Forgotten => {
                    return vec![Event::Forgotten, Event::Failed(message)];
                }
                contract::Cause::Crash => return after_text(Event::Failed(message)),
            };
            let reset_in =
                retry_after_seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
            after_text(Event::SetBack(ProviderError {
                cause,
                message,
                reset_in,
            }))
        }
    }
}
