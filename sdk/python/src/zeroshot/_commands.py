"""Runs the CLI commands that store a graph, or start a run or a merge plan.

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

DELIVERY_FLAGS = {"push": "--push", "pull_request": "--pr", "merge": "--ship"}
MAX_WORDS_BYTES = 32 * 1024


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


def after_flags(run_ids: Sequence[str]) -> list[str]:
    return flags(after=",".join(run_ids)) if run_ids else []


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


async def submit_plan(binary: Binary, manifest: JsonValue, submission_key: str) -> Any:
    with TemporaryDirectory(prefix="zeroshot-") as directory:
        file = Path(directory, "plan.json")
        file.write_text(json.dumps(manifest, indent=2))
        options = flags(submission_key=submission_key)
        return await binary.run("plan", "submit", str(file), "--detach", *options)


async def resume(binary: Binary, run_id: str, **options: object) -> Any:
    return await binary.run("resume", "--detach", *flags(**options), "--", run_id)


async def continue_with(binary: Binary, run_or_url: str, words: str, **options: object) -> Any:
    if "\0" in words or len(words.encode()) > MAX_WORDS_BYTES:
        # The binary has the same rule, but the system may refuse such an argument first.
        raise InvalidRequestError("`words` must have no NUL, and take 32 KiB at most")
    # The binary reads UTF-8, whichever encoding this process's locale has.
    argument = os.fsdecode(words.encode())
    return await binary.run("continue", "--detach", *flags(**options), "--", run_or_url, argument)


async def deliver(binary: Binary, run_id: str, mode: str, **options: object) -> Any:
    if mode not in DELIVERY_FLAGS:
        raise InvalidRequestError(f"`mode` is {mode!r}; use `push`, `pull_request` or `merge`")
    arguments = ("--detach", DELIVERY_FLAGS[mode], *flags(**options))
    return await binary.run("deliver", *arguments, "--", run_id)


def _preset_flags(preset: Preset) -> list[str]:
    if preset.pull_request_feedback not in ("consider", "ignore"):
        message = (
            f"`pull_request_feedback` is {preset.pull_request_feedback!r}; "
            "use `consider` or `ignore`"
        )
        raise InvalidRequestError(message, code="template.feedback.invalid")
    is_ignored = preset.pull_request_feedback == "ignore"
    return flags(template=preset.name, delivery=preset.delivery, no_pr_feedback=is_ignored)
