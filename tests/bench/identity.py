"""Benchmarks reports on spend, and calls with each kind of key.

    identity.py BINARY

It needs Linux, the `websockets` package and OpenSSL, and takes about ten seconds.
"""

import asyncio
import http.client
import json
import os
import random
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from statistics import median
from urllib.parse import parse_qsl, urlencode, urlsplit

from services import Services, measure_seconds

RUNS = 100_000
CALLS = 2000
DAY_SECONDS = 24 * 3600
ISSUER = Path(__file__).parent.parent / "servers/issuer.py"


async def spend(services):
    """In the worst case, which this is, no two runs share their day, user, repository and model."""
    server = services.serve()
    today = int(time.time()) // DAY_SECONDS
    pick = random.Random(0).randrange
    keys = set()
    while len(keys) < RUNS:
        user = pick(1000)
        names = f"team-{user % 50}", f"user-{user}", f"acme/app-{pick(2000)}", f"model-{pick(20)}"
        keys.add((today - pick(30), *names))
    with closing(sqlite3.connect(server.storage / "zeroshot.sqlite")) as database, database:
        database.executemany("INSERT INTO costs VALUES (?, ?, ?, ?, ?, 1e6, 2e9, 0)", keys)
    client = await server.connect()
    for by in ("team", "user", "repository", "model", "day"):
        times = [await measure_seconds(client.call("spend/report", by=by)) for _ in range(9)]
        yield f"spend by {by} over {RUNS:,} runs", f"{median(times) * 1e3:.0f} ms"


class Http:
    """One connection, which is kept open."""

    def __init__(self, url):
        self.connection = http.client.HTTPConnection(urlsplit(url).netloc)

    def send(self, path, body=None, **headers):
        self.connection.request("GET" if body is None else "POST", path, body, headers)
        response = self.connection.getresponse()
        return response.headers, response.read()

    def post(self, path, value, **headers):
        return json.loads(self.send(path, json.dumps(value), **headers)[1])

    def post_form(self, path, **fields):
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        return json.loads(self.send(path, urlencode(fields), **headers)[1])


async def device_key(server, target, provider):
    """Signs a person in, and returns the key of a command line that they approve."""
    provider.post("/test/state", {"person": {"sub": "1", "groups": ["dev"]}})
    begun = target.post("/ui/login", {})
    headers, _ = provider.send(f"/authorize?{urlsplit(begun['url']).query}")
    params = dict(parse_qsl(urlsplit(headers["Location"]).query), attempt=begun["attempt"])
    headers, body = target.send("/ui/login/finish", json.dumps(params))
    cookie = headers["Set-Cookie"].partition(";")[0]
    browser = await server.open(f"/ui/socket?token={json.loads(body)['token']}", {"Cookie": cookie})
    device = target.post_form("/oauth/device")
    await browser.call("device/decide", userCode=device["user_code"], approve=True)
    grant = "urn:ietf:params:oauth:grant-type:device_code"
    tokens = target.post_form("/oauth/token", grant_type=grant, device_code=device["device_code"])
    return tokens["access_token"]


def start_issuer(services):
    command = [sys.executable, "-B", ISSUER]
    process = services.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    services.callback(process.kill)
    return process.stdout.readline().strip()


async def calls(services):
    url = start_issuer(services)
    flags = f"--oidc-issuer={url}", "--oidc-client-id=zeroshot", "--max-request-rate=100000"
    server = services.serve(*flags, "--oidc-client-secret=client-secret", has_keys=True)
    admin, target, provider = await server.connect(), Http(server.origin), Http(url)
    rights = {"scopes": ["runs:read"]}
    await admin.call("group/set", name="dev", **rights)
    await admin.call("trust/set", name="ci", issuer=url, claims={"sub": ["subject"]}, **rights)
    _, token = provider.send("/test/token", json.dumps({"aud": server.origin}))
    keys = {
        "an API key": (await admin.call("key/create", name="ada", **rights))["key"],
        "a login": await device_key(server, target, provider),
        "a CI job's key": target.post("/auth/ci", {"idToken": token.decode()})["key"],
    }
    call = {"jsonrpc": "2.0", "id": 1, "method": "run/list"}
    times = {kind: [] for kind in keys}
    for _ in range(CALLS):
        for kind, key in keys.items():
            start = time.perf_counter()
            assert "result" in target.post("/rpc", call, Authorization=f"Bearer {key}")
            times[kind].append(time.perf_counter() - start)
    for kind, seconds in times.items():
        yield f"a call over HTTP with {kind}", f"{median(seconds) * 1e3:.3f} ms"


async def main(binary):
    for scenario in (spend, calls):
        with Services(os.path.abspath(binary)) as services:
            async for figure, value in scenario(services):
                print(f"{figure}: {value}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    asyncio.run(main(sys.argv[1]))
