"""Lets these tests start the binary and the fake servers with `tests/browser/processes.py`."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "browser"))
