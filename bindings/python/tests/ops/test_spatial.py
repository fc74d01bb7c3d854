"""Operators that crop, resize or warp images."""

import json

import mxnet as mx
import numpy as np
import pytest
from operator_check import check, check_refused, refusal, run, values
from oracle import agree

FLOATS = ["float16", "float32", "float64"]
AFFINE = {"transform_type": "affine", "target_shape": (4, 7)}
RESIZE = "_contrib_BilinearResize2D"


@pytest.mark.parametrize("params", [{}, {"offset": (1, 3)}, {"center_crop": True}])
def test_crop(params):
    x = values(2, 3, 7, 8)
    check("Crop", [x], gradients=True, h_w=(4, 5), num_args=1, **params)
    check("Crop", [x, values(1, 2, 6, 3)], gradients=True, num_args=2, **params)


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
    check(
        "UpSampling",
        [values(2, 5, 3, 4, dtype=dtype)],
        gradients=True,
        scale=scale,
        sample_type="nearest",
    )


@pytest.mark.parametrize(("mode", "channels"), [("concat", [3, 1, 2]), ("sum", [3, 3, 3])])
def test_upsampling_joins_inputs(mode, channels):
    inputs = [values(2, c, 2 * k, 3 * k) for c, k in zip(channels, [2, 1, 4], strict=True)]
    check(
        "UpSampling", inputs, gradients=True, scale=2, sample_type="nearest", multi_input_mode=mode
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("channels", [1, 19])
@pytest.mark.parametrize("scale", [1, 2, 3, 4])
def test_upsampling_bilinear(scale, channels, dtype):
    kernel = 2 * scale - scale % 2
    shapes = [(2, channels, 3, 5), (channels, 1, kernel, kernel)]
    inputs = [values(*shape, dtype=dtype) for shape in shapes]
    check(
        "UpSampling",
        inputs,
        gradients=True,
        scale=scale,
        sample_type="bilinear",
        num_filter=channels,
    )


def implicit_weight():
    data = mx.sym.var("data")
    symbol = mx.sym.UpSampling(data, scale=3, sample_type="bilinear", num_filter=2, name="up")
    initializer = symbol.attr_dict()["up_weight"]["__init__"]
    return [symbol.list_arguments(), symbol.infer_shape(data=(1, 2, 4, 5)), initializer]


def test_upsampling_makes_its_weight():
    agree(implicit_weight)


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
    check(RESIZE, [values(2, 3, 5, 6)], gradients=True, align_corners=align_corners, **params)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(2, 19, 6, 5), (1, 1, 1, 1)])
def test_resize_like(shape, dtype):
    check(
        RESIZE,
        [values(*shape, dtype=dtype), values(1, 2, 9, 4, dtype=dtype)],
        mode="like",
    )


def test_resize_edges():
    x = values(1, 1, 2, 2)
    assert run(RESIZE, [x], scale_height=1, scale_width=20000)[0].shape == (1, 1, 2, 40000)
    for scale in [0.1, -1, np.nan, 1e30]:
        refusal(RESIZE, [x], scale_height=scale, scale_width=1)
    refusal(RESIZE, [x], height=0)
    refusal(RESIZE, [x], mode="odd_scale")
    refusal(RESIZE, [values(2, 2)])


def matrices(batch):
    return (values(batch, 6, low=-0.5, high=0.5) + [1, 0, 0, 0, 1, 0]).astype("float32")


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(2, 5, 6, 7), (2, 1, 1, 3), (2, 160, 3, 3)])
def test_bilinear_sampler(shape, dtype):
    grid = values(2, 2, 4, 9, dtype=dtype, low=-1.5, high=1.5)
    grid[0, :, 0, :2] = [[-1, 1], [1, -1]]
    tolerance = 1e-2 if dtype == "float16" else None  # the original rounds after each step
    check(
        "BilinearSampler",
        [values(*shape, dtype=dtype), grid],
        tolerance,
        gradients=dtype != "float16",
    )


@pytest.mark.parametrize("wild", [np.nan, np.inf, -np.inf, 1e30, -1e30])
def test_bilinear_sampler_gives_zero_at_wild_points(wild):
    grid = np.array([[wild, 0, 0], [0, wild, 0]], "float32").reshape(1, 2, 1, 3)
    [y] = run("BilinearSampler", [np.ones((1, 1, 3, 3), "float32"), grid])
    assert y.ravel().tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("name", "inputs", "params"),
    [
        ("GridGenerator", [matrices(3)], AFFINE),
        ("GridGenerator", [values(3, 2, 4, 5)], {"transform_type": "warp"}),
        (
            "SpatialTransformer",
            [values(3, 4, 6, 5), matrices(3)],
            {"sampler_type": "bilinear", **AFFINE},
        ),
    ],
)
def test_grids_and_the_transformer(name, inputs, params):
    [narrow] = check(name, inputs, gradients=True, **params)
    agree(hidden_outputs, name, inputs, params)
    # The original has no float64 grids.
    [wide] = run(name, [x.astype("float64") for x in inputs], **params)
    np.testing.assert_allclose(wide, narrow, atol=1e-5)


def hidden_outputs(name, inputs, params):
    variables = [mx.sym.var(f"in{i}") for i in range(len(inputs))]
    symbol = getattr(mx.sym, name)(*variables, name="op", **params)
    arrays = {f"in{i}": mx.nd.array(value) for i, value in enumerate(inputs)}
    # A saved graph may name any output of a node.
    graph = json.loads(symbol.tojson())
    count = graph["node_row_ptr"][-1] - len(inputs)
    graph["heads"] = [[len(inputs), index, 0] for index in range(count)]
    symbol = mx.sym.load_json(json.dumps(graph))
    return [symbol.list_outputs(), symbol.bind(mx.cpu(), arrays).forward()]


def test_warp_edges():
    x, loc = values(2, 3, 4, 5), matrices(2)
    check_refused("BilinearSampler", [x, values(2, 3, 4, 5)])
    check_refused("BilinearSampler", [x, values(1, 2, 4, 5)])
    check_refused("GridGenerator", [loc], transform_type="affine")
    check_refused("GridGenerator", [x], transform_type="warp")
    params = {"transform_type": "affine", "target_shape": (1, 1)}
    [grid] = run("GridGenerator", [loc], **params)
    np.testing.assert_array_equal(grid[:, :, 0, 0], loc[:, [2, 5]])
    refusal("SpatialTransformer", [x, loc[:1]], sampler_type="bilinear", **params)
