"""Operators that make an array from their parameters, or from another's shape."""

import mxnet as mx
import pytest
from operator_check import check, check_refused, refusal, run, values
from oracle import agree

DTYPES = ["float16", "float32", "float64", "uint8", "int32", "int64"]


def made(name, params):
    """The result of an operator without inputs, and what a symbol infers of it."""
    symbol = getattr(mx.sym._internal, name)(**params)
    array = getattr(mx.nd._internal, name)(**params)
    return array, symbol.infer_shape_partial(), symbol.infer_type()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("_zeros", {"shape": (2, 3)}),
        ("_ones", {"shape": 4}),
        ("_full", {"shape": (2, 3), "value": 7.5}),
        ("_arange", {"start": 5}),
        ("_arange", {"start": 2, "stop": 12, "step": 3, "repeat": 2}),
        ("_arange", {"start": 9, "stop": 0.5, "step": -2}),
        ("_linspace", {"start": 1, "stop": 20, "num": 7}),
        ("_linspace", {"start": 9, "stop": 2, "num": 4, "endpoint": False}),
        ("_linspace", {"start": 3, "stop": 4, "num": 1}),
        ("_eye", {"N": 3}),
        ("_eye", {"N": 3, "M": 5, "k": 3}),
        ("_eye", {"N": 4, "M": 2, "k": -1}),
        ("_eye", {"N": 2, "k": 7}),
    ],
    ids=str,
)
def test_creation(name, params, dtype):
    agree(made, name, params | {"dtype": dtype}, tolerance=0)


def test_fractional_steps():
    steps = {"start": 9.5, "stop": 4, "step": -1.5}
    for dtype in ["float32", "float64", "uint8", "int32"]:
        agree(made, "_arange", steps | {"dtype": dtype}, tolerance=0)
    # The original rounds the start and the step of float16 to whole numbers.
    assert run("_arange", [], dtype="float16", **steps)[0].tolist() == [9.5, 8, 6.5, 5]


def test_a_long_range():
    agree(made, "_arange", {"start": -3, "stop": 9000, "step": 0.1, "repeat": 3}, tolerance=0)


@pytest.mark.parametrize("dtype", DTYPES)
def test_arange_like(dtype):
    x = values(2, 3, 4, dtype=dtype, low=0)
    check("_contrib_arange_like", [x])
    check("_contrib_arange_like", [x], start=2, step=3, repeat=2)
    check("_contrib_arange_like", [x], axis=-2, start=1)


def completed_by_the_graph():
    x = mx.sym.var("x")
    steps = mx.sym.arange(2, step=3, infer_range=True, dtype="float64")
    total = x + steps + mx.sym._internal._zeros_without_dtype()
    return total.eval(x=mx.nd.ones(4, dtype="float64"))


def test_a_graph_may_decide_the_shape_and_dtype():
    assert agree(completed_by_the_graph)[0].tolist() == [3, 6, 9, 12]


def set_value():
    out = mx.nd.zeros((2, 3))
    mx.nd._internal._set_value(2.5, out=out[1])
    return out


def test_set_value():
    agree(set_value)


def test_no_gradient_is_zeros():
    out = mx.nd.ones((2, 3))
    mx.nd._internal._NoGradient(out=out)
    assert not out.asnumpy().any()


def test_refusals():
    check_refused("_arange", [], start=0, stop=3, step=0)
    check_refused("_arange", [], start=3, stop=3)
    check_refused("_arange", [], start=0, stop=3, step=-1)
    check_refused("_arange", [], start=3, repeat=0)
    check_refused("_linspace", [], start=0, stop=1, num=-1)
    check_refused("_linspace", [], start=0, num=3)
    check_refused("_contrib_arange_like", [values(2)], axis=1)
    assert "too large" in refusal("_arange", [], start=0, stop=float("inf"))
    assert "no value" in refusal("_arange", [], start=0, stop=float("nan"))
    assert "negative" in refusal("_eye", [], N=-2)
    assert "repeat" in refusal("_contrib_arange_like", [values(2)], repeat=0)
