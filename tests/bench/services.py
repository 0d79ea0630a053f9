"""Starts Zeroshot servers and Postgres on this machine for the benchmarks, and connects to them."""

import asyncio
import glob
import itertools
import json
import os
import shutil
import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import websockets

NOBODY_ID = 65534


class Server:
    """A `zeroshot target serve` process."""

    def __init__(self, binary, home, *flags, runner="process", has_keys=False):
        self.storage = home / "storage"
        self.command = [binary, "target", "serve", "--listen=127.0.0.1:0", f"--runner={runner}"]
        self.command += [f"--storage={self.storage}", "--log=error", *flags]
        self.command += [] if has_keys else ["--no-auth"]
        self.environment = {"HOME": str(home), "PATH": "/usr/bin:/bin"}
        self.has_keys = has_keys

    def start(self):
        """Starts the server, and returns how many seconds it took to start listening."""
        start_time = time.monotonic()
        self.process = subprocess.Popen(
            self.command, env=self.environment, stdout=subprocess.PIPE, text=True
        )
        self.origin = self.process.stdout.readline().split()[-1]
        return time.monotonic() - start_time

    def stop(self):
        with self.process:
            self.process.kill()

    def restart(self):
        self.stop()
        return self.start()

    async def connect(self):
        key = (self.storage / "admin.key").read_text().strip() if self.has_keys else None
        return await self.open("/native-v2/oecp", {"Authorization": f"Bearer {key}"} if key else {})

    async def open(self, path, headers):
        address = self.origin.replace("http", "ws", 1) + path
        options = {
            "additional_headers": headers,
            "compression": None,
            "ping_interval": None,
            "max_size": None,
        }
        return Client(await websockets.connect(address, proxy=None, open_timeout=60, **options))

    def cpu_seconds(self):
        return cpu_seconds(self.process.pid)

    def resident_mib(self):
        pages = int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


class Client:
    """A JSON-RPC client that handles one call or one subscription at a time."""

    def __init__(self, socket):
        self.socket = socket
        self.ids = itertools.count()

    async def send(self, method, **params):
        await self.socket.send(
            json.dumps({"jsonrpc": "2.0", "id": next(self.ids), "method": method, "params": params})
        )

    async def result(self):
        response = json.loads(await self.socket.recv())
        assert "result" in response, response
        return response["result"]

    async def call(self, method, **params):
        await self.send(method, **params)
        return await self.result()

    async def compile(self, steps, **fields):
        """Compiles a short graph, and returns the `graph` and `runtime` of a submission."""
        checked = await self.call("profile/check", text=json.dumps({"steps": steps, **fields}))
        assert checked["process"], checked["messages"]
        return {part: checked["process"][part] for part in ("graph", "runtime")}

    async def submit(self, process, **fields):
        defaults = {
            "title": "bench",
            "initialInput": {"task": ""},
            "submissionKey": str(uuid.uuid4()),
        }
        return (await self.call("run/submit", submission=process | defaults | fields))["runId"]

    async def events(self, method, run):
        """Subscribes to a run's stream, and yields the arrival time and content of each event."""
        await self.call(method, runId=run)
        while (frame := json.loads(await self.socket.recv()))["method"] == "event":
            yield time.time(), frame["params"]

    async def finish(self, run):
        """Waits until the run ends, and asserts that it succeeded."""
        statuses = [event["status"] async for _, event in self.events("run/watch", run)]
        assert statuses[-1]["terminalResult"]["status"] == "succeeded", statuses[-1]

    async def markers(self, run):
        """Returns when each marker line in the run's log was written, and when it arrived."""
        markers = []
        async for received_at, event in self.events("run/logs", run):
            words = event["record"]["message"].split()
            if words[0] == "marker":
                markers.append((float(words[1]), received_at))
        return markers


class Postgres:
    """A Postgres server with default settings, so every commit is synced to disk."""

    def __init__(self, directory):
        self.directory = directory
        self.url = f"postgres://bench@localhost/postgres?host={directory}"
        self.bin_directory = (
            Path(shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb")))
            .resolve()
            .parent
        )
        self.user = {"user": NOBODY_ID, "group": NOBODY_ID} if os.geteuid() == 0 else {}
        if self.user:
            os.chown(directory, NOBODY_ID, NOBODY_ID)

    def run(self, program, *arguments):
        command = [self.bin_directory / program, *arguments]
        environment = {"PGDATA": f"{self.directory}/data"}
        return subprocess.check_output(
            command, cwd=self.directory, env=environment, text=True, **self.user
        )

    def start(self):
        self.run("initdb", "--username=bench", "--auth=trust", "--encoding=UTF8", "--no-sync")
        self.run("pg_ctl", "start", "--log=log", "-o", f"-k {self.directory} -c listen_addresses=")

    def stop(self):
        self.run("pg_ctl", "stop", "--mode=immediate")

    def query_number(self, query):
        return float(self.run("psql", self.url, "--tuples-only", "--command", query))

    def cpu_seconds(self):
        postmaster = int((self.directory / "data/postmaster.pid").read_text().split()[0])
        children = Path(f"/proc/{postmaster}/task/{postmaster}/children").read_text().split()
        return cpu_seconds(postmaster, include_exited_children=True) + sum(
            map(cpu_seconds, children)
        )


def cpu_seconds(process, include_exited_children=False):
    try:
        fields = Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2].split()
    except FileNotFoundError:
        return 0
    return sum(map(int, fields[11 : 15 if include_exited_children else 13])) / os.sysconf(
        "SC_CLK_TCK"
    )


class Services(ExitStack):
    """Starts services for one scenario. On exit, it stops them and removes their files."""

    def __init__(self, binary):
        super().__init__()
        self.binary = binary

    def temporary_directory(self):
        return Path(self.enter_context(tempfile.TemporaryDirectory()))

    def serve(self, *flags, **options):
        return self.enter_context(
            running(Server(self.binary, self.temporary_directory(), *flags, **options))
        )

    def postgres(self):
        return self.enter_context(running(Postgres(self.temporary_directory())))


@contextmanager
def running(service):
    service.start()
    try:
        yield service
    finally:
        service.stop()


async def measure_seconds(awaitable):
    start_time = time.perf_counter()
    await awaitable
    return time.perf_counter() - start_time


async def gather_in_batches(size, awaitables):
    """Awaits the items of an iterator, `size` at a time, and returns their results."""
    results = []
    while batch := list(itertools.islice(awaitables, size)):
        results += await asyncio.gather(*batch)
    return results
