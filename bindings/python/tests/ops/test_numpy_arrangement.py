"""NumPy operators that make, rearrange, select or edit arrays."""

import numpy as np
import pytest
from numpy_check import call, check, check_refused, check_slopes, check_with_numpy, refusal
from operator_check import values
from oracle import agree

X, MATRIX, VECTOR, SCALAR = values(2, 3, 4), values(3, 4), values(4), values()


def lines(text):
    return pytest.mark.parametrize(
        "expression", [line.strip() for line in text.strip().split("\n")]
    )


@lines("""
    np.zeros((2, 0)), np.zeros(3, 'int8'), np.zeros(()), np.zeros([2], bool), np.ones((2, 3))
    np.arange(5), np.arange(1, 2, 0.3), np.arange(5, 1), np.arange(9, 1, -2, dtype='int64')
    np.eye(3), np.eye(2, 4, 1), np.eye(4, 2, -3, 'int32'), np.eye(2, 0), np.eye(2, k=9)
    np.identity(3), np.identity(0), np.identity(2, bool), np.full((2,), 3), np.linspace(0, 1, 4)
    np.indices((2, 3)), np.indices((3, 1, 2), 'float32'), np.indices((0, 2))
    np.logspace(0, 2, 5), np.logspace(1, 3, 4, False, 2, 'float64'), np.logspace(1, 2, 1)
    np.hanning(7), np.hamming(6), np.blackman(9), np.hanning(1), np.hamming(0), np.blackman(-2)
""")
def test_creation(expression):
    check(expression)


@lines("""
    np.transpose(a), np.transpose(a, (1, -1, 0)), np.swapaxes(a, 0, 2), np.copy(a)
    np.moveaxis(a, 0, -1), np.moveaxis(a, (0, 1), (2, 0))
    np.flip(a), np.flip(a, 1), np.flip(a, (0, 2)), np.rot90(a, 2), np.rot90(a, 4, (2, 1))
    np.roll(a, 5), np.roll(a, -1, 1), np.roll(a, (1, 6), (0, 2)), np.roll(a, 1, (1, 2))
    np.reshape(a, (4, -1)), np.ravel(a), np.expand_dims(a, -1), np.squeeze(a.reshape(1, 24, 1))
    npx.reshape(a, (-2, -5)), npx.reshape(a, (-6, 1, -1, -4)), npx.reshape(a, (-1, -2), True)
    np.broadcast_to(a, (5, 2, 3, 4)), np.tile(a, (2, 1)), np.repeat(a, 2, 1)
    np.diagonal(a), np.diagonal(a, 1, 2, 1), np.diagonal(a, -1, -1, 0), np.diagflat(a, -2)
    np.trace(a), np.trace(a, 1, 1, 2), np.trace(a, 9), np.tril(a), np.tril(a, -1), np.tril(a, 2)
    np.hsplit(a, 3)
    np.hsplit(a, (1, 1))
    np.dsplit(a, (1, 3))
    np.array_split(a, 3, 2)
    np.concatenate([a, -a]), np.concatenate([a, a], -1), np.append(a, a), np.stack([a, -a], 2)
    np.vstack([a, -a]), np.hstack([a, -a]), np.dstack([a, -a]), np.column_stack([a, -a])
    np.pad(a, ((0, 1), (2, 0), (1, 3)))
    np.where(a > 0, a, a * a)
    np.take(a, np.arange(2), 1), np.clip(a, -1, 1), npx.relu(a), npx.sigmoid(a)
""")
def test_on_three_axes(expression):
    check(expression, X, gradients=True)


@lines("""
    np.vstack([a, a]), np.hstack([a, a]), np.dstack([a, a]), np.column_stack([a, a])
    np.stack([a, a]), np.append(a, a), np.transpose(a), np.flip(a), np.roll(a, 1), np.squeeze(a)
    np.atleast_1d(a), np.atleast_2d(a), np.atleast_3d(a), np.ravel(a)
    np.full_like(a, 3), np.ones_like(a, 'int8'), np.where(a > 0, 1, 2)
""")
def test_on_few_axes(expression):
    for x in [SCALAR, VECTOR, MATRIX, np.arange(3)]:
        check(expression, x)


def test_diagonals():
    check("np.diag(a), np.diag(a, -2), np.tril(a), np.tril(a, -1)", VECTOR, gradients=True)
    check("np.diag(a), np.diag(a, 2), np.diag(a, -1)", MATRIX, gradients=True)
    check_with_numpy("np.diagflat(a), np.diagflat(a, 1)", SCALAR)
    check("np.diag_indices_from(a)", values(2, 2, 2), hybrid=False)


