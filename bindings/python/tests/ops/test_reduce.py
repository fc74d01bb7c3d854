"""Reductions, searches and histograms."""

import hashlib

import mxnet as mx
import numpy as np
import pytest
from fresh_process import run_fresh
from operator_check import call, check, check_refused, refusal, run, values
from oracle import agree, assert_same

FLOATS = ["float16", "float32", "float64"]
INTEGERS = ["uint8", "int8", "int32", "int64"]
FOLDS = "sum mean prod nansum nanprod max min".split()
AXES = [None, (), 0, 1, -1, (0, 2), (1, 2), (3, 1), (0, 1, 2, 3)]
# Long and short rows, wide and narrow columns, and several pieces of each.
LARGE = [
    ((70001,), (0,)),
    ((3, 40001), (1,)),
    ((700, 49), (1,)),
    ((3000, 3), (1,)),
    ((9001, 3), (0,)),
    ((3, 300, 70), (1,)),
    ((2, 131, 2100), (1,)),
    ((500, 2, 3), (1,)),
    ((5, 7, 9, 33), (0, 2)),
    ((9, 5, 1500), (0, 2)),
]


@pytest.mark.parametrize("axis", AXES, ids=str)
@pytest.mark.parametrize("name", FOLDS)
def test_axes(name, axis):
    x = values(2, 3, 5, 19, low=0.8, high=1.2)
    check(name, [x], axis=axis, gradients=True)
    check(name, [x], axis=axis, gradients=True, keepdims=True, exclude=True)


def gradient(name, x, **params):
    x = mx.nd.array(x, dtype=x.dtype)
    x.attach_grad()
    with mx.autograd.record():
        y = getattr(mx.nd, name)(x, **params)
    y.backward()
    return x.grad.asnumpy()


@pytest.mark.parametrize("name", ["max", "min", "nansum", "nanprod"])
def test_gradients_at_ties_and_nan(name):
    x = values(3, 9, low=1, high=3).round()
    x[0, 2] = np.nan if "nan" in name else 3
    agree(gradient, name, x, axis=1)


@pytest.mark.parametrize("name", ["prod", "nanprod"])
def test_the_gradient_of_a_product_is_finite_at_zeros(name):
    x = np.array([[2, 0, 3], [0, 0, 5], [1e-30, 1e-30, 1]], "float32")
    want = np.array([[0, 6, 0], [0, 0, 0], [1e-30, 1e-30, 0]], "float32")
    np.testing.assert_array_equal(gradient(name, x, axis=1), want)
    np.testing.assert_array_equal(gradient(name, x.T, axis=0), want.T)


def test_the_gradient_of_a_zero_norm_is_zero():
    x = np.array([[0, 0], [3, -4]], "float32")
    np.testing.assert_allclose(gradient("norm", x, axis=1), [[0, 0], [0.6, -0.8]])


def test_the_gradient_of_a_mean_of_more_values_than_float16_can_count():
    assert (gradient("mean", np.ones(2**17, "float16")) == 2.0**-17).all()


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
@pytest.mark.parametrize("name", FOLDS + ["argmax", "argmin"])
def test_dtypes(name, dtype):
    x = values(3, 4, 21, low=0 if dtype == "uint8" else -2.9, high=2.9).astype(dtype)
    for axis in (0, 1) if "prod" in name else (0, 1, 2):
        check(name, [x], axis=axis)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("shape", "axes"), LARGE, ids=str)
def test_large_arrays(shape, axes, dtype):
    x = values(*shape, dtype=dtype, low=99, high=101)
    exact, close = x.astype("float64"), {"rtol": 2e-6}
    for name in ["sum", "mean", "max", "min"]:
        want = getattr(exact, name)(axes)
        np.testing.assert_allclose(run(name, [x], axis=axes)[0], want, **close)
    np.testing.assert_allclose(run("norm", [x], axis=axes)[0], (exact**2).sum(axes) ** 0.5, **close)
    np.testing.assert_allclose(run("moments", [x], axes=axes)[1], exact.var(axes), atol=1e-5)
    for name in ["argmax", "argmin"]:
        want = getattr(x, name)(axes[-1])
        np.testing.assert_array_equal(run(name, [x], axis=axes[-1])[0], want)


def digest_of_sums():
    sums = [run("sum", [values(40, 100, 300)], axis=axis)[0] for axis in [None, (0, 1), (0, 2)]]
    return hashlib.sha256(np.concatenate(sums).tobytes()).hexdigest()


def print_digest():
    print(digest_of_sums())


def test_sums_do_not_depend_on_the_thread_count():
    assert run_fresh(print_digest, OMP_NUM_THREADS="1").stdout.strip() == digest_of_sums()


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("name", FOLDS + ["argmax", "argmin", "norm"])
def test_nan_and_infinity(name, axis):
    x = values(70, 75, low=0.5, high=1.5)
    x[3, 4] = x[3, 74] = x[69, 9] = np.nan
    x[3, 36] = x[5, 4] = x[8, 8] = np.inf
    x[20, 21] = -np.inf
    reference = np.linalg.norm if name == "norm" else getattr(np, name)
    with np.errstate(all="ignore"):
        want = reference(x, axis=axis).astype("float32")
    assert_same(run(name, [x], axis=axis)[0], want)


