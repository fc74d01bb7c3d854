"""Gradients of operators that rearrange, select or reduce can be differentiated again."""

import mxnet as mx
import numpy as np
import pytest
from operator_check import values
from sweep_row import FLOATS
from sweep_rows.arrangement import INDEX, REDUCE, SHAPE

from ops.test_sweep import array, invoke

ROWS = [r for r in SHAPE + INDEX + REDUCE if r.gradient == FLOATS and "prod" not in r.name]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_the_second_derivative_agrees_with_finite_differences(row):
    position = [value.dtype.kind for value in row.inputs].index("f")
    point = row.inputs[position]
    direction = values(*point.shape, dtype="float64", seed=3)

    def gradient_at(value):
        """Of the sum of the cubes of the first output. It stays on the tape."""
        arrays = [array(value if i == position else x) for i, x in enumerate(row.inputs)]
        arrays[position].attach_grad()
        with mx.autograd.record():
            cubes = invoke(row, arrays)[0] ** 3
            [gradient] = mx.autograd.grad(cubes, [arrays[position]], create_graph=True)
        return arrays[position], gradient

    variable, gradient = gradient_at(point)
    gradient.backward(array(direction))
    above, below = (gradient_at(point + step * direction)[1].asnumpy() for step in [1e-6, -1e-6])
    np.testing.assert_allclose(variable.grad.asnumpy(), (above - below) / 2e-6, 1e-5, 1e-6)
