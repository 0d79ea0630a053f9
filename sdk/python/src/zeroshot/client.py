"""The client"""

import os
from collections.abc import AsyncGenerator, Mapping
from typing import Any, Literal, Self, Unpack

from ._address import CI_VARIABLES
from ._binary import Binary
from ._commands import (
    after_flags,
    continue_with,
    environment_file,
    execute,
    file_flags,
    flags,
    new_submission_key,
    submit_plan,
)
from ._transport import Transport, call_target, create_transport, select, target_required
from ._wire import decode, flatten_status, params, protocol_errors
from .cache import Cache
from .documents import GraphSpec, Preset, Runtime
from .errors import ClientClosedError, InvalidRequestError
from .inbox import Inbox
from .keys import Keys
from .merge_plans import MergePlan, MergePlanRequest, MergePlanStatus
from .notifications import Notifications
from .profiles import Profiles
from .request import DEFAULT_TITLE, RunRequest, SubmitOptions
from .results import FoundRun, RunResult, RunSummary
from .rules import Groups, TrustRules
from .run import Run, check_timeout, run_from_response, run_ids
from .servers import Servers
from .spend import SpendReport
from .targets import HostedTarget, LocalTarget, Target
from .triggers import Triggers
from .users import Identity, Users

INHERITED_VARIABLES = (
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

    `target` defaults to the one that `ZEROSHOT_TARGET` names. If neither is set, runs are local,
    and starting one raises `TargetError` if `ZEROSHOT_API_KEY` or `ZEROSHOT_ID_TOKEN` is set.

    `preset` and `runtime` are the defaults for tasks that are given as strings. The default preset
    is `Preset("software-change")`.

    `environment` replaces this process's environment as the source of secrets and settings. It
    inherits only `HOME`, `PATH`, `TMPDIR`, `LANG`, `LC_ALL`, `XDG_CONFIG_HOME`, `XDG_STATE_HOME`,
    `SSL_CERT_FILE` and `ZEROSHOT_TARGET`. It also inherits `ZEROSHOT_API_KEY` and a CI job's id
    token if neither `environment` nor `target` names a target.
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
        inherited = select(os.environ, *INHERITED_VARIABLES)
        names_target = target is not None or "ZEROSHOT_TARGET" in (environment or {})
        # The process's key is meant for the process's target, and is sent to no other.
        if not names_target:
            inherited |= select(os.environ, "ZEROSHOT_API_KEY", *CI_VARIABLES)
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
        """Closes the client, so that further calls raise `ClientClosedError`. Runs continue."""
        self._is_closed = True

    @property
    def inbox(self) -> Inbox:
        """The approvals and questions that wait for a person."""
        return Inbox(self)

    @property
    def profiles(self) -> Profiles:
        """The stored graphs and plans."""
        return Profiles(self)

    @property
    def triggers(self) -> Triggers:
        """The schedules, labels and mentions that start runs on the target."""
        return Triggers(self)

    @property
    def notifications(self) -> Notifications:
        """The receivers that the target notifies about runs."""
        return Notifications(self)

    @property
    def keys(self) -> Keys:
        """The target's API keys."""
        return Keys(self)

    @property
    def users(self) -> Users:
        """The target's users."""
        return Users(self)

    @property
    def groups(self) -> Groups:
        """The rights of the identity provider's groups."""
        return Groups(self)

    @property
    def trust_rules(self) -> TrustRules:
        """The rights of CI jobs."""
        return TrustRules(self)

    @property
    def cache(self) -> Cache:
        """The prepared environments."""
        return Cache(self)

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
        """Validates and submits a run, and returns as soon as the run is stored.

        A string becomes the input `{"task": task}`. A `RunRequest` takes no options.
        """
        transport = self._transport
        request = self._request(task, options)
        arguments = flags(
            title=request.title,
            cwd=request.cwd and os.fspath(request.cwd),
            repository=request.repository,
            source_connection=request.source_connection,
            branch=request.branch,
            revision=request.revision,
            submission_key=request.submission_key or new_submission_key(),
            prefer_env_secrets=request.prefer_env_secrets,
            no_source=request.no_source,
            worktree=request.worktree,
            include_uncommitted=request.include_uncommitted,
            head_branch=request.head_branch,
            signoff=request.signoff,
            runner=request.runner,
        )
        arguments += file_flags(request.attach, request.held_out)
        arguments += after_flags(run_ids(request.after))
        response = await execute(
            transport.binary,
            *("run", "--detach", *arguments),
            graph=request.graph,
            runtime=request.runtime,
            files={"input": request.initial_input, **environment_file(request.environment)},
        )
        return run_from_response(self, response)

    async def continue_pull_request(
        self, url: str, words: str, *, prefer_env_secrets: bool = False
    ) -> Run:
        """Continues the latest run of the pull request at `url`, as `Run.continue_with` does."""
        binary = self._transport.binary
        response = await continue_with(binary, url, words, prefer_env_secrets=prefer_env_secrets)
        return run_from_response(self, response)

    def get_run(self, run_id: str) -> Run:
        """Returns a handle to a run, without checking that the run exists."""
        self._check_open()
        return Run(self, run_id)

    async def list_runs(self) -> tuple[RunSummary, ...]:
        """Returns all runs, oldest first. Use `search_runs` when there are many."""
        response = await self._transport.call("run/list", {})
        with protocol_errors():
            return tuple(decode(RunSummary, flatten_status(run)) for run in response["runs"])

    async def search_runs(
        self,
        *,
        state: Literal["queued", "running", "succeeded", "failed"] | None = None,
        title: str | None = None,
        repository: str | None = None,
        branch: str | None = None,
        submitter: str | None = None,
        since: int | None = None,
        pull_request: str | None = None,
        needs_person: bool = False,
        team: str | None = None,
        all_teams: bool = False,
    ) -> AsyncGenerator[FoundRun, None]:
        """Yields the runs that match every filter, newest first.

        `title` matches a substring. `pull_request` is the URL of a pull request that the run has
        pushed to. `needs_person` matches the runs that have an item in the inbox. An admin of the
        team `default` may search another `team`, or `all_teams`.
        """
        search = params(
            state=state,
            title=title,
            repository=repository,
            branch=branch,
            submitter=submitter,
            since=since,
            pull_request=pull_request,
            needs_person=needs_person or None,
            team=team,
            all_teams=all_teams or None,
        )
        while True:
            page = await self._transport.call("run/search", search)
            with protocol_errors():
                runs = [decode(FoundRun, flatten_status(run)) for run in page["runs"]]
            for run in runs:
                yield run
            if not page.get("next"):
                return
            search["after"] = page["next"]

    async def submit_plan(self, request: MergePlanRequest) -> MergePlan:
        """Validates a merge plan, and submits all of its runs or none.

        Merge plans need a target. With a `LocalTarget`, this method, `get_plan` and `list_plans`
        raise `InvalidRequestError` with the code `target.hosted_required`.
        """
        self._check_has_plans()
        key = request.submission_key or new_submission_key()
        response = await submit_plan(self._transport.binary, request.to_dict(), key)
        with protocol_errors():
            return MergePlan(self, response["planId"])

    def get_plan(self, plan_id: str) -> MergePlan:
        """Returns a handle to a merge plan, without checking that the plan exists."""
        self._check_has_plans()
        return MergePlan(self, plan_id)

    async def list_plans(self) -> tuple[MergePlanStatus, ...]:
        """Returns the team's latest 50 merge plans, newest first."""
        self._check_has_plans()
        response = await self._transport.call("plan/list", {})
        with protocol_errors():
            return tuple(decode(MergePlanStatus, plan) for plan in response["plans"])

    async def whoami(self) -> Identity:
        """Returns the user that the client acts as on its target."""
        return decode(Identity, await call_target(self._transport, "users", "user/current", {}))

    async def create_team(self, name: str) -> None:
        """Creates a team, unless it exists. It needs an admin of the team `default`."""
        await call_target(self._transport, "teams", "team/create", {"name": name})

    async def list_servers(self) -> Servers:
        """Returns the target's servers. It needs an admin of the team `default`."""
        return decode(Servers, await call_target(self._transport, "servers", "server/list", {}))

    async def spend(
        self,
        *,
        by: Literal["team", "user", "repository", "model", "day"] = "user",
        since: int | None = None,
        until: int | None = None,
        team: str | None = None,
    ) -> SpendReport:
        """Returns what runs have cost on the target, by default in the last 30 days.

        The report covers the whole UTC days of `since` and `until`. Without `team`, an admin of the
        team `default` gets all teams, and anyone else their own.
        """
        query = params(by=by, since=since, until=until, team=team)
        report = await call_target(self._transport, "spend reports", "spend/report", query)
        return decode(SpendReport, report)

    async def list_presets(self) -> tuple[str, ...]:
        """Returns the names of the built-in graphs."""
        self._check_open()
        return tuple(await Binary(self._environment).run("template", "list"))

    async def get_preset(self, name: str, *, delivery: str | None = None) -> GraphSpec:
        """Returns a built-in graph, in the full form."""
        self._check_open()
        show = ("template", "show", *flags(delivery=delivery), "--", name)
        return GraphSpec(await Binary(self._environment).run(*show))

    @property
    def _transport(self) -> Transport:
        """A new transport for each call, so that a changed key or secret takes effect."""
        self._check_open()
        is_fallback = self.target is self._fallback_target
        return create_transport(self.target, self._environment, is_fallback=is_fallback)

    def _check_open(self) -> None:
        if self._is_closed:
            raise ClientClosedError("the client is closed")

    def _check_has_plans(self) -> None:
        self._check_open()
        if isinstance(self.target, LocalTarget):
            raise target_required("merge plans")

    def _request(self, task: str | RunRequest, options: SubmitOptions) -> RunRequest:
        if unknown := options.keys() - SubmitOptions.__optional_keys__:
            raise TypeError(f"unknown option `{min(unknown)}`; see `SubmitOptions`")
        given: dict[str, Any] = {
            name: value for name, value in options.items() if value is not None
        }
        if isinstance(task, RunRequest):
            if given:
                raise TypeError(f"`{min(given)}` cannot be used with a RunRequest; set it there")
            return task
        given.setdefault("title", DEFAULT_TITLE)
        if given.setdefault("runtime", self.runtime) is None:
            message = "no `runtime` is set; pass one to the client or the call, or use a profile"
            raise InvalidRequestError(message, code="runtime.required")
        preset = given.pop("preset", self.preset)
        return RunRequest(graph=preset, initial_input={"task": task}, **given)
