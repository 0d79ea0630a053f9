"""Profiles"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from os import PathLike
from typing import TYPE_CHECKING, Literal, TypeAlias

from ._commands import after_flags, environment_file, execute, file_flags, flags, new_submission_key
from ._local import LocalTransport
from ._wire import Object, decode, params, protocol_errors
from .documents import Graph, GraphSpec, JsonValue, Runtime, RuntimePlan
from .request import DEFAULT_TITLE, Runner
from .results import ResolvedGitRemote, ResolvedSource, RunResult
from .run import Run, check_timeout, run_from_response, run_ids

if TYPE_CHECKING:
    from .client import Client

Scope: TypeAlias = Literal["user", "org"]
Source: TypeAlias = ResolvedSource | Literal["workspace", "worktree"] | None


@dataclass(frozen=True, kw_only=True)
class ProfileInfo:
    """A profile's name and scope.

    The scope `org` is shared by the team. The scope `user` is private to the keys with one name.
    """

    name: str
    scope: Scope
    is_default: bool


@dataclass(frozen=True, kw_only=True)
class Profile(ProfileInfo):
    """A stored graph, with its plan and its [environment](../environments.md).

    Each edit changes `revision`.
    """

    graph: GraphSpec
    runtime: RuntimePlan
    environment: dict[str, JsonValue] | None
    revision: str | None = None


class Profiles:
    """Manages the [profiles](../teams.md#profiles) of a target or this machine.

    Use it as `Client.profiles`. Without a `scope`, a change applies to `org`, and a look-up tries
    `user` and then `org`. All local profiles have the scope `user`.
    """

    def __init__(self, client: "Client") -> None:
        self._client = client

    async def list(self, *, scope: Scope | None = None) -> tuple[ProfileInfo, ...]:
        """Returns the stored profiles. This does not include the profiles in a repository."""
        if scope is None:
            return await self.list(scope="user") + await self.list(scope="org")
        response = await self._client._transport.call("profile/list", params(scope=scope))
        with protocol_errors():
            return tuple(decode(ProfileInfo, profile) for profile in response["profiles"])

    async def get(self, name: str | None = None, *, scope: Scope | None = None) -> Profile:
        """Returns a stored profile, or the default profile if `name` is None."""
        query = params(name=name, scope=scope)
        return _decode_profile(await self._client._transport.call("profile/show", query))

    async def set(
        self,
        name: str,
        graph: Graph,
        *,
        runtime: Runtime | None = None,
        environment: Mapping[str, JsonValue] | None = None,
        scope: Scope | None = None,
        default: bool = False,
        expected_revision: str | None = None,
        create_only: bool = False,
    ) -> Profile:
        """Validates a graph and its plan, and stores them as a new or a replaced profile.

        It raises `TargetError` with the code `profile.conflict` if the profile no longer has
        `expected_revision`, or with `create_only` if the name is taken.
        """
        options = flags(
            scope=scope,
            default=default,
            expected_revision=expected_revision,
            create_only=create_only,
        )
        response = await execute(
            self._client._transport.binary,
            *("profile", "set", name, *options),
            graph=graph,
            runtime=runtime,
            files=environment_file(environment),
        )
        with protocol_errors():
            return _decode_profile(response["profile"])

    async def delete(self, name: str, *, scope: Scope | None = None) -> bool:
        """Deletes a profile, and returns whether it existed. Its runs continue."""
        profile = params(name=name, scope=scope or self._default_scope())
        response = await self._client._transport.call("profile/delete", profile)
        with protocol_errors():
            return bool(response["deleted"])

    async def set_default(self, name: str | None, *, scope: Scope | None = None) -> None:
        """Makes a profile its scope's default. Pass None to clear the default."""
        default = params(name=name, scope=scope or self._default_scope())
        await self._client._transport.call("profile/default", default)

    async def run(
        self,
        task: str | dict[str, JsonValue],
        *,
        name: str | None = None,
        title: str = DEFAULT_TITLE,
        source: Source = "workspace",
        submission_key: str | None = None,
        prefer_env_secrets: bool = False,
        head_branch: str | None = None,
        signoff: bool = False,
        after: Sequence[Run | str] = (),
        wait_timeout: float | None = None,
    ) -> RunResult:
        """Submits a run of a profile, and waits for its result as `Run.wait` does."""
        check_timeout(wait_timeout)
        run = await self.submit(
            task,
            name=name,
            title=title,
            source=source,
            submission_key=submission_key,
            prefer_env_secrets=prefer_env_secrets,
            head_branch=head_branch,
            signoff=signoff,
            after=after,
        )
        return await run.wait(wait_timeout=wait_timeout)

    async def submit(
        self,
        task: str | dict[str, JsonValue],
        *,
        name: str | None = None,
        title: str = DEFAULT_TITLE,
        source: Source = "workspace",
        submission_key: str | None = None,
        prefer_env_secrets: bool = False,
        head_branch: str | None = None,
        signoff: bool = False,
        attach: Sequence[str | PathLike[str]] = (),
        held_out: str | PathLike[str] | None = None,
        runner: Runner | None = None,
        after: Sequence[Run | str] = (),
    ) -> Run:
        """Starts a run of the profile `name`, or of the default profile.

        `task` is a string, or the graph's whole input. `name` may begin with a scope, as in
        `org:review` or `repo:review`.

        `source` is `"workspace"` for the client's working copy, `"worktree"` for a new worktree of
        it in a local run, a `ResolvedSource` for a commit, or None for an empty directory. On a
        target, the last two need no binary and send no secrets, so the run uses the target's stored
        connections. With `prefer_env_secrets`, the secrets in the client's environment are always
        sent, and replace stored connections.

        `head_branch`, `signoff`, `attach`, `held_out` and `runner` match the flags of
        `zeroshot run` with those names. The last three always need the binary. `after` lists the
        runs that must succeed first, as in `RunRequest`.
        """
        transport = self._client._transport
        initial_input: JsonValue = {"task": task} if isinstance(task, str) else task
        common = {"title": title, "submission_key": submission_key or new_submission_key()}
        delivery = {"head_branch": head_branch, "signoff": signoff or None}
        needs_binary = prefer_env_secrets or attach or held_out or runner
        if isinstance(transport, LocalTransport) or isinstance(source, str) or needs_binary:
            options = flags(profile=name, prefer_env_secrets=prefer_env_secrets, **common)
            options += flags(runner=runner, **delivery) + file_flags(attach, held_out)
            options += after_flags(run_ids(after))
            run = ("run", "--detach", *options, *_source_flags(source))
            response = await execute(transport.binary, *run, files={"input": initial_input})
        else:
            scope, _, bare_name = (name or "").rpartition(":")
            query = params(name=bare_name or None, scope=scope or None)
            profile = _decode_profile(await transport.call("profile/show", query))
            submission = params(
                profile={"name": profile.name, "scope": profile.scope},
                initial_input=initial_input,
                source=source and _source_params(source),
                delivery=params(**delivery) or None,
                after=run_ids(after) or None,
                **common,
            )
            response = await transport.call("profile/run", submission)
        return run_from_response(self._client, response)

    def _default_scope(self) -> Scope:
        return "user" if isinstance(self._client._transport, LocalTransport) else "org"


def _decode_profile(profile: Object) -> Profile:
    with protocol_errors():
        documents = {part: {"document": profile[part]} for part in ("graph", "runtime")}
    return decode(Profile, profile | documents)


def _source_flags(source: Source) -> list[str]:
    if not isinstance(source, ResolvedSource):
        return {"workspace": [], "worktree": ["--worktree"], None: ["--no-source"]}[source]
    remote = source.remote or ResolvedGitRemote(url=source.repository)
    return flags(
        repository=remote.url,
        source_connection=remote.connection,
        branch=source.branch,
        revision=source.revision,
    )


def _source_params(source: ResolvedSource) -> Object:
    return asdict(source, dict_factory=lambda values: params(**dict(values)))
