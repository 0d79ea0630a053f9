"""The transport for a remote target: JSON-RPC, over one WebSocket for each call or stream."""

import asyncio
import json
import logging
import ssl
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import cache
from typing import Any

from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus, WebSocketException

from . import _wire
from ._address import Address
from ._binary import Binary
from ._wire import Object
from .errors import ProtocolError, TargetError, ZeroshotError

UNREACHABLE = "target.unreachable"
TRANSIENT_CODES = (UNREACHABLE, "limit.rate", "INTERNAL_ERROR")
# These are in seconds. The timeout is long enough for the target's machine to reboot.
MIN_RETRY_DELAY = 0.1
MAX_RETRY_DELAY = 2.0
OUTAGE_TIMEOUT = 15 * 60

# At the level DEBUG, `websockets` logs headers and frames, and so would log keys.
_log = logging.getLogger("zeroshot.websocket")
_log.setLevel(logging.INFO)


class SocketTransport:
    def __init__(self, address: Address, binary: Binary, ca_file: str | None) -> None:
        self.binary = binary
        self._address = address
        self._tls = _tls_context(ca_file) if address.is_tls else None

    async def call(self, method: str, params: Object) -> Any:
        async with aclosing(self._send_request(method, params)) as messages:
            return _parse_result(await anext(messages))

    async def follow(self, method: str, params: Object) -> AsyncGenerator[Object, None]:
        """Yields a subscription's events. After an outage, it continues from the last cursor."""
        has_answered = False
        lost_at = None
        while True:
            try:
                async with aclosing(self._send_request(method, params)) as messages:
                    _parse_result(await anext(messages))
                    has_answered = True
                    lost_at = None
                    while event := _parse_event(await anext(messages)):
                        params = params | {"fromCursor": event["cursor"]}
                        yield event
                    return
            except TargetError as error:
                lost_at = lost_at or time.monotonic()
                outage = time.monotonic() - lost_at
                if not has_answered or error.code not in TRANSIENT_CODES or outage > OUTAGE_TIMEOUT:
                    raise
            await asyncio.sleep(min(max(outage, MIN_RETRY_DELAY), MAX_RETRY_DELAY))

    async def resume(self, run_id: str, checkpoint: str | None, restart: bool) -> Any:
        params: Object = {"runId": run_id}
        if checkpoint is not None:
            params["from"] = {"kind": "checkpoint", "checkpointId": checkpoint}
        elif restart:
            params["from"] = {"kind": "restart"}
        return await self.call("run/resume", params)

    async def _send_request(self, method: str, params: Object) -> AsyncGenerator[Object, None]:
        """Sends one request on a new socket, and yields every message that comes back."""
        address = self._address
        request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        key = address.key
        if address.uses_id_token:
            # An id token is accepted only once, so the binary keeps the key for the whole job.
            key = (await self.binary.last_line("target", "token")).decode().strip()
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        try:
            async with connect(
                address.socket_url,
                additional_headers=headers,
                # These three keep a redirect or a proxy from sending the key to another host.
                host=address.host,
                port=address.port,
                proxy=None,
                ssl=self._tls,
                max_size=_wire.MAX_RESPONSE_BYTES,
                close_timeout=1,
                logger=_log,
            ) as socket:
                await socket.send(request)
                while True:
                    yield _wire.parse(await socket.recv())
        except (OSError, ValueError, WebSocketException) as error:
            raise self._connection_error(error) from error

    def _connection_error(self, error: Exception) -> ZeroshotError:
        if isinstance(error, InvalidStatus):
            try:
                return _wire.to_exception(_wire.parse(bytes(error.response.body)))
            except ProtocolError:
                pass  # A proxy sent its own error page, as it does while the target restarts.
        message = f"cannot reach the target at {self._address.origin}: {error}"
        if isinstance(error, ssl.SSLCertVerificationError):
            message += "; if you issued its certificate, set SSL_CERT_FILE to your CA's certificate"
        return TargetError(message, code=UNREACHABLE)


@cache
def _tls_context(ca_file: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise TargetError(f"cannot read SSL_CERT_FILE, {ca_file}: {error}") from error


def _parse_result(message: Object) -> Any:
    match message:
        case {"result": result}:
            return result
        case {"error": {"message": text, "data": {"code": _} as data}}:
            raise _wire.to_exception({"message": text, **data})
        case {"error": {"message": text}}:
            raise TargetError(text)
    raise ProtocolError("the target's answer has no result")


def _parse_event(message: Object) -> Object | None:
    """Returns the event in a message, or None at the end of the stream."""
    match message:
        case {"method": "event", "params": {"cursor": _} as event}:
            return dict(event)
        case {"method": "subscription/closed", "params": {"reason": "done"}}:
            return None
        case {"method": "subscription/closed"}:
            raise TargetError("the target ended the stream early", code=UNREACHABLE)
    raise ProtocolError("the target sent a message that is not an event")
