//! Counts a pull request's approvals without those of the task's authors.
//!
//! A forge ignores the approval of a pull request's author. But the author of a run's pull request
//! is the token's account, so the forge would let the submitter approve their own work.

use zeroshot_forge::{Approval, ApprovalRule};

use crate::api::RunSpec;

/// Returns why the merge must wait, if the rule is not met by other people's approvals.
pub fn blocking_reason(
    spec: &RunSpec,
    coauthor_logins: &[String],
    rule: &ApprovalRule,
) -> Option<String> {
    let is_by_author = |approval: &Approval| {
        let own = spec
            .forge_users
            .iter()
            .chain([&spec.submitter])
            .map(|name| name.as_str());
        let mut names = own.chain(coauthor_logins.iter().map(String::as_str));
        names.any(|name| name.eq_ignore_ascii_case(&approval.login))
    };
    let authors = match coauthor_logins {
        [] => spec.submitter.to_string(),
        _ => format!("{}, or of whoever added to the task", spec.submitter),
    };
    let has_author_approved = rule.approvals.iter().any(is_by_author);
    let counted = rule
        .approvals
        .iter()
        .filter(|approval| !is_by_author(approval))
        // When an author has approved, count only fresh approvals. The forge may discard a
        // stale one, and reach its required number with the author's.
        .filter(|approval| !(approval.is_stale && has_author_approved))
        .count();
    let required = rule.required;
    let shortfall = format!("the pull request has {counted} of {required} required approvals");
    if counted < required && has_author_approved {
        return Some(format!(
            "{shortfall}; that of the submitter, {authors}, does not count"
        ));
    }
    if counted < required {
        return Some(shortfall);
    }
    (has_author_approved && rule.needs_particular_reviewer).then(|| {
        format!(
            "the branch needs a code owner's approval, and that of the submitter, {authors}, \
             may be the only one; dismiss the submitter's review"
        )
    })
}
