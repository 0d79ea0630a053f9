//! What people do on a repository's issues and pull requests, as a trigger reads it. Every time here
//! is on the forge's clock.

use async_trait::async_trait;
use zeroshot_protocol::issue_url::IssueUrl;
use zeroshot_protocol::time::Timestamp;

use crate::error::Result;
use crate::model::{Author, Comment, TitleAndBody};

#[async_trait]
pub trait Activity {
    /// Returns the time on the forge's clock. It may be up to a second early, and is never late.
    fn now(&self) -> Timestamp;
    /// Returns the issues and pull requests, open or not, that have changed at or after `since`.
    async fn changed_issues(&self, since: Timestamp) -> Result<Vec<Issue>>;
    async fn read_issue(&self, issue_url: &IssueUrl) -> Result<Issue>;
    /// Returns the labels that were added and the comments that were written, oldest first.
    async fn timeline(&self, issue_url: &IssueUrl) -> Result<Vec<TimelineEvent>>;
    /// Returns when the title or the body was last edited.
    async fn last_edit(&self, issue: &Issue) -> Result<LastEdit>;
    async fn is_bot(&self, author: &Author) -> Result<bool> {
        Ok(author.is_bot)
    }
}

/// An issue or a pull request.
pub struct Issue {
    /// The web page, as the forge spells it.
    pub page: String,
    pub url: IssueUrl,
    pub text: TitleAndBody,
    pub author: Author,
    pub labels: Vec<String>,
    pub is_open: bool,
    pub created_at: Timestamp,
    /// On GitLab, a comment does not move this if it is less than a minute old.
    pub updated_at: Timestamp,
}

pub enum TimelineEvent {
    Labelled(Labelling),
    Commented(Comment),
}

/// The adding of a label.
pub struct Labelling {
    /// An id that is unique among the issue's labellings.
    pub id: u64,
    pub label: String,
    pub actor: Author,
    pub at: Timestamp,
}

pub enum LastEdit {
    Never,
    At(Timestamp),
    /// The forge does not tell about edits of the body. That is so for a private repository on Gitea.
    Unknown {
        /// When the title was last edited.
        renamed_at: Option<Timestamp>,
        /// The time of the last change of any kind that the forge has recorded.
        last_recorded_at: Timestamp,
    },
}

impl TimelineEvent {
    pub fn at(&self) -> Timestamp {
        match self {
            Self::Labelled(labelling) => labelling.at,
            Self::Commented(comment) => comment.written_at,
        }
    }
}

impl From<Option<Timestamp>> for LastEdit {
    fn from(time: Option<Timestamp>) -> Self {
        time.map_or(Self::Never, Self::At)
    }
}

pub(crate) fn parse_page(page: &str) -> Result<IssueUrl> {
    Ok(page.parse().map_err(zeroshot_error::Error::permanent)?)
}
