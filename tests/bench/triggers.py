"""Benchmarks triggers, notifications and waiting runs.

    triggers.py BINARY

It needs Linux, the `websockets` package, Git and OpenSSL, and takes about four minutes. The forge is
the tests' fake GitHub.
"""

import asyncio
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from services import Services, measure_seconds

TRIGGERS = 1000
ROUNDS = 20
POLL_SECONDS = 60
FORGE = Path(__file__).parent.parent / "servers/forge"
SET_UP = """
new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2'
$new -subj /CN=authority -addext keyUsage=keyCertSign -keyout ca.key -out ca.pem
$new -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \\
    -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
git init -q -b main work
git -C work -c user.name=t -c user.email=t@example.com commit -qm first --allow-empty
git clone -q --bare work app.git
"""


def start_forge(services):
    """Returns the URL of the forge's repository, and the file of its certificate authority."""
    directory = services.temporary_directory()
    subprocess.run(["sh", "-ec", SET_UP], cwd=directory, check=True, capture_output=True)
    command = [sys.executable, "-B", FORGE, "github", directory]
    forge = services.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    services.callback(forge.kill)
    return forge.stdout.readline().strip(), directory / "ca.pem"


async def start(services):
    """Starts a forge, and a server that has its token and the profile `job`."""
    url, authority = start_forge(services)
    server = services.serve(f"--git-ca={authority}", "--max-request-rate=100000")
    client = await server.connect()
    login = {"GIT_USERNAME": "writer", "GIT_PASSWORD": "writer-token-4711"}
    values = login | {"GIT_HOST": url.split("/")[2]}
    await client.call("connection/set", scope="org", key="forge", values=values)
    process = await client.compile([{"step": "work", "run": "true"}])
    await client.call("profile/set", scope="org", name="job", **process)
    return server, client, url


async def idle(services, name, event_for):
    """Measures a server that has many triggers, none of which fires."""
    server, client, url = await start(services)
    for number in range(TRIGGERS):
        definition = {"on": event_for(number), "profile": "job", "repository": url, "task": "Go."}
        await client.call("trigger/set", name=f"t{number}", definition=definition)
    listing = median([await measure_seconds(client.call("trigger/list")) for _ in range(9)])
    # A trigger polls once more soon after it was set.
    await asyncio.sleep(15)
    before = server.cpu_seconds()
    await asyncio.sleep(POLL_SECONDS)
    share = (server.cpu_seconds() - before) / POLL_SECONDS
    yield f"{TRIGGERS:,} {name}", f"{share:.2%} of a core, {server.resident_mib():.0f} MiB"
    yield "listing them", f"{listing * 1e3:.0f} ms"


def schedules(services):
    return idle(
        services, "schedules", lambda n: {"kind": "cron", "expression": f"{n % 60} 0 29 2 *"}
    )


def labels(services):
    return idle(
        services, "labels, each polled once a minute", lambda n: {"kind": "label", "label": f"l{n}"}
    )


async def delays(services):
    """Measures how soon a run's end reaches a receiver, and a run that waits for it."""
    _, client, _ = await start(services)
    arrivals = {}

    async def receive(reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
        length = int(head.partition("content-length:")[2].split()[0])
        arrivals[json.loads(await reader.readexactly(length))["data"]["runId"]] = time.time()
        writer.write(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
        writer.close()

    receiver = await asyncio.start_server(receive, "127.0.0.1")
    port = receiver.sockets[0].getsockname()[1]
    await client.call("notify/set", name="all", url=f"http://127.0.0.1:{port}/")
    process = await client.compile([{"step": "work", "run": "sleep 0.2"}])
    runs = [await client.submit(process)]
    for _ in range(ROUNDS):
        runs.append(await client.submit(process, after=runs[-1:]))
    await client.finish(runs[-1])
    ends = [(await client.call("run/inspect", runId=run))["updatedAt"] / 1e3 for run in runs]
    starts = []
    for run in runs[1:]:
        times = [event["timestamp"] / 1e3 async for _, event in client.events("run/logs", run)]
        starts.append(times[0])
    notified = median(arrivals[run] - end for run, end in zip(runs[:-1], ends))
    released = median(start - end for start, end in zip(starts, ends))
    yield "a run's end to its notification", f"{notified * 1e3:.0f} ms"
    yield "a run's end to the first log line of the run after it", f"{released * 1e3:.0f} ms"


async def main(binary):
    for scenario in (delays, schedules, labels):
        with Services(os.path.abspath(binary)) as services:
            async for figure, value in scenario(services):
                print(f"{figure}: {value}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    asyncio.run(main(sys.argv[1]))
