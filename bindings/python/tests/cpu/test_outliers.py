"""A huge or missing value in one pixel changes only the outputs whose window holds it."""

import mxnet as mx
import numpy as np
import pytest
from operator_check import values
from oracle import assert_same

OPTIONS = {"kernel": (3, 3), "pad": (1, 1), "num_filter": 36}
WEIGHTS, BIAS = values(36, 35, 3, 3) / 20, values(36)
PLACES = [(0, 0, 0), (0, 5, 5), (1, 11, 20), (1, 28, 29), (0, 16, 3)]


def exact(x, weights):
    arrays = [mx.nd.array(array, dtype="float64") for array in (x, weights, BIAS)]
    return mx.nd.Convolution(*arrays, **OPTIONS).asnumpy()


def with_outliers(x, value, channels):
    x, touched = x.copy(), np.zeros((2, *x.shape[2:]), bool)
    for image, row, column in PLACES:
        x[image, channels, row, column] = value
        touched[image, max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2] = True
    return x, np.broadcast_to(touched[:, None], (2, 36, *x.shape[2:]))


@pytest.mark.parametrize("channels", [slice(None), 34], ids=["every channel", "one channel"])
@pytest.mark.parametrize("value", [-9999, 1e6, 1e30, np.inf, np.nan])
@pytest.mark.parametrize("background", [1, 0])
def test_convolution(value, channels, background):
    x, touched = with_outliers(values(2, 35, 29, 30) * background, value, channels)
    got = mx.nd.Convolution(*map(mx.nd.array, (x, WEIGHTS, BIAS)), **OPTIONS).asnumpy()
    want = exact(x, WEIGHTS)
    np.testing.assert_allclose(got[~touched], want[~touched], atol=3e-5)
    assert_same(got[touched], want[touched].astype("float32"))


def test_no_place_in_a_tile_hides_one_outlier_or_two_opposite_ones():
    places = list(np.ndindex(6, 6))
    pairs = [(a, b) for a in places for b in places if a <= b]
    x = np.tile(values(1, 35, 12, 12), (len(pairs), 1, 1, 1))
    touched = np.zeros((len(pairs), 36, 12, 12), bool)
    for image, pair in enumerate(pairs):
        for (row, column), value in zip(np.add(pair, 3), (1e6, -1e6), strict=True):
            x[image, :, row, column] = value
            touched[image, :, row - 1 : row + 2, column - 1 : column + 2] = True
    got = mx.nd.Convolution(*map(mx.nd.array, (x, WEIGHTS, BIAS)), **OPTIONS).asnumpy()
    want = np.broadcast_to(exact(values(1, 35, 12, 12), WEIGHTS), got.shape)
    np.testing.assert_allclose(got[~touched], want[~touched], atol=3e-5)


def test_the_fused_steps_reach_such_tiles_too():
    x, touched = with_outliers(values(2, 35, 29, 30), -9999, slice(None))
    skip, names = values(2, 36, 29, 30), [mx.sym.var(name) for name in "xwbs"]
    graph = mx.sym.tanh(mx.sym.Convolution(*names[:3], **OPTIONS) + names[3])
    got = mx.nd.CachedOp(graph)(*map(mx.nd.array, (x, WEIGHTS, BIAS, skip))).asnumpy()
    want = np.tanh(exact(x, WEIGHTS) + skip)
    np.testing.assert_allclose(got[~touched], want[~touched], atol=3e-5)
    np.testing.assert_allclose(got[touched], want[touched], atol=1e-2)


@pytest.mark.parametrize("value", [-9999, np.inf])
@pytest.mark.parametrize("size", [2, 4, 5])
def test_the_other_kernel_sizes(size, value):
    x, weights = values(2, 64, 30, 31), values(64, 64, size, size) / 40
    x[0, 3, 12, 13] = x[1, :, 17, 20] = value
    got, want = (
        mx.nd.Convolution(
            *(mx.nd.array(each, dtype=dtype) for each in (x, weights)),
            kernel=(size, size),
            num_filter=64,
            no_bias=True,
        ).asnumpy()
        for dtype in ("float32", "float64")
    )
    touched = np.zeros(got.shape, bool)
    touched[0, :, 13 - size : 13, 14 - size : 14] = True
    touched[1, :, 18 - size : 18, 21 - size : 21] = True
    np.testing.assert_allclose(got[~touched], want[~touched], atol=3e-5)
    assert_same(got[touched], want[touched].astype("float32"))
