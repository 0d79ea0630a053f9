//! The adapters, against output recorded from the real CLIs.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;
use zeroshot_ledger::{Conversation, Outcome};
use zeroshot_protocol::ending::NodeError;
use zeroshot_protocol::graph::Type;
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::usage::Usage;

use super::*;
use zeroshot_sandbox::JobPaths;
use zeroshot_sandbox::job::Exit;
use zeroshot_sandbox::output::{OutputParser, Stream};

fn transcripts() -> PathBuf {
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

fn on_line(name: &str, earlier: Usage, price: Option<Price>) -> (Transcript<'static>, Vec<String>) {
    let id = name.contains("resume").then(String::new);
    let conversation = Conversation {
        id,
        usage: earlier,
        ..Conversation::default()
    };
    let (mut transcript, mut said) = (
        Transcript::new(adapter(name), &conversation, price),
        Vec::new(),
    );
    // Asked for a conversation that they do not know, the others print nothing to stdout.
    let is_silent = name.ends_with("resume-unknown") && !name.starts_with("claude");
    let file = (!is_silent).then(|| transcripts().join(format!("{name}.jsonl")));
    for line in file
        .map(|file| fs::read_to_string(file).unwrap())
        .unwrap_or_default()
        .lines()
    {
        transcript.on_line(Stream::Stdout, line.into(), &mut said);
    }
    (transcript, said.into_iter().map(|said| said.text).collect())
}

/// What the adapter makes of the ending, before the answer is unwrapped.
fn ending(name: &str) -> String {
    let (transcript, _) = on_line(name, Usage::default(), None);
    if let Some(provider_error) = transcript.provider_error() {
        return format!("{:?}: {}", provider_error.cause, provider_error.message);
    }
    // Otherwise with the exit status 0, which is what some failures give.
    let exit = Exit::Status(name.ends_with("resume-unknown").into());
    match transcript.outcome(exit, &Type::Null {}) {
        Outcome::Failed(failure) if failure.message.contains("member `response`") => {
            "answered".into()
        }
        Outcome::Failed(failure) => format!("{}: {}", failure.error.label(), failure.message),
        Outcome::ConversationLost => "forgotten".into(),
        _ => "answered".into(),
    }
}

fn usage(name: &str, earlier: Usage) -> Usage {
    on_line(name, earlier, None)
        .0
        .final_usage(&Outcome::Answered(Value::Null))
        .usage
}

#[test]
fn every_recorded_ending_is_told_apart() {
    // But for Claude Code, they pass any JSON through, and the engine holds it to the node's types.
    let cases = [
        (
            "claude codex copilot pi",
            "answered",
            "success resume cut 429-recovers",
        ),
        ("claude codex copilot pi", "Credentials", "401"),
        ("claude codex copilot pi", "Limit", "429"),
        ("claude codex copilot pi", "Outage", "500 529"),
        ("claude codex copilot pi", "crash", "overflow sigterm"),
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
        // It was recorded with endless retries, and stopped.
        ("codex", "crash", "refused"),
        ("copilot", "answered", "success-1.0.102"),
    ];
    let files = walkdir::WalkDir::new(transcripts())
        .min_depth(2)
        .into_iter()
        .map(|file| file.unwrap().into_path());
    // The end-to-end tests play those of the Agent Client Protocol.
    let mut left: BTreeSet<_> = files
        .filter(|file| !file.to_string_lossy().contains("/acp-"))
        .collect();
    for (harnesses, expected, names) in cases {
        for harness in harnesses.split(' ') {
            for name in names.split(' ').map(|name| format!("{harness}/{name}")) {
                let found = ending(&name);
                assert!(
                    found.starts_with(expected) && !found.ends_with(' '),
                    "{name}: {found}"
                );
                left.remove(&transcripts().join(name + ".jsonl"));
            }
        }
    }
    assert_eq!(left, BTreeSet::new());
}

#[test]
fn commands_text_and_retries_read_the_same_for_every_harness() {
    for harness in ["claude", "codex", "copilot", "pi"] {
        let (_, said) = on_line(&format!("{harness}/cut"), Usage::default(), None);
        assert!(
            said.iter()
                .any(|text| text.starts_with("The model call failed: ")),
            "{said:?}"
        );
        let command = said
            .iter()
            .position(|text| text == "$ echo hello > a.txt && cat a.txt");
        assert!(
            said[command.expect(harness) + 1].starts_with("hello"),
            "{said:?}"
        );
        let answers = said.iter().filter(|text| text.contains("wrote a.txt"));
        assert_eq!(
            answers.count(),
            usize::from(harness != "claude"),
            "{said:?}"
        );
    }
}

#[test]
fn text_that_comes_twice_is_logged_once_and_a_kill_undoes_an_answer() {
    let (transcript, said) = on_line("claude/partial-messages", Usage::default(), None);
    assert_eq!(
        said[..3],
        [
            "$ echo hello > a.txt",
            "(Bash completed with no output)",
            "The file is written."
        ]
    );
    assert_eq!(
        said.iter()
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
fn a_resumed_conversation_is_not_counted_twice_and_no_price_is_not_free() {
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
    // Recorded without the traces that count its tokens.
    let silent = usage("copilot/success", Usage::default());
    assert_eq!((silent.cost_usd, silent.complete), (None, false));
}

#[test]
fn the_operators_price_goes_before_the_clis() {
    let price = serde_json::from_value(json!({"input": 1, "output": 2.5})).unwrap();
    let (transcript, _) = on_line("claude/success", Usage::default(), price);
    assert_eq!(
        json!(transcript.final_usage(&Outcome::Cancelled).usage.cost_usd),
        0.0003
    );
}

#[test]
fn the_cost_of_a_stopped_claude_is_known_again_only_if_it_remembers_that_turn() {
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
    let [remembered, forgotten] = [200, 900].map(|input| usage("claude/resume", stopped(input)));
    assert_eq!(
        json!([remembered.cost_usd, remembered.complete]),
        json!([0.0018, true])
    );
    assert_eq!(
        (forgotten.cost_usd, forgotten.tokens.input_tokens),
        (None, 1000)
    );
}

#[test]
fn an_answer_ends_its_message() {
    let answer = r#"{"response": {"response": 1}}"#;
    for (before, after) in [
        ("", "\n"),
        ("Done. Not {this}:\n```json\n", "\n```\n"),
        (r#"{"response": 2} was wrong. "#, ""),
    ] {
        assert_eq!(
            answer::in_message(&format!("{before}{answer}{after}")),
            Ok(json!({"response": {"response": 1}}))
        );
    }
    assert!(
        answer::in_message(&format!("The file says {answer}, which I do not accept.")).is_err()
    );
}

#[test]
fn a_strict_schema_requires_every_field_and_its_nulls_are_taken_out_again() {
    let optional = json!({"kind": "record", "fields": {"note": {"type": {"kind": "string"}, "required": false}}});
    let declared: Type =
        serde_json::from_value(json!({"kind": "array", "items": optional})).unwrap();
    let required = |is_strict| {
        answer::schema(&declared, is_strict)["properties"]["response"]["items"]["required"].take()
    };
    assert_eq!(
        (required(true), required(false)),
        (json!(["note"]), json!([]))
    );
    let given = json!({"response": [{"note": null}, {"note": "x"}]});
    assert_eq!(
        answer::unwrap(given, &declared),
        Ok(json!([{}, {"note": "x"}]))
    );
}

#[test]
fn a_usage_limit_is_waited_out_until_its_stated_reset() {
    let (mut transcript, _) = on_line("claude/429-long", Usage::default(), None);
    let info = json!({"status": "rejected", "resetsAt": Timestamp::now().0 / 1000 + 7200});
    let event = json!({"type": "rate_limit_event", "rate_limit_info": info});
    transcript.on_line(Stream::Stdout, event.to_string(), &mut Vec::new());
    assert!(
        (7100..=7200).contains(
            &transcript
                .provider_error()
                .unwrap()
                .reset_in
                .unwrap()
                .as_secs()
        )
    );
}

/// The pairs and the providers' own addresses that no test can run.
#[test]
fn each_provider_is_named_as_its_harness_documents() {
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
    for (harness, provider, part) in cases {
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
        let launch = adapter(harness).launch(Request {
            choice: &choice,
            prompt: String::new(),
            answer: &Type::Null {},
            resume: Some("c"),
            trusts_workspace: false,
            is_limited: false,
            max_cost: None,
            environment: variables
                .map(|(name, value)| (name.to_string(), value.into()))
                .collect(),
            view: JobPaths {
                workspace: "/w".into(),
                home: "/h".into(),
                attachment: "/a".into(),
                is_root: false,
                uses_users_home: false,
            },
        });
        let shown = launch.command.join(" ") + &launch.attachment;
        let all: String = launch
            .environment
            .iter()
            .map(|(name, value)| format!("{name}={value} "))
            .collect();
        assert!(
            (all.clone() + &shown).contains(part),
            "{harness}/{provider}: {all}{shown}"
        );
        assert!(!shown.contains("the-key"), "{shown}");
    }
}
