"""The users, issues, pull requests and CI jobs of both fake forges."""

from dataclasses import dataclass, field

from clock import now, timestamp

TOKENS = {
    "writer-token-4711": "writer",
    "reader-token-4711": "reader",
    "pusher-token-4711": "pusher",
}
USERS = {
    "writer": 11,
    "reader": 12,
    "pusher": 13,
    "stranger": 14,
    "bot": 15,
    "app": 16,
    "coverage": 17,
    "triager": 18,
    "outsider": 19,
}
WRITERS = ("writer", "app")
LABELS = ("bug", "docs", "needs review")


@dataclass
class Comment:
    id: int
    author: str
    text: str
    kind: str
    head: str | None
    resolved: bool = False
    edits: int = 0
    created: float = field(default_factory=now)
    updated: float = field(init=False)

    def __post_init__(self) -> None:
        self.updated = self.created


@dataclass
class Event:
    """A change to an issue or a pull request, other than a comment."""

    id: int
    actor: str
    # "pushed", or the name of an event in GitHub's timeline, such as "labeled".
    kind: str
    details: dict[str, object]
    created: float = field(default_factory=now)


@dataclass
class Issue:
    number: int
    author: str
    title: str = ""
    body: str = ""
    state: str = "open"
    labels: list[str] = field(default_factory=list)
    comments: list = field(default_factory=list)
    # The comments and events in the order in which they happened.
    history: list[Comment | Event] = field(default_factory=list)
    created: float = field(default_factory=now)
    updated: float = field(init=False)
    body_edited: float | None = None

    def __post_init__(self) -> None:
        self.updated = self.created

    def touch(self) -> None:
        self.updated = now()


@dataclass(kw_only=True)
class PullRequest(Issue):
    branch: str
    base: str
    # Every head commit that the pull request has had, oldest first.
    heads: list
    base_sha: str
    # Whether `branch` is in the author's fork. Such a branch never moves.
    fork: bool = False
    # A merge commit of the base and the head, or None if they conflict.
    test_merge: str | None = None
    # The outdated head and merge status that the next read shows, by kind of read.
    stale_reads: dict = field(default_factory=dict)
    approvals: list[Comment] = field(default_factory=list)
    # How many more reads show no merge status.
    pending_reads: int = 2
    shown_status: str | None = None
    queued: bool = False
    # Why it last left the merge queue, in GitHub's words.
    removal_reason: str | None = None
    draft: bool = False
    reviewers: list[str] = field(default_factory=list)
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
    log: str | None = None
    # Whether another CI system reports it, as a commit status.
    external: bool = False
    # On GitLab, whether it is in a child pipeline.
    child: bool = False
    # On GitHub, whether it is a check run of an App other than Actions.
    app: bool = False
    # On GitHub, whether it is a check run that an action has created, such as a test report. It is
    # filed under a workflow, but is none of its jobs.
    report: bool = False
    # On GitHub, whether it stands for a workflow run that has ended without any job.
    jobless: bool = False
    # On GitHub, the name of its workflow. By default, each job has a workflow of its own.
    workflow: str | None = None
    # Tells the runs of one workflow, or the pipelines of one commit, apart.
    run: int = 0
    may_fail: bool = False
    # Its state after a rerun. By default, that is the same state.
    on_rerun: str | None = None
    created: str = field(default_factory=timestamp)

    def __post_init__(self):
        self.jobless |= self.state == "startup_failure"
