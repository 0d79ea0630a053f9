//! Checks the order of a short file's steps, and derives the default `requireApproval`.
//!
//! No step may follow the end of the run. The run may not succeed or deliver while a check could
//! still reject the work, nor deliver edits that an earlier check has not seen.

use zeroshot_protocol::approval::Approval;

use super::items::{Case, Item, ItemKind, WorkKind};
use super::syntax::DeliveryMode;
use super::{MISPLACED, build};
use crate::document::DocumentError;

#[derive(Default)]
pub struct OrderCheck {
    pub errors: Vec<DocumentError>,
    /// The approval of every check on the way to the delivery.
    pub default_approval: Option<Approval>,
    /// Whether the file has its own `requireApproval`, which admission then enforces.
    has_explicit_approval: bool,
}

/// What has happened to the files before a step, on the worst route to it.
#[derive(Clone, Default)]
struct History<'a> {
    first_check: Option<&'a Item>,
    first_writer: Option<&'a Item>,
    unseen_edit: Option<UnseenEdit<'a>>,
    approvers: Vec<Approval>,
}

/// A writer that runs after a check or at the same time, so that the check does not see its edits.
#[derive(Clone, Copy)]
struct UnseenEdit<'a> {
    writer: &'a Item,
    check: &'a Item,
}

/// What surrounds a step.
#[derive(Clone, Copy, Default)]
struct Enclosing<'a, 'p> {
    /// A group around the step whose checks may still reject the files.
    unfinished_group: Option<&'a Item>,
    /// The prefix that the enclosing cases add to node names, such as `critical.`.
    prefix: &'p str,
}

pub fn check(items: &[Item], has_explicit_approval: bool) -> OrderCheck {
    let mut check = OrderCheck {
        has_explicit_approval,
        ..OrderCheck::default()
    };
    check.visit_list(items, History::default(), Enclosing::default());
    check
}

