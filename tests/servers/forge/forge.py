"""The state and behaviour that the fake GitHub and the fake GitLab share.

This covers issues, pull requests, CI jobs, Git over HTTPS and the `/control` API.

A real forge updates a pull request asynchronously. The fakes count reads instead of time, so that
tests are deterministic. After a push, one read of a pull request still shows the old head and its
merge status. After any change of head or base, two reads show no merge status.
"""

import base64
import inspect
import re
import time
from collections import Counter
from dataclasses import replace
from urllib.parse import unquote

import clock
import effects
from activity import Activity, check_user
from model import TOKENS, Comment, Issue, Job, PullRequest
from repository import ZERO_SHA, Repository, ref_updates
from web import HttpError, Json, Reply, page

DEFAULT_SETTINGS = {
    "required": [],
    "queue": False,
    "upToDate": False,
    "approval": False,
    "codeOwners": False,
    "mergedResults": False,
    "hidePipelines": False,
    "mergeStatus": None,
    "tokenSeconds": 3600,
    # How many times a GitHub App's new token is refused.
    "tokenRefusals": 0,
    "mayRerun": True,
    "allowSkipped": False,
    # Whether GitHub treats tokens as fine-grained, which cannot read check runs.
    "fineGrained": False,
    # Whether GitHub shows `blocked` for every pull request that must use the merge queue.
    "queueBlocks": False,
    "retiredVersions": [],
    # How many seconds the forge's clock is ahead of the real one.
    "clock_offset": 0,
}


