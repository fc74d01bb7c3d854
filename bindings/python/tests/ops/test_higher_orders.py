"""Gradients can be differentiated again: those of layers, and of what rearranges or reduces."""

from functools import partial

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn
from networks import FromName, array_for
from operator_check import values
from oracle import Raised, assert_same, outcome
from sweep_calls import differentiated, shape_mode_of
from sweep_row import DEFINED, FLOATS, REFUSED, ZERO
from sweep_rows.arrangement import INDEX, REDUCE, SHAPE

from ops.test_sweep import array, each, invoke

ROWS = [r for r in SHAPE + INDEX + REDUCE if r.gradient == FLOATS and "prod" not in r.name]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_the_second_derivative_agrees_with_finite_differences(row):
    position = [value.dtype.kind for value in row.inputs].index("f")
    point = row.inputs[position]
    direction = values(*point.shape, dtype="float64", seed=3)

    def gradient_at(value):
        """Of the sum of the cubes of the first output. It stays on the tape."""
        arrays = [array(value if i == position else x) for i, x in enumerate(row.inputs)]
        arrays[position].attach_grad()
        with mx.autograd.record():
            cubes = invoke(row, arrays)[0] ** 3
            [gradient] = mx.autograd.grad(cubes, [arrays[position]], create_graph=True)
        return arrays[position], gradient

    variable, gradient = gradient_at(point)
    gradient.backward(array(direction))
    above, below = (gradient_at(point + step * direction)[1].asnumpy() for step in [1e-6, -1e-6])
    np.testing.assert_allclose(variable.grad.asnumpy(), (above - below) / 2e-6, 1e-5, 1e-6)


def is_smooth_in_float64(row):
    dtypes = {row.inputs[position].dtype.name for position in differentiated(row)}
    # The others give another dtype, or a sparse gradient.
    others = "Cast amp_cast _image_to_tensor _contrib_SparseEmbedding".split()
    return (
        row.gradient not in (ZERO, REFUSED, DEFINED)
        and dtypes == {"float64"}
        and row.name not in others
    )


@each(is_smooth_in_float64)
def test_a_second_derivative_is_right_or_refused(row):
    directions = {
        position: np.asarray(
            values(*row.inputs[position].shape, dtype="float64", seed=3 + position) / 2
        )
        for position in differentiated(row)
    }

    def at(step):
        moved = [
            np.asarray(x + step * directions[i]) if i in directions else x
            for i, x in enumerate(row.inputs)
        ]
        arrays = list(map(array, moved))
        variables = [arrays[position] for position in directions]
        mx.autograd.mark_variables(variables, list(map(mx.nd.zeros_like, variables)))
        with mx.autograd.record(train_mode=row.training):
            cubes = [y * y * y for y in invoke(row, arrays) if y.dtype == np.float64]
            gradients = mx.autograd.grad(
                cubes, variables, create_graph=True, train_mode=row.training
            )
            return variables, sum((x * x).reshape(-1).sum().reshape(1) for x in gradients)

    with shape_mode_of(row):
        variables, penalty = at(0)
        if isinstance(result := outcome(penalty.backward), Raised):
            assert "no higher-order gradient" in result.message
            return
        pairs = zip(variables, directions.values(), strict=True)
        slope = sum(np.sum(x.grad.asnumpy() * direction) for x, direction in pairs)
        difference = at(1e-6)[1].asscalar() - at(-1e-6)[1].asscalar()
    assert slope == pytest.approx(difference / 2e-6, 1e-3, 1e-6)


def convolution(F, x, w, **params):
    return F.Convolution(x, w, no_bias=True, num_filter=4, kernel=(3, 2), **params)


def deconvolution(F, x, w):
    return F.Deconvolution(x, w, num_filter=2, kernel=(3, 2), stride=(2, 1), adj=(1, 0), pad=(1, 0))


def batch_norm(F, x, v, **params):
    return F.BatchNorm(x, v, v * 2, F.zeros_like(v), F.ones_like(v), fix_gamma=False, **params)


def pooling(**params):
    return lambda F, x, v: F.Pooling(F.broadcast_mul(x, F.reshape(v, (1, -1, 1, 1))), **params), (
        4,
    )


