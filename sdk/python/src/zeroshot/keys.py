"""Keys"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from ._local import LocalTransport
from ._wire import decode, params, understanding
from .documents import JsonValue
from .errors import InvalidRequestError, RunNotFoundError, TargetError

if TYPE_CHECKING:
    from .client import Client


@dataclass(frozen=True, kw_only=True)
class KeyInfo:
    """All that is known of a key, but for the key itself."""

    id: str
    name: str
    team: str
    scopes: tuple[str, ...]
    grants: dict[str, JsonValue]
    created_at: int
    expires_at: int
    last_used_at: int | None
    revoked_at: int | None
    replaced_by: str | None


@dataclass(frozen=True, kw_only=True)
class CreatedKey(KeyInfo):
    """A new key. The target gives `key` this once, and `repr` leaves it out."""

    key: str = field(repr=False)


class Keys:
    """`Client.keys`: a target's [API keys](../teams.md). Each call needs the scope `admin`."""

    def __init__(self, client: "Client") -> None:
        self._client = client

    async def create(
        self,
        name: str,
        *,
        scopes: Sequence[str],
        expires_in: timedelta | None = None,
        team: str | None = None,
        grants: Mapping[str, JsonValue] | None = None,
    ) -> CreatedKey:
        """Makes a key, by default of the caller's team and for 90 days.

        `grants` are [as in the API](api.md#grants), such as `{"profiles": ["review"]}`.
        """
        created = await self._call(
            "key/create",
            name=name,
            scopes=list(scopes),
            expires_in_seconds=_seconds(expires_in),
            team=team,
            grants=None if grants is None else dict(grants),
        )
        return decode(CreatedKey, created)

    async def list(self) -> tuple[KeyInfo, ...]:
        """Returns the keys, oldest first."""
        answer = await self._call("key/list")
        with understanding():
            return tuple(decode(KeyInfo, key) for key in answer["keys"])

    async def revoke(self, key_id: str, *, purge: bool = False) -> KeyInfo:
        """Ends a key and its streams.

        `purge` [removes its name](../teams.md#removing-a-user) from the team, with all keys and
        runs.
        """
        return decode(KeyInfo, await self._call("key/revoke", id=key_id, purge=purge))

    async def rotate(
        self, key_id: str, *, overlap: timedelta | None = None, expires_in: timedelta | None = None
    ) -> CreatedKey:
        """Makes a key with the same name and rights. The old one lasts a day more, or `overlap`."""
        created = await self._call(
            "key/rotate",
            id=key_id,
            overlap_seconds=_seconds(overlap),
            expires_in_seconds=_seconds(expires_in),
        )
        return decode(CreatedKey, created)

    async def _call(self, method: str, **members: object) -> Any:
        transport = self._client._transport
        if isinstance(transport, LocalTransport):
            message = "local runs have no keys; give the client a HostedTarget"
            raise InvalidRequestError(message, code="target.hosted_required")
        try:
            return await transport.call(method, params(**members))
        except RunNotFoundError as error:  # The API has one code for all that is missing.
            raise TargetError(str(error), code=error.code) from None


def _seconds(time: timedelta | None) -> int | None:
    return None if time is None else int(time.total_seconds())
