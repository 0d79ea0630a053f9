"""Benchmarks a release build under load and with large amounts of data.

    scale.py BINARY [SCENARIO ...]

docs/performance.md explains the figures. The script needs Linux and the `websockets` package. The
`docker` scenario needs a Docker engine, and `postgres` and `cluster` need `initdb`.
"""

import asyncio
import fcntl
import itertools
import os
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
import timeit
import uuid
from contextlib import closing
from statistics import median, quantiles

from services import Services, gather_in_batches, measure_seconds

# A node logs a marker line with the current time, so that the client can measure delays.
MARKER = "echo marker $EPOCHREALTIME >&2"
EDIT = f"{MARKER}; echo >> work; {MARKER}"


def chain(script, length):
    return [{"step": f"step{index}", "run": script} for index in range(length)]


def log_lines(lines):
    """Returns a script that logs this many lines of 100 characters between two markers."""
    return f"{MARKER}; seq -f %0100.0f {lines} >&2; {MARKER}"


def gaps_between_nodes(markers):
    """Returns the time from each node's end to the next node's start.

    Each node must have logged two markers, one at its start and one at its end.
    """
    return [start - end for (end, _), (start, _) in zip(markers[1::2], markers[2::2])]


async def run_steps(client, steps):
    """Runs the steps to completion, and returns the markers that they logged."""
    run_id = await client.submit(await client.compile(steps))
    markers = await client.markers(run_id)
    await client.finish(run_id)
    return markers


def bare_container_seconds(count):
    image = subprocess.check_output(
        ["docker", "images", "--quiet", "zeroshot-run"], text=True
    ).split()[0]
    return timeit.repeat(
        lambda: subprocess.check_call(["docker", "run", "--rm", image, "true"]),
        number=1,
        repeat=count,
    )


async def docker(services):
    """Compares the time between nodes in containers with a bare `docker run`."""
    client = await services.serve(runner="docker").connect()
    steps = []
    for index in range(10):
        steps += [{"step": f"{name}{index}", "run": EDIT} for name in ("first", "second")]
        steps += [{"command": f"review{index}", "run": f"{MARKER}; {MARKER}"}]
    await run_steps(client, steps[:1])
    between = gaps_between_nodes(await run_steps(client, steps))
    bare = median(bare_container_seconds(10))
    yield "a bare `docker run --rm`", f"{bare * 1e3:.0f} ms"
    for name, times in [("between steps", between[0::3]), ("to a reviewer's start", between[1::3])]:
        yield name, f"{median(times) * 1e3:.0f} ms, {median(times) / bare:.2f} times that"


async def keys(services, calls=4000, max_in_flight=32):
    """Compares the request rate with and without authentication."""

    async def create_caller(has_keys):
        client = await services.serve("--max-request-rate=1000000", has_keys=has_keys).connect()
        finished = await client.submit(await client.compile(chain("true", 1)))
        await client.finish(finished)

        async def send_calls():
            for index in range(calls + max_in_flight):
                if index < calls:
                    await client.send("run/status", runId=finished)
                if index >= max_in_flight:
                    await client.result()

        return send_calls

    callers = [await create_caller(has_keys=False), await create_caller(has_keys=True)]
    rounds = [
        [calls / await measure_seconds(send_calls()) for send_calls in callers] for _ in range(9)
    ]
    without, keyed = map(median, zip(*rounds))
    yield "`run/status` with `--no-auth`", f"{without:,.0f} a second"
    yield "with a key", f"{keyed:,.0f} a second, {keyed / without - 1:+.1%}"


def duplicate_first_run(file, total):
    """Copies the first run, with its definition and ledger, until there are `total` runs."""
    with closing(sqlite3.connect(file)) as store, store:
        store.row_factory = sqlite3.Row
        first = dict(store.execute("SELECT * FROM runs WHERE number = 1").fetchone())
        [[last]] = store.execute("SELECT MAX(number) FROM runs")

        def copy(number):
            # Build a version 7 UUID whose timestamp grows with the run's number.
            milliseconds = time.time_ns() // 10**6 + number
            random_bits = uuid.uuid4().int >> 66
            run_id = str(uuid.UUID(int=milliseconds << 80 | 7 << 76 | 2 << 62 | random_bits))
            heading = first["heading"].replace(first["id"], run_id)
            unique_fields = {
                "number": number,
                "id": run_id,
                "reversed_id": run_id[::-1],
                "submission_key": run_id,
                "lineage": run_id,
                "heading": heading,
            }
            return (
                first
                | unique_fields
                | {"lower_title": f"fix the fault {number}", "submitter": f"key{number % 50}"}
            )

        insert = f"INSERT INTO runs VALUES ({', '.join(':' + column for column in first)})"
        store.executemany(insert, map(copy, range(last + 1, total + 1)))
        for table, columns in [
            ("definitions", "body"),
            ("ledger", "old.seq, at, kind, execution, body"),
        ]:
            copies = (
                f"SELECT number, {columns} FROM runs CROSS JOIN {table} old "
                "WHERE number > ? AND run = 1"
            )
            store.execute(f"INSERT INTO {table} {copies}", [last])


