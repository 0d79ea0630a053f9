"""The client"""

import os
from collections.abc import AsyncGenerator, Mapping
from typing import Any, Literal, Self, Unpack

from ._binary import Binary
from ._commands import execute, flags, fresh_submission_key
from ._transport import Transport, transport_to
from ._wire import decode, flat_status, params, understanding
from .documents import GraphSpec, Preset, Runtime
from .errors import ClientClosedError, InvalidRequestError
from .keys import Keys
from .profiles import Profiles
from .request import DEFAULT_TITLE, RunRequest, SubmitOptions
from .results import FoundRun, RunResult, RunSummary
from .run import Run, check_timeout, started
from .targets import HostedTarget, LocalTarget, Target

INHERITED = (
    "HOME",
    "PATH",
    "TMPDIR",
    "LANG",
    "LC_ALL",
    "XDG_CONFIG_HOME",
    "XDG_STATE_HOME",
    "SSL_CERT_FILE",
    "ZEROSHOT_TARGET",
)


class Client:
    """Starts and follows the runs of one target. Use it with `async with`.

    By default, `target` is the one that `ZEROSHOT_TARGET` names. With neither, runs are local, and
    starting one raises `TargetError` if `ZEROSHOT_API_KEY` is set.

    `preset`, by default `Preset("software-change")`, and `runtime` are for tasks that name none.
    `environment` stands in for this process's, as the source of secrets and settings; it inherits
    only `HOME`, `PATH`, `TMPDIR`, `LANG`, `LC_ALL`, `XDG_CONFIG_HOME`, `XDG_STATE_HOME`,
    `SSL_CERT_FILE` and `ZEROSHOT_TARGET`. It also inherits `ZEROSHOT_API_KEY` if neither it nor
    `target` names a target.
    """

    def __init__(
        self,
        *,
        target: Target | None = None,
        preset: Preset | None = None,
        runtime: Runtime | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.preset = preset or Preset("software-change")
        self.runtime = runtime
        inherited = {name: os.environ[name] for name in INHERITED if name in os.environ}
        names_target = target is not None or "ZEROSHOT_TARGET" in (environment or {})
        # The process's key is meant for the process's target, and is sent to no other.
        if not names_target and "ZEROSHOT_API_KEY" in os.environ:
            inherited["ZEROSHOT_API_KEY"] = os.environ["ZEROSHOT_API_KEY"]
        self._environment = os.environ if environment is None else {**inherited, **environment}
        named = self._environment.get("ZEROSHOT_TARGET", "").strip()
        self._fallback_target = LocalTarget()
        self.target: Target = target or (HostedTarget(named) if named else self._fallback_target)
        self._is_closed = False

    async def __aenter__(self) -> Self:
        self._check_open()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Refuses further calls. It stops no run."""
        self._is_closed = True

    @property
    def profiles(self) -> Profiles:
        """The stored graphs and plans."""
        return Profiles(self)

    @property
    def keys(self) -> Keys:
        """The target's API keys."""
        return Keys(self)

    async def run(
        self,
        task: str | RunRequest,
        *,
        wait_timeout: float | None = None,
        **options: Unpack[SubmitOptions],
    ) -> RunResult:
        """Submits a run, and waits for its result as `Run.wait` does."""
        check_timeout(wait_timeout)
        run = await self.submit(task, **options)
        return await run.wait(wait_timeout=wait_timeout)

    async def submit(self, task: str | RunRequest, **options: Unpack[SubmitOptions]) -> Run:
        """Checks a run, and returns once it is stored.

        A task in words becomes the input `{"task": task}`. A `RunRequest` takes no options.
        """
        transport, request = self._transport, self._request(task, options)
        arguments = flags(
            title=request.title,
            cwd=request.cwd and os.fspath(request.cwd),
            repository=request.repository,
            source_connection=request.source_connection,
            branch=request.branch,
            revision=request.revision,
            submission_key=request.submission_key or fresh_submission_key(),
            prefer_env_secrets=request.prefer_env_secrets,
            no_source=request.no_source,
            worktree=request.worktree,
            include_uncommitted=request.include_uncommitted,
        )
        answer = await execute(
            transport.binary,
            *("run", "--detach", *arguments),
            graph=request.graph,
            runtime=request.runtime,
            files={"input": request.initial_input},
        )
        return started(self, answer)

    def get_run(self, run_id: str) -> Run:
        """Returns a handle, without asking whether the run exists."""
        self._check_open()
        return Run(self, run_id)

    async def list_runs(self) -> tuple[RunSummary, ...]:
        """Returns all runs, oldest first. Use `search_runs` when there are many."""
        answer = await self._transport.call("run/list", {})
        with understanding():
            return tuple(decode(RunSummary, flat_status(run)) for run in answer["runs"])

    async def search_runs(
        self,
        *,
        state: Literal["queued", "running", "succeeded", "failed"] | None = None,
        title: str | None = None,
        repository: str | None = None,
        branch: str | None = None,
        submitter: str | None = None,
        since: int | None = None,
    ) -> AsyncGenerator[FoundRun, None]:
        """Gives the runs that match every filter, newest first. `title` may be a part of one."""
        search = params(
            state=state,
            title=title,
            repository=repository,
            branch=branch,
            submitter=submitter,
            since=since,
        )
        while True:
            page = await self._transport.call("run/search", search)
            with understanding():
                runs = [decode(FoundRun, flat_status(run)) for run in page["runs"]]
            for run in runs:
                yield run
            if not page.get("next"):
                return
            search["after"] = page["next"]

    async def list_presets(self) -> tuple[str, ...]:
        """Returns the names of the built-in graphs."""
        self._check_open()
        return tuple(await Binary(self._environment).answer("template", "list"))

    async def get_preset(self, name: str, *, delivery: str | None = None) -> GraphSpec:
        """Returns a built-in graph in full."""
        self._check_open()
        show = ("template", "show", *flags(delivery=delivery), "--", name)
        return GraphSpec(await Binary(self._environment).answer(*show))

    @property
    def _transport(self) -> Transport:
        """Made anew for each call, so that a key or a secret that has changed is seen."""
        self._check_open()
        is_fallback = self.target is self._fallback_target
        return transport_to(self.target, self._environment, is_fallback=is_fallback)

    def _check_open(self) -> None:
        if self._is_closed:
            raise ClientClosedError("the client is closed")

    def _request(self, task: str | RunRequest, options: SubmitOptions) -> RunRequest:
        if unknown := options.keys() - SubmitOptions.__optional_keys__:
            raise TypeError(f"there is no option `{min(unknown)}`")
        given: dict[str, Any] = {
            name: value for name, value in options.items() if value is not None
        }
        if isinstance(task, RunRequest):
            if given:
                raise TypeError(f"a RunRequest takes no option `{min(given)}`")
            return task
        given.setdefault("title", DEFAULT_TITLE)
        if given.setdefault("runtime", self.runtime) is None:
            message = "give the client or the call a `runtime`, or use `client.profiles`"
            raise InvalidRequestError(message, code="runtime.required")
        preset = given.pop("preset", self.preset)
        return RunRequest(graph=preset, initial_input={"task": task}, **given)
