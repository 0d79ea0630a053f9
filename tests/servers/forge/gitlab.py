"""A fake of GitLab's REST API, for the project `acme/platform/app` under the prefix `/lab`."""

import re

from gitlab_ci import GitLabCi
from gitlab_issues import GitLabIssues
from gitlab_parameters import matching_issues, parse_parameters
from gitlab_shapes import (
    ACCESS_LEVELS,
    BOTS,
    PROJECT_ID,
    PROJECT_PATH,
    is_draft,
    or_404,
)
from model import LABELS, USERS, WRITERS
from web import HttpError, Reply, Request, route

SIGN_IN_PATH = "/lab/users/sign_in"


def member_name(number):
    return or_404(next((name for name in ACCESS_LEVELS if USERS[name] == int(number)), None))


class GitLab(GitLabCi, GitLabIssues):
    vendor = "gitlab"
    repository_path = f"/lab/{PROJECT_PATH}"
    pull_refs = "refs/merge-requests"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.added_to_train = set()

    def api(self, request):
        if request.path == SIGN_IN_PATH:
            return Reply(
                200, "<!DOCTYPE html><title>Sign in</title>", {"Content-Type": "text/html"}
            )
        if not request.path.startswith("/lab/api/"):
            return Reply(302, b"", {"Location": self.origin + SIGN_IN_PATH})
        token = (
            request.credential
            if request.scheme == "bearer"
            else request.headers.get("Private-Token")
        )
        request.user = self.user(token)
        if not request.user:
            raise HttpError(401, "401 Unauthorized")
        if request.method != "GET" and request.user not in WRITERS:
            raise HttpError(
                403,
                error="insufficient_scope",
                error_description="The token lacks a scope.",
                scope="api",
            )
        project = f"/lab/api/v4/projects/(?:{PROJECT_ID}|(?i:{PROJECT_PATH.replace('/', '%2F')}))"
        if re.fullmatch("/lab/api/v4/projects/[^/]+", request.path):
            or_404(re.fullmatch(project, request.path), "Project Not Found")
        return self.dispatch(request, request.path, project) or Reply(
            404, {"error": "404 Not Found"}
        )

    def rate_limit_reply(self, _):
        return Reply(429, "Retry later\n", {"Retry-After": 2, "RateLimit-Remaining": 1500})

    def merge_status(self, pull):
        pipeline = self.pipeline_of(pull.head)
        result = pipeline and pipeline.status()
        accepted = ("success", "skipped") if self.settings["allowSkipped"] else ("success",)
        reasons = {
            "draft_status": is_draft(pull),
            "commits_status": self.repository.contains(pull.base_sha, pull.head),
            "conflict": not pull.test_merge,
            "not_approved": self.lacks_approval(pull),
            "need_rebase": self.is_behind(pull),
            "ci_still_running": self.settings["required"] and result == "running",
            "ci_must_pass": self.settings["required"] and result not in accepted,
        }
        return self.settings["mergeStatus"] or next(
            (name for name, applies in reasons.items() if applies), "mergeable"
        )

    def can_merge(self, pull):
        return (
            pull.state == "open"
            and pull.test_merge
            and not pull.pending_reads
            and self.merge_status(pull) == "mergeable"
        )

    def merge(self, pull, fields):
        """Merges the merge request. GitLab creates a merge commit even when it squashes."""
        if pull.squash:
            start = self.repository.git("merge-base", pull.base_sha, pull.head)
            message = fields.get("squash_commit_message") or pull.title
            pull.squash_commit = self.repository.commit(pull.head + "^{tree}", [start], message)
        message = (
            f"Merge branch '{pull.branch}' into '{pull.base}'\n\n{pull.title}\n\n"
            f"See {PROJECT_PATH}!{pull.number}"
        )
        self.commit_merge(
            pull,
            [pull.base_sha, pull.squash_commit or pull.head],
            fields.get("merge_commit_message") or message,
        )

    @route("GET", "")
    def get_project(self, request):
        return {
            "id": PROJECT_ID,
            "name": "app",
            "path": "app",
            "path_with_namespace": PROJECT_PATH,
            "default_branch": "main",
            "web_url": self.web_url,
            "http_url_to_repo": self.web_url + ".git",
            "archived": False,
            "visibility": "private",
            "merge_requests_enabled": True,
            "merge_requests_access_level": "enabled",
            "jobs_enabled": True,
            "squash_option": "default_off",
            "remove_source_branch_after_merge": True,
            "merge_method": "rebase_merge" if self.settings["upToDate"] else "merge",
            "only_allow_merge_if_pipeline_succeeds": bool(self.settings["required"]),
            "allow_merge_on_skipped_pipeline": self.settings["allowSkipped"],
            "merge_pipelines_enabled": self.settings["mergedResults"] or self.settings["queue"],
            "merge_trains_enabled": self.settings["queue"],
            # All users get their access through the group, not from the project itself.
            "permissions": {
                "project_access": None,
                "group_access": {"access_level": ACCESS_LEVELS[request.user]},
            },
        }

    @route("GET", "/repository/branches/([^/]+)")
    def get_branch(self, request, name):
        sha = or_404(self.repository.branches().get(name), "Branch Not Found")
        is_main = name == "main"
        return {
            "name": name,
            "commit": self.show_commit(sha),
            "protected": is_main,
            "default": is_main,
            "developers_can_push": False,
            "developers_can_merge": False,
            "merged": False,
            "can_push": ACCESS_LEVELS[request.user] >= (40 if is_main else 30),
        }

    @route("GET", "/repository/commits/([^/]+)")
    def get_commit(self, _, ref):
        return self.show_commit(or_404(self.repository.resolve(ref), "Commit Not Found"))

    @route("GET", "/labels")
    def list_labels(self, request):
        search = request.query.get("search", "").lower()
        return self.page(request, [{"name": name} for name in LABELS if search in name])

    @route("GET", r"^/lab/api/v4/users/(\d+)")
    def get_user(self, _, number):
        name = or_404(next((name for name in USERS if USERS[name] == int(number)), None))
        return self.show_user(name) | {"bot": name in BOTS}

    @route("GET", "/members/all")
    def list_members(self, request):
        members = [self.get_member(request, USERS[name]) for name in ACCESS_LEVELS]
        query = request.query.get("query", "").lower()
        return self.page(request, [member for member in members if query in member["username"]])

    @route("GET", r"/members/all/(\d+)")
    def get_member(self, _, number):
        name = member_name(number)
        return self.show_user(name) | {"access_level": ACCESS_LEVELS[name], "expires_at": None}

    @route("GET", "/merge_requests")
    def list_pulls(self, request):
        states = ("opened", "closed", "locked", "merged")
        pulls = [
            pull
            for pull in matching_issues(request, self.pulls(), states)
            if request.query.get("source_branch", pull.branch) == pull.branch
            and request.query.get("target_branch", pull.base) == pull.base
        ]
        return self.page(
            request,
            pulls,
            lambda page_items: [
                self.show_listed(item, *self.read(item, "list")) for item in page_items
            ],
        )

    @route("POST", "/merge_requests")
    def create_pull(self, request):
        fields = parse_parameters(request, "title", "source_branch", "target_branch")
        branch = fields["source_branch"]
        base = fields["target_branch"]
        if branch == base or not {branch, base} <= self.repository.branches().keys():
            raise HttpError(400, {"source_branch": ["does not exist, or is the target"]})
        if other := self.open_pull_from(branch, base):
            raise HttpError(
                409,
                [
                    (
                        "Another open merge request already exists for this source branch: "
                        f"!{other.number}"
                    )
                ],
            )
        pull = self.open_pull(request.user, branch, base)
        pull.squash = fields.get("squash") in (True, "true")
        pull.title = self.scan_title(fields["title"])
        pull.body = self.scan_body(fields.get("description")) or ""
        pull.draft = is_draft(pull)
        return Reply(
            201,
            self.show_pull(request, pull, pull.head, None)
            | {"diff_refs": None, "prepared_at": None},
        )

    @route("GET", r"/merge_requests/(\d+)")
    def get_pull(self, request, number):
        pull = self.find(number)
        return self.show_pull(request, pull, *self.read(pull))

    @route("PUT", r"/merge_requests/(\d+)")
    def update_pull(self, request, number):
        pull = self.find(number)
        fields = parse_parameters(request)
        if not fields.keys() & {
            "title",
            "description",
            "state_event",
            "squash",
            "remove_source_branch",
            "add_labels",
            "reviewer_ids",
        }:
            raise HttpError(400, error="at least one parameter must be provided")
        title = self.scan_title(fields.get("title"))
        self.edit(pull, request.user, title, self.scan_body(fields.get("description")))
        if "add_labels" in fields:
            self.add_labels(pull, request.user, fields["add_labels"].split(","))
        if "reviewer_ids" in fields:
            pull.reviewers = [member_name(number) for number in fields["reviewer_ids"]]
        pull.squash = fields.get("squash", pull.squash) in (True, "true")
        if (pull.state, fields.get("state_event")) == ("open", "close"):
            self.close(pull, request.user)
        elif (pull.state, fields.get("state_event")) == ("closed", "reopen"):
            self.reopen(pull, request.user)
        return self.show_pull(
            request, pull, *pull.stale_reads.get("one", (pull.head, pull.shown_status))
        )

    def parse_merge_call(self, request, number):
        pull = self.find(number)
        fields = parse_parameters(request)
        if not self.check_expected_head(pull, fields.get("sha")):
            raise HttpError(409, f"SHA does not match HEAD of source branch: {pull.head}")
        pull.squash = pull.squash or fields.get("squash") in (True, "true")
        return pull, fields

    @route("PUT", r"/merge_requests/(\d+)/merge")
    def merge_pull(self, request, number):
        pull, fields = self.parse_merge_call(request, number)
        if self.settings["queue"]:  # GitLab treats this call as "merge immediately".
            self.violations.append(f"a merge of {number} that bypassed the merge train")
        if not self.can_merge(pull):
            raise HttpError(405, "405 Method Not Allowed")
        self.merge(pull, fields)
        return self.show_pull(request, pull, pull.head, pull.shown_status)

    @route("GET", r"/merge_trains/merge_requests/(\d+)")
    def get_train_entry(self, request, number):
        if ACCESS_LEVELS[request.user] < 30:
            raise HttpError(403, "403 Forbidden")
        pull = self.find(number)
        has_entry = pull.queued or (
            pull.state == "merged" and (pull.number, pull.head) in self.added_to_train
        )
        return self.show_train_entry(
            or_404(has_entry and pull, "Merge Train Merge Request Not Found")
        )

    @route("POST", r"/merge_trains/merge_requests/(\d+)")
    def add_to_merge_train(self, request, number):
        pull, _ = self.parse_merge_call(request, number)
        if pull.queued:
            raise HttpError(409, "Merge request is already on the merge train")
        if not self.settings["queue"] or not self.can_merge(pull):
            raise HttpError(400, "Failed to merge")
        pull.queued = True
        self.added_to_train.add((pull.number, pull.head))
        self.comment(pull, request.user, "started a merge train", "system")
        return Reply(201, [self.show_train_entry(other) for other in self.pulls() if other.queued])

    @route("POST", r"/merge_requests/(\d+)/cancel_merge_when_pipeline_succeeds")
    def cancel_auto_merge(self, _: Request, number: str) -> Reply:
        pull = self.find(number)
        was_queued = pull.queued
        if was_queued:
            self.dequeue(pull, by_person=True)
        return Reply(201, {"status": "success" if was_queued else "error"})

    @route("GET", r"/merge_requests/(\d+)/reviewers")
    def list_reviewers(self, request, number):
        """As in the free edition, a request for changes shows here and not in the merge status."""
        pull = self.find(number)
        states = dict.fromkeys(pull.reviewers, "unreviewed")
        for review in sorted(pull.comments + pull.approvals, key=lambda review: review.id):
            if review.kind in ("review", "approval"):
                states[review.author] = (
                    "approved" if review.kind == "approval" else "requested_changes"
                )
        reviewers = [{"user": self.show_user(name), "state": states[name]} for name in states]
        return self.page(request, reviewers)

    @route("GET", r"/merge_requests/(\d+)/approval_state")
    def get_approval_state(self, _: object, number: str) -> dict[str, object]:
        approvers = [
            self.show_user(approval.author)
            for approval in self.find(number, "merge_requests").approvals
        ]
        rule = {
            "id": 1,
            "rule_type": "any_approver",
            "approvals_required": 1,
            "approved_by": approvers,
        }
        return {
            "approval_rules_overwritten": False,
            "rules": [rule] if self.settings["approval"] else [],
        }
