"""Anchors, boxes, their suppression, and pooling over regions."""

import mxnet as mx
import numpy as np
import pytest
from operator_check import call, check, check_refused, refusal, run, values
from oracle import agree, assert_same, outcome

WIDE_FLOATS = ["float32", "float64"]
WILD = [np.nan, np.inf, -np.inf, 3e38, -3e38, 1e10, -1e10]
NMS = "_contrib_box_nms"
DETECTION = "_contrib_MultiBoxDetection"
DEFORMABLE, ROTATED = "_contrib_DeformablePSROIPooling", "_contrib_RROIAlign"
POOLINGS = {
    "ROIPooling": {"pooled_size": (2, 2)},
    "_contrib_ROIAlign": {"pooled_size": (2, 2)},
    "_contrib_PSROIPooling": {"pooled_size": 2, "output_dim": 2},
}


def boxes(*shape, dtype="float32", size=1.0, seed=0):
    """Corners with positive sides."""
    start = values(*shape, 2, low=0, high=0.6, seed=seed)
    sides = values(*shape, 2, low=0.1, high=0.5, seed=seed + 1)
    return (np.concatenate([start, start + sides], -1) * size).astype(dtype)


def regions(dtype):
    """Regions of two images of 40 x 40, some of which reach outside."""
    corners = boxes(30, size=60) - 10
    return np.column_stack([np.arange(30) % 2, corners]).astype(dtype)


@pytest.mark.parametrize("dtype", WIDE_FLOATS)
@pytest.mark.parametrize("scale", [0.25, 0.1])
@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("ROIPooling", {"pooled_size": (3, 2)}),
        ("ROIPooling", {"pooled_size": (7, 7)}),
        ("_contrib_ROIAlign", {"pooled_size": (3, 2)}),
        ("_contrib_ROIAlign", {"pooled_size": (1, 1), "aligned": True}),
        ("_contrib_ROIAlign", {"pooled_size": (7, 7), "sample_ratio": 2}),
        ("_contrib_ROIAlign", {"pooled_size": (2, 3), "position_sensitive": True}),
        ("_contrib_PSROIPooling", {"pooled_size": 3, "output_dim": 2}),
        ("_contrib_PSROIPooling", {"pooled_size": 5, "output_dim": 4, "group_size": 2}),
    ],
)
def test_region_pooling(name, params, scale, dtype):
    inputs = [values(2, 18, 10, 9, dtype=dtype), regions(dtype)]
    check(name, inputs, gradients=True, spatial_scale=scale, **params)


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("_contrib_ROIAlign", {"pooled_size": (2, 2)}),
        ("_contrib_PSROIPooling", {"pooled_size": 3, "output_dim": 14}),
    ],
)
def test_gradients_of_many_channels(name, params):
    inputs = [values(2, 150, 6, 5), regions("float32")]
    check(name, inputs, gradients=[0], spatial_scale=0.15, **params)


@pytest.mark.parametrize("dtype", WIDE_FLOATS)
@pytest.mark.parametrize(
    ("offsets", "params"),
    [
        (None, {"pooled_size": 3, "group_size": 3, "output_dim": 2, "sample_per_part": 2}),
        ((2, 3, 3), {"pooled_size": 3, "group_size": 1, "output_dim": 18}),
        ((4, 2, 2), {"pooled_size": 5, "group_size": 2, "output_dim": 4, "part_size": 2}),
        ((6, 2, 2), {"pooled_size": 2, "group_size": 2, "output_dim": 3, "sample_per_part": 4}),
    ],
    ids=str,
)
def test_deformable_pooling(offsets, params, dtype):
    inputs = [values(2, 18, 10, 9, dtype=dtype), regions(dtype)]
    inputs += [values(30, *offsets, dtype=dtype)] if offsets else []
    params = params | {"spatial_scale": 0.23, "trans_std": 0.1, "no_trans": not offsets}
    check(DEFORMABLE, inputs, gradients=[0, 2] if offsets else [0], **params)


def test_deformable_pooling_edges():
    x, rois = np.ones((1, 4, 5, 5), "float32"), np.array([[0, 1, 1, 3, 3]], "float32")
    params = {"spatial_scale": 1, "pooled_size": 2, "group_size": 1, "output_dim": 4}
    for wild in WILD:
        offsets = np.full((1, 2, 2, 2), wild, "float32")
        assert not run(DEFORMABLE, [x, rois, offsets], trans_std=1, **params)[0].any()
    for shape in [(1, 3, 2, 2), (1, 6, 2, 2), (2, 2, 2, 2), (1, 2, 1, 2)]:
        assert "trans" in refusal(DEFORMABLE, [x, rois, values(*shape)], **params)
    assert "names image" in refusal(DEFORMABLE, [x, rois + 1], no_trans=True, **params)


