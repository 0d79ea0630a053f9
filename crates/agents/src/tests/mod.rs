//! Tests the adapters against output that was recorded from the real CLIs.

mod errors;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use zeroshot_ledger::{Conversation, Outcome};
use zeroshot_protocol::ending::NodeError;
use zeroshot_protocol::graph::Type;
use zeroshot_protocol::plan::Choice;
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::usage::Usage;
use zeroshot_sandbox::JobPaths;
use zeroshot_sandbox::job::Exit;
use zeroshot_sandbox::output::{OutputParser, Stream};

use crate::{Adapter, Price, Request, SideAnswer, Transcript, answer};

fn recordings_directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/transcripts")
}

fn adapter(name: &str) -> Adapter<'static> {
    match name.split('/').next().unwrap() {
        "claude" => Adapter::Claude,
        "codex" => Adapter::Codex,
        "copilot" => Adapter::Copilot,
        _ => Adapter::Pi,
    }
}

/// Feeds a recording, such as `claude/success`, to a transcript. Returns that and the logged lines.
fn replay(name: &str, earlier: Usage, price: Option<Price>) -> (Transcript<'static>, Vec<String>) {
    let id = name.contains("resume").then(String::new);
    let conversation = Conversation {
        id,
        usage: earlier,
        ..Conversation::default()
    };
    let mut transcript = Transcript::new(adapter(name), &conversation, price);
    let mut log = Vec::new();
    // Only Claude Code prints to stdout when it is asked to resume an unknown conversation.
    let is_silent = name.ends_with("resume-unknown") && !name.starts_with("claude");
    if !is_silent {
        let recording =
            fs::read_to_string(recordings_directory().join(format!("{name}.jsonl"))).unwrap();
        for line in recording.lines() {
            transcript.on_line(Stream::Stdout, line.into(), &mut log);
        }
    }
    (transcript, log.into_iter().map(|line| line.text).collect())
}

/// Describes how a recording ends. An answer counts even without the `response` wrapper.
fn describe_ending(name: &str) -> String {
    let (transcript, _) = replay(name, Usage::default(), None);
    // All other recordings get the exit status 0, because some real failures exit with it.
    describe(
        &transcript,
        Exit::Status(name.ends_with("resume-unknown").into()),
    )
}

