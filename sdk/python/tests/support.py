"""Helpers that start a real target and build small graphs that need no model."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

from zeroshot import GraphSpec, RunRequest, UniformRuntime

PROJECT = Path(__file__).parents[3]
BINARY = Path(os.environ.get("ZEROSHOT_TEST_BINARY", PROJECT / "target/debug/zeroshot")).absolute()
CLAUDE = UniformRuntime(harness="claude", provider="anthropic", model="m")

FAKE_CLAUDE = """#!/bin/sh
case $(cat) in *Crash*) echo 'It broke.' >&2; exit 3;; *Idle*) exec tail -f /dev/null;; esac
echo done > work.txt
echo '{"type":"result","is_error":false,"structured_output":{"response":null},"usage":{"input_tokens":5}}'
"""

# The check rejects the first round, and accepts the second.
TWO_ROUNDS = {
    "loop": "change",
    "rounds": 3,
    "steps": [
        {"step": "write", "run": "echo line >> notes.txt"},
        {"command": "check", "run": "[ $(wc -l < notes.txt) = 2 ] || { echo too short; exit 1; }"},
    ],
}


class Server:
    """A `zeroshot target serve` process, which registers itself as the target `local`."""

    def __init__(self, *flags, binary=BINARY, runner="process"):
        self._command = [binary, "target", "serve", f"--runner={runner}", *flags]
        self.start("127.0.0.1:0")

    def start(self, address):
        command = [*self._command, f"--listen={address}"]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.origin = self._process.stdout.readline().removeprefix("Serving ").strip()
        assert self.origin.startswith("http")

    def kill(self):
        with self._process:
            self._process.kill()

    def restart(self):
        self.kill()
        self.start(self.origin.partition("//")[2])


class Forge:
    """The fake GitHub, with a copy of the test's repository."""

    def __init__(self, home):
        self.directory = home / "forge"
        self.directory.mkdir()
        create_certificates(self.directory)
        shell("git clone -q --bare ../remote.git app.git", cwd=self.directory)
        command = [sys.executable, "-B", PROJECT / "tests/servers/forge", "github", self.directory]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.url = self._process.stdout.readline().strip()
        self.target_flags = (f"--git-ca={self.directory}/ca.pem", "--check-grace=1s")

    def store_login(self, target):
        """Stores a writer's credentials as a connection of the target."""
        host = self.url.split("/")[2]
        login = {"GIT_USERNAME": "writer", "GIT_PASSWORD": "writer-token-4711", "GIT_HOST": host}
        command = [BINARY, "connection", "set", "git", "--json-stdin", f"--target={target}"]
        subprocess.check_output(command, input=json.dumps(login), text=True)

    def read(self, file):
        return shell(f"git show main:{file}", cwd=self.directory / "app.git")

    def kill(self):
        with self._process:
            self._process.kill()


class Issuer:
    """The fake OpenID Connect issuer."""

    def __init__(self):
        command = [sys.executable, "-B", PROJECT / "tests/servers/issuer.py"]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.url = self._process.stdout.readline().strip()

    def post(self, path, body):
        with urlopen(self.url + path, json.dumps(body).encode()) as response:
            return response.read().decode()

    def kill(self):
        with self._process:
            self._process.kill()


def graph(*steps):
    return GraphSpec({"steps": list(steps)})


def request(*steps, **fields):
    defaults = {"title": "t", "initial_input": {"task": "Work."}, "no_source": True}
    return RunRequest(graph=graph(*steps), **defaults | fields)


def shell(script, **options):
    return subprocess.check_output(["sh", "-ec", script], text=True, **options).strip()


def create_certificates(directory):
    """Writes `ca.pem`, and `server.pem` with `server.key` for 127.0.0.1."""
    shell(
        """new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2'
        $new -subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign 2>&1
        $new -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \\
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE 2>&1""",
        cwd=directory,
    )


def open_resources():
    """Returns this process's child processes and open sockets."""
    tasks = Path("/proc/self/task").glob("*/children")
    found = set()
    for file in [*tasks, *Path("/proc/self/fd").iterdir()]:
        with suppress(FileNotFoundError, ProcessLookupError):
            found |= {os.readlink(file)} if file.is_symlink() else {*file.read_text().split()}
    return {name for name in found if name.isdigit() or name.startswith("socket:")}
