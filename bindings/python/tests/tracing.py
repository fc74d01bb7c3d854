"""Records what the profiler sees while a block runs."""

import contextlib
import json
import tempfile
from pathlib import Path

import mxnet as mx


@contextlib.contextmanager
def profiled(**config):
    """Gives a list, which holds the events after the block."""
    events, usual = [], {"continuous_dump": False, "profile_api": False, "profile_memory": False}
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        mx.nd.waitall()
        mx.profiler.set_config(filename=str(trace), **usual | config)
        mx.profiler.set_state("run")
        try:
            yield events
            mx.nd.waitall()
        finally:
            mx.profiler.set_state("stop")
            mx.profiler.dump()
        events += json.loads(trace.read_text())["traceEvents"]


def operators_run_by(work):
    """The names of the operators and fused instructions that `work()` runs, in order."""
    with profiled(profile_symbolic=True, profile_imperative=True) as events:
        work()
    starts = [one for one in events if one.get("cat") == "operator" and one["ph"] == "B"]
    return [one["name"] for one in sorted(starts, key=lambda one: one["ts"])]
