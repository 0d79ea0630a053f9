"""The fake GitLab's issues, and the notes and label events of issues and merge requests."""

import html
import os.path

import clock
from gitlab_parameters import matching_issues, parse_parameters, sorted_by_time
from gitlab_shapes import GitLabShapes, or_404
from model import Event, Issue, PullRequest
from web import HttpError, Json, Reply, Request, route

# A note moves its issue's `updated_at` only if that is older than this. GitLab calls the rule
# `ThrottledTouch`.
TOUCH_INTERVAL_SECONDS = 60


def title_change_note(old: str, new: str) -> str:
    """Returns the system note for a changed title. It is HTML that marks the changed part."""
    prefix = os.path.commonprefix([old, new])
    suffix = os.path.commonprefix([title[len(prefix) :][::-1] for title in (old, new)])[::-1]

    def marked(title: str, change: str) -> str:
        changed = html.escape(title[len(prefix) : len(title) - len(suffix)])
        span = changed and f'<span class="idiff left right {change}">{changed}</span>'
        return f'<code class="idiff">{html.escape(prefix)}{span}{html.escape(suffix)}</code>'

    return f"<p>changed title from {marked(old, 'deletion')} to {marked(new, 'addition')}</p>"


class GitLabIssues(GitLabShapes):
    def find(self, number: str, kind: str = "merge_requests") -> Issue:
        issue = self.issues.get(int(number))
        return or_404(isinstance(issue, PullRequest) == (kind == "merge_requests") and issue)

    def on_comment_saved(self, issue: Issue) -> None:
        if clock.now() - issue.updated > TOUCH_INTERVAL_SECONDS:
            issue.touch()

    def on_renamed(self, issue: Issue, actor: str, old: str, new: str) -> None:
        self.comment(issue, actor, title_change_note(old, new), "system")

    def on_body_edited(self, issue: Issue, actor: str) -> None:
        self.comment(issue, actor, "changed the description", "system")

    @route("GET", "/issues")
    def list_issues(self, request: Request) -> Reply:
        issues = [issue for issue in self.issues.values() if not isinstance(issue, PullRequest)]
        issues = matching_issues(request, issues, ("opened", "closed"))
        return self.page(request, [self.show_issue(issue) for issue in issues])

    @route("GET", r"/issues/(\d+)")
    def get_issue(self, _: Request, number: str) -> Json:
        return self.show_issue(self.find(number, "issues"))

    @route("GET", r"/(issues|merge_requests)/(\d+)/resource_label_events")
    def list_label_events(self, request: Request, kind: str, number: str) -> Reply:
        issue = self.find(number, kind)
        events = [
            self.show_label_event(issue, item)
            for item in issue.history
            if isinstance(item, Event) and item.kind in ("labeled", "unlabeled")
        ]
        return self.page(request, events)

    @route("GET", r"/(issues|merge_requests)/(\d+)/notes")
    def list_notes(self, request: Request, kind: str, number: str) -> Reply:
        issue = self.find(number, kind)
        notes = sorted_by_time(request, issue.comments)
        return self.page(request, [self.show_note(issue, note) for note in notes])

    @route("POST", r"/(issues|merge_requests)/(\d+)/notes")
    def create_note(self, request: Request, kind: str, number: str) -> Reply:
        issue = self.find(number, kind)
        text = self.scan(parse_parameters(request, "body")["body"], closes=False)
        if not text:  # A text with only quick actions creates no note.
            return Reply(202, {"commands_changes": {}, "summary": []})
        return Reply(201, self.show_note(issue, self.post(issue, request.user, text)))

    @route("PUT", r"/(issues|merge_requests)/(\d+)/notes/(\d+)")
    def update_note(self, request: Request, kind: str, number: str, note_id: str) -> Json:
        issue = self.find(number, kind)
        note = or_404(next((note for note in issue.comments if note.id == int(note_id)), None))
        if note.kind == "system":
            raise HttpError(403, "403 Forbidden")
        # GitLab also runs the quick actions in an edited note.
        text = self.scan(parse_parameters(request, "body")["body"], closes=False)
        self.edit_comment(issue, note, text or note.text)
        return self.show_note(issue, note)
