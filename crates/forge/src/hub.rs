//! The part of GitHub's API that Gitea shares.

use anyhow::{Context, ensure};
use reqwest::Method;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::source::Branch;

use super::api::{Api, decode};
use super::replies::hub::{
    self as reply, Collaborator, CommitStatus, CreatedPull, ListedPull, PullState, Repository,
    Review, ReviewState,
};
use super::{
    Author, Check, CheckResult, Comment, PullRequest, Standing, State, Text, commit, encoded,
    summary,
};

pub struct Hub {
    /// Its root is the repository.
    pub api: Api,
    pub repository: Repository,
    pub page: Url,
}

impl Hub {
    pub async fn open(mut api: Api, path: &str) -> anyhow::Result<Self> {
        let repository: Repository = api.get(&format!("/repos/{path}")).await?;
        let page = repository
            .html_url
            .parse()
            .context("its answer is no repository")?;
        // By its present name, since a write does not follow a move.
        api.root += &format!("/repos/{}", repository.full_name);
        Ok(Self {
            api,
            repository,
            page,
        })
    }

    pub async fn check_right_to_pull(&self) -> anyhow::Result<()> {
        ensure!(
            self.repository.archived != Some(true),
            "the repository is archived"
        );
        ensure!(
            self.repository.has_pull_requests != Some(false),
            "the repository has pull requests turned off"
        );
        self.api.probe("/pulls", "open pull requests").await
    }

    pub async fn branch<T: DeserializeOwned>(&self, name: &Branch) -> anyhow::Result<T> {
        let parts: Vec<_> = name.as_str().split('/').map(encoded).collect();
        self.api
            .get(&format!("/branches/{}", parts.join("/")))
            .await
    }

    pub async fn open_pull(
        &self,
        branch: &str,
        base: &Branch,
        Text { title, body }: &Text,
    ) -> anyhow::Result<u64> {
        let pull = json!({"head": branch, "base": base, "title": title, "body": body});
        Ok(self.api.post::<CreatedPull>("/pulls", pull).await?.number)
    }

    pub async fn describe_pull(&self, number: u64, body: &str) -> anyhow::Result<()> {
        self.api
            .send(
                Method::PATCH,
                &format!("/pulls/{number}"),
                json!({"body": body}),
            )
            .await
    }

    pub async fn pull(
        &self,
        number: u64,
        standing: fn(&reply::PullRequest) -> Standing,
    ) -> anyhow::Result<PullRequest> {
        let path = format!("/pulls/{number}");
        let raw: Value = self.api.get(&path).await?;
        let pull: reply::PullRequest = decode(&path, &raw)?;
        let state = match pull.state {
            _ if pull.merged => State::Merged(commit(pull.merge_commit_sha.as_deref())?),
            PullState::Closed => State::Closed,
            PullState::Open => State::Open(standing(&pull)),
        };
        Ok(PullRequest {
            number,
            url: pull.html_url,
            text: Text {
                title: pull.title,
                body: pull.body.unwrap_or_default(),
            },
            state,
            head: commit(pull.head.sha.as_deref())?,
            branch: pull.head.name,
            base: pull.base.name,
            raw,
        })
    }

    pub async fn merged_head(&self) -> anyhow::Result<Option<ObjectId>> {
        let closed: Vec<ListedPull> = self.api.get("/pulls?state=closed").await?;
        let merged = closed.into_iter().find(|pull| pull.merged_at.is_some());
        Ok(merged.and_then(|pull| commit(pull.head.sha.as_deref()).ok()))
    }

    /// Lists them from the oldest to the newest.
    pub async fn reviews(&self, number: u64) -> anyhow::Result<Vec<Review>> {
        self.api
            .all(&format!("/pulls/{number}/reviews"), None)
            .await
    }

