"""The shortcuts that only large or repeated calls take give the same results as the plain way."""

import os
import random

import mxnet as mx
import numpy as np
import pytest
from networks import array_for
from operator_check import check, values
from oracle import assert_same
from tracing import profiled


def compiled_and_plain(build, shapes):
    """`build(F, **inputs)` gives a list of outputs."""
    arrays = {name: array_for(name, shape) for name, shape in shapes.items()}
    graph = mx.sym.Group(build(mx.sym, **{name: mx.sym.var(name) for name in shapes}))
    got = mx.nd.CachedOp(graph)(*(arrays[name] for name in graph.list_inputs()))
    got = got if isinstance(got, list) else [got]
    return [[output.asnumpy() for output in outputs] for outputs in (got, build(mx.nd, **arrays))]


def steps_run_by(work):
    with profiled(profile_imperative=False) as events:
        work()
    return [event["name"] for event in events if event["ph"] in "BX"]


@pytest.mark.parametrize("batch", [7, 8])
def test_a_large_batch_in_slices(batch):
    def build(F, x, first_weight, second_weight, gamma, beta, mean, var, offsets):
        conv = {"kernel": (3, 3), "pad": (1, 1), "num_filter": 16, "no_bias": True}
        kept = F.relu(F.Convolution(x, first_weight, **conv))
        y = F.BatchNorm(F.Convolution(kept, second_weight, **conv), gamma, beta, mean, var)
        y = F.concat(F.tanh(F.broadcast_add(y + kept, offsets) * 0.5), kept)
        return [kept, F.Pooling(y, kernel=(2, 2), stride=(2, 2)), F.softmax(y, axis=0)]

    shapes = {"x": (batch, 3, 130, 140), "offsets": (1, 16, 130, 1)}
    shapes |= {"first_weight": (16, 3, 3, 3), "second_weight": (16, 16, 3, 3)}
    shapes |= dict.fromkeys(["gamma", "beta", "mean", "var"], (16,))
    steps = steps_run_by(lambda: assert_same(*compiled_and_plain(build, shapes), 1e-4))
    assert sum("Convolution" in step for step in steps) >= 2 * batch


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize(
    "size, stride, dilate, pad",
    [(3, 1, 1, 1), (3, 2, 1, 1), (5, 3, 2, 0), (3, 1, 2, 4), (2, 5, 1, 1)],
)
def test_convolutions_in_bands_of_rows(batch, size, stride, dilate, pad):
    window = {"kernel": size, "stride": stride, "dilate": dilate, "pad": pad}
    window = {name: (value, value) for name, value in window.items()}
    height, width = ((side + 2 * pad - dilate * (size - 1) - 1) // stride + 1 for side in (93, 87))

    def build(F, x, stem_weight, bias, depth_weight, last_weight, skip):
        x = F.relu(F.Convolution(x, stem_weight, bias, (3, 3), pad=(1, 1), num_filter=40))
        x = F.Convolution(x, depth_weight, bias, num_filter=40, num_group=40, **window)
        x = F.Convolution(F.tanh(x), last_weight, kernel=(1, 1), num_filter=9, no_bias=True)
        return [x + skip]

    shapes = {"x": (batch, 3, 93, 87), "skip": (batch, 9, height, width), "bias": (40,)}
    shapes |= {"stem_weight": (40, 3, 3, 3), "depth_weight": (40, 1, size, size)}
    shapes |= {"last_weight": (9, 40, 1, 1)}
    steps = steps_run_by(lambda: assert_same(*compiled_and_plain(build, shapes)))
    is_banded = any(step.count("Convolution") > 1 for step in steps)
    # A map with fewer bands than there are threads is left whole.
    assert is_banded or len(os.sched_getaffinity(0)) > height // 3


@pytest.mark.parametrize("seed", range(40))
def test_random_elementwise_chains(seed):
    def build(F, **inputs):
        pick = random.Random(seed).choice
        maps = [F.relu, F.tanh, F.sigmoid, F.abs, lambda x: F.clip(x, -0.2, 0.3)]
        maps += [lambda x: x * 1.5, lambda x: 0.25 - x, lambda x: F.maximum(x, 0.1)]
        zips = [F.broadcast_add, F.broadcast_sub, F.broadcast_mul, F.broadcast_minimum]
        made = [inputs["a"]]
        for _ in range(pick([2, 5, 20])):
            pair = [made[-1], pick([*made, *inputs.values()])][:: pick([1, -1])]
            made.append(pick(maps)(made[-1]) if pick([True, False]) else pick(zips)(*pair))
        return [made[-1], pick(made)]

    shapes = {"a": (3, 37, 23), "b": (3, 37, 23), "c": (37, 1), "d": (3, 1, 23)}
    assert_same(*compiled_and_plain(build, shapes))


@pytest.mark.parametrize(
    "rows, width, depth", [(5, 1030, 1100), (161, 2050, 530), (250, 130, 2100)]
)
def test_products_with_weights_too_large_to_pack_whole(rows, width, depth):
    x, weight, bias = values(rows, depth), values(width, depth), values(width)
    got = mx.nd.FullyConnected(*map(mx.nd.array, (x, weight, bias)), num_hidden=width)
    assert_same(got.asnumpy(), (x.astype("float64") @ weight.T + bias).astype("float32"))


@pytest.mark.parametrize("kernel, channels", [((3, 2), 390), ((1, 1), 3100), ((1, 7), 500)])
def test_convolutions_with_such_weights(kernel, channels):
    inputs = [values(1, channels, 13, 19), values(410, channels, *kernel), values(410)]
    check("Convolution", inputs, kernel=kernel, num_filter=410, tolerance=1e-4)


@pytest.mark.parametrize("shape", [(1, 1), (15, 17), (16, 32), (130, 67), (3, 33, 49)])
def test_transposes_in_tiles(shape):
    host = values(*shape)
    assert_same(mx.nd.array(host).T.asnumpy(), host.T, 0)


def test_a_repeated_call_is_not_mistaken_for_a_like_one():
    for _ in range(2):
        for host in (values(2, 3), values(3, 2), values(2, 3, dtype="float64"), values(6, 1)):
            x = mx.nd.array(host, dtype=host.dtype)
            for axis in (0, 1):
                assert_same(x.max(axis).asnumpy(), host.max(axis), 0)
            for scalar in (1.00000001, 1.00000002):
                assert_same((x * scalar).asnumpy(), host * scalar, 0)
            assert (x.as_in_context(mx.cpu(1)) * 2).context == mx.cpu(1)
            assert (x.tostype("csr") * 2).stype == "csr"
            with pytest.raises(mx.MXNetError):
                mx.nd.relu(x, out=mx.nd.empty((5, 5)))
        with mx.np_shape(True):
            assert mx.nd.zeros((0, 2)).sum().shape == (1,)
        with mx.autograd.train_mode():
            assert mx.nd.Dropout(mx.nd.ones(100)).min() == 0
        assert np.all(mx.nd.Dropout(mx.nd.ones(100)).asnumpy() == 1)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
@pytest.mark.parametrize("seed", range(25))
def test_random_rearrangements(seed, dtype):
    pick = random.Random(seed).choice
    host = values(
        *(pick([1, 2, 3, 4, 5, 17, 70]) for _ in range(3)), pick([3, 9, 33]), low=0, high=99
    )
    host, axes, axis = host.astype(dtype), random.Random(seed).sample(range(4), 4), pick(range(4))
    x, count = mx.nd.array(host, dtype=dtype), pick([2, 3, 5])
    assert_same(x.transpose(axes).asnumpy(), host.transpose(axes), 0)
    assert_same(x.flip(axis).asnumpy(), np.flip(host, axis), 0)
    assert_same(x.repeat(count, axis).asnumpy(), host.repeat(count, axis), 0)
    assert_same(mx.nd.concat(x, x, dim=axis).asnumpy(), np.concatenate([host, host], axis), 0)
    graph = mx.nd.CachedOp(mx.sym.var("x").flip(axis).transpose(axes).astype("float32"))
    assert_same(graph(x).asnumpy(), np.flip(host, axis).transpose(axes).astype("float32"), 0)


@pytest.mark.parametrize("other", [(1, 1, 1), (3, 1, 1), (1, 1, 37), (3, 1, 37), (1, 211, 1)])
def test_a_large_array_with_a_repeated_operand(other):
    a, b = values(3, 211, 37), values(*other)
    assert_same((mx.nd.array(a) * mx.nd.array(b)).asnumpy(), a * b, 0)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("count", [2, 3, 5, 12, 13, 24, 51])
def test_softmax_of_many_short_rows(name, count):
    check(name, [values(1003, count, low=-30, high=30)], gradients=True)


def test_large_copies_in_and_out():
    host = values(3_000_001)
    assert_same(mx.nd.array(host).asnumpy(), host, 0)
