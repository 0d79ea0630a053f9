//! The crate's tests, and the helper that they share.

mod gate;
mod sarif;
mod text;

use serde_json::json;
use zeroshot_sandbox::job::Exit;

use crate::{LinterOutput, findings};

fn parse(status: i64, stdout: impl ToString, stderr: &str) -> Result<Vec<String>, String> {
    let linter = serde_json::from_value(json!({"command": ["lint"]})).unwrap();
    let output = LinterOutput {
        exit: Exit::Status(status),
        stdout: stdout.to_string(),
        stderr: stderr.into(),
        directory: "/my work".into(),
    };
    let findings = findings::parse(&linter, output)?;
    Ok(findings.iter().map(ToString::to_string).collect())
}
