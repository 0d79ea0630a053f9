"""Calls about this machine's own runs, which go through the binary."""

from collections.abc import AsyncGenerator
from typing import Any

from ._binary import Binary
from ._commands import resume
from ._wire import Object


class LocalTransport:
    def __init__(self, binary: Binary) -> None:
        self.binary = binary

    async def call(self, method: str, params: Object) -> Any:
        return await self.binary.answer("api", method, stdin=params)

    def follow(self, method: str, params: Object) -> AsyncGenerator[Object, None]:
        return self.binary.lines("api", method, stdin=params)

    async def resume(self, run_id: str, checkpoint: str | None, restart: bool) -> Any:
        # Only the command claims the run's folder again.
        return await resume(self.binary, run_id, from_checkpoint=checkpoint, restart=restart)