async def stored(services):
    """Compares start-up and queries with 1,000 and with 100,000 stored runs."""
    server = services.serve()
    client = await server.connect()
    first = await client.submit(await client.compile(chain("true", 1)), title="the oldest")
    await client.finish(first)
    queries = {
        "status": ("run/status", {"runId": first}),
        "search, the newest 50": ("run/search", {"limit": 50}),
        "search by state": ("run/search", {"state": "failed"}),
        "search by repository": ("run/search", {"repository": "acme/none"}),
        "search by branch": ("run/search", {"branch": "none"}),
        "search by submitter": ("run/search", {"submitter": "nobody"}),
        "search by an id's end": ("run/search", {"id": first[-8:]}),
        "search by a common title": ("run/search", {"title": "fault", "limit": 50}),
        "search by the oldest title": ("run/search", {"title": "oldest"}),
    }
    times = {name: [] for name in ["start-up", *queries]}
    for total in (1000, 100_000):
        server.stop()
        duplicate_first_run(server.storage / "zeroshot.sqlite", total)
        server.start()
        times["start-up"].append(median(server.restart() for _ in range(15)))
        client = await server.connect()
        for name, (method, params) in queries.items():
            times[name].append(
                median([await measure_seconds(client.call(method, **params)) for _ in range(101)])
            )
    for name, (few, many) in times.items():
        yield (
            name,
            (
                f"{few * 1e3:.2f} ms at 1,000 runs, "
                f"{many * 1e3:.2f} ms at 100,000: {many / few:.1f} times"
            ),
        )


def compare_first_and_last_tenth(markers, items_per_tenth, unit, scale):
    """Formats the time per item in a run's first and last tenth, given eleven marker times."""
    first, *_, last = [
        (later - earlier) / items_per_tenth * scale
        for earlier, later in itertools.pairwise(markers)
    ]
    return (
        f"{first:.1f} {unit} in the first tenth, {last:.1f} in the last: {last / first:.2f} times"
    )


async def long_log(services):
    """Measures whether logging slows down as a log grows."""
    client = await services.serve().connect()
    run = await client.submit(
        await client.compile(chain(log_lines(100_000), 10) + [{"step": "last", "run": MARKER}])
    )
    await client.finish(run)
    # A step starts only after all of the previous step's lines are committed.
    starts = [at for at, _ in await client.markers(run)][::2]
    yield "a line of 1,000,000", compare_first_and_last_tenth(starts, 100_000, "µs", 1e6)


async def long_run(services):
    """Measures whether nodes slow down as a run grows."""
    client = await services.serve().connect()
    count = f"echo >> rounds; {MARKER}"
    steps = chain(count, 99) + [{"command": "done", "run": "test $(wc -l < rounds) = 9900"}]
    run_id = await client.submit(
        await client.compile([{"loop": "all", "rounds": 100, "steps": steps}])
    )
    markers = [at for at, _ in await client.markers(run_id)]
    await client.finish(run_id)
    assert len(markers) == 9900
    yield (
        "a node of 10,000",
        compare_first_and_last_tenth(markers[::990] + markers[-1:], 1000, "ms", 1e3),
    )
    yield (
        "`run/moment` at its end",
        f"{await measure_seconds(client.call('run/moment', runId=run_id)) * 1e3:.0f} ms",
    )


async def idle(services, runs=500, subscribers=10_000, idle_seconds=20):
    """Measures the server's CPU and memory with many sleeping runs and subscribers."""
    server = services.serve(
        f"--max-runs={runs}", f"--max-sockets={2 * subscribers}", "--max-request-rate=100000"
    )
    client = await server.connect()
    with tempfile.NamedTemporaryFile() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = await client.compile(chain(f"{MARKER}; exec flock --shared {lock.name} true", 1))
        run_ids = [await client.submit(process) for _ in range(runs)]
        for run_id in run_ids:
            subscriber = await server.connect()
            async for _, event in subscriber.events("run/logs", run_id):
                if event["record"]["message"].startswith("marker"):
                    break
            await subscriber.socket.close()
        before = server.cpu_seconds()
        await asyncio.sleep(idle_seconds)
        share = (server.cpu_seconds() - before) / idle_seconds
        yield f"{runs} sleeping runs", f"{share:.2%} of a core, {server.resident_mib():.0f} MiB"

        async def subscribe(run_id):
            subscriber = await server.connect()
            at = (await subscriber.call("run/status", runId=run_id))["atCursor"]
            await subscriber.call("run/logs", runId=run_id, fromCursor=at)
            return subscriber

        subscriber_clients = await gather_in_batches(
            50, map(subscribe, itertools.islice(itertools.cycle(run_ids), subscribers))
        )
        yield (
            f"and {subscribers:,} subscribers, each on its own socket",
            f"{server.resident_mib():.0f} MiB",
        )
        for subscriber in subscriber_clients:
            subscriber.socket.transport.abort()
    for run_id in run_ids:
        await client.finish(run_id)


