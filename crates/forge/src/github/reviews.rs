//! Reads the comments, reviews and approvals of a pull request on GitHub.

use std::collections::HashSet;

use async_trait::async_trait;
use zeroshot_error::bail;

use super::GitHub;
use super::graphql::unanswered;
use crate::common;
use crate::error::{Result, none_if_absent};
use crate::replies::common::ReviewState;
use crate::replies::github::{InlineComment, Rule};
use crate::replies::github_graphql::{BaseRules, ReviewThreads};
use crate::{
    Approval, ApprovalRule, Author, Comment, Mergeability, PullRequest, PullRequestState, Reviews,
    location,
};

/// Unlike the branch's protection rule itself, `refUpdateRule` needs no right to administer.
const REQUIRED_APPROVALS: &str =
    "baseRef { refUpdateRule { requiredApprovingReviewCount requiresCodeOwnerReviews } }";
const THREADS: &str = "reviewThreads(first: 100, after: $after) \
    { pageInfo { hasNextPage endCursor } \
    nodes { isResolved comments(first: 1) { nodes { id } } } }";
const MAX_THREAD_PAGES: usize = 100;

impl GitHub {
    /// Combines the branch's protection and all its rulesets into the strictest rule.
    async fn approval_rule(
        &self,
        pull: &PullRequest,
        approvals: Vec<Approval>,
    ) -> Result<ApprovalRule> {
        let found: BaseRules = self
            .query_pull(pull.number, REQUIRED_APPROVALS, None)
            .await?
            .map_err(|errors| unanswered("how many approvals it requires", &errors))?;
        let mut combined = ApprovalRule {
            required: 0,
            needs_particular_reviewer: false,
            approvals,
        };
        if let Some(protection) = found.base_ref.ref_update_rule {
            combined.required = protection.required_approving_review_count.unwrap_or(0);
            combined.needs_particular_reviewer = protection.requires_code_owner_reviews;
        }
        for rule in self.rules(&pull.base).await? {
            if let Rule::PullRequest { parameters } = rule {
                let count = parameters.required_approving_review_count;
                combined.required = combined.required.max(count);
                combined.needs_particular_reviewer |= parameters.require_code_owner_review;
            }
        }
        Ok(combined)
    }

    /// Returns the id of the first comment of each resolved thread. Only GraphQL knows which are.
    async fn resolved_threads(
        &self,
        number: u64,
        comments: &[InlineComment],
    ) -> Result<HashSet<u64>> {
        let mut resolved = HashSet::new();
        if comments.is_empty() {
            return Ok(resolved);
        }
        let mut cursor = None;
        for _ in 0..MAX_THREAD_PAGES {
            let threads = match self
                .query_pull::<ReviewThreads>(number, THREADS, cursor.as_deref())
                .await
            {
                Ok(Ok(found)) => found.review_threads,
                Err(error) if !error.is_unexpected_reply() => return Err(error),
                // In doubt, a comment is not resolved.
                Ok(Err(_)) | Err(_) => return Ok(resolved),
            };
            let first_comments = threads
                .nodes
                .into_iter()
                .filter(|thread| thread.is_resolved);
            let node_ids: HashSet<_> = first_comments
                .flat_map(|thread| thread.comments.nodes)
                .map(|comment| comment.id)
                .collect();
            let found = comments
                .iter()
                .filter(|one| node_ids.contains(&one.node_id));
            resolved.extend(found.map(|one| one.comment.id));
            if !threads.page_info.has_next_page {
                return Ok(resolved);
            }
            cursor = threads.page_info.end_cursor;
        }
        bail!("the pull request has over {MAX_THREAD_PAGES} pages of review threads")
    }
}

#[async_trait]
impl Reviews for GitHub {
    async fn feedback(&self, number: u64) -> Result<Vec<Comment>> {
        let mut comments = self.common.comments(number).await?;
        let reviews = self.common.reviews(number).await?;
        let asking = reviews.iter().filter(|review| {
            matches!(
                review.state,
                ReviewState::ChangesRequested | ReviewState::Commented
            )
        });
        comments.extend(asking.map(|review| common::comment("review-", &review.comment)));
        let inline: Vec<InlineComment> = self
            .common
            .api
            .get_all_pages(&format!("/pulls/{number}/comments"), None)
            .await?;
        let review_of = |inline: &InlineComment| {
            let id = inline.pull_request_review_id?;
            reviews.iter().find(|review| review.comment.id == id)
        };
        let resolved = self.resolved_threads(number, &inline).await?;
        let open = inline.into_iter().filter(|one| {
            let thread = one.in_reply_to_id.unwrap_or(one.comment.id);
            let is_unsent =
                review_of(one).is_some_and(|review| review.state == ReviewState::Pending);
            !is_unsent && !resolved.contains(&thread)
        });
        comments.extend(open.map(|one| {
            let location = location(one.path.clone(), one.line.or(one.original_line));
            common::inline_comment(&one.comment, review_of(&one), location)
        }));
        Ok(comments)
    }

    async fn may_write(&self, author: &Author) -> Result<bool> {
        Ok(
            none_if_absent(&[404], self.common.has_write_permission(author).await)?
                .unwrap_or(false),
        )
    }

    async fn blocking_reviewers(&self, number: u64) -> Result<Vec<Author>> {
        self.common.blocking_reviewers(number).await
    }

    async fn approval_rules(&self, pull: &PullRequest) -> Result<Vec<ApprovalRule>> {
        let mut approvals = Vec::new();
        for review in self.common.approvals(pull.number).await? {
            let author = common::author(&review.comment);
            // An App is not a collaborator, but its approval counts.
            if author.is_bot || self.may_write(&author).await? {
                approvals.push(Approval {
                    login: author.name,
                    is_stale: false,
                });
            }
        }
        let is_restricted = matches!(
            pull.state,
            PullRequestState::Open(Mergeability::Restricted(_))
        );
        if approvals.is_empty() && !is_restricted {
            return Ok(Vec::new());
        }
        Ok(vec![self.approval_rule(pull, approvals).await?])
    }
}
