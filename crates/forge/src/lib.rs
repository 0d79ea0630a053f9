//! What delivery needs of GitHub, GitLab and Gitea. Nothing here decides anything.

mod api;
mod app;
mod discovery;
mod gitea;
mod github;
mod gitlab;
mod hub;
mod replies;

use std::path::PathBuf;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;
use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::discussion::Discussion;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::source::{Address, Branch};

pub use self::api::{TransientError, ignore_statuses};
pub use self::app::installation_token;
pub use self::discovery::{connect, forge_origin};

/// Names a repository, and holds what is needed to reach its forge.
#[derive(Clone)]
pub struct ForgeAccess {
    pub address: Address,
    pub credentials: Option<GitCredentials>,
    /// A file with the certificate authorities to trust.
    pub authorities: Option<PathBuf>,
}

#[async_trait]
pub trait Forge: Send + Sync {
    /// The repository's page.
    fn page(&self) -> &Url;

    /// Fails unless the credentials may open a pull request into `base`, and perhaps merge it.
    async fn check_rights(&self, base: &Branch, is_to_merge: bool) -> anyhow::Result<()>;

    /// In any state.
    async fn find_pull(&self, branch: &str) -> anyhow::Result<Option<u64>>;
    async fn open_pull(&self, branch: &str, base: &Branch, text: &Text) -> anyhow::Result<u64>;
    /// The title stays, since that is where a person marks a draft.
    async fn describe_pull(&self, number: u64, body: &str) -> anyhow::Result<()>;
    async fn pull(&self, number: u64) -> anyhow::Result<PullRequest>;
    /// The head of one that was lately merged.
    async fn merged_head(&self) -> anyhow::Result<Option<ObjectId>>;
    /// Where its branch left its base.
    async fn fork_point(&self, pull: &PullRequest) -> anyhow::Result<ObjectId>;

    /// The latest of each check on the commit, or on a trial merge of the pull request whose head it is.
    async fn checks(
        &self,
        commit: &ObjectId,
        pull: Option<&PullRequest>,
    ) -> anyhow::Result<Vec<Check>>;
    /// Names, or patterns of them.
    async fn required_checks(&self, base: &Branch) -> anyhow::Result<Vec<String>>;
    /// The end of a failed check's log, if the forge has it.
    async fn log(&self, check: &Check, commit: &ObjectId) -> anyhow::Result<Option<String>>;

    /// What people have said of a pull request, and have not withdrawn.
    async fn feedback(&self, number: u64) -> anyhow::Result<Vec<Comment>>;
    /// Whose request for changes stands, unless the pull request's own `Standing` tells of that.
    async fn blocking_reviewers(&self, number: u64) -> anyhow::Result<Vec<Author>>;
    /// The forge's rules that ask for approvals. One that is not met may be left out if the pull
    /// request's own `Standing` tells of that.
    async fn approval_rules(&self, pull: &PullRequest) -> anyhow::Result<Vec<ApprovalRule>>;
    async fn may_write(&self, author: &Author) -> anyhow::Result<bool>;

    async fn queue(&self, pull: &PullRequest) -> anyhow::Result<Queue>;
    /// Chooses among the ways to merge that the repository allows.
    async fn merge_method(&self, pull: &PullRequest, queue: Queue) -> anyhow::Result<MergeMethod>;
    /// Asks to merge `pull.head` and no other commit, in a single request.
    async fn merge(
        &self,
        pull: &PullRequest,
        method: MergeMethod,
        text: &Text,
    ) -> anyhow::Result<MergeOutcome>;
    /// Asks to take the pull request out of its merge queue. Only `queue` can tell that it has left.
    async fn dequeue(&self, pull: &PullRequest) -> anyhow::Result<()>;

    async fn issue(&self, number: u64) -> anyhow::Result<Text>;
    async fn comments(&self, on: &Discussion) -> anyhow::Result<Vec<Comment>>;
    async fn check_right_to_comment(&self, on: &Discussion) -> anyhow::Result<()>;
    async fn comment(&self, on: &Discussion, body: &str) -> anyhow::Result<()>;
}

#[derive(Debug, Clone, PartialEq)]
pub struct Text {
    pub title: String,
    pub body: String,
}

pub struct PullRequest {
    pub number: u64,
    pub url: String,
    pub text: Text,
    pub state: State,
    pub head: ObjectId,
    pub branch: String,
    pub base: String,
    /// The forge's whole answer, for its own further calls.
    raw: Value,
}

impl PullRequest {
    fn reply<T: DeserializeOwned>(&self) -> anyhow::Result<T> {
        api::decode(&self.url, &self.raw)
    }
}

#[derive(Debug, PartialEq)]
pub enum State {
    Open(Standing),
    Closed,
    Merged(ObjectId),
}

/// Whether the forge would merge an open pull request. The texts are its own words.
#[derive(Debug, PartialEq)]
pub enum Standing {
    Mergeable,
    Conflicting,
    /// It must have all of its base first.
    Behind,
    /// By a person or a policy.
    Held(String),
    /// It is being worked out, or is a state that we do not know.
    Unsettled(String),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Check {
    pub name: String,
    pub result: CheckResult,
    /// What it says of itself, and where to read more.
    pub summary: String,
    /// The forge's handle for its log.
    pub job: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum CheckResult {
    Passed,
    /// It did not run, or does not count.
    Skipped,
    Pending,
    Failed,
    /// Neither green nor a thing to repair, such as `cancelled`.
    Other(String),
}

pub struct Comment {
    /// Unique in its pull request.
    pub id: String,
    pub url: String,
    pub author: Author,
    /// The file and line that it is on.
    pub place: Option<String>,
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
    /// Those that the forge may count towards it.
    pub approvals: Vec<Approval>,
}

pub struct Approval {
    pub login: String,
    /// Whether it is of earlier files, and the forge does not say if it still counts.
    pub is_stale: bool,
}

/// A pull request's place in a merge queue or train.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Queue {
    None,
    Outside,
    Inside,
}

#[derive(Clone, Copy, PartialEq)]
pub enum MergeMethod {
    Enqueue,
    /// With the forge's own name for it, such as `squash`.
    Direct(&'static str),
}

pub enum MergeOutcome {
    Asked,
    Behind,
    /// For now, in the forge's words.
    Refused(String),
}

fn commit(id: Option<&str>) -> anyhow::Result<ObjectId> {
    // A forge that has only just been pushed to may not have it yet.
    let id = id.and_then(|id| id.parse().ok());
    id.ok_or_else(|| TransientError::soon("the forge names no commit yet").into())
}

fn place(path: Option<String>, line: Option<u64>) -> Option<String> {
    Some(format!(
        "{}{}",
        path?,
        line.map(|line| format!(":{line}")).unwrap_or_default()
    ))
}

/// Joins the parts of a check's summary that the forge has given.
fn summary(parts: &[&Option<String>]) -> String {
    let given: Vec<_> = parts.iter().filter_map(|part| part.as_deref()).collect();
    given.join(" ")
}

/// As one part of a path, or as a value in a query.
fn encoded(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes())
        .collect::<String>()
        .replace('+', "%20")
}
