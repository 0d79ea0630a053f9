"""Resolves a target's URL and key, by the same rules as the CLI's `--target`."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from .errors import InvalidRequestError
from .targets import DirectTarget, HostedTarget

ORIGIN = re.compile(r"(https?)://([\w.-]+|\[[\da-f:]+\])(?::(\d{1,5}))?/?")
LOOPBACK = ("127.0.0.1", "::1")
CI_VARIABLES = (
    "ZEROSHOT_ID_TOKEN",
    "ZEROSHOT_TRUST_RULE",
    "ACTIONS_ID_TOKEN_REQUEST_URL",
    "ACTIONS_ID_TOKEN_REQUEST_TOKEN",
)


class Address:
    """A target's validated origin and its key. Plain HTTP is allowed only on loopback.

    If `uses_id_token` is set, there is no key yet. The binary trades a CI job's id token for one.
    """

    def __init__(self, origin: str, key: str | None, *, uses_id_token: bool = False) -> None:
        # The errors do not quote the origin or the key, because either may hold a secret.
        parts = ORIGIN.fullmatch(origin.lower())
        if not parts or (parts[1] == "http" and parts[2].strip("[]") not in LOOPBACK):
            raise InvalidRequestError(
                "the target's address is invalid; "
                "use `https://HOST[:PORT]` or `http://127.0.0.1[:PORT]`"
            )
        self.key = (key or "").strip()
        if not re.fullmatch("[!-~]*", self.key):
            raise InvalidRequestError("the API key has invalid characters; check how it was copied")
        self.uses_id_token = uses_id_token
        self.is_tls = parts[1] == "https"
        self.origin = parts[0].removesuffix("/").removesuffix(":443" if self.is_tls else ":80")
        self.host = parts[2].strip("[]")
        self.port = int(parts[3] or (443 if self.is_tls else 80))
        self.socket_url = self.origin.replace("http", "ws", 1) + "/native-v2/oecp"

    @classmethod
    def resolve(cls, target: DirectTarget | HostedTarget, environment: Mapping[str, str]) -> Self:
        if isinstance(target, DirectTarget):
            return cls(target.origin, None)
        try:
            return cls._resolve_hosted(target, environment)
        except (OSError, LookupError, TypeError, ValueError, AttributeError) as error:
            message = f"cannot look up the target `{target.name}`: {error}"
            raise InvalidRequestError(message) from error

    @classmethod
    def _resolve_hosted(cls, target: HostedTarget, environment: Mapping[str, str]) -> Self:
        def read(file: str) -> Any:
            path = _config_directory(environment) / file
            return json.loads(path.read_bytes()) if path.exists() else {}

        name = target.name
        is_url = re.search("[:.]", name)  # Only a URL can contain these characters.
        entry = None if is_url else read("targets.json").get("targets", {}).get(name)
        if not entry and not is_url:
            raise InvalidRequestError(
                f"there is no target `{name}`; add it with `zeroshot target add {name} --url URL`"
            )
        origin = cls(entry["origin"] if entry else name, None).origin
        if entry and entry["access"]["mode"] == "direct":
            return cls(origin, None)
        if key := target.api_key or environment.get("ZEROSHOT_API_KEY", "").strip():
            return cls(origin, key)
        if environment.get("ZEROSHOT_ID_TOKEN", "").strip():
            return cls(origin, None, uses_id_token=True)
        if key := read("logins.json").get(origin):
            return cls(origin, key)
        if entry and (file := read("key-files.json").get(entry["id"])):
            return cls(origin, Path(file).read_text())
        return cls(origin, None, uses_id_token="ACTIONS_ID_TOKEN_REQUEST_URL" in environment)


def _config_directory(environment: Mapping[str, str]) -> Path:
    if configured := environment.get("ZEROSHOT_CONFIG_DIR"):
        return Path(configured)
    config_home = Path(environment.get("XDG_CONFIG_HOME", ""))
    if not config_home.is_absolute():
        config_home = Path(environment.get("HOME") or Path.home(), ".config")
    return config_home / "zeroshot"
