"""Builds the timeline of a GitHub issue or pull request.

The events have no common shape: `cross-referenced` has no `id`, `reviewed` has no `actor` or
`created_at`, and `committed` has none of the three.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from clock import timestamp
from github_shapes import Shapes
from model import Comment, Event, Issue
from repository import Repository
from web import Json


@dataclass
class Timeline:
    shapes: Shapes
    repository: Repository
    issue: Issue

    def events(self) -> Iterator[Json]:
        """Yields the events, oldest first."""
        # Every timeline has a cross-reference, so tests catch a client that requires an id.
        yield self.cross_reference()
        known_heads = []
        for item in self.issue.history:
            if isinstance(item, Event) and item.kind == "pushed":
                head = item.details["head"]
                commits = self.repository.commits(head, self.issue.base_sha, *known_heads)
                yield from (self.commit(sha, item.created) for sha in commits)
                known_heads.append(head)
            elif isinstance(item, Event):
                yield self.event(item)
            elif item.kind == "general":
                yield self.comment(item)
            elif item.kind != "system":
                yield self.review(item)

    def cross_reference(self) -> Json:
        created = self.issue.created
        source = self.shapes.issue(Issue(9999, "stranger", "A related issue", created=created))
        return {
            "event": "cross-referenced",
            "actor": source["user"],
            "created_at": timestamp(created),
            "updated_at": timestamp(created),
            "source": {"type": "issue", "issue": source},
        }

    def event(self, event: Event) -> Json:
        shown = {
            "event": event.kind,
            "id": event.id,
            "node_id": f"E_{event.id}",
            "url": f"{self.shapes.api}/issues/events/{event.id}",
            "actor": self.shapes.user(event.actor),
            "created_at": timestamp(event.created),
            **dict.fromkeys(("commit_id", "commit_url", "performed_via_github_app")),
        }
        if event.kind == "renamed":
            shown["rename"] = {"from": event.details["old"], "to": event.details["new"]}
        elif event.kind in ("labeled", "unlabeled"):
            label = self.shapes.label(event.details["name"])
            shown["label"] = {"name": label["name"], "color": label["color"]}
        return shown

    def comment(self, comment: Comment) -> Json:
        shown = self.shapes.comment(self.issue, comment)
        return shown | {"event": "commented", "actor": shown["user"]}

    def review(self, comment: Comment) -> Json:
        shown = self.shapes.review(self.issue, comment)
        return shown | {"event": "reviewed", "state": shown["state"].lower()}

    def commit(self, sha: str, pushed: float) -> Json:
        commit = self.shapes.commit(sha, *self.repository.describe(sha))
        person = {"name": "Forge", "email": "forge@example.com", "date": timestamp(pushed)}
        return {
            **{name: commit[name] for name in ("sha", "node_id", "html_url", "parents")},
            **{name: commit["commit"][name] for name in ("url", "message", "tree")},
            "event": "committed",
            "author": person,
            "committer": person,
            "verification": {
                "verified": False,
                "reason": "unsigned",
                **dict.fromkeys(("signature", "payload", "verified_at")),
            },
        }
