"""Writes the results of a `unittest` run as JSON lines, for Zeroshot's test gate."""

from __future__ import annotations

import json
import os
import sys
import traceback
from typing import Any, TextIO
from unittest.case import TestCase
from unittest.result import TestResult

REPORTS = os.path.join(os.path.dirname(__file__), "..", "..", "reports", "unittest")
# Set during a run, so that the runs which its tests start are not recorded.
RUNNING = "ZEROSHOT_UNITTEST_RUNNING"
OUTCOMES = {
    "addSuccess": "passed",
    "addSkip": "skipped",
    "addExpectedFailure": "skipped",
    "addFailure": "failed",
    "addError": "failed",
    "addUnexpectedSuccess": "failed",
}


def assertions() -> dict[str, object]:
    prefixes = ("assert", "fail", "_callTestMethod")
    return {name: value for name, value in vars(TestCase).items() if name.startswith(prefixes)}


class Recorder:
    def __init__(self) -> None:
        self.result: TestResult | None = None
        self.file: TextIO | None = None
        self.original_assertions = assertions()

    def write(self, kind: str, **fields: object) -> None:
        print(json.dumps({kind: fields}), file=self.file, flush=True)

    def on_call(self, method: str, result: TestResult, arguments: tuple[Any, ...]) -> None:
        if method == "startTestRun" and not {RUNNING, "PYTEST_CURRENT_TEST"} & {*os.environ}:
            os.environ[RUNNING] = "1"
            self.result = result
            self.file = open(os.path.join(REPORTS, os.urandom(8).hex()), "w")  # noqa: SIM115
        elif result is not self.result:
            return
        elif method == "stopTestRun":
            has_held = self.original_assertions.items() <= assertions().items()
            self.write("runner_check", subject="the assertions of unittest", has_held=has_held)
            self.write("end")
            os.environ.pop(RUNNING, None)
            self.result = None
        elif method in OUTCOMES:
            self.add(arguments[0], OUTCOMES[method], arguments[-1])
        elif method == "addSubTest" and arguments[-1]:
            self.add(arguments[0], "failed", arguments[-1])

    def add(self, test: Any, outcome: str, error: object) -> None:
        # A skipped subtest stands for its test.
        test = getattr(test, "test_case", test)
        output = "".join(traceback.format_exception(*error)) if isinstance(error, tuple) else ""
        name, file, kind = describe(test)
        result = {"outcome": outcome, "kind": kind, "file": file, "output": output}
        self.write("test", id=name, result=result)


def describe(test: Any) -> tuple[str, str | None, str]:
    """Returns a test's id, file and kind."""
    name = test.id()
    if hasattr(test, "_dt_test"):
        return name, test._dt_test.filename, "embedded"
    if type(test).__name__ == "_FailedTest":
        file = test._testMethodName.replace(".", "/") + ".py"
        return file, file, "load_error"
    module = type(test).__module__
    path = getattr(sys.modules.get(module), "__file__", None)
    if not path or module.startswith("unittest."):
        return name, None, "test"
    path = os.path.realpath(path)
    return "::".join([path, *name.replace(f"{module}.", "", 1).split(".", 1)]), path, "test"


def observe(method: str, recorder: Recorder) -> None:
    original = getattr(TestResult, method)

    def observed(result: TestResult, *arguments: Any, **keywords: Any) -> Any:
        recorder.on_call(method, result, (*arguments, *keywords.values()))
        return original(result, *arguments, **keywords)

    setattr(TestResult, method, observed)


RECORDER = Recorder()
for observed_method in ["startTestRun", "stopTestRun", "addSubTest", *OUTCOMES]:
    observe(observed_method, RECORDER)
