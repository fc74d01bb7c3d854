"""Softmax and the layers built on it."""

import mxnet as mx
import numpy as np
import pytest
from operator_check import check, check_refused, gradients_of, refusal, run, values
from oracle import agree, assert_same, outcome

FORMS = ["softmax", "log_softmax", "softmin"]


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((5,), 0), ((4, 2100), -1), ((70, 32), 1), ((2, 21, 9, 17), 1), ((37, 3), 0)]
    + [((2, 3, 4, 5), axis) for axis in (0, -2, 3)],
    ids=str,
)
@pytest.mark.parametrize("name", FORMS)
def test_axes_and_temperatures(name, shape, axis):
    x = values(*shape, low=-9, high=9)
    for temperature in [None, 2.5, -3]:
        check(name, [x], axis=axis, temperature=temperature, gradients=True)


@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize("name", FORMS)
def test_dtypes(name, dtype):
    x = values(3, 5, 6, dtype=dtype)
    check(name, [x], axis=1, gradients=True)
    check(name, [x], temperature=0.5)
    check(name, [x], 4e-3, dtype="float32", gradients=True)


@pytest.mark.parametrize("axis", [0, 1])
def test_extreme_values(axis):
    x = values(19, 19, low=-1e4, high=1e4)
    x[2, 3:] = x[4:, 5] = -np.inf
    x[18, 18] = np.nan
    with np.errstate(all="ignore"):
        shifted = x - x.max(axis, keepdims=True)
        logs = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    assert_same(run("log_softmax", [x], axis=axis)[0], logs)
    assert_same(run("softmax", [x], axis=axis)[0], np.exp(logs))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_axis_adds_up_to_one(axis):
    x = np.moveaxis(values(200_000, 2), 0, axis).copy()
    sums = run("softmax", [x], axis=axis)[0].sum(axis, dtype="float64")
    np.testing.assert_allclose(sums, 1, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_lengths(axis, dtype):
    x = values(4, 6, 19, dtype=dtype)
    lengths = values(*np.delete(x.shape, axis), low=0, high=x.shape[axis] + 1).astype("int32")
    check("softmax", [x, lengths], axis=axis, use_length=True, temperature=2, gradients=[0])


def test_lengths_are_clamped():
    result = run("softmax", [np.ones((2, 4), "float32"), np.array([-5, 2**40])], use_length=True)
    assert result[0].tolist() == [[0] * 4, [0.25] * 4]


def test_activation():
    check("SoftmaxActivation", [values(3, 7)], gradients=True)
    check("SoftmaxActivation", [values(2, 3, 7)])
    check("SoftmaxActivation", [values(2, 3, 4, 5)], mode="channel", gradients=True)


@pytest.mark.parametrize(
    ("data", "label", "params"),
    [
        ((4, 10), (4,), {"grad_scale": 2, "normalization": "valid", "smooth_alpha": 0.1}),
        ((4, 10), (4, 10), {"use_ignore": True, "ignore_label": 3}),
        ((4, 10), (4,), {"use_ignore": True, "ignore_label": 1, "normalization": "valid"}),
        ((4, 10), (4,), {"normalization": "batch"}),
        ((2, 3, 4), (2, 4), {"multi_output": True, "normalization": "batch"}),
        ((2, 3, 4), (2, 4), {"multi_output": True, "normalization": "valid", "use_ignore": True}),
        ((2, 3, 4), (2, 3), {}),
        ((2, 3, 4), (2, 3), {"preserve_shape": True}),
        ((2, 3, 4, 5), (2, 20), {"multi_output": True}),
        ((2, 3, 4, 5), (2, 4, 5), {"multi_output": True}),
        ((2, 3, 4, 5), (2, 1, 4, 5), {"multi_output": True}),
    ],
    ids=str,
)
def test_output(data, label, params):
    check("SoftmaxOutput", [values(*data), values(*label, low=-1).round()], gradients=[0], **params)
    agree(inferred_label, data, params)


@pytest.mark.parametrize("label", [(4,), (4, 10)])
def test_out_grad_multiplies_by_the_head(label):
    """The original multiplies by the output instead."""
    case = ("SoftmaxOutput", [values(4, 10), np.ones(label, "float32")])
    [plain] = outcome(gradients_of, *case, {}, [0])
    [scaled] = outcome(gradients_of, *case, {"out_grad": True}, [0])
    assert_same(scaled, plain * values(4, 10, seed=7))


def inferred_label(shape, params):
    symbol = mx.sym.Softmax(mx.sym.var("data"), name="out", **params)
    return [symbol.list_arguments(), symbol.infer_shape(data=shape)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_cross_entropy(dtype):
    labels = np.array([0, 6, 3, 3], dtype)
    check("softmax_cross_entropy", [values(4, 7, dtype=dtype), labels], gradients=[0])
    check("softmax_cross_entropy", [values(4, 7, dtype=dtype, high=99), labels], 1e-6)
    for label in [7, -1, np.nan]:
        inputs = [values(1, 7, dtype=dtype), np.array([label], dtype)]
        assert "out of range" in refusal("softmax_cross_entropy", inputs)


def test_refusals():
    x = values(2, 3)
    check_refused("softmax", [x], axis=2)
    check_refused("softmax", [x.astype("int32")])
    check_refused("softmax", [x, np.ones(3, "int32")], use_length=True)
    check_refused("SoftmaxActivation", [x], mode="channel")
    check_refused("SoftmaxOutput", [x, values(3)])
    check_refused("softmax_cross_entropy", [x, values(3)])


def test_softmax_output_takes_a_vector_as_one_row():
    x, powers = mx.nd.array([1, 2, 3]), np.exp([1, 2, 3])
    x.attach_grad()
    for label in ([1], [0, 1, 0]):
        with mx.autograd.record():
            y = mx.nd.SoftmaxOutput(x, mx.nd.array(label))
        y.backward()
        np.testing.assert_allclose(y.asnumpy(), powers / powers.sum(), 1e-6)
        np.testing.assert_allclose(x.grad.asnumpy(), powers / powers.sum() - [0, 1, 0], 1e-6)
