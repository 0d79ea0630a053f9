"""Builds GitHub's JSON objects, with every field that its OpenAPI description requires."""

import zlib
from urllib.parse import quote

from clock import timestamp
from model import USERS, PullRequest
from web import Json

LONG_AGO = "2024-01-01T00:00:00Z"
LOGINS = {name: name for name in USERS} | {"bot": "linter[bot]", "app": "delivery[bot]"}
UNFINISHED = ("queued", "in_progress", "waiting", "requested", "pending")
APP_PERMISSIONS = dict.fromkeys(("contents", "pull_requests", "issues"), "write") | dict.fromkeys(
    ("metadata", "checks", "statuses", "actions"), "read"
)


def links(base, names):
    return {f"{name}_url": f"{base}/{name}" for name in names.split()}


def job_status(job):
    """Returns the `status` and `conclusion` fields of a check run or a workflow run."""
    state = "in_progress" if job.state == "pending" else job.state
    is_done = state not in UNFINISHED
    return {"status": "completed" if is_done else state, "conclusion": state if is_done else None}


class Shapes:
    def __init__(self, origin):
        self.origin = origin
        self.web_url = f"{origin}/acme/app"
        self.api = f"{origin}/api/v3/repos/acme/app"

    def node(self, kind, number, html):
        return {
            "id": number,
            "node_id": f"{kind}_{number}",
            "url": f"{self.api}/{kind}/{number}",
            "html_url": html,
        }

    def url(self, issue):
        kind = "pull" if isinstance(issue, PullRequest) else "issues"
        return f"{self.web_url}/{kind}/{issue.number}"

    def user(self, name):
        login = LOGINS.get(name, name)
        number = USERS.get(name, 1)
        url = f"{self.origin}/api/v3/users/{login}"
        return {
            **links(
                url,
                "avatar events followers following gists organizations received_events repos "
                "starred",
            ),
            **links(url, "subscriptions"),
            "id": number,
            "node_id": f"U_{number}",
            "url": url,
            "html_url": f"{self.origin}/{login}",
            "login": login,
            "gravatar_id": "",
            "site_admin": False,
            "type": "Organization"
            if name == "acme"
            else "Bot"
            if login.endswith("[bot]")
            else "User",
        }

    def authorship(self, item):
        """Returns the author and time fields of an issue or a comment."""
        # A read-only user is also a collaborator, so the association does not imply write access.
        association = {"writer": "MEMBER", "bot": "NONE", "app": "NONE", "outsider": "NONE"}.get(
            item.author, "COLLABORATOR"
        )
        times = {"created_at": timestamp(item.created), "updated_at": timestamp(item.updated)}
        return {"user": self.user(item.author), "author_association": association, **times}

    def repository(self):
        return {
            **links(
                self.api,
                "archive assignees blobs branches collaborators comments commits compare contents",
            ),
            **links(
                self.api,
                "contributors deployments downloads events forks git_commits git_refs git_tags "
                "hooks",
            ),
            **links(
                self.api,
                "issue_comment issue_events issues keys labels languages merges milestones pulls "
                "tags",
            ),
            **links(
                self.api,
                "notifications releases stargazers statuses subscribers subscription teams trees",
            ),
            **dict.fromkeys(("clone_url", "git_url", "ssh_url", "svn_url"), self.web_url + ".git"),
            **dict.fromkeys(
                ("forks", "forks_count", "open_issues", "open_issues_count", "watchers", "size"), 0
            ),
            **dict.fromkeys(("watchers_count", "stargazers_count"), 0),
            **dict.fromkeys(
                ("has_projects", "has_wiki", "has_pages", "has_discussions", "has_downloads"), False
            ),
            **dict.fromkeys(("description", "homepage", "language", "license", "mirror_url")),
            **dict.fromkeys(("created_at", "updated_at", "pushed_at"), LONG_AGO),
            "id": 42,
            "node_id": "R_42",
            "url": self.api,
            "html_url": self.web_url,
            "owner": self.user("acme"),
            "name": "app",
            "full_name": "acme/app",
            "default_branch": "main",
            "has_issues": True,
            "private": True,
            "fork": False,
            "archived": False,
            "disabled": False,
        }

    def commit(self, sha, tree, parents, message):
        def reference(sha):
            return {
                "sha": sha,
                "url": f"{self.api}/commits/{sha}",
                "html_url": f"{self.web_url}/commit/{sha}",
            }

        no_authors = {"author": None, "committer": None}
        inner = {
            "url": f"{self.api}/git/commits/{sha}",
            "message": message,
            "comment_count": 0,
            **no_authors,
        }
        return {
            **reference(sha),
            **links(reference(sha)["url"], "comments"),
            **no_authors,
            "node_id": f"C_{sha}",
            "commit": inner | {"tree": {"sha": tree, "url": f"{self.api}/git/trees/{tree}"}},
            "parents": [reference(parent) for parent in parents],
        }

    def label(self, name: str) -> Json:
        number = zlib.crc32(name.encode())
        return {
            "id": number,
            "node_id": f"LA_{number}",
            "url": f"{self.api}/labels/{quote(name)}",
            "name": name,
            "description": "",
            "color": "ededed",
            "default": False,
            "archived_at": None,
            "archived_by": None,
        }

    def issue(self, issue):
        url = f"{self.api}/issues/{issue.number}"
        return {
            **links(url, "comments events labels"),
            **self.authorship(issue),
            "id": 900 + issue.number,
            "node_id": f"I_{issue.number}",
            "url": url,
            "html_url": self.url(issue),
            "number": issue.number,
            "title": issue.title,
            "body": issue.body or None,
            "repository_url": self.api,
            "assignee": None,
            "milestone": None,
            "labels": [self.label(name) for name in issue.labels],
            "locked": False,
            "state": "open" if issue.state == "open" else "closed",
            "closed_at": None if issue.state == "open" else timestamp(issue.created),
            "comments": sum(comment.kind == "general" for comment in issue.comments),
        }

    def head_label(self, pull: PullRequest) -> str:
        owner = LOGINS[pull.author] if pull.fork else "acme"
        return f"{owner}:{pull.branch}"

    def fork_fields(self, pull: PullRequest) -> Json:
        """Returns the fields of a pull request's `head` that differ when it is in a fork."""
        owner = self.user(pull.author)
        full_name = f"{owner['login']}/app"
        repository = {
            name: value.replace("acme/app", full_name) if isinstance(value, str) else value
            for name, value in self.repository().items()
        }
        repository |= {"id": 43, "node_id": "R_43", "owner": owner, "fork": True}
        return {"label": self.head_label(pull), "user": owner, "repo": repository}

    def listed_pull(self, pull, head):
        def side(branch, sha):
            owner = {"user": self.user("acme"), "repo": self.repository()}
            return {"label": f"acme:{branch}", "ref": branch, "sha": sha, **owner}

        url = f"{self.api}/pulls/{pull.number}"
        names = "comments commits statuses issue review_comment review_comments"
        omitted = ("comments", "events_url", "labels_url", "repository_url")
        return {
            **{name: value for name, value in self.issue(pull).items() if name not in omitted},
            **links(url, names + " diff patch"),
            "url": url,
            "node_id": f"PR_{pull.number}",
            "draft": pull.draft,
            "auto_merge": None,
            "head": side(pull.branch, head) | (self.fork_fields(pull) if pull.fork else {}),
            "base": side(pull.base, pull.base_sha),
            "_links": {name: {"href": url} for name in [*names.split(), "html", "self"]},
            "merged_at": timestamp(pull.created) if pull.state == "merged" else None,
            "merge_commit_sha": pull.merge_commit or pull.test_merge,
        }

    def pull(self, pull, head, merge_status):
        merge_status = merge_status if pull.state == "open" else None
        return {
            **self.listed_pull(pull, head),
            **dict.fromkeys(("additions", "deletions", "changed_files", "commits"), 1),
            "mergeable": merge_status and merge_status != "dirty",
            "mergeable_state": merge_status or "unknown",
            "merged": pull.state == "merged",
            "maintainer_can_modify": False,
            "merged_by": self.user("writer") if pull.state == "merged" else None,
            "comments": self.issue(pull)["comments"],
            "review_comments": sum(comment.kind == "inline" for comment in pull.comments),
        }

    def comment(self, issue, comment):
        return {
            **self.node(
                "issues/comments", comment.id, f"{self.url(issue)}#issuecomment-{comment.id}"
            ),
            **self.authorship(comment),
            "body": comment.text,
            "issue_url": f"{self.api}/issues/{issue.number}",
        }

    def review_fields(self, pull, comment, anchor):
        """Returns the fields that reviews and inline comments share."""
        url = f"{self.api}/pulls/{pull.number}"
        html = f"{self.url(pull)}#{anchor}{comment.id}"
        return {
            **self.node("pulls/comments", comment.id, html),
            **self.authorship(comment),
            "body": comment.text,
            "commit_id": comment.head,
            "pull_request_url": url,
            "_links": {
                "self": {"href": url},
                "html": {"href": html},
                "pull_request": {"href": url},
            },
        }

    def review(self, pull, comment):
        """Returns the review for a comment. An inline comment gets its own review, with no body."""
        review = self.review_fields(pull, comment, "pullrequestreview-")
        review = {
            name: value
            for name, value in review.items()
            if name not in ("url", "created_at", "updated_at")
        }
        del review["_links"]["self"]
        verdict = {
            "review": {"state": "CHANGES_REQUESTED"},
            "approval": {"state": "APPROVED"},
            "inline": {"state": "COMMENTED", "body": ""},
        }[comment.kind]
        return review | verdict | {"submitted_at": timestamp(comment.created)}

    def inline(self, pull, comment):
        return {
            **self.review_fields(pull, comment, "discussion_r"),
            "pull_request_review_id": comment.id,
            "original_commit_id": comment.head,
            "path": "README.md",
            "line": 1,
            "original_line": 1,
            "side": "RIGHT",
            "diff_hunk": "@@ -1 +1 @@",
        }

    def check_run(self, job, run_id):
        html = f"{self.web_url}/actions/runs/{run_id}/job/{job.id}"
        output = {
            "title": None,
            "summary": None,
            "text": None,
            "annotations_count": len(self.annotations(job)),
        }
        app = {
            "id": 15368,
            "node_id": "A_15368",
            "html_url": f"{self.origin}/apps/github-actions",
            "slug": "github-actions",
            "name": "GitHub Actions",
            "description": "",
            "owner": self.user("acme"),
            "external_url": self.origin,
            "permissions": {},
            "events": [],
            "created_at": LONG_AGO,
            "updated_at": LONG_AGO,
        }
        return {
            **self.node("check-runs", job.id, html),
            **job_status(job),
            "name": job.name,
            "head_sha": job.sha,
            "details_url": html,
            "external_id": "",
            "pull_requests": [],
            "app": app,
            "check_suite": {"id": run_id + 20000},
            "started_at": job.created,
            "completed_at": job.created if job_status(job)["conclusion"] else None,
            "output": output | links(f"{self.api}/check-runs/{job.id}", "annotations"),
        }

    def annotations(self, job):
        annotation = {
            "path": ".github",
            "blob_href": f"{self.web_url}/blob/{job.sha}/.github",
            "start_line": 1,
            "end_line": 1,
            "annotation_level": "failure",
            "message": "Process completed with exit code 1.",
            **dict.fromkeys(("start_column", "end_column", "title", "raw_details")),
        }
        return [annotation] if job.state == "failure" else []

    def workflow_run(self, run):
        return {
            **self.node("actions/runs", run.id, f"{self.web_url}/actions/runs/{run.id}"),
            **job_status(run),
            "name": run.name,
            "head_sha": run.sha,
            "event": "pull_request",
            "run_attempt": run.attempt,
            "check_suite_id": run.id + 20000,
            "workflow_id": run.workflow_id,
            "created_at": run.created,
            "updated_at": run.created,
        }

    def job(self, job, run):
        html = f"{self.web_url}/actions/runs/{run.id}/job/{job.id}"
        return {
            **self.node("actions/jobs", job.id, html),
            **job_status(job),
            "name": job.name,
            "head_sha": job.sha,
            "run_id": run.id,
            "run_attempt": run.attempt,
            "steps": [{"name": "Run", "number": 1, **job_status(job)}],
        }

    def status(self, job):
        return {
            "id": job.id,
            "node_id": f"SC_{job.id}",
            "url": f"{self.api}/statuses/{job.sha}",
            "avatar_url": None,
            "context": job.name,
            "state": job.state,
            "description": job.log and job.log[:140],
            "target_url": f"https://ci.invalid/{job.id}",
            "created_at": job.created,
            "updated_at": job.created,
        }

    def installation(self):
        url = f"{self.origin}/api/v3/app/installations/70"
        return {
            **links(url, "access_tokens repositories html"),
            "id": 70,
            "app_id": 7,
            "app_slug": "delivery",
            "permissions": APP_PERMISSIONS,
            "events": [],
            "account": self.user("acme"),
            "target_id": 1,
            "target_type": "Organization",
            "repository_selection": "selected",
            "created_at": LONG_AGO,
            "updated_at": LONG_AGO,
            **dict.fromkeys(("single_file_name", "suspended_by", "suspended_at")),
        }
