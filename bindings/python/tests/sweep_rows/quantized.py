"""Operators on quantized numbers. A range is the same however many rows the data has."""

import numpy as np
from operator_check import values
from sweep_row import REFUSED, ZERO, row, rows


def codes(*shape, dtype="int8", seed=0):
    limits = np.iinfo(dtype)
    return values(*shape, dtype=dtype, low=limits.min, high=limits.max, seed=seed)


def floats(*numbers):
    return [np.array([number], "float32") for number in numbers]


def quantized(names, inputs, /, **options):
    names = " ".join(f"_contrib_{name}" for name in names.split())
    return rows(names, inputs, gradient=ZERO, **options)


DATA, IMAGE, RANGE = values(3, 8), codes(3, 2, 5, 5), floats(-2, 1.5)
VECTORS = [values(2, low=0.5, seed=seed) for seed in range(4)]
LSTM = [codes(3, 2, 4, dtype="uint8"), values(64), *[values(1, 2, 2)] * 2, *floats(60, 128)]
CALIBRATED = {"min_calib_range": -3, "max_calib_range": 2}
HISTOGRAM = [np.float32([1, 0, 3, 9, 20, 8, 2, 0, 1]), np.linspace(-1, 1, 10, dtype="float32")]

ROWS = [
    *quantized("quantize", [DATA, *RANGE], out_type="int8"),
    *quantized("quantize_v2 quantize_asym intgemm_maxabsolute", [DATA]),
    *quantized("quantize_v2", [DATA], **CALIBRATED),
    *quantized("requantize dequantize", [codes(3, 8, dtype="int32"), *RANGE]),
    *quantized("quantized_flatten", [IMAGE, *RANGE]),
    *quantized("quantized_act", [IMAGE, *RANGE], act_type="relu"),
    *quantized("quantized_pooling", [IMAGE, *RANGE], kernel=(2, 2)),
    *quantized("quantized_pooling", [IMAGE, *RANGE], kernel=(3, 3), pool_type="avg"),
    *quantized("quantized_batch_norm", [IMAGE, *VECTORS, *RANGE], **CALIBRATED),
    *quantized("quantized_concat", [IMAGE, IMAGE, *RANGE, *floats(-1, 3)], num_args=2),
    *quantized("quantized_elemwise_add quantized_elemwise_mul", [IMAGE, IMAGE, *RANGE * 2]),
    *quantized(
        "quantized_conv",
        [IMAGE, codes(4, 2, 3, 3), codes(4), *RANGE * 3],
        kernel=(3, 3),
        num_filter=4,
    ),
    *quantized(
        "quantized_fully_connected", [IMAGE, codes(4, 50), codes(4), *RANGE * 3], num_hidden=4
    ),
    *quantized(
        "quantized_embedding",
        [np.float32([1, 0, 3]), codes(4, 2), *RANGE],
        input_dim=4,
        output_dim=2,
        empty=[0],
    ),
    *quantized("quantized_rnn", LSTM, mode="lstm", state_size=2, num_layers=1),
    *quantized("intgemm_prepare_data intgemm_prepare_weight", [DATA, *floats(1.5)]),
    *quantized("intgemm_take_weight", [codes(4, 8), np.int32([3, 1])], empty=[1]),
    *quantized(
        "intgemm_fully_connected", [DATA, codes(4, 8), *floats(0.1), values(4)], num_hidden=4
    ),
    row(
        "_contrib_calibrate_entropy",
        HISTOGRAM,
        num_quantized_bins=3,
        gradient=REFUSED,
        empty=REFUSED,
    ),
]