@pytest.mark.parametrize("dtype", WIDE_FLOATS)
@pytest.mark.parametrize("sampling_ratio", [-1, 2])
def test_rotated_regions(sampling_ratio, dtype):
    rois = np.column_stack([regions(dtype), values(30, low=-400, high=400)]).astype(dtype)
    rois[:3, 1:5] = [[20, 20, 900, 700], [-200, 30, 600, 90], [15, 15, 0, 0]]
    params = {"pooled_size": (3, 2), "spatial_scale": 0.25, "sampling_ratio": sampling_ratio}
    check(ROTATED, [values(2, 3, 10, 9, dtype=dtype), rois], **params)


def test_wild_rotated_regions_stay_inside_the_data():
    rois = np.tile(np.float32([0, 2, 2, 3, 3, 40]), (5, len(WILD), 1))
    for column in range(5):
        rois[column, :, 1 + column] = WILD
    inputs = [np.ones((1, 2, 5, 5), "float32"), rois.reshape(-1, 6)]
    [y] = run(ROTATED, inputs, pooled_size=(2, 2), spatial_scale=1)
    assert ((y >= 0) & (y < 1.001)).all()


@pytest.mark.parametrize("name", POOLINGS)
def test_region_pooling_in_float16(name):
    inputs = [values(2, 8, 10, 9, dtype="float16"), regions("float16").round()]
    check(name, inputs, 2e-2, spatial_scale=0.25, **POOLINGS[name])


def test_roi_align_counts_the_samples_outside_the_image():
    rois = np.array([[0, -300, -200, 400, 100], [0, -90, 1, 3, 250]], "float32")
    inputs = [values(1, 2, 6, 5, low=1), rois]
    check("_contrib_ROIAlign", inputs, 1e-4, spatial_scale=1, pooled_size=(2, 1))


@pytest.mark.parametrize("name", POOLINGS)
def test_wild_regions_stay_inside_the_data(name):
    x, params = np.ones((2, 8, 5, 5), "float32"), {"spatial_scale": 1, **POOLINGS[name]}
    rois = np.array([[1, a, 0, b, 3] for a in [1, *WILD] for b in [3, *WILD]], "float32")
    for rows in [rois, rois[:, [0, 2, 1, 4, 3]]]:
        [y] = run(name, [x, rows], **params)
        assert ((y >= 0) & (y < 1.001)).all()
    for index in [-1, np.nan]:
        assert not run(name, [x, np.array([[index, 0, 0, 3, 3]], "float32")], **params)[0].any()
    for index in [2, 1e30]:
        inputs = [x, np.array([[index, 0, 0, 3, 3]], "float32")]
        if name == "ROIPooling":
            assert not run(name, inputs, **params)[0].any()
        else:
            assert "names image" in refusal(name, inputs, **params)


@pytest.mark.parametrize("name", POOLINGS)
def test_region_pooling_refusals(name):
    params = {"spatial_scale": 1, **POOLINGS[name]}
    check_refused(name, [values(2, 8, 5, 5), values(3, 4)], **params)
    check_refused(name, [values(8, 5, 5), values(3, 5)], **params)
    refusal(name, [values(2, 8, 5, 5), values(3, 5)], **params | {"pooled_size": 0})


def test_position_sensitive_pooling_needs_its_channels():
    inputs = [values(1, 7, 5, 5), np.zeros((1, 5), "float32")]
    params = {"spatial_scale": 1, "pooled_size": (2, 2), "position_sensitive": True}
    check_refused("_contrib_ROIAlign", inputs, **params)
    message = refusal("_contrib_PSROIPooling", inputs, spatial_scale=1, pooled_size=2, output_dim=2)
    assert "8 channels" in message


def maxima_and_positions(x, rois):
    outputs = [mx.nd.zeros((len(rois), x.shape[1], 2, 3), dtype=t) for t in ["float32", "int64"]]
    mx.nd.ROIPooling(mx.nd.array(x), mx.nd.array(rois), (2, 3), 0.25, out=outputs)
    return outputs


def test_roi_pooling_records_where_the_maxima_are():
    x = values(2, 3, 10, 9)
    maxima, positions = outcome(maxima_and_positions, x, regions("float32"))
    np.testing.assert_array_equal(maxima, np.where(positions < 0, 0, x.ravel()[positions]))


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"sizes": (0.2, 0.7), "ratios": (2, 1, 0.5)},
        {"sizes": (0.9,), "ratios": (1, 3), "clip": True},
        {"steps": (0.1, 0.3), "offsets": (0, 0.75)},
    ],
)
def test_priors(params):
    check("_contrib_MultiBoxPrior", [values(2, 3, 4, 7)], **params)


