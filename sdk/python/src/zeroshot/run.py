"""Runs"""

import asyncio
from base64 import b64decode
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from itertools import count
from typing import TYPE_CHECKING, Any

from ._commands import environment_file, execute, flags
from ._wire import Object, decode, flatten_status, params, protocol_errors
from .documents import Graph, JsonValue, Runtime
from .errors import ProtocolError, RunWaitTimeout
from .results import LogEvent, RunNetwork, RunResult, RunStatus, RunUsage, Verdict

if TYPE_CHECKING:
    from .client import Client


class Run:
    """A handle to a run. Dropping it, or cancelling one of its calls, does not stop the run."""

    def __init__(self, client: "Client", run_id: str) -> None:
        self._client = client
        self._id = run_id

    def __repr__(self) -> str:
        return f"Run({self._id!r})"

    @property
    def id(self) -> str:
        """The run's id, for use with `Client.get_run` and the CLI."""
        return self._id

    async def status(self) -> RunStatus:
        """Returns the run's current status."""
        return decode(RunStatus, flatten_status(await self._call("run/status")))

    async def watch(self, *, after: str | None = None) -> AsyncGenerator[RunStatus, None]:
        """Yields each change of status until the run ends, from its start or `after` a cursor."""
        async with aclosing(self._follow("run/watch", from_cursor=after)) as events:
            async for event in events:
                yield decode(RunStatus, flatten_status(event))

    async def logs(
        self, *, after: str | None = None, execution: str | None = None
    ) -> AsyncGenerator[LogEvent, None]:
        """Yields the log lines of the run, or of one `execution`, until the run ends.

        The lines begin at the run's start, or `after` a cursor.
        """
        events = self._follow("run/logs", from_cursor=after, execution=execution)
        async with aclosing(events):
            async for event in events:
                yield decode(LogEvent, event | event.get("record", {}))

    async def wait(self, *, wait_timeout: float | None = None) -> RunResult:
        """Waits for the run to end, and returns its result, even if it failed.

        Raises `RunWaitTimeout` if the run has not ended after `wait_timeout` seconds.
        """
        check_timeout(wait_timeout)
        try:
            async with asyncio.timeout(wait_timeout):
                return await self._wait_for_result(await self.status())
        except TimeoutError:
            raise RunWaitTimeout(self, wait_timeout or 0) from None

    async def force_stop(self) -> RunResult:
        """Stops the run. It fails with `force_stopped`, unless it had already finished."""
        status = decode(RunStatus, flatten_status(await self._call("run/force")))
        return await self._wait_for_result(status)

    async def resume(
        self,
        *,
        from_checkpoint: str | None = None,
        restart: bool = False,
        prefer_env_secrets: bool = False,
        head_branch: str | None = None,
        signoff: bool = False,
        graph: Graph | None = None,
        runtime: Runtime | None = None,
        profile: str | None = None,
        environment: Mapping[str, JsonValue] | None = None,
    ) -> "Run":
        """[Continues](../runs.md#resuming) a failed or stopped run, and returns the new one.

        `from_checkpoint` goes back to before the execution with that id. `restart` begins at the
        graph's root, with the latest files. On a target, the run keeps the secrets that it had.
        `prefer_env_secrets` replaces them, stored ones too, with those of the client's environment.
        `head_branch` and `signoff` match the flags of `zeroshot resume` with those names.

        `graph` with its `runtime`, `profile` or `environment` give a
        [corrected process](../runs.md#resuming-with-a-corrected-process) to go on with.
        """
        if from_checkpoint is not None and restart:
            raise ValueError("`from_checkpoint` and `restart` cannot be combined; pass only one")
        transport = self._client._transport
        options = flags(
            prefer_env_secrets=prefer_env_secrets,
            head_branch=head_branch,
            signoff=signoff,
            profile=profile,
        )
        if options or any(part is not None for part in (graph, runtime, environment)):
            # Only the binary compiles a graph, and reads secrets from the environment.
            options += flags(from_checkpoint=from_checkpoint, restart=restart)
            resumed = await execute(
                transport.binary,
                *("resume", "--detach", *options),
                graph=graph,
                runtime=runtime,
                files=environment_file(environment),
                operand=self._id,
            )
        else:
            resumed = await transport.resume(self._id, from_checkpoint, restart)
        return run_from_response(self._client, resumed)

    async def verdicts(self) -> tuple[Verdict, ...]:
        """Returns the answers that its verifiers have given so far, oldest first."""
        verdicts = []
        starts = {}
        for event in await self._history():
            match event:
                case {"execution": execution, "change": {"began": began}}:
                    starts[execution] = began
                case {"execution": execution, "change": {"ended": {"ok": {"signals": {}} as ok}}}:
                    verdicts.append(decode(Verdict, {**event, **starts[execution], **ok}))
        return tuple(verdicts)

    async def usage(self) -> RunUsage:
        """Returns the [tokens and cost](../runs.md#usage-and-budgets) so far."""
        usage = await self._call("run/usage")
        with protocol_errors():
            executions = [execution | execution["agent"] for execution in usage["executions"]]
        return decode(RunUsage, usage | {"executions": executions})

    async def network(self) -> RunNetwork:
        """Returns the [hosts](../network.md) that the run's containers have asked for so far."""
        summary = await self._call("run/inspect")
        with protocol_errors():
            return decode(RunNetwork, summary.get("network", {}))

    async def diff(self) -> bytes:
        """Returns a finished run's change, as a patch for `git apply`."""
        patch = bytearray()
        for part in count():
            response = await self._call("run/diff", part=part)
            with protocol_errors():
                if not response["bytes"]:
                    break
                patch += b64decode(response["bytes"])
        return bytes(patch)

    async def _wait_for_result(self, status: RunStatus) -> RunResult:
        if status.result:
            return status.result
        async with aclosing(self.watch(after=status.cursor)) as changes:
            async for change in changes:
                if change.result:
                    return change.result
        raise ProtocolError(f"the stream of the run {self._id} ended with no result")

    async def _history(self) -> list[Object]:
        events = []
        after = None
        has_more = True
        while has_more:
            page = await self._call("run/history", after=after)
            with protocol_errors():
                events += page["events"]
                after = page["next"]
                has_more = page["hasMore"]
        return events

    async def _call(self, method: str, **values: object) -> Any:
        return await self._client._transport.call(method, params(run_id=self._id, **values))

    def _follow(self, method: str, **values: object) -> AsyncGenerator[Object, None]:
        return self._client._transport.follow(method, params(run_id=self._id, **values))


def run_from_response(client: "Client", response: Object) -> Run:
    with protocol_errors():
        return Run(client, response["runId"])


def check_timeout(seconds: float | None) -> None:
    if seconds is not None and seconds < 0:
        raise ValueError(f"`wait_timeout` is {seconds}, but cannot be negative")
