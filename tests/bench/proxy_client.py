#!/usr/bin/env python3
"""The client of `proxy.py`. It runs on the host, and as an adapter in a container.

It prints a line `marker NAME VALUE` for each figure.
"""

import http.client
import json
import os
import subprocess
import sys
import time
from urllib.parse import urlsplit

CALLS = 2000
STREAMS = 500
URL = urlsplit(os.environ["GATEWAY_BASE_URL"])
HEADERS = {"x-api-key": os.environ["GATEWAY_API_KEY"]}


def report(name, value):
    print("marker", name, value, file=sys.stderr, flush=True)


def call(connection, model, kibibytes):
    """Sends a conversation of 2 KiB messages, and returns the response once it has a first byte."""
    message = {"role": "user", "content": [{"type": "text", "text": "some words\n" * 170}]}
    body = json.dumps({"model": model, "messages": [message] * (kibibytes // 2)}).encode()
    start_time = time.perf_counter()
    connection.request("POST", "/v1/messages", body, HEADERS)
    response = connection.getresponse()
    assert response.status == 200 and response.read(1), response.read()
    return response, time.perf_counter() - start_time


def first_bytes(kibibytes):
    connection = http.client.HTTPConnection(URL.netloc)
    times = []
    for _ in range(CALLS):
        response, seconds = call(connection, "quick", kibibytes)
        response.read()
        times.append(seconds * 1000)
        time.sleep(0.005)
    times.sort()
    report(f"first_byte_{kibibytes}KiB_p50_ms", times[CALLS // 2])
    report(f"first_byte_{kibibytes}KiB_p99_ms", times[CALLS * 99 // 100])


def downloads():
    for name, flags in (("plain", []), ("tunnel", ["--proxytunnel"])):
        command = ["curl", "-fsS", "-o", "/dev/null", "-w", "%{speed_download}", "--noproxy", ""]
        command += [*flags, os.environ["DOWNLOAD_URL"]]
        speeds = sorted(float(subprocess.check_output(command)) for _ in range(3))
        report(f"download_{name}_MB_per_s", speeds[1] / 1e6)


def streams():
    report("streams_opening", 0)
    time.sleep(1)
    opened = [call(http.client.HTTPConnection(URL.netloc), "slow", 20) for _ in range(STREAMS)]
    time.sleep(3)
    report("streams_open", len(opened))
    time.sleep(1)


streams()
first_bytes(20)
first_bytes(400)
downloads()
print(json.dumps({"type": "answer", "text": '{"response": null}'}))