fn transcript_of(adapter: Adapter<'static>, lines: &[Value]) -> Transcript<'static> {
    let mut transcript = Transcript::new(adapter, &Conversation::default(), None);
    for line in lines {
        transcript.on_line(Stream::Stdout, line.to_string(), &mut Vec::new());
    }
    transcript
}

fn describe(transcript: &Transcript, exit: Exit) -> String {
    if let Some(provider_error) = transcript.provider_error() {
        return format!("{:?}: {}", provider_error.cause, provider_error.message);
    }
    match transcript.outcome(exit, &Type::Null {}) {
        Outcome::Failed(failure) if failure.message.contains("member `response`") => {
            "answered".into()
        }
        Outcome::Failed(failure) => format!("{}: {}", failure.error.label(), failure.message),
        Outcome::ConversationLost => "forgotten".into(),
        Outcome::ContextOverflowed => "overflowed".into(),
        _ => "answered".into(),
    }
}

fn usage(name: &str, earlier: Usage) -> Usage {
    replay(name, earlier, None)
        .0
        .final_usage(&Outcome::Answered(Value::Null))
        .usage
}

#[test]
fn every_recording_ends_with_the_expected_outcome() {
    // Only Claude Code enforces the schema. For the others, the engine checks the answer's type.
    let cases = [
        (
            "claude codex copilot pi",
            "answered",
            "success resume cut 429-recovers",
        ),
        ("claude codex copilot pi", "Credentials", "401"),
        ("claude codex copilot pi", "Limit", "429"),
        ("claude codex copilot pi", "Outage", "500 529"),
        ("claude codex copilot pi", "crash", "sigterm"),
        ("claude codex copilot pi", "overflowed", "overflow"),
        ("claude codex copilot pi", "malformed", "prose"),
        ("claude copilot pi", "Outage", "refused"),
        ("claude codex copilot pi", "forgotten", "resume-unknown"),
        ("codex copilot pi", "answered", "schema-violation"),
        ("claude", "answered", "partial-messages permission-denied"),
        ("claude", "Limit", "429-long"),
        ("claude", "crash", "budget"),
        ("claude", "malformed", "schema-violation"),
        (
            "codex",
            "answered",
            "success-code-mode success-unknown-model missing-code-mode-host",
        ),
        // Codex was retrying without end when this recording was stopped.
        ("codex", "crash", "refused"),
        ("copilot", "answered", "success-1.0.102"),
    ];
    let files = walkdir::WalkDir::new(recordings_directory())
        .min_depth(2)
        .into_iter()
        .map(|file| file.unwrap().into_path());
    // The end-to-end tests cover the recordings of the Agent Client Protocol.
    let mut untested: BTreeSet<_> = files
        .filter(|file| !file.to_string_lossy().contains("/acp-"))
        .collect();
    for (harnesses, expected, names) in cases {
        for harness in harnesses.split(' ') {
            for name in names.split(' ').map(|name| format!("{harness}/{name}")) {
                let found = describe_ending(&name);
                assert!(
                    found.starts_with(expected) && !found.ends_with(' '),
                    "{name}: {found}"
                );
                untested.remove(&recordings_directory().join(name + ".jsonl"));
            }
        }
    }
    assert_eq!(untested, BTreeSet::new());
}

#[test]
fn the_model_is_that_of_the_main_agents_last_message() {
    let message = |model: &str, parent: Value| {
        let message = json!({"model": model});
        json!({"type": "assistant", "message": message, "parent_tool_use_id": parent})
    };
    let lines = [
        json!({"type": "system", "subtype": "init", "model": "asked"}),
        message("answering", Value::Null),
        message("subagent", json!("toolu_1")),
        message("<synthetic>", Value::Null),
    ];
    let model = |transcript: Transcript| transcript.model().unwrap().to_string();
    assert_eq!(model(transcript_of(Adapter::Claude, &lines)), "answering");
    assert_eq!(model(replay("pi/success", Usage::default(), None).0), "m1");
}

#[test]
fn commands_text_and_retries_are_logged_alike_for_every_harness() {
    for harness in ["claude", "codex", "copilot", "pi"] {
        let (_, log) = replay(&format!("{harness}/cut"), Usage::default(), None);
        assert!(
            log.iter()
                .any(|text| text.starts_with("The model call failed: ")),
            "{log:?}"
        );
        let command = log
            .iter()
            .position(|text| text == "$ echo hello > a.txt && cat a.txt");
        assert!(
            log[command.expect(harness) + 1].starts_with("hello"),
            "{log:?}"
        );
        let answers = log.iter().filter(|text| text.contains("wrote a.txt"));
        assert_eq!(answers.count(), usize::from(harness != "claude"), "{log:?}");
    }
}

#[test]
fn streamed_text_is_logged_once_and_a_killed_agent_has_no_answer() {
    let (transcript, log) = replay("claude/partial-messages", Usage::default(), None);
    assert_eq!(
        log[..3],
        [
            "$ echo hello > a.txt",
            "(Bash completed with no output)",
            "The file is written."
        ]
    );
    assert_eq!(
        log.iter()
            .filter(|text| text.contains("is written"))
            .count(),
        1
    );
    assert_eq!(
        transcript.outcome(Exit::SUCCESS, &Type::Null {}),
        Outcome::Answered(Value::Null)
    );
    let killed = transcript.outcome(Exit::Status(137), &Type::Null {});
    assert!(matches!(killed, Outcome::Failed(failure) if failure.error == NodeError::Crash));
}

#[test]
fn a_resumed_conversation_is_counted_once_and_an_unknown_cost_is_not_zero() {
    for (harness, cost) in [
        ("claude", json!(0.0018)),
        ("codex", json!(null)),
        ("pi", json!(null)),
    ] {
        let both = usage(
            &format!("{harness}/resume"),
            usage(&format!("{harness}/success"), Usage::default()),
        );
        let found = json!([
            both.tokens.input_tokens,
            both.tokens.output_tokens,
            both.cost_usd,
            both.complete
        ]);
        assert_eq!(found, json!([300, 60, cost, true]), "{harness}");
    }
    // This recording lacks the traces in which Copilot reports tokens.
    let silent = usage("copilot/success", Usage::default());
    assert_eq!((silent.cost_usd, silent.complete), (None, false));
}

#[test]
fn the_operators_price_overrides_the_reported_cost() {
    let price = serde_json::from_value(json!({"input": 1, "output": 2.5})).unwrap();
    let (transcript, _) = replay("claude/success", Usage::default(), price);
    assert_eq!(
        json!(transcript.final_usage(&Outcome::Cancelled).usage.cost_usd),
        0.0003
    );
}

#[test]
fn claudes_own_cost_is_used_after_a_stop_only_if_its_total_covers_the_stopped_turn() {
    let stopped = |input_tokens| {
        let tokens = zeroshot_protocol::usage::Tokens {
            input_tokens,
            output_tokens: 40,
            ..Default::default()
        };
        Usage {
            tokens,
            cost_usd: None,
            complete: false,
        }
    };
    let remembered = usage("claude/resume", stopped(200));
    let forgotten = usage("claude/resume", stopped(900));
    assert_eq!(
        json!([remembered.cost_usd, remembered.complete]),
        json!([0.0018, true])
    );
    assert_eq!(
        json!([
            forgotten.cost_usd,
            forgotten.complete,
            forgotten.tokens.input_tokens
        ]),
        json!([0.0039, false, 1000]),
        "the list price replaces a total that is too low"
    );
}

#[test]
fn only_json_at_the_end_of_a_message_is_an_answer() {
    let answer = r#"{"response": {"response": 1}}"#;
    for (before, after) in [
        ("", "\n"),
        ("Done. Not {this}:\n```json\n", "\n```\n"),
        (r#"{"response": 2} was wrong. "#, ""),
    ] {
        assert_eq!(
            answer::extract(&format!("{before}{answer}{after}")),
            Ok(json!({"response": {"response": 1}}))
        );
    }
    assert!(answer::extract(&format!("The file says {answer}, which I do not accept.")).is_err());
}

#[test]
fn a_strict_schema_requires_every_field_and_null_optionals_are_dropped() {
    let note = json!({"type": {"kind": "string"}, "required": false});
    let optional = json!({"kind": "record", "fields": {"note": note}});
    let answer_type: Type =
        serde_json::from_value(json!({"kind": "array", "items": optional})).unwrap();
    let required = |is_strict| {
        answer::schema(&answer_type, SideAnswer::None, is_strict)["properties"]["response"]["items"]
            ["required"]
            .take()
    };
    assert_eq!(required(true), json!(["note"]));
    assert_eq!(required(false), json!([]));
    let given = json!({"response": [{"note": null}, {"note": "x"}]});
    assert_eq!(
        answer::unwrap(given, &answer_type),
        Ok(json!([{}, {"note": "x"}]))
    );
}

#[test]
fn a_usage_limit_delays_the_retry_until_its_reset_time() {
    let (mut transcript, _) = replay("claude/429-long", Usage::default(), None);
    let info = json!({"status": "rejected", "resetsAt": Timestamp::now().0 / 1000 + 7200});
    let event = json!({"type": "rate_limit_event", "rate_limit_info": info});
    transcript.on_line(Stream::Stdout, event.to_string(), &mut Vec::new());
    let reset_in = transcript.provider_error().unwrap().reset_in.unwrap();
    assert!((7100..=7200).contains(&reset_in.as_secs()));
}

/// Covers the harness and provider pairs, and the default URLs, that no end-to-end test can run.
#[test]
fn each_provider_is_configured_as_its_harness_documents() {
    let cases = [
        (
            "claude",
            "openrouter",
            "ANTHROPIC_BASE_URL=https://openrouter.ai/api ",
        ),
        (
            "claude",
            "bedrock",
            "AWS_EC2_METADATA_DISABLED=true AWS_REGION=eu-west-1 ",
        ),
        (
            "codex",
            "openrouter",
            r#"base_url="https://openrouter.ai/api/v1""#,
        ),
        (
            "codex",
            "bedrock",
            r#"base_url="https://bedrock-runtime.eu-west-1.amazonaws.com/openai/v1""#,
        ),
        (
            "copilot",
            "github",
            "COPILOT_GITHUB_TOKEN=the-key COPILOT_HOME=/h/.copilot COPILOT_OTEL",
        ),
        (
            "copilot",
            "anthropic",
            "COPILOT_PROVIDER_BASE_URL=https://api.anthropic.com ",
        ),
        (
            "copilot",
            "openai",
            "COPILOT_PROVIDER_BASE_URL=https://api.openai.com/v1 ",
        ),
        (
            "pi",
            "anthropic",
            "--provider anthropic --model m --thinking high --session c --no-approve",
        ),
        ("pi", "openai", r#"{"providers":{}}"#),
        ("pi", "openrouter", "--provider openrouter "),
        ("pi", "bedrock", "--provider amazon-bedrock "),
        (
            "pi",
            "foundry",
            "AZURE_OPENAI_API_KEY=the-key AZURE_OPENAI_BASE_URL=https://own.example/openai/v1 ",
        ),
        (
            "pi",
            "gateway",
            r#""apiKey":"$GATEWAY_API_KEY","baseUrl":"https://own.example/v1""#,
        ),
    ];
    for (harness, provider, expected) in cases {
        let choice =
            json!({"harness": harness, "provider": provider, "model": "m", "effort": "high"});
        let choice: Choice = serde_json::from_value(choice).unwrap();
        let values = [
            "the-key",
            if provider == "bedrock" {
                "eu-west-1"
            } else {
                "https://own.example/"
            },
        ];
        let variables = choice.provider.variables().iter().zip(values);
        let spec = adapter(harness).command(Request {
            side_answer: SideAnswer::None,
            cache_variables: &Default::default(),
            choice: &choice,
            prompt: String::new(),
            answer_type: &Type::Null {},
            conversation_id: Some("c"),
            trusts_workspace: false,
            mcp: &Default::default(),
            has_usage_limit: false,
            max_cost: None,
            has_web_tools: true,
            environment: variables
                .map(|(name, value)| (name.to_string(), value.into()))
                .collect(),
            paths: JobPaths {
                workspace: "/w".into(),
                home: "/h".into(),
                input_file: "/a".into(),
                attachments: None,
                is_root: false,
                uses_users_home: false,
            },
        });
        let command_line = spec.command.join(" ") + &spec.input_file;
        let environment: String = spec
            .environment
            .iter()
            .map(|(name, value)| format!("{name}={value} "))
            .collect();
        assert!(
            (environment.clone() + &command_line).contains(expected),
            "{harness}/{provider}: {environment}{command_line}"
        );
        assert!(!command_line.contains("the-key"), "{command_line}");
    }
}
