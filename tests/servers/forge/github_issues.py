"""The fake GitHub's issues, with their labels, comments and timelines.

As on GitHub, every pull request is also an issue.
"""

import clock
from forge import Forge
from github_errors import check_lengths, or_404, validation_error
from github_timeline import Timeline
from model import Issue, PullRequest
from web import Json, Reply, Request, route


def parse_since(request: Request) -> int:
    """Returns the earliest time of an update that the client asks for, in whole seconds."""
    since = clock.parse(request.query["since"]) if "since" in request.query else 0
    if since is None:
        raise validation_error("since must be a time in ISO 8601 format", "Issue")
    return int(since)


def parse_comment_body(request: Request) -> str:
    fields = request.json()
    if not fields.get("body"):
        raise validation_error("body cannot be blank", "IssueComment")
    check_lengths(fields, "IssueComment")
    return fields["body"]


class GitHubIssues(Forge):
    def issue(self, number: str) -> Issue:
        return or_404(self.issues.get(int(number)))

    def show_issue(self, issue: Issue) -> Json:
        shown = self.shapes.issue(issue)
        if isinstance(issue, PullRequest):
            urls = dict.fromkeys(("html_url", "diff_url", "patch_url"), self.url(issue))
            shown["pull_request"] = urls | {"url": f"{self.shapes.api}/pulls/{issue.number}"}
        return shown

    @route("GET", "/issues")
    def list_issues(self, request: Request) -> Reply:
        state = request.query.get("state", "open")
        if state not in ("open", "closed", "all"):
            raise validation_error("state must be open, closed or all", "Issue")
        since = parse_since(request)
        labels = set(filter(None, request.query.get("labels", "").split(",")))
        issues = [
            issue
            for issue in self.issues.values()
            if state in ("all", "open" if issue.state == "open" else "closed")
            and issue.updated >= since
            and labels <= set(issue.labels)
        ]
        if request.query.get("sort") == "updated":
            issues.sort(key=lambda issue: int(issue.updated))
        if request.query.get("direction") != "asc":
            issues.reverse()
        return self.page(request, [self.show_issue(issue) for issue in issues])

    @route("GET", r"/issues/(\d+)")
    def get_issue(self, _: Request, number: str) -> Json:
        return self.show_issue(self.issue(number))

    @route("GET", r"/issues/(\d+)/timeline")
    def list_timeline(self, request: Request, number: str) -> Reply:
        timeline = Timeline(self.shapes, self.repository, self.issue(number))
        return self.page(request, list(timeline.events()))

    @route("POST", r"/issues/(\d+)/labels")
    def create_labels(self, request: Request, number: str) -> list[Json]:
        issue = self.issue(number)
        self.add_labels(issue, request.user, request.json()["labels"])
        return [self.shapes.label(name) for name in issue.labels]

    @route("GET", r"/issues/(\d+)/comments")
    def list_comments(self, request: Request, number: str) -> Reply:
        issue = self.issue(number)
        since = parse_since(request)
        comments = [
            self.shapes.comment(issue, comment)
            for comment in issue.comments
            if comment.kind == "general" and comment.updated >= since
        ]
        return self.page(request, comments)

    @route("POST", r"/issues/(\d+)/comments")
    def create_comment(self, request: Request, number: str) -> Reply:
        issue = self.issue(number)
        text = self.scan(parse_comment_body(request), closes=False)
        return Reply(201, self.shapes.comment(issue, self.post(issue, request.user, text)))

    @route("PATCH", r"/issues/comments/(\d+)")
    def update_comment(self, request: Request, comment_id: str) -> Json:
        issue, comment = or_404(self.find_comment(int(comment_id)))
        or_404(comment.kind == "general")
        self.edit_comment(issue, comment, self.scan(parse_comment_body(request), closes=False))
        return self.shapes.comment(issue, comment)
