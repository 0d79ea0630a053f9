"""Comments, labels and edits on issues and pull requests, and the control requests for them.

Each change is added to the issue's history and moves the time of its last update.
"""

import itertools
from collections.abc import Iterable

import clock
from model import USERS, Comment, Event, Issue, PullRequest


def check_user(name: str) -> None:
    if name not in USERS:
        raise ValueError(f"unknown user {name!r}; expected one of {', '.join(USERS)}")


class Activity:
    """The base class of `Forge` that keeps the issues and records what happens to them."""

    def __init__(self) -> None:
        self.ids = itertools.count(5001)
        # Events are numbered separately from comments. On GitHub their ids exceed 32 bits.
        self.event_ids = itertools.count(9_000_000_001)
        self.issues: dict[int, Issue] = {}
        # The comments that were posted through the API, each with its issue's number.
        self.posted_comments: list[tuple[int, Comment]] = []
        self.label_ids: dict[str, int] = {}
        self.deleted_label_ids: set[int] = set()

    def record(self, issue: Issue, actor: str, kind: str, **details: object) -> None:
        issue.history.append(Event(next(self.event_ids), actor, kind, details))
        issue.touch()

    def comment(self, issue: Issue, author: str, text: str, kind: str) -> Comment:
        comment = Comment(next(self.ids), author, text, kind, getattr(issue, "head", None))
        issue.comments.append(comment)
        issue.history.append(comment)
        self.on_comment_saved(issue)
        return comment

    def post(self, issue: Issue, author: str, text: str) -> Comment:
        comment = self.comment(issue, author, text, "general")
        self.posted_comments.append((issue.number, comment))
        return comment

    def find_comment(self, comment_id: int) -> tuple[Issue, Comment] | None:
        for issue in self.issues.values():
            for comment in issue.comments:
                if comment.id == comment_id:
                    return issue, comment
        return None

    def edit_comment(self, issue: Issue, comment: Comment, text: str) -> None:
        if text != comment.text:
            comment.text = text
            comment.updated = clock.now()
            comment.edits += 1
            self.on_comment_saved(issue)

    def edit(self, issue: Issue, actor: str, title: str | None, body: str | None) -> None:
        """Changes the title and the body. None leaves that field as it is."""
        if title not in (None, issue.title):
            self.record(issue, actor, "renamed", old=issue.title, new=title)
            self.on_renamed(issue, actor, issue.title, title)
            issue.title = title
        if body not in (None, issue.body):
            issue.body = body
            issue.touch()
            issue.body_edited = issue.updated
            self.on_body_edited(issue, actor)

    def add_labels(self, issue: Issue, actor: str, names: Iterable[str]) -> None:
        for name in names:
            if name not in issue.labels:
                issue.labels.append(name)
                if name not in self.label_ids:
                    self.label_ids[name] = next(self.event_ids)
                self.record(issue, actor, "labeled", name=name, label_id=self.label_ids[name])

    def remove_labels(self, issue: Issue, actor: str, names: Iterable[str]) -> None:
        for name in names:
            if name in issue.labels:
                issue.labels.remove(name)
                self.record(issue, actor, "unlabeled", name=name, label_id=self.label_ids[name])

    def on_comment_saved(self, issue: Issue) -> None:
        """Reacts to a new or edited comment."""
        issue.touch()

    def on_renamed(self, issue: Issue, actor: str, old: str, new: str) -> None:
        """Lets a subclass react to a changed title."""

    def on_body_edited(self, issue: Issue, actor: str) -> None:
        """Lets a subclass react to a changed body."""

    def do_comment(
        self, number: int, text: str, author: str = "writer", kind: str = "general"
    ) -> dict[str, int]:
        check_user(author)
        issue = self.issues[number]
        kinds = ("general", "inline", "review") if isinstance(issue, PullRequest) else ("general",)
        if kind not in kinds:
            raise ValueError(f"number {number} takes no {kind!r} comment; expected one of {kinds}")
        return {"id": self.comment(issue, author, text, kind).id}

    def do_edit_comment(self, id: int, text: str) -> None:
        found = self.find_comment(id)
        if not found:
            raise ValueError(f"no comment has the id {id}")
        issue, comment = found
        self.edit_comment(issue, comment, text)

    def do_edit(
        self,
        number: int,
        author: str = "writer",
        title: str | None = None,
        body: str | None = None,
        labels: list[str] | None = None,
        state: str | None = None,
    ) -> None:
        """Sets these fields of an issue or a pull request, as a person would."""
        check_user(author)
        issue = self.issues[number]
        issue.state = state or issue.state
        self.edit(issue, author, title, body)
        if labels is not None:
            self.remove_labels(issue, author, [name for name in issue.labels if name not in labels])
            self.add_labels(issue, author, labels)

    def do_label(
        self, number: int, name: str, author: str = "writer", remove: bool = False
    ) -> None:
        """Adds or removes a label. The author's role is not checked."""
        check_user(author)
        change = self.remove_labels if remove else self.add_labels
        change(self.issues[number], author, [name])

    def do_delete_label(self, name: str) -> None:
        """Deletes a label from the repository. GitLab then shows its events with a null label."""
        self.deleted_label_ids.add(self.label_ids.pop(name))
        for issue in self.issues.values():
            if name in issue.labels:
                issue.labels.remove(name)
