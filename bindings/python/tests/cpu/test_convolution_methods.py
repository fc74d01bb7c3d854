"""Each float32 method of convolution agrees with the plain float64 one, on random geometry."""

import hashlib
import random

import mxnet as mx
import numpy as np
import pytest
from fresh_process import run_fresh
from operator_check import call, gradients_of, run, values
from oracle import assert_same


def depthwise(pick):
    group, size = pick([1, 1, 1, 2, 4, 8, 16]), pick([2, 3, 3, 3, 5, 5, 7])
    groups = pick([2, 3, 5, 9] if group > 4 else [3, 8, 12, 21])
    window = dict(size=size, stride=pick([1, 1, 2, 3]), pad=pick([0, size // 2, size // 2, size]))
    channels = [groups * group, groups * group * pick([1, 1, 1, 3])]
    return dict(channels=channels, groups=groups, dilate=pick([1, 1, 1, 2]), **window)


def narrow_depthwise(pick):
    size, group = pick([3, 3, 5, 7]), pick([1, 1, 4])
    window = dict(size=size, stride=pick([1, 1, 2]), pad=size // 2)
    return dict(channels=[32, 32], groups=32 // group, extents=[4, 5, 6, 9, 10, 11], **window)


def wide_groups(pick):
    groups, window = pick([2, 3]), dict(size=3, dilate=pick([1, 1, 2]), pad=pick([0, 1]))
    channels = [groups * pick([48, 53]), groups * pick([50, 64])]
    return dict(channels=channels, groups=groups, extents=[23, 26], **window)


def winograd(pick):
    window = dict(size=pick([2, 3, 3, 4, 5]), dilate=pick([1, 1, 2, 3]), pad=pick([0, 1, 2]))
    return dict(channels=[pick([48, 67]), pick([50, 64])], extents=[23, 26, 33], **window)


def phases(pick):
    stride = pick([2, 2, 3])
    window = dict(size=stride * pick([2, 2, 3]), stride=stride, pad=pick([0, 1, 2, 3]))
    return dict(channels=[pick([24, 35]), pick([40, 64])], extents=[40, 47, 54], **window)


def clips(pick):
    channels, groups = pick([([24, 48], 1), ([16, 16], 16), ([16, 16], 4), ([3, 20], 1)])
    return dict(
        channels=channels, groups=groups, axes=3, extents=[7, 12, 13], size=3, pad=pick([0, 1])
    )


def few_channels(pick):
    window = dict(size=pick([3, 4, 7]), stride=pick([1, 2]), pad=pick([0, 1, 3]))
    return dict(channels=[pick([1, 2, 3, 4]), pick([5, 64, 70])], **window)


def products(pick):
    groups = pick([1, 1, 1, 2])
    window = dict(size=pick([1, 1, 3]), stride=pick([1, 1, 2]), pad=pick([0, 0, 1]))
    channels = [groups * pick([6, 13, 40, 130]), groups * pick([7, 24, 75])]
    return dict(
        channels=channels, groups=groups, axes=pick([1, 2, 2]), extents=[3, 7, 30], **window
    )


def planes(pick):
    axes, groups, size = pick([1, 2, 2, 3]), pick([1, 1, 3]), pick([1, 2, 3, 5, 7])
    window = dict(size=size, stride=pick([1, 1, 2, 3, 4]), pad=pick([0, 1, size]))
    channels = [groups * pick([1, 2, 5]), groups * pick([1, 2, 3, 7, 9, 10, 16])]
    extents = [[700, 2999, 40_001], [31, 64, 127, 190], [16, 31, 32]][axes - 1]
    return dict(
        channels=channels, groups=groups, axes=axes, extents=extents, dilate=pick([1, 2]), **window
    )


def few_filters(pick):
    axes, size = pick([1, 2, 2, 2, 3]), pick([2, 3, 3, 5, 7])
    window = dict(size=size, stride=pick([1, 1, 1, 2]), pad=pick([0, 1, size]), dilate=pick([1, 2]))
    extents = [[333, 1000], [21, 40, 77, 230], [14, 33]][axes - 1]
    channels = [pick([5, 9, 24]), pick([1, 2, 3, 4])]
    return dict(channels=channels, axes=axes, extents=extents, **window)


def long_depthwise(pick):
    size = pick([3, 5, 7, 33])
    window = dict(
        size=size, stride=pick([1, 1, 2]), pad=pick([0, size // 2]), dilate=pick([1, 1, 3])
    )
    return dict(channels=[20, 20], groups=20, axes=1, extents=[130, 151, 199, 333], **window)


FAMILIES = [
    long_depthwise,
    few_filters,
    planes,
    depthwise,
    narrow_depthwise,
    winograd,
    wide_groups,
    phases,
    clips,
    few_channels,
    products,
]


def case(family, seed):
    """An operator, its inputs and its parameters. Odd seeds give the transposed convolution."""
    pick = random.Random(seed).choice
    usual = dict(groups=1, axes=2, extents=[13, 14, 16, 21, 32], stride=1, dilate=1)
    chosen = usual | family(pick)
    (fine, coarse), axes, groups = chosen["channels"], chosen["axes"], chosen["groups"]
    params = {name: (chosen[name],) * axes for name in ("stride", "pad", "dilate")}
    params |= dict(kernel=(chosen["size"],) * axes, num_group=groups, no_bias=False)
    shape = [pick([1, 2, 4]), fine, *(pick(chosen["extents"]) for _ in range(axes))]
    weights = values(coarse, fine // groups, *params["kernel"], seed=seed)
    if seed % 2:
        reach = (chosen["size"] - 1) * chosen["dilate"] + 1 - 2 * chosen["pad"]
        shape[1:] = coarse, *((extent - reach) // chosen["stride"] + 1 for extent in shape[2:])
    filters = fine if seed % 2 else coarse
    inputs = [values(*shape, seed=seed), weights, values(filters)]
    return ["Convolution", "Deconvolution"][seed % 2], inputs, params | {"num_filter": filters}


def results(name, inputs, params):
    """The output at inference and in training, and the gradients imperatively and in a plan."""
    outputs = [call(name, inputs, params, training)["outputs"][0] for training in (False, True)]
    gradients = [gradients_of(name, inputs, params, range(3), True, plan) for plan in (False, True)]
    return [array.asnumpy() for array in [*outputs, *gradients[0], *gradients[1]]]


def exact_results(name, inputs, params):
    wide = [array.astype("float64") for array in inputs]
    output, gradients = run(name, wide, **params)[0], gradients_of(name, wide, params, range(3))
    return [output] * 2 + [array.asnumpy() for array in gradients] * 2


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("family", FAMILIES)
def test_outputs_and_gradients(family, seed):
    chosen = case(family, seed)
    for got, want in zip(results(*chosen), exact_results(*chosen), strict=True):
        np.testing.assert_allclose(got, want, atol=2e-5 * np.abs(want).max())


@pytest.mark.parametrize("seed", range(0, 48, 2))
def test_few_filters_on_an_image_with_its_channels_last(seed):
    _, (x, weights, bias), params = case(few_filters, seed)
    # In a plan, the first convolution leaves its channels last.
    axes, channels = x.ndim - 2, x.shape[1]
    identity = np.eye(channels, dtype="f4").reshape(channels, channels, *[1] * axes)
    first = mx.sym.Convolution(
        mx.sym.var("x"), kernel=(1,) * axes, num_filter=channels, no_bias=True
    )
    plan = mx.nd.CachedOp(mx.sym.tanh(mx.sym.Convolution(first, **params)) * 2)
    got = plan(*map(mx.nd.array, [x, identity, weights / 50, bias])).asnumpy()
    [sums] = run("Convolution", [each.astype("f8") for each in (x, weights / 50, bias)], **params)
    np.testing.assert_allclose(got, 2 * np.tanh(sums), atol=2e-5)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("family", [depthwise, winograd, wide_groups, phases, clips])
def test_a_missing_value_reaches_only_the_outputs_that_see_it(family, seed):
    name, inputs, params = case(family, seed)
    inputs[0][(0, 1, *np.array(inputs[0].shape[2:]) // 2)] = np.nan
    [got] = run(name, inputs, **params)
    [want] = run(name, [array.astype("float64") for array in inputs], **params)
    np.testing.assert_allclose(got, want, atol=2e-5 * np.nanmax(np.abs(want)))


def test_a_no_data_value_under_a_masked_loss_leaves_the_weight_gradient_alone():
    x, head = values(4, 48, 24, 24), values(4, 48, 24, 24, seed=1)
    head[1, :, 9:12, 9:12] = 0
    gradients = []
    for no_data in (0, -1e12):
        x[1, :, 10, 10] = no_data
        weights = mx.nd.zeros((48, 48, 3, 3))
        weights.attach_grad()
        options = dict(kernel=(3, 3), pad=(1, 1), num_filter=48, no_bias=True)
        with mx.autograd.record():
            y = mx.nd.Convolution(mx.nd.array(x), weights, **options)
        y.backward(mx.nd.array(head))
        gradients.append(weights.grad.asnumpy())
    np.testing.assert_allclose(*gradients, atol=2e-5 * np.abs(gradients[0]).max())


@pytest.mark.parametrize("groups", [1, 16])
def test_subnormal_weights_count_as_zero(groups):
    x, weights = np.full((1, 16, 9, 9), 1e30, "f4"), np.full((16, 16 // groups, 3, 3), 1e-40, "f4")
    options = dict(kernel=(3, 3), num_filter=16, num_group=groups, no_bias=True)
    assert_same(run("Convolution", [x, weights], **options), [np.zeros((1, 16, 7, 7), "f4")], 0)


def print_digest():
    for family in FAMILIES:
        arrays = [array for seed in range(6) for array in results(*case(family, seed))]
        print(family.__name__, hashlib.sha1(b"".join(map(np.ndarray.tobytes, arrays))).hexdigest())


def test_the_thread_count_changes_no_bit():
    alone, shared = (run_fresh(print_digest, REMX_NUM_THREADS=count).stdout for count in "15")
    assert alone == shared and alone.count("\n") == len(FAMILIES)
