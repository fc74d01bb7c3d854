"""Sorting and selection."""

import numpy as np
import pytest
from operator_check import check, check_refused, refusal, run

DTYPES = ["float32", "float64", "int8", "int32", "int64"]


def distinct(*shape, dtype="float32"):
    size = int(np.prod(shape))
    return (np.random.RandomState(shape).permutation(size) - size // 2).reshape(shape).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("axis", [None, 0, 1, -1])
def test_ordering(axis, dtype):
    x = distinct(3, 4, 9, dtype=dtype)
    for is_ascend in [True, False]:
        params = {"axis": axis, "is_ascend": is_ascend, "gradients": dtype == "float32"}
        check("sort", [x], 0, **params)
        check("argsort", [x], 0, **params)
        for ret_typ in ["both", "value", "indices", "mask"]:
            check("topk", [x], 0, k=2, ret_typ=ret_typ, **params)


@pytest.mark.parametrize("dtype", ["float16", "float64", "uint8", "int32", "int64"])
def test_dtypes_of_indices(dtype):
    check("argsort", [distinct(2, 7)], 0, dtype=dtype)
    check("topk", [distinct(2, 7)], 0, k=0, ret_typ="both", dtype=dtype)


@pytest.mark.parametrize("shape", [(3001, 7), (3, 20000)])
def test_many_lines_and_long_lines(shape):
    check("sort", [distinct(*shape)], 0)
    check("topk", [distinct(*shape)], 0, k=5, ret_typ="both")


@pytest.mark.parametrize("length", [5, 17, 52, 1000])
@pytest.mark.parametrize("kinds", [1, 3, 40])
def test_ties_come_in_the_original_s_order(length, kinds):
    x = np.random.RandomState(length).randint(kinds, size=(6, length)).astype("float32")
    for is_ascend in [True, False]:
        check("argsort", [x], 0, is_ascend=is_ascend)
        for k in {1, 2, max(length // 8, 1), length // 2}:
            check("topk", [x], 0, k=k, is_ascend=is_ascend)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_nan_is_largest(dtype):
    specials = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1.5, -1.5], dtype)
    x = np.random.RandomState(0).choice(specials, (4, 200))
    np.testing.assert_array_equal(run("sort", [x])[0], np.sort(x))
    for k in (20, 60):
        largest = np.take_along_axis(x, run("topk", [x], k=k, dtype="int64")[0], 1)
        np.testing.assert_array_equal(largest, np.sort(x)[:, ::-1][:, :k])


def test_large_integers_are_ordered_exactly():
    x = np.array([2**62 + 1, -(2**63), 2**62, 2**63 - 1, -1], "int64")
    assert run("sort", [x])[0].tolist() == sorted(x.tolist())


def test_refusals():
    check_refused("sort", [distinct(2, 3)], axis=2)
    check_refused("topk", [distinct(2, 3)], k=4)
    check_refused("topk", [distinct(2, 3)], k=7, axis=None)
    assert "cannot hold" in refusal("argsort", [distinct(300)], dtype="uint8")
