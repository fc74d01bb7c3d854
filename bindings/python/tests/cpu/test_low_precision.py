"""Products of bytes equal integer arithmetic, in every method, and bfloat16 sums are float32."""

import itertools

import mxnet as mx
import numpy as np
import pytest

BFLOAT16 = np.dtype([("bfloat16", np.uint16)])
# Channels of the data, of the result, groups, kernel, stride and dilation.
KINDS = {
    "pointwise": lambda pick: (pick(1, 90), pick(1, 90), 1, 1, pick(1, 2), 1),
    "stem": lambda pick: (3, pick(8, 64), 1, 2 * pick(1, 3) + 1, 2, 1),
    "winograd": lambda pick: (pick(64, 130), pick(64, 90), 1, 3, 1, 1),
    "depthwise": lambda pick: (*[pick(2, 70)] * 3, 2 * pick(1, 2) + 1, pick(1, 2), 1),
    "grouped": lambda pick: (3 * pick(1, 9), 3 * pick(1, 9), 3, pick(1, 3), pick(1, 3), pick(1, 2)),
}


def array(value):
    return mx.nd.array(value, dtype=value.dtype)


def codes(rng, shape, dtype, kind):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if kind == "few large":
        return rng.choice([0, 2, low or high, high], shape, p=[0.6, 0.32, 0.04, 0.04]).astype(dtype)
    choices = {"any": np.arange(low, high + 1), "ends": [low, high], "largest": [low or high]}
    return rng.choice(choices[kind], shape).astype(dtype)


def convolve(x, weight, groups, *window):
    """In float64, which holds each of these sums exactly. A number stands for both axes."""
    stride, dilation, pad = (np.broadcast_to(sizes, 2) for sizes in window)
    x = np.pad(x.astype("float64"), [(0, 0), (0, 0), *zip(pad, pad, strict=True)])
    reach = (np.array(weight.shape[2:]) - 1) * dilation + 1
    windows = np.lib.stride_tricks.sliding_window_view(x, reach, (2, 3))
    windows = windows[(..., *(slice(None, None, step) for step in (*stride, *dilation)))]
    parts = zip(np.split(windows, groups, 1), np.split(weight, groups), strict=True)
    sums = [np.tensordot(a, b.astype("float64"), ([1, 4, 5], [1, 2, 3])) for a, b in parts]
    return np.concatenate(sums, -1).transpose(0, 3, 1, 2)


def both_ways(function, *values):
    """As one operator, and as a plan, which keeps its weights packed."""
    arrays, names = [array(value) for value in values], [f"in{i}" for i in range(len(values))]
    symbol = function(mx.sym, *map(mx.sym.var, names))
    assert symbol.list_inputs() == names
    graph = mx.nd.CachedOp(
        symbol, [("data_indices", [0]), ("param_indices", [*range(1, len(names))])]
    )
    return [
        result.asnumpy() for result in (function(mx.nd, *arrays), graph(*arrays), graph(*arrays))
    ]


def sums_of(name, x, weight, **params):
    def sums(F, x, weight, low, high):
        ranges = {"min_data": low, "max_data": high, "min_weight": low, "max_weight": high}
        return getattr(F.contrib, name)(x, weight, no_bias=True, **ranges, **params)[0]

    return both_ways(sums, x, weight, np.float32([-1]), np.float32([1]))


