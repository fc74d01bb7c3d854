"""REMX_CHECK and REMX_ENGINE_SEED, which help to find faults."""

import ctypes
import random
from concurrent.futures import ThreadPoolExecutor

import mxnet as mx
import numpy as np
import pytest
from fresh_process import run_fresh
from mxnet.base import _LIB, check_call
from soak import soak


def write_outside_an_array():
    for offset in (-1, 4 * 5):
        x, address = mx.nd.ones(5), ctypes.c_void_p()
        assert mx.nd.relu(x).sum() == 5
        check_call(_LIB.MXNDArrayGetData(x.handle, ctypes.byref(address)))
        ctypes.memset(address.value + offset, 0, 1)
        with pytest.raises(mx.MXNetError, match="relu.*written outside"):
            mx.nd.relu(x)


def test_a_write_outside_an_array_fails_the_operator():
    run_fresh(write_outside_an_array, REMX_CHECK="1")


def fail_in_the_call_itself():
    dense, index = mx.nd.ones((3, 2)), mx.nd.array([7])
    for data in (dense, dense.tostype("csr")):
        with pytest.raises(mx.MXNetError, match="^MXNetError: Error in operator take: index 7 "):
            mx.nd.take(data, index, mode="raise")


def test_an_error_comes_from_its_own_call_and_names_the_operator_once():
    run_fresh(fail_in_the_call_itself, REMX_CHECK="1")


def make_a_nan():
    graph = mx.nd.CachedOp(mx.sym.exp(mx.sym.log(mx.sym.var("x") - 2, name="culprit")))
    assert graph(mx.nd.full(4000, 3))[0] == 1
    with pytest.raises(mx.MXNetError, match="culprit.*NaN or an infinity"):
        graph(mx.nd.ones(4000))
    assert np.isnan(graph(mx.nd.array([np.nan])).asscalar())


def test_the_first_operator_that_makes_a_nan_is_named():
    run_fresh(make_a_nan, REMX_CHECK="nan")


def run_program(seed, arrays, shared):
    """Reads, writes, views and copies, in NumPy or in MXNet."""
    pick = random.Random(seed).choice
    for _ in range(150):
        a, b, out = (pick(arrays)[pick([slice(0, 2), slice(2, 4)])] for _ in range(3))
        steps = [lambda a, b: a, lambda a, b: (a + b) % 1000, lambda a, b: (a * shared) % 1000]
        out[:] = pick(steps)(a, b)
    return arrays


def run_programs_on_threads():
    shared = mx.nd.full(1, 3)

    def check(seed):
        start = [np.full((4, [3, 40_000][seed % 2]), i + 1, "float32") for i in range(3)]
        got = run_program(seed, [mx.nd.array(values) for values in start], shared)
        np.testing.assert_equal([x.asnumpy() for x in got], run_program(seed, start, 3))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(check, range(8)))


@pytest.mark.parametrize("seed", "12")
def test_random_programs_match_serial_execution_in_any_order(seed):
    run_fresh(run_programs_on_threads, REMX_ENGINE_SEED=seed, REMX_NUM_THREADS="4")


def test_a_short_soak():
    """It is too short for memory to settle."""
    run_fresh(soak, 0, 1.0, REMX_ENGINE_SEED="3")
