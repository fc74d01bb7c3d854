"""What the GPU tests share."""

import ctypes
import os
from pathlib import Path

import mxnet as mx
import pytest
from oracle import Raised, assert_same, outcome
from run import USE_LIBRARIES, with_libraries_of

DRIVER = ctypes.CDLL("libcuda.so.1")
IS_SIMULATED = hasattr(DRIVER, "standInLaunches")
# `run.py` puts its folder first.
STAND_IN = os.environ["LD_LIBRARY_PATH"].partition(os.pathsep)[0] if IS_SIMULATED else None

on_hardware = pytest.mark.skipif(IS_SIMULATED, reason="it is too large for the stand-in")
on_the_stand_in = pytest.mark.skipif(not IS_SIMULATED, reason="it needs the stand-in")
on_two_gpus = pytest.mark.skipif(mx.context.num_gpus() < 2, reason="it needs two GPUs")


def counter(name):
    """One of the stand-in's totals, once all that was pushed has been queued."""
    mx.nd.waitall()
    return ctypes.CFUNCTYPE(ctypes.c_uint64)((f"standIn{name}", DRIVER))()


def launches_of(work):
    before = counter("Launches")
    work()
    return counter("Launches") - before


def with_libraries():
    """The settings under which a new process uses cuBLAS and cuDNN, or the stand-in's."""
    return with_libraries_of(STAND_IN) if IS_SIMULATED else dict(USE_LIBRARIES)


def on(context, function, *args):
    with context:
        return outcome(function, *args)


def like_the_cpu(function, *args, tolerance=None):
    """The function gives one result whether the current context is the CPU or a GPU."""
    want = on(mx.cpu(), function, *args)
    assert not isinstance(want, Raised), want
    assert_same(on(mx.gpu(), function, *args), want, tolerance)


def names_in(events, category):
    return {event["name"] for event in events if event.get("cat") == category}


def staged_in(events):
    return names_in(events, "Staged through the host")


def listed_as_staged():
    """From the block of docs/gpu.md, so that the manual cannot go stale."""
    manual = (Path(__file__).resolve().parents[4] / "docs/gpu.md").read_text()
    return set(manual.partition("<!-- staged -->")[2].split("```")[1].split()[1:])
