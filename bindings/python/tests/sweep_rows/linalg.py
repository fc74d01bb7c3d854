"""Linear algebra."""

import numpy as np
from operator_check import values
from sweep_row import DEFINED, REFUSED, ZERO, row, rows


def doubles(*shapes):
    return [values(*shape, dtype="float64", seed=i) for i, shape in enumerate(shapes)]


SQUARE, WIDE = doubles((2, 3, 3), (2, 3, 4))
REGULAR = SQUARE + 6 * np.eye(3)
DEFINITE = REGULAR @ REGULAR.transpose(0, 2, 1)
TENSOR = (values(6, 6, dtype="float64") + 8 * np.eye(6)).reshape(2, 3, 6)

ROWS = [
    row("_linalg_gemm", doubles((2, 3, 4), (2, 5, 4), (2, 3, 5)), transpose_b=True, beta=2),
    row("_linalg_gemm2", doubles((3, 2, 4), (3, 2, 5)), transpose_a=True, alpha=3, axis=0),
    row("_linalg_syrk", [WIDE], transpose=True, alpha=2),
    *rows("_linalg_trmm _linalg_trsm", [REGULAR, WIDE], transpose=True, alpha=2),
    *rows("_linalg_potri _linalg_inverse _linalg_det _linalg_slogdet", [REGULAR]),
    row("_linalg_sumlogdiag", [REGULAR]),
    # These read one triangle, and spread the gradient over both.
    *rows("_linalg_potrf _npi_cholesky _linalg_syevd", [DEFINITE], gradient=DEFINED),
    *rows("_linalg_gelqf _npi_svd", [WIDE]),
    *rows("_linalg_extractdiag _linalg_extracttrian", [SQUARE], offset=1),
    *rows("_linalg_makediag _linalg_maketrian", [SQUARE], offset=-1),
    *rows("_npi_eig _npi_eigvals _npi_eigh _npi_eigvalsh", [DEFINITE], gradient=ZERO),
    row("_npi_pinv", [WIDE, np.array([1e-9, 0.5])], gradient=ZERO),
    row("_npi_pinv_scalar_rcond", [WIDE], gradient=ZERO),
    row("_npi_solve", [REGULAR, WIDE]),
    row("_npi_solve", [REGULAR, WIDE[..., 0]]),
    row("_npi_tensorinv", [TENSOR], empty=REFUSED),
    row("_npi_tensorsolve", [TENSOR, *doubles((6,))], a_axes=(0, 1), empty=REFUSED),
    row("_npi_norm", [WIDE], axis=(2, 0), flag=2),
    row("_npi_norm", [WIDE], axis=(1, 2), ord=-2, flag=0),
]
