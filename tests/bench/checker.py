"""Times `zeroshot graph check` on large graphs. Usage: checker.py BINARY"""

import json
import statistics
import subprocess
import sys
import tempfile
import time

ERRORS = ["crash", "malformed", "refusal", "timeout"]
NULL = {"kind": "null"}
TEXT = {"kind": "string"}


def record(**fields):
    return {"kind": "record", "fields": {k: {"type": v, "required": True} for k, v in fields.items()}}


STATE = record(note=TEXT, items={"kind": "array", "items": TEXT})


def step(name):
    """It reads the note, and writes the next one."""
    return {
        "kind": "step", "name": name, "worker": "relay@1", "instructions": "Work.", "attempts": 1,
        "input": record(note=TEXT), "output": record(note=TEXT),
        "inputBindings": [{"target": ["note"], "value": {"source": "state", "path": ["note"]}}],
        "writeBindings": [{"target": ["note"], "value": {"node": name, "channel": "out", "path": ["note"]}}],
    }


def review(name):
    signals = {"verdict": ["accepted", "rejected"]}
    changes = {"kind": "verifier", "worker": "review@1", "signals": signals, "diagnostic": NULL}
    return step(name) | changes | {"writeBindings": []}


def group(kind, name, **members):
    return {"kind": kind, "name": name, "state": STATE, "promotedStatePaths": [], **members}


def errs(name):
    return {"kind": "in", "value": {"name": name, "source": "error"}, "labels": ERRORS}


def rejects(name):
    return {"kind": "in", "value": {"name": name, "source": "signal", "field": "verdict"}, "labels": ["rejected"]}


def unless(name, guards, otherwise):
    arms = [
        {"when": when, "node": {"kind": "fail", "name": f"{name}_{index}", "reason": "stopped"}}
        for index, when in enumerate(guards)
    ]
    return group("choice", name, branches=arms, otherwise=otherwise)


def any_of(guards):
    return {"kind": "any", "guards": list(guards)}


def graphs():
    done = {"kind": "succeed", "name": "done", "output": NULL, "bindings": []}
    panel = [f"review{n}" for n in range(50)]
    yield "50 reviewers with error checks", [
        group("par", "panel", branches=[review(name) for name in panel], join={"kind": "all"}),
        unless("vote", [any_of(map(errs, panel)), any_of(map(rejects, panel))], done),
    ]
    stages = [f"stage{n}" for n in range(200)]
    gates = [unless(f"{name}_gate", [errs(name), rejects(name)], step(f"{name}_on")) for name in stages]
    yield "200 gated stages", [node for pair in zip(map(review, stages), gates) for node in pair] + [done]
    overflows = {"kind": "in", "value": {"name": "each", "source": "group", "field": "overflow"}, "labels": ["overflow"]}
    votes = [guard | {"kind": "k_of_map", "count": k} for guard, k in [(errs("item"), 1), (rejects("item"), 512)]]
    yield "a guarded map of 1,024 items", [
        group("map", "each", body=review("item"), over={"source": "state", "path": ["items"]}, maxItems=1024),
        unless("vote", [overflows, *votes], done),
    ]
    yield "a chain of 4,000 steps", [step(f"step{n}") for n in range(4000)] + [done]
    left, right = ([f"{side}{n}" for n in range(40)] for side in "lr")
    pairs = ({"kind": "all", "guards": [errs(one), errs(other)]} for one, other in zip(left, right))
    yield "a guard made to be hard", [*map(step, left + right), unless("hard", [any_of(pairs)], done)]


def main():
    for title, nodes in graphs():
        graph = {
            "profile": "openengine.graph.full/v1", "policy": {"policy": "policy@1", "default": "deny"},
            "initialInput": STATE, "root": group("seq", "root", children=nodes),
        }
        with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
            json.dump(graph, file)
            file.flush()
            times = []
            for _ in range(11):
                start = time.perf_counter()
                ended = subprocess.run([sys.argv[1], "graph", "check", file.name], capture_output=True, check=False)
                times.append(time.perf_counter() - start)
        answer = json.loads(ended.stdout)
        verdict = "admitted" if answer["valid"] else answer["diagnostics"][0]["code"]
        print(f"{title:32} {statistics.median(times) * 1000:5.0f} ms  {verdict}")


if __name__ == "__main__":
    main()
