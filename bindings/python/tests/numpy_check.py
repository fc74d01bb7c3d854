"""One-line cases for the NumPy interface: `check("np.sum(a, axis=1)", values(2, 3))`.

The arrays are called `a`, `b`, `c` and so on in the expression.
"""

import mxnet as mx
import numpy as np
from operator_check import values
from oracle import Raised, agree, assert_same, both_refuse, outcome


def _evaluate(expression, arrays, **modules):
    result = eval(expression, {**modules, **dict(zip("abcde", arrays, strict=False))})
    return list(result) if isinstance(result, list | tuple) else [result]


class _Expression(mx.gluon.HybridBlock):
    def __init__(self, expression):
        super().__init__()
        self.expression = expression

    def hybrid_forward(self, F, *arrays):
        return _evaluate(self.expression, arrays, np=F.np, npx=F.npx)


@mx.util.use_np
def call(expression, inputs, gradients=False, hybrid=False):
    """The outputs and, under fixed random heads, the gradients of the inputs that are floats."""
    arrays = [mx.np.array(value, dtype=value.dtype) for value in inputs]
    marked = [array for array in arrays if gradients and np.dtype(array.dtype).kind == "f"]
    for array in marked:
        array.attach_grad()
    with mx.autograd.record() if gradients else mx.autograd.pause():
        if hybrid:
            block = _Expression(expression)
            block.hybridize()
            outputs = block(*arrays)
        else:
            outputs = _evaluate(expression, arrays, np=mx.np, npx=mx.npx)
    if gradients:
        heads = [values(*out.shape, seed=7 + i) for i, out in enumerate(outputs)]
        heads = [mx.np.array(head, out.dtype) for head, out in zip(heads, outputs, strict=True)]
        mx.autograd.backward(outputs, heads)
    return {"outputs": outputs, "gradients": [array.grad for array in marked]}


def check(expression, *inputs, gradients=False, hybrid=True, tolerance=None):
    """The result is the original's, and the same again from a hybridized block."""
    want = agree(call, expression, inputs, gradients, tolerance=tolerance)
    if hybrid and inputs:
        assert_same(outcome(call, expression, inputs, gradients, True), want, tolerance, "hybrid")


def run(expression, *inputs, gradients=False):
    """remx's first output, or its gradients, for cases where the original is wrong."""
    result = outcome(call, expression, inputs, gradients)
    assert not isinstance(result, Raised), result
    return result["gradients"] if gradients else result["outputs"][0]


def check_with_numpy(expression, *inputs):
    """The values are NumPy's, for cases where the original is wrong or refuses."""
    result = outcome(call, expression, inputs)
    assert not isinstance(result, Raised), result
    for got, want in zip(result["outputs"], _evaluate(expression, inputs, np=np), strict=True):
        assert_same(got, np.asarray(want).astype(got.dtype))


def check_slopes(expression, *inputs):
    """The gradients are the finite differences of NumPy's result, where the original's are not."""
    inputs = [value.astype("float64") for value in inputs]

    def loss(position, change):
        moved = [value + change if i == position else value for i, value in enumerate(inputs)]
        outputs = enumerate(_evaluate(expression, moved, np=np))
        return sum(np.sum(out * values(*out.shape, seed=7 + i)) for i, out in outputs)

    for position, gradient in enumerate(run(expression, *inputs, gradients=True)):
        step = values(*gradient.shape, dtype="float64", seed=3) * 1e-6
        rise = (loss(position, step) - loss(position, -step)) / 2
        np.testing.assert_allclose(np.sum(gradient * step), rise, rtol=1e-5)


def check_refused(expression, *inputs):
    """Both libraries raise the same class of error, and ours names the operator."""
    assert "Error in operator" in both_refuse(call, expression, inputs)


def refusal(expression, *inputs):
    """remx's error message, for cases where the original is wrong or crashes."""
    result = outcome(call, expression, inputs)
    assert isinstance(result, Raised) and result.error_class != "InternalError", result
    return result.message
