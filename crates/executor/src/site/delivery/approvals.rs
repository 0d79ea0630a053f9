//! Counts a pull request's approvals without the submitter's.
//!
//! A forge ignores the approval of a pull request's author. But the author of a run's pull request
//! is the token's account, so the forge would let the submitter approve their own work.

use super::Courier;
use zeroshot_forge::{Approval, ApprovalRule, Forge, PullRequest};

impl Courier<'_> {
    /// Returns why the merge must wait, if one of the forge's rules lacks other people's approvals.
    pub(super) async fn missing_approvals(
        &self,
        forge: &dyn Forge,
        pull: &PullRequest,
    ) -> anyhow::Result<Option<String>> {
        let brief = &self.site.brief;
        let is_submitters = |approval: &Approval| {
            let mut names = brief.forge_users.iter().chain([&brief.submitter]);
            names.any(|name| name.as_str().eq_ignore_ascii_case(&approval.login))
        };
        for ApprovalRule {
            required,
            approvals,
        } in forge.approval_rules(pull).await?
        {
            // If the forge ignores a stale approval, it counts the submitter's in its place.
            let submitter_approved = approvals.iter().any(is_submitters);
            let counted = approvals
                .iter()
                .filter(|approval| !is_submitters(approval))
                .filter(|approval| !(approval.is_stale && submitter_approved))
                .count();
            if counted < required {
                let note = match submitter_approved {
                    true => format!(
                        "; that of the submitter, {}, does not count",
                        brief.submitter
                    ),
                    false => String::new(),
                };
                return Ok(Some(format!(
                    "the pull request has {counted} of {required} required approvals{note}"
                )));
            }
        }
        Ok(None)
    }
}
