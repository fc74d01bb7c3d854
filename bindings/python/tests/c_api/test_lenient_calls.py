"""Calls that look wrong, but have a usable answer in the original, which programs rely on."""

import mxnet as mx
import numpy as np
import pytest
from operator_check import call, check, gradients_of, refusal, run, values
from oracle import agree, assert_same


def floats(*numbers):
    return np.array(numbers, "float32")


@pytest.mark.parametrize("axis", [0, 1])
def test_the_last_step_of_an_empty_sequence_is_zeros(axis):
    x, options = values(3, 3, 2), {"use_sequence_length": True, "axis": axis}
    (last,) = run("SequenceLast", [x, floats(2, 0, 3)], **options)
    by_step = np.moveaxis(x, axis, 0)
    assert_same(last, np.stack([by_step[1, 0], floats(0, 0), by_step[2, 2]]))
    (gradient,) = gradients_of("SequenceLast", [x, floats(2, 0, 3)], options, [0])
    used = np.moveaxis(gradient.asnumpy(), axis, 0).any(axis=2)
    assert np.argwhere(used).tolist() == [[1, 0], [2, 2]]


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
@pytest.mark.parametrize("widths", [(-1, 0, 0, -2), (-1, 2, 3, -2)])
def test_a_negative_pad_width_crops(mode, widths):
    x, options = values(2, 2, 4, 5), {"mode": mode, "pad_width": (0, 0, 0, 0, *widths)}
    pairs = np.reshape(options["pad_width"], (4, 2))

    def padded(array):
        whole = np.pad(array, np.maximum(pairs, 0), mode)
        return whole[tuple(slice(max(-a, 0), b if b < 0 else None) for a, b in pairs)]

    assert_same(run("Pad", [x], **options), [padded(x)])
    sources = padded(np.arange(1, x.size + 1).reshape(x.shape))
    want = np.bincount(sources.ravel(), values(*sources.shape, seed=7).ravel(), x.size + 1)
    (gradient,) = gradients_of("Pad", [x], options, [0])
    np.testing.assert_allclose(gradient.asnumpy().ravel(), want[1:], atol=1e-5)


def test_a_crop_cannot_exceed_the_array():
    options = {"mode": "constant", "pad_width": (0, 0, 0, 0, -3, -3, 0, 0)}
    assert "too short to crop" in refusal("Pad", [values(1, 1, 4, 5)], **options)


@pytest.mark.parametrize("shape", [(2, 2), (4, -1)])
def test_reshape_to_fewer_elements_takes_the_first(shape):
    agree(call, "Reshape", [values(2, 3)], {"shape": shape})
    for in_a_plan in (False, True):
        case = ("Reshape", [values(2, 3)], {"shape": shape}, [0])
        (gradient,) = gradients_of(*case, in_a_plan=in_a_plan)
        assert (gradient.asnumpy() != 0).tolist() == [[True] * 3, [True, False, False]]


@pytest.mark.parametrize("shape", [(1, 3, 1, 1), (5,)])
@pytest.mark.parametrize("training", [False, True])
def test_batch_norm_reads_its_vectors_from_their_start(shape, training):
    x, options = values(2, 3, 2, 2), {"fix_gamma": False}
    given = [values(*shape, low=0.5, seed=seed) for seed in range(4)]
    plain = [vector.ravel()[:3] for vector in given]
    got, want = (run("BatchNorm", [x, *vectors], training, **options) for vectors in (given, plain))
    assert_same(got, want)
    got, want = (
        gradients_of("BatchNorm", [x, *vectors], options, [0, 1, 2], training, in_a_plan=True)
        for vectors in (given, plain)
    )
    for own, other in zip(got, want, strict=True):
        padding = (0, own.size - other.size)
        assert_same(own.asnumpy().ravel(), np.pad(other.asnumpy().ravel(), padding))


def test_positions_outside_a_shape():
    check("_ravel_multi_index", [floats([0, 1], [3, -1])], shape=(2, 3))
    check("_unravel_index", [floats(7, -1)], shape=(2, 3))


def test_an_axis_that_is_reversed_twice():
    agree(call, "reverse", [values(2, 3)], {"axis": (1, 1)})


def retained():
    return mx.nd.sparse.retain(mx.nd.ones((3, 2)).tostype("row_sparse"), mx.nd.array([-1, 1, 5]))


def head_of_another_shape():
    x = mx.nd.array(values(2, 3))
    x.attach_grad()
    with mx.autograd.record():
        y = (x * x).sum(axis=1)
    y.backward(mx.nd.array([[2], [3]]))
    return x.grad


def draws_at_the_edge():
    rows = mx.nd.array([[0, 0, 0], [-1e-9, 1, 0]])
    draws, logs = mx.nd.random.multinomial(rows, 2, get_prob=True)
    return [draws, logs[1], mx.nd.random.poisson(mx.nd.array([-1e-9]), 2)]


def parameter_listed_twice():
    weight = mx.gluon.Parameter("weight", shape=(3,), init="ones")
    weight.initialize()
    with mx.autograd.record():
        loss = weight.data().square()
    loss.backward()
    options = {"learning_rate": 0.1, "momentum": 0.5, "wd": 0.25}
    mx.gluon.Trainer([weight, weight], "sgd", options).step(1, ignore_stale_grad=True)
    twice = [weight.data(), weight.grad()] * 2
    mx.nd.multi_sgd_update(*twice, lrs=(0.1, 0.2), wds=(0.5, 0), num_weights=2, out=twice[::2])
    return weight.data()


@pytest.mark.parametrize(
    "case", [retained, head_of_another_shape, draws_at_the_edge, parameter_listed_twice]
)
def test_it_matches_the_original(case):
    agree(case)
