//! The adapter for Codex.

mod errors;

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;
use zeroshot_protocol::json;
use zeroshot_protocol::plan::{Effort, Provider};
use zeroshot_protocol::usage::Tokens;
use zeroshot_sandbox::job::CommandSpec;

use crate::answer;
use crate::event::{Event, count, number_after, text};
use crate::mcp;
use crate::request::{Request, split_args};
use crate::reset_time::UtcOffset;
use crate::usage::{UsageSample, exclude_cached_from_input};

/// The log target that reports the tokens of each model call, on stderr. Stdout reports tokens only
/// when the turn ends.
const USAGE_LOG_TARGET: &str = "codex_otel.trace_safe";
const MAX_SKILL_NAMES: usize = 1000;
const MAX_SKILL_NAME_BYTES: usize = 64;
/// Begins the line of stderr that gives the offset of Codex's clock from UTC.
const UTC_OFFSET_PREFIX: &str = "zeroshot.utc_offset=";

pub fn command(mut request: Request) -> CommandSpec {
    // Codex gives the end of a usage limit in local time, and does not name the time zone.
    let script = format!(r#"date +{UTC_OFFSET_PREFIX}%z >&2 2>/dev/null; exec "$@""#);
    let mut args = vec!["/bin/sh".into(), "-c".into(), script, "sh".into()];
    args.extend(split_args(
        "codex exec --json --skip-git-repo-check --dangerously-bypass-approvals-and-sandbox
         --disable plugins --disable apps --disable unbounded_connection_retries",
    ));
    args.push(format!("--model={}", request.choice.model));
    let schema_file = request.paths.input_file.display();
    args.push(format!("--output-schema={schema_file}"));
    // A login shell would reset PATH, and lose the run's tools.
    let mut settings = split_args(
        "analytics.enabled=false check_for_update_on_startup=false allow_login_shell=false",
    );
    if let Some(effort) = request.choice.effort {
        let effort = toml_string(supported_effort(request.choice.model.as_str(), effort).name());
        settings.push(format!("model_reasoning_effort={effort}"));
    }
    if !request.trusts_workspace {
        args.extend(split_args(
            "--ignore-user-config --ignore-rules --disable hooks",
        ));
        settings.extend(split_args(
            "project_doc_max_bytes=0 skills.include_instructions=false",
        ));
        settings.push(disable_mentioned_skills(&mut request.prompt));
    }
    // Bedrock's endpoint has no server-side tools.
    if !request.has_web_tools || request.choice.provider == Provider::Bedrock {
        settings.push(r#"web_search="disabled""#.into());
    }
    settings.extend(mcp::codex_settings(&request));
    let node_filter = request.variable("RUST_LOG");
    if node_filter.is_none() {
        // The filter below is only for Codex, so the commands that it runs do not inherit it.
        settings.push(r#"shell_environment_policy.exclude=["RUST_LOG"]"#.into());
    }
    let filter = format!("{},{USAGE_LOG_TARGET}=info", node_filter.unwrap_or("error"));
    request.set_variable("RUST_LOG", filter);
    request.set_state_directory("CODEX_HOME", "");
    settings.extend(configure_provider(&mut request));
    for setting in settings {
        args.extend(["--config".into(), setting]);
    }
    if let Some(id) = request.conversation_id {
        // Codex would return to the directory in which the conversation began.
        args.push(format!("--cd={}", request.paths.workspace.display()));
        args.extend(["resume".into(), id.into()]);
    }
    args.push("-".into());
    let schema = answer::schema(request.answer_type, request.side_answer, true).to_string();
    request.into_command(args, schema)
}

/// Lowers `max` for the models up to GPT-5.5, which lack it. Codex would send it unchanged.
fn supported_effort(model: &str, effort: Effort) -> Effort {
    static WITHOUT_MAX: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"gpt-5(\.[0-5])?($|-)").expect("the pattern is valid"));
    if effort == Effort::Max && WITHOUT_MAX.is_match(model) {
        Effort::Xhigh
    } else {
        effort
    }
}

/// Sets the provider's variables, and returns the settings that select the provider.
fn configure_provider(request: &mut Request) -> Vec<String> {
    let provider = request.choice.provider;
    let uses_login = provider == Provider::Openai && request.uses_user_login();
    if provider == Provider::Openai && request.base_url().is_none() {
        // With the built-in provider, `codex exec` reads its key from this variable only.
        if !uses_login {
            request.set_variable("CODEX_API_KEY", request.api_key());
        }
        return Vec::new();
    }
    // The built-in provider begins with a WebSocket, which other endpoints seldom offer. Its name
    // is reserved.
    let name = match provider {
        Provider::Openai => "openai-endpoint",
        _ => provider.name(),
    };
    let url = toml_string(&request.openai_url());
    let authentication = if uses_login {
        "requires_openai_auth=true".into()
    } else {
        format!(r#"env_key="{}""#, request.api_key_variable())
    };
    let table =
        format!(r#"{{name="{name}",base_url={url},{authentication},wire_api="responses"}}"#);
    vec![
        format!(r#"model_provider="{name}""#),
        format!("model_providers.{name}={table}"),
    ]
}

/// Breaks the prompt's skill links, and returns a setting that disables the skills that it names.
///
/// Whatever its other settings are, Codex loads a skill from the workspace if the prompt mentions
/// it as `$name` or as `[$label](path)`.
fn disable_mentioned_skills(prompt: &mut String) -> String {
    static LINK: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\[(\$[0-9A-Za-z_:-]+\]\s*\()").expect("the pattern is valid")
    });
    static MENTION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$([0-9A-Za-z_:-]+)").expect("the pattern is valid"));
    *prompt = LINK.replace_all(prompt, "[ $1").into_owned();
    let mut names = BTreeSet::new();
    let rewritten = MENTION.replace_all(prompt, |mention: &Captures| {
        let name = &mention[1];
        if name.len() <= MAX_SKILL_NAME_BYTES && names.len() < MAX_SKILL_NAMES {
            names.insert(name.to_owned());
        }
        // An argument's length is limited, so a mention that does not fit is broken instead.
        if names.contains(name) {
            mention[0].to_owned()
        } else {
            format!("$ {name}")
        }
    });
    *prompt = rewritten.into_owned();
    let entries: Vec<_> = names
        .into_iter()
        .map(|name| format!(r#"{{name="{name}",enabled=false}}"#))
        .collect();
    format!("skills.config=[{}]", entries.join(","))
}

/// Quotes text for TOML, in which all of JSON's escapes are valid.
fn toml_string(text: &str) -> String {
    json::to_string(&text)
}

pub fn parse_stdout(line: &Value) -> Vec<Event> {
    let item = &line["item"];
    let line_type = line["type"].as_str().unwrap_or_default();
    let item_type = item["type"].as_str().unwrap_or_default();
    match (line_type, item_type) {
        ("thread.started", _) => vec![Event::Started(text(&line["thread_id"]))],
        ("item.started", "command_execution") => {
            let command = strip_shell_wrapper(text(&item["command"]));
            vec![Event::shell_command(&command)]
        }
        ("item.completed", "command_execution") => {
            vec![Event::ToolResult(text(&item["aggregated_output"]))]
        }
        ("item.started", "mcp_tool_call") => {
            let tool = text(&item["tool"]);
            vec![Event::tool_call_from_input(&tool, &item["arguments"])]
        }
        ("item.completed", "mcp_tool_call") => {
            vec![Event::ToolResult(text(&item["result"]["content"]))]
        }
        ("item.started", "collab_tool_call") => {
            let tool = text(&item["tool"]);
            vec![Event::tool_call(&tool, &text(&item["prompt"]))]
        }
        ("item.completed", "web_search") => vec![Event::tool_call("Search", &text(&item["query"]))],
        ("item.completed", "file_change") => {
            let changes = item["changes"].as_array().into_iter().flatten();
            changes
                .map(|change| Event::tool_call("Edit", &text(&change["path"])))
                .collect()
        }
        ("item.completed", "agent_message") => {
            let message = text(&item["text"]);
            vec![
                Event::Answered(answer::extract(&message)),
                Event::TextEnded(message),
            ]
        }
        // These errors may be only warnings. A real failure is reported as `turn.failed`.
        ("item.completed", "error") => {
            let message = text(&item["message"]);
            let mut events = Vec::from_iter(parse_reroute(&message));
            events.push(Event::Notice(message));
            events
        }
        ("error", _) => errors::parse_error(text(&line["message"])),
        ("turn.failed", _) => errors::parse_failure(text(&line["error"]["message"])),
        ("turn.completed", _) => {
            let usage = &line["usage"];
            let tokens = exclude_cached_from_input(Tokens {
                input_tokens: count(&usage["input_tokens"]),
                output_tokens: count(&usage["output_tokens"]),
                cache_read_input_tokens: count(&usage["cached_input_tokens"]),
                cache_creation_input_tokens: count(&usage["cache_write_input_tokens"]),
            });
            vec![
                Event::Usage(UsageSample::ConversationTotal(tokens, None)),
                Event::Completed,
            ]
        }
        _ => Vec::new(),
    }
}

/// Finds the model in the warning `model rerouted: ASKED -> ANSWERING (REASON)`.
fn parse_reroute(message: &str) -> Option<Event> {
    let (_, rest) = message
        .strip_prefix("model rerouted: ")?
        .split_once(" -> ")?;
    Some(Event::Model(rest.split_whitespace().next()?.into()))
}

/// Parses a line of the usage log, the offset of the clock, or the failure of an MCP server. Returns
/// `None` for any other line.
pub fn parse_stderr(line: &str) -> Option<Vec<Event>> {
    if let Some(offset) = line.strip_prefix(UTC_OFFSET_PREFIX) {
        return Some(Vec::from_iter(
            UtcOffset::parse(offset).map(Event::UtcOffset),
        ));
    }
    if let Some(failure) = mcp::parse_codex_failure(line) {
        return Some(vec![failure]);
    }
    let (_, fields) = line.split_once(USAGE_LOG_TARGET)?;
    let token_count = |kind: &str| number_after(fields, &format!(" {kind}_token_count="));
    let is_completed_call = fields.contains(" event.kind=response.completed ");
    let Some(input_tokens) = token_count("input").filter(|_| is_completed_call) else {
        return Some(Vec::new());
    };
    let tokens = exclude_cached_from_input(Tokens {
        input_tokens,
        output_tokens: token_count("output").unwrap_or_default(),
        cache_read_input_tokens: token_count("cached").unwrap_or_default(),
        cache_creation_input_tokens: token_count("cache_write").unwrap_or_default(),
    });
    Some(vec![Event::Usage(UsageSample::Delta(tokens, None))])
}

/// Returns the script that the model wrote, without the `sh -c` that Codex puts around it.
fn strip_shell_wrapper(command: String) -> String {
    match shlex::split(&command).as_deref() {
        Some([_, flag, script]) if flag == "-c" || flag == "-lc" => script.clone(),
        _ => command,
    }
}
