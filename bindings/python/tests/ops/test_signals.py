"""Transforms of lines, and the likelihood of event sequences.

The original has the transforms only on a GPU, so they are compared with their definitions.
"""

import mxnet as mx
import numpy as np
import pytest
from operator_check import check, check_refused, refusal, run, values
from oracle import agree, assert_same

HAWKES, SKETCH = "_contrib_hawkesll", "_contrib_count_sketch"


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(3, 1), (2, 3, 2, 16), (700, 97), (2, 5000)])
def test_fourier_transforms(shape, dtype):
    x = values(*shape, dtype=dtype)
    want = np.ascontiguousarray(np.fft.fft(x)).view("float64")
    assert_same(run("_contrib_fft", [x]), [want.astype(dtype)])
    parts = values(*want.shape, dtype=dtype)
    want = np.fft.ifft(parts.astype("float64").view("complex128")).real * shape[-1]
    assert_same(run("_contrib_ifft", [parts]), [want.astype(dtype)])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(1, 30), (2, 3, 2, 30)])
def test_count_sketch(shape, dtype):
    x, buckets, signs = values(*shape, dtype=dtype), values(1, 30, low=0, high=7), values(1, 30)
    buckets, signs = (buckets // 1).astype(dtype), np.sign(signs).astype(dtype)
    want = (x * signs) @ np.eye(9)[buckets[0].astype(int)]
    assert_same(run(SKETCH, [x, buckets, signs], out_dim=9), [want.astype(dtype)])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("rows", [[3], [2, 5], [3, 1, 4, 2]])
def test_khatri_rao(rows, dtype):
    check("khatri_rao", [values(count, 3, dtype=dtype, high=5) for count in rows])
    assert "inconsistent" in refusal("khatri_rao", [values(2, 3), values(2, 4)])


def test_transform_refusals():
    assert "complex" in refusal("_contrib_ifft", [values(2, 5)])
    x, ones = values(2, 3), np.ones((1, 3), "float32")
    for bucket in [4, -1, 1e30]:
        assert "out of bounds" in refusal(SKETCH, [x, ones * bucket, ones], out_dim=4)
    assert "inconsistent" in refusal(SKETCH, [x, ones[:, 1:], ones], out_dim=4)
    assert "out_dim" in refusal(SKETCH, [x, ones, ones], out_dim=0)


def events(dtype="float32"):
    shapes = [(4, 3), (3,), (3,), (4, 3), (4, 9)]
    numbers = [values(*s, dtype=dtype, low=0.1, high=1, seed=i) for i, s in enumerate(shapes)]
    marks = values(4, 9, low=0, high=3).astype("int32")
    return [*numbers, marks, np.array([9, 0, 3.5, 6], dtype), np.array([12, 2, 5, 7], dtype)]


def likelihood_gradients(inputs):
    """The original ignores the gradient of the final state, so only the likelihood has one."""
    arrays = [mx.nd.array(value, dtype=value.dtype) for value in inputs]
    for array in arrays[:3]:
        array.attach_grad()
    with mx.autograd.record():
        likelihood, _ = mx.nd.contrib.hawkesll(*arrays)
    likelihood.backward(mx.nd.array(values(4), dtype=likelihood.dtype))
    return [array.grad for array in arrays[:3]]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_hawkes(dtype):
    # The original takes exponentials and logarithms in float32.
    check(HAWKES, events(dtype), 1e-5)
    agree(likelihood_gradients, events(dtype), tolerance=1e-5)


def test_hawkes_refusals():
    inputs = events()
    check_refused(HAWKES, [inputs[0][:, :2], *inputs[1:]])
    check_refused(HAWKES, [x.astype("float32") for x in inputs])
    for position, value, complaint in [(5, 3, "mark"), (5, -1, "mark"), (6, 10, "valid_length")]:
        inputs = events()
        inputs[position].flat[0] = value
        assert complaint in refusal(HAWKES, inputs)
