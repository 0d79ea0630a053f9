//! The adapter for Pi.

use serde_json::{Value, json};
use zeroshot_protocol::plan::{Choice, Provider};
use zeroshot_protocol::usage::Tokens;
use zeroshot_sandbox::job::CommandSpec;

use crate::answer;
use crate::error_wording::has_phrase;
use crate::event::{self, Event, count, number_after, text};
use crate::provider_error::Cause;
use crate::request::{Request, split_args};
use crate::usage::UsageSample;

const STATE_DIRECTORY: &str = ".pi/agent";
const OUTAGE_PHRASES: [&str; 14] = [
    "connection error",
    "connection refused",
    "fetch failed",
    "internal error",
    "network error",
    "overloaded",
    "provider returned error",
    "server error",
    "socket hang up",
    "stream ended",
    "terminated",
    "timed out",
    "timeout",
    "unavailable",
];

/// Returns true if Pi knows the prices of the provider's models.
pub fn reports_cost(choice: &Choice) -> bool {
    !matches!(choice.provider, Provider::Gateway | Provider::Foundry)
}

pub fn command(mut request: Request) -> CommandSpec {
    let (provider, settings) = configure_provider(&mut request);
    let models_file = request.paths.home.join(STATE_DIRECTORY).join("models.json");
    let mut args = request.install_input_file_args(&models_file);
    args.extend(split_args("pi --print --mode json"));
    args.extend(["--provider".into(), provider.into()]);
    args.extend(["--model".into(), request.choice.model.to_string()]);
    if let Some(effort) = request.choice.effort {
        args.extend(["--thinking".into(), effort.name().into()]);
    }
    if let Some(id) = request.conversation_id {
        args.extend(["--session".into(), id.into()]);
    }
    if !request.trusts_workspace {
        args.extend(split_args(
            "--no-approve --no-context-files --no-skills --no-extensions",
        ));
    }
    request.set_state_directory("PI_CODING_AGENT_DIR", STATE_DIRECTORY);
    request.set_variable("PI_OFFLINE", "1");
    request.set_variable("PI_TELEMETRY", "0");
    let providers = settings.map_or(json!({}), |settings| json!({provider: settings}));
    request.into_command(args, json!({"providers": providers}).to_string())
}

/// Sets the provider's variables. Returns Pi's name for the provider, and the provider's entry in
/// `models.json` if it needs one.
fn configure_provider(request: &mut Request) -> (&'static str, Option<Value>) {
    let url_override = |url: String| request.base_url().map(|_| json!({"baseUrl": url}));
    match request.choice.provider {
        Provider::Anthropic => ("anthropic", url_override(request.anthropic_url())),
        Provider::Openai => ("openai", url_override(request.openai_url())),
        Provider::Openrouter => ("openrouter", url_override(request.openai_url())),
        Provider::Bedrock => {
            let url = request.anthropic_url();
            // Pi decides by this entry whether to use an HTTP proxy.
            let settings = url_override(url.clone());
            if url.starts_with("http://") {
                // The AWS SDK would speak HTTP/2, which a server without TLS seldom does.
                request.set_variable("AWS_BEDROCK_FORCE_HTTP1", "1");
            }
            request.set_variable("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", url);
            ("amazon-bedrock", settings)
        }
        Provider::Foundry => {
            request.set_variable("AZURE_OPENAI_API_KEY", request.api_key());
            request.set_variable("AZURE_OPENAI_BASE_URL", request.openai_url());
            ("azure", None)
        }
        Provider::Gateway | Provider::Github | Provider::None => {
            let Choice { model, effort, .. } = request.choice;
            let api = request.gateway_api().unwrap_or("openai-completions");
            let url = if api == "anthropic-messages" {
                request.anthropic_url()
            } else {
                request.openai_url()
            };
            let settings = json!({
                "baseUrl": url,
                "api": api,
                "apiKey": format!("${}", request.api_key_variable()),
                "models": [{"id": model, "reasoning": effort.is_some()}],
            });
            ("gateway", Some(settings))
        }
    }
}

pub fn parse_stdout(line: &Value) -> Vec<Event> {
    let line_type = line["type"].as_str().unwrap_or_default();
    let update = &line["assistantMessageEvent"];
    match (line_type, update["type"].as_str()) {
        ("session", _) => vec![Event::Started(text(&line["id"]))],
        ("message_update", Some("text_delta")) => vec![Event::TextDelta(text(&update["delta"]))],
        ("message_update", Some("text_end")) => vec![Event::TextEnded(text(&update["content"]))],
        ("message_end", _) if line["message"]["role"] == "assistant" => {
            let message = &line["message"];
            let model = message.get("responseModel").unwrap_or(&message["model"]);
            let mut events = Vec::from_iter(Event::model(model));
            events.extend(parse_usage(&message["usage"]));
            events.push(parse_message_end(message));
            events
        }
        ("tool_execution_start", _) => {
            let tool = text(&line["toolName"]);
            vec![Event::tool_call_from_input(&tool, &line["args"])]
        }
        ("tool_execution_end", _) => vec![Event::ToolResult(text(&line["result"]["content"]))],
        ("auto_retry_end", _) if line["success"] == false => {
            vec![parse_spent_retries(text(&line["finalError"]))]
        }
        ("agent_settled", _) if line["aborted"] == true => vec![Event::aborted()],
        // Pi also sends this, and exits with 0, after a failed call. `Transcript` detects that.
        ("agent_settled", _) => vec![Event::Completed],
        _ => Vec::new(),
    }
}

fn parse_message_end(message: &Value) -> Event {
    match message["stopReason"].as_str().unwrap_or_default() {
        "stop" => Event::Answered(answer::extract(&text(&message["content"]))),
        "error" | "aborted" => {
            let error = text(&message["errorMessage"]);
            Event::ModelCallFailed(classify_error(&error), error)
        }
        _ => Event::Answered(Err("the last message was cut short".into())),
    }
}

/// Finds an error's cause in its message, which begins with the HTTP status if there was one.
fn classify_error(message: &str) -> Option<Cause> {
    let status =
        number_after(message, "").or_else(|| number_after(&message.to_lowercase(), "api error ("));
    Cause::of(status, message, has_phrase(message, &OUTAGE_PHRASES))
}

/// Parses the error on which Pi gave up retrying. Pi retries only errors that can pass, and knows
/// more of them than `classify_error` does.
fn parse_spent_retries(message: String) -> Event {
    let cause = classify_error(&message).or_else(|| Cause::of(None, &message, true));
    Event::failure(cause, message)
}

fn parse_usage(usage: &Value) -> Option<Event> {
    let tokens = Tokens {
        input_tokens: count(&usage["input"]),
        output_tokens: count(&usage["output"]),
        cache_read_input_tokens: count(&usage["cacheRead"]),
        cache_creation_input_tokens: count(&usage["cacheWrite"]),
    };
    // Pi reports a cost of 0 for a model whose price it does not know.
    let cost = event::cost(&usage["cost"]["total"]).filter(|cost| cost.billionths > 0);
    (tokens.total() > 0).then_some(Event::Usage(UsageSample::Delta(tokens, cost)))
}
