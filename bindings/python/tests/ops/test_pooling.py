"""Pooling layers."""

import numpy as np
import pytest
from operator_check import check, check_refused, refusal, run, values
from oracle import assert_same

# Outside training the original does not note where its maxima were, and its gradients are wrong.
BACKWARD = {"gradients": True, "training": True}
KINDS = [
    {"pool_type": "max"},
    {"pool_type": "avg"},
    {"pool_type": "avg", "count_include_pad": False},
    {"pool_type": "sum"},
    *({"pool_type": "lp", "p_value": p} for p in (1, 2, 3)),
]
# Shape, kernel, stride and pad.
WINDOWS = [
    ((2, 3, 20), (3,), (2,), (1,)),
    ((1, 2, 300), (70,), (9,), (5,)),
    ((2, 107, 9, 12), (3, 3), (2, 2), (1, 1)),
    ((1, 213, 4, 5), (2, 2), (), ()),
    ((3, 5, 40, 37), (3, 5), (1, 3), (1, 2)),
    ((1, 4, 7, 7), (7, 7), (1, 1), (0, 0)),
    ((1, 3, 13, 17), (5, 6), (4, 5), (2, 0)),
    ((2, 3, 5, 6, 7), (2, 3, 3), (1, 2, 2), (0, 1, 1)),
]


@pytest.mark.parametrize(("shape", "kernel", "stride", "pad"), WINDOWS, ids=str)
@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_windows(kind, shape, kernel, stride, pad):
    x = values(*shape, low=0.1 if kind.get("p_value") == 3 else -2)
    for convention in ["valid", "full"]:
        params = {"kernel": kernel, "stride": stride, "pad": pad, **kind}
        params["pooling_convention"] = convention
        # In float32 the original's gradient divides a cut-off window by the whole kernel.
        if convention == "full" and kind == {"pool_type": "avg"}:
            check("Pooling", [x], **params)
            check("Pooling", [x.astype("float64")], **BACKWARD, **params)
        else:
            check("Pooling", [x], **BACKWARD, **params)


