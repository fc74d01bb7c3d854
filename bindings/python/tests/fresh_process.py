"""Runs a test's function in a new process, for settings that are read once, and for exit."""

import os
import subprocess
import sys


def run_fresh(function, *args, cwd=None, status=0, timeout=120, **env):
    """Calls a top-level function with arguments whose `repr` is code. Returns the ended process."""
    module = function.__module__
    process = subprocess.run(
        [sys.executable, "-c", f"import {module}; {module}.{function.__name__}(*{args!r})"],
        cwd=cwd,
        env=os.environ | env | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert process.returncode == status, process.stderr
    return process
