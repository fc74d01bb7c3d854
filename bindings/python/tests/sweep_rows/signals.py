"""Transforms of lines, and the likelihood of event sequences."""

import numpy as np
from operator_check import values
from sweep_row import row, rows

from .products import doubles


def positive(*shapes):
    return [values(*s, dtype="float64", low=0.2, high=1, seed=i) for i, s in enumerate(shapes)]


HASHES = [np.array([[2.0, 0, 2, 1]]), np.array([[1.0, -1, -1, 1]])]
EVENTS = [np.array([[0, 2, 0, 0], [1, 1, 2, 0]], "int32"), np.array([4.0, 3]), np.array([5.0, 4])]

ROWS = [
    *rows("_contrib_fft _contrib_ifft", doubles((3, 10))),
    row("_contrib_count_sketch", [*doubles((2, 4)), *HASHES], out_dim=4, gradient=[0]),
    row(
        "_contrib_hawkesll",
        positive((2, 3), (3,), (3,), (2, 3), (2, 4)) + EVENTS,
        gradient=[0, 1, 2, 3, 4, 7],
    ),
]
