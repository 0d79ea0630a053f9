"""What both stand-ins share: the record, its timing, Git over HTTPS, and the `/control` API.

Time passes in reads. After a push, one read of a pull request still shows the old head with its old verdict.
After any change of head or base, two reads show no verdict.
"""

import base64
import itertools
import re
import time
from dataclasses import dataclass, field
from urllib.parse import unquote

import effects
from repository import NO_COMMIT, Repository, updates
from web import Refusal, Reply, page, timestamp

TOKENS = {"writer-token-4711": "writer", "reader-token-4711": "reader", "pusher-token-4711": "pusher"}
USERS = {"writer": 11, "reader": 12, "pusher": 13, "stranger": 14, "bot": 15, "app": 16}
WRITERS = ("writer", "app")
SETTINGS = {
    "required": [],
    "queue": False,
    "upToDate": False,
    "approval": False,
    "codeOwners": False,
    "mergedResults": False,
    "hidePipelines": False,
    "mergeStatus": None,
    "tokenSeconds": 3600,
}


@dataclass
class Comment:
    id: int
    author: str
    text: str
    kind: str
    head: str | None
    created: str = field(default_factory=timestamp)


@dataclass
class Issue:
    number: int
    author: str
    title: str = ""
    body: str = ""
    state: str = "open"
    comments: list = field(default_factory=list)
    created: str = field(default_factory=timestamp)


@dataclass(kw_only=True)
class Pull(Issue):
    branch: str
    base: str
    heads: list  # Every head that it has had, the newest last.
    tip: str  # Of the base.
    trial: str | None = None  # The two merged, unless they conflict.
    stale: dict = field(default_factory=dict)  # What the next read still shows, by kind of read.
    approvals: list[Comment] = field(default_factory=list)
    unsure: int = 2
    seen: str | None = None
    queued: bool = False
    squash: bool = False
    merge_commit: str | None = None
    squash_commit: str | None = None

    @property
    def head(self):
        return self.heads[-1]


@dataclass
class Job:
    id: int
    sha: str
    name: str
    state: str
    log: str | None
    external: bool
    child: bool
    created: str = field(default_factory=timestamp)


