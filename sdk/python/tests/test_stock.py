"""Compares this SDK with that of the released Zeroshot."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import PROJECT

STOCK = os.environ.get("ZEROSHOT_TEST_STOCK", PROJECT / "target/test-tools/zeroshot-10.19.1")
OURS = PROJECT / "sdk/python/src"

PRINT_PUBLIC_API = """
import inspect, json, zeroshot
def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [[each.name, each.kind.name, repr(each.default)] for each in found]
surface = {}
for name, kind in inspect.getmembers(zeroshot, inspect.isclass):
    surface[name] = [base.__name__ for base in kind.__mro__ if base.__name__[0] != "_"]
    for member, function in inspect.getmembers(kind, inspect.isfunction):
        if member == "__init__" or member[0] != "_":
            surface[f"{name}.{member}"] = parameters(function)
print(json.dumps(surface))
"""


def run_python(sdk, *arguments):
    environment = os.environ | {"PYTHONPATH": str(sdk)}
    return subprocess.check_output([sys.executable, "-B", *arguments], env=environment, text=True)


@pytest.mark.parametrize("kind", ["LocalTarget", "DirectTarget", "HostedTarget"])
def test_a_program_prints_the_same_with_both_sdks(kind, serve, home, monkeypatch):
    def output_with(sdk, name):
        monkeypatch.setenv("HOME", str(home / name))
        if kind == "DirectTarget":
            location = serve("--no-auth").origin
        elif kind == "HostedTarget":
            serve()
            location = "local"
        else:
            location = "."
        output = run_python(sdk, Path(__file__).with_name("stock_program.py"), kind, location)
        Path("work.txt").unlink(missing_ok=True)
        return re.sub(r"[0-9a-f]{8}-[0-9a-f-]{27}|v2:\d+", "ID", output).splitlines()

    ours = output_with(OURS, "ours")
    assert ours == output_with(STOCK, "stock")
    assert ours[1].startswith("RunResult(run_id='ID', succeeded=True")


def test_every_released_class_method_parameter_and_default_exists():
    ours, stock = (json.loads(run_python(sdk, "-c", PRINT_PUBLIC_API)) for sdk in (OURS, STOCK))
    # `runtime` is optional in this SDK, because a short graph includes its runtime.
    stock["RunRequest.__init__"][4] = ["runtime", "KEYWORD_ONLY", "None"]
    for name, members in stock.items():
        assert [member for member in ours[name] if member in members] == members, name
