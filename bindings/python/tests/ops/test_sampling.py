"""Correlation, windows as columns, and deformable convolutions."""

import numpy as np
import pytest
from operator_check import check, check_refused, gradients_of, refusal, run, values
from oracle import assert_same, outcome

PLAIN, MODULATED = "_contrib_DeformableConvolution", "_contrib_ModulatedDeformableConvolution"


@pytest.mark.parametrize("is_multiply", [True, False])
@pytest.mark.parametrize(
    ("channels", "dtype", "params"),
    [
        (3, "float32", {}),
        (3, "float64", {"kernel_size": 3, "max_displacement": 2, "pad_size": 3}),
        (11, "float32", {"max_displacement": 3, "stride1": 2, "stride2": 2, "pad_size": 1}),
        (192, "float32", {"max_displacement": 0, "kernel_size": 3, "stride1": 3}),
    ],
    ids=str,
)
def test_correlation(channels, dtype, params, is_multiply):
    images = [values(2, channels, 7, 8, dtype=dtype, seed=seed) for seed in range(2)]
    check("Correlation", images, 1e-5, gradients=True, is_multiply=is_multiply, **params)


def test_correlation_refusals():
    x = values(1, 2, 5, 5)
    for params in [{"kernel_size": 2}, {"stride1": 0}, {"stride2": 0}, {"max_displacement": 3}]:
        refusal("Correlation", [x, x], **params)
    assert "inconsistent" in refusal("Correlation", [x, x[:, :1]])
    assert "too large" in refusal("Correlation", [x, x], pad_size=2**31)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("params", [{}, {"stride": (2, 3), "pad": (1, 2), "dilate": (1, 2)}])
def test_columns(params, dtype):
    params = params | {"kernel": (3, 2), "gradients": True}
    [columns] = check("im2col", [values(2, 3, 6, 7, dtype=dtype)], **params)
    check("col2im", [values(*columns.shape, dtype=dtype)], output_size=(6, 7), **params)


@pytest.mark.parametrize(
    ("size", "params"),
    [
        ((7,), {"kernel": (3,)}),
        ((2,), {"kernel": (3,), "pad": (5,), "dilate": (4,), "stride": (2,)}),
        ((4, 5, 3), {"kernel": (2, 3, 1), "stride": (1, 2, 1), "pad": (1, 0, 1)}),
    ],
    ids=str,
)
def test_columns_of_lines_and_volumes(size, params):
    """The original fails on these. im2col is a convolution, and col2im its transpose."""
    x, rows = values(2, 3, *size), 3 * int(np.prod(params["kernel"]))
    filters = np.eye(rows, dtype="float32").reshape(rows, 3, *params["kernel"])
    [want] = run("Convolution", [x, filters], num_filter=rows, no_bias=True, **params)
    assert_same(run("im2col", [x], **params), [want.reshape(2, rows, -1)])
    other = values(*want.shape).reshape(2, rows, -1)
    [image] = run("col2im", [other], output_size=size, **params)
    np.testing.assert_allclose(np.vdot(image, x), np.vdot(other, want), rtol=1e-4)


def test_column_refusals():
    check_refused("im2col", [values(1, 1, 4)], kernel=(5,))
    check_refused("col2im", [values(1, 3, 3)], kernel=(3,), output_size=(4,))
    check_refused("col2im", [values(1, 4, 2)], kernel=(3,), output_size=(4,))
    check_refused("col2im", [values(1, 3, 2)], kernel=(3,), output_size=(4, 1))
    assert "stride" in refusal("im2col", [values(1, 1, 4)], kernel=(2,), stride=(0,))
    assert "dimensions" in refusal("im2col", [values(1, 1, 4)], kernel=(2, 2))


def deformable_inputs(name, channels, params, dtype="float32"):
    """For images of 6 x 7, and a kernel of 3 x 2."""
    stride, pad = params.get("stride", (1, 1)), params.get("pad", (0, 0))
    reach = np.array([2, 1]) * params.get("dilate", 1) + 1
    size = (np.array([6, 7]) + 2 * np.array(pad) - reach) // stride + 1
    taps, filters = 6 * params.get("num_deformable_group", 1), params["num_filter"]
    shapes = [
        (2, channels, 6, 7),
        (2, 2 * taps, *size),
        *[(2, taps, *size)] * (name == MODULATED),
        (filters, channels // params.get("num_group", 1), 3, 2),
        *[(filters,)] * (not params.get("no_bias")),
    ]
    return [values(*shape, dtype=dtype, seed=i) for i, shape in enumerate(shapes)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", [PLAIN, MODULATED])
@pytest.mark.parametrize(
    ("channels", "params"),
    [
        (3, {"num_filter": 5}),
        (4, {"num_filter": 4, "num_group": 4, "no_bias": True, "stride": (2, 1)}),
        (12, {"num_filter": 6, "num_group": 2, "num_deformable_group": 3, "pad": (2, 1)}),
        (144, {"num_filter": 3, "num_deformable_group": 3, "dilate": (2, 3)}),
    ],
    ids=str,
)
def test_deformable_convolution(channels, params, name, dtype):
    inputs = deformable_inputs(name, channels, params, dtype)
    # The original has the gradients of the modulated one only on a GPU. The sweep checks ours.
    check(name, inputs, gradients=name == PLAIN, kernel=(3, 2), **params)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("name", [PLAIN, MODULATED])
def test_taps_that_stay_in_place_make_a_convolution(name, dtype):
    params = {"num_filter": 4, "pad": (1, 1), "kernel": (3, 2)}
    x, offsets, *mask, weight, bias = deformable_inputs(name, 3, params, dtype)
    inputs = [x, offsets * 0, *map(np.ones_like, mask), weight, bias]
    assert_same(run(name, inputs, **params), run("Convolution", [x, weight, bias], **params))
    got = outcome(gradients_of, name, inputs, params, [0, -2, -1])
    assert_same(got, outcome(gradients_of, "Convolution", [x, weight, bias], params, range(3)))


@pytest.mark.parametrize("wild", [np.nan, np.inf, -1e30])
@pytest.mark.parametrize("name", [PLAIN, MODULATED])
def test_taps_that_are_moved_far_away_read_zeros(name, wild):
    params = {"num_filter": 2, "no_bias": True, "kernel": (3, 2)}
    inputs = deformable_inputs(name, 3, params)
    inputs[1][:] = wild
    results = run(name, inputs, **params) + outcome(gradients_of, name, inputs, params, range(3))
    assert not any(result.any() for result in results)


def test_deformable_refusals():
    params = {"num_filter": 2, "kernel": (3, 2)}
    x, offsets, weight, bias = inputs = deformable_inputs(PLAIN, 3, params)
    check_refused(PLAIN, [x, offsets[:, :6], weight, bias], **params)
    assert "offset" in refusal(PLAIN, [x, offsets[:1], weight, bias], **params)
    for change in [{"num_deformable_group": 0}, {"num_group": 2}, {"kernel": (3,)}]:
        refusal(PLAIN, inputs, **params | change)
