"""Users"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ._transport import call_target
from ._wire import decode, params, protocol_errors
from .documents import JsonValue
from .keys import KeyInfo
from .results import CiJob

if TYPE_CHECKING:
    from .client import Client


@dataclass(frozen=True, kw_only=True)
class Identity:
    """Who the caller is, and what they may do.

    `kind` says how they have signed in: `api` with a key, `device` with `zeroshot target login`,
    or `ci` as the CI job `job`. `teams` are the teams that they can sign in to. An operator is an
    admin of the team `default`, and manages every team.
    """

    name: str
    team: str
    scopes: tuple[str, ...]
    grants: dict[str, JsonValue]
    is_operator: bool
    kind: str | None
    expires_at: int | None
    teams: tuple[str, ...]
    job: CiJob | None


@dataclass(frozen=True, kw_only=True)
class Account:
    """A person's account at the identity provider."""

    issuer: str
    subject: str
    email: str | None


@dataclass(frozen=True, kw_only=True)
class User:
    """A user of one team, with the numbers of their valid API keys and logins.

    `is_blocked` marks a person who was removed, and who cannot sign in until `Users.allow`.
    """

    name: str
    team: str
    created_at: int
    account: Account | None
    keys: int
    logins: int
    last_active_at: int | None
    is_blocked: bool


@dataclass(frozen=True, kw_only=True)
class RuleRef:
    """The name and team of a trust rule."""

    name: str
    team: str | None


@dataclass(frozen=True, kw_only=True)
class Removal:
    """What ends with a user in one team. `runs` has the ids of their unfinished runs."""

    name: str
    team: str
    keys: tuple[KeyInfo, ...]
    keys_for_others: tuple[KeyInfo, ...]
    trust_rules_for_others: tuple[RuleRef, ...]
    group_rules: tuple[RuleRef, ...]
    has_trust_rule: bool
    runs: tuple[str, ...]
    triggers: tuple[str, ...]
    connections: tuple[str, ...]
    profiles: tuple[str, ...]
    receivers: tuple[str, ...]


class Users:
    """Manages a target's [users](../identity.md), as `Client.users`.

    Every method needs the scope `admin`. Without `team`, it covers every team that the caller
    manages.
    """

    def __init__(self, client: "Client") -> None:
        self._client = client

    async def list(self) -> tuple[User, ...]:
        """Returns the users by name."""
        response = await self._call("user/list")
        with protocol_errors():
            return tuple(decode(User, user) for user in response["users"])

    async def remove(
        self, name: str, *, team: str | None = None, hand_over: bool = False, dry_run: bool = False
    ) -> tuple[Removal, ...]:
        """Removes a user, and returns what has ended with them.

        `hand_over` keeps the keys and trust rules that they made for others, as the caller's.
        `dry_run` only returns what would end.
        """
        response = await self._call(
            "user/remove", name=name, team=team, hand_over=hand_over, dry_run=dry_run
        )
        with protocol_errors():
            return tuple(decode(Removal, removal) for removal in response["removals"])

    async def allow(self, name: str, *, team: str | None = None) -> None:
        """Lets a person who was removed sign in again, as a new user."""
        await self._call("user/allow", name=name, team=team)

    async def _call(self, method: str, **values: object) -> Any:
        return await call_target(self._client._transport, "users", method, params(**values))
