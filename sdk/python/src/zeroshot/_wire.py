"""Converts between the API's JSON and this package's types."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import MISSING, fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, TypeAlias, TypeVar, get_args, get_origin

from .errors import (
    InvalidRequestError,
    ProtocolError,
    RunNotFoundError,
    SubmissionConflictError,
    TargetError,
    ZeroshotError,
)

Object: TypeAlias = dict[str, Any]
T = TypeVar("T")

MAX_RESPONSE_BYTES = 16 * 1024 * 1024


@contextmanager
def protocol_errors() -> Iterator[None]:
    """Turns the errors that come from reading a malformed response into `ProtocolError`."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ProtocolError(f"cannot understand the answer: {error!r}") from error


def parse(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise ProtocolError(f"the answer is not JSON: {error}") from error


def params(**values: object) -> Object:
    """Returns a method's parameters in camel case, without those that are None."""
    return {_camel_case(name): value for name, value in values.items() if value is not None}


def to_list(name: str, values: Sequence[T]) -> list[T]:
    """Returns the option `name` as a list. A string is refused, and not split into characters."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise TypeError(f"`{name}` is a list; put a single value in brackets")
    return list(values)


def decode(kind: type[T], data: Object) -> T:
    """Builds a dataclass. Unknown fields are ignored, so the target may be newer than the SDK."""
    values = {}
    with protocol_errors():
        for field in fields(kind):  # type: ignore[arg-type]
            value = data.get(_camel_case(field.name))
            if value is not None:
                values[field.name] = _convert(field.type, value)
            elif field.default is MISSING and NoneType in get_args(field.type):
                values[field.name] = None
        return kind(**values)


def flatten_status(run: Object) -> Object:
    """Flattens a status or a watch event into the fields of `RunStatus` and `RunSummary`."""
    with protocol_errors():
        status = run["status"]
        result = status.get("terminalResult")
        reason = result and result.get("reason")
        outcome = {"runId": run["runId"], "succeeded": reason is None, "failure": reason}
        return {
            "cursor": run.get("atCursor"),
            "result": result and result | outcome,
            "forceStopRequested": status["phase"] == "stopping" or reason == "force_stopped",
            **run,
            **status,
        }


def to_exception(error: Object, exit_code: int | None = None) -> ZeroshotError:
    """Returns the exception for a `{code, message, details}` error from a target or the binary."""
    with protocol_errors():
        code = error["code"]
        message = error["message"]
        details = error.get("details") or {}
        match code:
            case "request.invalid" | "run.rejected" | "SCHEMA_VIOLATION":
                node = error.get("node")
                return InvalidRequestError(message, code=code, node=node, details=details)
            case "protocol.invalid":
                return ProtocolError(message)
            case "NOT_FOUND":
                return RunNotFoundError(message, exit_code=exit_code, code=code)
            case "IDEMPOTENCY_REUSE":
                first = details["existingRunId"]
                return SubmissionConflictError(message, existing_run_id=first, exit_code=exit_code)
            case _:
                return TargetError(message, exit_code=exit_code, code=code)


def _convert(kind: Any, value: Any) -> Any:
    if get_origin(kind) is UnionType:  # `X | None`
        return _convert(get_args(kind)[0], value)
    if get_origin(kind) is tuple:
        return tuple(_convert(get_args(kind)[0], item) for item in value)
    return decode(kind, value) if isinstance(kind, type) and is_dataclass(kind) else value


def _camel_case(name: str) -> str:
    return re.sub("_(.)", lambda match: match[1].upper(), name)
