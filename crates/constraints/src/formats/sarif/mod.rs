//! SARIF 2.1.0, the Static Analysis Results Interchange Format.

mod location;
mod rule;

use std::path::Path;

use serde_json::Value;

use self::rule::Rule;
use super::Report;
use crate::findings::Finding;
use crate::pattern::{Pattern, pattern};

/// Returns true if the text begins with a JSON object, or with a list of them.
pub fn starts_json(text: &str) -> bool {
    static START: Pattern = pattern!(r#"^(?:\[\s*)?\{\s*""#);
    START.is_match(text)
}

/// Returns true if the text begins with a whole SARIF log.
pub fn starts_log(text: &str) -> bool {
    starts_json(text) && split_json(text).is_ok_and(|(log, _)| log["runs"].is_array())
}

/// Returns true if the line has the key under which a log keeps its results.
pub fn is_part_of_log(line: &str) -> bool {
    static RUNS: Pattern = pattern!(r#""runs"\s*:\s*(?:\[|$)"#);
    RUNS.is_match(line)
}

/// Reads the log that `text` begins with, and returns the text after it.
pub fn read<'a>(text: &'a str, directory: &Path, report: &mut Report) -> &'a str {
    let (log, rest) = match split_json(text) {
        Ok(parts) => parts,
        Err(error) => {
            report.fail(format!("printed broken JSON ({error})"));
            return "";
        }
    };
    if !log["runs"].is_array() {
        report.fail("printed JSON that is not SARIF; have it print SARIF or text");
    }
    for run in elements(&log["runs"]) {
        for invocation in elements(&run["invocations"]) {
            read_invocation(invocation, report);
        }
        if !run["results"].is_array() {
            report.fail("printed a SARIF run with no `results`");
        }
        if !run["externalPropertyFileReferences"]["results"].is_null() {
            report.fail("keeps its SARIF results in other files; have it print them");
        }
        let results = elements(&run["results"]);
        report
            .findings
            .extend(results.filter_map(|result| finding(run, result, directory)));
    }
    rest
}

fn split_json(text: &str) -> serde_json::Result<(Value, &str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let value = values.next().transpose()?.unwrap_or_default();
    Ok((value, &text[values.byte_offset()..]))
}

fn read_invocation(invocation: &Value, report: &mut Report) {
    // A notification of this level means that the tool halted, or that its results are incomplete.
    let error = elements(&invocation["toolExecutionNotifications"])
        .chain(elements(&invocation["toolConfigurationNotifications"]))
        .find(|notification| notification["level"] == "error");
    if let Some(text) = error.and_then(|error| error["message"]["text"].as_str()) {
        report.fail(format!("says in its SARIF that it did not succeed: {text}"));
    } else if error.is_some() || invocation["executionSuccessful"] == false {
        report.fail("says in its SARIF that it did not succeed");
    } else if let Some(status) = invocation["exitCode"].as_u64() {
        report.exit_codes.extend(u8::try_from(status));
    }
}

/// Returns `None` unless the result reports a problem that is present and is not suppressed.
fn finding(run: &Value, result: &Value, directory: &Path) -> Option<Finding> {
    let rule = Rule::of(run, result);
    let is_problem = match result["kind"].as_str() {
        Some(kind) => !matches!(kind, "pass" | "notApplicable" | "informational"),
        None => result["level"].as_str().or(rule.default_level()) != Some("none"),
    };
    if !is_problem || result["baselineState"] == "absent" || is_suppressed(result) {
        return None;
    }
    let location = &result["locations"][0];
    let physical = &location["physicalLocation"];
    let artifact = physical.get("artifactLocation");
    let artifact = artifact.unwrap_or(&result["analysisTarget"]);
    let path = location::path(run, artifact, directory);
    let mut message = rule.describe(&result["message"]);
    if let Some(name) = location::logical_name(run, location).filter(|_| path.is_none()) {
        message += &format!(" (in {name})");
    }
    Some(Finding {
        path: path.unwrap_or_default(),
        line: index(&physical["region"]["startLine"]).unwrap_or(0),
        column: index(&physical["region"]["startColumn"]).unwrap_or(0),
        message,
    })
}

/// A suppression counts only if none of the result's is rejected or still under review.
fn is_suppressed(result: &Value) -> bool {
    let mut statuses = elements(&result["suppressions"])
        .map(|suppression| suppression["status"].as_str())
        .peekable();
    statuses.peek().is_some() && statuses.all(|status| matches!(status, None | Some("accepted")))
}

fn elements(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// Returns a position or an index. SARIF writes -1 for one that is unknown.
fn index(number: &Value) -> Option<usize> {
    number.as_u64()?.try_into().ok()
}
