"""A product passes over the zeros that a ReLU leaves, and that changes no bit of its result."""

import mxnet as mx
import numpy as np
import pytest
from operator_check import gradients_of, values

# Channels of the data and of the result, the side of the image, the kernel and the stride.
LAYERS = [
    (64, 256, 20, 1, 1),
    (200, 150, 9, 1, 1),
    (128, 512, 7, 3, 1),
    (64, 100, 28, 3, 2),
    (1024, 256, 14, 1, 1),
    (3000, 128, 6, 1, 1),
]


def convolve(x, weight, size, stride, is_training=False):
    window = dict(kernel=(size, size), stride=(stride, stride), pad=(size // 2, size // 2))
    arrays = [mx.nd.array(array, dtype=array.dtype) for array in (x, weight)]
    with mx.autograd.train_mode() if is_training else mx.autograd.predict_mode():
        y = mx.nd.Convolution(*arrays, num_filter=len(weight), no_bias=True, **window)
    return y.asnumpy()


def operands(channels, filters, side, size):
    x = values(1, channels, side, side)
    return np.where(x > np.quantile(x, 0.8), x, 0), values(filters, channels, size, size, seed=1)


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize(("channels", "filters", "side", "size", "stride"), LAYERS)
def test_zeros_give_the_bits_that_negligible_numbers_give(
    channels, filters, side, size, stride, is_training
):
    x, weight = operands(channels, filters, side, size)
    got = convolve(x, weight, size, stride, is_training)
    nearly = np.where(x == 0, np.float32(1e-30), x)
    np.testing.assert_array_equal(got, convolve(nearly, weight, size, stride, is_training))
    want = convolve(x.astype("f8"), weight.astype("f8"), size, stride)
    np.testing.assert_allclose(got, want, atol=1e-5 * np.abs(want).max())


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize(("channels", "filters", "side", "size", "stride"), LAYERS)
def test_zero_times_an_infinite_weight_is_still_nan(
    channels, filters, side, size, stride, is_training
):
    x, weight = operands(channels, filters, side, size)
    x[:, 7], weight[5, 7] = 0, np.inf
    is_nan = np.isnan(convolve(x, weight, size, stride, is_training))
    assert is_nan[:, 5].all() and is_nan.sum() == is_nan[:, 5].size


def test_nan_in_the_data_is_not_taken_for_zero():
    x, weight = operands(128, 128, 12, 1)
    x[0, 70, 3, 4] = np.nan
    is_nan = np.isnan(convolve(x, weight, 1, 1))
    assert is_nan[0, :, 3, 4].all() and is_nan.sum() == 128


@pytest.mark.parametrize(("channels", "filters", "side", "size", "stride"), LAYERS[:4])
def test_the_gradient_of_the_weights(channels, filters, side, size, stride):
    x, weight = operands(channels, filters, 2 * side, size)
    window = dict(kernel=(size, size), stride=(stride, stride), num_filter=filters, no_bias=True)
    got, want = (
        gradients_of("Convolution", [x.astype(dtype), weight.astype(dtype)], window, [1])[
            0
        ].asnumpy()
        for dtype in ("f4", "f8")
    )
    np.testing.assert_allclose(got, want, atol=2e-5 * np.abs(want).max())
