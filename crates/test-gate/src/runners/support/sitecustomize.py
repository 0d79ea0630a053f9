"""Loads the gate's reporter as soon as a program imports `unittest`, and not before."""

import os
import sys
from importlib import import_module, machinery, util

HERE = os.path.dirname(__file__)


class ImportWatcher:
    """Finds no module. It only notices when `unittest` has defined its classes."""

    @classmethod
    def find_spec(cls, name: str, *_: object) -> None:
        if name == "unittest.main" and "PYTEST_CURRENT_TEST" not in os.environ:
            import_module("zeroshot_unittest")


def load_hidden_module() -> None:
    """Runs the `sitecustomize` that Python would have found without this one."""
    spec = machinery.PathFinder.find_spec(__name__, [path for path in sys.path if path != HERE])
    if spec and spec.loader:
        spec.loader.exec_module(util.module_from_spec(spec))


sys.meta_path.insert(0, ImportWatcher)
load_hidden_module()