OVERLAPPING = {"kernel": (3, 3), "stride": (2, 1), "pad": (1, 0)}
# Each function of the data and of one weight, and that weight's shape.
LAYERS = {
    "convolution": (partial(convolution, stride=(2, 1), pad=(1, 1)), (4, 4, 3, 2)),
    "groups": (partial(convolution, num_group=2, dilate=(1, 2)), (4, 2, 3, 2)),
    "deconvolution": (deconvolution, (4, 2, 3, 2)),
    "max": pooling(pool_type="max", **OVERLAPPING),
    "max, channels last": pooling(pool_type="max", layout="NHWC", **OVERLAPPING),
    "global max": pooling(pool_type="max", global_pool=True),
    "mean": pooling(pool_type="avg", pooling_convention="full", **OVERLAPPING),
    "lp": pooling(pool_type="lp", p_value=2, **OVERLAPPING),
    "BatchNorm": (batch_norm, (4,)),
    "frozen BatchNorm": (partial(batch_norm, use_global_stats=True), (4,)),
    "LayerNorm": (lambda F, x, v: F.LayerNorm(x, v, v * 2, axis=1, eps=0.1), (4,)),
    "InstanceNorm": (lambda F, x, v: F.InstanceNorm(x, v, v * 2, eps=0.1), (4,)),
    "GroupNorm": (lambda F, x, v: F.GroupNorm(x, v, v * 2, num_groups=2, eps=0.1), (2,)),
    "L2Normalization": (lambda F, x, v: F.L2Normalization(F.broadcast_add(x, v), eps=0.1), (6,)),
    "LRN": (lambda F, x, v: F.LRN(F.broadcast_add(x, v), nsize=3, alpha=0.5), (6,)),
    "softmax": (lambda F, x, v: F.softmax(F.broadcast_mul(x, v), axis=1, temperature=2), (6,)),
    "log_softmax": (lambda F, x, v: F.log_softmax(F.broadcast_mul(x, v)), (6,)),
    "dropout": (lambda F, x, w: F.Dropout(F.tanh(convolution(F, x, w))), (4, 4, 3, 2)),
}


@pytest.mark.parametrize("is_hybrid", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_a_gradient_penalty_agrees_with_finite_differences(name, is_hybrid):
    function, shape = LAYERS[name]
    layer = nn.HybridLambda(lambda F, x, weight: function(F, x, weight))
    layer.hybridize(is_hybrid, inline_limit=0)
    point = [values(*dims, dtype="float64") for dims in [(2, 4, 5, 6), shape]]
    directions = [values(*x.shape, dtype="float64", seed=3) for x in point]

    def at(step, is_differentiable):
        """The variables, and the squares of their gradients."""
        arrays = [
            array(x + step * direction) for x, direction in zip(point, directions, strict=True)
        ]
        for x in arrays:
            x.attach_grad()
        mx.random.seed(1)
        with mx.autograd.record():
            gradients = mx.autograd.grad(
                layer(*arrays) ** 3, arrays, create_graph=is_differentiable
            )
            return arrays, sum(gradient.square().sum() for gradient in gradients)

    arrays, penalty = at(0, True)
    assert penalty.asscalar() == pytest.approx(at(0, False)[1].asscalar(), 1e-9)
    penalty.backward()
    slope = sum(np.sum(x.grad.asnumpy() * d) for x, d in zip(arrays, directions, strict=True))
    assert slope == pytest.approx(
        (at(1e-6, False)[1] - at(-1e-6, False)[1]).asscalar() / 2e-6, 1e-5
    )


def test_a_hybridized_critic_gets_the_same_penalty_and_moves_its_statistics_once():
    def after_a_step(is_hybrid):
        critic, x = mx.gluon.nn.HybridSequential(prefix="critic_"), array_for("x", (3, 2, 9, 9))
        with critic.name_scope():
            critic.add(nn.Conv2D(8, 3), nn.BatchNorm(), nn.LeakyReLU(0.2), nn.MaxPool2D(3, 2))
            critic.add(nn.Conv2D(4, 2, activation="tanh"), nn.Dense(1))
        critic.initialize(FromName())
        critic.hybridize(is_hybrid)
        x.attach_grad()
        with mx.autograd.record():
            score = critic(x * 2)
            [gradient] = mx.autograd.grad(score, [x], create_graph=True)
            loss = score.mean() + (gradient.norm() - 1).square()
        loss.backward()
        weights = critic.collect_params(".*(weight|gamma|running)").values()
        return [(p.data() if p.grad_req == "null" else p.grad()).asnumpy() for p in weights]

    assert_same(after_a_step(True), after_a_step(False), 1e-4)


def test_a_hybridized_block_repeats_the_mask_of_its_dropout():
    layer = nn.HybridLambda(lambda F, x, w: F.Dropout(F.exp(convolution(F, x, w))))
    layer.hybridize(inline_limit=0)
    x, weight = array_for("x", (2, 16, 9, 9)), array_for("weight", (4, 16, 3, 2))
    x.attach_grad()
    with mx.autograd.record():
        y = layer(x, weight)
        [repeated] = mx.autograd.grad(y, [x], create_graph=True)
    y.backward()
    assert_same(repeated.asnumpy(), x.grad.asnumpy())
