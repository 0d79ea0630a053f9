//! The adapter for Claude Code.

use std::time::Duration;

use serde_json::Value;
use zeroshot_protocol::plan::{Choice, Provider};
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::usage::{Tokens, Usd};
use zeroshot_sandbox::job::CommandSpec;

use crate::answer;
use crate::event::{self, Event, count, text};
use crate::mcp;
use crate::provider_error::{Cause, MAX_CLI_RETRIES, MIN_RETRY_DELAY, ProviderError};
use crate::request::{Request, split_args};
use crate::reset_time::ResetTime;
use crate::usage::UsageSample;

/// The tool through which Claude Code delivers an answer that has a schema.
const ANSWER_TOOL: &str = "StructuredOutput";
const ANSWER_TOOL_RESULT: &str = "Structured output provided successfully";
/// The model that is named in messages which Claude Code writes itself.
const SYNTHETIC_MODEL: &str = "<synthetic>";

/// Returns true if the model is one of Anthropic's, whose prices Claude Code knows.
pub fn reports_cost(choice: &Choice) -> bool {
    let id = choice.model.as_str();
    id.starts_with("claude-")
        || id.contains("anthropic.claude-")
        || ["haiku", "sonnet", "opus"].contains(&id)
}

pub fn command(mut request: Request) -> CommandSpec {
    let mut args = split_args(
        "claude --print --output-format stream-json --verbose --include-partial-messages",
    );
    args.push(format!("--model={}", request.choice.model));
    if let Some(effort) = request.choice.effort {
        args.push(format!("--effort={}", effort.name()));
    }
    let schema = answer::schema(request.answer_type, request.side_answer, false);
    args.extend(["--json-schema".into(), schema.to_string()]);
    if let Some(id) = request.conversation_id {
        args.extend(["--resume".into(), id.into()]);
    }
    if let Some(max_cost) = request.max_cost {
        // Claude Code stops when it reaches its budget, but a run stops only above its limit.
        let dollars = f64::from(max_cost.plus(Usd::of_billionths(1000)));
        args.push(format!("--max-budget-usd={dollars}"));
    }
    if request.paths.is_root {
        // Claude Code refuses to skip permissions as root, outside a sandbox.
        let servers = String::from_iter(request.mcp.keys().map(|name| format!(",mcp__{name}")));
        args.extend(split_args("--permission-mode dontAsk"));
        args.push(format!(
            "--allowedTools=Bash,Edit,Write,Read,Glob,Grep{servers}"
        ));
    } else {
        args.push("--dangerously-skip-permissions".into());
    }
    args.extend(mcp::json_config(&request).map(|config| format!("--mcp-config={config}")));
    let mut disallowed = Vec::new();
    if request.has_usage_limit {
        // A subagent's output is counted only when the turn ends, which is too late for a limit.
        disallowed.extend(["Agent", "Workflow"]);
    }
    if !request.has_web_tools {
        // `WebFetch` runs in the container, but first asks Anthropic about each host.
        disallowed.extend(["WebSearch", "WebFetch"]);
    }
    if !disallowed.is_empty() {
        args.push(format!("--disallowedTools={}", disallowed.join(",")));
    }
    request.set_variable("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    // Without this, Claude Code gives up on a long `retry-after`, and never reports its length.
    request.set_variable("CLAUDE_CODE_RETRY_WATCHDOG", "1");
    // Without this, Claude Code answers a refusal or an error by changing to another model.
    request.set_variable("CLAUDE_CODE_NO_MODEL_FALLBACK", "1");
    if !request.trusts_workspace {
        // Safe mode alone still applies `env` from the settings, where a base URL can be planted.
        args.extend(["--setting-sources".into(), String::new()]);
        args.extend(split_args(
            "--strict-mcp-config --tools=Bash,Read,Edit,Write",
        ));
        if request.mcp.is_empty() {
            args.push("--safe-mode".into());
        } else {
            // Safe mode would turn these servers off too, so its other effects are asked for singly.
            args.push("--disable-slash-commands".into());
            request.set_variable("CLAUDE_CODE_DISABLE_CLAUDE_MDS", "1");
            request.set_variable("CLAUDE_CODE_DISABLE_AUTO_MEMORY", "1");
        }
        request.set_variable("CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS", "1");
        // Without this, `@AGENTS.md` in the prompt loads the writer's file of that name.
        request.set_variable("CLAUDE_CODE_DISABLE_ATTACHMENTS", "1");
    }
    request.set_state_directory("CLAUDE_CONFIG_DIR", ".claude");
    configure_provider(&mut request);
    request.into_command(args, String::new())
}

fn configure_provider(request: &mut Request) {
    let key = request.api_key();
    let url = request.anthropic_url();
    // A node may hold Anthropic credentials for its own tests. The empty values keep those from
    // being sent to another provider.
    let variables: &[(&str, &str)] = match request.choice.provider {
        Provider::Anthropic if request.base_url().is_some() => &[("ANTHROPIC_BASE_URL", &url)],
        Provider::Gateway => &[
            ("ANTHROPIC_BASE_URL", &url),
            ("ANTHROPIC_API_KEY", &key),
            ("ANTHROPIC_AUTH_TOKEN", ""),
        ],
        Provider::Openrouter => &[
            ("ANTHROPIC_BASE_URL", &url),
            ("ANTHROPIC_API_KEY", ""),
            ("ANTHROPIC_AUTH_TOKEN", &key),
        ],
        // The default URL is left unset, because Claude Code lists models at a second address.
        Provider::Bedrock if request.base_url().is_none() => &[("CLAUDE_CODE_USE_BEDROCK", "1")],
        Provider::Bedrock => &[
            ("CLAUDE_CODE_USE_BEDROCK", "1"),
            ("ANTHROPIC_BEDROCK_BASE_URL", &url),
        ],
        Provider::Foundry => &[
            ("CLAUDE_CODE_USE_FOUNDRY", "1"),
            ("ANTHROPIC_FOUNDRY_BASE_URL", &url),
            ("ANTHROPIC_FOUNDRY_API_KEY", &key),
        ],
        _ => &[],
    };
    for (name, value) in variables {
        request.set_variable(name, *value);
    }
}

pub fn parse_stdout(line: &Value) -> Vec<Event> {
    let message = &line["message"];
    let content = &message["content"];
    let blocks = content.as_array().into_iter().flatten();
    match (line["type"].as_str(), line["subtype"].as_str()) {
        (Some("system"), Some("init")) => {
            let mut events = vec![Event::Started(text(&line["session_id"]))];
            events.extend(Event::model(&line["model"]));
            events.extend(mcp::failed_servers(&line["mcp_servers"]));
            events
        }
        (Some("system"), Some("model_fallback" | "model_refusal_fallback")) => {
            vec![Event::Notice(text(&line["content"]))]
        }
        (Some("system"), Some("api_retry")) => vec![parse_retry(line)],
        (Some("rate_limit_event"), _) => Vec::from_iter(parse_limit(&line["rate_limit_info"])),
        (Some("assistant"), _) => match line["error"].as_str() {
            Some("authentication_failed") => {
                vec![Event::failure(Some(Cause::Credentials), text(content))]
            }
            Some("billing_error") => vec![Event::failure(Some(Cause::Limit), text(content))],
            // The text blocks are skipped, because their text has already come as stream events.
            _ => parse_model(line)
                .into_iter()
                .chain(parse_call_usage(&message["id"], &message["usage"]))
                .chain(blocks.filter_map(parse_tool_call))
                .collect(),
        },
        (Some("stream_event"), _) => {
            Vec::from_iter(parse_stream_event(&line["event"], &line["api_message_id"]))
        }
        (Some("user"), _) => blocks.filter_map(parse_tool_result).collect(),
        (Some("result"), _) => {
            let turn = parse_tokens(&line["usage"]).map(UsageSample::TurnTotal);
            let samples = turn.into_iter().chain(parse_conversation_usage(line));
            samples
                .map(Event::Usage)
                .chain(parse_result(line))
                .collect()
        }
        _ => Vec::new(),
    }
}

/// Returns the model that wrote a message, unless that is a subagent's.
fn parse_model(line: &Value) -> Option<Event> {
    let model = &line["message"]["model"];
    Event::model(model).filter(|_| line["parent_tool_use_id"].is_null() && model != SYNTHETIC_MODEL)
}

fn parse_stream_event(event: &Value, call_id: &Value) -> Option<Event> {
    match event["type"].as_str()? {
        "content_block_delta" => Some(Event::TextDelta(event["delta"]["text"].as_str()?.into())),
        "content_block_stop" => Some(Event::TextEnded(String::new())),
        "message_start" => parse_call_usage(&event["message"]["id"], &event["message"]["usage"]),
        "message_delta" => parse_call_usage(call_id, &event["usage"]),
        _ => None,
    }
}

fn parse_limit(info: &Value) -> Option<Event> {
    if info["status"] != "rejected" {
        return None;
    }
    let since_epoch = Duration::from_secs(info["resetsAt"].as_u64()?);
    let time = Timestamp(0).plus(since_epoch);
    Some(Event::LimitResetsAt(ResetTime::Utc(time)))
}

fn parse_retry(line: &Value) -> Event {
    let status = line["error_status"].as_u64();
    let message = match status {
        Some(status) => format!("{} (HTTP {status})", text(&line["error"])),
        None => "no connection".into(),
    };
    let attempt = count(&line["attempt"]);
    let delay = Duration::from_millis(count(&line["retry_delay_ms"]));
    // Claude Code's own first delays are short, so a long one was requested by the provider.
    let reset_in = (delay >= MIN_RETRY_DELAY).then_some(delay);
    match status.map_or(Some(Cause::Outage), Cause::from_status) {
        Some(cause)
            if cause == Cause::Credentials || reset_in.is_some() || attempt > MAX_CLI_RETRIES =>
        {
            Event::ProviderFailed(ProviderError {
                cause,
                message,
                reset_in,
            })
        }
        _ => Event::retry_notice(&message),
    }
}

fn parse_tool_call(block: &Value) -> Option<Event> {
    let name = block["name"].as_str().filter(|name| *name != ANSWER_TOOL)?;
    Some(Event::tool_call_from_input(name, &block["input"]))
}

fn parse_tool_result(block: &Value) -> Option<Event> {
    (block["type"] == "tool_result" && block["content"] != ANSWER_TOOL_RESULT)
        .then(|| Event::ToolResult(text(&block["content"])))
}

fn parse_call_usage(call_id: &Value, usage: &Value) -> Option<Event> {
    let call_id = call_id.as_str().map(Into::into);
    let tokens = parse_tokens(usage)?;
    Some(Event::Usage(UsageSample::CallTotal(call_id, tokens)))
}

/// Returns the counts in a `usage` object, or `None` if all of them are zero.
fn parse_tokens(usage: &Value) -> Option<Tokens> {
    let tokens = Tokens {
        input_tokens: count(&usage["input_tokens"]),
        output_tokens: count(&usage["output_tokens"]),
        cache_read_input_tokens: count(&usage["cache_read_input_tokens"]),
        cache_creation_input_tokens: count(&usage["cache_creation_input_tokens"]),
    };
    (tokens.total() > 0).then_some(tokens)
}

/// Sums a result's `modelUsage`. Unlike `usage`, it includes subagents, side calls and all earlier
/// turns.
fn parse_conversation_usage(result: &Value) -> Option<UsageSample> {
    let models = result["modelUsage"].as_object()?;
    let tokens = models
        .values()
        .map(|model| Tokens {
            input_tokens: count(&model["inputTokens"]),
            output_tokens: count(&model["outputTokens"]),
            cache_read_input_tokens: count(&model["cacheReadInputTokens"]),
            cache_creation_input_tokens: count(&model["cacheCreationInputTokens"]),
        })
        .reduce(Tokens::plus)?;
    let is_estimate = models.values().any(|model| model["costBasis"] == "unknown");
    let cost = event::cost(&result["total_cost_usd"]).filter(|_| !is_estimate);
    Some(UsageSample::ConversationTotal(tokens, cost))
}

fn parse_result(result: &Value) -> Vec<Event> {
    let errors = result["errors"].as_array().into_iter().flatten();
    let mut details: Vec<_> = errors.map(text).collect();
    details.extend(result["result"].as_str().map(String::from));
    let detail = details.join("; ");
    if result["subtype"] == "error_max_structured_output_retries" {
        return vec![Event::Answered(Err(detail)), Event::Completed];
    }
    // `subtype` is "success" after an API error too, so only `is_error` shows a failure.
    if result["is_error"] != false {
        let reason = &result["terminal_reason"];
        if reason == "prompt_too_long" || reason == "blocking_limit" {
            return vec![Event::ContextOverflowed, Event::Failed(detail)];
        }
        // An API error with no status is a lost connection, unless the model refused to answer.
        let is_outage = reason == "api_error" && result["stop_reason"] != "refusal";
        let cause = Cause::of(result["api_error_status"].as_u64(), &detail, is_outage);
        return vec![Event::failure(cause, detail)];
    }
    let answer = result
        .get("structured_output")
        .cloned()
        .ok_or_else(|| format!("no answer was given through the {ANSWER_TOOL} tool"));
    vec![Event::Answered(answer), Event::Completed]
}
