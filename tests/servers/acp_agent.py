#!/usr/bin/env python3
"""Replays the agent's side of a recorded Agent Client Protocol session.

    acp_agent.py TRANSCRIPT [--null]

Each request from the client must have the same method as the recorded request, except that
`session/load` counts as `session/new`. The agent asks for permission before each tool call. It
replaces the recorded answer with `{"response": 7}`, which is the form that a node's answer must
have. With `--null`, the response is null.
"""

import json
import sys


def send(message):
    print(json.dumps(message), flush=True)


with open(sys.argv[1]) as transcript:
    recorded = [json.loads(line) for line in transcript]
for message in recorded:
    if "method" in message and "id" in message:
        request = json.loads(sys.stdin.readline())
        assert request["method"].replace("session/load", "session/new") == message["method"], (
            request
        )
        # Only this is reported, because a line of stderr can land between any two events in a log.
        if request["method"] == "session/load":
            print("asked: session/load", file=sys.stderr)
        continue
    update = message.get("params", {}).get("update", {})
    if update.get("sessionUpdate") == "tool_call":
        options = [
            {"kind": kind, "optionId": kind}
            for kind in ("reject_once", "allow_always", "allow_once")
        ]
        send({"id": "may", "method": "session/request_permission", "params": {"options": options}})
        assert json.loads(sys.stdin.readline())["result"]["outcome"]["optionId"] == "allow_once"
    if update.get("sessionUpdate") == "agent_message_chunk" and update["content"][
        "text"
    ].startswith("{"):
        update["content"]["text"] = json.dumps({"response": None if "--null" in sys.argv else 7})
    send(message)
