//! The part of GitHub's API that Gitea shares.

use async_trait::async_trait;
use reqwest::Method;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;
use zeroshot_error::{Context, ensure};
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::issue_url::IssueUrl;

use crate::api::{Api, decode};
use crate::error::{Result, ignore_statuses};
use crate::replies::Created;
use crate::replies::common::{
    self as reply, Collaborator, CommitStatus, CreatedPull, ListedPull, PullState, Repository,
    Review, ReviewState, Team,
};
use crate::{
    Author, Check, CheckResult, Comment, Issues, Mergeability, PullRequest, PullRequestState,
    TitleAndBody, commit, encoded, summary,
};

pub struct GitHubCompatibleApi {
    /// A client whose root is the repository's own path.
    pub api: Api,
    pub repository: Repository,
    pub page: Url,
}

impl GitHubCompatibleApi {
    pub fn new(mut api: Api, repository: Repository) -> Result<Self> {
        let page = repository
            .html_url
            .parse()
            .ok()
            .context("the forge's reply has no valid URL for the repository")?;
        // The current name is used, because writes are not redirected after a repository is
        // renamed.
        api.root += &format!("/repos/{}", repository.full_name);
        Ok(Self {
            api,
            repository,
            page,
        })
    }

    pub async fn check_pull_permission(&self) -> Result<()> {
        ensure!(
            self.repository.archived != Some(true),
            "the repository is archived"
        );
        ensure!(
            self.repository.has_pull_requests != Some(false),
            "the repository has pull requests turned off"
        );
        self.api
            .check_may_post("/pulls", "open pull requests")
            .await
    }

    pub async fn branch<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let parts: Vec<_> = name.split('/').map(encoded).collect();
        self.api
            .get(&format!("/branches/{}", parts.join("/")))
            .await
    }

    pub async fn open_pull(&self, pull: Value) -> Result<u64> {
        Ok(self.api.post::<CreatedPull>("/pulls", pull).await?.number)
    }

    pub async fn update_description(&self, number: u64, body: &str) -> Result<()> {
        self.api
            .send(
                Method::PATCH,
                &format!("/pulls/{number}"),
                json!({"body": body}),
            )
            .await
    }

    pub async fn add_labels(&self, pull: &PullRequest, names: &[&str]) -> Result<()> {
        let path = format!("/issues/{}/labels", pull.number);
        let request = json!({"labels": names});
        self.api.send(Method::POST, &path, request).await
    }

    /// Returns false if the repository is known to have no team with this `OWNER/TEAM` name.
    pub async fn has_team(&self, owner: &str, team: &str) -> Result<bool> {
        if !owner.eq_ignore_ascii_case(&self.repository.owner.login) {
            return Ok(false);
        }
        let teams = self.api.get_all_pages::<Team>("/teams", None).await;
        let is_match = |one: &Team| {
            one.slug
                .as_ref()
                .unwrap_or(&one.name)
                .eq_ignore_ascii_case(team)
        };
        Ok(ignore_statuses(&[403, 404], teams)?.is_none_or(|teams| teams.iter().any(is_match)))
    }

    pub async fn request_reviews(&self, pull: &PullRequest, names: &[&str]) -> Result<()> {
        let users = Vec::from_iter(names.iter().filter(|name| !name.contains('/')));
        let teams = names
            .iter()
            .filter_map(|name| Some(name.split_once('/')?.1));
        let request = json!({"reviewers": users, "team_reviewers": Vec::from_iter(teams)});
        let path = format!("/pulls/{}/requested_reviewers", pull.number);
        self.api.send(Method::POST, &path, request).await
    }

    /// Returns the forge's reply about a pull request, both decoded and as it came.
    pub async fn read_pull(&self, number: u64) -> Result<(reply::PullRequest, Value)> {
        let path = format!("/pulls/{number}");
        let raw: Value = self.api.get(&path).await?;
        Ok((decode(&path, &raw)?, raw))
    }

    pub async fn recently_merged_head(&self) -> Result<Option<ObjectId>> {
        let closed: Vec<ListedPull> = self.api.get("/pulls?state=closed").await?;
        let merged = closed.into_iter().find(|pull| pull.merged_at.is_some());
        Ok(merged.and_then(|pull| commit(pull.head.sha.as_deref()).ok()))
    }

    /// Lists the reviews from the oldest to the newest.
    pub async fn reviews(&self, number: u64) -> Result<Vec<Review>> {
        self.api
            .get_all_pages(&format!("/pulls/{number}/reviews"), None)
            .await
    }

    /// Returns each reviewer's latest approval or request for changes, unless that was dismissed.
    async fn current_reviews(&self, number: u64) -> Result<Vec<Review>> {
        use ReviewState::{Approved, ChangesRequested, Dismissed};
        let mut current: Vec<Review> = Vec::new();
        for review in self.reviews(number).await? {
            if matches!(review.state, Approved | ChangesRequested | Dismissed) {
                current.retain(|earlier| author(&earlier.comment) != author(&review.comment));
                current.push(review);
            }
        }
        current.retain(|review| review.state != Dismissed && !review.dismissed);
        Ok(current)
    }

    pub async fn blocking_reviewers(&self, number: u64) -> Result<Vec<Author>> {
        let reviews = self.current_reviews(number).await?;
        let objections = reviews
            .iter()
            .filter(|one| one.state == ReviewState::ChangesRequested);
        Ok(objections.map(|review| author(&review.comment)).collect())
    }

    pub async fn approvals(&self, number: u64) -> Result<Vec<Review>> {
        let mut reviews = self.current_reviews(number).await?;
        reviews.retain(|review| review.state == ReviewState::Approved);
        Ok(reviews)
    }

    pub async fn has_write_permission(&self, author: &Author) -> Result<bool> {
        let path = format!("/collaborators/{}/permission", encoded(&author.name));
        Ok(self
            .api
            .get::<Collaborator>(&path)
            .await?
            .permission
            .may_write())
    }

    pub async fn comments(&self, number: u64) -> Result<Vec<Comment>> {
        let all = self
            .api
            .get_all_pages(&format!("/issues/{number}/comments"), None)
            .await?;
        Ok(all.iter().map(|one| comment("", one)).collect())
    }
}

