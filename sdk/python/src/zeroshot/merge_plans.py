"""Merge plans"""

import asyncio
import time
from collections.abc import AsyncGenerator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Literal

from ._socket import OUTAGE_TIMEOUT, TRANSIENT_CODES
from ._wire import decode, params, to_list
from .documents import JsonValue
from .errors import MergePlanWaitTimeout, TargetError
from .run import check_timeout

if TYPE_CHECKING:
    from .client import Client

MANIFEST_SCHEMA = "zeroshot.merge-plan/v1"
TERMINAL_STATES = ("succeeded", "failed", "cancelled", "expired")
# These are in seconds.
MIN_POLL_INTERVAL = 0.1
MAX_POLL_INTERVAL = 2.0


@dataclass(frozen=True, kw_only=True)
class MergePlanRun:
    """One run of a merge plan. `needs` names the plan's runs that must succeed before it starts."""

    input: JsonValue
    needs: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, JsonValue]:
        """Returns the run as an entry of the manifest's `runs`."""
        document: dict[str, JsonValue] = {"input": deepcopy(self.input)}
        if self.needs:
            document["needs"] = [*to_list("needs", self.needs)]
        return document


@dataclass(frozen=True, kw_only=True)
class MergePlanRequest:
    """A set of 1 to 64 named runs that merge into one branch, each after those that it needs.

    `profile` begins with its scope, as in `org:ship`, and must have exactly one delivery, which
    merges. A run that has not started by `expires_at` expires. That time must be within seven days.
    Repeating a request with the same `submission_key` returns the first plan, and starts no other.
    The request is validated when it is submitted.
    """

    title: str
    repository: str
    branch: str
    profile: str
    expires_at: str
    runs: Mapping[str, MergePlanRun]
    submission_key: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "runs", MappingProxyType(dict(self.runs)))

    def to_dict(self) -> dict[str, JsonValue]:
        """Returns the manifest that `zeroshot plan submit` reads. It has no submission key."""
        return {
            "schema": MANIFEST_SCHEMA,
            "title": self.title,
            "source": {"repository": self.repository, "branch": self.branch},
            "profile": self.profile,
            "expiresAt": self.expires_at,
            "runs": {name: run.to_dict() for name, run in self.runs.items()},
        }


@dataclass(frozen=True, kw_only=True)
class MergePlanRunStatus:
    """The progress of one run of a merge plan. It is `blocked` until its `needs` have succeeded.

    If the run has failed and was resumed or answered, `run_id` is the run that took over.
    `source_revision` is the commit that it starts from, and `ready_at` is when it entered the
    queue. `waiting_reason` is `dependencies`, `queue`, `approval`, `question` or `pull_request`.
    `error_code` is the [reason](../runs.md#why-a-run-failed) with which it has failed.
    """

    name: str
    run_id: str
    state: Literal[
        "blocked", "queued", "running", "cancelling", "succeeded", "failed", "cancelled", "expired"
    ]
    needs: tuple[str, ...]
    source_revision: str | None
    ready_at: str | None
    queue_expires_at: str | None
    terminal_at: str | None
    waiting_reason: str | None
    error_code: str | None

    @property
    def terminal(self) -> bool:
        """Whether the run has ended."""
        return self.state in TERMINAL_STATES


@dataclass(frozen=True, kw_only=True)
class MergePlanStatus:
    """A merge plan and the progress of its runs. Each run is listed after those that it needs."""

    plan_id: str
    title: str
    state: Literal["queued", "running", "succeeded", "failed", "cancelled", "expired"]
    repository: str
    branch: str
    submitted_at: str
    expires_at: str
    runs: tuple[MergePlanRunStatus, ...]

    @property
    def terminal(self) -> bool:
        """Whether the plan has ended."""
        return self.state in TERMINAL_STATES

    @property
    def succeeded(self) -> bool:
        """Whether all of the plan's runs have succeeded."""
        return self.state == "succeeded"


class MergePlan:
    """A handle to a merge plan. Dropping it, or cancelling one of its calls, stops no run.

    Its methods raise `RunNotFoundError` if the plan does not exist.
    """

    def __init__(self, client: "Client", plan_id: str) -> None:
        self._client = client
        self._id = plan_id

    def __repr__(self) -> str:
        return f"MergePlan({self._id!r})"

    @property
    def id(self) -> str:
        """The plan's id, for use with `Client.get_plan` and the CLI."""
        return self._id

    async def status(self) -> MergePlanStatus:
        """Returns the plan's current status."""
        return await self._call("plan/status")

    async def watch(self) -> AsyncGenerator[MergePlanStatus, None]:
        """Yields the current status, and then each different one until the plan ends.

        It polls the target, and so may miss a state that lasts less than two seconds.
        """
        status = await self.status()
        yield status
        while not status.terminal:
            status = await self._wait_for_change(status)
            yield status

    async def wait(self, *, wait_timeout: float | None = None) -> MergePlanStatus:
        """Waits for the plan to end, and returns its last status, even if it failed.

        Raises `MergePlanWaitTimeout` if the plan has not ended after `wait_timeout` seconds.
        """
        check_timeout(wait_timeout)
        try:
            async with asyncio.timeout(wait_timeout):
                return await self._wait_for_end(await self.status())
        except TimeoutError:
            raise MergePlanWaitTimeout(self, wait_timeout or 0) from None

    async def force_stop(self) -> MergePlanStatus:
        """Stops the plan's unfinished runs, and waits for the plan to end."""
        return await self._wait_for_end(await self._call("plan/force"))

    async def _wait_for_end(self, status: MergePlanStatus) -> MergePlanStatus:
        while not status.terminal:
            status = await self._wait_for_change(status)
        return status

    async def _wait_for_change(self, previous: MergePlanStatus) -> MergePlanStatus:
        """Polls until the status differs. It outlasts an outage, as a run's stream does."""
        interval = MIN_POLL_INTERVAL
        answered_at = time.monotonic()
        while True:
            await asyncio.sleep(interval)
            interval = min(interval * 1.5, MAX_POLL_INTERVAL)
            try:
                status = await self.status()
            except TargetError as error:
                outage = time.monotonic() - answered_at
                if error.code not in TRANSIENT_CODES or outage > OUTAGE_TIMEOUT:
                    raise
                continue
            if status != previous:
                return status
            answered_at = time.monotonic()

    async def _call(self, method: str) -> MergePlanStatus:
        response = await self._client._transport.call(method, params(plan_id=self._id))
        return decode(MergePlanStatus, response)
