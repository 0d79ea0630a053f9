//! Tests how errors are classified, on output that no recording has.

use serde_json::{Value, json};
use zeroshot_sandbox::job::Exit;

use super::{describe, transcript_of};
use crate::Adapter;

#[test]
fn a_providers_wording_decides_where_its_status_misleads() {
    let too_long = "crash: the prompt alone is too long";
    for (status, message, expected) in [
        (
            400,
            "You have reached your specified API usage limits.",
            "Limit",
        ),
        (
            400,
            "Your API project has reached its spend limit.",
            "Limit",
        ),
        (
            400,
            "You hit your spend cap set in your workspace.",
            "Limit",
        ),
        (400, "Your workspace is out of credits.", "Limit"),
        (403, "Key limit exceeded", "Limit"),
        (429, "Request too large for tokens per minute", "Limit"),
        (400, "Input is too long for requested model.", too_long),
        (
            500,
            "the request exceeds the available context size",
            too_long,
        ),
        (400, "no such model", "crash"),
    ] {
        let claude = json!({"type": "result", "api_error_status": status, "result": message});
        let error = json!({"message": format!("unexpected status {status}: {message}")});
        let codex = json!({"type": "turn.failed", "error": error});
        let error = json!({"statusCode": status, "message": message});
        let copilot = json!({"type": "session.error", "data": error});
        let pi = pi_error(&format!("{status}: {message}"));
        for transcript in [
            transcript_of(Adapter::Claude, &[claude]),
            transcript_of(Adapter::Codex, &[codex]),
            transcript_of(Adapter::Copilot, &[copilot]),
            transcript_of(Adapter::Pi, &[pi, json!({"type": "agent_settled"})]),
        ] {
            let found = describe(&transcript, Exit::Status(1));
            assert!(found.starts_with(expected), "{message}: {found}");
        }
    }
}

fn pi_error(text: &str) -> Value {
    let message = json!({"role": "assistant", "stopReason": "error", "errorMessage": text});
    json!({"type": "message_end", "message": message})
}

#[test]
fn an_error_that_pi_retries_is_an_outage() {
    let ending = |lines: &[Value]| {
        let lines = [lines, &[json!({"type": "agent_settled"})]].concat();
        describe(&transcript_of(Adapter::Pi, &lines), Exit::SUCCESS)
    };
    for text in [
        "fetch failed",
        "terminated",
        "Provider returned error",
        "Internal server error",
    ] {
        assert_eq!(ending(&[pi_error(text)]), format!("Outage: {text}"));
    }
    let unknown = "other side closed";
    let gave_up = json!({"type": "auto_retry_end", "success": false, "finalError": unknown});
    assert_eq!(ending(&[pi_error(unknown)]), format!("crash: {unknown}"));
    assert_eq!(
        ending(&[pi_error(unknown), gave_up]),
        format!("Outage: {unknown}")
    );
}

#[test]
fn a_safety_refusal_is_not_an_outage() {
    let result = json!({
        "type": "result",
        "terminal_reason": "api_error",
        "stop_reason": "refusal",
        "result": "flagged",
    });
    let transcript = transcript_of(Adapter::Claude, &[result]);
    assert_eq!(describe(&transcript, Exit::Status(1)), "crash: flagged");
}
