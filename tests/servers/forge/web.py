"""Requests and replies as plain data, and the habits that both APIs share."""

import json
import time
from dataclasses import dataclass, field
from email.message import Message
from urllib.parse import parse_qsl, urlencode

# So small that a client which reads only the first page soon misses something.
PAGE = 2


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
        """The body's object, or None if it holds anything else."""
        try:
            value = json.loads(self.body or "{}")
        except ValueError:
            return None
        return value if isinstance(value, dict) else None

    def is_probe(self):
        """Whether this only tries its rights: an empty pull request or comment, or what Git sends before a large push."""
        creates = self.method == "POST" and self.path.endswith(("/pulls", "/merge_requests", "/comments", "/notes"))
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


class Refusal(Exception):
    """Ends a request early, with an error as both vendors write it."""

    def __init__(self, status, message=None, **more):
        self.reply = Reply(status, {"message": message, **more} if message else more)


def route(method, pattern):
    """Marks a handler. The pattern follows the repository's path, unless it starts with `^`."""

    def mark(handler):
        handler.routes = [*getattr(handler, "routes", []), (method, pattern)]
        return handler

    return mark


def page(origin, request, items, wrap=lambda items: items):
    number = max(1, int(request.query.get("page", 1)))
    links = {"prev": number - 1} if number > 1 else {}
    if number * PAGE < len(items):
        links["next"] = number + 1
    links["first"] = 1
    link = ", ".join(
        f'<{origin}{request.path}?{urlencode({**request.query, "page": to})}>; rel="{name}"'
        for name, to in links.items()
    )
    return Reply(200, wrap(items[(number - 1) * PAGE : number * PAGE]), {"Link": link})


def timestamp(seconds=None):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
