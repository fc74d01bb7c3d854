"""Runs a function on the original library, in a process of its own, and compares results.

The function must be defined at the top level of a module in this folder. It may take and return
anything that pickles; NDArrays in its result become NumPy arrays.
"""

import atexit
import os
import pickle
import select
import subprocess
import sys
from dataclasses import dataclass, field

import mxnet as mx
import numpy as np

PATIENCE_SECONDS = 120
CORRUPTION = ["bad_alloc", "bad_array_new_length"]

_process = None


@dataclass
class Broken:
    """The original's process gave no answer that can be trusted."""

    how: str


@dataclass
class Raised:
    """The outcome of a call that failed. Only the class is compared."""

    error_class: str
    message: str = field(compare=False)


def _plain(value):
    if isinstance(value, mx.nd.NDArray):
        return value.asnumpy()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return value


def outcome(function, *args, **kwargs):
    """The function's result in this process, or `Raised`."""
    try:
        return _plain(function(*args, **kwargs))
    except Exception as error:
        try:
            mx.nd.waitall()  # so that no deferred error leaks into the next test
        except Exception:
            pass
        return Raised(type(error).__name__, str(error))


def _start():
    env = {k: v for k, v in os.environ.items() if k != "MXNET_LIBRARY_PATH"}
    # Its default graph fusion computes some networks wrongly.
    env |= {"MXNET_SUBGRAPH_BACKEND": "NONE", "MXNET_SUBGRAPH_VERBOSE": "0"}
    process = subprocess.Popen(
        [sys.executable, "-c", "import oracle; oracle.serve()"],
        cwd=os.path.dirname(__file__),
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    atexit.register(process.kill)
    return process


def _ask(request):
    """The reply of the original's process, or `Broken`."""
    global _process
    if _process is None or _process.poll() is not None:
        _process = _start()
    pickle.dump(request, _process.stdin)
    _process.stdin.flush()
    if not select.select([_process.stdout], [], [], PATIENCE_SECONDS)[0]:
        return Broken("hung")
    try:
        reply = pickle.load(_process.stdout)
    except EOFError:
        return Broken(f"died with status {_process.wait()}")
    is_corrupt = isinstance(reply, Raised) and any(sign in reply.message for sign in CORRUPTION)
    return Broken(f"failed with {reply.message}") if is_corrupt else reply


def original(function, *args, **kwargs):
    """The function's `outcome` on the original library.

    The original's iterators sometimes fail or hang, by what earlier calls left on its heap and by
    the timing of its threads. That is no answer, so a new process is asked in its place.
    """
    for _ in range(3):
        reply = _ask((function, args, kwargs))
        if not isinstance(reply, Broken):
            return reply
        _process.kill()
        _process.wait()
    raise AssertionError(f"the original {reply.how}")


def serve():
    assert not hasattr(mx.base._LIB, "RemxGetInfo"), "the oracle must be the original"
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek(1):
        function, args, kwargs = pickle.load(sys.stdin.buffer)
        pickle.dump(outcome(function, *args, **kwargs), replies)
        replies.flush()


TOLERANCES = {"float16": 4e-3, "float32": 1e-5, "float64": 1e-10}


def assert_same(got, want, tolerance=None, where="result"):
    """Floats agree within `tolerance` of the largest value; all else is equal."""
    assert type(got) is type(want), f"{where}: got {got!r}, expected {want!r}"
    if isinstance(want, np.ndarray):
        assert (got.shape, got.dtype) == (want.shape, want.dtype), where
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(got, want, err_msg=where)
            return
        largest = float(np.abs(want[np.isfinite(want)]).max(initial=0))
        limit = largest * (TOLERANCES[want.dtype.name] if tolerance is None else tolerance)
        np.testing.assert_allclose(got, want, rtol=0, atol=limit, err_msg=where)
    elif isinstance(want, list):
        assert len(got) == len(want), where
        for index, (a, b) in enumerate(zip(got, want, strict=True)):
            assert_same(a, b, tolerance, f"{where}[{index}]")
    elif isinstance(want, dict):
        assert got.keys() == want.keys(), where
        for key in want:
            assert_same(got[key], want[key], tolerance, f"{where}[{key!r}]")
    else:
        assert got == want, where


def agree(function, *args, tolerance=None, **kwargs):
    """Both libraries succeed, with the same result, which is returned."""
    want = original(function, *args, **kwargs)
    assert not isinstance(want, Raised), f"the original failed: {want}"
    got = outcome(function, *args, **kwargs)
    assert_same(got, want, tolerance)
    return got


def both_refuse(function, *args, **kwargs):
    """Both libraries raise the same class of error. Returns remx's message."""
    want, got = original(function, *args, **kwargs), outcome(function, *args, **kwargs)
    assert isinstance(want, Raised), "the original accepted it"
    assert got == want
    assert "InternalError" not in got.message
    return got.message
