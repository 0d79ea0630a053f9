"""Keys"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from ._transport import call_target
from ._wire import decode, params, protocol_errors
from .documents import JsonValue
from .results import CiJob

if TYPE_CHECKING:
    from .client import Client


@dataclass(frozen=True, kw_only=True)
class KeyInfo:
    """The metadata of an API key, without the secret key itself.

    `created_by` is the id of the key with which it was made. In a `Removal`, `kind` may also be
    `browser`, `device`, `ci` or `automation`. Such a key is renewed up to `renewable_until`.
    """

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
    kind: str = "api"
    created_by: str | None = None
    renewable_until: int | None = None
    job: CiJob | None = None


@dataclass(frozen=True, kw_only=True)
class CreatedKey(KeyInfo):
    """A new API key. The target returns the secret `key` only once, and `repr` omits it."""

    key: str = field(repr=False)


class Keys:
    """Manages a target's [API keys](../teams.md), as `Client.keys`.

    Every method needs the scope `admin`.
    """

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
        same_user: bool = False,
    ) -> CreatedKey:
        """Creates a key for the user `name`. By default, it is in the caller's team, for 90 days.

        `scopes` are [as in the CLI](../teams.md#api-keys), such as `runs:read` or `runs:approve`.
        `grants` are [as in the API](api.md#grants), such as `{"profiles": ["review"]}`. The grant
        `{"groups": ["release"]}` puts the user in a group that an `approve` step can name.

        `same_user` confirms that the key is for the same person as the earlier keys of this name.
        That is needed if those were revoked, and the user has personal connections.
        """
        created = await self._call(
            "key/create",
            name=name,
            scopes=list(scopes),
            expires_in_seconds=_seconds(expires_in),
            team=team,
            grants=None if grants is None else dict(grants),
            same_user=same_user or None,
        )
        return decode(CreatedKey, created)

    async def list(self) -> tuple[KeyInfo, ...]:
        """Returns the API keys, oldest first."""
        response = await self._call("key/list")
        with protocol_errors():
            return tuple(decode(KeyInfo, key) for key in response["keys"])

    async def revoke(self, key_id: str, *, purge: bool = False) -> KeyInfo:
        """Revokes a key, and closes its open streams.

        `purge` also removes the key's user, as `Users.remove` with `hand_over` does.
        """
        return decode(KeyInfo, await self._call("key/revoke", id=key_id, purge=purge))

    async def rotate(
        self, key_id: str, *, overlap: timedelta | None = None, expires_in: timedelta | None = None
    ) -> CreatedKey:
        """Replaces a key with a new one that has the same name, scopes and grants.

        The old key stays valid for `overlap`, which is one day by default.
        """
        created = await self._call(
            "key/rotate",
            id=key_id,
            overlap_seconds=_seconds(overlap),
            expires_in_seconds=_seconds(expires_in),
        )
        return decode(CreatedKey, created)

    async def _call(self, method: str, **values: object) -> Any:
        return await call_target(self._client._transport, "keys", method, params(**values))


def _seconds(time: timedelta | None) -> int | None:
    return None if time is None else int(time.total_seconds())
