"""Notifications"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from ._transport import call_target
from ._wire import decode, params, protocol_errors, to_list
from .profiles import Scope

if TYPE_CHECKING:
    from .client import Client

RunEvent: TypeAlias = Literal["started", "waiting", "succeeded", "failed"]
NotificationFormat: TypeAlias = Literal["json", "slack"]


@dataclass(frozen=True, kw_only=True)
class SendFailure:
    """A request that a receiver did not accept."""

    at: str
    message: str


@dataclass(frozen=True, kw_only=True)
class Receiver:
    """A receiver of notifications. `origin` is its URL without the path, which may be a secret.

    `pending` counts the notifications that have not arrived yet, and `dropped` those that were
    given up. A receiver that answers 410 is disabled until it is set again.
    """

    name: str
    scope: Scope
    origin: str
    on: tuple[RunEvent, ...]
    format: NotificationFormat
    is_disabled: bool
    pending: int
    dropped: int
    last_success_at: str | None = None
    last_failure: SendFailure | None = None


@dataclass(frozen=True, kw_only=True)
class SavedReceiver(Receiver):
    """A receiver that has just been set.

    The target returns the signing `secret` only when it is new, and `repr` omits it.
    """

    secret: str | None = field(default=None, repr=False)


class Notifications:
    """Manages the receivers to which a target posts notifications, as `Client.notifications`.

    The scope `org` covers all of the team's runs, and needs an admin's key. The scope `user` covers
    the caller's own. The default is `org` for an admin, and `user` for anyone else.
    """

    def __init__(self, client: "Client") -> None:
        self._client = client

    async def set(
        self,
        name: str,
        *,
        url: str,
        on: Sequence[RunEvent] | None = None,
        format: NotificationFormat | None = None,
        scope: Scope | None = None,
        rotate_secret: bool = False,
    ) -> SavedReceiver:
        """Stores a receiver, and replaces any with the same name and scope.

        `on` is `succeeded`, `failed` and `waiting` by default. `format` is `slack` by default for
        hooks.slack.com, and `json` for any other host. `rotate_secret` replaces the signing secret;
        for a day, requests are signed with the old one too.
        """
        saved = await self._call(
            "notify/set",
            name=name,
            url=url,
            on=None if on is None else to_list("on", on),
            format=format,
            scope=scope,
            rotate_secret=rotate_secret,
        )
        return decode(SavedReceiver, saved)

    async def list(self) -> tuple[Receiver, ...]:
        """Returns the caller's and the team's receivers."""
        response = await self._call("notify/list")
        with protocol_errors():
            return tuple(decode(Receiver, receiver) for receiver in response["receivers"])

    async def test(self, name: str, *, scope: Scope | None = None) -> Receiver:
        """Sends a receiver a test notification, and waits for its answer.

        Raises `TargetError` with the code `notification.failed` if the receiver does not accept it.
        """
        return decode(Receiver, await self._call("notify/test", name=name, scope=scope))

    async def remove(self, name: str, *, scope: Scope | None = None) -> bool:
        """Deletes a receiver with its pending notifications, and returns whether it existed."""
        response = await self._call("notify/remove", name=name, scope=scope)
        with protocol_errors():
            return bool(response["deleted"])

    async def _call(self, method: str, **values: object) -> Any:
        return await call_target(self._client._transport, "notifications", method, params(**values))
