//! Gitea, and Forgejo.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use reqwest::Method;
use serde::de::IgnoredAny;
use serde_json::json;
use url::Url;
use zeroshot_protocol::discussion::Discussion;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::source::Branch;

use super::api::{Api, ignore_statuses, is_unexpected_reply, refusal, unless_absent};
use super::hub::{self, Hub};
use super::replies::gitea::{self as reply, InlineComment, Job, Reference, Team, WorkflowRun};
use super::replies::hub::{CommitStatus, ListedPull, PullRequest as PullReply, ReviewState, User};
use super::{
    Approval, ApprovalRule, Author, Check, Comment, Forge, MergeMethod, MergeOutcome, PullRequest,
    Queue, Standing, State, Text, commit, place,
};

pub struct Gitea {
    hub: Hub,
}

impl Gitea {
    pub async fn open(api: Api, repository: &str) -> anyhow::Result<Self> {
        Ok(Self {
            hub: Hub::open(api, repository).await?,
        })
    }

    /// A status of Gitea's own Actions is named `WORKFLOW / JOB (EVENT)`.
    async fn failed_job(&self, check: &Check, commit: &ObjectId) -> anyhow::Result<Option<Job>> {
        let api = &self.hub.api;
        let runs: Vec<WorkflowRun> = api
            .all(
                &format!("/actions/runs?head_sha={commit}"),
                Some("workflow_runs"),
            )
            .await?;
        for run in runs {
            let jobs = api
                .all(&format!("/actions/runs/{}/jobs", run.id), Some("jobs"))
                .await;
            let is_it = |job: &Job| {
                job.conclusion.as_deref() == Some("failure")
                    && check.name.contains(&format!("/ {} (", job.name))
            };
            if let Some(job) = ignore_statuses(&[403, 404], jobs)?
                .into_iter()
                .flatten()
                .find(is_it)
            {
                return Ok(Some(job));
            }
        }
        Ok(None)
    }
}

#[async_trait]
impl Forge for Gitea {
    fn page(&self) -> &Url {
        &self.hub.page
    }

    async fn check_rights(&self, base: &Branch, is_to_merge: bool) -> anyhow::Result<()> {
        // It lets a reader go as far as sending a push.
        let may_push = self
            .hub
            .repository
            .permissions
            .as_ref()
            .and_then(|rights| rights.push);
        ensure!(may_push != Some(false), "the token's user may only read");
        self.hub.check_right_to_pull().await?;
        let comments = self
            .hub
            .api
            .get::<IgnoredAny>("/issues/comments?limit=1")
            .await;
        comments.context("the token may not read comments; give it the scope `write:issue`")?;
        ensure!(
            !is_to_merge
                || self.hub.branch::<reply::Branch>(base).await?.user_can_merge != Some(false),
            "the token's user may not merge into {base}"
        );
        Ok(())
    }

    async fn find_pull(&self, branch: &str) -> anyhow::Result<Option<u64>> {
        // It cannot filter by branch. One of ours that is closed and not on record is among the latest.
        let mut pulls = self.hub.api.all("/pulls?state=open", None).await?;
        let closed: Vec<ListedPull> = self
            .hub
            .api
            .get("/pulls?state=closed&sort=recentupdate&limit=50")
            .await?;
        pulls.extend(closed);
        Ok(hub::number_of(&pulls, branch))
    }

    async fn open_pull(&self, branch: &str, base: &Branch, text: &Text) -> anyhow::Result<u64> {
        self.hub.open_pull(branch, base, text).await
    }

    async fn describe_pull(&self, number: u64, body: &str) -> anyhow::Result<()> {
        self.hub.describe_pull(number, body).await
    }

    async fn pull(&self, number: u64) -> anyhow::Result<PullRequest> {
        let mut pull = self.hub.pull(number, standing).await?;
        // Its `head` goes on following the branch.
        if let State::Merged(_) = pull.state {
            let refs: Vec<Reference> = self
                .hub
                .api
                .get(&format!("/git/refs/pull/{number}/head"))
                .await?;
            pull.head = commit(refs.first().map(|head| head.object.sha.as_str()))?;
        }
        Ok(pull)
    }

    async fn merged_head(&self) -> anyhow::Result<Option<ObjectId>> {
        self.hub.merged_head().await
    }

    async fn fork_point(&self, pull: &PullRequest) -> anyhow::Result<ObjectId> {
        commit(pull.reply::<PullReply>()?.merge_base.as_deref())
    }

    async fn checks(
        &self,
        commit: &ObjectId,
        _: Option<&PullRequest>,
    ) -> anyhow::Result<Vec<Check>> {
        let mut statuses: Vec<CommitStatus> = self
            .hub
            .api
            .all(&format!("/commits/{commit}/statuses"), None)
            .await?;
        statuses.sort_by_key(|status| status.id);
        let checks = statuses.iter().map(hub::status);
        Ok(checks
            .map(|check| (check.name.clone(), check))
            .collect::<BTreeMap<_, _>>()
            .into_values()
            .collect())
    }

    async fn required_checks(&self, base: &Branch) -> anyhow::Result<Vec<String>> {
        let branch: reply::Branch = self.hub.branch(base).await?;
        let patterns = branch.status_check_contexts.unwrap_or_default();
        Ok(match branch.enable_status_check {
            true if patterns.is_empty() => vec!["*".into()],
            true => patterns,
            false => Vec::new(),
        })
    }

    async fn log(&self, check: &Check, commit: &ObjectId) -> anyhow::Result<Option<String>> {
        match ignore_statuses(&[403, 404], self.failed_job(check, commit).await) {
            Ok(Some(Some(job))) => {
                self.hub
                    .api
                    .tail(&format!("/actions/jobs/{}/logs", job.id))
                    .await
            }
            Err(error) if !is_unexpected_reply(&error) => Err(error),
            // The check has failed, whether or not its log can be found.
            _ => Ok(None),
        }
    }

