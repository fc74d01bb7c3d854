"""Float32 products of every arrangement and proportion agree with NumPy's float64 ones."""

import hashlib
import random

import mxnet as mx
import numpy as np
import pytest
from fresh_process import run_fresh
from operator_check import values

EXTENTS = [1, 2, 3, 7, 13, 49, 100, 300, 530]


def product(seed):
    """The result and the gradients, and what they should be."""
    pick = random.Random(seed).choice
    rows, columns, batch = pick(EXTENTS), pick(EXTENTS), pick([1, 1, 3])
    depth = pick([*EXTENTS, 1100, 9000 if rows * columns < 5000 else 20])
    a, b, head = (
        values(batch, rows, depth),
        values(batch, depth, columns),
        values(batch, rows, columns),
    )
    flips = [pick([False, True]) for _ in "ab"]
    stored = [x.swapaxes(1, 2) if flip else x for x, flip in zip((a, b), flips, strict=True)]
    arrays = [mx.nd.array(x) for x in stored]
    for array in arrays:
        array.attach_grad()
    with mx.autograd.record():
        result = mx.nd.batch_dot(*arrays, transpose_a=flips[0], transpose_b=flips[1])
    result.backward(mx.nd.array(head))
    gradients = [
        x.grad.swapaxes(1, 2) if flip else x.grad for x, flip in zip(arrays, flips, strict=True)
    ]
    a, b, head = (x.astype("float64") for x in (a, b, head))
    got = [array.asnumpy() for array in (result, *gradients)]
    return got, [a @ b, head @ b.swapaxes(1, 2), a.swapaxes(1, 2) @ head]


@pytest.mark.parametrize("seed", range(80))
def test_products_and_their_gradients(seed):
    for got, want in zip(*product(seed), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5 * max(np.abs(want).max(), 10))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_large_symmetric_product_and_its_triangular_solve(dtype):
    a = values(2, 301, 400, dtype=dtype)
    square = mx.nd.linalg.syrk(mx.nd.array(a, dtype=dtype), alpha=0.5)
    np.testing.assert_allclose(square.asnumpy(), 0.5 * a @ a.swapaxes(1, 2), atol=1e-3)
    factor = mx.nd.linalg.potrf(square)
    solved = mx.nd.linalg.trsm(factor, mx.nd.array(a, dtype=dtype))
    np.testing.assert_allclose(factor.asnumpy() @ solved.asnumpy(), a, atol=1e-4)


def print_digest():
    arrays = [array for seed in range(80) for array in product(seed)[0]]
    print(hashlib.sha1(b"".join(map(np.ndarray.tobytes, arrays))).hexdigest())


def test_the_thread_count_changes_no_bit():
    alone, shared = (run_fresh(print_digest, REMX_NUM_THREADS=count).stdout for count in "15")
    assert alone == shared != ""
