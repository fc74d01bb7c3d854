"""Convolution, deconvolution and matrix products."""

import functools

import mxnet as mx
import numpy as np
import operator_check
import pytest
from operator_check import check, check_refused, refusal, run, values
from oracle import assert_same

# data shape, filters, parameters
CONVOLUTIONS = [
    ((2, 3, 17, 19), 10, dict(kernel=(7, 7), stride=(2, 2), pad=(3, 3))),
    ((1, 20, 9, 11), 75, dict(kernel=(1, 1))),
    ((3, 16, 9, 9), 24, dict(kernel=(1, 1), stride=(2, 2), no_bias=True)),
    ((2, 5, 8, 7), 6, dict(kernel=(1, 1), pad=(2, 1))),
    ((2, 6, 12, 13), 9, dict(kernel=(3, 2), dilate=(2, 3), pad=(1, 0), num_group=3)),
    ((1, 8, 5, 5), 8, dict(kernel=(5, 5))),
    ((1, 600, 5, 5), 70, dict(kernel=(3, 3), pad=(1, 1))),  # the depth is cut into slabs
    ((2, 37, 14, 23), 37, dict(kernel=(3, 3), pad=(1, 1), num_group=37)),
    ((1, 16, 21, 30), 16, dict(kernel=(5, 3), stride=(2, 2), pad=(4, 3), num_group=16)),
    ((1, 9, 11, 3), 9, dict(kernel=(3, 3), dilate=(3, 4), pad=(3, 4), num_group=9)),
    ((1, 4, 9, 9), 12, dict(kernel=(3, 3), num_group=4)),
    ((1, 64, 28, 28), 64, dict(kernel=(3, 3), pad=(1, 1))),  # Winograd from here
    ((3, 67, 23, 34), 75, dict(kernel=(3, 3))),
    ((2, 48, 15, 15), 130, dict(kernel=(3, 3), pad=(2, 0))),
    ((2, 4, 30), 6, dict(kernel=(5,), stride=(3,), pad=(2,), num_group=2)),
    ((2, 6, 30), 6, dict(kernel=(3,), dilate=(2,), num_group=6)),
    ((2, 3, 6, 7, 8), 5, dict(kernel=(3, 2, 3), stride=(1, 2, 2), pad=(1, 0, 1))),
]
DECONVOLUTIONS = [
    ((2, 6, 5, 7), 4, dict(kernel=(4, 4), stride=(2, 2), pad=(1, 1))),
    ((1, 5, 6, 4), 7, dict(kernel=(3, 3), stride=(2, 3), pad=(1, 0), adj=(1, 2), no_bias=False)),
    ((1, 12, 7, 7), 12, dict(kernel=(4, 4), stride=(2, 2), pad=(1, 1), num_group=12)),
    ((2, 4, 5, 5), 6, dict(kernel=(3, 3), stride=(2, 4), dilate=(2, 2), num_group=2)),
    ((1, 3, 4, 4), 2, dict(kernel=(1, 2), stride=(3, 3))),
    ((1, 3, 4, 4), 2, dict(kernel=(3, 3), stride=(2, 2), target_shape=(8, 7))),
    ((1, 64, 16, 16), 64, dict(kernel=(3, 3), pad=(1, 1))),
    ((2, 3, 9), 4, dict(kernel=(5,), stride=(2,), pad=(3,))),
]


def operands(shape, filters, params, transposed=False, dtype="float32"):
    groups = params.get("num_group", 1)
    leading = (shape[1], filters // groups) if transposed else (filters, shape[1] // groups)
    shapes = [shape, leading + params["kernel"]]
    if not params.get("no_bias", transposed):
        shapes.append((filters,))
    return [values(*shape, dtype=dtype, seed=i) for i, shape in enumerate(shapes)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("shape", "filters", "params"), CONVOLUTIONS)
def test_convolution(shape, filters, params, dtype):
    inputs = operands(shape, filters, params, dtype=dtype)
    check("Convolution", inputs, gradients=True, num_filter=filters, **params)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("shape", "filters", "params"), DECONVOLUTIONS)
def test_deconvolution(shape, filters, params, dtype):
    inputs = operands(shape, filters, params, transposed=True, dtype=dtype)
    if "dilate" in params and dtype == "float64" or "target_shape" in params and dtype == "float32":
        # The original is wrong on the first and fails on the second, so take its other dtype.
        other = "float32" if dtype == "float64" else "float64"
        want = check(
            "Deconvolution", [x.astype(other) for x in inputs], num_filter=filters, **params
        )
        got = run("Deconvolution", inputs, num_filter=filters, **params)
        assert_same(got[0].astype("float32"), want[0].astype("float32"))
        return
    check("Deconvolution", inputs, gradients=True, num_filter=filters, **params)