def exact_convolutions(x, weight, groups, **window):
    """What remx gives, and what it should."""
    params = {"kernel": weight.shape[2:], "num_filter": len(weight), "num_group": groups}
    got = sums_of("quantized_conv", x, weight, **params, **window)
    return got, convolve(x, weight, groups, *(window[name] for name in ["stride", "dilate", "pad"]))


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_convolution_is_exact(kind, dtype):
    rng = np.random.default_rng([len(kind), len(dtype)])

    def pick(low, high):
        return int(rng.integers(low, high + 1))

    for values in ["any", "few large", "ends", "largest"]:
        channels, filters, groups, kernel, stride, dilation = KINDS[kind](pick)
        x = codes(rng, (pick(1, 2), channels, pick(12, 23), pick(12, 23)), dtype, values)
        weight = codes(
            rng,
            (filters, channels // groups, kernel, kernel),
            "int8",
            "ends" if values == "few large" else values,
        )
        pad = pick(0, kernel // 2)
        sizes = {"stride": stride, "dilate": dilation, "pad": pad}
        window = {name: (size, size) for name, size in sizes.items()}
        results, want = exact_convolutions(x, weight, groups, **window)
        for got in results:
            np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("seed", range(40))
def test_each_axis_has_a_window_of_its_own(seed):
    rng = np.random.default_rng(seed)
    kernel, stride, dilate, pad = rng.integers([[1], [1], [1], [0]], [[6], [4], [3], [5]], (4, 2))
    groups, (channels, filters) = rng.choice([1, 1, 2, 3]), rng.integers(1, [24, 80])
    extents = (kernel - 1) * dilate + rng.integers(1, 70, 2)
    shape = (rng.integers(1, 6), groups * channels, *extents)
    x = codes(rng, shape, ["uint8", "int8"][seed % 2], "any")
    weight = codes(rng, (groups * filters, channels, *kernel), "int8", "any")
    window = {"stride": stride, "dilate": dilate, "pad": pad}
    window = {name: tuple(sizes.tolist()) for name, sizes in window.items()}
    results, want = exact_convolutions(x, weight, int(groups), **window)
    for got in results:
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("kernel", [(3, 3), (5, 5), (2, 3), (6, 5), (4, 3)], ids=str)
@pytest.mark.parametrize("stride", [1, 2])
def test_depthwise_rows_of_any_length_are_exact(stride, kernel, dtype):
    rng = np.random.default_rng([stride, *kernel])
    for width, channels in [(5, 16), (7, 40), (8, 8), (14, 33), (16, 96), (31, 17)]:
        x = codes(rng, (2, channels, 11, width), dtype, "any")
        weight = codes(rng, (channels, 1, *kernel), "int8", "any")
        pad = (int(rng.integers(0, 4)), int(rng.integers(0, kernel[1] // 2 + 1)))
        window = {"stride": (stride, stride), "dilate": (1 + width % 2, 1), "pad": pad}
        results, want = exact_convolutions(x, weight, channels, **window)
        for got in results:
            np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("depth", [1, 64, 333, 40_000])
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_a_dense_layer_is_exact(dtype, depth):
    rng = np.random.default_rng(depth)
    for rows, values in itertools.product([1, 19], ["any", "ends", "largest"]):
        x, weight = (
            codes(rng, (rows, depth), dtype, values),
            codes(rng, (21, depth), "int8", values),
        )
        for got in sums_of("quantized_fully_connected", x, weight, num_hidden=21):
            np.testing.assert_array_equal(got, x.astype("int64") @ weight.T.astype("int64"))


def test_intgemm_is_exact():
    rng = np.random.default_rng(0)
    x, weight = (codes(rng, shape, "int8", "ends") for shape in [(5, 128), (24, 128)])
    bias = rng.integers(-9999, 9999, 24, "int32")

    def sums(F, x, weight, bias):
        weight = F.contrib.intgemm_prepare_weight(weight, already_quantized=True)
        return F.contrib.intgemm_fully_connected(
            x, weight, bias=bias, num_hidden=24, out_type="int32"
        )

    for got in both_ways(sums, x, weight, bias):
        np.testing.assert_array_equal(got, x.astype("int64") @ weight.T.astype("int64") + bias)


@pytest.mark.parametrize("kind", KINDS)
def test_bfloat16_sums_are_rounded_once(kind):
    rng = np.random.default_rng(len(kind))
    channels, filters, groups, kernel, stride, dilation = KINDS[kind](lambda a, b: (a + b) // 2)
    shapes = [(2, channels, 13, 14), (filters, channels // groups, kernel, kernel)]
    x, weight = (rng.integers(-9, 10, shape).astype("float32") for shape in shapes)
    params = {"kernel": (kernel,) * 2, "stride": (stride,) * 2, "dilate": (dilation,) * 2}

    def sums(F, *operands):
        halves = [F.amp_cast(operand, dtype=BFLOAT16) for operand in operands]
        y = F.Convolution(*halves, num_filter=filters, num_group=groups, no_bias=True, **params)
        return F.amp_cast(y, dtype="float32")

    for got in both_ways(sums, x, weight):
        want = convolve(x, weight, groups, stride, dilation, 0)
        np.testing.assert_allclose(got, want, rtol=2**-8, atol=0.01)