@pytest.mark.parametrize("layout", ["NCW", "NWC", "NCHW", "NHWC", "NCDHW", "NDHWC"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_layouts_and_dtypes(dtype, layout):
    x, axes = values(*(2, 5, 4, 6, 7)[: len(layout)], dtype=dtype, low=-1), len(layout) - 2
    for kind in KINDS[:4]:
        windows = {"kernel": (3,) * axes, "stride": (2,) * axes, "pad": (1,) * axes}
        check("Pooling", [x], layout=layout, **BACKWARD, **windows, **kind)
        tolerance = 2e-2 if dtype == "float16" else None  # the original adds up in float16
        check("Pooling", [x], tolerance, layout=layout, global_pool=True, **windows, **kind)


@pytest.mark.parametrize("kind", KINDS[:6], ids=str)
def test_global_needs_no_kernel(kind):
    check("Pooling", [values(2, 70, 7, 7)], global_pool=True, **BACKWARD, **kind)


@pytest.mark.parametrize("stride", [1, 2, 3, 7])
def test_same_convention(stride):
    x, params = values(2, 3, 10), {"kernel": 4, "stride": stride, "pooling_convention": "same"}
    # The original runs this only in float64 or float16, and only if pad has three entries.
    [want] = check("Pooling", [x.astype("float64")], pad=(0, 0, 0), **params)
    assert_same(run("Pooling", [x], **params)[0], want.astype("float32"))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_windows_that_hold_no_data(dtype):
    x = np.array([[[1, 2, 3, 4]]], dtype)
    params = {"kernel": 1, "stride": 2, "pooling_convention": "full"}
    assert run("Pooling", [x], **params)[0].tolist() == [[[1, 3, np.finfo(dtype).min]]]
    assert run("Pooling", [x], pool_type="avg", **params)[0].tolist() == [[[1, 3, 0]]]
    padded = run("Pooling", [x], kernel=2, stride=2, pad=4, pool_type="sum")
    assert padded[0].tolist() == [[[0, 0, 3, 7, 0, 0]]]


@pytest.mark.parametrize("seed", range(4))
def test_vector_kernels_agree_with_the_scalar_one(seed):
    """Includes padding wider than the kernel, which the original's fast path refuses."""
    random = np.random.RandomState(seed)
    for _ in range(60):
        axes = random.randint(1, 4)
        extents, pad = random.randint(1, 70 // axes**2 + 2, axes), random.randint(0, 4, axes)
        params = {
            "kernel": tuple(random.randint(1, np.minimum(extents + 2 * pad, 8) + 1).tolist()),
            "stride": tuple(random.randint(1, 7, axes).tolist()),
            "pad": tuple(pad.tolist()),
            "pooling_convention": random.choice(["valid", "full"]),
            **KINDS[random.randint(4)],
        }
        x = values(2, random.randint(1, 80), *extents)
        exact = run("Pooling", [x.astype("float64")], **params)[0]
        want = exact.clip(np.finfo("float32").min).astype("float32")
        layout = ["NWC", "NHWC", "NDHWC"][axes - 1]
        last = run("Pooling", [np.moveaxis(x, 1, -1).copy()], layout=layout, **params)[0]
        for got in [run("Pooling", [x], **params)[0], np.moveaxis(last, -1, 1)]:
            np.testing.assert_allclose(got, want, rtol=0, atol=1e-4, err_msg=str(params))


@pytest.mark.parametrize("channels", [1, 19])
def test_the_first_of_equal_maxima_gets_the_gradient(channels):
    x = values(2, channels, 7, 8).round()
    check("Pooling", [x], kernel=(3, 3), stride=(2, 2), pad=(1, 1), **BACKWARD)


@pytest.mark.parametrize("shape", [(3, 11, 9, 10), (2, 150, 5, 5), (1, 9, 70, 66)])
@pytest.mark.parametrize("pool_type", ["max", "avg"])
def test_gradients_of_many_planes(shape, pool_type):
    window = {"kernel": (3, 2), "stride": (2, 1), "pad": (1, 1), "pool_type": pool_type}
    check("Pooling", [values(*shape)], **window, **BACKWARD)


def test_maximum_passes_over_nan():
    x = values(1, 9, 6, 6)
    x[:, :, 1, ::3] = np.nan
    check("Pooling", [x], kernel=(2, 2))
    check("Pooling", [x], global_pool=True)


@pytest.mark.parametrize("convention", ["valid", "full"])
@pytest.mark.parametrize("pool_type", ["max", "avg", "sum"])
def test_old_pooling(pool_type, convention):
    x, params = values(2, 3, 8, 9), {"pool_type": pool_type, "pooling_convention": convention}
    check("Pooling_v1", [x], kernel=(3, 2), stride=(2, 2), pad=(1, 1), **BACKWARD, **params)
    check("Pooling_v1", [x], kernel=(2, 2), global_pool=True, **BACKWARD, **params)


@pytest.mark.parametrize("size", [(), 1, 3, (4, 5), (11, 13), (20, 2)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_adaptive(dtype, size):
    x = values(2, 10, 11, 13, dtype=dtype)
    height, width = np.broadcast_to(size or 1, 2)
    want = np.empty((2, 10, height, width), dtype)
    for i, j in np.ndindex(height, width):
        rows = slice(i * 11 // height, -(-(i + 1) * 11 // height))
        columns = slice(j * 13 // width, -(-(j + 1) * 13 // width))
        want[:, :, i, j] = x[:, :, rows, columns].mean((2, 3))
    assert_same(check("_contrib_AdaptiveAvgPooling2D", [x], output_size=size, **BACKWARD)[0], want)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"kernel": (2,)},
        {"kernel": (6, 2)},
        {"kernel": (0, 2)},
        {"kernel": (2, 2), "stride": (1, 0)},
        {"kernel": (2, 2), "layout": "NCW"},
        {"kernel": (2, 2), "pool_type": "lp"},
        {"kernel": (2, 2), "pool_type": "lp", "p_value": 4},
        {"kernel": (2, 2), "pooling_convention": "same"},
    ],
    ids=str,
)
def test_refusals(params):
    check_refused("Pooling", [values(1, 2, 5, 5)], **params)


def test_refusals_that_the_original_lacks():
    x = values(1, 2, 5, 5)
    assert "pad" in refusal("Pooling", [x], kernel=(2, 2), pad=(-1, 0))
    assert "pad" in refusal("Pooling", [x], kernel=(2, 2), pad=(2**62, 0))
    assert "stride" in refusal("Pooling", [x], kernel=(2, 2), stride=(2,))
    assert "output_size" in refusal("_contrib_AdaptiveAvgPooling2D", [x], output_size=-2)
    assert "4 dimensions" in refusal("_contrib_AdaptiveAvgPooling2D", [x[0]])


@pytest.mark.parametrize("pad", [0, 1])
@pytest.mark.parametrize("kernel", [(5, 7), (4, 7)], ids=str)
def test_the_gradient_of_a_single_window(kernel, pad):
    window = dict(kernel=kernel, stride=(9, 9), pad=(pad, pad), pool_type="avg")
    check("Pooling", [values(2, 3, 5, 7)], gradients=True, **window)
