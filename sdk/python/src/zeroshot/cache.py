"""Cache"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ._wire import decode, protocol_errors

if TYPE_CHECKING:
    from .client import Client


@dataclass(frozen=True, kw_only=True)
class CacheEntry:
    """The tools and ignored files that a `startup` hook left, which later runs start from."""

    key: str
    team: str
    repository: str | None
    bytes: int
    last_used_at: int


class Cache:
    """The [cache of prepared environments](../environments.md#the-cache), as `Client.cache`."""

    def __init__(self, client: "Client") -> None:
        self._client = client

    async def list(self) -> tuple[CacheEntry, ...]:
        """Returns the entries, the most recently used first."""
        return await self._entries("cache/list")

    async def clear(self) -> tuple[CacheEntry, ...]:
        """Makes later runs prepare their environments afresh, and returns the removed entries."""
        return await self._entries("cache/clear")

    async def _entries(self, method: str) -> tuple[CacheEntry, ...]:
        response = await self._client._transport.call(method, {})
        with protocol_errors():
            return tuple(decode(CacheEntry, entry) for entry in response["entries"])
