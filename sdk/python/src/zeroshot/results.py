"""Results"""

from dataclasses import dataclass
from typing import Literal

from .documents import JsonValue
from .errors import RunFailedError


@dataclass(frozen=True, kw_only=True)
class ActiveExecution:
    """An execution, which is one attempt at running a node."""

    execution: str
    node: str


@dataclass(frozen=True, kw_only=True)
class FailureDiagnostic:
    """A node's error, a verifier's objection, or the engine's reason. `cursor` is always None."""

    message: str
    execution: ActiveExecution | None = None
    cursor: str | None = None


@dataclass(frozen=True, kw_only=True)
class FailureContext:
    """Why a run failed: the cause, and the last errors and objections."""

    primary: FailureDiagnostic | None = None
    recorded: tuple[FailureDiagnostic, ...] = ()
    incomplete: bool = False


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """How a run ended. `failure` is its [reason](../runs.md#why-a-run-failed), if it failed."""

    run_id: str
    succeeded: bool
    output: JsonValue = None
    failure: str | None = None
    context: FailureContext | None = None

    def raise_for_failure(self) -> None:
        """Raises `RunFailedError` unless the run succeeded."""
        if not self.succeeded:
            raise RunFailedError(self)


@dataclass(frozen=True, kw_only=True)
class SourceForgeIdentity:
    """A repository as its forge names it."""

    provider: str
    repository: str


@dataclass(frozen=True, kw_only=True)
class ResolvedGitRemote:
    """The URL of a repository, and the connection that holds its credentials."""

    url: str
    forge: SourceForgeIdentity | None = None
    connection: str | None = None


@dataclass(frozen=True, kw_only=True)
class ResolvedSource:
    """The commit that a run starts from. `repository` is `owner/name` on GitHub, or a Git URL."""

    repository: str
    branch: str
    revision: str
    remote: ResolvedGitRemote | None = None


@dataclass(frozen=True, kw_only=True)
class _RunHeader:
    run_id: str
    title: str
    source: ResolvedSource | None
    size: Literal["small", "medium", "large"]
    cursor: str
    phase: Literal["admitted", "running", "stopping", "finished"]


@dataclass(frozen=True, kw_only=True)
class RunStatus(_RunHeader):
    """A run as it was at `cursor`. It has a `result` once it has finished.

    `source` is None if the source is a directory. Only `Client.search_runs` returns such a source.
    """

    active_executions: tuple[ActiveExecution, ...] = ()
    result: RunResult | None = None


@dataclass(frozen=True, kw_only=True)
class RunSummary(_RunHeader):
    """A run in `Client.list_runs`."""

    force_stop_requested: bool


@dataclass(frozen=True, kw_only=True)
class RunNetwork:
    """The hosts that a run's containers have reached, and those that they were refused."""

    reached: tuple[str, ...] = ()
    refused: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class CiJob:
    """A CI job, as its id token describes it. `actor` is the forge account that has started it."""

    issuer: str
    repository: str | None
    ref: str | None
    workflow: str | None
    pipeline: str | None
    job: str | None
    actor: str | None


@dataclass(frozen=True, kw_only=True)
class FoundRun(RunStatus):
    """A run in `Client.search_runs`. `submitter` is a user, and `ci` the job that acted as them.

    `successor` is the id of the run that has resumed, continued or delivered this one. `after` has
    the ids of the runs that must succeed first, and `is_blocked` is True while the run waits for
    them. `plan_id` is the run's merge plan, and `trigger` names the trigger that has started it.
    """

    submitter: str
    submitted_at: int
    updated_at: int
    queue_place: int | None = None
    successor: str | None = None
    after: tuple[str, ...] = ()
    is_blocked: bool = False
    plan_id: str | None = None
    trigger: str | None = None
    team: str | None = None
    ci: CiJob | None = None


@dataclass(frozen=True, kw_only=True)
class Acknowledgement:
    """The confirmation that a run has taken a person's words or verdict.

    `is_repeat` means that the same person had done the same before, so nothing has changed.
    """

    run_id: str
    is_repeat: bool


@dataclass(frozen=True, kw_only=True)
class LogEvent:
    """One line of a run's log. `target` says who wrote it, such as `engine` or `agent`."""

    run_id: str
    cursor: str
    timestamp: int
    execution: str | None
    level: Literal["debug", "info", "error"]
    target: str
    message: str


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """A verifier's answer, with `signals` such as `{"verdict": "rejected"}`.

    `rounds` has the current round of each enclosing loop, counted from 1. `tree` is the Git tree
    that the verifier judged.
    """

    execution: str
    node: str
    timestamp: int
    rounds: tuple[int, ...]
    signals: dict[str, str]
    diagnostic: JsonValue
    tree: str | None


@dataclass(frozen=True, kw_only=True)
class Usage:
    """Token counts, which do not overlap, and their cost if all of it is known.

    `complete` is False if more may have been used, as when an agent is still running.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0
    cost_usd: float | None = None
    complete: bool


@dataclass(frozen=True, kw_only=True)
class ExecutionUsage(Usage):
    """The usage of one agent in one execution."""

    execution: str
    node: str
    harness: str
    provider: str
    model: str


@dataclass(frozen=True, kw_only=True)
class RunUsage:
    """The usage of a run. After a fallback, an execution is listed once for each agent."""

    total: Usage
    executions: tuple[ExecutionUsage, ...]
