//! Protected files, and the size of a change.

use ignore::gitignore::Gitignore;
use zeroshot_error::Result;
use zeroshot_protocol::constraints::Constraints;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::text::single_line;

use super::{MAX_LINE_BYTES, MAX_SHOWN};
use zeroshot_git::Repository;
use zeroshot_git::patterns::matcher;
use zeroshot_protocol::review::{Change, Status};

pub fn check_patterns(constraints: &Constraints) -> Result<()> {
    protected(constraints)
        .and(matcher(&constraints.protect_existing))
        .map(drop)
}

/// What may not be added, so that no linter is given it among the ignored files either.
pub fn protected(constraints: &Constraints) -> Result<Gitignore> {
    matcher(&constraints.protect)
}

/// A note, if there are patterns and the base has no file for any, which is likely a slip.
pub async fn idle_patterns(
    constraints: &Constraints,
    repository: &Repository,
) -> Result<Option<String>> {
    let patterns = [&constraints.protect[..], &constraints.protect_existing].concat();
    if patterns.is_empty() {
        return Ok(None);
    }
    let (matcher, files) = (
        matcher(&patterns)?,
        repository.files(&repository.base(), &[]).await?,
    );
    let is_idle = !files.iter().any(|file| covers(&matcher, file));
    Ok(is_idle.then(|| {
        "No file of the base is protected; each pattern is one line of a `.gitignore`.".into()
    }))
}

pub async fn breaches(
    constraints: &Constraints,
    repository: &Repository,
    tree: &ObjectId,
    changes: &[Change],
) -> Result<Vec<String>> {
    let (all, existing) = (
        matcher(&constraints.protect)?,
        matcher(&constraints.protect_existing)?,
    );
    let touched = changes
        .iter()
        .flat_map(|Change { status, path, from }| match status {
            Status::Added => vec![(path, "added")],
            Status::Modified => vec![(path, "changed")],
            Status::Deleted => vec![(path, "deleted")],
            Status::Renamed => from
                .iter()
                .map(|from| (from, "moved away"))
                .chain([(path, "added")])
                .collect(),
        });
    let mut forbidden = touched
        .filter(|(path, how)| covers(&all, path) || *how != "added" && covers(&existing, path));
    let named = forbidden.by_ref().take(MAX_SHOWN).map(|(path, how)| {
        format!(
            "`{}` is protected, and was {how}; undo that.",
            single_line(path, MAX_LINE_BYTES)
        )
    });
    let mut breaches: Vec<_> = named.collect();
    breaches.extend(
        Some(forbidden.count())
            .filter(|more| *more > 0)
            .map(|more| format!("So were {more} more files.")),
    );
    let lines = match constraints.max_lines {
        Some(_) => repository.changed_lines(tree).await?,
        None => 0,
    };
    for (found, most, what) in [
        (changes.len() as u64, constraints.max_files, "files"),
        (lines, constraints.max_lines, "lines"),
    ] {
        if let Some(most) = most.map(|most| most.get()).filter(|most| found > *most) {
            breaches.push(format!(
                "The change has {found} {what}, over the limit of {most}; make it smaller."
            ));
        }
    }
    Ok(breaches)
}

/// As a directory too, since a link can stand in for one.
fn covers(matcher: &Gitignore, path: &str) -> bool {
    matcher.matched_path_or_any_parents(path, true).is_ignore()
}
