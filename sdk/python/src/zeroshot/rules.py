"""Group rules and trust rules"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ._transport import call_target
from ._wire import decode, params, protocol_errors, to_list
from .documents import JsonValue

if TYPE_CHECKING:
    from .client import Client


@dataclass(frozen=True, kw_only=True)
class GroupRule:
    """The rights that the members of one of the identity provider's groups have in a team."""

    name: str
    team: str
    scopes: tuple[str, ...]
    grants: dict[str, JsonValue]


@dataclass(frozen=True, kw_only=True)
class TrustRule:
    """The rights that CI jobs have in a team, if their id tokens have one value of each claim."""

    name: str
    team: str
    issuer: str
    claims: dict[str, list[str]]
    scopes: tuple[str, ...]
    grants: dict[str, JsonValue]


class Groups:
    """Gives the identity provider's [groups](../identity.md) their rights, as `Client.groups`.

    Every method needs the scope `admin`. `scopes`, `team` and `grants` are as in `Keys.create`.
    """

    def __init__(self, client: "Client") -> None:
        self._client = client

    async def set(
        self,
        name: str,
        *,
        scopes: Sequence[str],
        team: str | None = None,
        grants: Mapping[str, JsonValue] | None = None,
    ) -> GroupRule:
        """Replaces a group's rule in a team, also for those who are signed in."""
        rule = await self._call(
            "group/set",
            name=name,
            scopes=to_list("scopes", scopes),
            team=team,
            grants=dict(grants or {}),
        )
        return decode(GroupRule, rule)

    async def list(self) -> tuple[GroupRule, ...]:
        """Returns the rules of the teams that the caller manages."""
        response = await self._call("group/list")
        with protocol_errors():
            return tuple(decode(GroupRule, rule) for rule in response["rules"])

    async def remove(self, name: str, *, team: str | None = None) -> None:
        """Deletes a rule, and takes its rights from those who are signed in."""
        await self._call("group/remove", name=name, team=team)

    async def _call(self, method: str, **values: object) -> Any:
        return await call_target(self._client._transport, "groups", method, params(**values))


class TrustRules:
    """Lets CI jobs act [with their id tokens](../identity.md), as `Client.trust_rules`.

    Every method needs the scope `admin`. `scopes`, `team` and `grants` are as in `Keys.create`.
    """

    def __init__(self, client: "Client") -> None:
        self._client = client

    async def set(
        self,
        name: str,
        *,
        issuer: str,
        claims: Mapping[str, str | Sequence[str]],
        scopes: Sequence[str],
        team: str | None = None,
        grants: Mapping[str, JsonValue] | None = None,
        same_user: bool = False,
    ) -> TrustRule:
        """Creates or replaces a rule. Its jobs act as the user `name`.

        `claims` has the required value of each claim, or a list of allowed values, as in
        `{"repository_id": "42", "ref": ["refs/heads/main", "refs/heads/next"]}`.
        `same_user` confirms that the jobs are to act as an existing user, with their secrets.
        """
        allowed = {
            claim: list(values) if isinstance(values, list | tuple) else [values]
            for claim, values in claims.items()
        }
        rule = await self._call(
            "trust/set",
            name=name,
            issuer=issuer,
            claims=allowed,
            scopes=to_list("scopes", scopes),
            team=team,
            grants=dict(grants or {}),
            same_user=same_user or None,
        )
        return decode(TrustRule, rule)

    async def list(self) -> tuple[TrustRule, ...]:
        """Returns the rules of the teams that the caller manages."""
        response = await self._call("trust/list")
        with protocol_errors():
            return tuple(decode(TrustRule, rule) for rule in response["rules"])

    async def remove(self, name: str, *, team: str | None = None) -> None:
        """Deletes a rule, and ends the keys that jobs have got from it."""
        await self._call("trust/remove", name=name, team=team)

    async def _call(self, method: str, **values: object) -> Any:
        return await call_target(self._client._transport, "trust rules", method, params(**values))
