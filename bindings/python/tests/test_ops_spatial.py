"""Operators that crop, resize or warp images."""

import mxnet as mx
import numpy as np
import pytest
from operator_check import check, check_refused, refusal, run, values
from oracle import agree

FLOATS = ["float16", "float32", "float64"]
RESIZE = "_contrib_BilinearResize2D"


@pytest.mark.parametrize("params", [{}, {"offset": (1, 3)}, {"center_crop": True}])
def test_crop(params):
    x = values(2, 3, 7, 8)
    check("Crop", [x], h_w=(4, 5), num_args=1, **params)
    check("Crop", [x, values(1, 2, 6, 3)], num_args=2, **params)


def test_crop_refusals():
    x = values(2, 3, 7, 8)
    check_refused("Crop", [x], num_args=1)
    check_refused("Crop", [x], num_args=1, h_w=(8, 2))
    check_refused("Crop", [values(3, 7, 8)], num_args=1, h_w=(2, 2))
    for offset in [(4, 0), (0, -1), (1,), (2**62, 0)]:
        refusal("Crop", [x], num_args=1, h_w=(4, 5), offset=offset)
    assert "cannot crop" in refusal("Crop", [x, values(2, 3, 7, 9)], num_args=2)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("scale", [1, 2, 3])
def test_upsampling_nearest(scale, dtype):
    check("UpSampling", [values(2, 5, 3, 4, dtype=dtype)], scale=scale, sample_type="nearest")


@pytest.mark.parametrize(("mode", "channels"), [("concat", [3, 1, 2]), ("sum", [3, 3, 3])])
def test_upsampling_joins_inputs(mode, channels):
    inputs = [values(2, c, 2 * k, 3 * k) for c, k in zip(channels, [2, 1, 4], strict=True)]
    check("UpSampling", inputs, scale=2, sample_type="nearest", multi_input_mode=mode)


def test_upsampling_refusals():
    x, nearest = values(1, 2, 4, 4), {"scale": 2, "sample_type": "nearest"}
    check_refused("UpSampling", [x, values(1, 2, 3, 3)], **nearest)
    check_refused("UpSampling", [x, values(1, 3, 4, 4)], multi_input_mode="sum", **nearest)
    check_refused("UpSampling", [values(2, 4, 4)], **nearest)
    assert "inconsistent" in refusal("UpSampling", [x, values(2, 2, 4, 4)], **nearest)
    assert "scale" in refusal("UpSampling", [x], scale=0, sample_type="nearest")


@pytest.mark.parametrize("align_corners", [True, False])
@pytest.mark.parametrize(
    "params",
    [
        {"height": 11, "width": 17},
        {"height": 3, "width": 2},
        {"height": 5, "width": 6},
        {},
        {"scale_height": 1.5, "scale_width": 0.7},
        {"height": 4, "width": 4, "scale_width": 2},
        {"mode": "odd_scale", "scale_height": 2.5, "scale_width": 2.5},
        {"mode": "to_even_down"},
        {"mode": "to_even_up"},
        {"mode": "to_odd_down"},
        {"mode": "to_odd_up"},
    ],
)
def test_resize(params, align_corners):
    check(RESIZE, [values(2, 3, 5, 6)], align_corners=align_corners, **params)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(2, 19, 6, 5), (1, 1, 1, 1)])
def test_resize_like(shape, dtype):
    check(RESIZE, [values(*shape, dtype=dtype), values(1, 2, 9, 4, dtype=dtype)], mode="like")


def test_resize_edges():
    x = values(1, 1, 2, 2)
    assert run(RESIZE, [x], scale_height=1, scale_width=20000)[0].shape == (1, 1, 2, 40000)
    for scale in [0.1, -1, np.nan, 1e30]:
        refusal(RESIZE, [x], scale_height=scale, scale_width=1)
    refusal(RESIZE, [x], height=0)
    refusal(RESIZE, [x], mode="odd_scale")
    refusal(RESIZE, [values(2, 2)])
