//! Reads the notes, reviews and approvals on GitLab, and posts notes.

use async_trait::async_trait;
use reqwest::Method;
use serde_json::json;
use zeroshot_protocol::issue_url::IssueUrl;

use super::{DEVELOPER, GitLab, text_of};
use crate::error::{Result, ignore_statuses, none_if_absent};
use crate::replies::Created;
use crate::replies::gitlab::{self as reply, Account, Member, Note, Reviewer, User};
use crate::{
    Approval, ApprovalRule, Author, Comment, Issues, PullRequest, Reviews, TitleAndBody, location,
};

impl GitLab {
    pub(super) fn notes_path(&self, issue_url: &IssueUrl) -> String {
        format!("{}/{}/notes", self.project_path, discussion_path(issue_url))
    }

    /// Lists a merge request's notes from the oldest to the newest.
    pub(super) async fn notes(&self, number: u64) -> Result<Vec<Note>> {
        let path = format!("{}/notes", self.merge_request_path(number));
        self.notes_at(&path).await
    }

    pub(super) async fn notes_at(&self, path: &str) -> Result<Vec<Note>> {
        let mut notes: Vec<Note> = self.api.get_all_pages(path, None).await?;
        notes.sort_by_key(|note| note.id);
        Ok(notes)
    }

    /// A service account can have any name, and only its user record shows that it is a bot.
    pub(super) async fn has_bot_account(&self, author: &Author) -> Result<bool> {
        let path = format!("/users/{}", author.id);
        let account = self.api.get::<Account>(&path).await;
        Ok(ignore_statuses(&[403, 404], account)?.is_some_and(|account| account.bot))
    }
}

#[async_trait]
impl Reviews for GitLab {
    async fn feedback(&self, number: u64) -> Result<Vec<Comment>> {
        let page = format!("{}/-/merge_requests/{number}", self.page);
        let notes = self.notes(number).await?.into_iter();
        let open = notes.filter(|note| !note.system && note.resolved != Some(true));
        Ok(open.map(|note| comment(note, &page)).collect())
    }

    async fn may_write(&self, author: &Author) -> Result<bool> {
        let path = format!("{}/members/all/{}", self.project_path, author.id);
        let member = none_if_absent(&[404], self.api.get::<Member>(&path).await)?;
        if member.is_none_or(|member| member.access_level < DEVELOPER) {
            return Ok(false);
        }
        Ok(!self.has_bot_account(author).await?)
    }

    /// A request for changes shows in the merge status only in the paid editions.
    async fn blocking_reviewers(&self, number: u64) -> Result<Vec<Author>> {
        let path = format!("{}/reviewers", self.merge_request_path(number));
        let reviewers = none_if_absent(
            &[404],
            self.api.get_all_pages::<Reviewer>(&path, None).await,
        )?;
        let objecting = reviewers
            .into_iter()
            .flatten()
            .filter(|one| one.state == "requested_changes");
        Ok(objecting.map(|reviewer| author(reviewer.user)).collect())
    }

    async fn approval_rules(&self, pull: &PullRequest) -> Result<Vec<ApprovalRule>> {
        let path = format!("{}/approval_state", self.merge_request_path(pull.number));
        // The free edition cannot require approvals.
        let state: Option<reply::ApprovalState> =
            none_if_absent(&[404], self.api.get(&path).await)?;
        let rules = state.into_iter().flat_map(|state| state.rules);
        // GitLab waives a rule that nobody can meet, and reports any other unmet one as
        // `not_approved`.
        let met = rules.filter(|rule| rule.approved_by.len() >= rule.approvals_required);
        let approval = |user: User| Approval {
            login: user.username,
            is_stale: false,
        };
        Ok(met
            .map(|rule| ApprovalRule {
                required: rule.approvals_required,
                needs_particular_reviewer: false,
                approvals: rule.approved_by.into_iter().map(approval).collect(),
            })
            .collect())
    }
}

#[async_trait]
impl Issues for GitLab {
    async fn issue(&self, number: u64) -> Result<TitleAndBody> {
        Ok(text_of(
            self.api
                .get(&format!("{}/issues/{number}", self.project_path))
                .await?,
        ))
    }

    async fn comments(&self, issue_url: &IssueUrl) -> Result<Vec<Comment>> {
        let page = format!("{}/-/{}", self.page, discussion_path(issue_url));
        let notes = self.notes_at(&self.notes_path(issue_url)).await?;
        let by_people = notes.into_iter().filter(|note| !note.system);
        Ok(by_people.map(|note| comment(note, &page)).collect())
    }

    async fn check_comment_permission(&self, issue_url: &IssueUrl) -> Result<()> {
        self.api
            .check_may_post(
                &self.notes_path(issue_url),
                "comment there; give it the scope `api`",
            )
            .await
    }

    async fn comment(&self, issue_url: &IssueUrl, body: &str) -> Result<String> {
        let path = self.notes_path(issue_url);
        let posted: Created = self.api.post(&path, json!({"body": body})).await?;
        Ok(posted.id.to_string())
    }

    async fn edit_comment(&self, issue_url: &IssueUrl, id: &str, body: &str) -> Result<()> {
        let path = format!("{}/{id}", self.notes_path(issue_url));
        self.api
            .send(Method::PUT, &path, json!({"body": body}))
            .await
    }
}

pub(super) fn discussion_path(issue_url: &IssueUrl) -> String {
    if issue_url.is_pull_request {
        format!("merge_requests/{}", issue_url.number)
    } else {
        format!("issues/{}", issue_url.number)
    }
}

fn comment(note: Note, page: &str) -> Comment {
    let edited_at = note.updated_at.filter(|time| Some(*time) > note.created_at);
    Comment {
        written_at: note.created_at.map(|time| time.0).unwrap_or_default(),
        edited_at: edited_at.map(|time| time.0),
        id: note.id.to_string(),
        url: format!("{page}#note_{}", note.id),
        author: author(note.author),
        location: note.position.and_then(|position| {
            location(position.new_path, position.new_line.or(position.old_line))
        }),
        body: note.body,
    }
}

pub(super) fn author(user: User) -> Author {
    let name = user.username;
    // An access token has a user with a name such as `project_7_bot_1a2b`.
    let is_token =
        (name.starts_with("project_") || name.starts_with("group_")) && name.contains("_bot");
    Author {
        id: user.id,
        is_bot: is_token || name.starts_with("service_account_"),
        name,
    }
}
