"""A BatchNorm takes on the steps after it, and its gradient takes on that of a ReLU or a clip."""

import mxnet as mx
import numpy as np
import pytest
from oracle import assert_same
from tracing import operators_run_by

from compiler.both_ways import BothWays
from compiler.test_fusion import FORMULAS, convolution, shapes_for

CUTS = {
    "relu": lambda F, x: F.Activation(x, act_type="relu"),
    "relu6": lambda F, x: F.clip(x, 0, 6),
    "narrow": lambda F, x: F.clip(x, -0.25, 0.5),
}


def layer(cut, shape, axis=1, name="BatchNorm", convolves=False, **params):
    def network(F, data, weight, gamma, beta, moving_mean, moving_var):
        if convolves:
            data = convolution(F, data, weight, 1, 1, shape[1])
        contrib = name != "BatchNorm"
        norm = getattr(F.contrib, name) if contrib else F.BatchNorm
        settings = {"fix_gamma": False} | ({} if contrib else {"axis": axis}) | params
        return cut(F, norm(data, gamma, beta, moving_mean, moving_var, **settings))

    vectors = dict.fromkeys(["gamma", "beta", "moving_mean", "moving_var"], (shape[axis],))
    return BothWays(network, data=shape, weight=(shape[1], shape[1], 1, 1), **vectors)


def is_gated(both):
    def train():
        with mx.autograd.record():
            output = both.compiled()
        output.backward()

    return any(name.endswith("+_backward_BatchNorm") for name in operators_run_by(train))


@pytest.mark.parametrize("fix_gamma", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis", "convolves"),
    [
        ((40, 19), 1, False),
        ((3, 5, 9, 7), 1, False),
        ((17, 5, 2, 3), 1, False),
        ((3, 9, 7, 5), 3, False),
    ]
    + [((4, channels, 23, 25), 1, True) for channels in (3, 37, 128)],
    ids=str,
)
@pytest.mark.parametrize("cut", CUTS)
def test_gradients_in_every_layout(cut, shape, axis, convolves, fix_gamma):
    both = layer(CUTS[cut], shape, axis, convolves=convolves, fix_gamma=fix_gamma)
    both.check_gradients()
    assert is_gated(both)


def test_the_other_kinds_of_batch_norm():
    shape = (3, 5, 9, 7)
    for both in [
        layer(lambda F, x: x, shape, name="BatchNormWithReLU"),
        layer(CUTS["relu6"], shape, name="SyncBatchNorm", key="layer"),
    ]:
        both.check_gradients()
        assert is_gated(both)


@pytest.mark.parametrize("cut", CUTS)
def test_results_that_lie_exactly_on_a_bound(cut):
    both = layer(CUTS[cut], (8, 5, 4, 4))
    both.arrays["gamma"][:] = 0
    both.arrays["beta"][:] = np.array([0, 6, -0.25, 0.5, 7])
    both.check_gradients()


@pytest.mark.parametrize(
    ("cut", "params"),
    [
        (lambda F, x: F.relu(x) + x, {}),
        (lambda F, x: F.relu(x * 2 - 1), {}),
        (lambda F, x: F.clip(x, 0.5, -0.5), {}),
        (CUTS["relu"], {"use_global_stats": True}),
    ],
)
def test_what_only_looks_like_a_gate(cut, params):
    both = layer(cut, (3, 5, 9, 7), **params)
    both.check_gradients()
    assert not is_gated(both)


def test_an_update_between_the_passes_does_not_move_the_gate():
    both = layer(CUTS["relu"], (3, 5, 9, 7))
    names = both.symbol.list_arguments()
    arrays = {name: both.arrays[name] for name in names}
    gradients = {name: mx.nd.zeros_like(array) for name, array in arrays.items()}
    states = {name: both.arrays[name] for name in both.symbol.list_auxiliary_states()}
    executor = both.symbol.bind(mx.cpu(), arrays, gradients, aux_states=states)
    passed = executor.forward(is_train=True)[0].asnumpy() > 0
    arrays["beta"] -= 100
    executor.backward(mx.nd.ones(passed.shape))
    assert_same(gradients["beta"].asnumpy(), passed.sum((0, 2, 3)).astype("float32"), 0)


@pytest.mark.parametrize("channels", [5, 37, 128])
@pytest.mark.parametrize("formula", FORMULAS)
def test_any_formula_joins_a_norm_of_its_own(formula, channels):
    def network(F, data, weight, gamma, full):
        x = convolution(F, data, weight, 1, 1, channels)
        standard = F.BatchNorm(x, gamma, gamma, F.sin(gamma), F.square(gamma) + 1, fix_gamma=False)
        return F.mean(F.concat(FORMULAS[formula](F, standard, gamma, full), x), axis=0)

    both = BothWays(network, **shapes_for(1, 1, channels))
    both.check()
    assert any(name.startswith("BatchNorm+") for name in both.instructions())
