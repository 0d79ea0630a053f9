"""Reports"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Addition:
    """Words that a person has added to a run's task. Every later agent sees them.

    `about` is the question that an answer is for, or the place that a comment is about.
    """

    kind: Literal["follow_up", "answer", "steering", "rejection", "comment"]
    author: str
    at: int
    text: str
    about: str | None = None


@dataclass(frozen=True, kw_only=True)
class Waiver:
    """A reviewer's statement that one of the base's tests may fail."""

    test: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class CheckReport:
    """The latest verdict of one check.

    `item` has the index in each enclosing map, counted from 0. `execution` is None if the verdict
    comes from an earlier run. `labels` are the check's signals, or the kind of its error.
    `is_outdated` means that the run's files have changed since the check judged `tree`. `person`
    is who decided an `approve` step.
    """

    node: str
    item: tuple[int, ...]
    execution: str | None
    standing: Literal["accepted", "rejected", "errored", "done"]
    labels: tuple[str, ...]
    message: str
    tree: str | None
    is_outdated: bool
    person: str | None
    waivers: tuple[Waiver, ...]


@dataclass(frozen=True, kw_only=True)
class RunReport:
    """What a run was asked and what it has done, including what it took over from earlier runs.

    `additions` and `checks` are oldest first. `summary` is an agent's latest account of its own
    work, which no check has judged.
    """

    task: str | None
    additions: tuple[Addition, ...]
    summary: str | None
    checks: tuple[CheckReport, ...]
