"""Runs"""

import asyncio
from base64 import b64decode
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from itertools import count
from typing import TYPE_CHECKING, Any, Literal

from ._commands import continue_with, deliver, environment_file, execute, flags
from ._wire import Object, decode, flatten_status, params, protocol_errors, to_list
from .documents import Graph, JsonValue, Runtime
from .errors import ProtocolError, RunWaitTimeout
from .inbox import InboxItem
from .report import RunReport
from .results import Acknowledgement, LogEvent, RunNetwork, RunResult, RunStatus, RunUsage, Verdict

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

        A run at an `approve` step has not ended, so the call goes on waiting while a person
        decides. An agent's question ends the run, with the failure `needs_answer`.

        Raises `RunWaitTimeout` if the run has not ended after `wait_timeout` seconds.
        """
        async with self._time_limit(wait_timeout):
            return await self._wait_for_result(await self.status())

    async def wait_for_person(self, *, wait_timeout: float | None = None) -> tuple[InboxItem, ...]:
        """Waits until the run needs an approval or an answer, and returns its items in the inbox.

        It returns no items if the run has ended and needs nothing. Raises `RunWaitTimeout` if
        neither has happened after `wait_timeout` seconds.
        """
        inbox = self._client.inbox
        async with self._time_limit(wait_timeout):
            cursor = (await self.status()).cursor
            if items := await inbox.list(run_id=self._id):
                return items
            # The status does not change when a step begins to wait, but the engine logs it.
            async with aclosing(self.logs(after=cursor)) as lines:
                async for line in lines:
                    if line.target == "engine" and (items := await inbox.list(run_id=self._id)):
                        return items
            return await inbox.list(run_id=self._id)

    async def steer(self, words: str) -> Acknowledgement:
        """Adds `words` to the task, and interrupts the worker with them. Its edits are kept.

        Raises `TargetError` with the code `run.not_waiting` if the words come too late.
        """
        return decode(Acknowledgement, await self._call("run/steer", words=words))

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

    async def continue_with(self, words: str, *, prefer_env_secrets: bool = False) -> "Run":
        """Adds `words` to a finished run's task, and returns the run that goes on from its files.

        The words say what to change, or answer the run's question. The new run has the same
        process, branch and pull request. Repeating the call returns the same new run.

        A run that has succeeded keeps no secrets, so those that were sent with it are read from the
        client's environment again. `prefer_env_secrets` also replaces stored ones, and is needed
        to send any to another user's process.
        """
        binary = self._client._transport.binary
        started = await continue_with(
            binary, self._id, words, prefer_env_secrets=prefer_env_secrets
        )
        return run_from_response(self._client, started)

    async def deliver(
        self,
        mode: Literal["push", "pull_request", "merge"],
        *,
        include_uncommitted: bool = False,
        prefer_env_secrets: bool = False,
        head_branch: str | None = None,
        signoff: bool = False,
    ) -> "Run":
        """Starts a run that delivers this finished run's files on their verdicts, and returns it.

        The options match the flags of `zeroshot deliver` with those names, and secrets are sent as
        in `continue_with`. Repeating the call returns the same run. Raises `TargetError` with the
        code `run.not_approved` if the files lack approval.
        """
        started = await deliver(
            self._client._transport.binary,
            self._id,
            mode,
            include_uncommitted=include_uncommitted,
            prefer_env_secrets=prefer_env_secrets,
            head_branch=head_branch,
            signoff=signoff,
        )
        return run_from_response(self._client, started)

    async def successor(self) -> "Run | None":
        """Returns the run that has resumed, continued or delivered this one, if there is one."""
        summary = await self._call("run/inspect")
        with protocol_errors():
            run_id = summary.get("successor")
        return None if run_id is None else Run(self._client, run_id)

    async def question(self) -> str | None:
        """Returns the question with which the run has ended, unless it has been answered."""
        items = await self._client.inbox.list(run_id=self._id)
        return next((item.text for item in items if item.kind == "question"), None)

    async def report(self) -> RunReport:
        """Returns the task with its additions, the agent's summary and each check's verdict."""
        return decode(RunReport, await self._call("run/report"))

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

    async def diff(self, *, tree: str | None = None) -> bytes:
        """Returns the run's change, as a patch for `git apply`.

        While the run is going, that is its change at this moment. `tree` asks instead for the
        change that an `InboxItem` with that tree is about. Raises `InvalidRequestError` if the
        run's workspace is not ready yet.
        """
        patch = bytearray()
        for part in count():
            response = await self._call("run/diff", part=part, tree=tree)
            with protocol_errors():
                if not response["bytes"]:
                    break
                patch += b64decode(response["bytes"])
                # The files may change between parts, so the later ones name the first one's tree.
                tree = response["tree"]
        return bytes(patch)

    @asynccontextmanager
    async def _time_limit(self, seconds: float | None) -> AsyncIterator[None]:
        check_timeout(seconds)
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            raise RunWaitTimeout(self, seconds or 0) from None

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


def run_ids(after: Sequence[Run | str]) -> list[str]:
    return [run.id if isinstance(run, Run) else run for run in to_list("after", after)]


def check_timeout(seconds: float | None) -> None:
    if seconds is not None and seconds < 0:
        raise ValueError(f"`wait_timeout` is {seconds}, but cannot be negative")
