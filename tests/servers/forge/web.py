"""HTTP requests, replies, routing and pagination for both fake APIs."""

import json
from dataclasses import dataclass, field
from email.message import Message
from typing import Any
from urllib.parse import parse_qsl, urlencode

# Pages are tiny, so that tests catch a client that reads only the first page.
PAGE_SIZE = 2

Json = dict[str, Any]


@dataclass
class Request:
    method: str
    target: str
    headers: Message
    body: bytes
    user: str | None = None

    def __post_init__(self):
        self.path, _, self.search = self.target.partition("?")
        self.query = dict(parse_qsl(self.search))
        self.scheme, _, self.credential = self.headers.get("Authorization", "").partition(" ")
        self.scheme = self.scheme.lower()

    def json(self):
        """Returns the body as a JSON object, or None if the body is anything else."""
        try:
            value = json.loads(self.body or "{}")
        except ValueError:
            return None
        return value if isinstance(value, dict) else None

    def is_probe(self):
        """Returns whether the request only tests the client's permissions.

        A probe is an empty pull request or comment, or the request that Git sends before a large
        push.
        """
        creates = self.method == "POST" and self.path.endswith(
            ("/pulls", "/merge_requests", "/comments", "/notes")
        )
        return (creates and self.json() == {}) or self.body == b"0000"


@dataclass
class Reply:
    status: int
    body: object = b""
    headers: dict = field(default_factory=dict)

    def __post_init__(self):
        if isinstance(self.body, str):
            self.headers.setdefault("Content-Type", "text/plain")
            self.body = self.body.encode()
        elif not isinstance(self.body, bytes):
            self.headers.setdefault("Content-Type", "application/json")
            self.body = json.dumps(self.body).encode()


class HttpError(Exception):
    """Ends a request early, with an error body in the form that both vendors use."""

    def __init__(self, status, message=None, **extra):
        self.reply = Reply(status, {"message": message, **extra} if message else extra)


def route(method, pattern):
    """Registers a handler. `pattern` is relative to the repository unless it starts with `^`."""

    def decorate(handler):
        handler.routes = [*getattr(handler, "routes", []), (method, pattern)]
        return handler

    return decorate


def page(origin, request, items, wrap=lambda items: items):
    """Returns the requested page of `items`, with a `Link` header. `wrap` builds the body."""
    number = max(1, int(request.query.get("page", 1)))
    links = {"prev": number - 1} if number > 1 else {}
    if number * PAGE_SIZE < len(items):
        links["next"] = number + 1
    links["first"] = 1
    header_parts = []
    for name, linked_page in links.items():
        query = urlencode({**request.query, "page": linked_page})
        header_parts.append(f'<{origin}{request.path}?{query}>; rel="{name}"')
    link = ", ".join(header_parts)
    return Reply(200, wrap(items[(number - 1) * PAGE_SIZE : number * PAGE_SIZE]), {"Link": link})
