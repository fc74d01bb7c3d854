"""What the GPU tests share."""

import ctypes
from pathlib import Path

import mxnet as mx
import pytest
from oracle import Raised, assert_same, outcome

DRIVER = ctypes.CDLL("libcuda.so.1")
IS_SIMULATED = hasattr(DRIVER, "standInLaunches")

on_hardware = pytest.mark.skipif(IS_SIMULATED, reason="it is too large for the stand-in")
on_the_stand_in = pytest.mark.skipif(not IS_SIMULATED, reason="it needs the stand-in")
on_two_gpus = pytest.mark.skipif(mx.context.num_gpus() < 2, reason="it needs two GPUs")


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
