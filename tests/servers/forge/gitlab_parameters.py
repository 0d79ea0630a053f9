"""Validates the parameters of GitLab's requests, and filters and sorts lists by them."""

from typing import TypeVar

import clock
from gitlab_shapes import ordered, state
from model import Comment, Issue
from web import HttpError, Json, Request

Item = TypeVar("Item", Issue, Comment)


def parse_parameters(request: Request, *required: str) -> Json:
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


def parse_choice(request: Request, name: str, default: str, *others: str) -> str:
    value = request.query.get(name, default)
    if value not in (default, *others):
        raise HttpError(400, error=f"{name} does not have a valid value")
    return value


def sorted_by_time(request: Request, items: list[Item]) -> list[Item]:
    """Applies `order_by` and `sort` to items that are in the order of their creation."""
    if parse_choice(request, "order_by", "created_at", "updated_at") == "updated_at":
        items = sorted(items, key=lambda item: item.updated)
    return ordered(request, items)


def matching_issues(request: Request, issues: list[Issue], states: tuple[str, ...]) -> list[Issue]:
    """Returns the issues or merge requests that pass the request's filters, in its order."""
    wanted_state = parse_choice(request, "state", "all", *states)
    scope = parse_choice(request, "scope", "all", "created_by_me")
    labels = set(filter(None, request.query.get("labels", "").split(",")))
    since = clock.parse(request.query["updated_after"]) if "updated_after" in request.query else 0
    if since is None:
        raise HttpError(400, error="updated_after is invalid")
    return [
        issue
        for issue in sorted_by_time(request, issues)
        if wanted_state in ("all", state(issue))
        and (scope == "all" or issue.author == request.user)
        and labels <= set(issue.labels)
        and issue.updated >= since
    ]
