"""Operators for sparse arrays, on dense ones. ops/test_sparse.py gives them sparse ones."""

import numpy as np
from operator_check import values
from sweep_row import row, rows

X = values(4, 3, dtype="float64", low=1, high=2)

ROWS = [
    row("cast_storage", [X], stype="default"),
    row("_square_sum", [X], axis=1),
    row("_scatter_elemwise_div", [X, X + 1]),
    *rows("_scatter_plus_scalar _scatter_minus_scalar", [X], scalar=2),
    row("_contrib_SparseEmbedding", [np.array([3, 0]), X], input_dim=4, output_dim=3),
]
