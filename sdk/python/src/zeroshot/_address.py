"""Resolves a target's URL and API key, by the same rules as the CLI's `--target`."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from .errors import InvalidRequestError
from .targets import DirectTarget, HostedTarget

ORIGIN = re.compile(r"(https?)://([\w.-]+|\[[\da-f:]+\])(?::(\d{1,5}))?/?")
LOOPBACK = ("127.0.0.1", "::1")


class Address:
    """A target's validated origin and its API key. Plain HTTP is allowed only on loopback."""

    def __init__(self, origin: str, key: str | None) -> None:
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
        self.origin = parts[0].removesuffix("/")
        self.is_tls = parts[1] == "https"
        self.host = parts[2].strip("[]")
        self.port = int(parts[3] or (443 if self.is_tls else 80))
        self.socket_url = self.origin.replace("http", "ws", 1) + "/native-v2/oecp"

    @classmethod
    def resolve(cls, target: DirectTarget | HostedTarget, environment: Mapping[str, str]) -> Self:
        if isinstance(target, DirectTarget):
            return cls(target.origin, None)
        key = target.api_key or environment.get("ZEROSHOT_API_KEY")
        if re.search("[:.]", target.name):  # Only a URL can contain these characters.
            return cls(target.name, key)
        try:
            return cls(*_look_up_target(target.name, key, _config_directory(environment)))
        except (OSError, LookupError, TypeError, ValueError) as error:
            message = f"cannot look up the target `{target.name}`: {error}"
            raise InvalidRequestError(message) from error


def _look_up_target(name: str, key: str | None, directory: Path) -> tuple[str, str | None]:
    """Returns the origin and the key of a target that the CLI has registered."""
    targets = directory / "targets.json"
    key_files = directory / "key-files.json"
    entry = json.loads(targets.read_bytes())["targets"].get(name) if targets.exists() else None
    if entry is None:
        raise InvalidRequestError(
            f"there is no target `{name}`; add it with `zeroshot target add {name} --url URL`"
        )
    if entry["access"]["mode"] == "direct":
        return entry["origin"], None
    if not key and key_files.exists():
        file = json.loads(key_files.read_bytes()).get(entry["id"])
        key = Path(file).read_text() if file else None
    return entry["origin"], key


def _config_directory(environment: Mapping[str, str]) -> Path:
    if configured := environment.get("ZEROSHOT_CONFIG_DIR"):
        return Path(configured)
    config_home = Path(environment.get("XDG_CONFIG_HOME", ""))
    if not config_home.is_absolute():
        config_home = Path(environment.get("HOME") or Path.home(), ".config")
    return config_home / "zeroshot"
