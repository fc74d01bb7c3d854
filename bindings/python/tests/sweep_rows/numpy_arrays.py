"""NumPy operators that are not elementwise."""

import numpy as np
from sweep_row import REFUSED, ZERO, row, rows

from .products import doubles

X, Y, MATRIX, VECTOR, SQUARE = doubles((2, 3, 4), (2, 3, 4), (3, 4), (4,), (3, 3))
MASK, PLACES = X > 0, np.array([2, 0, 2])

CREATION = [
    *rows("_npi_zeros _npi_ones _npi_identity", shape=(3, 3)),
    row("_npi_arange", start=1, stop=7),
    row("_npi_logspace", start=1, stop=2, num=3),
    row("_npi_eye", N=2, M=3),
    row("_npi_indices", dimensions=(2, 3)),
    *rows("_npi_hanning _npi_hamming _npi_blackman", M=5),
    row("_npi_full_like", [X], fill_value=2, gradient=ZERO),
    row("_npi_diag_indices_from", [SQUARE], gradient=ZERO, empty=REFUSED),
]

SHAPE = [
    *rows("_np_copy _np_transpose _np_squeeze _np_diagflat _npi_tril", [X]),
    row("_np_moveaxis", [X], source=(0, 1), destination=(2, 0)),
    row("_npi_flip", [X], axis=(0, -1)),
    row("_npi_rot90", [X], k=3, axes=(0, 2)),
    row("_np_roll", [X], shift=(1, -3), axis=(0, 2)),
    row("_np_roll", [X], shift=5),
    row("_np_reshape", [X], newshape=(-1, 6)),
    row("_npx_reshape", [X], newshape=(-2, -5)),
    row("_npi_broadcast_to", [MATRIX], shape=(2, -2, 4)),
    *rows("_npi_stack _npi_vstack _npi_hstack _npi_dstack _npi_column_stack", [X, Y]),
    row("_npi_concatenate", [X, Y], axis=-1),
    row("_npi_concatenate", [X, MATRIX], axis=None),
    *rows("_np_atleast_1d _np_atleast_2d _np_atleast_3d", [VECTOR, MATRIX], gradient=ZERO),
    *rows("_npi_hsplit _npi_dsplit", [X], indices=(0, 1)),
    *rows("_np_diag _npi_tril", [VECTOR], k=-1),
    row("_np_diag", [MATRIX], k=1),
    *rows("_np_diagonal _np_trace", [X], offset=1, axis1=2, axis2=1),
    *[
        row("_npi_pad", [X], pad_width=((0, 0), (4, 1), (2, 5)), mode=mode)
        for mode in "constant edge reflect symmetric maximum minimum".split()
    ],
    row("_npi_delete", [X], int_ind=1, axis=1, gradient=REFUSED, sized_by_data=True),
    row("_npi_insert_scalar", [X, VECTOR], int_ind=1, axis=1, gradient=REFUSED),
    row("_npi_insert_slice", [X], val=7, step=2, axis=2, gradient=REFUSED),
    row("_npi_insert_tensor", [X, MATRIX, PLACES], axis=1, gradient=REFUSED),
]

MASKS = [
    row("_npi_where", [MASK, X, MATRIX]),
    *rows("_npi_where_lscalar _npi_where_rscalar", [MASK, X], scalar=2),
    row("_npi_where_scalar2", [np.round(X)], x=1, y=2, gradient=ZERO),
    row("_npi_boolean_mask_assign_scalar", [X, MASK], value=2, gradient=ZERO),
    row("_npi_boolean_mask_assign_tensor", [X, MASK[:, :, 0], VECTOR], gradient=ZERO),
    row("_npx_nonzero", [np.round(X)], gradient=ZERO, sized_by_data=True),
    row("_npx_constraint_check", [X < 9]),
    row("_npi_share_memory", [X, Y], gradient=REFUSED),
]

REDUCTIONS = [
    *rows("_np_sum _np_prod _np_max _np_min _npi_mean _np_cumsum _npi_diff", [X], axis=1),
    *rows("_np_sum _np_prod _np_max _np_min", [X], axis=(0, 2), initial=1.5),
    *rows("_np_any _np_all _npi_argmax _npi_argmin _npi_var _npi_std", [X], axis=1, gradient=ZERO),
    row("_npi_average", [X, VECTOR + 3], axis=2, returned=True),
    row("_npi_average", [X, Y + 3], axis=(0, 2), returned=True),
    row("_npi_percentile", [X], q_scalar=30, axis=1, gradient=ZERO),
    row("_npi_unique", [np.round(X)], return_inverse=True, gradient=ZERO, sized_by_data=True),
    row("_npi_bincount", [PLACES, SQUARE[0]], has_weights=True, gradient=ZERO, sized_by_data=True),
    row("_npi_ediff1d", [X, MATRIX], to_end_arr_given=True, to_begin_scalar=1),
    row("_npi_polyval", [VECTOR, X]),
    *[row("_npi_norm", [X], ord=order, axis=1) for order in (1, 2, 3, -1.5, "inf")],
    *[row("_npi_norm", [X], ord=order, axis=(2, 1)) for order in (1, "-inf", 2, -2)],
    *[row("_npi_norm", [X], flag=flag) for flag in (-2, 1, 2)],
]

PRODUCTS = [
    *rows("_np_dot _npi_matmul", doubles((2, 3, 4), (4, 5))),
    row("_npi_matmul", doubles((2, 1, 3, 4), (3, 4, 5))),
    row("_npi_tensordot", [X, MATRIX], a_axes_summed=(2, 1), b_axes_summed=(1, 0)),
    row("_npi_tensordot_int_axes", [X, MATRIX], axes=2),
    row("_npi_einsum", [X, SQUARE, VECTOR], subscripts="bij,ii,k->jb"),
]

ROWS = CREATION + SHAPE + MASKS + REDUCTIONS + PRODUCTS
