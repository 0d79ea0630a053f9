"""Chooses the transport for a client's target. Both transports have the same methods."""

import os
from collections.abc import Mapping
from typing import TypeAlias

from ._address import Address
from ._binary import Binary
from ._local import LocalTransport
from ._socket import SocketTransport
from .targets import DirectTarget, LocalTarget, Target

Transport: TypeAlias = LocalTransport | SocketTransport


def create_transport(
    target: Target, environment: Mapping[str, str], *, is_fallback: bool
) -> Transport:
    """Returns a transport. `is_fallback` means that the target is local because none was named."""
    # These are cleared so that only the client's target decides the binary's target and key.
    variables = {**environment, "ZEROSHOT_TARGET": "", "ZEROSHOT_API_KEY": ""}
    if isinstance(target, LocalTarget):
        if is_fallback:
            # The binary refuses to start a run with a key and no target.
            variables["ZEROSHOT_API_KEY"] = environment.get("ZEROSHOT_API_KEY", "")
        if target.state_dir is not None:
            variables["ZEROSHOT_STATE_DIR"] = os.path.abspath(target.state_dir)
        return LocalTransport(Binary(variables, target.workspace))
    address = Address.resolve(target, environment)
    variables |= {"ZEROSHOT_TARGET": address.origin, "ZEROSHOT_API_KEY": address.key}
    binary = Binary(variables, target.workspace if isinstance(target, DirectTarget) else None)
    return SocketTransport(address, binary, environment.get("SSL_CERT_FILE") or None)
