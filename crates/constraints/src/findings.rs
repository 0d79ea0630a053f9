//! Parses a linter's findings from SARIF or from plain text.
//!
//! Output that may be incomplete counts as a crash, because the missing part could hold new
//! findings.

use std::fmt;
use std::path::Path;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::Serialize;
use serde_json::Value;
use url::Url;
use zeroshot_protocol::constraints::Linter;
use zeroshot_sandbox::job::Exit;

use crate::linter::{LinterOutput, MAX_OUTPUT_BYTES};

/// How much of the end of each stream is quoted after a crash.
const MAX_TAIL_BYTES: usize = 4 << 10;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Finding {
    pub path: String,
    /// The line, counted from 1, or 0 if the linter gave none.
    pub line: usize,
    /// The column, counted from 1, or 0 if the linter gave none.
    pub column: usize,
    pub message: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.path)?;
        if self.line > 0 {
            write!(formatter, ":{}", self.line)?;
            if self.column > 0 {
                write!(formatter, ":{}", self.column)?;
            }
        }
        write!(formatter, ": {}", self.message)
    }
}

/// Returns the findings in a linter's output. The error describes a crash, and completes a sentence
/// that begins with "The linter".
pub fn parse(linter: &Linter, mut output: LinterOutput) -> Result<Vec<Finding>, String> {
    if output.stdout.len().max(output.stderr.len()) > MAX_OUTPUT_BYTES {
        return Err("printed more than 64 MiB; have it check less.".into());
    }
    output.stdout = anstream::adapter::strip_str(&output.stdout).to_string();
    output.stderr = anstream::adapter::strip_str(&output.stderr).to_string();
    let parsed = parse_streams(&output).and_then(|findings| {
        check_for_crash(linter, &output, &findings)?;
        Ok(findings)
    });
    parsed.map_err(|problem| {
        let stdout = quote_tail("stdout", &output.stdout);
        let stderr = quote_tail("stderr", &output.stderr);
        format!("{problem}.{stdout}{stderr}")
    })
}

fn parse_streams(output: &LinterOutput) -> Result<Vec<Finding>, String> {
    if let Some(json) = find_json(&output.stdout) {
        return parse_sarif(json, &output.directory);
    }
    let prefix = format!("{}/", output.directory.display());
    let mut findings = parse_text(&output.stdout.replace(&prefix, ""));
    findings.extend(parse_text(&output.stderr.replace(&prefix, "")));
    Ok(findings)
}

/// Returns an error if the linter seems not to have checked everything.
fn check_for_crash(
    linter: &Linter,
    output: &LinterOutput,
    findings: &[Finding],
) -> Result<(), String> {
    let exit = output.exit;
    if output.stderr.contains("error: could not compile `") {
        return Err(format!(
            "{exit} before it had checked all; if lints stopped it, add `-- --cap-lints warn`"
        ));
    }
    if has_crash_marker(&output.stdout) || has_crash_marker(&output.stderr) {
        return Err("crashed, or stopped early".into());
    }
    let is_missing_file = |finding: &Finding| finding.message.contains("No such file or directory");
    if findings.iter().any(is_missing_file) {
        return Err("lacks a file that it was to read".into());
    }
    if exit == Exit::SUCCESS {
        return Ok(());
    }
    if findings.is_empty() {
        return Err(format!("{exit}, with no finding that can be read"));
    }
    let exit_codes = linter.exit_codes.as_deref().unwrap_or(&[1]);
    let is_expected = |code: &u8| exit == Exit::Status((*code).into());
    if !exit_codes.iter().any(is_expected) {
        return Err(format!(
            "{exit}, which is a crash unless it is among the linter's `exitCodes`"
        ));
    }
    Ok(())
}

/// Returns true if the text has a stack trace, or mypy's notice that it stopped. The exit status is
/// not enough, because Python, Node and Java exit with 1 after a crash, as linters do for findings.
fn has_crash_marker(text: &str) -> bool {
    static MARKER: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = concat!(
            r"(?m)^(Traceback \(most recent call last\):",
            r"|\s+at .+:[0-9]+\)?\s*$",
            r"|Found .+ \(errors prevented further checking\))",
        );
        Regex::new(pattern).expect("the pattern is valid")
    });
    MARKER.is_match(text)
}

fn quote_tail(stream_name: &str, text: &str) -> String {
    let text = text.trim_end();
    if text.is_empty() {
        return String::new();
    }
    let start = text.ceil_char_boundary(text.len().saturating_sub(MAX_TAIL_BYTES));
    format!("\nThe end of its {stream_name}:\n{}", &text[start..])
}

/// Returns stdout from the line where JSON begins. A wrapper such as `make` may print its own lines
/// before that.
fn find_json(stdout: &str) -> Option<&str> {
    static START: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?m)^\u{feff}?(\[\s*)?\{\s*""#).expect("the pattern is valid")
    });
    let start = START.find(stdout)?.start();
    Some(stdout[start..].trim_start_matches('\u{feff}'))
}

