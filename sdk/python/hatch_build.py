"""A build hook that adds the binary at ZEROSHOT_WHEEL_BINARY to the wheel, if that is set."""

import os
import platform
import re
import subprocess
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BundleBinary(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if binary := os.environ.get("ZEROSHOT_WHEEL_BINARY"):
            build_data["shared_scripts"] = {binary: "zeroshot"}
            build_data["pure_python"] = False
            build_data["tag"] = f"py3-none-manylinux_2_{glibc_minor(binary)}_{platform.machine()}"


def glibc_minor(binary: str) -> int:
    """Returns the minor version of the oldest glibc that has every symbol that the binary needs."""
    versions = subprocess.check_output(["readelf", "--version-info", "--wide", binary], text=True)
    return max(map(int, re.findall(r"GLIBC_2\.(\d+)", versions)))
