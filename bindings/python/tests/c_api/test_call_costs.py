"""A call on a handle costs only its own work. Cost is counted in bytes allocated, never timed."""

import ctypes
import subprocess
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from fresh_process import run_fresh
from mxnet import sym
from mxnet.base import _LIB, check_call
from oracle import agree


def chain(length):
    x = sym.var("x")
    for _ in range(length):
        x = sym.tanh(x)
    return x


def look_at_one_output(size):
    group = chain(size).get_internals()
    return lambda: (len(group), group[1].name, group.name, group.attr("key"), group.list_attr())


def copy_a_handle(size):
    group, copy = chain(size).get_internals(), ctypes.c_void_p()
    return lambda: check_call(_LIB.MXShallowCopySymbol(group.handle, ctypes.byref(copy)))


def add_a_loop_to_a_graph(size):
    outer = chain(size)
    with mx.AttrScope(__subgraph_name__="body"):
        body = outer * 2
    return lambda: sym.contrib._cut_subgraph(body)


def push_one_key(size):
    store, value = mx.kv.create(), mx.nd.ones(1)
    store.init(list(range(size)), [value] * size)
    return lambda: (store.pushpull(0, value), value.wait_to_read())


def print_costs(name):
    requested = ctypes.CDLL(None).bytes_requested
    requested.restype = ctypes.c_size_t
    # The first round pays for whatever is made once.
    for size in (10, 10, 3000):
        work = globals()[name](size)
        mx.nd.waitall()
        before = requested()
        work()
        print(requested() - before)


@pytest.fixture(scope="module")
def counting_malloc(tmp_path_factory):
    library = tmp_path_factory.mktemp("malloc") / "counting_malloc.so"
    source = Path(__file__).with_name("counting_malloc.c")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
    return str(library)


@pytest.mark.parametrize(
    "prepare", [look_at_one_output, copy_a_handle, add_a_loop_to_a_graph, push_one_key]
)
def test_cost_does_not_grow_with_what_the_handle_holds(prepare, counting_malloc):
    process = run_fresh(print_costs, prepare.__name__, LD_PRELOAD=counting_malloc)
    _, small, large = map(int, process.stdout.split())
    assert 0 < small and large < small + 3000


def replace_variables_by_name(count):
    total = sym.concat(*(sym.var(f"x{i}") for i in range(count)), dim=0)
    changed = total(**{f"x{i}": sym.var(f"y{i}") for i in reversed(range(0, count, 2))})
    return changed.list_arguments()


def test_many_variables_are_replaced_by_name():
    assert agree(replace_variables_by_name, 500)[:3] == ["y0", "x1", "y2"]


@pytest.mark.parametrize("shift", [0, 1, 299])
def test_many_weights_may_be_written_over_each_other(shift):
    count = 300
    weights, gradient = [mx.nd.full(2, i) for i in range(count)], mx.nd.ones(2)
    targets = weights[shift:] + weights[:shift]
    arrays = [array for weight in weights for array in (weight, gradient)]
    mx.nd.multi_sgd_update(
        *arrays, lrs=[0.5] * count, wds=[0] * count, num_weights=count, out=targets
    )
    np.testing.assert_array_equal(mx.nd.stack(*targets).asnumpy()[:, 0], np.arange(count) - 0.5)
