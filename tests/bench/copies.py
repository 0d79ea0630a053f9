"""Times how much an ignored directory of 2 GB and 50,000 files slows down a review.

copies.py BINARY process|docker
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile

ROUNDS = 8
CREATE_FILES = """
import os
for directory in range(500):
    os.makedirs(f"deps/{directory}")
    for file in range(100):
        open(f"deps/{directory}/{file}", "wb").write(os.urandom(40_000))
"""


def timestamps(log, prefix):
    return [line["timestamp"] for line in log if line["record"]["message"].startswith(prefix)]


def review_seconds(zeroshot, python, setup_code):
    """Runs a loop, and returns each round's time from the verifier's start to its verdict."""
    work = f"echo deps > .gitignore; test -e rounds || {python} -c '{setup_code}'; echo >> rounds"
    check = f"test $(wc -l < rounds) = {ROUNDS}"
    steps = [{"step": "write", "run": work}, {"command": "review", "run": check}]
    graph = {"steps": [{"loop": "all", "rounds": ROUNDS, "steps": steps}]}
    for name, content in [("graph", graph), ("input", {"task": ""})]:
        with open(f"{name}.json", "w") as file:
            json.dump(content, file)
    submit = "run --target local --title bench --no-source --graph graph.json --input input.json -d"
    run = zeroshot(submit)[-1]["runId"]
    log = zeroshot(f"logs {run} --target local")
    assert log[-1]["record"]["message"] == "The run succeeded.", log[-5:]
    starts = timestamps(log, "review started")
    ends = timestamps(log, "review finished")
    return [(end - start) / 1000 for start, end in zip(starts, ends)]


def main():
    binary = os.path.abspath(sys.argv[1])
    runner = sys.argv[2]
    with tempfile.TemporaryDirectory() as home:
        os.chdir(home)
        environment = {"HOME": home, "PATH": os.environ["PATH"]}

        def zeroshot(line):
            result = subprocess.run(
                [binary, *line.split()], env=environment, capture_output=True, check=True
            )
            return [json.loads(line) for line in result.stdout.splitlines()]

        serve = [binary, "target", "serve", "--runner", runner, "--listen", "127.0.0.1:0"]
        with subprocess.Popen(
            serve, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as server:
            try:
                server.stdout.readline()
                python = sys.executable if runner == "process" else "python3"
                for name, setup_code in [("without", ""), ("with", CREATE_FILES)]:
                    first, *later = review_seconds(zeroshot, python, setup_code)
                    print(
                        f"{name} the directory: first round {first:.2f} s, later rounds "
                        f"{statistics.median(later):.2f} s (the slowest {max(later):.2f} s)"
                    )
            finally:
                server.terminate()


main()
