#!/usr/bin/env python3
"""Measures what the test gate adds to a suite's own time. It needs pytest.

gate.py BINARY

Each figure is the time of the gate's node in a local run, whose worker changes no test.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 3
PYTEST = "python3 -m pytest -q -p no:cacheprovider"
COPY_REPORT = 'cp "$HOME/report.xml" "$ZEROSHOT_TEST_REPORT"'
TEST = "def test_{number}():\n    assert sum(range({size})) >= 0\n"


class Project:
    def __init__(self, home, tests, size):
        self.work = home / "work"
        self.work.mkdir()
        path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
        self.environment = {"HOME": str(home), "PATH": path}
        text = "".join(TEST.format(number=number, size=size) for number in range(tests))
        (self.work / "test_all.py").write_text(text)
        self.shell(
            "echo __pycache__ > .gitignore; git init -q; git add .; "
            "git -c user.name=t -c user.email=t@example.com commit -qm first"
        )

    def output(self, *command, stdin=None):
        options = {"cwd": self.work, "env": self.environment, "text": True}
        return subprocess.check_output(command, input=stdin, **options)

    def shell(self, script):
        started = time.perf_counter()
        self.output("sh", "-ec", script)
        return time.perf_counter() - started

    def gate(self, binary, command):
        steps = [{"step": "work", "run": "date >> notes"}, {"tests": "unit", "run": command}]
        graph = self.work.with_name("graph.json")
        graph.write_text(json.dumps({"steps": steps}))
        run = json.loads(self.output(binary, "run", f"--graph={graph}", "--detach", "Work."))
        self.output(binary, "watch", run["runId"])
        request = json.dumps({"runId": run["runId"]})
        moment = json.loads(self.output(binary, "api", "run/moment", stdin=request))
        visit = moment["executions"][-1]
        assert visit["standing"] == "accepted", visit
        return (visit["endedAt"] - visit["beganAt"]) / 1000


def median(measure):
    return statistics.median(measure() for _ in range(ROUNDS))


def compare(binary, tests, size):
    with tempfile.TemporaryDirectory() as home:
        project = Project(Path(home), tests, size)
        own = median(lambda: project.shell(f"rm -rf __pycache__; {PYTEST}"))
        gate = median(lambda: project.gate(binary, PYTEST))
        print(f"{tests} tests: {own:.2f} s alone, {gate:.2f} s in the gate, {gate / own:.2f} times")


def read_large_report(binary):
    with tempfile.TemporaryDirectory() as home:
        case = '<testcase classname="app.tests.Suite{}" name="test_case_{}" time="0.001"/>\n'
        cases = "".join(case.format(number // 100, number) for number in range(100_000))
        Path(home, "report.xml").write_text(f"<testsuite>{cases}</testsuite>")
        project = Project(Path(home), 0, 0)
        seconds = median(lambda: project.gate(binary, COPY_REPORT))
        print(f"A report of 100,000 tests: {seconds:.2f} s for the whole gate")


def main():
    binary = os.path.abspath(sys.argv[1])
    compare(binary, 10, 1)
    compare(binary, 200, 500_000)
    read_large_report(binary)


if __name__ == "__main__":
    main()
