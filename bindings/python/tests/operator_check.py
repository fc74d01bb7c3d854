"""One-line cases for operators: `check("sum", [values(2, 3)], axis=1)`."""

import mxnet as mx
import numpy as np
from oracle import Raised, agree, assert_same, both_refuse, outcome


def values(*shape, dtype="float32", low=-2.0, high=2.0, seed=0):
    """Uniform numbers that depend only on the arguments."""
    return np.random.RandomState([seed, *shape]).uniform(low, high, shape).astype(dtype)


def _wrapper(namespace, name):
    for module in ("contrib", "image", "linalg"):
        if name.startswith(f"_{module}_"):
            return getattr(getattr(namespace, module), name.removeprefix(f"_{module}_"))
    return getattr(namespace._internal if name.startswith("_") else namespace.op, name)


def _array(value):
    return mx.nd.array(value, dtype=value.dtype)


def _as_list(result):
    return list(result) if isinstance(result, list | tuple) else [result]


def call(name, inputs, params, training=False):
    """The imperative outputs, and the inputs afterwards."""
    arrays = [_array(value) for value in inputs]
    with mx.autograd.train_mode() if training else mx.autograd.predict_mode():
        return {"outputs": _as_list(_wrapper(mx.nd, name)(*arrays, **params)), "inputs": arrays}


def _describe(name, inputs, params):
    variables = [mx.sym.var(f"in{i}") for i in range(len(inputs))]
    symbol = _wrapper(mx.sym, name)(*variables, name="op", **params)
    shapes = {f"in{i}": value.shape for i, value in enumerate(inputs)}
    dtypes = {f"in{i}": value.dtype for i, value in enumerate(inputs)}
    return {
        "names": [symbol.list_arguments(), symbol.list_auxiliary_states(), symbol.list_outputs()],
        "shapes": symbol.infer_shape(**shapes),
        "dtypes": symbol.infer_type(**dtypes),
    }


def _in_a_plan(name, inputs, params):
    """The operator as a function of arrays, inside a graph that hands it channels-last views."""
    operands, orders = [], []
    for i, value in enumerate(inputs):
        axes = [0, *range(2, value.ndim), 1] if value.ndim > 2 else [1, 0][: value.ndim]
        variable = mx.sym.var(f"in{i}")
        if value.ndim >= 2:
            variable = mx.sym.transpose(variable, np.argsort(axes).tolist())
        operands.append(variable)
        orders.append(axes)
    symbol = _wrapper(mx.sym, name)(*operands, **params)
    graph = mx.sym.Group([mx.sym.identity(output) for output in symbol])
    cached = mx.nd.CachedOp(graph, [("static_alloc", True)])

    def function(*arrays):
        stored = {
            f"in{i}": array.transpose(axes) if array.ndim >= 2 else array
            for i, (array, axes) in enumerate(zip(arrays, orders, strict=True))
        }
        return cached(*[stored[name] for name in graph.list_inputs()])

    return function


def _plan_outputs(name, inputs, params, training):
    with mx.autograd.train_mode() if training else mx.autograd.predict_mode():
        return _as_list(_in_a_plan(name, inputs, params)(*map(_array, inputs)))


def gradients_of(name, inputs, params, positions, training=False, in_a_plan=False):
    """The gradients of the inputs at `positions`, under fixed random heads."""
    arrays = [_array(value) for value in inputs]
    for position in positions:
        arrays[position].attach_grad()
    with mx.autograd.record(train_mode=training):
        if in_a_plan:
            outputs = _as_list(_in_a_plan(name, inputs, params)(*arrays))
        else:
            outputs = _as_list(_wrapper(mx.nd, name)(*arrays, **params))
    heads = [
        _array(values(*out.shape, dtype=out.dtype, seed=7 + i)) for i, out in enumerate(outputs)
    ]
    mx.autograd.backward(outputs, heads, train_mode=training)
    return [arrays[position].grad for position in positions]


def check(name, inputs, tolerance=None, training=False, symbolic=True, gradients=(), **params):
    """The operator agrees with the original, imperatively and as a symbol, and in a plan.

    `gradients` lists the inputs whose gradients to compare as well, or is True for all.
    Returns the outputs.
    """
    outputs = agree(call, name, inputs, params, training, tolerance=tolerance)["outputs"]
    if symbolic:
        agree(_describe, name, inputs, params)
        planned = outcome(_plan_outputs, name, inputs, params, training)
        assert_same(planned, outputs, tolerance, "plan")
    if gradients:
        case = (name, inputs, params, range(len(inputs)) if gradients is True else gradients)
        want = agree(gradients_of, *case, training, tolerance=tolerance)
        if symbolic:
            planned = outcome(gradients_of, *case, training, in_a_plan=True)
            assert_same(planned, want, tolerance, "plan gradients")
    return outputs


def check_refused(name, inputs, **params):
    """Both libraries raise the same class of error, and ours names the operator."""
    assert "Error in operator" in both_refuse(call, name, inputs, params)


def run(name, inputs, training=False, **params):
    """remx's outputs, for cases where the original is wrong or crashes."""
    result = outcome(call, name, inputs, params, training)
    assert not isinstance(result, Raised), result
    return result["outputs"]


def refusal(name, inputs, **params):
    """remx's error message, for cases where the original is wrong or crashes."""
    result = outcome(call, name, inputs, params)
    assert isinstance(result, Raised), result
    assert result.error_class != "InternalError", result
    return result.message
