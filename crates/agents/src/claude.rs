//! Claude Code.

use std::time::Duration;

use serde_json::Value;
use zeroshot_protocol::plan::{Choice, Provider};
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::usage::{Tokens, Usd};

use super::answer;
use super::event::{self, Event, UsageSample, count, text};
use super::provider_error::{Cause, MAX_OWN_RETRIES, MIN_PARKING, ProviderError};
use super::request::{Request, words};
use zeroshot_sandbox::job::CommandSpec;

/// How Claude Code delivers an answer that has a schema.
const ANSWER_TOOL: &str = "StructuredOutput";
const ANSWER_TAKEN: &str = "Structured output provided successfully";

pub fn knows_the_price(choice: &Choice) -> bool {
    let id = choice.model.as_str();
    id.starts_with("claude-")
        || id.contains("anthropic.claude-")
        || ["haiku", "sonnet", "opus"].contains(&id)
}

pub fn launch(mut request: Request) -> CommandSpec {
    let mut command =
        words("claude --print --output-format stream-json --verbose --include-partial-messages");
    command.push(format!("--model={}", request.choice.model));
    command.extend(
        request
            .choice
            .effort
            .map(|effort| format!("--effort={}", effort.name())),
    );
    command.extend([
        "--json-schema".into(),
        answer::schema(request.answer, false).to_string(),
    ]);
    command.extend(
        request
            .resume
            .into_iter()
            .flat_map(|id| ["--resume".into(), id.into()]),
    );
    // It stops at this sum, and a limit is passed only above it.
    let max_cost = request
        .max_cost
        .map(|cost| f64::from(cost.plus(Usd::of_billionths(1000))));
    command.extend(max_cost.map(|dollars| format!("--max-budget-usd={dollars}")));
    command.extend(words(match request.view.is_root {
        // It refuses to skip permissions as root, outside a sandbox.
        true => "--permission-mode dontAsk --allowedTools=Bash,Edit,Write,Read,Glob,Grep",
        false => "--dangerously-skip-permissions",
    }));
    // What a subagent writes is counted only when the turn ends.
    command.extend(
        request
            .is_limited
            .then(|| "--disallowedTools=Agent,Workflow".into()),
    );
    request.set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    // Otherwise it gives up on a long `retry-after`, and never says how long that was.
    request.set("CLAUDE_CODE_RETRY_WATCHDOG", "1");
    if !request.trusts_workspace {
        // Safe mode alone still applies `env` from the settings, where a base URL can be planted.
        command.extend(["--setting-sources".into(), String::new()]);
        command.extend(words(
            "--safe-mode --strict-mcp-config --tools=Bash,Read,Edit,Write",
        ));
        request.set("CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS", "1");
        // Otherwise `@AGENTS.md` in the prompt loads the writer's file of that name.
        request.set("CLAUDE_CODE_DISABLE_ATTACHMENTS", "1");
    }
    request.keep_state("CLAUDE_CONFIG_DIR", ".claude");
    connect(&mut request);
    request.into_launch(command, String::new())
}

fn connect(request: &mut Request) {
    let (key, url) = (request.key(), request.anthropic_url());
    let (key, url) = (key.as_str(), url.as_str());
    // A node may hold an Anthropic login for its own tests, which must not go to another provider.
    let variables: &[_] = match request.choice.provider {
        Provider::Anthropic if request.base_url().is_some() => &[("ANTHROPIC_BASE_URL", url)],
        Provider::Gateway => &[
            ("ANTHROPIC_BASE_URL", url),
            ("ANTHROPIC_API_KEY", key),
            ("ANTHROPIC_AUTH_TOKEN", ""),
        ],
        Provider::Openrouter => &[
            ("ANTHROPIC_BASE_URL", url),
            ("ANTHROPIC_API_KEY", ""),
            ("ANTHROPIC_AUTH_TOKEN", key),
        ],
        // It has a second address of its own, for the list of models.
        Provider::Bedrock if request.base_url().is_none() => &[("CLAUDE_CODE_USE_BEDROCK", "1")],
        Provider::Bedrock => &[
            ("CLAUDE_CODE_USE_BEDROCK", "1"),
            ("ANTHROPIC_BEDROCK_BASE_URL", url),
        ],
        Provider::Foundry => &[
            ("CLAUDE_CODE_USE_FOUNDRY", "1"),
            ("ANTHROPIC_FOUNDRY_BASE_URL", url),
            ("ANTHROPIC_FOUNDRY_API_KEY", key),
        ],
        _ => &[],
    };
    variables
        .iter()
        .for_each(|(name, value)| request.set(name, *value));
}