    /// Returns each reviewer's latest approval or request for changes, unless that was dismissed.
    async fn standing_reviews(&self, number: u64) -> anyhow::Result<Vec<Review>> {
        use ReviewState::{Approved, ChangesRequested, Dismissed};
        let mut standing: Vec<Review> = Vec::new();
        for review in self.reviews(number).await? {
            if matches!(review.state, Approved | ChangesRequested | Dismissed) {
                standing.retain(|earlier| author(&earlier.comment) != author(&review.comment));
                standing.push(review);
            }
        }
        standing.retain(|review| review.state != Dismissed && !review.dismissed);
        Ok(standing)
    }

    pub async fn blocking_reviewers(&self, number: u64) -> anyhow::Result<Vec<Author>> {
        let reviews = self.standing_reviews(number).await?;
        let objections = reviews
            .iter()
            .filter(|one| one.state == ReviewState::ChangesRequested);
        Ok(objections.map(|review| author(&review.comment)).collect())
    }

    pub async fn approvals(&self, number: u64) -> anyhow::Result<Vec<Review>> {
        let mut reviews = self.standing_reviews(number).await?;
        reviews.retain(|review| review.state == ReviewState::Approved);
        Ok(reviews)
    }

    pub async fn has_write_permission(&self, author: &Author) -> anyhow::Result<bool> {
        let path = format!("/collaborators/{}/permission", encoded(&author.name));
        Ok(self
            .api
            .get::<Collaborator>(&path)
            .await?
            .permission
            .may_write())
    }

    pub async fn issue(&self, number: u64) -> anyhow::Result<Text> {
        let issue: reply::Issue = self.api.get(&format!("/issues/{number}")).await?;
        Ok(Text {
            title: issue.title,
            body: issue.body.unwrap_or_default(),
        })
    }

    pub async fn comments(&self, number: u64) -> anyhow::Result<Vec<Comment>> {
        let all = self
            .api
            .all(&format!("/issues/{number}/comments"), None)
            .await?;
        Ok(all.iter().map(|one| comment("", one)).collect())
    }

    pub async fn check_right_to_comment(&self, number: u64) -> anyhow::Result<()> {
        self.api
            .probe(&format!("/issues/{number}/comments"), "comment there")
            .await
    }

    pub async fn comment(&self, number: u64, body: &str) -> anyhow::Result<()> {
        self.api
            .send(
                Method::POST,
                &format!("/issues/{number}/comments"),
                json!({"body": body}),
            )
            .await
    }
}

/// The number of the pull request from this branch of the repository's own, and not of a fork's.
pub fn number_of(pulls: &[ListedPull], branch: &str) -> Option<u64> {
    let own = pulls.iter().filter(|pull| pull.head.repo == pull.base.repo);
    let from_branch =
        own.filter(|pull| pull.head.name == branch || pull.head.label.as_deref() == Some(branch));
    from_branch.map(|pull| pull.number).max()
}

/// Each kind has ids of its own.
pub fn comment(kind: &str, reply: &reply::Comment) -> Comment {
    Comment {
        id: format!("{kind}{}", reply.id),
        url: reply.html_url.clone().unwrap_or_default(),
        author: author(reply),
        place: None,
        body: reply.body.clone().unwrap_or_default(),
    }
}

pub fn author(comment: &reply::Comment) -> Author {
    match &comment.user {
        Some(user) => Author {
            id: user.id,
            name: user.login.clone(),
            is_bot: user.kind.as_deref() == Some("Bot"),
        },
        // Both forges show a deleted account under this name.
        None => Author {
            id: 0,
            name: "ghost".into(),
            is_bot: false,
        },
    }
}

pub fn status(status: &CommitStatus) -> Check {
    let result = match status.state.as_str() {
        "success" => CheckResult::Passed,
        "skipped" => CheckResult::Skipped,
        "pending" => CheckResult::Pending,
        "failure" | "error" => CheckResult::Failed,
        other => CheckResult::Other(other.into()),
    };
    let summary = summary(&[&status.description, &status.target_url]);
    Check {
        name: status.context.clone(),
        result,
        summary,
        job: None,
    }
}
