"""An adapter for agents that speak the Agent Client Protocol (ACP).

The script's arguments are the agent's command. It runs in the job's container, so it uses only
Python's standard library.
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
TOKEN_FIELDS = {
    "inputTokens": "inputTokens",
    "outputTokens": "outputTokens",
    "cachedReadTokens": "cacheReadInputTokens",
    "cachedWriteTokens": "cacheCreationInputTokens",
}


class Failure(Exception):
    def __init__(self, cause: str, message: str) -> None:
        super().__init__(message)
        self.cause = cause


def emit(kind: str, **fields: Json) -> None:
    print(json.dumps({"type": kind, **fields}), flush=True)


class Turn:
    """Turns the agent's updates into events."""

    def __init__(self, state: Path) -> None:
        self.message = ""
        self.calls: dict[str, Json] = {}
        self.emitted_calls: set[str] = set()
        # The agent reports the session's total cost, but the adapter contract wants increments.
        self.cost_file = state / ".acp-cost"
        self.knows_cost = False

    def on_update(self, update: Json) -> None:
        kind = update.get("sessionUpdate")
        if kind == "agent_message_chunk":
            text = update["content"].get("text", "")
            self.message += text
            emit("text", text=text)
        elif kind in ("tool_call", "tool_call_update"):
            self.on_tool_update(update)
        elif kind == "usage_update" and (update.get("cost") or {}).get("currency") == "USD":
            total = update["cost"]["amount"]
            earlier = json.loads(self.cost_file.read_text())
            self.cost_file.write_text(json.dumps(total))
            self.knows_cost = True
            # A lower total means that a new process has started counting from zero.
            emit("usage", costUsd=total - earlier if total >= earlier else total)

    def on_tool_update(self, update: Json) -> None:
        key = update["toolCallId"]
        call = self.calls.setdefault(key, {})
        call.update({name: value for name, value in update.items() if value is not None})
        arguments = call["rawInput"] if isinstance(call.get("rawInput"), dict) else {}
        # A call may be announced before its input is known.
        is_ready = arguments or call.get("status", "pending") != "pending"
        if is_ready and key not in self.emitted_calls:
            self.emitted_calls.add(key)
            self.message = ""
            if isinstance(arguments.get("command"), str):
                emit("command", command=arguments["command"])
            else:
                emit("tool_call", name=call.get("kind", "tool"), subject=call.get("title", ""))
        if update.get("status") in ("completed", "failed"):
            parts = (part.get("content", {}).get("text", "") for part in call.get("content", []))
            emit("tool_result", text="".join(parts))
            del self.calls[key]

    def end(self, result: Json) -> None:
        if usage := result.get("usage"):
            counts = {ours: usage.get(theirs) or 0 for theirs, ours in TOKEN_FIELDS.items()}
            emit("usage", **counts, costUsd=0 if self.knows_cost else None)
        if result["stopReason"] != "end_turn":
            raise Failure("crash", f"the agent stopped early: {result['stopReason']}")
        emit("answer", text=self.message)


class Agent:
    """A JSON-RPC connection to the agent's process."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        self.input = process.stdin
        self.output = process.stdout
        self.last_id = 0

    def call(self, method: str, params: Json, turn: Turn | None = None) -> Json:
        """Calls a method and returns its result.

        Updates that arrive meanwhile go to `turn`. Without one they are dropped, as is needed for
        the history that a loaded session replays.
        """
        self.last_id += 1
        self.send(id=self.last_id, method=method, params=params)
        for line in self.output:
            if not line.startswith(b"{"):
                sys.stderr.buffer.write(line)
                continue
            message = json.loads(line)
            if "method" in message:
                self.handle(message, turn)
            elif error := message.get("error"):
                cause = "auth" if error.get("code") == AUTHENTICATION_REQUIRED else "crash"
                detail = f"{error.get('message')} {error.get('data') or ''}"
                raise Failure(cause, f"{method}: {detail}".strip())
            elif message.get("id") == self.last_id:
                return message.get("result") or {}
        raise Failure("crash", f"the agent ended without answering {method}")

    def handle(self, message: Json, turn: Turn | None) -> None:
        if message["method"] == "session/update" and turn:
            turn.on_update(message["params"]["update"])
        elif message["method"] == "session/request_permission":
            options = message["params"]["options"]
            allow = [option for option in options if option["kind"].startswith("allow")]
            # Prefer "once", because "always" may be saved to a settings file in the workspace.
            allow.sort(key=lambda option: option["kind"] != "allow_once")
            outcome = {"outcome": "cancelled"}
            if allow:
                outcome = {"outcome": "selected", "optionId": allow[0]["optionId"]}
            self.send(id=message["id"], result={"outcome": outcome})
        elif "id" in message:
            self.send(id=message["id"], error={"code": METHOD_NOT_FOUND, "message": "not offered"})

    def send(self, **fields: Json) -> None:
        self.input.write(json.dumps({"jsonrpc": "2.0", **fields}).encode() + b"\n")
        self.input.flush()


def open_session(agent: Agent, request: Json) -> Json:
    initialized = agent.call("initialize", {"protocolVersion": 1, "clientCapabilities": {}})
    capabilities = initialized.get("agentCapabilities", {})
    can_resume = capabilities.get("sessionCapabilities", {}).get("resume") is not None
    location = {"cwd": request["directory"], "mcpServers": []}
    if request["conversation"] is None:
        session = agent.call("session/new", location)
    else:
        session = {"sessionId": request["conversation"]}
        method = "session/resume" if can_resume else "session/load"
        try:
            session.update(agent.call(method, {**location, **session}))
        except Failure as failure:
            raise Failure("forgotten", str(failure)) from failure
    if can_resume or capabilities.get("loadSession"):
        emit("started", conversation=session["sessionId"])
    return session


def set_option(agent: Agent, session: Json, category: str, value: str) -> None:
    """Sets a session option, or fails, because a run must not record a model that was not used."""
    options = session.get("configOptions") or []
    option = next((option for option in options if option.get("category") == category), None)
    if option is None:
        advice = "set `model` to `default` and leave out `effort`, and choose in its command"
        raise Failure("crash", f"the agent offers no choice of {category}; {advice}")
    choice = {"sessionId": session["sessionId"], "configId": option["id"], "value": value}
    session.update(agent.call("session/set_config_option", choice))


def run_turn(agent: Agent, request: Json) -> None:
    session = open_session(agent, request)
    turn = Turn(Path(request["stateDirectory"]))
    if request["conversation"] is None:
        turn.cost_file.write_text("0")
    if request["model"] != "default":
        set_option(agent, session, "model", request["model"])
    if request["effort"]:
        set_option(agent, session, "thought_level", request["effort"])
    prompt = [{"type": "text", "text": request["prompt"]}]
    params = {"sessionId": session["sessionId"], "prompt": prompt}
    turn.end(agent.call("session/prompt", params, turn))


def main() -> int:
    request = json.load(sys.stdin.buffer)
    try:
        process = subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    except FileNotFoundError as error:
        print(error, file=sys.stderr)
        return PROGRAM_NOT_FOUND
    try:
        run_turn(Agent(process), request)
    except Failure as failure:
        emit("failed", cause=failure.cause, message=str(failure))
    except BrokenPipeError:
        emit("failed", cause="crash", message="the agent exited before it read the request")
    try:
        # The agent may save its session when its stdin closes. If it outlives this script, the
        # job's sandbox kills it.
        process.communicate(timeout=2)
    except subprocess.TimeoutExpired:
        process.terminate()
    return 0


if __name__ == "__main__":
    sys.exit(main())