#[async_trait]
impl<T: AsRef<GitHubCompatibleApi> + Sync> Issues for T {
    async fn issue(&self, number: u64) -> Result<TitleAndBody> {
        let issue: reply::Issue = self.as_ref().api.get(&format!("/issues/{number}")).await?;
        Ok(TitleAndBody {
            title: issue.title,
            body: issue.body.unwrap_or_default(),
        })
    }

    async fn comments(&self, issue_url: &IssueUrl) -> Result<Vec<Comment>> {
        self.as_ref().comments(issue_url.number).await
    }

    async fn check_comment_permission(&self, issue_url: &IssueUrl) -> Result<()> {
        let path = format!("/issues/{}/comments", issue_url.number);
        let api = &self.as_ref().api;
        api.check_may_post(&path, "comment there").await
    }

    async fn comment(&self, issue_url: &IssueUrl, body: &str) -> Result<String> {
        let path = format!("/issues/{}/comments", issue_url.number);
        let posted: Created = self.as_ref().api.post(&path, json!({"body": body})).await?;
        Ok(posted.id.to_string())
    }

    async fn edit_comment(&self, _: &IssueUrl, id: &str, body: &str) -> Result<()> {
        let path = format!("/issues/comments/{id}");
        let api = &self.as_ref().api;
        api.send(Method::PATCH, &path, json!({"body": body})).await
    }
}

pub fn pull_request(
    number: u64,
    pull: reply::PullRequest,
    raw: Value,
    mergeability: fn(&reply::PullRequest) -> Mergeability,
) -> Result<PullRequest> {
    let state = match pull.state {
        _ if pull.merged => PullRequestState::Merged(commit(pull.merge_commit_sha.as_deref())?),
        PullState::Closed => PullRequestState::Closed,
        PullState::Open => PullRequestState::Open(mergeability(&pull)),
    };
    Ok(PullRequest {
        number,
        url: pull.html_url,
        text: TitleAndBody {
            title: pull.title,
            body: pull.body.unwrap_or_default(),
        },
        state,
        head: commit(pull.head.sha.as_deref())?,
        is_from_fork: pull.head.repo != pull.base.repo,
        branch: pull.head.name,
        base: pull.base.name,
        author: pull.user.map(|user| user.login),
        updated_at: pull.updated_at,
        raw,
    })
}

/// Returns the number of the latest pull request from `branch`, ignoring those from forks.
pub fn latest_pull_number(pulls: &[ListedPull], branch: &str) -> Option<u64> {
    let own = pulls.iter().filter(|pull| pull.head.repo == pull.base.repo);
    let from_branch =
        own.filter(|pull| pull.head.name == branch || pull.head.label.as_deref() == Some(branch));
    from_branch.map(|pull| pull.number).max()
}

/// Converts a comment. `kind` prefixes its id, since each kind of comment is numbered separately.
pub fn comment(kind: &str, reply: &reply::Comment) -> Comment {
    let written_at = reply.created_at.or(reply.submitted_at);
    let edited_at = reply.updated_at.filter(|time| Some(*time) > written_at);
    Comment {
        id: format!("{kind}{}", reply.id),
        url: reply.html_url.clone().unwrap_or_default(),
        author: author(reply),
        location: None,
        body: reply.body.clone().unwrap_or_default(),
        written_at: written_at.map(|time| time.0).unwrap_or_default(),
        edited_at: edited_at.map(|time| time.0),
    }
}

/// Converts a comment on a line. Nobody else can read it until its review is submitted.
pub fn inline_comment(
    reply: &reply::Comment,
    review: Option<&Review>,
    location: Option<String>,
) -> Comment {
    let comment = comment("inline-", reply);
    let submitted_at = review.and_then(|review| review.comment.submitted_at);
    Comment {
        location,
        written_at: submitted_at.map_or(comment.written_at, |time| time.0.max(comment.written_at)),
        ..comment
    }
}

pub fn author(comment: &reply::Comment) -> Author {
    account(comment.user.as_ref())
}

pub fn account(user: Option<&reply::User>) -> Author {
    user.map_or_else(Author::ghost, |user| Author {
        id: user.id,
        name: user.login.clone(),
        is_bot: user.kind.as_deref() == Some("Bot"),
    })
}

pub fn status(status: &CommitStatus) -> Check {
    let result = match status.state.as_str() {
        "success" => CheckResult::Passed,
        "skipped" => CheckResult::Skipped,
        "warning" => CheckResult::Neutral,
        "pending" => CheckResult::Pending,
        "failure" | "error" => CheckResult::Failed,
        other => CheckResult::Other(other.into()),
    };
    let summary = summary(&[&status.description, &status.target_url]);
    Check::new(&status.context, result, summary)
}
