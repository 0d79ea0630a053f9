//! The adapters, against output recorded from the real CLIs.

use std::fs;
use std::path::Path;

use serde_json::json;
use zeroshot_protocol::ledger::{Conversation, NodeError, Outcome, Report};

use super::*;
use crate::job::{Exit, Listener, Stream};

fn hear(adapter: Adapter, name: &str, earlier: Tokens) -> (Transcript, Vec<String>) {
    let file =
        Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../tests/transcripts/{name}.jsonl"));
    let id = name.contains("resume").then(String::new);
    let conversation = Conversation { opened_by: Default::default(), id, tokens: earlier };
    let (mut transcript, mut said) = (Transcript::new(adapter, &conversation), Vec::new());
    for line in fs::read_to_string(file).unwrap().lines() {
        transcript.hear(Stream::Stdout, line.into(), &mut said);
    }
    (transcript, said.into_iter().map(|said| said.text).filter(|text| !text.is_empty()).collect())
}

/// What the adapter makes of the ending, before the answer is unwrapped.
fn ending(adapter: Adapter, name: &str) -> String {
    let (transcript, _) = hear(adapter, name, Tokens::default());
    if let Some(setback) = transcript.setback() {
        return format!("{:?}: {}", setback.cause, setback.message);
    }
    // Even with the exit status 0, which is what some failures give.
    match transcript.outcome(Exit::SUCCESS, &Type::Null {}) {
        Outcome::Failed(failure) if failure.message.contains("member `response`") => {
            "answered".into()
        }
        Outcome::Failed(failure) => format!("{}: {}", failure.error.label(), failure.message),
        _ => "answered".into(),
    }
}

#[test]
fn every_recorded_ending_is_told_apart() {
    let claude = [
        ("answered", "success resume cut 429-recovers partial-messages permission-denied"),
        ("Credentials", "401"),
        ("Limit", "429 429-long"),
        ("Outage", "500 529 refused"),
        ("crash", "budget overflow resume-unknown sigterm"),
        ("malformed", "prose schema-violation"),
    ];
    // Codex passes any JSON through, and the engine holds it to the node's types.
    let codex = [
        ("answered", "success success-code-mode success-unknown-model resume cut 429-recovers"),
        ("answered", "schema-violation missing-code-mode-host"),
        ("Credentials", "401"),
        ("Limit", "429"),
        ("Outage", "500 529"),
        ("crash", "overflow refused sigterm"),
        ("malformed", "prose"),
    ];
    for (harness, adapter, cases) in
        [("claude", claude::ADAPTER, &claude[..]), ("codex", codex::ADAPTER, &codex)]
    {
        for (expected, names) in cases {
            for name in names.split(' ') {
                let found = ending(adapter, &format!("{harness}/{name}"));
                assert!(
                    found.starts_with(expected) && !found.ends_with(' '),
                    "{harness}/{name}: {found}"
                );
            }
        }
    }
}

#[test]
fn text_and_tools_are_logged_once() {
    let (transcript, said) = hear(claude::ADAPTER, "claude/partial-messages", Tokens::default());
    assert_eq!(
        said[..3],
        ["Bash: echo hello > a.txt", "(Bash completed with no output)", "The file is written."]
    );
    assert_eq!(said.iter().filter(|text| text.contains("is written")).count(), 1);
    assert_eq!(transcript.outcome(Exit::SUCCESS, &Type::Null {}), Outcome::Answered(Value::Null));
    let killed = transcript.outcome(Exit::Status(137), &Type::Null {});
    assert!(matches!(killed, Outcome::Failed(failure) if failure.error == NodeError::Crash));
}

#[test]
fn a_resumed_codex_conversation_is_not_counted_twice() {
    let report = |name, earlier| -> Report {
        hear(codex::ADAPTER, name, earlier).0.into_report(Outcome::Cancelled)
    };
    let first = report("codex/success", Tokens::default()).tokens.unwrap();
    let second = report("codex/resume", first).tokens.unwrap();
    assert_eq!((first.input_tokens, second.input_tokens, second.output_tokens), (200, 100, 20));
}

#[test]
fn a_strict_schema_requires_every_field_and_its_nulls_are_taken_out_again() {
    let optional = json!({"kind": "record", "fields": {"note": {"type": {"kind": "string"}, "required": false}}});
    let answer: Type = serde_json::from_value(json!({"kind": "array", "items": optional})).unwrap();
    let required = |is_strict| {
        schema::of_answer(&answer, is_strict)["properties"]["response"]["items"]["required"].take()
    };
    assert_eq!((required(true), required(false)), (json!(["note"]), json!([])));
    let given = json!({"response": [{"note": null}, {"note": "x"}]});
    assert_eq!(schema::unwrap(given, &answer, true), Ok(json!([{}, {"note": "x"}])));
}

#[test]
fn a_conversation_that_the_cli_does_not_know_is_forgotten_and_no_crash() {
    let (transcript, _) = hear(claude::ADAPTER, "claude/resume-unknown", Tokens::default());
    assert_eq!(transcript.outcome(Exit::Status(1), &Type::Null {}), Outcome::Forgotten);
}

#[test]
fn a_usage_limit_is_waited_out_until_its_stated_reset() {
    let (mut transcript, _) = hear(claude::ADAPTER, "claude/429-long", Tokens::default());
    let info = json!({"status": "rejected", "resetsAt": Timestamp::now().0 / 1000 + 7200});
    let event = json!({"type": "rate_limit_event", "rate_limit_info": info});
    transcript.hear(Stream::Stdout, event.to_string(), &mut Vec::new());
    assert!((7100..=7200).contains(&transcript.setback().unwrap().reset_in.unwrap().as_secs()));
}
