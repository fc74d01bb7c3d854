"""Operators that make, rearrange, index, reduce or sort arrays."""

import numpy as np
from sweep_row import REFUSED, ZERO, row, rows

from .products import doubles


def whole(items):
    return np.array(items, "int32")


[X], [IMAGES], [THIN] = doubles((2, 3, 4)), doubles((2, 4, 4, 6)), doubles((2, 1, 3))
REGION = {"begin": (None, 2), "end": (None, None), "step": (1, -2)}
BORDERS = (0, 0, 0, 0, 1, 3, 2, 0)

CREATION = [
    *rows("_zeros _ones", shape=(2, 3)),
    row("_full", shape=(2, 3), value=2.5),
    row("_zeros_without_dtype", shape=(2, 3), dtype=1),
    row("_arange", start=1, stop=7),
    row("_linspace", start=1, stop=7, num=4),
    row("_eye", N=3),
    *rows("zeros_like ones_like _contrib_arange_like", [X], gradient=ZERO),
]

SHAPE = [
    row("Reshape", [X], shape=(0, 6, 2)),
    row("reshape_like", doubles((2, 6), (2, 3, 2))),
    *rows("Flatten transpose", [X]),
    row("_CrossDeviceCopy", [X]),
    row("expand_dims", [X], axis=1),
    row("squeeze", [THIN]),
    *rows("shape_array size_array", [X], gradient=ZERO),
    row("SwapAxis", [X], dim1=0, dim2=-1),
    row("reverse", [X], axis=(0, 2)),
    *rows("depth_to_space space_to_depth", [IMAGES], block_size=2),
    *rows("Concat _rnn_param_concat", doubles((2, 3), (2, 1), (2, 2)), num_args=3),
    row("stack", doubles((2, 3), (2, 3)), num_args=2, axis=1),
    row("SliceChannel", [X], num_outputs=3, squeeze_axis=True),
    row("_split_v2", [X], indices=(1, 2), axis=2),
    row("slice", [X], **REGION),
    row("slice_axis", [X], axis=2, begin=1, end=-1),
    row("slice_like", doubles((2, 3, 4), (2, 2, 1))),
    row("_slice_assign", doubles((2, 3, 4), (2, 2, 4)), **REGION),
    row("_slice_assign_scalar", [X], scalar=3, **REGION),
    row("tile", [X], reps=(2, 1, 3, 2)),
    row("repeat", [X], repeats=2, axis=1),
    row("broadcast_axis", [THIN], axis=1, size=4),
    row("broadcast_to", [THIN], shape=(0, 4, 3)),
    row("broadcast_like", doubles((2, 1), (2, 3))),
    *[row("Pad", [IMAGES], mode=m, pad_width=BORDERS) for m in ["constant", "edge", "reflect"]],
]

INDEX = [
    row("take", [X, whole([[2, 9], [-1, 0], [1, 1]])], axis=1, mode="wrap"),
    row("Embedding", [whole([[2, 0], [2, 7]]), X[0]], input_dim=3, output_dim=4),
    row("pick", [X, whole([[2, 0, 1, 1], [0, 5, 2, 2]])], axis=1),
    row("batch_take", [X[0], whole([3, 0, 3])]),
    row("gather_nd", [X, whole([[1, 0, 1], [2, -1, 2]])]),
    row("scatter_nd", [X[0], whole([[1, 0, 1], [2, 2, 0]])], shape=X.shape, empty=REFUSED),
    row("_scatter_set_nd", [X, X[0], whole([[1, 0, 1], [2, 2, 0]])], shape=X.shape, empty=REFUSED),
    row("_contrib_index_copy", [X[0], whole([2, 0]), X[1, :2]], empty=[1, 2]),
    row("_contrib_boolean_mask", [X[0], whole([1, 0, -2])], sized_by_data=True),
    row("where", [whole([1, 0]), *doubles((2, 3), (2, 3))]),
    row("diag", [X], k=1, axis2=2),
    row("diag", [X[0, 0]], k=-1),
    row("one_hot", [np.array([1.0, 0, 5])], depth=3, gradient=ZERO),
    row("_onehot_encode", [np.array([1.0, 0, 3]), X[0]], gradient=REFUSED),
    row("fill_element_0index", [X[0], X[1, :, 0], np.array([1.0, 0, 3])], gradient=REFUSED),
    row("_ravel_multi_index", [np.eye(2, 3)], shape=(2, 3), gradient=ZERO, empty=REFUSED),
    row("_unravel_index", [np.array([5.0, 1])], shape=(2, 3), gradient=ZERO),
    row("_contrib_index_array", [X], gradient=ZERO),
]

REDUCE = [
    *rows("sum mean prod nansum nanprod norm", [X], axis=(0, 2)),
    *rows("max min", [X], axis=1, keepdims=True, empty=REFUSED),
    row("norm", [X], ord=1),
    row("moments", [X], axes=(1,)),
    *rows("argmax argmin", [X], axis=1, gradient=ZERO),
    row("argmax_channel", [X], gradient=ZERO),
    row("_histogram", [X], bin_cnt=3, range=(-1, 1), gradient=REFUSED),
    row("sort", [X], axis=1),
    row("sort", [X], axis=None),
    row("argsort", [X], gradient=ZERO),
    row("topk", [X], axis=1, k=2, ret_typ="both", dtype="int32"),
    row("topk", [X], ret_typ="mask", gradient=ZERO),
]

ROWS = CREATION + SHAPE + INDEX + REDUCE