@pytest.mark.parametrize(
    "params", [{"sizes": ()}, {"steps": (1,)}, {"steps": (1, -1)}, {"offsets": (0, 2)}]
)
def test_prior_refusals(params):
    assert next(iter(params)) in refusal("_contrib_MultiBoxPrior", [values(1, 1, 2, 2)], **params)


def predictions():
    # Scores are rounded so that there are ties.
    return [values(2, 4, 90, low=0, high=1).round(2), values(2, 360), boxes(1, 90)]


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"threshold": 0.7, "clip": False},
        {"threshold": 2},
        {"nms_threshold": 0.2, "force_suppress": True},
        {"nms_threshold": 0},
        {"nms_topk": 20, "threshold": 0.5},
        {"variances": (0.2, 0.1, 0.3, 0.4), "background_id": -1},
    ],
)
def test_detection(params):
    check(DETECTION, predictions(), **params)


def test_the_background_may_be_any_class():
    scores, *boxes = predictions()
    last = scores.shape[1] - 1
    moved = run(DETECTION, [np.roll(scores, -1, axis=1), *boxes], background_id=last)
    assert_same(moved, run(DETECTION, [scores, *boxes]))


def test_detection_refusals():
    scores, offsets, anchors = predictions()
    check_refused(DETECTION, [scores, offsets[:, 4:], anchors])
    check_refused(DETECTION, [scores, offsets, anchors[:, 1:]])
    refusal(DETECTION, [scores, offsets[:1], anchors])
    refusal(DETECTION, [scores, offsets, anchors], variances=(1, 1))


def proposal_inputs(batch, anchors=12):
    info = np.array([[150, 200, 1.5], [100, 208, 1]], "float32")[:batch]
    scores = values(batch, 2 * anchors, 10, 13, low=0, high=1).round(3)
    return [scores, values(batch, 4 * anchors, 10, 13, low=-0.6, high=0.6), info]


@pytest.mark.parametrize(
    ("name", "batch"), [("_contrib_Proposal", 1), ("_contrib_MultiProposal", 2)]
)
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"output_score": True, "rpn_pre_nms_top_n": 50, "rpn_post_nms_top_n": 70},
        {"output_score": True, "rpn_pre_nms_top_n": -1, "threshold": 0.3, "rpn_min_size": 60},
        {"iou_loss": True, "rpn_post_nms_top_n": 20},
        {"scales": (1, 2.5, 3), "ratios": (0.3, 1, 1.5, 4), "feature_stride": 17},
    ],
)
def test_proposals(name, batch, params):
    check(name, proposal_inputs(batch), **params)


def test_proposal_refusals():
    name = "_contrib_Proposal"
    refusal(name, proposal_inputs(2))
    assert "two channels" in refusal(name, proposal_inputs(1, anchors=9))
    assert "im_info" in refusal(name, proposal_inputs(1), feature_stride=8)
    refusal(name, proposal_inputs(1), feature_stride=0)
    refusal(name, proposal_inputs(1), rpn_post_nms_top_n=-1)


def records(*shape, dtype="float32"):
    """Rows of class, score, corners and one more number."""
    classes = values(*shape, 1, low=-1, high=3).round()
    scores = values(*shape, 1, low=-0.2, high=1, seed=5).round(1)
    return np.concatenate([classes, scores, boxes(*shape), values(*shape, 1)], -1).astype(dtype)


@pytest.mark.parametrize("dtype", WIDE_FLOATS)
@pytest.mark.parametrize("shape", [(150,), (2, 3, 40)])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"id_index": 0, "overlap_thresh": 0.2},
        {"id_index": 0, "force_suppress": True, "background_id": 1},
        {"topk": 11, "valid_thresh": 0.45},
        {"topk": 0},
        {"valid_thresh": 2},
        {"score_index": 6, "overlap_thresh": 0.8},
        {"in_format": "center", "out_format": "center"},
        {"in_format": "center"},
        {"out_format": "center"},
    ],
)
def test_nms(params, shape, dtype):
    # The original's gradient overlooks a change of format. The sweep checks ours.
    keeps_format = params.get("in_format") == params.get("out_format")
    check(NMS, [records(*shape, dtype=dtype)], gradients=keeps_format, **params)


def nms_with_sources(x):
    outputs = [mx.nd.zeros(x.shape), mx.nd.zeros((*x.shape[:-1], 1))]
    mx.nd.contrib.box_nms(mx.nd.array(x), id_index=0, out=outputs)
    return outputs


def test_nms_records_the_source_of_each_row():
    agree(nms_with_sources, records(3, 20))


def test_nms_converts_boxes_that_start_left_of_the_image():
    [y] = run(NMS, [np.array([[0, 1, -2, 0, 4, 2]], "float32")], out_format="center")
    assert y.tolist() == [[0, 1, 1, 1, 6, 2]]