class Forge(Activity):
    """The base class of both fakes.

    A subclass defines the attributes `vendor`, `repository_path` and `pull_refs`, and the methods
    `api`, `rate_limit_reply`, `url`, `merge_status` and `merge`.

    `violations` lists what a correct client must never do, and `effects` lists the side effects
    that the client's texts triggered. Tests read both with `do_state`.
    """

    def __init__(self, directory, origin, log_origin):
        super().__init__()
        self.directory = directory
        self.origin = origin
        self.log_origin = log_origin
        self.web_url = origin + self.repository_path
        self.repository = Repository(directory / "app.git")
        self.settings = dict(DEFAULT_SETTINGS)
        self.jobs = {}
        # Maps each installation token of the GitHub App to its expiry time.
        self.app_tokens = {}
        self.token_uses = Counter()
        self.reruns = []
        self.faults = []
        self.effects = []
        self.violations = []
        self.requests = []
        self.rate_limited_until = 0

    def answer(self, request):
        """Returns the reply, and the effect of the injected fault that applies, if any."""
        git_match = re.fullmatch(
            rf"{self.repository_path}(?:\.git)?/(info/refs|git-upload-pack|git-receive-pack)",
            request.path,
        )
        if not git_match and time.monotonic() < self.rate_limited_until:
            self.violations.append(
                f"{request.method} {request.path} came before retry-after had passed"
            )
        # Probes, and Git's first request without a password, must not use up a fault that is meant
        # for the real request.
        is_preliminary = request.is_probe() or (git_match and not request.credential)
        effect = None if is_preliminary else self.take_fault(request)
        self.sync_pulls()
        try:
            if effect == "limit":
                self.rate_limited_until = time.monotonic() + 2
                reply = (
                    Reply(429, "Retry later\n", {"Retry-After": 2})
                    if git_match
                    else self.rate_limit_reply(request)
                )
            elif isinstance(effect, dict):
                reply = Reply(effect.get("status", 200), effect["body"])
            elif isinstance(effect, int):
                reply = Reply(effect, {"message": f"{effect} Error"})
            else:
                reply = self.git(request, git_match[1]) if git_match else self.api(request)
        except HttpError as error:
            reply = error.reply
        return reply, effect

    def take_fault(self, request):
        """Uses up one injected fault that matches the request, and returns its effect."""
        for fault in self.faults:
            matches = any(re.search(fault["path"], text) for text in (request.path, request.target))
            if fault["times"] > 0 and fault["method"] == request.method and matches:
                fault["times"] -= 1
                return fault["effect"]
        return None

    def user(self, token):
        if token not in self.app_tokens:
            return TOKENS.get(token)
        self.token_uses[token] += 1
        is_known = self.token_uses[token] > self.settings["tokenRefusals"]
        return "app" if is_known and time.time() < self.app_tokens[token] else None

    def dispatch(self, request, path, repository):
        """Calls the handler whose `@route` matches the path. Returns None if there is none."""
        for _, handler in inspect.getmembers(type(self)):
            for method, pattern in getattr(handler, "routes", []):
                full_pattern = pattern if pattern.startswith("^") else repository + pattern
                if method == request.method and (match := re.fullmatch(full_pattern, path)):
                    reply = handler(self, request, *map(unquote, match.groups()))
                    return reply if isinstance(reply, Reply) else Reply(200, reply)
        return None

    def page(self, request, items, *wrap):
        return page(self.origin, request, items, *wrap)

    def git(self, request, path):
        login = base64.b64decode(request.credential).decode() if request.scheme == "basic" else ""
        request.user = self.user(login.partition(":")[2])
        if not request.user:
            return Reply(401, "Access denied\n", {"WWW-Authenticate": 'Basic realm="git"'})
        if request.user == "reader" and "git-receive-pack" in request.target:
            return Reply(403, "You may not push to this repository.\n")
        before = self.repository.branches()
        reply = self.repository.serve(request, path)
        for old, new, ref in ref_updates(request.body) if path == "git-receive-pack" else []:
            if ref == "refs/heads/main":
                self.violations.append("a push to main")
            if new != ZERO_SHA and self.repository.resolve(ref) == new:
                if old != ZERO_SHA and not self.repository.contains(new, old):
                    self.violations.append(f"a non-fast-forward push to {ref}")
                self.scan_commits(new, *before.values())
        return reply

    def scan_commits(self, head, *known):
        for message in self.repository.messages(head, *known):
            self.effects += effects.mentions(message) + effects.closings(self.vendor, message)
        self.effects += effects.skips_ci(self.vendor, self.repository.describe(head)[2])

    def scan(self, markdown, closes):
        """Records the side effects of a text, and returns the text as the forge stores it."""
        prose = effects.strip_code(self.vendor, markdown)
        self.effects += effects.mentions(prose)
        if closes:
            # GitLab looks for closing keywords in the Markdown source, including inside code.
            self.effects += effects.closings(
                self.vendor, markdown if self.vendor == "gitlab" else prose
            )
        if self.vendor == "gitlab":
            actions, markdown = effects.quick_actions(markdown)
            self.effects += actions
        return markdown

    def pulls(self):
        return [issue for issue in self.issues.values() if isinstance(issue, PullRequest)]

    def open_pull_from(self, branch, base):
        return next(
            (
                pull
                for pull in self.pulls()
                if (pull.branch, pull.base, pull.state) == (branch, base, "open") and not pull.fork
            ),
            None,
        )

    def sync_pulls(self):
        """Updates the open pull requests to match the branches in the repository."""
        pulls = [pull for pull in self.pulls() if pull.state == "open"]
        branches = self.repository.branches() if pulls else {}
        for pull in pulls:
            head = pull.head if pull.fork else branches.get(pull.branch)
            base_sha = branches.get(pull.base)
            if not head or not base_sha:
                self.close(pull)
            elif (head, base_sha) != (pull.head, pull.base_sha):
                if head != pull.head:
                    pull.stale_reads = dict.fromkeys(
                        ("one", "list"), (pull.head, pull.shown_status)
                    )
                    pull.heads.append(head)
                    self.record(pull, pull.author, "pushed", head=head)
                    pull.queued = False
                    self.comment(pull, pull.author, f"added 1 commit\n\n* {head[:8]}", "system")
                pull.base_sha = base_sha
                self.reset_merge_status(pull)

    def reset_merge_status(self, pull):
        pull.pending_reads = 2
        pull.shown_status = None
        pull.test_merge = self.repository.create_test_merge(pull.base_sha, pull.head)
        self.repository.git("update-ref", f"{self.pull_refs}/{pull.number}/head", pull.head)

    def read(self, pull, kind="one"):
        """Returns the head and the merge status that one read of the pull request shows.

        `kind` is "one" or "list". Only a read of the single pull request makes the forge compute
        its merge status.
        """
        stale_reads = pull.stale_reads.pop(kind, None)
        if kind == "one":
            pull.stale_reads.clear()
        if stale_reads and pull.state == "open":
            return stale_reads
        if kind == "one":
            pull.shown_status = None if pull.pending_reads else self.merge_status(pull)
            pull.pending_reads = max(0, pull.pending_reads - 1)
        return pull.head, pull.shown_status

    def is_behind(self, pull):
        return self.settings["upToDate"] and not self.repository.contains(pull.head, pull.base_sha)

    def open_pull(self, author, branch, base, fork=False):
        branches = self.repository.branches()
        if fork and branch not in branches:
            head = self.repository.commit(branches[base] + "^{tree}", [branches[base]], branch)
        else:
            head = branches[branch]
        number = len(self.issues) + 1
        pull = PullRequest(
            number,
            author,
            branch=branch,
            base=base,
            heads=[head],
            fork=fork,
            base_sha=branches[base],
        )
        self.issues[number] = pull
        self.record(pull, author, "pushed", head=head)
        self.reset_merge_status(pull)
        self.comment(pull, "writer", "assigned to @writer", "system")
        return pull

    def scan_title(self, title: str | None) -> str | None:
        """Records the side effects of a pull request's title, and returns it as it is stored."""
        if title is None:
            return None
        self.effects += effects.mentions(effects.strip_code(self.vendor, title))
        self.effects += effects.closings(self.vendor, title)
        return title.strip()

    def scan_body(self, body: str | None) -> str | None:
        """Records the side effects of a pull request's body, and returns it as it is stored."""
        return None if body is None else self.scan(body, closes=True)

    def lacks_approval(self, pull: PullRequest) -> bool:
        return bool(self.settings["approval"]) and not pull.approvals

    def close(self, issue: Issue, actor: str = "writer") -> None:
        if issue.state == "open":
            self.record(issue, actor, "closed")
        issue.state = "closed"
        issue.queued = False

    def reopen(self, issue: Issue, actor: str) -> None:
        if issue.state == "closed":
            self.record(issue, actor, "reopened")
        issue.state = "open"

    def check_expected_head(self, pull, sha):
        """Returns whether a merge that expects the head `sha` may proceed.

        The real forges accept a request without a `sha`. That could merge an unreviewed commit, so
        it is recorded as a violation.
        """
        if not sha:
            self.violations.append(f"a merge of {pull.number} with no sha")
        return not sha or sha == pull.head

    def commit_merge(self, pull, parents, message):
        pull.merge_commit = self.repository.commit(pull.test_merge + "^{tree}", parents, message)
        if (
            self.repository.git(
                "update-ref", f"refs/heads/{pull.base}", pull.merge_commit, pull.base_sha
            )
            is None
        ):
            pull.merge_commit = None
            raise HttpError(405, "Base branch was modified. Review and try the merge again.")
        if not pull.fork:
            self.repository.git("update-ref", "-d", f"refs/heads/{pull.branch}")
        self.scan_commits(pull.merge_commit, pull.base_sha, pull.head)
        self.record(pull, "writer", "merged")
        pull.state = "merged"
        pull.queued = False

    def control(self, command):
        """Handles `POST /control` by calling the `do_` method that the command names."""
        self.sync_pulls()
        return getattr(self, "do_" + command.pop("do"))(**command) or {}

    def do_ci(self, sha, name, state, **options):
        """Reports a CI job. The options are the fields of `Job`."""
        self.add_job(Job(next(self.ids), sha, name, state, **options))

    def add_job(self, job):
        self.jobs[job.sha, job.name, job.external, job.run] = job
        self.on_job_started(job)

    def rerun(self, job):
        self.reruns.append(job.name)
        self.add_job(replace(job, id=next(self.ids), state=job.on_rerun or job.state))

    def on_job_started(self, job):
        """Lets a subclass react to a new CI job."""

    def do_configure(self, **settings):
        if unknown := settings.keys() - DEFAULT_SETTINGS.keys():
            raise KeyError(unknown)
        clock.offset = float(settings.get("clock_offset", clock.offset))
        self.settings |= settings

    def do_resolve(self, number, text):
        """Resolves the thread of each comment with this text."""
        for comment in self.issues[number].comments:
            comment.resolved |= comment.text == text

    def do_token(self, seconds):
        """Makes one fixed installation token valid for this long, and returns it."""
        self.app_tokens["ghs_fixed4711"] = time.time() + seconds
        return {"token": "ghs_fixed4711"}

    def do_approve(self, number: int, author: str) -> None:
        pull = self.issues[number]
        pull.approvals.append(Comment(next(self.ids), author, "", "approval", pull.head))
        pull.history.append(pull.approvals[-1])
        self.on_comment_saved(pull)

    def do_issue(self, title: str, body: str = "", author: str = "writer") -> Json:
        check_user(author)
        number = len(self.issues) + 1
        self.issues[number] = Issue(number, author, title, body)
        return {"number": number, "url": self.url(self.issues[number])}

    def do_pull(
        self, branch: str, title: str, body: str = "", author: str = "writer", fork: bool = False
    ) -> Json:
        """Opens a pull request.

        With `fork`, the head is in the author's fork. It is the commit of this repository's
        `branch`, or a new empty commit if there is no such branch.
        """
        check_user(author)
        pull = self.open_pull(author, branch, "main", fork)
        pull.title = title
        pull.body = body
        return {"number": pull.number, "url": self.url(pull)}

    def do_queue(self, number, result):
        """Ends a wait in the queue. The queue may `merge` or `drop` it, or a person `remove` it."""
        pull = self.issues[number]
        if not pull.queued or result not in ("merge", "drop", "remove"):
            raise ValueError(f"cannot {result} pull request {number}; queued: {pull.queued}")
        if result == "merge":
            self.do_merge(number)
        else:
            self.dequeue(pull, by_person=result == "remove")

    def dequeue(self, pull, by_person):
        pull.queued = False
        pull.removal_reason = "manual" if by_person else "failed_checks"
        reason = "" if by_person else " because the pipeline did not succeed"
        note = f"removed this merge request from the merge train{reason}"
        self.comment(pull, "writer", note, "system")

    def do_close(self, number):
        self.close(self.issues[number])

    def do_merge(self, number):
        pull = self.issues[number]
        if pull.state != "open" or not pull.test_merge:
            raise ValueError(f"pull request {number} is not open, or has a conflict")
        self.merge(pull, {})

    def do_fault(self, method, path, effect, times=1):
        """Injects a fault into the next `times` requests that match the method and path.

        `effect` is one of:

        - "lose": handle the request, then close the connection without a reply.
        - "hang": handle the request, then send nothing until the client disconnects.
        - "limit": reply that the rate limit was exceeded.
        - An HTTP status: reply with that error.
        - `{"body": ...}`, with an optional "status": send exactly that reply.
        """
        if effect not in ("lose", "limit", "hang") and not isinstance(effect, dict):
            effect = int(effect)
        self.faults.append(
            {"method": method, "path": re.compile(path), "effect": effect, "times": times}
        )

    def do_clear_faults(self) -> None:
        self.faults.clear()

    def count_requests(self) -> dict[str, Counter[str]]:
        """Returns the number of replies by "METHOD PATH", and then by status."""
        counts = {}
        for line in self.requests:
            request, _, status = line.rpartition(" ")
            counts.setdefault(request, Counter())[status] += 1
        return counts

    def do_state(self):
        names = (
            "number",
            "branch",
            "title",
            "body",
            "state",
            "queued",
            "head",
            "draft",
            "labels",
            "reviewers",
        )
        return {
            "pulls": [
                {name: getattr(pull, name) for name in names} | {"mergeCommit": pull.merge_commit}
                for pull in self.pulls()
            ],
            "comments": [
                {"number": number, "id": comment.id, "body": comment.text, "edits": comment.edits}
                for number, comment in self.posted_comments
            ],
            "effects": list(dict.fromkeys(self.effects)),
            "reruns": self.reruns,
            "tokens": len(self.app_tokens),
            "faultsLeft": sum(fault["times"] for fault in self.faults),
            "violations": self.violations,
            "requests": self.requests,
            "requestCounts": self.count_requests(),
        }
