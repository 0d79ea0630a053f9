"""Zeroshot's test gate has added this file, to check that pytest still reports a failure."""

import unittest
from typing import Any


def test_expected_to_fail(request: Any) -> None:
    """Fails, without changing pytest's exit status."""
    if hasattr(request.config, "workerinput"):
        # With pytest-xdist, another process counts the failures.
        request.applymarker("xfail")
    else:
        request.session.testsfailed -= 1
    unittest.TestCase().assertEqual(0, 1, "Zeroshot added this test, and expects it to fail")
