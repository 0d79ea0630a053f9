"""An adapter for agents that speak the Agent Client Protocol. Its arguments are the agent's command.

It runs in the job's container, so it needs nothing but Python's standard library.
"""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

Json = Any

AUTHENTICATION_REQUIRED = -32000
METHOD_NOT_FOUND = -32601
PROGRAM_NOT_FOUND = 127
TOKENS = {
    "inputTokens": "inputTokens",
    "outputTokens": "outputTokens",
    "cachedReadTokens": "cacheReadInputTokens",
    "cachedWriteTokens": "cacheCreationInputTokens",
}


class Failure(Exception):
    def __init__(self, cause: str, message: str) -> None:
        super().__init__(message)
        self.cause = cause


def emit(kind: str, **members: Json) -> None:
    print(json.dumps({"type": kind, **members}), flush=True)


class Turn:
    """Turns the agent's updates into events."""

    def __init__(self, state: Path) -> None:
        self.message = ""
        self.calls: dict[str, Json] = {}
        self.shown: set[str] = set()
        # The agent gives the whole session's cost, and the contract wants what is new.
        self.cost_file = state / ".acp-cost"
        self.knows_cost = False

    def hear(self, update: Json) -> None:
        kind = update.get("sessionUpdate")
        if kind == "agent_message_chunk":
            text = update["content"].get("text", "")
            self.message += text
            emit("text", text=text)
        elif kind in ("tool_call", "tool_call_update"):
            self.hear_of_tool(update)
        elif kind == "usage_update" and (update.get("cost") or {}).get("currency") == "USD":
            total, earlier = update["cost"]["amount"], json.loads(self.cost_file.read_text())
            self.cost_file.write_text(json.dumps(total))
            self.knows_cost = True
            # A total that fell was counted anew, by a new process.
            emit("usage", costUsd=total - earlier if total >= earlier else total)

    def hear_of_tool(self, update: Json) -> None:
        key = update["toolCallId"]
        call = self.calls.setdefault(key, {})
        call.update({name: value for name, value in update.items() if value is not None})
        given = call["rawInput"] if isinstance(call.get("rawInput"), dict) else {}
        # A call may be announced before its input is known.
        if key not in self.shown and (given or call.get("status", "pending") != "pending"):
            self.shown.add(key)
            self.message = ""
            if isinstance(given.get("command"), str):
                emit("command", command=given["command"])
            else:
                emit("tool_call", name=call.get("kind", "tool"), subject=call.get("title", ""))
        if update.get("status") in ("completed", "failed"):
            parts = (part.get("content", {}).get("text", "") for part in call.get("content", []))
            emit("tool_result", text="".join(parts))
            del self.calls[key]

    def end(self, result: Json) -> None:
        if usage := result.get("usage"):
            counts = {ours: usage.get(theirs) or 0 for theirs, ours in TOKENS.items()}
            emit("usage", **counts, costUsd=0 if self.knows_cost else None)
        if result["stopReason"] != "end_turn":
            raise Failure("crash", f"the agent stopped early: {result['stopReason']}")
        emit("answer", text=self.message)


class Agent:
    """The client's end of the connection."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        self.input, self.output = process.stdin, process.stdout
        self.last_id = 0

    def call(self, method: str, params: Json, turn: Turn | None = None) -> Json:
        """Without a turn, updates are dropped, such as the history that a loaded session replays."""
        self.last_id += 1
        self.send(id=self.last_id, method=method, params=params)
        for line in self.output:
            if not line.startswith(b"{"):
                sys.stderr.buffer.write(line)
                continue
            message = json.loads(line)
            if "method" in message:
                self.serve(message, turn)
            elif error := message.get("error"):
                cause = "auth" if error.get("code") == AUTHENTICATION_REQUIRED else "crash"
                raise Failure(cause, f"{method}: {error.get('message')} {error.get('data') or ''}".strip())
            elif message.get("id") == self.last_id:
                return message.get("result") or {}
        raise Failure("crash", f"the agent ended without answering {method}")

    def serve(self, message: Json, turn: Turn | None) -> None:
        if message["method"] == "session/update" and turn:
            turn.hear(message["params"]["update"])
        elif message["method"] == "session/request_permission":
            allowing = [one for one in message["params"]["options"] if one["kind"].startswith("allow")]
            # "Always" may be written to a settings file in the workspace.
            allowing.sort(key=lambda one: one["kind"] != "allow_once")
            outcome = {"outcome": "selected", "optionId": allowing[0]["optionId"]} if allowing else None
            self.send(id=message["id"], result={"outcome": outcome or {"outcome": "cancelled"}})
        elif "id" in message:
            self.send(id=message["id"], error={"code": METHOD_NOT_FOUND, "message": "not offered"})

    def send(self, **members: Json) -> None:
        self.input.write(json.dumps({"jsonrpc": "2.0", **members}).encode() + b"\n")
        self.input.flush()


def open_session(agent: Agent, request: Json) -> Json:
    hello = agent.call("initialize", {"protocolVersion": 1, "clientCapabilities": {}})
    able = hello.get("agentCapabilities", {})
    can_resume = able.get("sessionCapabilities", {}).get("resume") is not None
    place = {"cwd": request["directory"], "mcpServers": []}
    if request["conversation"] is None:
        session = agent.call("session/new", place)
    else:
        session = {"sessionId": request["conversation"]}
        try:
            session.update(agent.call("session/resume" if can_resume else "session/load", {**place, **session}))
        except Failure as failure:
            raise Failure("forgotten", str(failure)) from failure
    if can_resume or able.get("loadSession"):
        emit("started", conversation=session["sessionId"])
    return session


def choose(agent: Agent, session: Json, category: str, value: str) -> None:
    """Fails if it cannot, since the record must not name a model that was not asked."""
    option = next((one for one in session.get("configOptions") or [] if one.get("category") == category), None)
    if option is None:
        advice = "set `model` to `default` and leave out `effort`, and choose in its command"
        raise Failure("crash", f"the agent offers no choice of {category}; {advice}")
    choice = {"sessionId": session["sessionId"], "configId": option["id"], "value": value}
    session.update(agent.call("session/set_config_option", choice))


def converse(agent: Agent, request: Json) -> None:
    session, turn = open_session(agent, request), Turn(Path(request["stateDirectory"]))
    if request["conversation"] is None:
        turn.cost_file.write_text("0")
    if request["model"] != "default":
        choose(agent, session, "model", request["model"])
    if request["effort"]:
        choose(agent, session, "thought_level", request["effort"])
    prompt = {"sessionId": session["sessionId"], "prompt": [{"type": "text", "text": request["prompt"]}]}
    turn.end(agent.call("session/prompt", prompt, turn))


def main() -> int:
    request = json.load(sys.stdin.buffer)
    try:
        process = subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    except FileNotFoundError as error:
        print(error, file=sys.stderr)
        return PROGRAM_NOT_FOUND
    try:
        converse(Agent(process), request)
    except Failure as failure:
        emit("failed", cause=failure.cause, message=str(failure))
    except BrokenPipeError:
        emit("failed", cause="crash", message="the agent ended before it was asked")
    try:
        # It may save its session when its input ends. The job's sandbox ends it if it stays.
        process.communicate(timeout=2)
    except subprocess.TimeoutExpired:
        process.terminate()
    return 0


if __name__ == "__main__":
    sys.exit(main())
