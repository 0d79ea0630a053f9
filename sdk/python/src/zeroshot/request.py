"""Requests"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Literal, TypeAlias, TypedDict

from .documents import Graph, JsonValue, Preset, Runtime
from .run import Run

DEFAULT_TITLE = "Zeroshot run"

Runner: TypeAlias = Literal["docker", "process"]
"""Where the nodes of a local run execute."""


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    """A request to run any graph on any input.

    `graph` may be the `Path` of a YAML or JSON file, and a short graph needs no `runtime`. The
    fields from `cwd` on match the flags of [`zeroshot run`](../runs.md#sources) with those names.
    `environment` holds the [keys](../environments.md#keys) themselves, and not a file's name.
    Repeating a request with the same `submission_key` returns the first run, and starts no other.

    On a target, `after` lists the runs, or their ids, that must succeed first. The run then starts
    from the latest commit of its branch.
    """

    title: str
    graph: Graph
    initial_input: JsonValue
    runtime: Runtime | None = None
    cwd: str | PathLike[str] | None = None
    repository: str | None = None
    source_connection: str | None = None
    branch: str | None = None
    revision: str | None = None
    submission_key: str | None = None
    no_source: bool = False
    worktree: bool = False
    include_uncommitted: bool = False
    prefer_env_secrets: bool = False
    head_branch: str | None = None
    signoff: bool = False
    attach: Sequence[str | PathLike[str]] = ()
    runner: Runner | None = None
    environment: Mapping[str, JsonValue] | None = None
    held_out: str | PathLike[str] | None = None
    after: Sequence[Run | str] = ()


class SubmitOptions(TypedDict, total=False):
    """The options for a task that is a string. They have the same meanings as in `RunRequest`."""

    title: str | None
    preset: Preset | None
    runtime: Runtime | None
    cwd: str | PathLike[str] | None
    repository: str | None
    source_connection: str | None
    branch: str | None
    revision: str | None
    submission_key: str | None
    no_source: bool
    worktree: bool
    include_uncommitted: bool
    prefer_env_secrets: bool
    head_branch: str | None
    signoff: bool
    attach: Sequence[str | PathLike[str]]
    runner: Runner | None
    environment: Mapping[str, JsonValue] | None
    held_out: str | PathLike[str] | None
    after: Sequence[Run | str]
