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
    """A target that requires a key. `name` is its URL or its name in `zeroshot target list`.

    The client uses the first of these that it has:

    1. `api_key`, or else `ZEROSHOT_API_KEY` in the client's environment.
    2. A CI job's id token, in `ZEROSHOT_ID_TOKEN`.
    3. The login that `zeroshot target login` has stored.
    4. For the target `local`, the admin key of the server on this machine.
    5. An id token from GitHub Actions, in a job with the permission `id-token: write`.
    """

    name: str
    _: KW_ONLY
    api_key: str | None = field(default=None, repr=False)


Target: TypeAlias = LocalTarget | DirectTarget | HostedTarget
