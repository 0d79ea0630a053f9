"""Tests the packages that packaging/release builds, installed outside the checkout."""

import json
import os
import platform
import sys
import zipfile
from pathlib import Path

import pytest
from support import BINARY, PROJECT, shell

import zeroshot

WHEELS = os.environ.get("ZEROSHOT_TEST_WHEELS", PROJECT / "target/test-tools/wheels")
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(WHEELS), "PIP_NO_CACHE_DIR": "1"}
EXAMPLE = """run --target local --title example --no-source --graph graph.json \\
    --runtime-config runtime.json --input input.json"""
PROGRAM = """
import asyncio, pathlib, zeroshot as z
pathlib.Path("p.yaml").write_text("steps: [{step: write, run: touch made}]")
request = z.RunRequest(title="t", graph=pathlib.Path("p.yaml"), initial_input={"task": "x"})
asyncio.run(z.Client().run(request)).raise_for_failure()
"""


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    environment = OFFLINE | {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
    # The binary is stripped, as in a release, which halves the time that packing takes.
    script = f"strip -o binary {BINARY}; {PROJECT}/packaging/release --binary binary --out ."
    shell(script, cwd=directory, env=environment)
    return directory


@pytest.fixture
def unpacked(dist, home):
    shell(f"tar xf {dist}/*.tar.gz", cwd=home)
    return home / f"zeroshot-{zeroshot.__version__}-linux-{platform.machine()}"


def example_succeeds(binary, directory):
    last = json.loads(shell(f"{binary} {EXAMPLE}", cwd=directory).splitlines()[-1])
    return last["status"]["terminalResult"]["status"] == "succeeded"


def test_the_wheel_serves_runs_the_example_and_finds_its_binary(dist, home, serve, monkeypatch):
    monkeypatch.delenv("ZEROSHOT_PYTHON_NATIVE_BINARY")
    [wheel] = dist.glob(f"*-py3-none-manylinux_2_*_{platform.machine()}.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert "zeroshot/py.typed" in archive.namelist()
        assert [Path(name).name for name in archive.namelist()].count("zeroshot") == 1
    shell(
        f"""{sys.executable} -m venv --without-pip venv; cp -R {PROJECT}/examples/review-loop .
        {sys.executable} -m pip --python venv/bin/python install --quiet {wheel}""",
        cwd=home,
        env=os.environ | OFFLINE,
    )
    serve(binary=home / "venv/bin/zeroshot")
    assert example_succeeds(home / "venv/bin/zeroshot", home / "review-loop")

    shell(f"{home}/venv/bin/python -", input=PROGRAM)
    assert Path("made").exists()


def test_the_tarball_serves_runs_the_example_and_replaces_a_running_binary(unpacked, home, serve):
    assert f"{home}/.local/bin is not on your PATH" in shell(f"{unpacked}/install.sh")
    assert (home / ".claude/skills/zeroshot/SKILL.md").exists()
    binary = home / ".local/bin/zeroshot"
    serve(binary=binary)

    assert "PATH" not in shell(f"PATH={binary.parent}:$PATH {unpacked}/install.sh")
    assert os.listdir(binary.parent) == ["zeroshot"]
    assert example_succeeds(binary, unpacked / "examples/review-loop")


def test_the_installer_takes_a_prefix_and_can_leave_the_skills_out(unpacked, home):
    shell(f"{unpacked}/install.sh --prefix 'my tools' --no-skills")
    assert shell("'my tools/bin/zeroshot' --version") == f"zeroshot {zeroshot.__version__}"

    (home / "tools/id").write_text("#!/bin/sh\necho 0\n")
    (home / "tools/id").chmod(0o755)
    assert "Under sudo" in shell(f"SUDO_USER=someone {unpacked}/install.sh --prefix 'my tools'")
    assert not any((home / directory).exists() for directory in (".claude", ".agents", ".local"))
