"""Times `zeroshot graph check` on large graphs.

checker.py BINARY
"""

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
    return {
        "kind": "record",
        "fields": {key: {"type": kind, "required": True} for key, kind in fields.items()},
    }


STATE = record(note=TEXT, items={"kind": "array", "items": TEXT})


def step(name):
    """Returns a step that reads the state's `note` and writes a new one."""
    return {
        "kind": "step",
        "name": name,
        "worker": "relay@1",
        "instructions": "Work.",
        "attempts": 1,
        "input": record(note=TEXT),
        "output": record(note=TEXT),
        "inputBindings": [{"target": ["note"], "value": {"source": "state", "path": ["note"]}}],
        "writeBindings": [
            {"target": ["note"], "value": {"node": name, "channel": "out", "path": ["note"]}}
        ],
    }


def review(name):
    signals = {"verdict": ["accepted", "rejected"]}
    changes = {"kind": "verifier", "worker": "review@1", "signals": signals, "diagnostic": NULL}
    return step(name) | changes | {"writeBindings": []}


def group(kind, name, **fields):
    return {"kind": kind, "name": name, "state": STATE, "promotedStatePaths": [], **fields}


def has_error(name):
    return {"kind": "in", "value": {"name": name, "source": "error"}, "labels": ERRORS}


def is_rejected(name):
    return {
        "kind": "in",
        "value": {"name": name, "source": "signal", "field": "verdict"},
        "labels": ["rejected"],
    }


def fail_if(name, guards, otherwise):
    """Returns a choice that fails the run if a guard holds, and runs `otherwise` if none does."""
    branches = [
        {"when": when, "node": {"kind": "fail", "name": f"{name}_{index}", "reason": "stopped"}}
        for index, when in enumerate(guards)
    ]
    return group("choice", name, branches=branches, otherwise=otherwise)


def any_of(guards):
    return {"kind": "any", "guards": list(guards)}


def graphs():
    """Yields the title and the top-level nodes of each graph to time."""
    done = {"kind": "succeed", "name": "done", "output": NULL, "bindings": []}
    reviewers = [f"review{number}" for number in range(50)]
    yield (
        "50 reviewers with error checks",
        [
            group(
                "par", "panel", branches=[review(name) for name in reviewers], join={"kind": "all"}
            ),
            fail_if(
                "vote",
                [any_of(map(has_error, reviewers)), any_of(map(is_rejected, reviewers))],
                done,
            ),
        ],
    )
    stages = [f"stage{number}" for number in range(200)]
    gates = [
        fail_if(f"{name}_gate", [has_error(name), is_rejected(name)], step(f"{name}_on"))
        for name in stages
    ]
    yield (
        "200 gated stages",
        [node for pair in zip(map(review, stages), gates) for node in pair] + [done],
    )
    overflows = {
        "kind": "in",
        "value": {"name": "each", "source": "group", "field": "overflow"},
        "labels": ["overflow"],
    }
    votes = [
        guard | {"kind": "k_of_map", "count": count}
        for guard, count in [(has_error("item"), 1), (is_rejected("item"), 512)]
    ]
    yield (
        "a guarded map of 1,024 items",
        [
            group(
                "map",
                "each",
                body=review("item"),
                over={"source": "state", "path": ["items"]},
                maxItems=1024,
            ),
            fail_if("vote", [overflows, *votes], done),
        ],
    )
    yield "a chain of 4,000 steps", [step(f"step{number}") for number in range(4000)] + [done]
    left, right = ([f"{side}{number}" for number in range(40)] for side in "lr")
    pairs = (
        {"kind": "all", "guards": [has_error(one), has_error(other)]}
        for one, other in zip(left, right)
    )
    yield (
        "a guard that is hard to analyse",
        [*map(step, left + right), fail_if("hard", [any_of(pairs)], done)],
    )


def main():
    for title, nodes in graphs():
        graph = {
            "profile": "openengine.graph.full/v1",
            "policy": {"policy": "policy@1", "default": "deny"},
            "initialInput": STATE,
            "root": group("seq", "root", children=nodes),
        }
        with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
            json.dump(graph, file)
            file.flush()
            times = []
            for _ in range(11):
                start = time.perf_counter()
                result = subprocess.run(
                    [sys.argv[1], "graph", "check", file.name], capture_output=True, check=False
                )
                times.append(time.perf_counter() - start)
        answer = json.loads(result.stdout)
        verdict = "admitted" if answer["valid"] else answer["diagnostics"][0]["code"]
        print(f"{title:32} {statistics.median(times) * 1000:5.0f} ms  {verdict}")


if __name__ == "__main__":
    main()
