//! Pi.

use serde_json::{Value, json};
use zeroshot_protocol::plan::{Choice, Provider};

use super::answer;
use super::event::{self, Event, UsageSample, count, number_after, text};
use super::provider_error::Cause;
use super::request::{Request, words};
use zeroshot_sandbox::job::CommandSpec;

const STATE: &str = ".pi/agent";

pub fn knows_the_price(choice: &Choice) -> bool {
    !matches!(choice.provider, Provider::Gateway | Provider::Foundry)
}

pub fn launch(mut request: Request) -> CommandSpec {
    let (provider, settings) = connect(&mut request);
    let mut command = request.after_installing(&request.view.home.join(STATE).join("models.json"));
    command.extend(words("pi --print --mode json --provider"));
    command.extend([
        provider.into(),
        "--model".into(),
        request.choice.model.to_string(),
    ]);
    let effort = request.choice.effort.into_iter();
    command.extend(effort.flat_map(|effort| ["--thinking".into(), effort.name().into()]));
    command.extend(
        request
            .resume
            .into_iter()
            .flat_map(|id| ["--session".into(), id.into()]),
    );
    if !request.trusts_workspace {
        command.extend(words(
            "--no-approve --no-context-files --no-skills --no-extensions",
        ));
    }
    request.keep_state("PI_CODING_AGENT_DIR", STATE);
    request.set("PI_OFFLINE", "1");
    request.set("PI_TELEMETRY", "0");
    let providers = settings.map_or(json!({}), |settings| json!({provider: settings}));
    request.into_launch(command, json!({"providers": providers}).to_string())
}

/// Returns Pi's name for the provider, and what its `models.json` must say of it.
fn connect(request: &mut Request) -> (&'static str, Option<Value>) {
    let moved = |url: String| request.base_url().map(|_| json!({"baseUrl": url}));
    match request.choice.provider {
        Provider::Anthropic => ("anthropic", moved(request.anthropic_url())),
        Provider::Openai => ("openai", moved(request.openai_url())),
        Provider::Openrouter => ("openrouter", moved(request.openai_url())),
        Provider::Bedrock => {
            request.set("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", request.anthropic_url());
            ("amazon-bedrock", None)
        }
        Provider::Foundry => {
            request.set("AZURE_OPENAI_API_KEY", request.key());
            request.set("AZURE_OPENAI_BASE_URL", request.openai_url());
            ("azure", None)
        }
        Provider::Gateway | Provider::Github | Provider::None => {
            let Choice { model, effort, .. } = request.choice;
            let api = request.gateway_api().unwrap_or("openai-completions");
            let settings = json!({
                "baseUrl": if api == "anthropic-messages" { request.anthropic_url() } else { request.openai_url() },
                "api": api,
                "apiKey": format!("${}", request.key_variable()),
                "models": [{"id": model, "reasoning": effort.is_some()}],
            });
            ("gateway", Some(settings))
        }
    }
}

pub fn events(line: &Value) -> Vec<Event> {
    let update = &line["assistantMessageEvent"];
    match (
        line["type"].as_str().unwrap_or_default(),
        update["type"].as_str(),
    ) {
        ("session", _) => vec![Event::Started(text(&line["id"]))],
        ("message_update", Some("text_delta")) => vec![Event::Text(text(&update["delta"]))],
        ("message_update", Some("text_end")) => vec![Event::TextEnded(text(&update["content"]))],
        ("message_end", _) if line["message"]["role"] == "assistant" => {
            let message = &line["message"];
            used(&message["usage"])
                .into_iter()
                .chain([ending(message)])
                .collect()
        }
        ("tool_execution_start", _) => vec![Event::call(&text(&line["toolName"]), &line["args"])],
        ("tool_execution_end", _) => vec![Event::ToolAnswered(text(&line["result"]["content"]))],
        ("agent_settled", _) if line["aborted"] == true => {
            vec![Event::Failed("it was stopped from outside".into())]
        }
        // After a failed call too, and the exit status is then 0.
        ("agent_settled", _) => vec![Event::Completed],
        _ => Vec::new(),
    }
}

fn ending(message: &Value) -> Event {
    match message["stopReason"].as_str().unwrap_or_default() {
        "stop" => Event::Answered(answer::in_message(&text(&message["content"]))),
        "error" | "aborted" => {
            let error = text(&message["errorMessage"]);
            Event::CallFailed(cause(&error), error)
        }
        _ => Event::Answered(Err("the last message was cut short".into())),
    }
}

/// Its errors are prose, which begins with the HTTP status if there was one.
fn cause(error: &str) -> Option<Cause> {
    let error = error.to_lowercase();
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| error.contains(phrase));
    match number_after(&error, "").or_else(|| number_after(&error, "api error (")) {
        Some(status) => Cause::of_status(status),
        None if mentions(&["rate limit", "usage limit", "throttling"]) => Some(Cause::Limit),
        None => mentions(&[
            "connection error",
            "stream ended",
            "overloaded",
            "unavailable",
            "timed out",
        ])
        .then_some(Cause::Outage),
    }
}

fn used(usage: &Value) -> Option<Event> {
    let tokens = event::tokens(
        ["input", "output", "cacheRead", "cacheWrite"].map(|name| count(&usage[name])),
    );
    // It says 0 for a model whose price it does not know.
    let cost = event::cost(&usage["cost"]["total"]).filter(|cost| cost.billionths > 0);
    (tokens.total() > 0).then_some(Event::Used(UsageSample::More(tokens, cost)))
}