    async fn feedback(&self, number: u64) -> anyhow::Result<Vec<Comment>> {
        let mut comments = self.hub.comments(number).await?;
        for review in self.hub.reviews(number).await? {
            if review.state == ReviewState::Pending || review.dismissed {
                continue;
            }
            if review.state != ReviewState::Approved {
                comments.push(hub::comment("review-", &review.comment));
            }
            if review.comments_count != Some(0) {
                let path = format!("/pulls/{number}/reviews/{}/comments", review.comment.id);
                let inline: Vec<InlineComment> = self.hub.api.get(&path).await?;
                let open = inline.into_iter().filter(|one| one.resolver.is_none());
                comments.extend(open.map(|one| Comment {
                    place: place(one.path, one.position),
                    ..hub::comment("inline-", &one.comment)
                }));
            }
        }
        Ok(comments)
    }

    /// Only an admin may ask for another's rights. Assignees are writers, and members of teams that only read.
    async fn may_write(&self, author: &Author) -> anyhow::Result<bool> {
        let (api, name) = (&self.hub.api, &author.name);
        let assignees: Vec<User> = api.get("/assignees").await?;
        if !assignees.iter().any(|user| user.id == author.id) {
            return Ok(false);
        }
        // A person's repository has none.
        let teams = unless_absent(&[405], api.all("/teams", None).await)?.unwrap_or_default();
        let writes = |team: &Team| {
            let right = team
                .units_map
                .as_ref()
                .and_then(|units| units.get("repo.code"));
            right.is_some_and(|right| right.may_write())
        };
        if teams.iter().all(writes) {
            return Ok(true);
        }
        self.hub.has_write_permission(author).await.with_context(|| {
            format!("cannot tell if {name}, who has commented, may write; make the token's user an admin of the repository and resume, or run with `--no-pr-feedback`")
        })
    }

    async fn blocking_reviewers(&self, number: u64) -> anyhow::Result<Vec<Author>> {
        self.hub.blocking_reviewers(number).await
    }

    async fn approval_rules(&self, pull: &PullRequest) -> anyhow::Result<Vec<ApprovalRule>> {
        let branch: reply::Branch = self.hub.branch(&pull.base.parse()?).await?;
        let reviews = self.hub.approvals(pull.number).await?;
        let approvals = reviews
            .iter()
            .filter(|review| review.official)
            .map(|review| Approval {
                login: hub::author(&review.comment).name,
                is_stale: review.stale,
            });
        Ok(vec![ApprovalRule {
            required: branch.required_approvals,
            approvals: approvals.collect(),
        }])
    }

    async fn queue(&self, _: &PullRequest) -> anyhow::Result<Queue> {
        Ok(Queue::None)
    }

    async fn merge_method(&self, _: &PullRequest, _: Queue) -> anyhow::Result<MergeMethod> {
        let styles = [
            ("squash", "allow_squash_merge"),
            ("merge", "allow_merge_commits"),
            ("fast-forward-only", "allow_fast_forward_only_merge"),
            ("rebase", "allow_rebase"),
            ("rebase-merge", "allow_rebase_explicit"),
        ];
        let repository = &self.hub.repository;
        let allowed = styles
            .into_iter()
            .find(|(_, setting)| repository.setting(setting) == Some(true));
        Ok(MergeMethod::Direct(
            allowed.context("the repository allows no way to merge")?.0,
        ))
    }

    async fn merge(
        &self,
        pull: &PullRequest,
        method: MergeMethod,
        Text { title, body }: &Text,
    ) -> anyhow::Result<MergeOutcome> {
        let MergeMethod::Direct(style) = method else {
            bail!("Gitea has no merge queue");
        };
        let asked = json!({
            "Do": style,
            "head_commit_id": pull.head,
            "MergeTitleField": format!("{title} (#{})", pull.number),
            "MergeMessageField": body,
            "delete_branch_after_merge": self.hub.repository.setting("default_delete_branch_after_merge") == Some(true),
        });
        let Err(error) = self
            .hub
            .api
            .send(
                Method::POST,
                &format!("/pulls/{}/merge", pull.number),
                asked,
            )
            .await
        else {
            return Ok(MergeOutcome::Asked);
        };
        match refusal(&error, &[405, 409]).map(|refused| refused.message.clone()) {
            Some(why) if why.contains("behind the base") => Ok(MergeOutcome::Behind),
            Some(why) => Ok(MergeOutcome::Refused(why)),
            None => Err(error),
        }
    }

    async fn dequeue(&self, _: &PullRequest) -> anyhow::Result<()> {
        Ok(())
    }

    async fn issue(&self, number: u64) -> anyhow::Result<Text> {
        self.hub.issue(number).await
    }

    async fn comments(&self, on: &Discussion) -> anyhow::Result<Vec<Comment>> {
        self.hub.comments(on.number).await
    }

    async fn check_right_to_comment(&self, on: &Discussion) -> anyhow::Result<()> {
        self.hub.check_right_to_comment(on.number).await
    }

    async fn comment(&self, on: &Discussion, body: &str) -> anyhow::Result<()> {
        self.hub.comment(on.number, body).await
    }
}

/// It says `false` both for a conflict and while it looks for one. Its rules show only when a merge is refused.
fn standing(pull: &PullReply) -> Standing {
    match (pull.draft, pull.mergeable == Some(true)) {
        (true, _) => Standing::Held("draft".into()),
        (_, true) => Standing::Mergeable,
        _ => Standing::Unsettled("not mergeable".into()),
    }
}
