"""`remx run`: runs a program as `python` would, in this process, which has imported remx."""

from __future__ import annotations

import importlib.util
import os
import runpy
import sys
import zipfile
from types import ModuleType
from typing import Any

from . import frontend, old_code
from .reports import Unusable
from .shims.compiling import compile_file


def check(is_module: bool, arguments: list[str], command: str = "remx run") -> None:
    if not arguments:
        raise Unusable(f"name a program: `{command} script.py` or `{command} -m module`")
    if not is_module and not os.path.exists(arguments[0]):
        raise Unusable(f"there is no script {arguments[0]}: check the path, or use -m for a module")


def run(is_module: bool, arguments: list[str]) -> None:
    check(is_module, arguments)
    target = arguments[0]
    # The first entry is the folder of the `remx` command, unless Python was told to add none.
    if not (getattr(sys.flags, "safe_path", False) or sys.flags.isolated):
        del sys.path[0]
    sys.path.insert(0, os.getcwd() if is_module else os.path.dirname(os.path.realpath(target)))
    old_code.set_program_folder(target if os.path.isdir(target) and not is_module else sys.path[0])
    sys.argv = arguments
    try:
        if is_module:
            _check_module(target)
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            run_script(target, "__main__")
    except ModuleNotFoundError as error:
        # Not checked beforehand, since a program may add the frontend to its own path.
        if error.name == "mxnet":
            frontend.folder()
        raise


def run_script(path: str, name: str) -> dict[str, Any]:
    """Like `runpy.run_path`, with the shims."""
    is_packed = os.path.isfile(path) and (path.endswith(".pyc") or zipfile.is_zipfile(path))
    if is_packed or os.path.isdir(path):
        return runpy.run_path(path, run_name=name)
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = os.path.abspath(path)
    exec(compile_file(module.__file__), vars(module))
    return vars(module)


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
