//! Checks a change for protected files, and against the limits on its size.

use ignore::gitignore::Gitignore;
use zeroshot_error::Result;
use zeroshot_git::Repository;
use zeroshot_git::patterns::matcher;
use zeroshot_protocol::constraints::Constraints;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::review::{Change, Status};
use zeroshot_protocol::text::single_line;

use crate::result::{MAX_LINE_BYTES, MAX_LISTED};

/// Returns an error if any pattern in `protect` or `protectExisting` is invalid.
pub fn check_patterns(constraints: &Constraints) -> Result<()> {
    matcher(&constraints.protect)?;
    matcher(&constraints.protect_existing)?;
    Ok(())
}

/// Returns a matcher for the paths that a change may not add. Ignored files at those paths must be
/// kept out of a linter's copy too.
pub fn protected_paths(constraints: &Constraints) -> Result<Gitignore> {
    matcher(&constraints.protect)
}

/// Returns a note if there are patterns but none matches a file of the base, which is likely to be
/// a mistake.
pub async fn unmatched_patterns_note(
    constraints: &Constraints,
    repository: &Repository,
) -> Result<Option<String>> {
    let patterns = [&constraints.protect[..], &constraints.protect_existing].concat();
    if patterns.is_empty() {
        return Ok(None);
    }
    let matcher = matcher(&patterns)?;
    let files = repository.files(&repository.base(), &[]).await?;
    if files.iter().any(|file| is_match(&matcher, file)) {
        return Ok(None);
    }
    let note = "No file of the base is protected; each pattern is one line of a `.gitignore`.";
    Ok(Some(note.into()))
}

/// Returns a message for each protected file that the change touches, and for each size limit that
/// it exceeds.
pub async fn violations(
    constraints: &Constraints,
    repository: &Repository,
    tree: &ObjectId,
    changes: &[Change],
) -> Result<Vec<String>> {
    let mut violations = protected_file_violations(constraints, changes)?;
    if let Some(max_files) = constraints.max_files {
        let files = changes.len() as u64;
        violations.extend(size_violation(files, max_files.get(), "files"));
    }
    if let Some(max_lines) = constraints.max_lines {
        let lines = repository.changed_lines(tree).await?;
        violations.extend(size_violation(lines, max_lines.get(), "lines"));
    }
    Ok(violations)
}

fn protected_file_violations(constraints: &Constraints, changes: &[Change]) -> Result<Vec<String>> {
    let protect = matcher(&constraints.protect)?;
    let protect_existing = matcher(&constraints.protect_existing)?;
    let mut touched = Vec::new();
    for Change { status, path, from } in changes {
        match status {
            Status::Added => touched.push((path, "added")),
            Status::Modified => touched.push((path, "changed")),
            Status::Deleted => touched.push((path, "deleted")),
            Status::Renamed => {
                touched.extend(from.iter().map(|from| (from, "moved away")));
                touched.push((path, "added"));
            }
        }
    }
    touched.retain(|(path, action)| {
        is_match(&protect, path) || (*action != "added" && is_match(&protect_existing, path))
    });
    let mut violations = Vec::new();
    for (path, action) in touched.iter().take(MAX_LISTED) {
        let path = single_line(path, MAX_LINE_BYTES);
        violations.push(format!(
            "`{path}` is protected, and was {action}; undo that."
        ));
    }
    if touched.len() > MAX_LISTED {
        let unlisted = touched.len() - MAX_LISTED;
        violations.push(format!("So were {unlisted} more files."));
    }
    Ok(violations)
}

fn size_violation(size: u64, limit: u64, unit: &str) -> Option<String> {
    (size > limit).then(|| {
        format!("The change has {size} {unit}, over the limit of {limit}; make it smaller.")
    })
}

/// Returns true if a pattern matches the path or one of its parents. Patterns for directories match
/// files too, because a symbolic link can replace a directory.
fn is_match(matcher: &Gitignore, path: &str) -> bool {
    matcher.matched_path_or_any_parents(path, true).is_ignore()
}