@pytest.mark.parametrize(
    "params",
    [{"coord_start": 4}, {"coord_start": -1}, {"score_index": 3}, {"id_index": 1}, {"id_index": 7}],
)
def test_nms_refusals(params):
    check_refused(NMS, [records(5)], **params)


@pytest.mark.parametrize("wild", WILD)
def test_wild_predictions_are_survived(wild):
    def spoiled(x):
        return np.where(values(*x.shape, seed=7) > 1.5, np.float32(wild), x)

    [y] = run(NMS, [spoiled(records(2, 60))], id_index=0)
    assert (y[:, :-1, 1] >= y[:, 1:, 1]).all()
    [y] = run(DETECTION, [spoiled(x) for x in predictions()])
    assert set(y[..., 0].flat) <= {-1, 0, 1, 2}
    scores, offsets, info = proposal_inputs(2)
    [y] = run("_contrib_MultiProposal", [spoiled(scores), spoiled(offsets), info])
    assert y[:, 0].tolist() == [0] * 300 + [1] * 300


@pytest.mark.parametrize("dtype", ["float16", *WIDE_FLOATS])
@pytest.mark.parametrize("box_format", ["corner", "center"])
def test_iou_and_decode(box_format, dtype):
    lhs, rhs = boxes(2, 9, dtype=dtype), boxes(7, dtype=dtype)
    lhs[0, 0] = rhs[0] = 0
    check("_contrib_box_iou", [lhs, rhs], format=box_format)
    inputs = [values(3, 200, 4, dtype=dtype), boxes(1, 200, dtype=dtype)]
    check("_contrib_box_decode", inputs, format=box_format)
    factors = {"std0": 0.1, "std1": 0.2, "std2": 0.3, "std3": 0.4}
    check("_contrib_box_decode", inputs, format=box_format, clip=0.3, **factors)


def test_iou_and_decode_refusals():
    check_refused("_contrib_box_iou", [values(4), boxes(2)])
    check_refused("_contrib_box_iou", [boxes(2), values(2, 5)])
    check_refused("_contrib_box_decode", [values(1, 3, 5), boxes(1, 3)])
    refusal("_contrib_box_decode", [values(1, 3, 4), boxes(1, 2)])


def encode_inputs(dtype):
    samples, matches = values(2, 9).round().clip(-1, 1), values(2, 9, low=0, high=3, seed=1) // 1
    inputs = [samples, matches, boxes(2, 9), boxes(2, 3), values(4), values(4, low=0.1)]
    return [x.astype(dtype) for x in inputs]


@pytest.mark.parametrize("dtype", WIDE_FLOATS)
def test_encode(dtype):
    check("_contrib_box_encode", encode_inputs(dtype))


def test_decode_undoes_encode_with_anchors_for_each_image():
    samples, matches, anchors, refs, _, _ = encode_inputs("float64")
    inputs = [np.ones_like(samples), matches, anchors, refs, np.zeros(4), np.ones(4)]
    offsets, _ = run("_contrib_box_encode", inputs)
    [decoded] = run("_contrib_box_decode", [offsets, anchors], format="corner")
    np.testing.assert_allclose(decoded, refs[[[0], [1]], matches.astype(int)])


@pytest.mark.parametrize("match", [-1, 3, np.nan, 1e30])
def test_encode_checks_the_matches_of_positive_samples(match):
    inputs = encode_inputs("float32")
    inputs[0][1, 2], inputs[1][1, 2] = 0, match
    assert not run("_contrib_box_encode", inputs)[0][1, 2].any()
    inputs[0][1, 2] = 1
    assert "reference boxes" in refusal("_contrib_box_encode", inputs)


@pytest.mark.parametrize(
    ("name", "shapes", "params", "expected"),
    [
        (NMS, [(2, 0, 6)], {}, (2, 0, 6)),
        ("_contrib_box_iou", [(3, 4), (0, 4)], {}, (3, 0)),
        (DETECTION, [(1, 0, 2), (1, 8), (1, 2, 4)], {}, (1, 2, 6)),
        *[
            (name, shapes, {"spatial_scale": 1, **params}, (shapes[1][0], depth, 2, 2))
            for (name, params), depth in zip(POOLINGS.items(), [8, 8, 2], strict=True)
            for shapes in [[(1, 8, 3, 3), (0, 5)], [(1, 8, 0, 3), (2, 5)]]
        ],
    ],
)
def test_empty_arrays(name, shapes, params, expected):
    with mx.np_shape():
        result = outcome(call, name, [np.zeros(shape, "float32") for shape in shapes], params)
    assert result["outputs"][0].shape == expected
