#!/usr/bin/env python3
"""Measures what the model proxy and the egress proxy add. It needs Docker.

proxy.py BINARY

One client, `proxy_client.py`, calls a server on loopback: first directly, and then from an agent's
container, with and without a budget.
"""

import asyncio
import json
import sys
from pathlib import Path

from services import Services

CLIENT = Path(__file__).resolve().with_name("proxy_client.py")
DOWNLOAD_MIB = 1024
START = {"type": "message_start", "message": {"model": "m", "usage": {"input_tokens": 10}}}
DELTA = {"type": "content_block_delta", "delta": {"text": "some words"}}
END = {"type": "message_delta", "usage": {"output_tokens": 10}}


def chunk(event):
    data = f"data: {json.dumps(event)}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(data), data)


async def answer(reader, writer):
    """Plays a provider for a POST, and a package registry for a GET."""
    head = (await reader.readuntil(b"\r\n\r\n")).lower()
    if head.startswith(b"get"):
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n" % (DOWNLOAD_MIB << 20))
        mebibyte = bytes(1 << 20)
        for _ in range(DOWNLOAD_MIB):
            writer.write(mebibyte)
            await writer.drain()
        return
    body = await reader.readexactly(int(head.split(b"content-length: ")[1].split()[0]))
    writer.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n" + chunk(START))
    for _ in range(50 if b'"slow"' in body[:30] else 0):
        await asyncio.sleep(0.1)
        writer.write(chunk(DELTA))
        await writer.drain()
    writer.write(chunk(END) + b"0\r\n\r\n")


async def serve_connection(reader, writer):
    try:
        while True:
            await answer(reader, writer)
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def directly(variables):
    client = await asyncio.create_subprocess_exec(
        sys.executable,
        CLIENT,
        env={"PATH": "/usr/bin:/bin", **variables},
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )
    lines = (await client.communicate())[1].decode().splitlines()
    assert client.returncode == 0, lines
    return {name: float(value) for _, name, value in map(str.split, lines)}


async def in_container(services, address, variables, **submission):
    adapters = services.temporary_directory() / "adapters.json"
    adapters.write_text(json.dumps({"bench": {"script": str(CLIENT)}}))
    server = services.serve(f"--adapters={adapters}", f"--allow-host={address}", runner="docker")
    client = await server.connect()
    values = {name: value for name, value in variables.items() if name.startswith("GATEWAY")}
    await client.call("connection/set", scope="org", key="gateway", values=values)
    steps = [{"step": "work", "prompt": "Measure."}]
    process = await client.compile(steps, agent="adapter:bench", provider="gateway", model="m")
    environment = {"variables": {"DOWNLOAD_URL": variables["DOWNLOAD_URL"]}}
    run = await client.submit(process, environment=environment, **submission)
    figures = {}
    async for _, event in client.events("run/logs", run):
        words = event["record"]["message"].split()
        if words[0] == "marker":
            is_memory = words[1].startswith("streams")
            figures[words[1]] = server.resident_mib() if is_memory else float(words[2])
    await client.finish(run)
    figures["500_streams_MiB"] = figures.pop("streams_open") - figures.pop("streams_opening")
    return figures


async def main(binary):
    upstream = await asyncio.start_server(serve_connection, "127.0.0.1", 0, backlog=1024)
    address = f"127.0.0.1:{upstream.sockets[0].getsockname()[1]}"
    variables = {
        "GATEWAY_API_KEY": "dummy-key-for-the-benchmark",
        "GATEWAY_BASE_URL": f"http://{address}",
        "DOWNLOAD_URL": f"http://{address}/file",
    }
    with Services(binary) as services:
        direct = await directly(variables)
        proxied = await in_container(services, address, variables)
        limited = await in_container(services, address, variables, budget={"tokens": 10**9})
    print(f"{'':32}{'direct':>10}{'proxied':>10}{'budget':>10}")
    for name, value in proxied.items():
        print(f"{name:32}{direct.get(name, 0):10.2f}{value:10.2f}{limited[name]:10.2f}")


asyncio.run(main(str(Path(sys.argv[1]).resolve())))
