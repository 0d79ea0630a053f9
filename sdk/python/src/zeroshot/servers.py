"""Servers"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class ServerReport:
    """What a server says about itself. It is up to ten seconds old."""

    host: str
    version: str
    runner: str
    started_at: int
    max_runs: int
    disk_bytes: int
    free_disk_bytes: int


@dataclass(frozen=True, kw_only=True)
class ServerInfo:
    """A server, with the number of its unfinished runs. An earlier version has no `report`."""

    id: str
    state: Literal["serving", "draining", "offline"]
    last_seen_at: int
    running: int
    report: ServerReport | None


@dataclass(frozen=True, kw_only=True)
class Servers:
    """A target's servers, and the size of its database."""

    servers: tuple[ServerInfo, ...]
    database_bytes: int
