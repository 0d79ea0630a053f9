//! Reports an error to the user, or as JSON to the SDK that runs this program.

use std::io::{self, Write};

use serde_json::{Value, json};
use zeroshot_client as client;
use zeroshot_engine::document::Diagnostics;
use zeroshot_protocol::error::Code;

use crate::output::{self, OutputClosed};

const EXIT_FAILURE: u8 = 1;
/// The exit status of a program that was killed by writing to a closed pipe.
const EXIT_BROKEN_PIPE: u8 = 141;

/// An error of the CLI itself that has a stable code, such as `gate.rejected`.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct CodedError {
    code: &'static str,
    message: String,
}

impl CodedError {
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
        }
    }
}

/// The failure of a run that the live view has already described. It only sets the exit status.
#[derive(Debug, thiserror::Error)]
#[error("the run failed")]
pub struct AlreadyReported;

/// Prints the error to stderr, and returns the exit status for it.
pub fn report(error: &anyhow::Error) -> u8 {
    if error.is::<OutputClosed>() {
        return EXIT_BROKEN_PIPE;
    }
    let text = if output::errors_are_json() {
        to_json(error).to_string()
    } else if error.is::<AlreadyReported>() {
        return EXIT_FAILURE;
    } else if let Some(usage) = error.downcast_ref::<clap::Error>() {
        usage.to_string().replacen("error: ", "zeroshot: ", 1)
    } else {
        format!("zeroshot: {error:#}")
    };
    let _ = writeln!(io::stderr(), "{}", text.trim_end());
    EXIT_FAILURE
}

/// Converts the error to the format `zeroshot.error/v1`. The SDK picks its exception by `kind`.
fn to_json(error: &anyhow::Error) -> Value {
    let mut details = json!({});
    let mut node = None;
    let (kind, code) = if let Some(error) = error.downcast_ref::<client::Error>() {
        if let client::Error::Refused(refusal) = error {
            details = refusal.details.clone().into();
        }
        kind_and_code(error)
    } else if let Some(Diagnostics(faults)) = error.downcast_ref() {
        details["faults"] = json!(faults);
        node = faults.first().and_then(|fault| fault.node.as_ref());
        let code = if faults.iter().all(|fault| fault.code.ends_with("syntax")) {
            Code::RequestInvalid
        } else {
            Code::RunRejected
        };
        ("invalid_request", code.name())
    } else if let Some(error) = error.downcast_ref::<CodedError>() {
        ("target", error.code)
    } else {
        ("invalid_request", Code::RequestInvalid.name())
    };
    // The message of a usage error already includes its cause.
    let message = if error.is::<clap::Error>() {
        error.to_string()
    } else {
        format!("{error:#}")
    };
    json!({
        "schema": "zeroshot.error/v1",
        "kind": kind,
        "code": code,
        "message": message,
        "path": null,
        "node": node,
        "details": details,
    })
}

fn kind_and_code(error: &client::Error) -> (&'static str, &'static str) {
    match error {
        client::Error::Refused(refusal) => {
            let kind = match refusal.code {
                Code::NotFound => "run_not_found",
                Code::IdempotencyReuse | Code::RunConflict => "submission_conflict",
                _ => "target",
            };
            (kind, refusal.code.name())
        }
        client::Error::Unreachable(_) | client::Error::Certificate { .. } => {
            ("target", "target.unreachable")
        }
        client::Error::Protocol(_) => ("protocol", "protocol.invalid"),
    }
}

#[cfg(test)]
mod tests {
    use zeroshot_protocol::error::Error;

    use super::*;

    #[test]
    fn a_refusal_keeps_its_code_and_details_under_added_context() {
        let refusal = Error::new(Code::IdempotencyReuse, "taken").with("existingRunId", "first");
        let error = anyhow::Error::from(client::Error::from(refusal)).context("cannot submit");
        let json = to_json(&error);
        assert_eq!(json["kind"], "submission_conflict");
        assert_eq!(json["code"], "IDEMPOTENCY_REUSE");
        assert_eq!(json["details"], json!({"existingRunId": "first"}));
    }

    #[test]
    fn an_error_of_the_cli_is_an_invalid_request_unless_it_has_a_code() {
        let coded = CodedError::new("gate.rejected", "the change is rejected");
        assert_eq!(to_json(&coded.into())["code"], "gate.rejected");
        assert_eq!(
            to_json(&anyhow::anyhow!("no file"))["code"],
            "request.invalid"
        );
    }
}
