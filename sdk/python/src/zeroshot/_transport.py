"""Chooses the transport for a client's target. Both transports have the same methods."""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

from ._address import CI_VARIABLES, Address
from ._binary import Binary
from ._local import LocalTransport
from ._socket import SocketTransport
from ._wire import Object
from .errors import InvalidRequestError, RunNotFoundError, TargetError
from .targets import DirectTarget, LocalTarget, Target

Transport: TypeAlias = LocalTransport | SocketTransport


def create_transport(
    target: Target, environment: Mapping[str, str], *, is_fallback: bool
) -> Transport:
    """Returns a transport. `is_fallback` means that the target is local because none was named."""
    # These are cleared so that only the client's target decides the binary's target and key.
    cleared = ("ZEROSHOT_TARGET", "ZEROSHOT_API_KEY", *CI_VARIABLES)
    variables = {name: value for name, value in environment.items() if name not in cleared}
    if isinstance(target, LocalTarget):
        if is_fallback:
            # The binary refuses to start a run with a key or an id token and no target.
            variables |= select(environment, "ZEROSHOT_API_KEY", "ZEROSHOT_ID_TOKEN")
        if target.state_dir is not None:
            variables["ZEROSHOT_STATE_DIR"] = os.path.abspath(target.state_dir)
        return LocalTransport(Binary(variables, target.workspace))
    address = Address.resolve(target, environment)
    variables |= {"ZEROSHOT_TARGET": address.origin, "ZEROSHOT_API_KEY": address.key}
    if address.uses_id_token:
        variables |= select(environment, *CI_VARIABLES)
    binary = Binary(variables, target.workspace if isinstance(target, DirectTarget) else None)
    return SocketTransport(address, binary, environment.get("SSL_CERT_FILE") or None)


def select(environment: Mapping[str, str], *names: str) -> dict[str, str]:
    return {name: environment[name] for name in names if name in environment}


async def call_target(transport: Transport, subject: str, method: str, params: Object) -> Any:
    """Calls a method about a `subject` that only a target has, such as `keys`."""
    if isinstance(transport, LocalTransport):
        raise target_required(subject)
    try:
        return await transport.call(method, params)
    except RunNotFoundError as error:  # `NOT_FOUND` refers to the subject here, not to a run.
        raise TargetError(str(error), code=error.code) from None


def target_required(subject: str) -> InvalidRequestError:
    message = f"local runs have no {subject}; give the client a HostedTarget"
    return InvalidRequestError(message, code="target.hosted_required")
