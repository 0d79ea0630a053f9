"""Builds GitLab's JSON objects."""

import re

from clock import precise_timestamp
from forge import Forge
from model import USERS, Event, Issue, PullRequest
from web import HttpError, Json

PROJECT_ID = 42
FORK_PROJECT_ID = 43
PROJECT_PATH = "acme/platform/app"
# A project access token creates a bot user with a name of this form. The service account
# `coverage` is a bot too, which only its user record shows.
USERNAMES = {"bot": f"project_{PROJECT_ID}_bot_5f3a9c"}
BOTS = ("bot", "coverage")
# `outsider` is not a member.
ACCESS_LEVELS = {
    "writer": 40,
    "pusher": 30,
    "bot": 30,
    "coverage": 30,
    "reader": 20,
    "stranger": 20,
    "triager": 20,
}


def status(job):
    return {"failure": "failed", "pending": "pending" if job.external else "running"}.get(
        job.state, job.state
    )


def or_404(value, what="Not found"):
    if not value:
        raise HttpError(404, f"404 {what}")
    return value


def ordered(request, items):
    """Returns the items newest first, unless the client asks for ascending order."""
    return items if request.query.get("sort") == "asc" else items[::-1]


def is_draft(pull):
    return bool(re.match(r"draft:|\[draft\]|\(draft\)", pull.title, re.IGNORECASE))


def state(issue):
    return "opened" if issue.state == "open" else issue.state


def type_name(issue: Issue) -> str:
    return "MergeRequest" if isinstance(issue, PullRequest) else "Issue"


class GitLabShapes(Forge):
    def url(self, issue):
        kind = "merge_requests" if isinstance(issue, PullRequest) else "issues"
        return f"{self.web_url}/-/{kind}/{issue.number}"

    def show_user(self, name):
        login = USERNAMES.get(name, name)
        url = f"{self.origin}/lab/{login}"
        return {
            "id": USERS[name],
            "username": login,
            "name": name,
            "state": "active",
            "web_url": url,
        }

    def show_issue(self, issue):
        return {
            "id": 900 + issue.number,
            "iid": issue.number,
            "project_id": PROJECT_ID,
            "web_url": self.url(issue),
            "title": issue.title,
            "description": issue.body or None,
            "author": self.show_user(issue.author),
            "state": state(issue),
            "labels": issue.labels,
            "created_at": precise_timestamp(issue.created),
            "updated_at": precise_timestamp(issue.updated),
        }

    def show_listed(self, pull, head, merge_status):
        if not merge_status:
            legacy_status = "checking"
        elif merge_status == "conflict":
            legacy_status = "cannot_be_merged"
        else:
            legacy_status = "can_be_merged"
        return {
            **self.show_issue(pull),
            "source_branch": pull.branch,
            "target_branch": pull.base,
            "sha": head,
            "draft": is_draft(pull),
            "reviewers": [self.show_user(name) for name in pull.reviewers],
            "source_project_id": FORK_PROJECT_ID if pull.fork else PROJECT_ID,
            "target_project_id": PROJECT_ID,
            "prepared_at": precise_timestamp(pull.created),
            "merge_commit_sha": pull.merge_commit,
            "squash_commit_sha": pull.squash_commit,
            "squash": pull.squash,
            "merge_status": legacy_status,
            "has_conflicts": merge_status == "conflict",
            "detailed_merge_status": (merge_status or "checking")
            if pull.state == "open"
            else "not_open",
            "merged_at": precise_timestamp(pull.created) if pull.state == "merged" else None,
            "merge_when_pipeline_succeeds": pull.queued,
        }

    def show_pull(self, request, pull, head, merge_status):
        # GitLab keeps showing the previous pipeline until the new head has one.
        heads = pull.heads[: len(pull.heads) - pull.heads[::-1].index(head)]
        pipeline = next(filter(None, map(self.pipeline_of, reversed(heads))), None)
        start = self.repository.git("merge-base", pull.base_sha, head)
        pipelines = {"head_pipeline": pipeline and self.show_pipeline(pipeline)}
        return {
            **self.show_listed(pull, head, merge_status),
            **({} if self.settings["hidePipelines"] else pipelines),
            "merge_error": None,
            "diff_refs": {"base_sha": start, "start_sha": pull.base_sha, "head_sha": head},
            "user": {"can_merge": ACCESS_LEVELS[request.user] >= 40},
        }

    def show_note(self, issue, comment):
        is_inline = comment.kind == "inline"
        position = {
            "position_type": "text",
            "head_sha": comment.head,
            "new_line": 1,
            "old_line": None,
        }
        position |= {"new_path": "README.md", "old_path": "README.md"}
        return {
            "id": comment.id,
            "body": comment.text,
            "author": self.show_user(comment.author),
            "internal": False,
            "system": comment.kind == "system",
            "type": "DiffNote" if is_inline else None,
            "resolvable": is_inline,
            "noteable_iid": issue.number,
            "noteable_type": type_name(issue),
            "created_at": precise_timestamp(comment.created),
            "updated_at": precise_timestamp(comment.updated),
            **({"position": position, "resolved": comment.resolved} if is_inline else {}),
        }

    def show_label_event(self, issue: Issue, event: Event) -> Json:
        label = {
            "id": event.details["label_id"],
            "name": event.details["name"],
            "color": "#6699cc",
            "description": None,
        }
        return {
            "id": event.id,
            "user": self.show_user(event.actor),
            "created_at": precise_timestamp(event.created),
            "resource_type": type_name(issue),
            "resource_id": 900 + issue.number,
            "label": None if label["id"] in self.deleted_label_ids else label,
            "action": "add" if event.kind == "labeled" else "remove",
        }

    def show_pipeline(self, pipeline):
        return {
            "id": pipeline.id,
            "project_id": PROJECT_ID,
            "sha": pipeline.sha,
            "ref": pipeline.ref,
            "status": pipeline.status(),
            "source": pipeline.source,
            "created_at": pipeline.created,
            "web_url": f"{self.web_url}/-/pipelines/{pipeline.id}",
        }

    def show_status(self, job):
        return {
            "id": job.id,
            "name": job.name,
            "status": status(job),
            "allow_failure": job.may_fail,
        }

    def show_job(self, pipeline, job):
        return {
            **self.show_status(job),
            "stage": "test",
            "ref": pipeline.ref,
            "pipeline": self.show_pipeline(pipeline),
            "web_url": f"{self.web_url}/-/jobs/{job.id}",
            "created_at": job.created,
            **({"failure_reason": "script_failure"} if status(job) == "failed" else {}),
        }

    def show_train_entry(self, pull):
        is_merged = pull.state == "merged"
        return {
            "id": 300 + pull.number,
            "merge_request": self.show_issue(pull),
            "user": self.show_user("writer"),
            "target_branch": pull.base,
            "pipeline": None,
            "status": "merged" if is_merged else "idle",
            "merged_at": precise_timestamp(pull.created) if is_merged else None,
        }

    def show_commit(self, sha):
        _, parents, message = self.repository.describe(sha)
        title = message.partition("\n")[0]
        return {
            "id": sha,
            "short_id": sha[:8],
            "parent_ids": parents,
            "title": title,
            "message": message,
        }
