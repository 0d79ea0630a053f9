//! Translates the APIs of GitHub, GitLab and Gitea into one interface, [`Forge`].
//!
//! Nothing here decides what to do. The executor's `delivery` module does that.

mod api;
mod app;
mod common;
mod discovery;
mod error;
mod gitea;
mod github;
mod gitlab;
mod replies;
mod repository_url;

use std::path::PathBuf;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;
use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::issue_url::IssueUrl;
use zeroshot_protocol::source::{Address, Branch};

pub use self::app::installation_token;
pub use self::discovery::connect;
pub use self::error::{Error, Result, ignore_statuses};
pub use self::repository_url::forge_origin;

/// Names a repository, and holds what is needed to reach its forge.
#[derive(Clone)]
pub struct ForgeAccess {
    pub address: Address,
    pub credentials: Option<GitCredentials>,
    /// A file with the certificate authorities to trust.
    pub authorities: Option<PathBuf>,
}

/// One repository on a forge.
#[async_trait]
pub trait Forge: Send + Sync {
    /// Returns the URL of the repository's web page.
    fn page(&self) -> &Url;

    /// Fails unless the credentials may open a pull request into `base`, and perhaps merge it.
    async fn check_permissions(&self, base: &Branch, will_merge: bool) -> Result<()>;

    /// Returns the number of the latest pull request from `branch`, whether it is open or not.
    async fn find_pull(&self, branch: &str) -> Result<Option<u64>>;
    async fn open_pull(&self, branch: &str, base: &Branch, text: &TitleAndBody) -> Result<u64>;
    /// Replaces the description. The title is kept, since that is where a person marks a draft.
    async fn update_description(&self, number: u64, body: &str) -> Result<()>;
    async fn pull(&self, number: u64) -> Result<PullRequest>;
    /// Returns the head commit of a recently merged pull request, if there is one.
    async fn recently_merged_head(&self) -> Result<Option<ObjectId>>;
    /// Returns the commit at which the pull request's branch left its base.
    async fn fork_point(&self, pull: &PullRequest) -> Result<ObjectId>;

    /// Returns the latest result of each check on `commit`. With `pull`, the checks on the forge's
    /// trial merge of that pull request are included.
    async fn checks(&self, commit: &ObjectId, pull: Option<&PullRequest>) -> Result<Vec<Check>>;
    /// Returns the names of the checks that `base` requires, as glob patterns.
    async fn required_checks(&self, base: &Branch) -> Result<Vec<String>>;
    /// Returns the end of a failed check's log, if the forge has it.
    async fn log(&self, check: &Check, commit: &ObjectId) -> Result<Option<String>>;

    /// Returns the comments and reviews on a pull request that are not resolved or dismissed.
    async fn feedback(&self, number: u64) -> Result<Vec<Comment>>;
    /// Returns the reviewers whose request for changes still applies. A forge whose `Mergeability`
    /// already reflects such requests may return none.
    async fn blocking_reviewers(&self, number: u64) -> Result<Vec<Author>>;
    /// Returns the rules that require approvals. An unmet rule may be left out if the pull
    /// request's `Mergeability` already reflects it.
    async fn approval_rules(&self, pull: &PullRequest) -> Result<Vec<ApprovalRule>>;
    async fn may_write(&self, author: &Author) -> Result<bool>;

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

    async fn issue(&self, number: u64) -> Result<TitleAndBody>;
    async fn comments(&self, issue_url: &IssueUrl) -> Result<Vec<Comment>>;
    async fn check_comment_permission(&self, issue_url: &IssueUrl) -> Result<()>;
    async fn comment(&self, issue_url: &IssueUrl, body: &str) -> Result<()>;
}

#[derive(Debug, Clone, PartialEq)]
pub struct TitleAndBody {
    pub title: String,
    pub body: String,
}

pub struct PullRequest {
    pub number: u64,
    pub url: String,
    pub text: TitleAndBody,
    pub state: PullRequestState,
    pub head: ObjectId,
    pub branch: String,
    pub base: String,
    /// The forge's whole reply, from which its later calls take forge-specific fields.
    raw: Value,
}

impl PullRequest {
    fn reply<T: DeserializeOwned>(&self) -> Result<T> {
        api::decode(&self.url, &self.raw)
    }
}

#[derive(Debug, PartialEq)]
pub enum PullRequestState {
    Open(Mergeability),
    Closed,
    Merged(ObjectId),
}

/// Whether the forge would merge an open pull request. Each text is the forge's name for the state.
#[derive(Debug, PartialEq)]
pub enum Mergeability {
    Mergeable,
    Conflicting,
    /// The branch must be brought up to date with its base first.
    Behind,
    /// A person or a policy prevents the merge.
    Blocked(String),
    /// The forge has not worked it out yet, or reports a state that is not known here.
    Unknown(String),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Check {
    pub name: String,
    pub result: CheckResult,
    /// The check's description, and a link to its details.
    pub summary: String,
    /// The id with which the forge finds the check's log.
    pub job: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum CheckResult {
    Passed,
    /// The check did not run, or is allowed to fail.
    Skipped,
    Pending,
    Failed,
    /// A state that is neither a pass nor something to repair, such as `cancelled`.
    Other(String),
}

pub struct Comment {
    /// An id that is unique within the pull request.
    pub id: String,
    pub url: String,
    pub author: Author,
    /// The file and line that the comment is on.
    pub location: Option<String>,
    pub body: String,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Author {
    pub id: i64,
    pub name: String,
    pub is_bot: bool,
}

pub struct ApprovalRule {
    pub required: usize,
    /// Whether the rule also needs an approval from particular people, such as code owners, and the
    /// forge does not say which approvals are theirs.
    pub needs_particular_reviewer: bool,
    /// The approvals that the forge may count towards the rule.
    pub approvals: Vec<Approval>,
}

pub struct Approval {
    pub login: String,
    /// Whether the files have changed since, and the forge does not say if the approval still
    /// counts.
    pub is_stale: bool,
}

/// Whether the repository has a merge queue or train, and whether the pull request is in it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum MergeQueue {
    None,
    NotQueued,
    Queued,
}

#[derive(Clone, Copy, PartialEq)]
pub enum MergeMethod {
    Enqueue,
    /// A direct merge, with the forge's name for the method, such as `squash`.
    Direct(&'static str),
}

pub enum MergeOutcome {
    Requested,
    Behind,
    /// The forge will not merge yet, for the reason in its message.
    Refused(String),
}

fn commit(id: Option<&str>) -> Result<ObjectId> {
    // A forge that has only just been pushed to may not have it yet.
    let id = id.and_then(|id| id.parse().ok());
    id.ok_or_else(|| Error::unavailable("the forge names no commit yet"))
}

fn location(path: Option<String>, line: Option<u64>) -> Option<String> {
    let path = path?;
    Some(match line {
        Some(line) => format!("{path}:{line}"),
        None => path,
    })
}

/// Joins the parts of a check's summary that the forge has given.
fn summary(parts: &[&Option<String>]) -> String {
    let given: Vec<_> = parts.iter().filter_map(|part| part.as_deref()).collect();
    given.join(" ")
}

/// Percent-encodes one segment of a path, or a value in a query.
fn encoded(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes())
        .collect::<String>()
        .replace('+', "%20")
}