def test_integers_are_exact():
    x = np.array([[2**62 + 1, 2], [-(2**62), 2**62 + 3], [1, 2**62 + 4]], dtype="int64")
    assert run("sum", [x[:2]], axis=1)[0].tolist() == [2**62 + 3, 3]
    assert run("max", [x])[0].tolist() == [2**62 + 4]
    assert run("argmax", [x], axis=0)[0].tolist() == [0, 2]
    assert run("mean", [np.full(300, 200, "uint8")])[0].tolist() == [200]


def test_positions_beyond_the_precision_of_float32():
    x = np.zeros(2**24 + 2, "int32")
    x[-1] = 1
    assert run("argmax", [x], axis=0)[0].tolist() == [2**24 + 1]


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("axis", [None, 0, 1, -1])
@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_search_takes_the_first_of_equals(name, axis, keepdims):
    check(name, [values(3, 4, 300).round()], axis=axis, keepdims=keepdims)


def test_argmax_channel():
    check("argmax_channel", [values(4, 7)])
    check("argmax_channel", [values(2, 7, 3)])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("axis", [None, 1, (0, 2)], ids=str)
def test_norm_and_moments(axis, dtype):
    x = values(3, 4, 21, dtype=dtype)
    check("norm", [x], axis=axis, gradients=True, ord=1)
    check("norm", [x], axis=axis, gradients=True, keepdims=True)
    check("moments", [x], gradients=True, axes=axis or (0, 1, 2), keepdims=axis == 1)


@pytest.mark.parametrize(
    ("dtype", "size"), [("float32", 1e30), ("float32", 1e-30), ("float64", 1e200)]
)
def test_norm_of_values_whose_squares_do_not_fit(dtype, size):
    x = (np.array([[3, 4], [0, 0]]) * size).astype(dtype)
    np.testing.assert_allclose(run("norm", [x], axis=1)[0], [5 * size, 0], rtol=1e-6)


def test_norm_in_another_dtype():
    x = np.array([300, -400], "float16")
    assert_same(run("norm", [x], out_dtype="float32")[0], np.array([500], "float32"))
    assert_same(run("norm", [x], ord=1, out_dtype="int32")[0], np.array([700], "int32"))


def call_with_numpy_shapes(name, shape, params):
    with mx.np_shape():
        return call(name, [np.ones(shape, "float32")], params)["outputs"][0].asnumpy()


def test_empty_arrays():
    for name, axis in [("sum", 1), ("sum", 0), ("prod", 0), ("argmax", 1)]:
        shape = (3,) if axis == 0 else (0,)
        want = np.full(shape, name == "prod", "float32")
        assert_same(call_with_numpy_shapes(name, (0, 3), {"axis": axis}), want)
    for name in ["max", "argmin"]:
        with pytest.raises(mx.MXNetError):
            call_with_numpy_shapes(name, (0, 3), {"axis": 0})
    agree(call_with_numpy_shapes, "sum", (2, 3), {})
    agree(call_with_numpy_shapes, "sum", (), {})


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_histogram(dtype):
    x = values(7, 60, low=-12, high=12).astype(dtype)
    x.flat[:3] = [-10, 10, 0]
    check("_histogram", [x], bin_cnt=5, range=(-10, 10))
    check("_histogram", [x], bin_cnt=7, range=(-3.5, 10.5))
    edges = np.array([-10, -9, 0, 0, 3, 10], dtype)
    assert_same(run("_histogram", [x, edges]), list(np.histogram(x, edges)))
    check("_histogram", [x[x != 10], edges])


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("sum", {"axis": 2}),
        ("mean", {"axis": -3}),
        ("max", {"axis": (1, -1)}),
        ("norm", {"ord": 3}),
        ("argmax", {"axis": 2}),
        ("_histogram", {"bin_cnt": 3}),
        ("_histogram", {"bin_cnt": 3, "range": (2, 1)}),
        ("_histogram", {"bin_cnt": 3, "range": (1, 2, 3)}),
    ],
)
def test_refusals(name, params):
    check_refused(name, [values(2, 3)], **params)


def test_refusals_that_the_original_lacks():
    assert "positive" in refusal("_histogram", [values(3)], bin_cnt=0, range=(0, 1))
    assert "decrease" in refusal("_histogram", [values(3), np.array([1, 0, 2], "float32")])


def test_a_histogram_that_threads_count_in_parts():
    x = np.random.RandomState(0).randint(-5, 60, 200_003).astype("float32")
    edges = np.arange(0, 51, 2, dtype="float32")
    assert_same(run("_histogram", [x, edges]), list(np.histogram(x, edges)))
