//! GitHub Copilot CLI.

use serde_json::Value;
use zeroshot_protocol::plan::{Effort, Provider};

use super::answer;
use super::event::{Event, UsageSample, count, overlapping_tokens, text};
use super::provider_error::Cause;
use super::request::{Request, words};
use zeroshot_sandbox::job::CommandSpec;

pub fn launch(mut request: Request) -> CommandSpec {
    let mut command = words(
        "copilot --output-format json --allow-all --no-ask-user --no-auto-update --no-remote
         --disable-builtin-mcps",
    );
    command.push(format!("--model={}", request.choice.model));
    // For OpenAI's models, it would turn `max` into `medium`.
    let is_too_high =
        |effort: Effort| effort == Effort::Max && request.choice.model.as_str().contains("gpt");
    let effort = request.choice.effort.map(|effort| {
        if is_too_high(effort) {
            Effort::Xhigh
        } else {
            effort
        }
    });
    command.extend(effort.map(|effort| format!("--reasoning-effort={}", effort.name())));
    command.extend(request.resume.map(|id| format!("--resume={id}")));
    if !request.trusts_workspace {
        // These tools load the workspace's skills, agents and language servers.
        command.extend(words(
            "--no-custom-instructions --excluded-tools=skill,task,lsp",
        ));
        // Unlike the flag, it also turns on the workspace's hooks and MCP servers.
        request.environment.remove("COPILOT_ALLOW_ALL");
    } else if request.is_limited {
        // A subagent's calls are counted only when it has finished.
        command.push("--excluded-tools=task".into());
    }
    // Only its traces count input tokens.
    request.set("COPILOT_OTEL_FILE_EXPORTER_PATH", "/dev/stdout");
    request.keep_state("COPILOT_HOME", ".copilot");
    connect(&mut request);
    request.into_launch(command, String::new())
}

fn connect(request: &mut Request) {
    let (kind, url, api) = match (request.choice.provider, request.gateway_api()) {
        (Provider::Github, _) => return,
        (Provider::Anthropic, _) | (_, Some("anthropic-messages")) => {
            ("anthropic", request.anthropic_url(), "completions")
        }
        (Provider::Openai | Provider::Foundry, _) | (_, Some("openai-responses")) => {
            ("openai", request.openai_url(), "responses")
        }
        // On the other API, it leaves the effort out without a word.
        (_, None) if request.choice.effort.is_some() => {
            ("openai", request.openai_url(), "responses")
        }
        _ => ("openai", request.openai_url(), "completions"),
    };
    // It picks its prompts and limits by a model's usual name, which routers put after the maker's.
    let model = request.choice.model.as_str();
    request.set(
        "COPILOT_PROVIDER_MODEL_ID",
        model.rsplit('/').next().unwrap_or(model),
    );
    request.set("COPILOT_PROVIDER_WIRE_MODEL", model);
    request.set("COPILOT_OFFLINE", "true");
    request.set("COPILOT_PROVIDER_TYPE", kind);
    request.set("COPILOT_PROVIDER_BASE_URL", url);
    request.set("COPILOT_PROVIDER_WIRE_API", api);
    request.set("COPILOT_PROVIDER_API_KEY", request.key());
}

pub fn events(line: &Value) -> Vec<Event> {
    let (data, traced) = (&line["data"], &line["attributes"]);
    // A subagent's messages are its tool call's result, and no answer.
    let is_own = data["parentToolCallId"].is_null();
    match line["type"].as_str().unwrap_or_default() {
        "assistant.message_delta" if is_own => vec![Event::Text(text(&data["deltaContent"]))],
        "assistant.message" if is_own => {
            let message = text(&data["content"]);
            vec![
                Event::Answered(answer::in_message(&message)),
                Event::TextEnded(message),
            ]
        }
        "tool.execution_start" => vec![Event::call(&text(&data["toolName"]), &data["arguments"])],
        "tool.execution_complete" => {
            vec![Event::ToolAnswered(
                text(&data["result"]["content"]) + &text(&data["error"]["message"]),
            )]
        }
        "span" => match traced["gen_ai.operation.name"].as_str() {
            Some("chat") => Vec::from_iter(used(traced)),
            // One that is stopped while it waits for its provider gives no result.
            Some("invoke_agent") => vec![Event::Started(text(&traced["gen_ai.conversation.id"]))],
            _ => Vec::new(),
        },
        "model.call_failure" if data["source"] == "top_level" => vec![call_failure(data)],
        "session.error" => {
            let cause = match data["errorType"].as_str() {
                Some("authentication" | "authorization") => Some(Cause::Credentials),
                Some("quota" | "rate_limit") => Some(Cause::Limit),
                _ => data["statusCode"].as_u64().and_then(Cause::of_status),
            };
            vec![Event::gave_up(cause, text(&data["message"]))]
        }
        // Its result says 0 all the same.
        "abort" => vec![Event::Failed("it was stopped from outside".into())],
        "result" => {
            let ending = match count(&line["exitCode"]) {
                0 => Event::Completed,
                status => Event::Failed(format!("it ended with status {status}")),
            };
            vec![Event::Started(text(&line["sessionId"])), ending]
        }
        _ => Vec::new(),
    }
}

fn call_failure(data: &Value) -> Event {
    let (status, detail) = (data["statusCode"].as_u64(), text(&data["errorMessage"]));
    // It renews a login that has run out, and says so itself if that does not help.
    let cause = status
        .map_or(Some(Cause::Outage), Cause::of_status)
        .filter(|cause| *cause != Cause::Credentials);
    Event::CallFailed(
        cause,
        status
            .map(|status| format!("HTTP {status} "))
            .unwrap_or_default()
            + &detail,
    )
}

fn used(attributes: &Value) -> Option<Event> {
    let names = [
        "input_tokens",
        "output_tokens",
        "cache_read_input_tokens",
        "cache_creation_input_tokens",
    ];
    let tokens =
        overlapping_tokens(names.map(|name| count(&attributes[format!("gen_ai.usage.{name}")])));
    (tokens.total() > 0).then_some(Event::Used(UsageSample::More(tokens, None)))
}