impl OrderCheck {
    /// Checks a list of items, and returns the history after them.
    fn visit_list<'a>(
        &mut self,
        items: &'a [Item],
        mut history: History<'a>,
        enclosing: Enclosing<'a, '_>,
    ) -> History<'a> {
        for (index, item) in items.iter().enumerate() {
            history = self.visit_item(item, history, enclosing);
            if item.always_ends_run() {
                if let Some(next) = items.get(index + 1) {
                    let message = "the run has ended before this step; remove it, or move it up";
                    self.errors.push(DocumentError::new(
                        &next.name_pointer,
                        "unreachable-node",
                        message,
                    ));
                }
                return History::default();
            }
        }
        history
    }

    /// Checks one item, and returns the history after it.
    fn visit_item<'a>(
        &mut self,
        item: &'a Item,
        mut history: History<'a>,
        enclosing: Enclosing<'a, '_>,
    ) -> History<'a> {
        let inside_item = Enclosing {
            unfinished_group: Some(item),
            ..enclosing
        };
        match (&item.kind, enclosing.unfinished_group) {
            (ItemKind::Succeed | ItemKind::Deliver(_), Some(group)) => {
                let message = format!(
                    "here, the work of `{}` is not yet done and accepted; move this step after it",
                    group.name
                );
                self.errors
                    .push(DocumentError::new(&item.name_pointer, MISPLACED, message));
            }
            (ItemKind::Deliver(deliver), None) if deliver.mode != DeliveryMode::Comment => {
                self.check_delivery(&history);
            }
            (ItemKind::Work(work), _) if work.is_writer() => {
                history = history.followed_by(History {
                    first_writer: Some(item),
                    ..History::default()
                });
            }
            (ItemKind::Work(work), _) if item.is_check() && work.kind != WorkKind::Recheck => {
                history.first_check.get_or_insert(item);
                let node_name = build::name(format!("{}{}", enclosing.prefix, item.name));
                history.approvers.push(Approval::Verifier(node_name));
            }
            (ItemKind::Sequence(items), _) => history = self.visit_list(items, history, enclosing),
            (ItemKind::Loop(loop_item), _) => {
                // From its last check on, nothing earlier in the loop can reject any more.
                let last_check = loop_item.items.iter().rposition(Item::has_checks);
                let (unfinished, rest) = loop_item.items.split_at(last_check.unwrap_or(0));
                history = self.visit_list(unfinished, history, inside_item);
                history = self.visit_list(rest, history, enclosing);
            }
            (ItemKind::Each(each), _) => {
                let mut one_item = self.visit_list(&each.items, History::default(), inside_item);
                // The list may be empty, so the checks in an `each` approve nothing.
                one_item.approvers.clear();
                history = history.followed_by(one_item.clone().concurrent_with(one_item));
            }
            (ItemKind::Parallel { items, quorum }, _) => {
                let mut combined = History::default();
                for branch in items.chunks(1) {
                    let branch_history = self.visit_list(branch, History::default(), inside_item);
                    combined = combined.concurrent_with(branch_history);
                }
                if quorum.is_some() {
                    combined.approvers =
                        Vec::from_iter(Approval::panel(combined.approvers, *quorum));
                }
                history = history.followed_by(combined);
            }
            (ItemKind::Branch(cases), _) => history = self.visit_cases(cases, &history, enclosing),
            _ => {}
        }
        history
    }

    /// Checks the cases of a `branch`, and returns the history after those that continue the run.
    fn visit_cases<'a>(
        &mut self,
        cases: &'a [Case],
        before: &History<'a>,
        enclosing: Enclosing<'a, '_>,
    ) -> History<'a> {
        let mut history = before.clone();
        let mut case_approvals = Vec::new();
        for case in cases {
            let prefix = format!("{}{}.", enclosing.prefix, case.labels[0]);
            let inside_case = Enclosing {
                prefix: &prefix,
                ..enclosing
            };
            let mut after = self.visit_list(&case.items, before.clone(), inside_case);
            if case.always_ends_run() {
                continue;
            }
            let own_approvers = after.approvers.split_off(before.approvers.len());
            case_approvals.push(Approval::panel(own_approvers, None));
            history.first_check = history.first_check.or(after.first_check);
            history.first_writer = history.first_writer.or(after.first_writer);
            history.unseen_edit = history.unseen_edit.or(after.unseen_edit);
        }
        // The approval of any one case is enough. If some case has no check, none can be required.
        if let Some(alternatives) = case_approvals.into_iter().collect() {
            history
                .approvers
                .extend(Approval::panel(alternatives, Some(1.into())));
        }
        history
    }

    fn check_delivery(&mut self, history: &History) {
        if self.has_explicit_approval {
            return;
        }
        let Some(edit) = history.unseen_edit else {
            self.default_approval = Approval::panel(history.approvers.clone(), None);
            return;
        };
        let message = format!(
            "its edits would be delivered, and `{}` has not seen them; move it before the checks, \
             or name those that must see the final files in `requireApproval`",
            edit.check.name
        );
        self.errors.push(DocumentError::new(
            &edit.writer.name_pointer,
            MISPLACED,
            message,
        ));
    }
}

impl History<'_> {
    fn followed_by(mut self, later: Self) -> Self {
        let new_unseen_edit = unseen_edit(later.first_writer, self.first_check);
        self.unseen_edit = self.unseen_edit.or(new_unseen_edit).or(later.unseen_edit);
        self.first_check = self.first_check.or(later.first_check);
        self.first_writer = self.first_writer.or(later.first_writer);
        self.approvers.extend(later.approvers);
        self
    }

    /// Combines two histories that run at the same time, so that neither sees the other's edits.
    fn concurrent_with(mut self, other: Self) -> Self {
        let new_unseen_edit = unseen_edit(self.first_writer, other.first_check);
        self.unseen_edit = self.unseen_edit.or(new_unseen_edit);
        self.followed_by(other)
    }
}

fn unseen_edit<'a>(writer: Option<&'a Item>, check: Option<&'a Item>) -> Option<UnseenEdit<'a>> {
    Some(UnseenEdit {
        writer: writer?,
        check: check?,
    })
}
