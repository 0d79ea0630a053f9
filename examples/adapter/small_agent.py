#!/usr/bin/env python3
"""A complete agent for the adapter contract, with one shell tool and a Chat Completions gateway."""
import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
import uuid
from pathlib import Path

BASH_SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": BASH_SCHEMA}}]
CAUSE_BY_STATUS = {401: "auth", 403: "auth", 429: "rate_limit"}

def emit(kind: str, **fields: object) -> None:
    print(json.dumps({"type": kind, **fields}), flush=True)

def main() -> None:
    request = json.load(sys.stdin)
    conversation = request["conversation"] or str(uuid.uuid4())
    history = Path(request["stateDirectory"], conversation)
    if request["conversation"] and not history.exists():
        return emit("failed", cause="forgotten", message="there is no such conversation")
    emit("started", conversation=conversation)
    messages = json.loads(history.read_text()) if history.exists() else []
    messages.append({"role": "user", "content": request["prompt"]})
    url = os.environ["GATEWAY_BASE_URL"].rstrip("/").removesuffix("/v1") + "/v1/chat/completions"
    headers = {"Authorization": f"Bearer {os.environ['GATEWAY_API_KEY']}", "Content-Type": "application/json"}
    while True:
        body = json.dumps({"model": request["model"], "messages": messages, "tools": TOOLS}).encode()
        reply = json.load(urllib.request.urlopen(urllib.request.Request(url, body, headers)))
        emit("usage", inputTokens=reply["usage"]["prompt_tokens"], outputTokens=reply["usage"]["completion_tokens"])
        messages.append(message := reply["choices"][0]["message"])
        emit("text", text=message["content"] or "")
        for call in message.get("tool_calls") or []:
            command = json.loads(call["function"]["arguments"])["command"]
            emit("command", command=command)
            output = subprocess.getoutput(command)
            emit("tool_result", text=output)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
        history.write_text(json.dumps(messages))
        if not message.get("tool_calls"):
            return emit("answer", text=message["content"] or "")

try:
    main()
except urllib.error.HTTPError as error:
    emit("failed", cause=CAUSE_BY_STATUS.get(error.code, "unavailable" if error.code >= 500 else "crash"), message=str(error))
except urllib.error.URLError as error:
    emit("failed", cause="unavailable", message=str(error))
