"""Optimizer updates: results, states, in-place use and refusals."""

import mxnet as mx
import numpy as np
import operator_check
import pytest
from operator_check import _plan_outputs, _wrapper, call, check_refused, refusal, run, values
from oracle import agree, assert_same, outcome

SCALED = {"rescale_grad": 0.7, "clip_gradient": 0.9}
COMMON = {"lr": 0.1, "wd": 0.03, **SCALED}
MOMENTUM = {**COMMON, "momentum": 0.8}
# Three blocks of the parallel pass, the last of them partial.
LARGE = (37, 501)

# In `states`, "s" may have either sign, "+" is positive and "m" is the float32 master weight.
SINGLE = [
    ("sgd_update", "", COMMON),
    ("sgd_update", "", {"lr": 0.1}),
    ("sgd_mom_update", "s", MOMENTUM),
    ("nag_mom_update", "s", MOMENTUM),
    ("signsgd_update", "", COMMON),
    ("signum_update", "s", {**MOMENTUM, "wd_lh": 0.2, "momentum": 0.75}),
    ("adam_update", "s+", {**COMMON, "beta1": 0.7}),
    ("rmsprop_update", "+", {**COMMON, "clip_weights": 1.5}),
    ("rmspropalex_update", "+ss", {**COMMON, "clip_weights": 1.5}),
    ("ftrl_update", "s+", {**COMMON, "lamda1": 0.4}),
    ("ftml_update", "++s", {"lr": 0.1, "t": 3, "wd": 0.03, "clip_grad": 0.9, "beta2": 0.75}),
    ("lamb_update_phase1", "s+", {"t": 2, "wd": 0.03, "beta2": 0.75, **SCALED}),
    ("lamb_update_phase1", "s+", {"t": 2, "wd": 0.03, "bias_correction": False}),
    ("mp_sgd_update", "m", COMMON),
    ("mp_sgd_mom_update", "sm", MOMENTUM),
    ("mp_nag_mom_update", "sm", MOMENTUM),
]


def check(name, inputs, tolerance=None, **params):
    """The original cannot make symbols of most updates, so ours are compared with our own calls."""
    outputs = operator_check.check(name, inputs, tolerance, symbolic=False, **params)
    assert_same(outcome(_plan_outputs, name, inputs, params, False), outputs, tolerance, "plan")
    return outputs


def group(states, shape=(3, 5), dtype="float32", seed=0):
    """A weight, its gradient and its states."""
    weight, grad = (values(*shape, dtype=dtype, seed=seed + i) for i in range(2))
    state_dtype = "float32" if "m" in states else dtype
    arrays = [weight, grad]
    for i, kind in enumerate(states):
        low, high = (1, 2) if kind == "+" else (-0.5, 0.5)
        state = values(*shape, dtype=state_dtype, low=low, high=high, seed=seed + 2 + i)
        arrays.append(weight.astype("float32") if kind == "m" else state)
    return arrays


def groups(states, dtype):
    shapes = [(3, 5), LARGE, (1,)]
    return [a for i, shape in enumerate(shapes) for a in group(states, shape, dtype, 10 * i)]


def in_place(name, inputs, params, weights=(0,), steps=2):
    """The inputs after some steps that overwrite the weights."""
    arrays = [mx.nd.array(value, dtype=value.dtype) for value in inputs]
    for _ in range(steps):
        _wrapper(mx.nd, name)(*arrays, out=[arrays[i] for i in weights], **params)
    return arrays


def tolerance_of(dtype):
    return {"float16": 1e-2, "float32": 1e-5, "float64": 1e-7}[dtype]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(("name", "states", "params"), SINGLE)
def test_one_weight(name, states, params, dtype):
    tolerance = max(tolerance_of(dtype), 1e-5 * ("m" in states))
    check(name, group(states, dtype=dtype), tolerance, **params)
    # In float16 the original rounds every intermediate, which flips signs and thresholds.
    shape = (3, 5) if dtype == "float16" and "m" not in states else LARGE
    agree(in_place, name, group(states, shape, dtype), params, tolerance=tolerance)


