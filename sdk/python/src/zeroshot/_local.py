"""The transport for local runs, which makes each API call through `zeroshot api`."""

from collections.abc import AsyncGenerator
from typing import Any

from ._binary import Binary
from ._commands import resume
from ._wire import Object


class LocalTransport:
    def __init__(self, binary: Binary) -> None:
        self.binary = binary

    async def call(self, method: str, params: Object) -> Any:
        return await self.binary.run("api", method, stdin=params)

    def follow(self, method: str, params: Object) -> AsyncGenerator[Object, None]:
        return self.binary.stream("api", method, stdin=params)

    async def resume(self, run_id: str, checkpoint: str | None, restart: bool) -> Any:
        # Unlike the API method, `zeroshot resume` claims the run's directory again.
        return await resume(self.binary, run_id, from_checkpoint=checkpoint, restart=restart)
