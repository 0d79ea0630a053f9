"""Fixtures for the SDK's tests, which run the real binary in a temporary home."""

import fcntl
import os

import pytest
from support import BINARY, FAKE_CLAUDE, Forge, Server, shell

from zeroshot import Client, HostedTarget


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Clears the environment, installs a fake `claude`, and changes to a new working copy."""
    tools = tmp_path / "tools"
    tools.mkdir()
    (tools / "claude").write_text(FAKE_CLAUDE)
    (tools / "claude").chmod(0o755)
    for name in [*os.environ]:
        if not name.startswith("PYTEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tools}:/usr/bin:/bin")
    monkeypatch.setenv("ZEROSHOT_PYTHON_NATIVE_BINARY", str(BINARY))
    shell(
        """git init -q -b main work; cd work; echo hello > README; git add .
        git -c user.name=t -c user.email=t@example.com commit -qm first
        git clone -q --bare . ../remote.git; git remote add origin "$HOME/remote.git" """,
        cwd=tmp_path,
    )
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path


@pytest.fixture
def serve(home):
    """Provides a function that starts a server. The servers are killed after the test."""
    servers = []

    def start(*flags, **options):
        servers.append(Server(f"--allow-source-folder={home}", *flags, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.kill()


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def admin(server):
    """A client that uses the server's admin key."""
    return Client(target=HostedTarget("local"))


@pytest.fixture
def forge(home):
    """Provides the fake GitHub. A server that uses it needs `forge.target_flags`."""
    forge = Forge(home)
    yield forge
    forge.kill()


@pytest.fixture(params=["here", "target"])
def client(request):
    """Runs the test once with each transport."""
    return Client() if request.param == "here" else request.getfixturevalue("admin")


@pytest.fixture
def gate(home):
    """Provides `gate.step`, a step that blocks until `gate.close()` releases a lock."""
    with open(home / "gate", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        script = f"echo before >&2; flock {lock.name} true; echo after >&2"
        lock.step = {"step": "wait", "run": script}
        yield lock
