//! Takes the findings from a linter's output, and decides whether they can be trusted.
//!
//! Output that may be incomplete counts as a crash, because the missing part could hold new
//! findings.

use std::fmt;

use serde::Serialize;
use zeroshot_protocol::constraints::Linter;
use zeroshot_sandbox::job::Exit;

use crate::formats::Report;
use crate::linter::{LinterOutput, MAX_OUTPUT_BYTES};
use crate::pattern::{Pattern, pattern};

/// How much of the end of each stream is quoted after a crash.
const MAX_TAIL_BYTES: usize = 4 << 10;
const FORMAT_ADVICE: &str = "have it print SARIF, or lines like `path:line:column: message`";

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Finding {
    /// The file, which is empty if the finding concerns no file.
    pub path: String,
    /// The line, counted from 1, or 0 if the linter gave none.
    pub line: usize,
    /// The column, counted from 1, or 0 if the linter gave none.
    pub column: usize,
    pub message: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.path.is_empty() {
            return formatter.write_str(&self.message);
        }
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
    let mut findings = read_all(linter, &output).map_err(|problem| {
        let stdout = quote_tail("stdout", &output.stdout);
        let stderr = quote_tail("stderr", &output.stderr);
        format!("{problem}.{stdout}{stderr}")
    })?;
    // The base is linted at another path.
    let prefix = format!("{}/", output.directory.display());
    for finding in &mut findings {
        let path = finding.path.strip_prefix(&prefix).unwrap_or(&finding.path);
        finding.path = path.trim_start_matches("./").into();
        finding.message = finding.message.replace(&prefix, "");
    }
    Ok(findings)
}

/// Returns an error if the linter seems not to have checked everything, or if some of its findings
/// cannot be read.
fn read_all(linter: &Linter, output: &LinterOutput) -> Result<Vec<Finding>, String> {
    let exit = output.exit;
    let mut report = Report::default();
    let unread_stdout = report.read_stdout(&output.stdout, &output.directory);
    let unread_stderr = report.read_stderr(&output.stderr, &output.directory);
    let unread = || unread_stdout.iter().chain(&unread_stderr).copied();
    report.finish(unread());
    if let Some(failure) = report.failure {
        return Err(failure);
    }
    if output.stderr.contains("error: could not compile `") {
        return Err(format!(
            "{exit} before it had checked all; if lints stopped it, add `-- --cap-lints warn`"
        ));
    }
    if unread().any(is_crash_marker) {
        return Err("crashed, or stopped early".into());
    }
    if report.findings.iter().any(is_missing_input) {
        return Err("lacks a file that it was to read".into());
    }
    check_exit(linter, exit, &report)?;
    let count = report.findings.len();
    if count < report.stated_count {
        return Err(format!(
            "counts {} findings, of which {count} can be read; {FORMAT_ADVICE}",
            report.stated_count
        ));
    }
    if count == 0 && (unread().any(points_at_code) || is_list_of_files(&unread_stdout)) {
        return Err(format!(
            "seems to report findings in an unknown format; {FORMAT_ADVICE}"
        ));
    }
    Ok(report.findings)
}

fn check_exit(linter: &Linter, exit: Exit, report: &Report) -> Result<(), String> {
    if exit == Exit::SUCCESS {
        return Ok(());
    }
    if report.findings.is_empty() {
        return Err(format!("{exit}, with no finding that can be read"));
    }
    let usual_codes = [&[1], &*report.exit_codes].concat();
    let exit_codes = linter.exit_codes.as_deref().unwrap_or(&usual_codes);
    let is_expected = |code: &u8| exit == Exit::Status((*code).into());
    if !exit_codes.iter().any(is_expected) {
        return Err(format!(
            "{exit}, which is a crash unless it is among the linter's `exitCodes`"
        ));
    }
    Ok(())
}

/// Returns true for a line of a stack trace, or for the notice that one of RuboCop's or
/// golangci-lint's checks failed. The exit status is not enough, because Python, Node and Java exit
/// with 1 after a crash, as linters do for findings.
fn is_crash_marker(line: &str) -> bool {
    static MARKER: Pattern = pattern!(
        r"^(?:Traceback \(most recent call last\):",
        r"|\s+at .+:[0-9]+\)?$",
        r"|An error occurred while .+ was inspecting ",
        r"|level=error )",
    );
    MARKER.is_match(line)
}

/// ShellCheck's SC1091 is an ordinary finding, about a file that a script loads when it runs.
fn is_missing_input(finding: &Finding) -> bool {
    finding.message.contains("No such file or directory") && !finding.message.contains("SC1091")
}

/// Returns true if a line of unknown format seems to be part of a finding.
fn points_at_code(line: &str) -> bool {
    static POSITION: Pattern = pattern!(
        // A file's name, outside a URL, and then a number.
        r#"(?:^|[\s"'`(\[=])[^\s:]*\w\.[A-Za-z]\w*["'`]?\s*[:,|(\[#]\s*L?[0-9]+(?:$|[\s:,|)\]-])"#,
        r"|(?:^|\s)[^\s:]*/[^\s:]*\w\.[A-Za-z]\w*\s+[0-9]+(?:$|[\s:])",
        r#"|(?i:\bline)[\s:="]+[0-9]"#,
        r"|^\s*[0-9]+:[0-9]+\s",
        // A diff, or an XML report.
        r"|^@@ -[0-9]|<(?:error|failure|violation|issue)[\s>]",
    );
    POSITION.is_match(line)
}

/// Returns true for output such as that of `gofmt -l`, which only names the files that are wrong.
fn is_list_of_files(lines: &[&str]) -> bool {
    static FILE: Pattern = pattern!(r"^[^\s:]*\w\.[A-Za-z]\w*$");
    !lines.is_empty() && lines.iter().all(|line| FILE.is_match(line))
}

fn quote_tail(stream_name: &str, text: &str) -> String {
    let text = text.trim_end();
    if text.is_empty() {
        return String::new();
    }
    let start = text.ceil_char_boundary(text.len().saturating_sub(MAX_TAIL_BYTES));
    format!("\nThe end of its {stream_name}:\n{}", &text[start..])
}
