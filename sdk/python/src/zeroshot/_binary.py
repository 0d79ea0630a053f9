"""Finds and runs the `zeroshot` binary."""

import asyncio
import json
import os
import signal
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from subprocess import PIPE
from typing import Any

from . import _wire
from .errors import ProtocolError, TargetError, ZeroshotError

BINARY_VARIABLE = "ZEROSHOT_PYTHON_NATIVE_BINARY"


class Binary:
    """Runs `zeroshot` commands in one environment and directory."""

    def __init__(
        self, environment: Mapping[str, str], directory: str | os.PathLike[str] | None = None
    ) -> None:
        self._environment = {**environment, "ZEROSHOT_ERROR_FORMAT": "json"}
        self._directory = directory

    async def run(self, *arguments: str, stdin: object = None) -> Any:
        """Runs a command, and returns its last line of output as parsed JSON."""
        return _wire.parse(await self.last_line(*arguments, stdin=stdin))

    async def last_line(self, *arguments: str, stdin: object = None) -> bytes:
        async with aclosing(self._lines(arguments, stdin)) as output:
            lines = [line async for line in output]
        if not lines:
            raise ProtocolError(f"`zeroshot {arguments[0]}` printed nothing")
        return lines[-1]

    async def stream(self, *arguments: str, stdin: object = None) -> AsyncGenerator[Any, None]:
        """Runs a command, and yields each line of output as parsed JSON.

        Closing the generator kills the command's process group.
        """
        async with aclosing(self._lines(arguments, stdin)) as output:
            async for line in output:
                yield _wire.parse(line)

    async def _lines(
        self, arguments: tuple[str, ...], stdin: object
    ) -> AsyncGenerator[bytes, None]:
        process = await self._start(arguments)
        assert process.stdin and process.stdout
        try:
            process.stdin.write(json.dumps(stdin).encode())
            process.stdin.close()
            async for line in process.stdout:
                yield line
            _, stderr = await process.communicate()
        except BaseException:
            # A local run's controller has its own session, so the run continues.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.communicate()
            raise
        if process.returncode:
            raise _parse_error(stderr.decode(errors="replace").strip(), process.returncode)

    async def _start(self, arguments: tuple[str, ...]) -> asyncio.subprocess.Process:
        override = os.environ.get(BINARY_VARIABLE)
        try:
            return await asyncio.create_subprocess_exec(
                os.path.abspath(override) if override else _bundled_binary(),
                *arguments,
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                cwd=self._directory,
                env=self._environment,
                limit=_wire.MAX_RESPONSE_BYTES,
                start_new_session=True,
            )
        except OSError as error:
            raise TargetError(f"cannot start zeroshot: {error}") from error


@cache
def _bundled_binary() -> Path:
    """Returns the binary that was installed with this package.

    The PATH is not searched, because it may have another version of `zeroshot`, or none.
    """
    site = Path(__file__).parents[1]
    for wheel in metadata.distributions(name="zeroshot-sdk", path=[str(site)]):
        recorded = [site / file for file in wheel.files or () if file.name == "zeroshot"]
        # `pip install --target` records a path that it then does not use.
        for file in [site / "bin/zeroshot", *recorded]:
            if file.is_file():
                return file
    raise TargetError(
        f"this copy of the SDK has no binary; install the wheel, or set {BINARY_VARIABLE}"
    )


def _parse_error(stderr: str, exit_code: int) -> ZeroshotError:
    try:
        return _wire.to_exception(_wire.parse(stderr), exit_code)
    except ProtocolError:
        return TargetError(f"zeroshot exited with {exit_code}: {stderr}", exit_code=exit_code)
