"""Runs"""

import asyncio
from base64 import b64decode
from collections.abc import AsyncGenerator
from contextlib import aclosing
from itertools import count
from typing import TYPE_CHECKING, Any

from ._commands import resume
from ._wire import Object, decode, flat_status, params, understanding
from .errors import ProtocolError, RunWaitTimeout
from .results import LogEvent, RunResult, RunStatus, RunUsage, Verdict

if TYPE_CHECKING:
    from .client import Client


class Run:
    """A handle on a run. Dropping it, or cancelling one of its calls, leaves the run going."""

    def __init__(self, client: "Client", run_id: str) -> None:
        self._client = client
        self._id = run_id

    def __repr__(self) -> str:
        return f"Run({self._id!r})"

    @property
    def id(self) -> str:
        """What `Client.get_run` and the CLI take."""
        return self._id

    async def status(self) -> RunStatus:
        """Returns the run as it is now."""
        return decode(RunStatus, flat_status(await self._call("run/status")))

    async def watch(self, *, after: str | None = None) -> AsyncGenerator[RunStatus, None]:
        """Gives each change of status until the run ends, from its start or `after` a cursor."""
        async with aclosing(self._follow("run/watch", from_cursor=after)) as events:
            async for event in events:
                yield decode(RunStatus, flat_status(event))

    async def logs(
        self, *, after: str | None = None, execution: str | None = None
    ) -> AsyncGenerator[LogEvent, None]:
        """Gives the log, or one execution's, until the run ends. `after` is as for `watch`."""
        events = self._follow("run/logs", from_cursor=after, execution=execution)
        async with aclosing(events):
            async for event in events:
                yield decode(LogEvent, event | event.get("record", {}))

    async def wait(self, *, wait_timeout: float | None = None) -> RunResult:
        """Returns the result, of a failed run too, or raises `RunWaitTimeout` after the seconds."""
        check_timeout(wait_timeout)
        try:
            async with asyncio.timeout(wait_timeout):
                return await self._result_after(await self.status())
        except TimeoutError:
            raise RunWaitTimeout(self, wait_timeout or 0) from None

    async def force_stop(self) -> RunResult:
        """Ends the run, which fails with `force_stopped` unless it had finished."""
        status = decode(RunStatus, flat_status(await self._call("run/force")))
        return await self._result_after(status)

    async def resume(
        self,
        *,
        from_checkpoint: str | None = None,
        restart: bool = False,
        prefer_env_secrets: bool = False,
    ) -> "Run":
        """[Continues](../runs.md#resuming) a failed or stopped run, and returns the new one.

        `from_checkpoint` goes back to before the execution with that id. `restart` begins at the
        graph's root, with the latest files. On a target, the run keeps the secrets that it had.
        `prefer_env_secrets` replaces them, stored ones too, with those of the client's environment.
        """
        if from_checkpoint is not None and restart:
            raise ValueError("give `from_checkpoint` or `restart`, and not both")
        transport = self._client._transport
        if prefer_env_secrets:
            # Only the binary reads secrets from the environment.
            options = {"from_checkpoint": from_checkpoint, "restart": restart}
            resumed = await resume(transport.binary, self._id, prefer_env_secrets=True, **options)
        else:
            resumed = await transport.resume(self._id, from_checkpoint, restart)
        return started(self._client, resumed)

    async def verdicts(self) -> tuple[Verdict, ...]:
        """Returns the answers that its verifiers have given so far, oldest first."""
        verdicts, beginnings = [], {}
        for event in await self._history():
            match event:
                case {"execution": execution, "change": {"began": began}}:
                    beginnings[execution] = began
                case {"execution": execution, "change": {"ended": {"ok": {"signals": {}} as ok}}}:
                    verdicts.append(decode(Verdict, {**event, **beginnings[execution], **ok}))
        return tuple(verdicts)

    async def usage(self) -> RunUsage:
        """Returns the [tokens and cost](../runs.md#usage-and-budgets) so far."""
        usage = await self._call("run/usage")
        with understanding():
            executions = [execution | execution["agent"] for execution in usage["executions"]]
        return decode(RunUsage, usage | {"executions": executions})

    async def diff(self) -> bytes:
        """Returns a finished run's change, as a patch for `git apply`."""
        patch = bytearray()
        for part in count():
            answer = await self._call("run/diff", part=part)
            with understanding():
                if not answer["bytes"]:
                    break
                patch += b64decode(answer["bytes"])
        return bytes(patch)

    async def _result_after(self, status: RunStatus) -> RunResult:
        if status.result:
            return status.result
        async with aclosing(self.watch(after=status.cursor)) as changes:
            async for change in changes:
                if change.result:
                    return change.result
        raise ProtocolError(f"the stream of the run {self._id} ended with no result")

    async def _history(self) -> list[Object]:
        events, after, has_more = [], None, True
        while has_more:
            page = await self._call("run/history", after=after)
            with understanding():
                events += page["events"]
                after, has_more = page["next"], page["hasMore"]
        return events

    async def _call(self, method: str, **members: object) -> Any:
        return await self._client._transport.call(method, params(run_id=self._id, **members))

    def _follow(self, method: str, **members: object) -> AsyncGenerator[Object, None]:
        return self._client._transport.follow(method, params(run_id=self._id, **members))


def started(client: "Client", answer: Object) -> Run:
    with understanding():
        return Run(client, answer["runId"])


def check_timeout(seconds: float | None) -> None:
    if seconds is not None and seconds < 0:
        raise ValueError("`wait_timeout` cannot be negative")
