"""A fake of GitLab's REST API, for the project `acme/platform/app` under the prefix `/lab`."""

import re
from dataclasses import dataclass, field

from forge import USERS, WRITERS, Forge, Job, PullRequest
from web import HttpError, Reply, Request, route, timestamp

PROJECT_ID = 42
PROJECT_PATH = "acme/platform/app"
SIGN_IN_PATH = "/lab/users/sign_in"
# A project access token creates a bot user. The bot is an ordinary member of the project, and can
# be recognised only by its username.
USERNAMES = {"bot": f"project_{PROJECT_ID}_bot_5f3a9c"}
ACCESS_LEVELS = {"writer": 40, "pusher": 30, "bot": 30, "reader": 20, "stranger": 20}
UNFINISHED = ("created", "waiting_for_resource", "preparing", "pending", "running")


@dataclass
class Pipeline:
    id: int
    sha: str
    ref: str
    source: str
    jobs: dict = field(default_factory=dict)
    bridge: Job | None = None
    child: "Pipeline | None" = None
    created: str = field(default_factory=timestamp)

    def statuses(self):
        return [*self.jobs.values(), *([self.bridge] if self.bridge else [])]

    def status(self):
        states = [status(job) for job in self.statuses()]
        if any(state in UNFINISHED for state in states):
            return "running"
        return min(
            states,
            key=lambda state: {"failed": 0, "success": 2, "skipped": 3}.get(state, 1),
            default="skipped",
        )


def status(job):
    return {"failure": "failed", "pending": "pending" if job.external else "running"}.get(
        job.state, job.state
    )


def or_404(value, what="Not found"):
    if not value:
        raise HttpError(404, f"404 {what}")
    return value


def parse_parameters(request, *required):
    """Returns the request's validated parameters.

    GitLab also accepts parameters in the query, and parses the body as JSON only if the content
    type says so.
    """
    is_json = request.headers.get_content_type() == "application/json"
    if is_json and request.json() is None:
        raise HttpError(400, error="The body is not valid JSON")
    fields = request.query | (request.json() if is_json else {})
    if missing := [name for name in required if not fields.get(name)]:
        raise HttpError(400, error=", ".join(f"{name} is missing" for name in missing))
    for name, max_length in (("title", 255), ("description", 1_048_576), ("body", 1_000_000)):
        if len(fields.get(name) or "") > max_length:
            raise HttpError(400, {name: [f"is too long (maximum is {max_length} characters)"]})
    return fields


def ordered(request, items):
    """Returns the items newest first, unless the client asks for ascending order."""
    return items if request.query.get("sort") == "asc" else items[::-1]


def is_draft(pull):
    return bool(re.match(r"draft:|\[draft\]|\(draft\)", pull.title, re.IGNORECASE))


def state(issue):
    return "opened" if issue.state == "open" else issue.state


