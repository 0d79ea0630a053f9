//! The calls that a delivery makes to a forge, in one trait for each subject.

use async_trait::async_trait;
use url::Url;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::issue_url::IssueUrl;
use zeroshot_protocol::source::Branch;

use crate::activity::Activity;
use crate::error::Result;
use crate::model::{
    ApprovalRule, Author, Check, Checks, Comment, MergeMethod, MergeOutcome, MergeQueue,
    PullRequest, QueueRemoval, TitleAndBody,
};

/// One repository on a forge.
pub trait Forge:
    PullRequests + LabelsAndReviewers + Ci + Reviews + Merging + Issues + Activity + Send + Sync
{
}

impl<T> Forge for T where
    T: PullRequests + LabelsAndReviewers + Ci + Reviews + Merging + Issues + Activity + Send + Sync
{
}

#[async_trait]
pub trait PullRequests {
    /// Returns the URL of the repository's web page.
    fn page(&self) -> &Url;

    /// Fails unless the credentials may open a pull request into `base`, and perhaps merge it.
    async fn check_permissions(&self, base: &Branch, will_merge: bool) -> Result<()>;

    /// Returns the number of the latest pull request from `branch`, whether it is open or not.
    async fn find_pull(&self, branch: &str) -> Result<Option<u64>>;
    async fn open_pull(
        &self,
        branch: &str,
        base: &Branch,
        text: &TitleAndBody,
        is_draft: bool,
    ) -> Result<u64>;
    /// Replaces the description. The title is kept, since that is where a person marks a draft.
    async fn update_description(&self, number: u64, body: &str) -> Result<()>;
    async fn pull(&self, number: u64) -> Result<PullRequest>;
    /// Returns the head commit of a recently merged pull request, if there is one.
    async fn recently_merged_head(&self) -> Result<Option<ObjectId>>;
    /// Returns the commit at which the pull request's branch left its base.
    async fn fork_point(&self, pull: &PullRequest) -> Result<ObjectId>;
}

/// Labels and requests for review. Adding one that a pull request has already changes nothing.
#[async_trait]
pub trait LabelsAndReviewers {
    /// Returns false if the forge is known not to have the label.
    async fn has_label(&self, name: &str) -> Result<bool>;
    async fn add_labels(&self, pull: &PullRequest, names: &[&str]) -> Result<()>;
    /// Returns false if a review is known to be impossible from this user, or `OWNER/TEAM`.
    async fn has_reviewer(&self, name: &str) -> Result<bool>;
    async fn request_reviews(&self, pull: &PullRequest, names: &[&str]) -> Result<()>;
}

#[async_trait]
pub trait Ci {
    /// Returns the latest result of each check on `commit`. With `pull`, the checks on the forge's
    /// trial merge of that pull request are included.
    async fn checks(&self, commit: &ObjectId, pull: Option<&PullRequest>) -> Result<Checks>;
    /// Returns the names of the checks that `base` requires, as glob patterns.
    async fn required_checks(&self, base: &Branch) -> Result<Vec<String>>;
    /// Returns the end of a failed check's log, if the forge has it.
    async fn log(&self, check: &Check, commit: &ObjectId) -> Result<Option<String>>;
    /// Runs a failed check again, if it has a `rerun`.
    async fn rerun(&self, check: &Check, commit: &ObjectId) -> Result<()>;
    /// Returns a warning if the token cannot read all of the repository's CI.
    async fn ci_access_warning(&self, commit: &ObjectId) -> Result<Option<&'static str>>;
}

#[async_trait]
pub trait Reviews {
    /// Returns the comments and reviews on a pull request that are not resolved or dismissed.
    async fn feedback(&self, number: u64) -> Result<Vec<Comment>>;
    /// Returns the reviewers whose request for changes still applies.
    async fn blocking_reviewers(&self, number: u64) -> Result<Vec<Author>>;
    /// Returns the rules that require approvals. An unmet rule may be left out if it makes the
    /// pull request `Mergeability::Blocked`.
    async fn approval_rules(&self, pull: &PullRequest) -> Result<Vec<ApprovalRule>>;
    async fn may_write(&self, author: &Author) -> Result<bool>;
}

#[async_trait]
pub trait Merging {
    async fn queue(&self, pull: &PullRequest) -> Result<MergeQueue>;
    /// Chooses among the ways to merge that the repository allows.
    async fn merge_method(&self, pull: &PullRequest, queue: MergeQueue) -> Result<MergeMethod>;
    /// Asks to merge `pull.head` and no other commit, in a single request.
    async fn merge(
        &self,
        pull: &PullRequest,
        method: MergeMethod,
        text: &TitleAndBody,
    ) -> Result<MergeOutcome>;
    /// Asks to take the pull request out of its merge queue. Only `queue` can tell that it has
    /// left.
    async fn dequeue(&self, pull: &PullRequest) -> Result<()>;
    /// Returns why the pull request last left its merge queue.
    async fn queue_removal(&self, pull: &PullRequest) -> Result<QueueRemoval>;
}

#[async_trait]
pub trait Issues {
    async fn issue(&self, number: u64) -> Result<TitleAndBody>;
    async fn comments(&self, issue_url: &IssueUrl) -> Result<Vec<Comment>>;
    async fn check_comment_permission(&self, issue_url: &IssueUrl) -> Result<()>;
    /// Posts a comment, and returns its id.
    async fn comment(&self, issue_url: &IssueUrl, body: &str) -> Result<String>;
    async fn edit_comment(&self, issue_url: &IssueUrl, id: &str, body: &str) -> Result<()>;
}
