//! The constraints gate. It rejects what a change brings in, and nothing that was there before.

mod findings;
mod limits;
mod novelty;
mod outside;

use std::fmt;
use std::path::PathBuf;

pub use limits::{check_patterns, protected};
pub use outside::{Checkout, judge_checkout};
use serde::Serialize;
use zeroshot_error::Error;
use zeroshot_protocol::constraints::{Constraints, Linter};
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::script;
use zeroshot_protocol::text::single_line;

use self::findings::Finding;
use zeroshot_git::Repository;
use zeroshot_sandbox::job::Exit;

/// Of each stream of a linter.
pub const MAX_OUTPUT_BYTES: usize = 64 << 20;
const MAX_SHOWN: usize = 50;
const MAX_LINE_BYTES: usize = 400;

/// Runs a linter in a fresh copy of a tree.
pub trait LinterRunner {
    type Error: From<Error>;

    fn run(
        &mut self,
        linter: &Linter,
        tree: &ObjectId,
    ) -> impl Future<Output = Result<LinterOutput, Self::Error>> + Send;
}

pub struct LinterOutput {
    pub exit: Exit,
    pub stdout: String,
    pub stderr: String,
    /// The copy, as the linter saw it.
    pub directory: PathBuf,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GateResult {
    /// Limits that the change breaks, and linters that crashed.
    pub breaches: Vec<String>,
    pub new_findings: Vec<Finding>,
    pub old_findings: usize,
    /// What helps to read the rest.
    pub notes: Vec<String>,
}

pub async fn judge<B: LinterRunner>(
    constraints: &Constraints,
    repository: &Repository,
    tree: &ObjectId,
    bench: &mut B,
) -> Result<GateResult, B::Error> {
    let (base, changes) = (repository.base(), repository.changes(tree).await?);
    let breaches = limits::breaches(constraints, repository, tree, &changes).await?;
    let notes = Vec::from_iter(limits::idle_patterns(constraints, repository).await?);
    let mut ruling = GateResult {
        breaches,
        notes,
        ..GateResult::default()
    };
    for linter in &constraints.linters {
        // Admission refuses such a linter, but a stored run is not admitted again.
        if let Err(problem) = script::check_linter(linter) {
            ruling.breaches.push(format!(
                "The linter `{}` cannot be trusted: {problem}.",
                shown(linter)
            ));
            continue;
        }
        let now = match findings::of(linter, bench.run(linter, tree).await?) {
            Ok(now) if now.is_empty() => continue,
            Ok(now) => now,
            Err(crash) => {
                ruling
                    .breaches
                    .push(format!("The linter `{}` {crash}", shown(linter)));
                continue;
            }
        };
        let before =
            findings::of(linter, bench.run(linter, &base).await?).unwrap_or_else(|crash| {
                let crash = single_line(&crash, MAX_LINE_BYTES);
                ruling.notes.push(format!(
                    "All findings of `{}` count as new, because on the base it {crash}",
                    shown(linter)
                ));
                Vec::new()
            });
        let new =
            novelty::new_findings(repository, &changes, (&base, &before), (tree, &now)).await?;
        ruling.old_findings += now.len() - new.len();
        ruling.new_findings.extend(new);
    }
    Ok(ruling)
}

fn shown(linter: &Linter) -> String {
    let words = || {
        linter
            .command
            .iter()
            .map(|word| word.as_str())
            .collect::<Vec<_>>()
            .join(" ")
    };
    single_line(
        &script::script_of(&linter.command).map_or_else(words, String::from),
        120,
    )
}

impl GateResult {
    pub fn is_accepted(&self) -> bool {
        self.breaches.is_empty() && self.new_findings.is_empty()
    }
}

impl fmt::Display for GateResult {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if self.is_accepted() {
            "Accepted."
        } else {
            "Rejected."
        })?;
        self.breaches
            .iter()
            .try_for_each(|breach| write!(formatter, "\n{breach}"))?;
        if !self.new_findings.is_empty() {
            write!(
                formatter,
                "\nFindings that the change brings in: {}.",
                self.new_findings.len()
            )?;
        }
        for finding in self.new_findings.iter().take(MAX_SHOWN) {
            write!(
                formatter,
                "\n{}",
                single_line(&finding.to_string(), MAX_LINE_BYTES)
            )?;
        }
        if self.new_findings.len() > MAX_SHOWN {
            write!(
                formatter,
                "\n… and {} more.",
                self.new_findings.len() - MAX_SHOWN
            )?;
        }
        if self.old_findings > 0 {
            write!(
                formatter,
                "\nFindings that were there before, and may stay: {}.",
                self.old_findings
            )?;
        }
        self.notes
            .iter()
            .try_for_each(|note| write!(formatter, "\n{note}"))
    }
}

#[cfg(test)]
mod tests;