class GitLab(Forge):
    vendor = "gitlab"
    repository_path = f"/lab/{PROJECT_PATH}"
    pull_refs = "refs/merge-requests"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        # The key is the branch's commit and the pipeline's kind: "own", "merged" or "child".
        self.pipelines = {}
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

    def rate_limit_reply(self):
        return Reply(429, "Retry later\n", {"Retry-After": 2, "RateLimit-Remaining": 1500})

    def url(self, issue):
        kind = "merge_requests" if isinstance(issue, PullRequest) else "issues"
        return f"{self.web_url}/-/{kind}/{issue.number}"

    def find(self, number, kind="merge_requests"):
        issue = self.issues.get(int(number))
        return or_404(isinstance(issue, PullRequest) == (kind == "merge_requests") and issue)

    def pipeline(self, number):
        return or_404(
            next((item for item in self.pipelines.values() if item.id == int(number)), None)
        )

    def on_job_started(self, job):
        """Adds the job to its pipeline, and creates the pipeline if necessary."""

        def ensure(kind, *description):
            return self.pipelines.setdefault(
                (job.sha, kind), Pipeline(next(self.ids), *description)
            )

        pull = next((pull for pull in self.pulls() if job.sha in pull.heads), None)
        test_merge = None
        if pull and self.settings["mergedResults"] and not job.external:
            test_merge = self.repository.create_test_merge(pull.base_sha, job.sha)
        if test_merge:
            pipeline = ensure(
                "merged", test_merge, f"{self.pull_refs}/{pull.number}/merge", "merge_request_event"
            )
        else:
            branch = next(
                (name for name, sha in self.repository.branches().items() if sha == job.sha), "main"
            )
            pipeline = ensure("own", job.sha, pull.branch if pull else branch, "external")
            pipeline.source = pipeline.source if job.external else "push"
        if job.child:
            # A trigger job without a `strategy` succeeds as soon as its child pipeline exists, even
            # if the child fails later.
            pipeline.bridge = pipeline.bridge or Job(
                next(self.ids), job.sha, "trigger", "success", None, False, False
            )
            pipeline.child = ensure("child", pipeline.sha, pipeline.ref, "parent_pipeline")
        for (sha, _), other in self.pipelines.items():
            if sha == job.sha:
                other.jobs.pop((job.name, job.external), None)
        (pipeline.child if job.child else pipeline).jobs[job.name, job.external] = job

    def pipeline_of(self, sha):
        return self.pipelines.get((sha, "merged")) or self.pipelines.get((sha, "own"))

    def merge_status(self, pull):
        pipeline = self.pipeline_of(pull.head)
        result = pipeline and pipeline.status()
        reasons = {
            "draft_status": is_draft(pull),
            "commits_status": self.repository.contains(pull.base_sha, pull.head),
            "conflict": not pull.test_merge,
            "not_approved": self.lacks_approval(pull),
            "need_rebase": self.is_behind(pull),
            "ci_still_running": self.settings["required"] and result == "running",
            "ci_must_pass": self.settings["required"] and result != "success",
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
            "labels": [],
            "created_at": issue.created,
            "updated_at": issue.created,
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
            "source_project_id": PROJECT_ID,
            "target_project_id": PROJECT_ID,
            "prepared_at": pull.created,
            "merge_commit_sha": pull.merge_commit,
            "squash_commit_sha": pull.squash_commit,
            "squash": pull.squash,
            "merge_status": legacy_status,
            "has_conflicts": merge_status == "conflict",
            "detailed_merge_status": (merge_status or "checking")
            if pull.state == "open"
            else "not_open",
            "merged_at": pull.created if pull.state == "merged" else None,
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
            "noteable_type": "MergeRequest" if isinstance(issue, PullRequest) else "Issue",
            "created_at": comment.created,
            "updated_at": comment.created,
            **({"position": position, "resolved": False} if is_inline else {}),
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
        return {"id": job.id, "name": job.name, "status": status(job), "allow_failure": False}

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
            "merged_at": pull.created if is_merged else None,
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
            "allow_merge_on_skipped_pipeline": False,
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

    @route("GET", "/repository/commits/([^/]+)/statuses")
    def list_statuses(self, request, ref):
        """Lists the statuses from external systems together with GitLab's own jobs."""
        sha = or_404(self.repository.resolve(ref), "Commit Not Found")
        statuses = [
            {
                **self.show_status(job),
                "sha": sha,
                "ref": pipeline.ref,
                "pipeline_id": pipeline.id,
                "created_at": job.created,
                "target_url": f"https://ci.invalid/{job.id}" if job.external else None,
                "description": job.log[:255] if job.external and job.log else None,
            }
            for pipeline in self.pipelines.values()
            if pipeline.sha == sha and pipeline.source != "parent_pipeline"
            for job in pipeline.statuses()
        ]
        return self.page(request, statuses)

    @route("GET", r"/members/all/(\d+)")
    def get_member(self, _, number):
        name = or_404(next((name for name in ACCESS_LEVELS if USERS[name] == int(number)), None))
        return self.show_user(name) | {"access_level": ACCESS_LEVELS[name], "expires_at": None}

    @route("GET", "/merge_requests")
    def list_pulls(self, request):
        wanted = request.query.get("state", "all")
        if wanted not in ("all", "opened", "closed", "locked", "merged"):
            raise HttpError(400, error="state does not have a valid value")
        pulls = [
            pull
            for pull in ordered(request, self.pulls())
            if wanted in ("all", state(pull))
            and request.query.get("source_branch", pull.branch) == pull.branch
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
        self.edit(pull, fields["title"], fields.get("description"))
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
        }:
            raise HttpError(400, error="at least one parameter must be provided")
        self.edit(pull, fields.get("title"), fields.get("description"))
        pull.squash = fields.get("squash", pull.squash) in (True, "true")
        if (pull.state, fields.get("state_event")) == ("open", "close"):
            self.close(pull)
        elif (pull.state, fields.get("state_event")) == ("closed", "reopen"):
            pull.state = "open"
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
        pull.queued = False
        return Reply(201, {"status": "success" if was_queued else "error"})

    @route("GET", r"/issues/(\d+)")
    def get_issue(self, _, number):
        return self.show_issue(self.find(number, "issues"))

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

    @route("GET", r"/(issues|merge_requests)/(\d+)/notes")
    def list_notes(self, request, kind, number):
        issue = self.find(number, kind)
        return self.page(
            request, [self.show_note(issue, note) for note in ordered(request, issue.comments)]
        )

    @route("POST", r"/(issues|merge_requests)/(\d+)/notes")
    def create_note(self, request, kind, number):
        issue = self.find(number, kind)
        text = self.scan(parse_parameters(request, "body")["body"], closes=False)
        if not text:  # A text with only quick actions creates no note.
            return Reply(202, {"commands_changes": {}, "summary": []})
        return Reply(201, self.show_note(issue, self.post(issue, request.user, text)))

    @route("GET", "/pipelines")
    def list_pipelines(self, request):
        wants_children = request.query.get("source") == "parent_pipeline"
        pipelines = [
            self.show_pipeline(pipeline)
            for pipeline in ordered(request, list(self.pipelines.values()))
            if (pipeline.source == "parent_pipeline") == wants_children
        ]
        filters = {
            name: request.query[name]
            for name in ("sha", "ref", "source", "status")
            if name in request.query
        }
        return self.page(
            request, [pipeline for pipeline in pipelines if filters.items() <= pipeline.items()]
        )

    @route("GET", r"/pipelines/(\d+)/jobs")
    def list_jobs(self, request, number):
        pipeline = self.pipeline(number)
        jobs = [
            self.show_job(pipeline, job)
            for job in reversed(pipeline.jobs.values())
            if not job.external
        ]
        return self.page(request, jobs)

    @route("GET", r"/pipelines/(\d+)/bridges")
    def list_bridges(self, request, number):
        pipeline = self.pipeline(number)
        if not pipeline.bridge:
            return self.page(request, [])
        child = {"downstream_pipeline": self.show_pipeline(pipeline.child)}
        return self.page(request, [self.show_job(pipeline, pipeline.bridge) | child])

    @route("GET", r"/jobs/(\d+)/trace")
    def get_trace(self, _, number):
        job = or_404(
            next(
                (job for job in self.jobs.values() if job.id == int(number) and not job.external),
                None,
            )
        )
        or_404(job.log is not None)
        ending = (
            "\x1b[31;1mERROR: Job failed: exit code 1"
            if status(job) == "failed"
            else "\x1b[32;1mJob succeeded"
        )
        return Reply(
            200,
            "\x1b[0Ksection_start:1700000000:step_script\r\x1b[0K"
            '\x1b[36;1mExecuting "step_script"\x1b[0;m\n'
            f"\x1b[32;1m$ {job.name}\x1b[0;m\n{job.log}\n"
            f"\x1b[0Ksection_end:1700000001:step_script\r\x1b[0K{ending}\x1b[0;m\n",
        )
