//! The gate's result, and the text in which it is shown to users and to the repairing agent.

use std::fmt;

use serde::Serialize;
use zeroshot_protocol::text::single_line;

use crate::findings::Finding;

/// How many findings, and how many protected files, the text lists.
pub const MAX_LISTED: usize = 50;
pub const MAX_LINE_BYTES: usize = 400;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GateResult {
    /// One message for each limit that the change breaks, and for each linter that crashed.
    #[serde(rename = "breaches")]
    pub violations: Vec<String>,
    pub new_findings: Vec<Finding>,
    /// The number of findings that the base had too.
    pub old_findings: usize,
    /// Remarks that explain the result, and do not affect the verdict.
    pub notes: Vec<String>,
}

impl GateResult {
    pub fn is_accepted(&self) -> bool {
        self.violations.is_empty() && self.new_findings.is_empty()
    }
}

impl fmt::Display for GateResult {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = if self.is_accepted() {
            "Accepted."
        } else {
            "Rejected."
        };
        formatter.write_str(verdict)?;
        for violation in &self.violations {
            write!(formatter, "\n{violation}")?;
        }
        let new = self.new_findings.len();
        if new > 0 {
            write!(formatter, "\nFindings that the change brings in: {new}.")?;
        }
        for finding in self.new_findings.iter().take(MAX_LISTED) {
            let line = single_line(&finding.to_string(), MAX_LINE_BYTES);
            write!(formatter, "\n{line}")?;
        }
        if new > MAX_LISTED {
            write!(formatter, "\n… and {} more.", new - MAX_LISTED)?;
        }
        if self.old_findings > 0 {
            write!(
                formatter,
                "\nFindings that were there before, and may stay: {}.",
                self.old_findings
            )?;
        }
        for note in &self.notes {
            write!(formatter, "\n{note}")?;
        }
        Ok(())
    }
}
