"""NumPy operators that reduce, count or multiply arrays."""

import ctypes

import mxnet as mx
import numpy as np
import pytest
from mxnet.base import _LIB, check_call
from numpy_check import check, check_refused, check_slopes, check_with_numpy, refusal, run
from operator_check import values
from oracle import agree

from ops.test_elementwise import whole
from ops.test_numpy_arrangement import MATRIX, SCALAR, VECTOR, X, lines


@pytest.mark.parametrize("axis", [None, 1, -1, (0, 2), ()])
@pytest.mark.parametrize("name", "sum prod max min mean var std any all".split())
def test_reductions(name, axis):
    expression = f"np.{name}(a, axis={axis}), np.{name}(a, axis={axis}, keepdims=True)"
    if name in ("any", "all"):
        check(expression, X > 0)
        check_with_numpy(expression, np.round(X))
    else:
        check(expression, X, gradients=True)
        check(f"np.{name}(a)", SCALAR)


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "float16"])
def test_dtypes_of_reductions(dtype):
    x = whole(3, 4, dtype="int8").astype(dtype)
    check("np.sum(a, 0), np.mean(a, 1), np.sum(a, dtype='float64'), np.cumsum(a)", x)
    if dtype != "bool":
        check("np.max(a, 0), np.argmax(a), np.argmin(a, 1), np.percentile(a, 50)", x)
        check_with_numpy("np.var(a, 0, 'float32', ddof=1), np.std(a, dtype='float32')", x)


def test_empty_axes_and_initial_values():
    empty = values(2, 0)
    check("np.sum(a, 1), np.any(a, 1), np.all(a)", empty)
    check_with_numpy("np.sum(a, 0), np.max(a, 0), np.cumsum(a)", empty)
    check_with_numpy("np.prod(a, 1), np.max(a, 1, initial=3), np.sum(a, initial=2)", empty)
    check_with_numpy("np.prod(a, 1, initial=2), np.min(a, 0, initial=0.5)", MATRIX)
    check_with_numpy("np.cumsum(a, -1)", MATRIX)
    check_slopes("np.cumsum(a), np.cumsum(a, -1)", MATRIX)
    assert np.isnan(run("np.mean(a, 1)", empty)).all()


def test_the_gradient_of_a_product_is_finite_at_zero():
    [gradient] = run("np.prod(a)", np.array([2.0, 0, 3]), gradients=True)
    np.testing.assert_allclose(gradient, np.array([0, 6, 0]) * values(seed=7))


@lines("""
    np.cumsum(a, 0), np.cumsum(a, 1), np.cumsum(a, 2)
    np.diff(a), np.diff(a, 2, 1), np.diff(a, 0), np.diff(a, 3)
    np.ediff1d(a), np.ediff1d(a, 1.5, 2.5)
    np.ediff1d(a, b), np.ediff1d(a, 7, b), np.ediff1d(a, b, -b)
    np.polyval(b, a)
    np.average(a), np.average(a, 1), np.average(a, -1, b + 3), np.average(a, (0, 2), a + 3)
    np.linalg.norm(a), np.linalg.norm(a, axis=1), np.linalg.norm(a, 'fro', (2, 0), True)
    np.linalg.norm(a, 1, 0), np.linalg.norm(a, 3, 1), np.linalg.norm(a, -1.5, 2, True)
""")
def test_with_gradients(expression):
    inputs = [X, VECTOR][: 1 + ("b" in expression)]
    check(expression, *inputs, gradients=True, tolerance=1e-4)


def test_the_sum_of_the_weights():
    for arguments in ["1", "-1, b", "0, a * a"]:
        check(f"np.average(a, {arguments}, returned=True)", MATRIX, VECTOR, hybrid=False)


@pytest.mark.parametrize("order", [0, 1, -1, 2, -2, "float('inf')", "-float('inf')", "'nuc'"])
def test_norms(order):
    if order != 0:
        check_with_numpy(f"np.linalg.norm(a, {order})", MATRIX)
        check_with_numpy(f"np.linalg.norm(a, {order}, (2, 0), True)", X)
        check_slopes(f"np.linalg.norm(a, {order}, (2, 0))", X)
    if order != "'nuc'":
        check_with_numpy(f"np.linalg.norm(a, {order}, 1)", X)


@pytest.mark.parametrize("between", "linear lower higher midpoint nearest".split())
def test_percentile(between):
    percents = np.array([0, 12.5, 50, 99, 100], "float32")
    for options in ["", "axis=1,", "axis=(2, 0), keepdims=True,"]:
        expression = "np.percentile(a, {}, " + f"{options} interpolation='{between}')"
        check(f"{expression.format('b')}, {expression.format(40)}", X, percents)


@pytest.mark.parametrize("dtype", ["float32", "int64", "uint8"])
def test_unique_and_bincount(dtype):
    x = (values(6, 2, 2) > 1).astype(dtype) * 3
    for axis in [None, 0, -1]:
        check(f"np.unique(a, True, True, True, {axis})", x)
    check("np.unique(a, return_counts=True)", x)
    check("np.unique(a), np.unique(b)", x[:0], np.array(2, dtype))
    bins = np.array([4, 0, 4, 1], "int32")
    check("np.bincount(a), np.bincount(a, b, 7)", bins, x[:4, 0, 0] + 1)