pub fn events(line: &Value) -> Vec<Event> {
    let message = &line["message"];
    let blocks = message["content"].as_array().into_iter().flatten();
    match (line["type"].as_str(), line["subtype"].as_str()) {
        (Some("system"), Some("init")) => vec![Event::Started(text(&line["session_id"]))],
        (Some("system"), Some("api_retry")) => vec![retry(line)],
        (Some("rate_limit_event"), _) if line["rate_limit_info"]["status"] == "rejected" => {
            let seconds = line["rate_limit_info"]["resetsAt"]
                .as_u64()
                .map(Duration::from_secs);
            Vec::from_iter(seconds.map(|seconds| Event::LimitResetsAt(Timestamp(0).plus(seconds))))
        }
        (Some("assistant"), _) => match line["error"].as_str() {
            Some("authentication_failed") => {
                vec![Event::gave_up(
                    Some(Cause::Credentials),
                    text(&message["content"]),
                )]
            }
            Some("billing_error") => {
                vec![Event::gave_up(
                    Some(Cause::Limit),
                    text(&message["content"]),
                )]
            }
            _ => used_by_call(&message["id"], &message["usage"])
                .into_iter()
                .chain(blocks.filter_map(tool_call))
                .collect(),
        },
        // Each text comes twice, here in pieces and later whole.
        (Some("stream_event"), _) => {
            Vec::from_iter(streamed(&line["event"], &line["api_message_id"]))
        }
        (Some("user"), _) => blocks.filter_map(tool_result).collect(),
        (Some("result"), _) => used_in_all(line)
            .into_iter()
            .flatten()
            .map(Event::Used)
            .chain(ending(line))
            .collect(),
        _ => Vec::new(),
    }
}

fn streamed(event: &Value, call: &Value) -> Option<Event> {
    match event["type"].as_str()? {
        "content_block_delta" => Some(Event::Text(event["delta"]["text"].as_str()?.into())),
        "content_block_stop" => Some(Event::TextEnded(String::new())),
        "message_start" => used_by_call(&event["message"]["id"], &event["message"]["usage"]),
        "message_delta" => used_by_call(call, &event["usage"]),
        _ => None,
    }
}

fn retry(line: &Value) -> Event {
    let status = line["error_status"].as_u64();
    let message = status.map_or("no connection".into(), |status| {
        format!("{} (HTTP {status})", text(&line["error"]))
    });
    let (attempt, delay) = (
        count(&line["attempt"]),
        Duration::from_millis(count(&line["retry_delay_ms"])),
    );
    // Its own first pauses are short, so a long one is the provider's.
    let reset_in = Some(delay).filter(|delay| *delay >= MIN_PARKING);
    match status.map_or(Some(Cause::Outage), Cause::of_status) {
        Some(cause)
            if cause == Cause::Credentials || reset_in.is_some() || attempt > MAX_OWN_RETRIES =>
        {
            Event::SetBack(ProviderError {
                cause,
                message,
                reset_in,
            })
        }
        _ => Event::retry(&message),
    }
}

fn tool_call(block: &Value) -> Option<Event> {
    let name = block["name"].as_str().filter(|name| *name != ANSWER_TOOL)?;
    Some(Event::call(name, &block["input"]))
}

fn tool_result(block: &Value) -> Option<Event> {
    (block["type"] == "tool_result" && block["content"] != ANSWER_TAKEN)
        .then(|| Event::ToolAnswered(text(&block["content"])))
}

fn used_by_call(id: &Value, usage: &Value) -> Option<Event> {
    let tokens = Some(tokens(usage)).filter(|tokens| tokens.total() > 0)?;
    Some(Event::Used(UsageSample::Call(
        id.as_str().map(Into::into),
        tokens,
    )))
}

fn tokens(usage: &Value) -> Tokens {
    let names = [
        "input_tokens",
        "output_tokens",
        "cache_read_input_tokens",
        "cache_creation_input_tokens",
    ];
    event::tokens(names.map(|name| count(&usage[name])))
}

/// `usage` leaves out subagents and side calls. `modelUsage` has them, and all earlier turns too.
fn used_in_all(result: &Value) -> [Option<UsageSample>; 2] {
    let models = || {
        result["modelUsage"]
            .as_object()
            .into_iter()
            .flat_map(|models| models.values())
    };
    let names = [
        "inputTokens",
        "outputTokens",
        "cacheReadInputTokens",
        "cacheCreationInputTokens",
    ];
    let all = models()
        .map(|model| event::tokens(names.map(|name| count(&model[name]))))
        .reduce(Tokens::plus);
    let is_a_guess = models().any(|model| model["costBasis"] == "unknown");
    let cost = event::cost(&result["total_cost_usd"]).filter(|_| !is_a_guess);
    let turn = Some(tokens(&result["usage"])).filter(|tokens| tokens.total() > 0);
    [
        turn.map(UsageSample::Turn),
        all.map(|all| UsageSample::Conversation(all, cost)),
    ]
}

fn ending(result: &Value) -> Vec<Event> {
    let errors = result["errors"].as_array().into_iter().flatten().map(text);
    let detail = errors
        .chain(result["result"].as_str().map(Into::into))
        .collect::<Vec<_>>()
        .join("; ");
    // `subtype` says "success" for an API error too; only `is_error` tells.
    if result["subtype"] == "error_max_structured_output_retries" {
        vec![Event::Answered(Err(detail)), Event::Completed]
    } else if result["is_error"] != false {
        let has_no_connection = (result["terminal_reason"] == "api_error").then_some(Cause::Outage);
        let status = result["api_error_status"].as_u64();
        vec![Event::gave_up(
            status.map_or(has_no_connection, Cause::of_status),
            detail,
        )]
    } else {
        let none = || format!("no answer was given through the {ANSWER_TOOL} tool");
        let answer = result.get("structured_output").cloned().ok_or_else(none);
        vec![Event::Answered(answer), Event::Completed]
    }
}
