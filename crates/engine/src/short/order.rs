//! What the order of steps must keep to, and which checks the delivered files must have passed.

use zeroshot_protocol::approval::Approval;

use super::items::{Item, Kind, Role};
use super::route::MISPLACED;
use super::syntax::Mode;
use super::{build, flaw};
use crate::document::Flaw;

#[derive(Default)]
pub struct Order {
    pub flaws: Vec<Flaw>,
    /// Every check on the way to the delivery.
    pub approval: Option<Approval>,
    /// Whether the file says itself whose approval it needs, which admission then sees to.
    names_approvers: bool,
}

/// What has become of the files, on the worst route to a step.
#[derive(Clone, Default)]
struct Files<'a> {
    check: Option<&'a Item>,
    writer: Option<&'a Item>,
    /// A writer, and a check that does not see its edits.
    unseen: Option<(&'a Item, &'a Item)>,
    approvers: Vec<Approval>,
}

#[derive(Clone, Copy, Default)]
struct Around<'a, 'p> {
    /// A group whose checks may yet reject the files.
    awaited: Option<&'a Item>,
    /// The cases, as in `critical.`.
    prefix: &'p str,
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

impl Order {
    pub fn of(items: &[Item], names_approvers: bool) -> Self {
        let mut order = Self {
            names_approvers,
            ..Self::default()
        };
        order.list(items, Files::default(), Around::default());
        order
    }

    fn list<'a>(
        &mut self,
        items: &'a [Item],
        mut files: Files<'a>,
        around: Around<'a, '_>,
    ) -> Files<'a> {
        for (index, item) in items.iter().enumerate() {
            files = self.one(item, files, around);
            if ends_run(item) {
                let unreachable = "the run has ended before it; remove it, or move it up";
                self.flaws.extend(
                    items
                        .get(index + 1)
                        .map(|next| flaw(&next.key, "unreachable-node", unreachable)),
                );
                return Files::default();
            }
        }
        files
    }

    fn one<'a>(
        &mut self,
        item: &'a Item,
        mut files: Files<'a>,
        around: Around<'a, '_>,
    ) -> Files<'a> {
        let within = Around {
            awaited: Some(item),
            ..around
        };
        match (&item.kind, around.awaited) {
            (Kind::Succeed | Kind::Deliver(_), Some(group)) => {
                let message = format!(
                    "here, the work of `{}` is not yet done and accepted; move it after that",
                    group.name
                );
                self.flaws.push(flaw(&item.key, MISPLACED, message));
            }
            (Kind::Deliver(deliver), None) if deliver.mode != Mode::Comment => self.deliver(&files),
            (Kind::Work(work), _) if work.writes() => {
                files = files.then(Files {
                    writer: Some(item),
                    ..Files::default()
                });
            }
            (Kind::Work(work), _) if item.is_check() && work.role != Role::Recheck => {
                files.check.get_or_insert(item);
                files.approvers.push(Approval::Verifier(build::name(format!(
                    "{}{}",
                    around.prefix, item.name
                ))));
            }
            (Kind::Sequence(items), _) => files = self.list(items, files, around),
            (Kind::Loop(repeat), _) => {
                let (earlier, rest) = match repeat.round().split_last() {
                    Some((last, earlier)) if !last.checks().is_empty() => {
                        repeat.items.split_at(earlier.len())
                    }
                    _ => repeat.items.split_at(0),
                };
                files = self.list(earlier, files, within);
                files = self.list(rest, files, around);
            }
            (Kind::Each(each), _) => {
                // It may have no items, so its checks approve nothing.
                let one = Files {
                    approvers: Vec::new(),
                    ..self.list(&each.items, Files::default(), within)
                };
                files = files.then(one.clone().beside(one));
            }
            (Kind::Parallel(parts, quorum), _) => {
                let parts = parts
                    .chunks(1)
                    .map(|part| self.list(part, Files::default(), within));
                let mut all = parts.fold(Files::default(), Files::beside);
                if quorum.is_some() {
                    all.approvers = Vec::from_iter(Approval::panel(all.approvers, *quorum));
                }
                files = files.then(all);
            }
            (Kind::Branch(cases), _) => {
                let (before, mut alternatives) = (files.clone(), Vec::new());
                for case in cases {
                    let prefix = format!("{}{}.", around.prefix, case.labels[0]);
                    let mut end = self.list(
                        &case.items,
                        before.clone(),
                        Around {
                            prefix: &prefix,
                            ..around
                        },
                    );
                    if !case.items.iter().any(ends_run) {
                        alternatives.push(Approval::panel(
                            end.approvers.split_off(before.approvers.len()),
                            None,
                        ));
                        files.check = files.check.or(end.check);
                        files.writer = files.writer.or(end.writer);
                        files.unseen = files.unseen.or(end.unseen);
                    }
                }
                // If a case has no check, none of the others' can be asked for.
                let alternatives: Option<_> = alternatives.into_iter().collect();
                files
                    .approvers
                    .extend(alternatives.and_then(|any| Approval::panel(any, Some(1.into()))));
            }
            _ => {}
        }
        files
    }

    fn deliver(&mut self, files: &Files) {
        match files.unseen {
            _ if self.names_approvers => {}
            Some((writer, check)) => {
                let message = format!(
                    "its edits would be delivered, and `{}` has not seen them; move it before the checks, or \
                     name those that must see the final files in `requireApproval`",
                    check.name
                );
                self.flaws.push(flaw(&writer.key, MISPLACED, message));
            }
            None => self.approval = Approval::panel(files.approvers.clone(), None),
        }
    }
}

impl Files<'_> {
    fn then(mut self, later: Self) -> Self {
        self.approvers.extend(later.approvers);
        Self {
            unseen: self
                .unseen
                .or(later.writer.zip(self.check))
                .or(later.unseen),
            check: self.check.or(later.check),
            writer: self.writer.or(later.writer),
            approvers: self.approvers,
        }
    }

    fn beside(mut self, other: Self) -> Self {
        self.unseen = self.unseen.or(self.writer.zip(other.check));
        self.then(other)
    }
}
