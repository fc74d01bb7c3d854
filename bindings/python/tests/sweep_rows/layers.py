"""Activations, normalisation, pooling, softmax, losses and sequence operators."""

import numpy as np
from operator_check import values
from sweep_row import DEFINED, REFUSED, row, rows

from .products import doubles

[IMAGES] = doubles((3, 4, 5, 6))
[MATRIX] = doubles((3, 4))
LABELS = np.array([0.0, 3.0, 1.0])
LENGTHS = np.array([3, 1, 2, 3])


def with_vectors(count, length=4):
    return [IMAGES, *(values(length, dtype="float64", low=0.5, seed=i) for i in range(count))]


ACTIVATIONS = [
    *(
        row("Activation", [MATRIX], act_type=function)
        for function in ["relu", "sigmoid", "softrelu", "softsign", "tanh"]
    ),
    *(row("LeakyReLU", [MATRIX], act_type=kind) for kind in ["elu", "gelu", "leaky", "selu"]),
    row("LeakyReLU", with_vectors(1), act_type="prelu"),
    row("LeakyReLU", [MATRIX], act_type="rrelu", training=True, random=True),
    row("clip", [MATRIX], a_min=-1, a_max=0.5),
    *rows("hard_sigmoid smooth_l1", [MATRIX]),
]

BATCH_NORMS = "BatchNorm BatchNorm_v1 _contrib_BatchNormWithReLU"
AFFINE = {"fix_gamma": False, "gradient": [0, 1, 2]}
NORMALIZATION = [
    *rows(BATCH_NORMS, with_vectors(4), **AFFINE),
    *rows(BATCH_NORMS, with_vectors(4), training=True, **AFFINE),
    row("_contrib_SyncBatchNorm", with_vectors(4), training=True, key="layer", **AFFINE),
    row("LayerNorm", with_vectors(2), axis=1),
    row("LayerNorm", with_vectors(2, 6)),
    row("InstanceNorm", with_vectors(2)),
    row("GroupNorm", with_vectors(2, 2), num_groups=2),
    *(row("L2Normalization", [IMAGES], mode=mode) for mode in ["channel", "instance", "spatial"]),
    row("LRN", [IMAGES], nsize=3, alpha=0.5),
]

WINDOWS = {"kernel": (3, 2), "stride": (2, 1), "pad": (1, 1)}
POOLING = [
    *(
        row(name, [IMAGES], pool_type=kind, **WINDOWS)
        for name in ["Pooling", "Pooling_v1"]
        for kind in ["max", "avg", "sum"]
    ),
    row("Pooling", [IMAGES], pool_type="lp", p_value=2, layout="NHWC", **WINDOWS),
    row(
        "Pooling",
        [IMAGES],
        pool_type="avg",
        pooling_convention="full",
        kernel=(2, 3),
        stride=(2, 2),
    ),
    row("Pooling", [IMAGES], pool_type="avg", global_pool=True),
    row("_contrib_AdaptiveAvgPooling2D", [IMAGES], output_size=(2, 4)),
]

SOFTMAX = [
    *rows("softmax log_softmax softmin", [IMAGES], axis=1, temperature=2),
    row("softmax", [MATRIX, LENGTHS[:3]], use_length=True),
    row("SoftmaxActivation", [IMAGES]),
    row("softmax_cross_entropy", [MATRIX, LABELS], gradient=[0]),
]

LOSSES = [
    *rows("SoftmaxOutput SVMOutput", [MATRIX, LABELS], gradient=DEFINED),
    *rows(
        "LinearRegressionOutput LogisticRegressionOutput MAERegressionOutput",
        doubles((3, 4), (3, 4)),
        gradient=DEFINED,
    ),
    row("MakeLoss", [MATRIX], gradient=DEFINED),
    row("IdentityAttachKLSparseReg", with_vectors(1), gradient=DEFINED),
    row("CTCLoss", [*doubles((5, 2, 3)), np.array([[1, 1], [2, 0]])]),
]

SEQUENCES = [
    *rows("SequenceMask SequenceReverse", [IMAGES]),
    row("SequenceMask", [IMAGES, LENGTHS], use_sequence_length=True, value=2),
    row("SequenceReverse", [IMAGES, LENGTHS], use_sequence_length=True),
    row("SequenceLast", [IMAGES, LENGTHS], use_sequence_length=True, empty=REFUSED),
    row("SequenceLast", [IMAGES], axis=1),
]

OTHERS = [
    row("Dropout", [IMAGES], training=True, random=True, axes=(1,)),
    *rows("_contrib_round_ste _contrib_sign_ste", [MATRIX], gradient=DEFINED),
    row("_contrib_gradientmultiplier", [MATRIX], scalar=3, gradient=DEFINED),
    row("_contrib_quadratic", [MATRIX], a=2, b=-1, c=3),
    row("_contrib_allclose", [MATRIX, MATRIX], gradient=REFUSED),
]

ROWS = ACTIVATIONS + NORMALIZATION + POOLING + SOFTMAX + LOSSES + SEQUENCES + OTHERS
