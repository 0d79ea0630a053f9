"""Targets"""

from dataclasses import KW_ONLY, dataclass, field
from os import PathLike
from typing import TypeAlias


@dataclass(frozen=True)
class LocalTarget:
    """Runs on this machine, with no server.

    Runs work in `workspace`, which is the current directory by default. Their records are kept in
    `state_dir`, which has the same default as in the CLI.
    """

    workspace: str | PathLike[str] | None = None
    _: KW_ONLY
    state_dir: str | PathLike[str] | None = None


@dataclass(frozen=True)
class DirectTarget:
    """A target that is served with `--no-auth`. Sources come from the working copy `workspace`."""

    origin: str
    _: KW_ONLY
    workspace: str | PathLike[str] | None = None


@dataclass(frozen=True)
class HostedTarget:
    """A target that requires an API key. `name` is its URL or its name in `zeroshot target list`.

    The key is `api_key` if given, and otherwise `ZEROSHOT_API_KEY` in the client's environment. If
    neither is set, the target `local` uses the admin key of the server on this machine.
    """

    name: str
    _: KW_ONLY
    api_key: str | None = field(default=None, repr=False)


Target: TypeAlias = LocalTarget | DirectTarget | HostedTarget