fn parse_text(text: &str) -> Vec<Finding> {
    // The usual format is `path:line:column: message`, in which the column is optional.
    static ONE_LINE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^([^\s:|](?:[^:|]|:[^\s0-9:|])*):([0-9]+)(?::([0-9]+))?:\s+(\S.*)$")
            .expect("the pattern is valid")
    });
    // By default, rustc and ruff print the message, and `--> path:line:column` under it.
    static ARROW: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^\s*--> (.+):([0-9]+):([0-9]+)$").expect("the pattern is valid")
    });
    let mut findings = Vec::new();
    let mut header = None;
    for line in text.lines().map(str::trim_end) {
        if let Some(location) = ARROW.captures(line) {
            if let Some(message) = header.take() {
                findings.extend(text_finding(&location, message));
            }
        } else if let Some(location) = ONE_LINE.captures(line)
            && looks_like_path(&location[1])
        {
            findings.extend(text_finding(&location, &location[4]));
        } else {
            header = Some(line.trim()).filter(|line| !line.is_empty());
        }
    }
    findings
}

/// Tells a path from the start of a timestamp, such as the `12` of `12:30:45: started`.
fn looks_like_path(text: &str) -> bool {
    text.contains(['.', '/']) || !text.ends_with(|last: char| last.is_ascii_digit())
}

/// Builds a finding from a captured path, line and column. Returns `None` for a note that belongs
/// to another finding.
fn text_finding(location: &Captures, message: &str) -> Option<Finding> {
    if message.starts_with("note:") || message.starts_with("help:") {
        return None;
    }
    let number = |group| {
        location
            .get(group)
            .and_then(|digits| digits.as_str().parse().ok())
            .unwrap_or(0)
    };
    Some(Finding {
        path: location[1].trim_start_matches("./").into(),
        line: number(2),
        column: number(3),
        message: message.into(),
    })
}

/// Parses one or more SARIF logs, and ignores any text that follows them.
fn parse_sarif(json: &str, directory: &Path) -> Result<Vec<Finding>, String> {
    let mut findings = Vec::new();
    let mut logs = serde_json::Deserializer::from_str(json).into_iter::<Value>();
    while let Some(log) = logs.next() {
        let log = log.map_err(|error| format!("printed broken JSON ({error})"))?;
        let runs = log["runs"]
            .as_array()
            .ok_or("printed JSON that is not SARIF; have it print SARIF or text")?;
        for run in runs {
            let mut invocations = elements(&run["invocations"]);
            if invocations.any(|invocation| invocation["executionSuccessful"] == false) {
                return Err("says in its SARIF that it did not succeed".into());
            }
            let results = run["results"]
                .as_array()
                .ok_or("printed a SARIF run with no `results`")?;
            for result in results.iter().filter(|result| is_active_problem(result)) {
                findings.push(sarif_finding(run, result, directory));
            }
        }
        let rest = json[logs.byte_offset()..].trim_start();
        if !rest.starts_with('{') {
            break;
        }
    }
    Ok(findings)
}

/// Returns true if a SARIF result reports a problem that is present and is not suppressed.
fn is_active_problem(result: &Value) -> bool {
    let is_problem = !matches!(
        result["kind"].as_str(),
        Some("pass" | "notApplicable" | "informational")
    );
    let is_suppressed = elements(&result["suppressions"]).any(|suppression| {
        let status = suppression["status"].as_str();
        status.is_none_or(|status| status == "accepted")
    });
    is_problem && result["baselineState"] != "absent" && !is_suppressed
}

fn sarif_finding(run: &Value, result: &Value, directory: &Path) -> Finding {
    let location = &result["locations"][0]["physicalLocation"];
    let mut artifact = &location["artifactLocation"];
    if artifact["uri"].is_null()
        && let Some(index) = artifact["index"].as_u64()
    {
        artifact = &run["artifacts"][index as usize]["location"];
    }
    let path = sarif_path(run, artifact, directory)
        .unwrap_or_else(|| artifact["uri"].as_str().unwrap_or_default().into());
    let rule = result["ruleId"].as_str().or(result["rule"]["id"].as_str());
    let text = match result["message"]["text"].as_str() {
        Some(text) => text.to_owned(),
        None => result["message"].to_string(),
    };
    let message = format!("{} {text}", rule.unwrap_or_default());
    let prefix = format!("{}/", directory.display());
    let region = &location["region"];
    Finding {
        path,
        line: region["startLine"].as_u64().unwrap_or(0) as usize,
        column: region["startColumn"].as_u64().unwrap_or(0) as usize,
        message: message.trim().replace(&prefix, ""),
    }
}

/// Resolves an artifact's URI to a path, which is relative if the file is in `directory`.
fn sarif_path(run: &Value, artifact: &Value, directory: &Path) -> Option<String> {
    let base_uri = artifact["uriBaseId"]
        .as_str()
        .and_then(|id| run["originalUriBaseIds"][id]["uri"].as_str());
    let root = Url::from_directory_path(directory).ok()?;
    let base = root.join(base_uri.unwrap_or_default()).ok()?;
    let url = base.join(artifact["uri"].as_str()?).ok()?;
    let path = url.to_file_path().ok()?;
    let relative = path.strip_prefix(directory).unwrap_or(&path);
    Some(relative.display().to_string())
}

fn elements(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}
