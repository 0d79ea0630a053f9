//! Codex.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;
use zeroshot_protocol::json;
use zeroshot_protocol::plan::Provider;

use super::answer;
use super::event::{Event, UsageSample, count, number_after, overlapping_tokens, text};
use super::provider_error::{Cause, MAX_OWN_RETRIES};
use super::request::{Request, words};
use zeroshot_sandbox::job::CommandSpec;

/// Its stdout gives tokens only when the turn ends. This log, on stderr, has them for each call.
const CALLS_LOG: &str = "codex_otel.trace_safe";
const MAX_SKILL_NAMES: usize = 1000;
const MAX_SKILL_NAME_BYTES: usize = 64;

pub fn launch(mut request: Request) -> CommandSpec {
    let mut command = words(
        "codex exec --json --skip-git-repo-check --dangerously-bypass-approvals-and-sandbox
         --disable plugins --disable apps --disable unbounded_connection_retries",
    );
    command.push(format!("--model={}", request.choice.model));
    command.push(format!(
        "--output-schema={}",
        request.view.attachment.display()
    ));
    // A login shell would reset PATH, and lose the run's tools.
    let mut settings =
        words("analytics.enabled=false check_for_update_on_startup=false allow_login_shell=false");
    let effort = request.choice.effort.map(|effort| effort.name());
    settings.extend(effort.map(|effort| format!("model_reasoning_effort={}", quoted(effort))));
    if !request.trusts_workspace {
        command.extend(words("--ignore-user-config --ignore-rules --disable hooks"));
        settings.extend(words(
            "project_doc_max_bytes=0 skills.include_instructions=false",
        ));
        settings.push(without_skills(&mut request.prompt));
    }
    let own_filter = request.variable("RUST_LOG");
    settings.extend(
        own_filter
            .is_none()
            .then(|| r#"shell_environment_policy.exclude=["RUST_LOG"]"#.into()),
    );
    request.set(
        "RUST_LOG",
        format!("{},{CALLS_LOG}=info", own_filter.unwrap_or("error")),
    );
    request.keep_state("CODEX_HOME", "");
    settings.extend(connect(&mut request));
    command.extend(
        settings
            .into_iter()
            .flat_map(|setting| ["--config".into(), setting]),
    );
    command.extend(
        request
            .resume
            .into_iter()
            .flat_map(|id| ["resume".into(), id.into()]),
    );
    command.push("-".into());
    let schema = answer::schema(request.answer, true).to_string();
    request.into_launch(command, schema)
}

/// Returns the settings that name the provider.
fn connect(request: &mut Request) -> Vec<String> {
    let url = quoted(&request.openai_url());
    if request.choice.provider == Provider::Openai {
        // `exec` reads its key from this variable only.
        if !request.uses_own_login() {
            request.set("CODEX_API_KEY", request.key());
        }
        return Vec::from_iter(request.base_url().map(|_| format!("openai_base_url={url}")));
    }
    let (name, key) = (request.choice.provider.name(), request.key_variable());
    vec![
        format!(r#"model_provider="{name}""#),
        format!(
            r#"model_providers.{name}={{name="{name}",base_url={url},env_key="{key}",wire_api="responses"}}"#
        ),
    ]
}

/// Whatever else is set, Codex loads a workspace's skill that the prompt mentions, as `$name` or as
/// `[$label](path)`. This breaks such links, and returns the setting that turns off such names.
fn without_skills(prompt: &mut String) -> String {
    static LINK: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\[(\$[0-9A-Za-z_:-]+\]\s*\()").expect("the pattern is valid")
    });
    static MENTION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$([0-9A-Za-z_:-]+)").expect("the pattern is valid"));
    *prompt = LINK.replace_all(prompt, "[ $1").into_owned();
    let mut names = BTreeSet::new();
    let named = MENTION.replace_all(prompt, |mention: &Captures| {
        let name = &mention[1];
        if name.len() <= MAX_SKILL_NAME_BYTES && names.len() < MAX_SKILL_NAMES {
            names.insert(name.to_owned());
        }
        // An argument has only so much room, so further mentions are broken too.
        if names.contains(name) {
            mention[0].to_owned()
        } else {
            format!("$ {name}")
        }
    });
    *prompt = named.into_owned();
    let entries = names
        .into_iter()
        .map(|name| format!(r#"{{name="{name}",enabled=false}}"#));
    format!("skills.config=[{}]", entries.collect::<Vec<_>>().join(","))
}

/// A TOML string. JSON's escapes are all valid there.
fn quoted(text: &str) -> String {
    json::to_string(&text)
}

pub fn events(line: &Value) -> Vec<Event> {
    let item = &line["item"];
    match (
        line["type"].as_str().unwrap_or_default(),
        item["type"].as_str().unwrap_or_default(),
    ) {
        ("thread.started", _) => vec![Event::Started(text(&line["thread_id"]))],
        ("item.started", "command_execution") => {
            vec![Event::command(&script(text(&item["command"])))]
        }
        ("item.completed", "command_execution") => {
            vec![Event::ToolAnswered(text(&item["aggregated_output"]))]
        }
        ("item.started", "mcp_tool_call") => {
            vec![Event::call(&text(&item["tool"]), &item["arguments"])]
        }
        ("item.completed", "mcp_tool_call") => {
            vec![Event::ToolAnswered(text(&item["result"]["content"]))]
        }
        ("item.started", "collab_tool_call") => {
            vec![Event::tool(&text(&item["tool"]), &text(&item["prompt"]))]
        }
        ("item.completed", "web_search") => vec![Event::tool("Search", &text(&item["query"]))],
        ("item.completed", "file_change") => {
            let changes = item["changes"].as_array().into_iter().flatten();
            changes
                .map(|change| Event::tool("Edit", &text(&change["path"])))
                .collect()
        }
        ("item.completed", "agent_message") => {
            let message = text(&item["text"]);
            vec![
                Event::Answered(answer::in_message(&message)),
                Event::TextEnded(message),
            ]
        }
        // These can be mere warnings. Only `turn.failed` is a failure.
        ("item.completed", "error") => vec![Event::Notice(text(&item["message"]))],
        ("error", _) => vec![notice(text(&line["message"]))],
        ("turn.failed", _) => {
            let message = text(&line["error"]["message"]);
            vec![Event::gave_up(cause(&message), message)]
        }
        ("turn.completed", _) => {
            let names = [
                "input_tokens",
                "output_tokens",
                "cached_input_tokens",
                "cache_write_input_tokens",
            ];
            let tokens = overlapping_tokens(names.map(|name| count(&line["usage"][name])));
            vec![
                Event::Used(UsageSample::Conversation(tokens, None)),
                Event::Completed,
            ]
        }
        _ => Vec::new(),
    }
}

pub fn events_in_stderr(line: &str) -> Option<Vec<Event>> {
    let fields = line.split_once(CALLS_LOG)?.1;
    let names = ["input", "output", "cached", "cache_write"];
    let counts = names.map(|name| number_after(fields, &format!(" {name}_token_count=")));
    let is_a_call = fields.contains(" event.kind=response.completed ") && counts[0].is_some();
    let tokens = overlapping_tokens(counts.map(Option::unwrap_or_default));
    Some(Vec::from_iter(
        is_a_call.then_some(Event::Used(UsageSample::More(tokens, None))),
    ))
}

/// What the model wrote, without the shell that Codex puts around it.
fn script(command: String) -> String {
    match shlex::split(&command).as_deref() {
        Some([_, flag, script]) if flag == "-c" || flag == "-lc" => script.clone(),
        _ => command,
    }
}

/// Codex would sit out a rate limit in silence, without saying for how long, so we take that over.
fn notice(message: String) -> Event {
    match (cause(&message), number_after(&message, "Reconnecting... ")) {
        (Some(cause), attempt) if cause != Cause::Outage || attempt > Some(MAX_OWN_RETRIES) => {
            Event::gave_up(Some(cause), message)
        }
        (_, Some(_)) => Event::retry(&message),
        _ => Event::Notice(message),
    }
}

/// Codex gives its errors as prose only.
fn cause(message: &str) -> Option<Cause> {
    let message = message.to_lowercase();
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    match number_after(&message, "unexpected status ")
        .or_else(|| number_after(&message, "last status: "))
    {
        Some(status) => Cause::of_status(status),
        None if mentions(&["usage limit", "rate limit", "quota exceeded"]) => Some(Cause::Limit),
        None => mentions(&[
            "high demand",
            "at capacity",
            "connection failed",
            "stream disconnected",
        ])
        .then_some(Cause::Outage),
    }
}
