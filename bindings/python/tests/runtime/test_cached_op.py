"""CachedOp, directly and behind hybridized Gluon blocks."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from mxnet import sym
from networks import array_for, small_block
from oracle import agree, assert_same, both_refuse, original

FLAGS = [{}, {"static_alloc": True}, {"static_alloc": True, "static_shape": True}]
SHAPES = [(2, 3, 8, 8), (1, 3, 5, 9), (2, 3, 8, 8), (4, 3, 3, 3)]


def changing_shapes(flags):
    net = small_block()
    net.hybridize(**flags)
    return [net(array_for("x", shape, seed)) for seed, shape in enumerate(SHAPES)]


@pytest.mark.parametrize("flags", FLAGS, ids=str)
def test_results_outlive_later_calls_with_other_shapes(flags):
    agree(changing_shapes, flags)


def sum_and_product(flags=()):
    a, b = sym.var("a"), sym.var("b")
    return mx.nd.CachedOp(sym.Group([a + b, a * b]), flags)


def changing_types():
    op = sum_and_product()
    inputs = [mx.nd.arange(4, dtype=dtype) for dtype in ["float32", "int64", "float16", "uint8"]]
    return [op(x, x) for x in inputs]


def test_one_op_serves_many_types():
    agree(changing_types)


def test_given_outputs_may_be_the_inputs():
    a, b = mx.nd.array([2, 3]), mx.nd.array([5, 7])
    sum_and_product()(a, b, out=[a, b])
    assert (a.asnumpy().tolist(), b.asnumpy().tolist()) == ([7, 10], [10, 21])


def test_outputs_share_no_memory():
    x, ones = sym.var("x"), mx.nd.ones(4)
    same, constant = x * 1, sym.ones(4)
    op = mx.nd.CachedOp(sym.Group([x, same, same, same.reshape((2, 2)), x.reshape(-1), constant]))
    for _ in range(2):
        for output in op(ones):
            assert (output.asnumpy() == 1).all()
            output[:] = 9
    assert (ones.asnumpy() == 1).all()


MISUSES = {
    "unknown flag": lambda: sum_and_product([("colour", 1)]),
    "static shape alone": lambda: sum_and_product([("static_shape", True)]),
    "too few inputs": lambda: sum_and_product()(mx.nd.ones(2)),
    "shapes differ": lambda: sum_and_product()(mx.nd.ones(2), mx.nd.ones(3)),
    "contexts differ": lambda: sum_and_product()(mx.nd.ones(2), mx.nd.ones(2, mx.cpu(1))),
    "too few outputs": lambda: sum_and_product()(mx.nd.ones(2), mx.nd.ones(2), out=mx.nd.ones(2)),
}


def misuse(name):
    return MISUSES[name]()


@pytest.mark.parametrize("name", MISUSES)
def test_misuse_is_refused(name):
    both_refuse(misuse, name)


def hooked(monitor_all):
    net, seen = small_block(), []
    net.hybridize()
    net.register_op_hook(lambda name, op, _: seen.append((name, op)), monitor_all)
    return net(array_for("x", SHAPES[0])), seen


@pytest.mark.parametrize("monitor_all", [False, True])
def test_operator_hook(monitor_all):
    agree(hooked, monitor_all)


def export(prefix):
    net = small_block()
    net.hybridize()
    output = net(array_for("x", SHAPES[0]))
    net.export(prefix)
    return output, Path(f"{prefix}-symbol.json").read_text()


def imported(prefix):
    net = mx.gluon.SymbolBlock.imports(f"{prefix}-symbol.json", "data", f"{prefix}-0000.params")
    return net(array_for("x", SHAPES[0]))


def test_each_library_imports_what_the_other_exports(tmp_path):
    ours, theirs = str(tmp_path / "ours"), str(tmp_path / "theirs")
    want, text = original(export, theirs)
    assert export(ours)[1] == text
    for prefix in ours, theirs:
        assert_same(agree(imported, prefix), want)


@pytest.mark.parametrize("flags", FLAGS, ids=str)
def test_threads_share_one_block(flags):
    net = small_block()
    inputs = [array_for("x", shape, seed) for seed, shape in enumerate(SHAPES)]
    wanted = [net(x).asnumpy() for x in inputs]
    net.hybridize(**flags)
    net(inputs[0])  # the frontend's first call is not thread-safe

    def serve(seed):
        for index in np.random.default_rng(seed).integers(len(inputs), size=100):
            assert_same(net(inputs[index]).asnumpy(), wanted[index])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(serve, range(4)))
