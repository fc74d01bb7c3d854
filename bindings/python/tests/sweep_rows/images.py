"""Operators that resample images, and those of object detectors."""

import numpy as np
from operator_check import values
from sweep_row import REFUSED, ZERO, row, rows

from .products import doubles


def shares(*shape):
    return values(*shape, dtype="float64", low=0.05, high=0.95)


def boxes(*shape):
    start = shares(*shape, 2) / 2
    return np.concatenate([start, start + 0.4], -1)


[IMAGES] = doubles((2, 4, 5, 6))
AFFINE = {"transform_type": "affine", "target_shape": (3, 4)}
WINDOW = {"kernel": (2, 3), "stride": (2, 1), "pad": (1, 0)}
FILTERS = WINDOW | {"num_filter": 6, "num_group": 2, "num_deformable_group": 2}
OFFSETS, MASK, WEIGHT, BIAS = doubles((2, 24, 3, 4), (2, 12, 3, 4), (6, 2, 2, 3), (6,))
REGIONS = np.array([[0, 1, 2, 9, 7], [1, -3, 0, 6, 12], [0, 4.5, 1, 8, 5]], "float64")
POOLING = {"spatial_scale": 0.45, "gradient": [0], "empty": [1]}
RECORDS = np.concatenate([shares(2, 6, 2), boxes(2, 6)], -1)
PROPOSAL = {"scales": (1,), "ratios": (1,), "rpn_post_nms_top_n": 4, "gradient": ZERO}


def predictions(batch):
    return [shares(batch, 2, 3, 3), shares(batch, 4, 3, 3), np.tile([48.0, 48, 1], (batch, 1))]


SPATIAL = [
    row("Crop", [IMAGES], num_args=1, h_w=(2, 3), offset=(1, 2)),
    row("UpSampling", [IMAGES, *doubles((2, 1, 5, 3))], num_args=2, scale=2, sample_type="nearest"),
    row(
        "UpSampling", [IMAGES, *doubles((4, 1, 4, 4))], num_args=2, scale=2, sample_type="bilinear"
    ),
    row("_contrib_BilinearResize2D", [IMAGES], height=9, width=4),
    row("_contrib_BilinearResize2D", [IMAGES], height=3, width=11, align_corners=False),
    row("_contrib_BilinearResize2D", [IMAGES, *doubles((2, 1, 7, 2))], mode="like"),
    row("BilinearSampler", [IMAGES, doubles((2, 2, 3, 4))[0] * 0.7]),
    row("GridGenerator", doubles((2, 6)), **AFFINE),
    row("GridGenerator", doubles((3, 2, 4, 5)), transform_type="warp"),
    row("SpatialTransformer", [IMAGES, shares(2, 6) - 0.3], sampler_type="bilinear", **AFFINE),
    row("Correlation", doubles(IMAGES.shape, IMAGES.shape), kernel_size=3, pad_size=1),
    row("Correlation", doubles(IMAGES.shape, IMAGES.shape), stride1=2, is_multiply=False),
    row("im2col", [IMAGES], **WINDOW),
    row("im2col", [IMAGES[0]], kernel=(2,), dilate=(2,)),
    row("im2col", [IMAGES[None]], kernel=(2, 2, 2), pad=(1, 0, 1)),
    row("col2im", doubles((2, 18, 12)), output_size=(5, 6), **WINDOW),
    row("_contrib_DeformableConvolution", [IMAGES, OFFSETS, WEIGHT, BIAS], **FILTERS),
    row(
        "_contrib_ModulatedDeformableConvolution", [IMAGES, OFFSETS, MASK, WEIGHT, BIAS], **FILTERS
    ),
]

DETECTION = [
    *rows("ROIPooling _contrib_ROIAlign", [IMAGES, REGIONS], pooled_size=(2, 3), **POOLING),
    row("_contrib_PSROIPooling", [IMAGES, REGIONS], pooled_size=2, output_dim=1, **POOLING),
    row(
        "_contrib_DeformablePSROIPooling",
        [IMAGES, REGIONS, *doubles((3, 4, 2, 2))],
        **POOLING | {"gradient": [0, 2], "empty": [1, 2]},
        **{"pooled_size": 2, "group_size": 1, "output_dim": 4},
        **{"sample_per_part": 2, "trans_std": 0.1},
    ),
    row(
        "_contrib_RROIAlign",
        [IMAGES, np.column_stack([REGIONS, [30, -100, 0]])],
        **POOLING | {"pooled_size": (2, 3), "gradient": REFUSED},
    ),
    row("_contrib_box_nms", [RECORDS]),
    row("_contrib_box_nms", [RECORDS], in_format="center"),
    row("_contrib_box_nms", [RECORDS], out_format="center"),
    row("_contrib_box_iou", [boxes(3), boxes(2)], gradient=ZERO),
    row("_contrib_box_decode", [shares(2, 3, 4), boxes(1, 3)], gradient=ZERO),
    row(
        "_contrib_box_encode",
        [shares(2, 3), np.zeros((2, 3)), boxes(2, 3), boxes(2, 1), shares(4), shares(4)],
        gradient=ZERO,
    ),
    row("_contrib_bipartite_matching", [shares(2, 3, 4)], threshold=0.2, gradient=ZERO),
    row("_contrib_MultiBoxPrior", [IMAGES], gradient=ZERO),
    row("_contrib_MultiBoxDetection", [shares(2, 3, 5), shares(2, 20), boxes(1, 5)], gradient=ZERO),
    row(
        "_contrib_MultiBoxTarget",
        [boxes(1, 5), RECORDS[..., 1:], shares(2, 3, 5)],
        gradient=ZERO,
        empty=[1, 2],
    ),
    row("_contrib_Proposal", predictions(1), empty=REFUSED, **PROPOSAL),
    row("_contrib_MultiProposal", predictions(2), **PROPOSAL),
]

ROWS = SPATIAL + DETECTION
