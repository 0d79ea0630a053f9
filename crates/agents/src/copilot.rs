//! The adapter for GitHub Copilot CLI.

use serde_json::Value;
use zeroshot_protocol::plan::{Effort, Provider};
use zeroshot_protocol::usage::Tokens;
use zeroshot_sandbox::job::CommandSpec;

use crate::answer;
use crate::event::{Event, count, text};
use crate::mcp;
use crate::provider_error::Cause;
use crate::request::{Request, split_args};
use crate::usage::{UsageSample, exclude_cached_from_input};

pub fn command(mut request: Request) -> CommandSpec {
    let mut args = split_args(
        "copilot --output-format json --allow-all --no-ask-user --no-auto-update --no-remote
         --disable-builtin-mcps",
    );
    args.push(format!("--model={}", request.choice.model));
    if let Some(mut effort) = request.choice.effort {
        // For OpenAI's models, Copilot would turn `max` into `medium`.
        if effort == Effort::Max && request.choice.model.as_str().contains("gpt") {
            effort = Effort::Xhigh;
        }
        args.push(format!("--reasoning-effort={}", effort.name()));
    }
    if let Some(id) = request.conversation_id {
        args.push(format!("--resume={id}"));
    }
    args.extend(
        mcp::json_config(&request).map(|config| format!("--additional-mcp-config={config}")),
    );
    if !request.trusts_workspace {
        // These tools load the workspace's skills, agents and language servers.
        args.extend(split_args(
            "--no-custom-instructions --excluded-tools=skill,task,lsp",
        ));
        // Unlike `--allow-all`, this variable also enables the workspace's hooks and MCP servers.
        request.environment.remove("COPILOT_ALLOW_ALL");
    } else if request.has_usage_limit {
        // A subagent's calls are counted only when it finishes, which is too late for a limit.
        args.push("--excluded-tools=task".into());
    }
    // Copilot reports input tokens only in its traces.
    request.set_variable("COPILOT_OTEL_FILE_EXPORTER_PATH", "/dev/stdout");
    request.set_state_directory("COPILOT_HOME", ".copilot");
    configure_provider(&mut request);
    request.into_command(args, String::new())
}

fn configure_provider(request: &mut Request) {
    let (provider_type, url, wire_api) = match (request.choice.provider, request.gateway_api()) {
        (Provider::Github, _) => return,
        (Provider::Anthropic, _) | (_, Some("anthropic-messages")) => {
            ("anthropic", request.anthropic_url(), "completions")
        }
        (Provider::Openai | Provider::Foundry, _) | (_, Some("openai-responses")) => {
            ("openai", request.openai_url(), "responses")
        }
        // With the completions API, Copilot silently drops the effort.
        (_, None) if request.choice.effort.is_some() => {
            ("openai", request.openai_url(), "responses")
        }
        _ => ("openai", request.openai_url(), "completions"),
    };
    // Copilot picks its prompts and limits by a model's bare name, but routers use `vendor/name`.
    let model = request.choice.model.as_str();
    let bare_name = model.rsplit('/').next().unwrap_or(model);
    request.set_variable("COPILOT_PROVIDER_MODEL_ID", bare_name);
    request.set_variable("COPILOT_PROVIDER_WIRE_MODEL", model);
    request.set_variable("COPILOT_OFFLINE", "true");
    request.set_variable("COPILOT_PROVIDER_TYPE", provider_type);
    request.set_variable("COPILOT_PROVIDER_BASE_URL", url);
    request.set_variable("COPILOT_PROVIDER_WIRE_API", wire_api);
    request.set_variable("COPILOT_PROVIDER_API_KEY", request.api_key());
}

pub fn parse_stdout(line: &Value) -> Vec<Event> {
    let data = &line["data"];
    // A subagent's messages are the result of a tool call, so they are not answers.
    let is_main_agent = data["parentToolCallId"].is_null();
    match line["type"].as_str().unwrap_or_default() {
        "assistant.message_delta" if is_main_agent => {
            vec![Event::TextDelta(text(&data["deltaContent"]))]
        }
        "assistant.message" if is_main_agent => {
            let message = text(&data["content"]);
            let mut events = Vec::from_iter(Event::model(&data["model"]));
            events.push(Event::Answered(answer::extract(&message)));
            events.push(Event::TextEnded(message));
            events
        }
        "tool.execution_start" => {
            let tool = text(&data["toolName"]);
            vec![Event::tool_call_from_input(&tool, &data["arguments"])]
        }
        "tool.execution_complete" => {
            let result = text(&data["result"]["content"]) + &text(&data["error"]["message"]);
            vec![Event::ToolResult(result)]
        }
        "session.mcp_servers_loaded" => mcp::failed_servers(&data["servers"]).collect(),
        "span" => Vec::from_iter(parse_span(&line["attributes"])),
        "model.call_failure" if data["source"] == "top_level" => vec![parse_call_failure(data)],
        "session.error" => {
            let message = text(&data["message"]);
            let cause = match data["errorType"].as_str() {
                Some("authentication" | "authorization") => Some(Cause::Credentials),
                Some("quota" | "rate_limit") => Some(Cause::Limit),
                _ => Cause::of(data["statusCode"].as_u64(), &message, false),
            };
            vec![Event::failure(cause, message)]
        }
        // The `result` that follows an abort still has the exit code 0.
        "abort" => vec![Event::aborted()],
        "result" => {
            let ending = match count(&line["exitCode"]) {
                0 => Event::Completed,
                status => Event::Failed(format!("the agent ended with status {status}")),
            };
            vec![Event::Started(text(&line["sessionId"])), ending]
        }
        _ => Vec::new(),
    }
}

fn parse_span(attributes: &Value) -> Option<Event> {
    match attributes["gen_ai.operation.name"].as_str()? {
        "chat" => parse_usage(attributes),
        // If Copilot is stopped while it waits for its provider, no `result` gives the id.
        "invoke_agent" => Some(Event::Started(text(&attributes["gen_ai.conversation.id"]))),
        _ => None,
    }
}

fn parse_call_failure(data: &Value) -> Event {
    let status = data["statusCode"].as_u64();
    let detail = text(&data["errorMessage"]);
    // Copilot renews an expired login itself, and sends `session.error` if that does not help.
    let cause = Cause::of(status, &detail, true).filter(|cause| *cause != Cause::Credentials);
    let message = match status {
        Some(status) => format!("HTTP {status} {detail}"),
        None => detail,
    };
    Event::ModelCallFailed(cause, message)
}

fn parse_usage(attributes: &Value) -> Option<Event> {
    let tokens = exclude_cached_from_input(Tokens {
        input_tokens: count(&attributes["gen_ai.usage.input_tokens"]),
        output_tokens: count(&attributes["gen_ai.usage.output_tokens"]),
        cache_read_input_tokens: count(&attributes["gen_ai.usage.cache_read_input_tokens"]),
        cache_creation_input_tokens: count(&attributes["gen_ai.usage.cache_creation_input_tokens"]),
    });
    (tokens.total() > 0).then_some(Event::Usage(UsageSample::Delta(tokens, None)))
}