class Forge:
    """A vendor adds its names (`vendor`, `home`, `pull_refs`) and the methods that are called but not defined here."""

    def __init__(self, folder, origin, log_origin):
        self.folder, self.origin, self.log_origin = folder, origin, log_origin
        self.web = origin + self.home
        self.repository = Repository(folder / "app.git")
        self.settings = dict(SETTINGS)
        self.ids = itertools.count(5001)
        self.issues, self.jobs, self.minted = {}, {}, {}
        self.faults, self.posted, self.effects, self.violations, self.requests = [], [], [], [], []
        self.quiet_until = 0

    def answer(self, request):
        """The reply, and the effect of the fault that the request met."""
        git = re.fullmatch(rf"{self.home}(?:\.git)?/(info/refs|git-upload-pack|git-receive-pack)", request.path)
        if not git and time.monotonic() < self.quiet_until:
            self.violations.append(f"{request.method} {request.path} came before retry-after had passed")
        # Git's first try carries no password, and would use up a fault that is meant for the real one.
        effect = None if request.is_probe() or (git and not request.credential) else self.fault(request)
        self.catch_up()
        try:
            if effect == "limit":
                self.quiet_until = time.monotonic() + 2
                reply = Reply(429, "Retry later\n", {"Retry-After": 2}) if git else self.limited()
            elif isinstance(effect, dict):
                reply = Reply(effect.get("status", 200), effect["body"])
            elif isinstance(effect, int):
                reply = Reply(effect, {"message": f"{effect} Error"})
            else:
                reply = self.git(request, git[1]) if git else self.api(request)
        except Refusal as refusal:
            reply = refusal.reply
        return reply, effect

    def fault(self, request):
        for fault in self.faults:
            matches = any(re.search(fault["path"], text) for text in (request.path, request.target))
            if fault["times"] > 0 and fault["method"] == request.method and matches:
                fault["times"] -= 1
                return fault["effect"]
        return None

    def user(self, token):
        return "app" if time.time() < self.minted.get(token, 0) else TOKENS.get(token)

    def dispatch(self, request, path, repository):
        """The reply of the handler that `route` marked for this path, if there is one."""
        for handler in vars(type(self)).values():
            for method, pattern in getattr(handler, "routes", []):
                whole = pattern if pattern.startswith("^") else repository + pattern
                if method == request.method and (match := re.fullmatch(whole, path)):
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
        for old, new, ref in updates(request.body) if path == "git-receive-pack" else []:
            if ref == "refs/heads/main":
                self.violations.append("a push to main")
            if new != NO_COMMIT and self.repository.resolve(ref) == new:
                if old != NO_COMMIT and not self.repository.contains(new, old):
                    self.violations.append(f"a push to {ref} that is no fast-forward")
                self.scan_commits(new, *before.values())
        return reply

    def scan_commits(self, head, *known):
        for message in self.repository.messages(head, *known):
            self.effects += effects.mentions(message) + effects.closings(self.vendor, message)
        self.effects += effects.skips_ci(self.vendor, self.repository.describe(head)[2])

    def scan(self, markdown, closes):
        """Records what the text sets off, and returns it as the forge keeps it."""
        prose = effects.prose(self.vendor, markdown)
        self.effects += effects.mentions(prose)
        if closes:  # GitLab looks for its keywords in the source, where code gives no shelter.
            self.effects += effects.closings(self.vendor, markdown if self.vendor == "gitlab" else prose)
        if self.vendor == "gitlab":
            actions, markdown = effects.quick_actions(markdown)
            self.effects += actions
        return markdown

    def pulls(self):
        return [issue for issue in self.issues.values() if isinstance(issue, Pull)]

    def open_pull_from(self, branch, base):
        return next((p for p in self.pulls() if (p.branch, p.base, p.state) == (branch, base, "open")), None)

    def catch_up(self):
        """Brings the open pull requests in line with the branches."""
        pulls = [pull for pull in self.pulls() if pull.state == "open"]
        branches = self.repository.branches() if pulls else {}
        for pull in pulls:
            head, tip = branches.get(pull.branch), branches.get(pull.base)
            if not head or not tip:
                self.close(pull)
            elif (head, tip) != (pull.head, pull.tip):
                if head != pull.head:
                    pull.stale = dict.fromkeys(("one", "list"), (pull.head, pull.seen))
                    pull.heads.append(head)
                    pull.queued = False
                    self.comment(pull, pull.author, f"added 1 commit\n\n* {head[:8]}", "system")
                pull.tip = tip
                self.recheck(pull)

    def recheck(self, pull):
        pull.unsure, pull.seen, pull.trial = 2, None, self.repository.trial_merge(pull.tip, pull.head)
        self.repository.git("update-ref", f"{self.pull_refs}/{pull.number}/head", pull.head)

    def read(self, pull, kind="one"):
        """The head and the verdict that this read shows. Only reading it alone makes the forge work out a verdict."""
        stale = pull.stale.pop(kind, None)
        if kind == "one":
            pull.stale.clear()
        if stale and pull.state == "open":
            return stale
        if kind == "one":
            pull.seen = None if pull.unsure else self.verdict(pull)
            pull.unsure = max(0, pull.unsure - 1)
        return pull.head, pull.seen

    def is_behind(self, pull):
        return self.settings["upToDate"] and not self.repository.contains(pull.head, pull.tip)

    def open_pull(self, author, branch, base):
        branches, number = self.repository.branches(), len(self.issues) + 1
        pull = Pull(number, author, branch=branch, base=base, heads=[branches[branch]], tip=branches[base])
        self.issues[number] = pull
        self.recheck(pull)
        self.comment(pull, "writer", "assigned to @writer", "system")
        return pull

    def edit(self, pull, title, body):
        if title is not None:
            pull.title = title.strip()
            self.effects += effects.mentions(effects.prose(self.vendor, title)) + effects.closings(self.vendor, title)
        if body is not None:
            pull.body = self.scan(body, closes=True)

    def comment(self, issue, author, text, kind):
        issue.comments.append(Comment(next(self.ids), author, text, kind, getattr(issue, "head", None)))
        return issue.comments[-1]

    def post(self, issue, author, text):
        self.posted.append({"number": issue.number, "body": text})
        return self.comment(issue, author, text, "general")

    def lacks_approval(self, pull: Pull) -> bool:
        return bool(self.settings["approval"]) and not pull.approvals

    def close(self, issue):
        issue.state, issue.queued = "closed", False

    def require_sha(self, pull, sha):
        """Whether the merge may go on. The forges take one that names no head, but a client must not ask for it."""
        if not sha:
            self.violations.append(f"a merge of {pull.number} with no sha")
        return not sha or sha == pull.head

    def land(self, pull, parents, message):
        pull.merge_commit = self.repository.commit(pull.trial + "^{tree}", parents, message)
        if self.repository.git("update-ref", f"refs/heads/{pull.base}", pull.merge_commit, pull.tip) is None:
            pull.merge_commit = None
            raise Refusal(405, "Base branch was modified. Review and try the merge again.")
        self.repository.git("update-ref", "-d", f"refs/heads/{pull.branch}")
        self.scan_commits(pull.merge_commit, pull.tip, pull.head)
        pull.state, pull.queued = "merged", False

    def control(self, order):
        self.catch_up()
        return getattr(self, "do_" + order.pop("do"))(**order) or {}

    def do_ci(self, sha, name, state, log=None, external=False, child=False):
        job = Job(next(self.ids), sha, name, state, log, bool(external), bool(child))
        self.jobs[sha, name, job.external] = job
        self.started(job)

    def started(self, job):
        pass

    def do_configure(self, **settings):
        if unknown := settings.keys() - SETTINGS.keys():
            raise KeyError(unknown)
        self.settings |= settings

    def do_comment(self, number, text, author="writer", kind="general"):
        if author not in USERS or kind not in ("general", "inline", "review"):
            raise ValueError(author, kind)
        self.comment(self.issues[number], author, text, kind)

    def do_approve(self, number: int, author: str) -> None:
        pull = self.issues[number]
        pull.approvals.append(Comment(next(self.ids), author, "", "approval", pull.head))

    def do_issue(self, title, body=""):
        number = len(self.issues) + 1
        self.issues[number] = Issue(number, "writer", title, body)
        return {"number": number, "url": self.url(self.issues[number])}

    def do_pull(self, branch, title, body=""):
        pull = self.open_pull("writer", branch, "main")
        pull.title, pull.body = title, body
        return {"number": pull.number, "url": self.url(pull)}

    def do_queue(self, number, result):
        pull = self.issues[number]
        if not pull.queued or result not in ("merge", "drop"):
            raise ValueError(f"cannot {result} {number}; queued: {pull.queued}")
        if result == "merge":
            self.do_merge(number)
        else:
            pull.queued = False
            self.comment(pull, "writer", "removed this merge request from the merge train", "system")

    def do_close(self, number):
        self.close(self.issues[number])

    def do_merge(self, number):
        pull = self.issues[number]
        if pull.state != "open" or not pull.trial:
            raise ValueError(f"{number} is not open, or has a conflict")
        self.merge(pull, {})

    def do_fault(self, method, path, effect, times=1):
        """The effect is a word, a status, or `{"status"?, "body"}` for a reply that the forge would never give."""
        effect = effect if effect in ("lose", "limit", "hang") or isinstance(effect, dict) else int(effect)
        self.faults.append({"method": method, "path": re.compile(path), "effect": effect, "times": times})

    def do_clear_faults(self) -> None:
        self.faults.clear()

    def do_state(self):
        names = ("number", "branch", "title", "body", "state", "queued", "head")
        return {
            "pulls": [{n: getattr(p, n) for n in names} | {"mergeCommit": p.merge_commit} for p in self.pulls()],
            "comments": self.posted,
            "effects": list(dict.fromkeys(self.effects)),
            "faultsLeft": sum(fault["times"] for fault in self.faults),
            "violations": self.violations,
            "requests": self.requests,
        }
