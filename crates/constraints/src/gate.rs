//! Runs all of the gate's checks on a tree.

use zeroshot_git::Repository;
use zeroshot_protocol::constraints::{Constraints, Linter};
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::script;
use zeroshot_protocol::text::single_line;

use crate::compare::{self, LintedTree};
use crate::linter::LinterRunner;
use crate::result::{GateResult, MAX_LINE_BYTES};
use crate::{findings, golangci, limits};

const MAX_LINTER_NAME_BYTES: usize = 120;

/// Checks the change from the repository's base to `tree`. A linter runs on the base only if it has
/// findings in `tree`.
pub async fn check<R: LinterRunner>(
    constraints: &Constraints,
    repository: &Repository,
    tree: &ObjectId,
    runner: &mut R,
) -> Result<GateResult, R::Error> {
    let base = repository.base();
    let changes = repository.changes(tree).await?;
    let mut result = GateResult {
        violations: limits::violations(constraints, repository, tree, &changes).await?,
        notes: Vec::from_iter(limits::unmatched_patterns_note(constraints, repository).await?),
        ..GateResult::default()
    };
    for linter in &constraints.linters {
        let name = display_name(linter);
        // Admission refuses such a linter, but a stored run is not admitted again.
        if let Err(problem) = script::check_linter(linter) {
            let violation = format!("The linter `{name}` cannot be trusted: {problem}.");
            result.violations.push(violation);
            continue;
        }
        let linter = &golangci::without_limits(linter);
        let output = runner.run(linter, tree).await?;
        let tree_findings = match findings::parse(linter, output) {
            Ok(findings) if findings.is_empty() => continue,
            Ok(findings) => findings,
            Err(crash) => {
                let violation = format!("The linter `{name}` {crash}");
                result.violations.push(violation);
                continue;
            }
        };
        let output = runner.run(linter, &base).await?;
        let base_findings = findings::parse(linter, output).unwrap_or_else(|crash| {
            let crash = single_line(&crash, MAX_LINE_BYTES);
            result.notes.push(format!(
                "All findings of `{name}` count as new, because on the base it {crash}"
            ));
            Vec::new()
        });
        let before = LintedTree {
            tree: &base,
            findings: &base_findings,
        };
        let after = LintedTree {
            tree,
            findings: &tree_findings,
        };
        let new_findings = compare::new_findings(repository, &changes, before, after).await?;
        result.old_findings += tree_findings.len() - new_findings.len();
        result.new_findings.extend(new_findings);
    }
    Ok(result)
}

/// Returns a linter's script or command, shortened for use in a message.
fn display_name(linter: &Linter) -> String {
    let args: Vec<_> = linter.command.iter().map(|arg| arg.as_str()).collect();
    let command = script::script_of(&linter.command).map_or_else(|| args.join(" "), String::from);
    single_line(&command, MAX_LINTER_NAME_BYTES)
}
