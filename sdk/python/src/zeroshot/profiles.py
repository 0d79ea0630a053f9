"""Profiles"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

from ._commands import execute, flags, fresh_submission_key
from ._local import LocalTransport
from ._wire import Object, decode, params, understanding
from .documents import Graph, GraphSpec, JsonValue, Runtime, RuntimePlan
from .request import DEFAULT_TITLE
from .results import ResolvedGitRemote, ResolvedSource, RunResult
from .run import Run, check_timeout, started

if TYPE_CHECKING:
    from .client import Client

Scope: TypeAlias = Literal["user", "org"]
Source: TypeAlias = ResolvedSource | Literal["workspace", "worktree"] | None


@dataclass(frozen=True, kw_only=True)
class ProfileInfo:
    """The scope `org` is the team's, and `user` belongs to the keys of one name."""

    name: str
    scope: Scope
    is_default: bool


@dataclass(frozen=True, kw_only=True)
class Profile(ProfileInfo):
    """A stored graph, with its plan and its [hooks](../graphs.md#hooks).

    Each edit changes `revision`.
    """

    graph: GraphSpec
    runtime: RuntimePlan
    environment: dict[str, JsonValue] | None
    revision: str | None = None


class Profiles:
    """`Client.profiles`: the [profiles](../teams.md#profiles) of the target or this machine.

    With no `scope`, a change is to `org`, and a look-up tries `user` and then `org`. Local
    profiles all have the scope `user`.
    """

    def __init__(self, client: "Client") -> None:
        self._client = client

    async def list(self, *, scope: Scope | None = None) -> tuple[ProfileInfo, ...]:
        """Returns the stored profiles, which a repository's own files are not among."""
        if scope is None:
            return await self.list(scope="user") + await self.list(scope="org")
        answer = await self._client._transport.call("profile/list", params(scope=scope))
        with understanding():
            return tuple(decode(ProfileInfo, profile) for profile in answer["profiles"])

    async def get(self, name: str | None = None, *, scope: Scope | None = None) -> Profile:
        """Returns a stored profile, or with no name the default."""
        find = params(name=name, scope=scope)
        return _profile(await self._client._transport.call("profile/show", find))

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
        """Checks a graph and its plan, and stores them in place of any with that name.

        It raises `TargetError` with the code `profile.conflict` if the profile no longer has
        `expected_revision`, or with `create_only` if the name is taken.
        """
        options = flags(
            scope=scope,
            default=default,
            expected_revision=expected_revision,
            create_only=create_only,
        )
        answer = await execute(
            self._client._transport.binary,
            *("profile", "set", name, *options),
            graph=graph,
            runtime=runtime,
            files={} if environment is None else {"environment": dict(environment)},
        )
        with understanding():
            return _profile(answer["profile"])

    async def delete(self, name: str, *, scope: Scope | None = None) -> bool:
        """Returns whether there was such a profile. Its runs go on."""
        profile = params(name=name, scope=scope or self._usual_scope())
        answer = await self._client._transport.call("profile/delete", profile)
        with understanding():
            return bool(answer["deleted"])

    async def set_default(self, name: str | None, *, scope: Scope | None = None) -> None:
        """Makes a profile its scope's default. None leaves the scope without one."""
        default = params(name=name, scope=scope or self._usual_scope())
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
    ) -> Run:
        """Starts a run of a profile, or of the default, on a task in words or on a whole input.

        `name` may begin with a scope, as in `org:review` or `repo:review`. `source` is the
        client's working copy, a new worktree of it for a local run, a commit, or None for an empty
        folder. On a target, the last two need no binary, and send no secret: the run gets the
        target's stored connections. With `prefer_env_secrets`, the secrets in the client's
        environment are always sent, and replace stored connections.
        """
        transport = self._client._transport
        initial_input: JsonValue = {"task": task} if isinstance(task, str) else task
        heading = {"title": title, "submission_key": submission_key or fresh_submission_key()}
        if isinstance(transport, LocalTransport) or isinstance(source, str) or prefer_env_secrets:
            options = flags(profile=name, prefer_env_secrets=prefer_env_secrets, **heading)
            run = ("run", "--detach", *options, *_source_flags(source))
            answer = await execute(transport.binary, *run, files={"input": initial_input})
        else:
            scope, _, bare_name = (name or "").rpartition(":")
            find = params(name=bare_name or None, scope=scope or None)
            profile = _profile(await transport.call("profile/show", find))
            submission = params(
                profile={"name": profile.name, "scope": profile.scope},
                initial_input=initial_input,
                source=source and _source_params(source),
                **heading,
            )
            answer = await transport.call("profile/run", submission)
        return started(self._client, answer)

    def _usual_scope(self) -> Scope:
        return "user" if isinstance(self._client._transport, LocalTransport) else "org"


def _profile(profile: Object) -> Profile:
    with understanding():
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
    return asdict(source, dict_factory=lambda members: params(**dict(members)))
