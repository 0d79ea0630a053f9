//! What the order of steps must keep to, so that no work gets past its checks.

use super::flaw;
use super::items::{Item, Kind, Role};
use super::route::MISPLACED;
use crate::document::Flaw;

/// What has become of the files, on the worst route to a step.
#[derive(Clone, Copy, Default)]
struct Files<'a> {
    were_checked: bool,
    /// A step whose edits no check has seen.
    edited_by: Option<&'a Item>,
}

pub fn check(items: &[Item]) -> Vec<Flaw> {
    let mut flaws = Vec::new();
    list(items, Files::default(), None, &mut flaws);
    flaws
}

/// Whether every route through it ends the run.
pub fn ends_run(item: &Item) -> bool {
    match &item.kind {
        Kind::Succeed | Kind::Fail => true,
        Kind::Branch(cases) => {
            !cases.is_empty() && cases.iter().all(|case| case.items.iter().any(ends_run))
        }
        Kind::Sequence(items) => items.iter().any(ends_run),
        _ => false,
    }
}

/// `awaited` is a group whose checks may yet reject the files.
fn list<'a>(
    items: &'a [Item],
    mut files: Files<'a>,
    awaited: Option<&'a Item>,
    flaws: &mut Vec<Flaw>,
) -> Files<'a> {
    for (index, item) in items.iter().enumerate() {
        files = one(item, files, awaited, flaws);
        if ends_run(item) {
            let unreachable = "the run has ended before it; remove it, or move it up";
            flaws.extend(
                items.get(index + 1).map(|next| flaw(&next.key, "unreachable-node", unreachable)),
            );
            return Files::default();
        }
    }
    files
}

fn one<'a>(
    item: &'a Item,
    files: Files<'a>,
    awaited: Option<&'a Item>,
    flaws: &mut Vec<Flaw>,
) -> Files<'a> {
    if let (Kind::Succeed | Kind::Deliver(_), Some(group)) = (&item.kind, awaited) {
        let message = format!(
            "here, the work of `{}` is not yet done and accepted; move it after that",
            group.name
        );
        flaws.push(flaw(&item.key, MISPLACED, message));
    } else if let (Kind::Deliver(_), Files { were_checked: true, edited_by: Some(step) }) =
        (&item.kind, files)
    {
        let message =
            "its edits would be delivered, and no check has seen them; move it before the checks";
        flaws.push(flaw(&step.key, MISPLACED, message));
    }
    let mut inner = |items, files, awaited| list(items, files, awaited, flaws);
    match &item.kind {
        Kind::Work(work) if work.role == Role::Step => Files { edited_by: Some(item), ..files },
        Kind::Work(_) if item.is_check() => Files { were_checked: true, edited_by: None },
        Kind::Sequence(items) => inner(items, files, awaited),
        Kind::Each(each) => inner(&each.items, files, Some(item)),
        Kind::Loop(repeat) => match repeat.round().split_last() {
            Some((last, earlier)) if !last.checks().is_empty() => {
                let files = inner(earlier, files, Some(item));
                let files = inner(std::slice::from_ref(last), files, awaited);
                inner(repeat.after(), files, awaited)
            }
            _ => inner(&repeat.items, files, awaited),
        },
        Kind::Branch(cases) => {
            let ends = cases.iter().map(|case| inner(&case.items, files, awaited));
            let harm =
                |end: &Files| (end.were_checked && end.edited_by.is_some(), end.were_checked);
            ends.max_by_key(harm).unwrap_or(files)
        }
        Kind::Parallel(parts) => {
            let ends: Vec<_> =
                parts.chunks(1).map(|part| inner(part, Files::default(), Some(item))).collect();
            let were_checked = ends.iter().any(|end| end.were_checked);
            let earlier = files.edited_by.filter(|_| !were_checked);
            Files {
                were_checked: were_checked || files.were_checked,
                edited_by: ends.iter().find_map(|end| end.edited_by).or(earlier),
            }
        }
        _ => files,
    }
}
