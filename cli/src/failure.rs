//! How an error reaches the user, or the SDK that runs this program. Every error exits with 1.

use std::io::{self, Write};

use serde_json::{Value, json};
use zeroshot_client as client;
use zeroshot_engine::document::Diagnostics;
use zeroshot_protocol::error::Code;

use crate::output::Closed;

/// An error of the CLI's own that has a stable code.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
pub struct Coded(pub &'static str, pub String);

/// A failure that the output has told of already.
#[derive(Debug, thiserror::Error)]
#[error("the run failed")]
pub struct Reported;

/// Returns the exit status.
pub fn report(error: &anyhow::Error) -> u8 {
    if error.is::<Closed>() {
        // The status of a program that a closed pipe has killed.
        return 141;
    }
    if error.is::<Reported>() && !is_json() {
        return 1;
    }
    let text = match error.downcast_ref::<clap::Error>() {
        _ if is_json() => as_json(error).to_string(),
        Some(usage) => usage.to_string().replacen("error: ", "zeroshot: ", 1),
        None => format!("zeroshot: {error:#}"),
    };
    let _ = writeln!(io::stderr(), "{}", text.trim_end());
    1
}

/// A program that asks for errors as JSON takes all of stderr for one.
pub fn warn(text: impl std::fmt::Display) {
    if !is_json() {
        crate::output::note(text);
    }
}

fn is_json() -> bool {
    std::env::var_os("ZEROSHOT_ERROR_FORMAT").is_some_and(|format| format == "json")
}

fn as_json(error: &anyhow::Error) -> Value {
    let (mut details, mut node) = (json!({}), None);
    let (kind, code) = match (error.downcast_ref(), error.downcast_ref()) {
        (Some(client::Error::Refused(refusal)), _) => {
            details = refusal.details.clone().into();
            (kind_of(refusal.code), refusal.code.name())
        }
        (Some(client::Error::Unreachable(_)), _) => ("target", "target.unreachable"),
        (Some(client::Error::Protocol(_)), _) => ("protocol", "protocol.invalid"),
        (_, Some(Diagnostics(faults))) => {
            details["faults"] = json!(faults);
            node = faults.first().and_then(|fault| fault.node.as_ref());
            let is_unreadable = faults.iter().all(|fault| fault.code.ends_with("syntax"));
            (
                "invalid_request",
                if is_unreadable {
                    Code::RequestInvalid
                } else {
                    Code::RunRejected
                }
                .name(),
            )
        }
        _ => match error.downcast_ref() {
            Some(Coded(code, _)) => ("target", *code),
            None => ("invalid_request", Code::RequestInvalid.name()),
        },
    };
    json!({
        "schema": "zeroshot.error/v1",
        "kind": kind,
        "code": code,
        "message": if error.is::<clap::Error>() { error.to_string() } else { format!("{error:#}") },
        "path": null,
        "node": node,
        "details": details,
    })
}

fn kind_of(code: Code) -> &'static str {
    match code {
        Code::NotFound => "run_not_found",
        Code::IdempotencyReuse | Code::RunConflict => "submission_conflict",
        _ => "target",
    }
}
