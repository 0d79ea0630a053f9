#!/usr/bin/env python3
"""A fake Claude Code, which plays a turn that a test has scripted.

`turns.json`, next to this program, lists the turns. The program plays the first turn whose `when`
texts are all in the prompt and whose `if` command succeeds.
"""

import json
import subprocess
import sys
import uuid
from pathlib import Path


def emit(kind, **fields):
    print(json.dumps({"type": kind, **fields}), flush=True)


def bash(command):
    return subprocess.run(["bash", "-c", command], check=False, capture_output=True, text=True)


def matches(turn, prompt):
    has_texts = all(text in prompt for text in turn.get("when", []))
    return has_texts and bash(turn.get("if", "true")).returncode == 0


def use_tool(name, arguments, get_result):
    emit("assistant", message={"content": [{"type": "tool_use", "name": name, "input": arguments}]})
    emit("user", message={"content": [{"type": "tool_result", "content": get_result()}]})


def perform(action):
    """Performs one action from a turn's `do` list. A `silent` command is not reported."""
    match action:
        case {"say": text}:
            emit("stream_event", event={"type": "content_block_delta", "delta": {"text": text}})
            emit("stream_event", event={"type": "content_block_stop"})
        case {"bash": command}:
            use_tool("Bash", {"command": command}, lambda: bash(f"({command}) 2>&1").stdout)
        case {"write": name, "text": text}:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)
            use_tool("Write", {"file_path": name}, lambda: "The file has been written.")
        case {"silent": command}:
            bash(command)
        case {"emit": line}:
            print(json.dumps(line), flush=True)
        case {"crash": error_message}:
            sys.exit(error_message)


def play(turn):
    emit("system", subtype="init", session_id=str(uuid.uuid4()))
    for action in turn.get("do", []):
        perform(action)
    tokens = turn.get("tokens", 1000)
    remarks = {name: turn.get(name) for name in ["waives", "summary", "question"]}
    emit(
        "result",
        is_error=False,
        structured_output={"response": turn.get("answer"), **remarks},
        total_cost_usd=turn.get("cost"),
        modelUsage={"model": {"inputTokens": tokens * 9 // 10, "outputTokens": tokens // 10}},
    )


prompt = sys.stdin.read()
turns = json.loads(Path(sys.argv[0]).with_name("turns.json").read_text())
play(next(turn for turn in turns if matches(turn, prompt)))