def test_nan_comes_last_and_disturbs_nothing():
    x = np.array([np.nan, 2, -0.0, -np.nan, -1, 0, 2])
    check_with_numpy("np.unique(a, True, True, True)", x)
    assert run("np.percentile(a, 50)", x) == 2


@pytest.mark.parametrize(
    "name, left, right",
    [
        *[("dot", *pair) for pair in [((4,), (4,)), ((), (2, 3)), ((2, 3, 4), (5, 4, 2))]],
        *[("dot", *pair) for pair in [((20, 33), (33, 17)), ((2, 3), (3,)), ((3,), (3, 1))]],
        *[("matmul", *pair) for pair in [((4,), (2, 4, 3)), ((2, 3, 4), (4,)), ((4,), (4,))]],
        *[("matmul", *pair) for pair in [((2, 5, 3, 4), (5, 4, 6)), ((3, 5, 1), (3, 1, 4))]],
        ("inner", (2, 3), (4, 3)),
        ("outer", (2, 3), (4,)),
        ("tensordot", (2, 3, 4), (3, 4, 5)),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products(name, left, right, dtype):
    a, b = values(*left, dtype=dtype), values(*right, dtype=dtype, seed=1)
    check(f"np.{name}(a, b)", a, b, gradients=True)


def test_gradients_of_products_that_broadcast():
    check_slopes("np.matmul(a, b)", values(2, 1, 3, 4), values(5, 4, 6))
    check_slopes("np.einsum('ij, ij -> i', a, b)", values(1, 4), values(2, 4))


def test_products_of_empty_arrays_and_of_integers():
    check_with_numpy("np.dot(a, b), np.matmul(b, c)", values(2, 0), values(0, 3), MATRIX)
    large = whole(2, 3, 3, dtype="int64") + 2**28
    check_with_numpy("np.matmul(a, a), np.dot(a, a), np.einsum('bij,bji', a, a)", large)
    check("np.tensordot(a, b, ((2, 0), (0, -1)))", X, values(4, 5, 2), gradients=True)


@pytest.mark.parametrize(
    "subscripts, shapes",
    [
        ("ii", [(3, 3)]),
        ("iji->ji", [(3, 2, 3)]),
        ("...j->...", [(2, 3, 4)]),
        ("bA", [(2, 3)]),
        (",ij", [(), (2, 3)]),
        ("k...,jk", [(3, 2), (4, 3)]),
        ("bhqd,bhkd->bqhk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("iij,jk,l->ki", [(2, 2, 3), (3, 4), (5,)]),
        ("ea,fb,abcd,gc,hd->efgh", [(2, 3), (2, 3), (3, 3, 3, 3), (4, 3), (2, 3)]),
    ],
)
def test_einsum(subscripts, shapes):
    inputs = [values(*shape, dtype="float64", seed=i) for i, shape in enumerate(shapes)]
    expression = f"np.einsum('{subscripts}', {', '.join('abcde'[: len(shapes)])})"
    check(expression, *inputs, gradients=True)


@mx.util.use_np
def inferred_operand():
    a, b = (mx.sym.var(name).as_np_ndarray() for name in "ab")
    return mx.sym.np.dot(a, b).infer_shape(a=(2, 3), b=(-1, 4))


def test_a_product_infers_the_size_of_a_weight():
    agree(inferred_operand)


@lines("""
    np.sum(a, 3)
    np.sum(a, (1, -2))
    np.max(a[:0])
    np.argmax(a[:0])
    np.percentile(a, 101)
    np.average(a, 0, a[0, 0])
    np.diff(a, -1)
    np.polyval(a, a)
    np.bincount(a[0, 0])
    np.bincount(np.array([1, -1], 'int32'))
    np.dot(a, a)
    np.matmul(a, a[0, 0, 0])
    np.tensordot(a, a, 1)
    np.einsum('ij', a)
    np.einsum('iij', a)
    np.einsum('ijk->l', a)
    np.einsum('ijk->ii', a)
    np.einsum('i.k', a)
    np.einsum('...k->k', a)
    np.einsum('ijk,ijk', a)
""")
def test_bad_calls(expression):
    check_refused(expression, X)


def test_packed_functions_check_their_arguments():
    assert "cannot sum over 4 axes" in refusal("np.tensordot(a, a, 4)", X)
    assert "a number or a pair" in refusal("np.tensordot(a, a, (0, 1, 2))", X)
    assert "expected two arrays" in refusal("np.tensordot(a, 2)", X)
    assert "integer or a tuple" in refusal("np.zeros(2.5)")
    assert "Invalid value" in refusal("np.zeros(((1, 2), 3))")
    assert "Invalid value" in refusal("np.zeros(2, 'complex64')")


def test_packed_functions_are_found_by_name():
    agree(packed_names)
    assert mx._ffi.function.get_global_func("missing", allow_missing=True) is None
    assert mx._ffi.function.get_global_func("_nop")(1, 2.5, "three", (4, (5,))) is None
    function = ctypes.c_void_p()
    check_call(_LIB.MXNetFuncGetGlobal(b"_nop", ctypes.byref(function)))
    assert _LIB.MXNetObjectFree(function) == -1
    check_call(_LIB.MXNetFuncFree(function))


def packed_names():
    return sorted(mx._ffi.function.list_global_func_names())
