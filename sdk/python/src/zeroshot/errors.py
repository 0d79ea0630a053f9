"""Errors"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from .documents import JsonValue

if TYPE_CHECKING:
    from .merge_plans import MergePlan
    from .results import RunResult
    from .run import Run


class ZeroshotError(Exception):
    """The base class of this package's errors."""


class ClientClosedError(ZeroshotError):
    """The client was used after it was closed."""


class ProtocolError(ZeroshotError):
    """The target or the binary gave an answer that cannot be understood."""


class InvalidRequestError(ZeroshotError):
    """The request is invalid.

    For an invalid graph, `details["faults"]` lists every fault with its location, and `node` is the
    node of the first fault. `path` exists for compatibility, and is always None.
    """

    def __init__(
        self,
        message: str,
        *,
        code: str = "request.invalid",
        path: tuple[str | int, ...] | None = None,
        node: str | None = None,
        details: Mapping[str, JsonValue] | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.path = path
        self.node = node
        self.details = dict(details or {})


class TargetError(ZeroshotError):
    """The target refused the request, or could not be reached.

    `code` is an error code of the [API](api.md#errors) or the CLI, such as `auth.forbidden` or
    `target.unreachable`. `exit_code` is the binary's exit status, if the error came from it.
    """

    def __init__(
        self, message: str, *, exit_code: int | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.exit_code = exit_code
        self.code = code


class RunNotFoundError(TargetError):
    """The run, execution or merge plan does not exist, or the caller may not see it."""


class SubmissionConflictError(TargetError):
    """The submission key was used for another request, which started `existing_run_id`."""

    def __init__(self, message: str, *, existing_run_id: str, exit_code: int | None = None) -> None:
        super().__init__(message, exit_code=exit_code, code="IDEMPOTENCY_REUSE")
        self.existing_run_id = existing_run_id


class RunWaitTimeout(ZeroshotError):
    """The wait timed out. The run continues, and you can call `run.wait` again."""

    def __init__(self, run: "Run", wait_timeout: float) -> None:
        super().__init__(f"the run {run.id} has not finished after {wait_timeout} seconds")
        self.run = run
        self.wait_timeout = wait_timeout


class MergePlanWaitTimeout(ZeroshotError):
    """The wait timed out. The plan continues, and you can call `plan.wait` again."""

    def __init__(self, plan: "MergePlan", wait_timeout: float) -> None:
        super().__init__(f"the plan {plan.id} has not finished after {wait_timeout} seconds")
        self.plan = plan
        self.wait_timeout = wait_timeout


class RunFailedError(ZeroshotError):
    """The run failed. Only `RunResult.raise_for_failure` raises this error."""

    def __init__(self, result: "RunResult") -> None:
        super().__init__(f"the run {result.run_id} failed: {result.failure}")
        self.result = result