@pytest.mark.parametrize(("shape", "filters", "params"), CONVOLUTIONS[:12:3])
def test_what_the_original_lacks_on_a_cpu(shape, filters, params):
    halves = operands(shape, filters, params, dtype="float16")
    inputs = [x.astype("float32") for x in halves]
    (want,) = run("Convolution", inputs, num_filter=filters, **params)
    assert_same(run("Convolution", halves, num_filter=filters, **params), [want.astype("float16")])
    moved = [np.moveaxis(x, 1, -1) if x.ndim > 1 else x for x in inputs]
    (got,) = run("Convolution", moved, num_filter=filters, layout="NHWC", **params)
    assert_same(np.moveaxis(got, -1, 1), want)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products(dtype):
    def x(*shape):
        return values(*shape, dtype=dtype)

    check = functools.partial(operator_check.check, gradients=True)
    for rows in (1, 2, 3, 7, 50):
        check("FullyConnected", [x(rows, 3, 11), x(70, 33), x(70)], num_hidden=70)
    check(
        "FullyConnected", [x(2, 9, 3000), x(19, 3000)], num_hidden=19, no_bias=True, flatten=False
    )
    check("FullyConnected", [x(5), x(3, 1), x(3)], num_hidden=3)
    check("dot", [x(100), x(100)])
    check("dot", [x(9, 100), x(100)])
    check("dot", [x(1, 40), x(40, 50)])
    check("dot", [x(2, 3, 4), x(4, 5, 6)])
    check("dot", [x(4, 2, 3), x(5, 6, 4)], transpose_a=True, transpose_b=True)
    check("dot", [x(230, 150), x(150, 129)])
    check("batch_dot", [x(3, 13, 5), x(3, 5, 17)])
    check("batch_dot", [x(2, 3, 5, 13), x(2, 3, 17, 5)], transpose_a=True, transpose_b=True)


def test_every_write_to_a_weight_is_seen():
    x, weight = mx.nd.ones((4, 8, 3, 3)), mx.nd.ones((8, 8, 1, 1))

    def first():
        out = mx.nd.Convolution(x, weight, kernel=(1, 1), num_filter=8, no_bias=True)
        return out.asnumpy().flat[0]

    assert first() == 8
    weight[0][:] = 2
    assert first() == 16
    weight[:] = np.full(weight.shape, 3)
    assert first() == 24
    weight *= 2
    assert first() == 48
    shared = np.ones(weight.shape, "float32")
    weight = mx.nd.from_numpy(shared, zero_copy=True)
    assert first() == 8
    shared.flags.writeable = True
    shared[:] = 5
    assert first() == 40


def test_bad_calls():
    x, w = values(1, 4, 5, 5), values(6, 4, 3, 3)
    good = dict(kernel=(3, 3), num_filter=6, no_bias=True)
    for bad in [dict(num_filter=5), dict(num_group=3), dict(kernel=(3,)), dict(dilate=(3, 3))]:
        check_refused("Convolution", [x, w], **good | bad)
    for key, value in [("stride", (0, 1)), ("pad", (-1, 0)), ("num_group", 0)]:
        assert key in refusal("Convolution", [x, w], **good | {key: value})
    check_refused("FullyConnected", [x, values(3, 99)], num_hidden=3, no_bias=True)
    check_refused("dot", [values(2, 3), values(2, 3)])
    check_refused("batch_dot", [values(2, 3, 4), values(3, 4, 3)])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "shape, params",
    [
        ((3, 4, 9, 20), {"kernel": (3, 20)}),
        ((2, 4, 13, 12), {"kernel": (12, 13), "pad": (1, 2), "num_group": 2}),
        ((2, 4, 40), {"kernel": (19,), "dilate": (2,), "stride": (3,), "pad": (1,)}),
        ((2, 4, 5, 6, 7), {"kernel": (5, 2, 7)}),
    ],
    ids=str,
)
def test_a_kernel_that_spans_most_of_the_image(shape, params, dtype):
    weights = (6, 4 // params.get("num_group", 1), *params["kernel"])
    inputs = [values(*each, dtype=dtype) for each in (shape, weights, (6,))]
    check("Convolution", inputs, gradients=True, num_filter=6, **params)