RATES = {"lrs": (0.1, 0.2, 0.3), "wds": (0.0, 0.01, 0.1)}
SGD_FORMS = [
    ("multi_sgd_update", "", "float32"),
    ("multi_sgd_mom_update", "s", "float64"),
    ("multi_mp_sgd_update", "m", "float16"),
    ("multi_mp_sgd_mom_update", "sm", "float16"),
]


@pytest.mark.parametrize("preloaded", [False, True])
@pytest.mark.parametrize(("name", "states", "dtype"), SGD_FORMS)
def test_several_weights(name, states, dtype, preloaded):
    inputs, params = groups(states, dtype), {"num_weights": 3, **SCALED}
    weights = range(0, len(inputs), 2 + len(states))
    if "s" in states:
        params["momentum"] = 0.8
    if preloaded:
        name = "preloaded_" + name
        inputs += [np.float32(rates) for rates in RATES.values()]
    else:
        params |= RATES
    # The original runs these only in place.
    after = outcome(in_place, name, inputs, params, weights, steps=1)
    assert_same(run(name, inputs, **params), [after[i] for i in weights], 0)
    assert_same(outcome(_plan_outputs, name, inputs, params, False), [after[i] for i in weights], 0)
    agree(in_place, name, inputs, params, weights, tolerance=tolerance_of(dtype))


@pytest.mark.parametrize("scale", [0.5, 0.0, np.inf, np.nan])
@pytest.mark.parametrize(
    ("mp", "states", "dtype"), [("", "s+", "float32"), ("_mp", "s+m", "float16")]
)
def test_adamw(mp, states, dtype, scale):
    inputs = [*groups(states, dtype), np.float32([scale])]
    params = {"num_weights": 3, "etas": (1, 0.5, 2), "clip_gradient": 0.9, **RATES}
    stride = 2 + len(states)
    after = agree(in_place, f"_multi{mp}_adamw_update", inputs, params, (0, stride, 2 * stride))
    params = {"lr": 0.2, "wd": 0.01, "eta": 0.5, "clip_gradient": 0.9}
    second = slice(stride, 2 * stride)
    alone = outcome(in_place, f"{mp}_adamw_update", [*inputs[second], inputs[-1]], params)
    assert_same(alone[:-1], after[second])


@pytest.mark.parametrize("bounds", [{}, {"lower_bound": 5, "upper_bound": 9}])
@pytest.mark.parametrize(
    ("mp", "states", "dtype"), [("", "s+", "float32"), ("_mp", "s+m", "float16")]
)
def test_multi_lamb(mp, states, dtype, bounds):
    params = {"learning_rates": RATES["lrs"], "wds": RATES["wds"], "step_count": (1, 2, 9)}
    params |= {"num_tensors": 3, **SCALED, **bounds}
    inputs = groups(states, dtype)
    weights = range(0, len(inputs), 2 + len(states))
    tolerance = max(tolerance_of(dtype), 1e-4)
    agree(in_place, f"_multi{mp}_lamb_update", inputs, params, weights, tolerance=tolerance)


@pytest.mark.parametrize("norms", [(3, 2), (0, 2), (3, 0), (0.1, 1), (50, 1)])
def test_lamb_phase2(norms):
    norms = [np.float32([norm]) for norm in norms]
    for bounds in [{}, {"lower_bound": 1, "upper_bound": 10}]:
        check("lamb_update_phase2", [*group(""), *norms], lr=0.1, **bounds)


def test_mixed_precision_lamb_moves_the_master_weight():
    inputs = group("s+m", dtype="float16")
    [direction] = check("mp_lamb_update_phase1", inputs, 1e-4, t=2, wd=0.03)
    weight, master, norm = inputs[0], inputs[4], np.float32([2])
    result = outcome(
        call, "mp_lamb_update_phase2", [weight, direction, norm, norm, master], {"lr": 0.1}
    )
    assert_same(result["inputs"][4], master - np.float32(0.1) * direction)
    assert_same(result["outputs"][0], result["inputs"][4].astype("float16"), 0)