@pytest.mark.parametrize("k", [-1, 1, 3, 6])
def test_a_rotation_is_undone_by_its_gradient(k):
    check(f"np.rot90(a, {k}, (2, 0))", X)
    check_slopes(f"np.rot90(a, {k})", MATRIX)


@pytest.mark.parametrize("mode", "constant edge reflect symmetric maximum minimum".split())
def test_pad(mode):
    check(f"np.pad(a, ((1, 2), (0, 3)), '{mode}')", MATRIX)
    check(f"np.pad(a, (2, 1), '{mode}')", np.arange(4))
    check_slopes(f"np.pad(a, ((1, 2), (0, 3)), '{mode}')", MATRIX)
    for widths in ["((7, 7), (0, 0), (11, 11))", "(1, 2)", "((3,),)", "(0, 0)"]:
        check_with_numpy(f"np.pad(a, {widths}, '{mode}')", values(2, 1, 3))


@pytest.mark.parametrize("axis", [None, 0, -1])
def test_insert_and_delete(axis):
    places = np.array([2, 0, -1, 2])
    for where in ["1", "-1", "slice(0, 3, 2)", "slice(None, None, -2)", "slice(1, 2)"]:
        check(f"np.delete(a, {where}, {axis})", MATRIX)
        check_with_numpy(f"np.insert(a, {where}, 7, {axis})", MATRIX)
    check(f"np.delete(a, b, {axis})", MATRIX, places)
    check_with_numpy(f"np.insert(a, b, 7, {axis})", MATRIX, places)
    check(f"np.insert(a, b, c, {axis})", values(4, 4), places, VECTOR)
    check(f"np.insert(a, 1, b, {axis})", values(4, 4), VECTOR)
    check_with_numpy(f"np.insert(a, b, c, {axis})", values(4, 4), np.array(1), VECTOR)


def assigned(x, mask, value):
    return call("[a.__setitem__(b, c if c.ndim else c.item()), a][1]", [x, mask, value])


def test_masks():
    rows, cells = np.array([True, False]), X > 0
    check("a[b]", X, rows, gradients=True, hybrid=False)
    check("a[b]", X, cells, gradients=True, hybrid=False)
    check("np.nonzero(a)", cells, hybrid=False)
    for x in [cells, np.array(1.5), np.array(0), np.zeros((2, 0))]:
        check("npx.nonzero(a)", x)
    for mask, value in [(rows, SCALAR), (rows, MATRIX), (cells, values(cells.sum()))]:
        agree(assigned, X, mask, value)
    check("np.where(a, b, c)", np.array([[0], [-2], [1]]), VECTOR, MATRIX, gradients=True)
    check("np.where(a > 0, 2, a), np.where(a > 0, a, 3)", X)
    check_slopes("np.where(a > 0, 2, a), np.where(a > 0, a, 3)", X)
    check("npx.constraint_check(a)", np.ones((2, 2), bool))


def test_an_empty_slice_has_a_gradient():
    check("a[1:1], a[3:], a[1:]", MATRIX, gradients=True, hybrid=False)


def test_shared_memory():
    check("np.array([np.shares_memory(a, b) for b in (a, a[1], a + 0)])", X, hybrid=False)


@lines("""
    np.transpose(a, (0, 0, 1))
    np.transpose(a, (0, 1))
    np.moveaxis(a, (0, 0), (1, 2))
    np.reshape(a, (5, -1))
    np.reshape(a, (-1, -1))
    npx.reshape(a, (-3, -1))
    np.squeeze(a, 1)
    np.broadcast_to(a, (3, 4))
    np.concatenate([a, a[0]])
    np.roll(a, (1, 2))
    np.rot90(a, 1, (1, 1))
    np.diag(a)
    np.diag_indices_from(a)
    np.delete(a, 2, 0)
    np.insert(a, 3, 1, 0)
    np.where(a > 0, a, a[:, :2])
    npx.constraint_check(a > 0)
    np.eye(-1)
""")
def test_bad_calls(expression):
    check_refused(expression, X)


def test_calls_that_the_original_does_not_check():
    assert "out of bounds" in refusal("np.insert(a, b, 1)", VECTOR, np.array([0, 5]))
    assert "cannot be 0" in refusal("np.delete(a, slice(0, 2, 0))", VECTOR)
    assert "pad_width" in refusal("np.pad(a, (1, -1))", VECTOR)
    assert "constant border" in refusal("np.pad(a, (1, 1), 'edge')", values(0))
    assert "not supported" in refusal("np.reshape(a, (2, 2), 'F')", VECTOR)
    assert "too large" in refusal("np.broadcast_to(a, (2**40, 2**40, 4))", VECTOR)
    assert "broadcast" in refusal("a.__setitem__(a > -9, b) or a", VECTOR, values(3))
