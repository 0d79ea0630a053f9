//! Reads issues and their timelines, through the part of GitHub's API that Gitea shares.

use async_trait::async_trait;
use zeroshot_protocol::issue_url::IssueUrl;
use zeroshot_protocol::time::Timestamp;

use crate::activity::parse_page;
use crate::common::{self, GitHubCompatibleApi, account};
use crate::error::Result;
use crate::replies::common::{self as reply, IssueDetails, PullState, TimelineEntry};
use crate::{Activity, Issue, Labelling, LastEdit, TimelineEvent, TitleAndBody, encoded};

/// Tells when an issue's body was last edited, which GitHub and Gitea do in different ways.
#[async_trait]
pub trait BodyHistory {
    async fn body_edited_at(&self, issue_url: &IssueUrl) -> Result<BodyEdit>;
}

pub enum BodyEdit {
    Never,
    At(Timestamp),
    Unknown,
}

impl GitHubCompatibleApi {
    async fn timeline_entries(&self, issue_url: &IssueUrl) -> Result<Vec<TimelineEntry>> {
        let path = format!("/issues/{}/timeline", issue_url.number);
        // Gitea lists `null` in place of a reference from a comment that has been deleted.
        let entries: Vec<Option<_>> = self.api.get_all_pages(&path, None).await?;
        Ok(entries.into_iter().flatten().collect())
    }
}

#[async_trait]
impl<T: AsRef<GitHubCompatibleApi> + BodyHistory + Sync> Activity for T {
    fn now(&self) -> Timestamp {
        self.as_ref().api.now()
    }

    async fn changed_issues(&self, since: Timestamp) -> Result<Vec<Issue>> {
        // Closed issues are listed too, so that closing one does not shift the later pages.
        let path = format!("/issues?state=all&since={}", encoded(&since.to_string()));
        let listed = self.as_ref().api.get_all_pages(&path, None).await?;
        listed.into_iter().map(issue).collect()
    }

    async fn read_issue(&self, issue_url: &IssueUrl) -> Result<Issue> {
        let path = format!("/issues/{}", issue_url.number);
        issue(self.as_ref().api.get(&path).await?)
    }

    async fn timeline(&self, issue_url: &IssueUrl) -> Result<Vec<TimelineEvent>> {
        let entries = self.as_ref().timeline_entries(issue_url).await?;
        Ok(entries.into_iter().filter_map(timeline_event).collect())
    }

    async fn last_edit(&self, issue: &Issue) -> Result<LastEdit> {
        let entries = self.as_ref().timeline_entries(&issue.url).await?;
        let is_rename =
            |entry: &&TimelineEntry| matches!(&*entry.event, "renamed" | "change_title");
        let renames = entries.iter().filter(is_rename);
        let renamed_at = renames.filter_map(|entry| Some(entry.created_at?.0)).max();
        Ok(match self.body_edited_at(&issue.url).await? {
            BodyEdit::Never => renamed_at.into(),
            BodyEdit::At(time) => renamed_at.max(Some(time)).into(),
            BodyEdit::Unknown => {
                let times = entries
                    .iter()
                    .filter_map(|entry| entry.created_at.max(entry.updated_at));
                LastEdit::Unknown {
                    renamed_at,
                    last_recorded_at: times.max().map_or(issue.created_at, |time| time.0),
                }
            }
        })
    }
}

fn issue(details: IssueDetails) -> Result<Issue> {
    Ok(Issue {
        url: parse_page(&details.html_url)?,
        page: details.html_url,
        text: TitleAndBody {
            title: details.issue.title,
            body: details.issue.body.unwrap_or_default(),
        },
        author: account(details.user.as_ref()),
        labels: details.labels.into_iter().map(|label| label.name).collect(),
        is_open: matches!(details.state, PullState::Open),
        created_at: details.created_at.0,
        updated_at: details.updated_at.0,
    })
}

fn timeline_event(entry: TimelineEntry) -> Option<TimelineEvent> {
    let id = entry.id?;
    let created_at = entry.created_at?;
    let user = entry.user.or(entry.actor);
    match (entry.event.as_str(), entry.body.as_deref()) {
        // On Gitea, the body is `1` for a label that was added, and empty for one that was removed.
        ("labeled", _) | ("label", Some("1")) => Some(TimelineEvent::Labelled(Labelling {
            id,
            label: entry.label?.name,
            actor: account(user.as_ref()),
            at: created_at.0,
        })),
        ("commented" | "comment", _) => {
            let reply = reply::Comment {
                id,
                html_url: entry.html_url,
                user,
                body: entry.body,
                created_at: Some(created_at),
                updated_at: entry.updated_at,
                submitted_at: None,
            };
            Some(TimelineEvent::Commented(common::comment("", &reply)))
        }
        _ => None,
    }
}
