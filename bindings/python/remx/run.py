"""`remx run`: runs a program as `python` would, in this process, which has imported remx."""

from __future__ import annotations

import importlib.util
import os
import runpy
import sys

from . import frontend
from .reports import Unusable


def run(is_module: bool, arguments: list[str]) -> None:
    if not arguments:
        raise Unusable("name a program: `remx run script.py` or `remx run -m module`")
    target = arguments[0]
    if not is_module and not os.path.exists(target):
        raise Unusable(f"there is no script {target}: check the path, or use -m for a module")
    # The first entry is the folder of the `remx` command, unless Python was told to add none.
    if not (getattr(sys.flags, "safe_path", False) or sys.flags.isolated):
        del sys.path[0]
    sys.path.insert(0, os.getcwd() if is_module else os.path.dirname(os.path.realpath(target)))
    sys.argv = arguments
    try:
        if is_module:
            _check_module(target)
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(target, run_name="__main__")
    except ModuleNotFoundError as error:
        # Not checked beforehand, since a program may add the frontend to its own path.
        if error.name == "mxnet":
            frontend.folder()
        raise


def _check_module(name: str) -> None:
    try:
        found = importlib.util.find_spec(name) is not None
    except ValueError:
        found = False
    except ImportError as error:
        if error.name and not f"{name}.".startswith(f"{error.name}."):
            raise
        found = False
    if not found:
        raise Unusable(f"there is no module {name}: install it, or run from the folder that has it")
