//! Reads what people do on GitLab's issues and merge requests.

use async_trait::async_trait;
use zeroshot_protocol::issue_url::IssueUrl;
use zeroshot_protocol::time::Timestamp;

use super::notes::{author, discussion_path};
use super::{GitLab, text_of};
use crate::activity::parse_page;
use crate::error::{Result, ignore_statuses};
use crate::replies::gitlab::{IssueDetails, LabelEvent, Note};
use crate::{Activity, Author, Issue, Issues, Labelling, LastEdit, TimelineEvent, encoded};

#[async_trait]
impl Activity for GitLab {
    fn now(&self) -> Timestamp {
        self.api.now()
    }

    async fn changed_issues(&self, since: Timestamp) -> Result<Vec<Issue>> {
        let since = encoded(&since.to_string());
        let path = |kind| {
            format!(
                "{}/{kind}?scope=all&updated_after={since}",
                self.project_path
            )
        };
        // A project that tracks its issues elsewhere has them turned off.
        let issues = self.api.get_all_pages(&path("issues"), None).await;
        let mut listed = ignore_statuses(&[403], issues)?.unwrap_or_default();
        listed.extend(
            self.api
                .get_all_pages::<IssueDetails>(&path("merge_requests"), None)
                .await?,
        );
        listed.into_iter().map(issue).collect()
    }

    async fn read_issue(&self, issue_url: &IssueUrl) -> Result<Issue> {
        let path = format!("{}/{}", self.project_path, discussion_path(issue_url));
        issue(self.api.get(&path).await?)
    }

    async fn timeline(&self, issue_url: &IssueUrl) -> Result<Vec<TimelineEvent>> {
        let discussion = discussion_path(issue_url);
        let path = format!("{}/{discussion}/resource_label_events", self.project_path);
        let label_events: Vec<LabelEvent> = self.api.get_all_pages(&path, None).await?;
        let additions = label_events
            .into_iter()
            .filter(|event| event.action == "add");
        let labellings = additions.filter_map(|event| {
            Some(TimelineEvent::Labelled(Labelling {
                id: event.id,
                label: event.label?.name,
                actor: event.user.map_or_else(Author::ghost, author),
                at: event.created_at.0,
            }))
        });
        let comments = self.comments(issue_url).await?.into_iter();
        let mut events = Vec::from_iter(labellings.chain(comments.map(TimelineEvent::Commented)));
        events.sort_by_key(TimelineEvent::at);
        Ok(events)
    }

    async fn last_edit(&self, issue: &Issue) -> Result<LastEdit> {
        let notes = self.notes_at(&self.notes_path(&issue.url)).await?;
        let edits = notes.iter().filter(|note| reports_edit(note));
        // An edit with no time may be the issue's latest change.
        let times = edits.map(|note| note.created_at.map_or(issue.updated_at, |time| time.0));
        Ok(times.max().into())
    }

    async fn is_bot(&self, author: &Author) -> Result<bool> {
        Ok(author.is_bot || self.has_bot_account(author).await?)
    }
}

/// GitLab writes these notes in English for every user, as Markdown or as HTML.
fn reports_edit(note: &Note) -> bool {
    let text = note.body.trim_start_matches("<p>");
    note.system
        && (text.starts_with("changed title") || text.starts_with("changed the description"))
}

fn issue(details: IssueDetails) -> Result<Issue> {
    Ok(Issue {
        url: parse_page(&details.web_url)?,
        page: details.web_url,
        text: text_of(details.issue),
        author: details.author.map_or_else(Author::ghost, author),
        labels: details.labels,
        is_open: details.state == "opened",
        created_at: details.created_at.0,
        updated_at: details.updated_at.0,
    })
}
