//! Reads the comments, reviews and approvals of a pull request on Gitea.

use async_trait::async_trait;

use super::Gitea;
use crate::common;
use crate::error::{Result, explain_refusal, none_if_absent};
use crate::replies::common::{ReviewState, Team, User};
use crate::replies::gitea::{self as reply, InlineComment};
use crate::{Approval, ApprovalRule, Author, Comment, PullRequest, Reviews, location};

#[async_trait]
impl Reviews for Gitea {
    async fn feedback(&self, number: u64) -> Result<Vec<Comment>> {
        let mut comments = self.common.comments(number).await?;
        for review in self.common.reviews(number).await? {
            if review.state == ReviewState::Pending || review.dismissed {
                continue;
            }
            if review.state != ReviewState::Approved {
                comments.push(common::comment("review-", &review.comment));
            }
            if review.comments_count != Some(0) {
                let path = format!("/pulls/{number}/reviews/{}/comments", review.comment.id);
                let inline: Vec<InlineComment> = self.common.api.get(&path).await?;
                let open = inline.into_iter().filter(|one| one.resolver.is_none());
                comments.extend(open.map(|one| {
                    let location = location(one.path.clone(), one.line());
                    common::inline_comment(&one.comment, Some(&review), location)
                }));
            }
        }
        Ok(comments)
    }

    /// Only an admin may ask for another user's permission, so this starts from the possible
    /// assignees. Those are the writers, and the members of read-only teams.
    async fn may_write(&self, author: &Author) -> Result<bool> {
        let api = &self.common.api;
        let name = &author.name;
        let assignees: Vec<User> = api.get("/assignees").await?;
        if !assignees.iter().any(|user| user.id == author.id) {
            return Ok(false);
        }
        // A repository that belongs to a person has no teams.
        let teams =
            none_if_absent(&[405], api.get_all_pages("/teams", None).await)?.unwrap_or_default();
        let writes = |team: &Team| {
            let right = team
                .units_map
                .as_ref()
                .and_then(|units| units.get("repo.code"));
            right.is_some_and(|right| right.may_write())
        };
        if teams.iter().all(writes) {
            return Ok(true);
        }
        let permission = self.common.has_write_permission(author).await;
        let advice = format!(
            "cannot tell if {name}, who has commented, may write; make the token's user an admin \
             of the repository and resume, or run with `--no-pr-feedback`"
        );
        explain_refusal(permission, &advice)
    }

    async fn blocking_reviewers(&self, number: u64) -> Result<Vec<Author>> {
        self.common.blocking_reviewers(number).await
    }

    async fn approval_rules(&self, pull: &PullRequest) -> Result<Vec<ApprovalRule>> {
        let branch: reply::Branch = self.common.branch(&pull.base).await?;
        let reviews = self.common.approvals(pull.number).await?;
        let approvals = reviews
            .iter()
            .filter(|review| review.official)
            .map(|review| Approval {
                login: common::author(&review.comment).name,
                is_stale: review.stale,
            });
        Ok(vec![ApprovalRule {
            required: branch.required_approvals,
            needs_particular_reviewer: false,
            approvals: approvals.collect(),
        }])
    }
}