def test_adagrad():
    weight, grad, history = group("+")
    arrays = map(mx.nd.array, (weight, grad, history))
    new = mx.nd.sparse.adagrad_update(*arrays, lr=0.1, wd=0.5).asnumpy()
    assert_same(new, weight - 0.1 * (grad / np.sqrt(history + grad**2 + 1e-7) + 0.5 * weight))


@pytest.mark.parametrize("shape", [(3, 5), LARGE])
def test_group_adagrad(shape):
    """The original has no kernel for dense gradients."""
    weight, grad, history = inputs = [*group("", shape), values(shape[0], 1, low=1)]
    grad = np.clip(grad * 0.7, -0.9, 0.9)
    history = history + (grad**2).mean(axis=1, keepdims=True)
    want = [weight - 0.1 * grad / np.sqrt(history + 1e-5), inputs[1], history]
    name, params = "_contrib_group_adagrad_update", {"lr": 0.1, **SCALED}
    assert_same(outcome(in_place, name, inputs, params, steps=1), want)
    assert_same(run(name, inputs, **params), want[:1])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("last", [1, np.inf, -np.inf, np.nan])
def test_all_finite(last, dtype):
    data = values(*LARGE, dtype=dtype)
    data[-1, -1] = last
    check("all_finite", [data])
    check("multi_all_finite", [values(3, dtype=dtype), data], num_arrays=2)


def test_all_finite_can_accumulate():
    for start in [0, 1]:
        flag = mx.nd.array([start])
        mx.nd.all_finite(mx.nd.ones(3), init_output=False, out=flag)
        assert flag.asscalar() == start


def test_sums_of_squares_lars_and_reset():
    for dtype in ["float16", "float32", "float64"]:
        arrays = groups("", dtype)
        check("multi_sum_sq", arrays, max(tolerance_of(dtype), 1e-4), num_arrays=len(arrays))
    squares = [np.float32([0, 4, 9]), np.float32([1, 0, 2])]
    check("multi_lars", [values(3), *squares, values(3, low=0)], eta=0.01, eps=1e-3, rescale_grad=2)
    arrays = [mx.nd.full((2, 3), np.nan), mx.nd.ones(4, dtype="int32")]
    mx.nd.reset_arrays(*arrays, num_arrays=2)
    assert not any(array.asnumpy().any() for array in arrays)


def test_outputs_may_be_other_inputs():
    a, b = mx.nd.array([1]), mx.nd.array([10])
    mx.nd.multi_sgd_update(a, b, b, a, lrs=(1, 2), wds=(0, 0), num_weights=2, out=[b, a])
    assert (b.asscalar(), a.asscalar()) == (-9, 8)
    weight, both = mx.nd.array([1]), mx.nd.array([2])
    mx.nd.sgd_mom_update(weight, both, both, lr=1, momentum=0.25, out=weight)
    assert (weight.asscalar(), both.asscalar()) == (-0.5, -1.5)
    with pytest.raises(mx.MXNetError, match="share memory"):
        mx.nd.adam_update(weight, weight, both, both, lr=1).wait_to_read()


def test_empty_weights():
    with mx.np_shape():
        inputs = [*group("", (0, 3)), *group("")]
        outputs = run("multi_sgd_update", inputs, lrs=(1, 1), wds=(0, 0), num_weights=2)
        assert_same(outputs, [inputs[0], inputs[2] - inputs[3]])


def test_refusals():
    check_refused("sgd_update", [values(3), values(4)], lr=1)
    check_refused("sgd_update", [values(3), values(3, dtype="float64")], lr=1)
    check_refused("mp_sgd_update", [values(3, dtype="float16")] * 3, lr=1)
    check_refused("multi_sgd_update", group(""), lrs=(1, 2), wds=(0,))
    assert "floating" in refusal("sgd_update", group("", dtype="int32"), lr=1)
    assert "one number" in refusal("_adamw_update", [*group("s+"), values(2)], lr=1, eta=1)
    assert "per row" in refusal("_contrib_group_adagrad_update", [*group(""), values(2, 1)], lr=1)
    for count in [0, -1, 2**31 - 1]:
        assert "number of" in refusal("preloaded_multi_sgd_update", group(""), num_weights=count)
        assert "number of" in refusal("multi_sum_sq", group(""), num_arrays=count)
