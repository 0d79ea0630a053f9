"""Runs the CLI commands that submit, store or resume a graph.

These go through the binary, because it compiles the graph and finds the secrets and the source.
"""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from ._binary import Binary
from .documents import Graph, GraphSpec, JsonValue, Preset, Runtime, UniformRuntime
from .errors import InvalidRequestError


def flags(**options: object) -> list[str]:
    """Returns options as `--name=value` arguments, so that a value may begin with a hyphen."""
    return [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in options.items()
        if value is not None and value is not False
    ]


def file_flags(
    files: Sequence[str | os.PathLike[str]], held_out: str | os.PathLike[str] | None
) -> list[str]:
    if isinstance(files, str):
        raise TypeError("`attach` is a list of files; put a single one in brackets")
    attached = [f"--attach={os.path.abspath(file)}" for file in files]
    return attached + flags(held_out=os.path.abspath(held_out) if held_out else None)


def environment_file(environment: Mapping[str, JsonValue] | None) -> dict[str, JsonValue]:
    """Returns the entry of `execute`'s `files` for an environment, if there is one."""
    return {} if environment is None else {"environment": dict(environment)}


def new_submission_key() -> str:
    return f"python-{uuid4().hex}"


async def execute(
    binary: Binary,
    *arguments: str,
    graph: Graph | None = None,
    runtime: Runtime | None = None,
    files: Mapping[str, JsonValue],
    operand: str | None = None,
) -> Any:
    """Runs a command. Each entry of `files` is written to a file, and passed as `--KEY=FILE`."""
    documents = dict(files)
    command = list(arguments)
    if isinstance(graph, Preset):
        command += _preset_flags(graph)
    elif isinstance(graph, GraphSpec):
        documents["graph"] = graph.to_dict()
    elif graph is not None:
        command += flags(graph=os.path.abspath(graph))
    if runtime is not None:
        is_uniform = isinstance(runtime, UniformRuntime)
        documents["uniform-runtime-config" if is_uniform else "runtime-config"] = runtime.to_dict()
    with TemporaryDirectory(prefix="zeroshot-") as directory:
        for flag, document in documents.items():
            file = Path(directory, f"{flag}.json")
            file.write_text(json.dumps(document, indent=2))
            command.append(f"--{flag}={file}")
        if operand is not None:
            command += ["--", operand]
        return await binary.run(*command)


async def resume(binary: Binary, run_id: str, **options: object) -> Any:
    return await binary.run("resume", "--detach", *flags(**options), "--", run_id)


def _preset_flags(preset: Preset) -> list[str]:
    if preset.pull_request_feedback not in ("consider", "ignore"):
        message = (
            f"`pull_request_feedback` is {preset.pull_request_feedback!r}; "
            "use `consider` or `ignore`"
        )
        raise InvalidRequestError(message, code="template.feedback.invalid")
    is_ignored = preset.pull_request_feedback == "ignore"
    return flags(template=preset.name, delivery=preset.delivery, no_pr_feedback=is_ignored)
