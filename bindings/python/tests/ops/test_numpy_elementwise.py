"""Elementwise functions of the NumPy interface, and the dtypes of their results."""

import itertools

import mxnet as mx
import numpy as np
import pytest
from numpy_check import check, check_refused, check_slopes, check_with_numpy, run
from operator_check import values
from oracle import agree, original

from ops.test_elementwise import FLOATS, INTEGERS, whole

UNARY = """abs negative sign reciprocal square sqrt cbrt ceil floor rint fix trunc exp expm1 log
    log10 log1p log2 sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh
    degrees radians""".split()
COMPARISONS = "equal not_equal greater greater_equal less less_equal".split()
PROMOTING = "add subtract multiply true_divide mod power".split()
SPECIAL = np.array([0, -0.0, 1.5, -2, np.nan, np.inf, -np.inf])


@pytest.mark.parametrize("name", UNARY)
def test_unary(name):
    for shape in [(3, 5), (), (0, 2)]:
        x = np.asarray(values(*shape, low=0.1, high=0.9) + np.float32(name == "arccosh"))
        check(f"np.{name}(a)", x, gradients=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_special_values(dtype):
    x = SPECIAL.astype(dtype)
    for name in "isnan isinf isposinf isneginf isfinite logical_not".split():
        check(f"np.{name}(a)", x)
        check(f"np.{name}(a)", whole(5, dtype="int64"))
    check("np.nan_to_num(a)", x, gradients=True, tolerance=0)
    check("np.nan_to_num(a, nan=3, posinf=4, neginf=-5)", x)
    check_refused("np.isnan(a, out=a)", x)


def test_angles_convert_under_the_names_that_the_original_lacks():
    check_with_numpy("np.rad2deg(a), np.deg2rad(a)", values(2, 3))


@pytest.mark.parametrize("decimals", [-400, -2, -1, 0, 1, 3, 400])
def test_around(decimals):
    halves = np.array([0.5, 1.5, 2.5, -0.5, 0.25, 15, 25, -35, 151, 1234.5678])
    for dtype in ["float32", "float64", "int32", "int64"]:
        x, expression = halves.astype(dtype), f"np.around(a, {decimals})"
        if abs(decimals) < 400:
            check_with_numpy(expression, x)
        else:
            assert (run(expression, x) == x * (decimals > 0)).all()


@pytest.mark.parametrize("name", [*PROMOTING, "copysign", "ldexp", "arctan2", "hypot", "maximum"])
def test_binary(name):
    for left, right in [((2, 3), (2, 3)), ((2, 1, 3), (4, 1)), ((), (3,)), ((0, 3), (1, 3))]:
        a, b = values(*left, low=0.5), values(*right, seed=1)
        check(f"np.{name}(a, b)", a, b, gradients=0 not in left)
    with_scalars, x = f"np.{name}(a, 1.5), np.{name}(2.5, a)", values(2, 3, low=0.5)
    check(with_scalars, x, gradients=name not in ("copysign", "arctan2"))
    if name in ("copysign", "arctan2"):
        check_slopes(with_scalars, x)


@mx.util.use_np
def inferred_dtype(name, left, right):
    a, b = (mx.sym.var(name).as_np_ndarray() for name in "ab")
    return getattr(mx.sym.np, name)(a, b).infer_type(a=left, b=right)[1][0]


@pytest.mark.parametrize("name", ["add", "multiply", "true_divide"])
def test_promotion(name):
    for left, right in itertools.product([*FLOATS, *INTEGERS, "bool"], repeat=2):
        a, b = abs(whole(2, 3, dtype="int8")).astype(left), np.array([1, 2, 3], right)
        expression, pair = f"np.{name}(a, b)", {left, right}
        # The original infers a dtype for these, and then fails to compute.
        if pair == {"int8", "uint8"} or name == "true_divide" and len(pair) == 2:
            assert run(expression, a, b).dtype == original(inferred_dtype, name, left, right)
            check_with_numpy(expression, a, b)
        else:
            check(expression, a, b, hybrid=False)


@pytest.mark.parametrize("dtype", ["float16", "int32", "uint8"])
def test_scalars_keep_the_dtype(dtype):
    x = whole(7, dtype=dtype)
    check("a + 2, 7 - a, a * 3, a / 2, 3 / a, a % 3, 7 % a, a ** 2", x, hybrid=False)


def test_gradients_of_mixed_dtypes():
    a, b = values(2, 3, low=0.5), values(3, dtype="float64")
    for name in ["add", "subtract", "multiply", "power"]:
        check(f"np.{name}(a, b)", a, b, gradients=True)
    [gradient] = run("a ** b", np.array([2, 3], "int32"), np.zeros(2, "float32"), gradients=True)
    np.testing.assert_allclose(gradient, np.log([2, 3]) * values(2, seed=7), 1e-6)


@pytest.mark.parametrize("dtype", ["float32", "int64", "bool"])
def test_comparisons(dtype):
    a, b = whole(4, 1, dtype="int8").astype(dtype), whole(5, dtype="int8", seed=1).astype(dtype)
    for name in COMPARISONS:
        check(f"np.{name}(a, b), np.{name}(a, 1)", a, b)


def test_integers_are_compared_with_the_scalar_itself():
    check_with_numpy("a < 2.5, a == 2.5, a < 300, a > -1", np.array([0, 2, 3, 255], "uint8"))
    check_with_numpy("a < b", whole(5, dtype="int32"), values(5))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_functions(dtype):
    a, b = whole(4, 1, dtype=dtype) * 3, whole(5, dtype=dtype, seed=1)
    for name in ["lcm", "bitwise_and", "bitwise_or", "bitwise_xor"]:
        check(f"np.{name}(a, b), np.{name}(a, 6)", a, b)
    check("np.bitwise_not(a)", a)


def test_large_integers_stay_exact():
    a, b = np.array([2**60 + 1, -(2**60) - 3, 0]), np.array([1, 2, 0])
    check_with_numpy("a + b, a * b, np.lcm(a, b), np.bitwise_xor(a, b), a == a + b", a, b)
    assert run("np.ldexp(a, b)", a, b).tolist() == (a << b).tolist()
    assert run("np.copysign(a, -b)", a, b).tolist() == (-abs(a)).tolist()
    check_with_numpy("np.bitwise_not(a)", np.array([True, False]))


@mx.util.use_np
def attachment_after_backward(retain_graph):
    a, b = mx.np.ones(2), mx.np.ones(2)
    a.attach_grad()
    b.attach_grad("null")
    with mx.autograd.record():
        product = a * b
    before = b.grad
    product.backward(retain_graph=retain_graph)
    return before, a.grad, b.grad


@pytest.mark.parametrize("retain_graph", [False, True])
def test_a_null_request_lasts_as_long_as_its_graph(retain_graph):
    agree(attachment_after_backward, retain_graph)


def test_bad_calls():
    check_refused("a + b", values(2, 3), values(2))
    check_refused("np.lcm(a, a)", values(2))
    check_refused("np.bitwise_not(a)", values(2))
    check_refused("np.hypot(a, a)", whole(2, dtype="int32"))