async def measure_workload(servers, runs=300, lines=100_000):
    """Yields the figures of the `sqlite`, `postgres` and `cluster` scenarios.

    Runs are submitted to each server in turn, and followed through the next server.
    """
    clients = [await server.connect() for server in servers]
    client_pairs = itertools.cycle(zip(clients, clients[1:] + clients[:1]))

    async def follow(steps):
        submitter, follower = next(client_pairs)
        process = await submitter.compile(steps)
        start_time = time.time()
        run_id = await submitter.submit(process)
        markers = await follower.markers(run_id)
        await follower.finish(run_id)
        return run_id, start_time, markers

    samples = [await follow(chain(EDIT, 10)) for _ in range(6)]
    yield (
        "submit to first node",
        f"{median(markers[0][0] - start_time for _, start_time, markers in samples) * 1e3:.0f} ms",
    )
    gaps = [gap for *_, markers in samples for gap in gaps_between_nodes(markers)]
    yield "between nodes", f"{median(gaps) * 1e3:.0f} ms"
    paced = f"sleep 0.5; for _ in {{1..200}}; do {MARKER}; sleep 0.01; done"
    samples = [await follow(chain(paced, 1)) for _ in range(6)]
    delays = quantiles(
        [(received - written) * 1e3 for *_, markers in samples for written, received in markers],
        n=100,
    )
    yield "log latency", f"p50 {delays[49]:.1f} ms, p99 {delays[98]:.1f} ms"
    samples = [await follow(chain(log_lines(lines), 1)) for _ in range(3)]
    live_rates = [lines / (last[1] - first[0]) for *_, (first, last) in samples]
    yield "live log", f"{median(live_rates):,.0f} lines a second"
    replay_rates = [
        lines / await measure_seconds(clients[0].markers(run_id)) for run_id, *_ in samples
    ]
    yield "replay", f"{median(replay_rates):,.0f} lines a second"
    yield (
        "runs of one step",
        f"{runs / await measure_seconds(run_many(clients, runs)):.0f} a second",
    )


async def run_many(clients, runs, length=1):
    process = await clients[0].compile(chain(EDIT, length))
    for run_id in [
        await client.submit(process) for client in itertools.islice(itertools.cycle(clients), runs)
    ]:
        await clients[0].finish(run_id)


async def sqlite(services):
    async for figure in measure_workload([services.serve()]):
        yield figure


async def postgres(services):
    database = services.postgres()
    server = services.serve(f"--database={database.url}")
    async for figure in measure_workload([server]):
        yield figure
    client = await server.connect()
    paced = "for _ in {1..300}; do seq -f %0100.0f 1 >&2; sleep 0.01; done"

    def resource_totals():
        totals = ["txid_current()", "pg_current_wal_lsn() - '0/0'", "pg_database_size('postgres')"]
        return [
            database.cpu_seconds() * 1e3,
            *(database.query_number(f"SELECT {total}") for total in totals),
        ]

    for name, count, load in [
        ("a run of one step", 200, lambda: run_many([client], 200)),
        ("a run of eleven steps", 40, lambda: run_many([client], 40, length=11)),
        ("a log line that comes alone", 1500, lambda: run_steps(client, chain(paced, 5))),
        (
            "1,000 log lines that come at once",
            500,
            lambda: run_steps(client, chain(log_lines(500_000), 1)),
        ),
    ]:
        before = resource_totals()
        await load()
        cpu, commits, wal, size = [
            (later - earlier) / count for earlier, later in zip(before, resource_totals())
        ]
        yield (
            f"Postgres's cost of {name}",
            (
                f"{cpu:.2f} ms of CPU, {commits:.1f} commits, {wal / 1024:.1f} KiB of WAL, "
                f"{size / 1024:.1f} KiB stored"
            ),
        )


async def cluster(services):
    database = f"--database={services.postgres().url}"
    first = services.serve(database)
    others = [
        services.serve(database, f"--master-key={first.storage}/master.key") for _ in range(2)
    ]
    async for figure in measure_workload([first, *others]):
        yield figure


SCENARIOS = {
    each.__name__: each
    for each in [docker, keys, stored, long_log, long_run, idle, sqlite, postgres, cluster]
}


async def main(binary, *names):
    _, max_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
    for name in names or SCENARIOS:
        with Services(os.path.abspath(binary)) as services:
            async for figure, value in SCENARIOS[name](services):
                print(f"{name:9} {figure}: {value}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2 or not SCENARIOS.keys() >= {*sys.argv[2:]}:
        sys.exit(f"{__doc__}\nScenarios: {' '.join(SCENARIOS)}")
    asyncio.run(main(*sys.argv[1:]))
