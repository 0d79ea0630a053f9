//! Translates the APIs of GitHub, GitLab and Gitea into one interface, [`Forge`].
//!
//! Nothing here decides what to do. The executor's `delivery` module does that.

mod activity;
mod api;
mod app;
mod common;
mod common_activity;
mod discovery;
mod error;
mod gitea;
mod github;
mod gitlab;
mod interface;
mod model;
mod replies;
mod repository_url;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::source::Address;
use zeroshot_proxy::ServerProxy;

pub use self::activity::{Activity, Issue, Labelling, LastEdit, TimelineEvent};
pub use self::api::TokenSource;
pub use self::app::{App, AppTokens};
pub use self::discovery::connect;
pub use self::error::{Error, Result, ignore_statuses};
pub use self::interface::{Ci, Forge, Issues, LabelsAndReviewers, Merging, PullRequests, Reviews};
pub use self::model::{
    Approval, ApprovalRule, Author, Check, CheckResult, Checks, Comment, HiddenChecks, MergeMethod,
    MergeOutcome, MergeQueue, Mergeability, PullRequest, PullRequestState, QueueRemoval,
    TitleAndBody,
};
pub use self::repository_url::forge_origin;

/// How the server's requests reach a forge or a Git remote.
#[derive(Clone, Default)]
pub struct Transport {
    /// A file with the certificate authorities to trust.
    pub authorities: Option<PathBuf>,
    /// Keeps the requests off private networks, if this server restricts them.
    pub proxy: Option<Arc<ServerProxy>>,
    /// Clones share this, so that they load the certificates once and reuse their connections.
    client: Arc<OnceLock<api::Client>>,
}

impl Transport {
    pub fn new(authorities: Option<PathBuf>, proxy: Option<Arc<ServerProxy>>) -> Self {
        Self {
            authorities,
            proxy,
            client: Arc::default(),
        }
    }
}

/// Names a repository, and holds what is needed to reach its forge.
#[derive(Clone)]
pub struct ForgeAccess {
    pub address: Address,
    pub credentials: Option<GitCredentials>,
    pub transport: Transport,
    /// The tokens that have been created, if the credentials are a GitHub App's.
    pub app_tokens: AppTokens,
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
