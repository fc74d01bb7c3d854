"""Normalisation layers."""

import mxnet as mx
import numpy as np
import pytest
from operator_check import call, check, check_refused, gradients_of, refusal, run, values
from oracle import agree, assert_same, outcome

FLOATS = ["float16", "float32", "float64"]


def vectors(count, length, dtype="float32"):
    return [values(length, dtype=dtype, low=0.5, seed=seed) for seed in range(count)]


def batch_inputs(shape, axis=1, dtype="float32"):
    vector_type = "float32" if dtype == "float16" else dtype
    return [values(*shape, dtype=dtype, low=-1, high=3), *vectors(4, shape[axis], vector_type)]


def outputs_of(name, inputs, params, training):
    """Leaves out the inputs: the original overwrites gamma."""
    return call(name, inputs, params, training)["outputs"]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((9, 7), 1),
        ((2, 19, 5, 7), 1),
        ((17, 5, 2, 3), 1),
        ((2, 3, 70, 70), 1),
        ((4, 3, 5, 32), -1),
        ((5, 4, 3), 0),
    ],
    ids=str,
)
def test_batch_norm(shape, axis, dtype):
    inputs = batch_inputs(shape, axis, dtype)
    params = {"axis": axis, "fix_gamma": False, "eps": 1e-2}
    check("BatchNorm", inputs, **params)
    params["output_mean_var"] = True
    tolerance = 4e-3 if dtype == "float16" else None  # the original's statistics are no better
    check("BatchNorm", inputs, tolerance, training=True, use_global_stats=True, **params)
    for fix_gamma in [False, True]:
        params["fix_gamma"] = fix_gamma
        agree(outputs_of, "BatchNorm", inputs, params, True, tolerance=tolerance)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((9, 7), 1),
        ((5, 19, 9, 7), 1),
        ((17, 5, 2, 3), 1),
        ((2, 3, 70, 70), 1),
        ((4, 3, 5, 32), -1),
        ((5, 4, 3), 0),
    ],
    ids=str,
)
def test_batch_norm_gradients(shape, axis, dtype):
    inputs, tolerance = (
        batch_inputs(shape, axis, dtype),
        {"float16": 4e-3, "float32": 1e-4}.get(dtype),
    )
    for fix_gamma, use_global_stats in [(0, 0), (1, 0), (0, 1)]:
        params = {"axis": axis, "fix_gamma": fix_gamma, "use_global_stats": use_global_stats}
        case = ("BatchNorm", inputs, params, [0, 1, 2], True)
        want = agree(gradients_of, *case, tolerance=tolerance)
        assert_same(outcome(gradients_of, *case, in_a_plan=True), want, tolerance)
    assert_same(outcome(gradients_of, "BatchNorm", inputs, params, [1, 2], True), want[1:])


def statistics_after_a_step(hybrid, dtype):
    layer = mx.gluon.nn.BatchNorm(momentum=0.75, in_channels=5)
    layer.cast(dtype)
    layer.initialize()
    layer.hybridize(hybrid, static_alloc=True)
    with mx.autograd.record():
        y = layer(mx.nd.array(values(6, 5, 4, 3), dtype=dtype))
    y.backward()
    return [layer.running_mean.data(), layer.running_var.data()]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("hybrid", [False, True])
def test_a_training_step_moves_the_statistics(hybrid, dtype):
    assert agree(statistics_after_a_step, hybrid, dtype, tolerance=1e-5)[0].all()


@pytest.mark.parametrize("axis", [1, -1])
def test_a_constant_head_gives_no_gradient(axis):
    x, *others = map(mx.nd.array, batch_inputs((4, 19, 33, 19), axis))
    x += 100
    x.attach_grad()
    with mx.autograd.record():
        y = mx.nd.BatchNorm(x, *others, axis=axis)
    y.backward()
    assert np.abs(x.grad.asnumpy()).max() < 1e-9


@pytest.mark.parametrize("channels", [8, 37, 256])
def test_moments_of_much_data_far_from_zero(channels):
    data = values(9001, channels, low=-1, high=1) + 3000
    data[4000:] += np.arange(channels, dtype="float32")
    data[77, 1], data[8000, 2], data[:, 3] = np.inf, np.nan, 0.1
    mean, variance = run("moments", [data], axes=(0,))
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(mean, data.mean(0, "float64"), rtol=1e-7)
        np.testing.assert_allclose(variance, data.var(0, "float64"), rtol=1e-6, atol=1e-20)


def test_batch_norm_in_place():
    inputs = batch_inputs((2, 3, 11))
    x, *others = map(mx.nd.array, inputs)
    mx.nd.BatchNorm(x, *others, out=x)
    assert_same(x.asnumpy(), run("BatchNorm", inputs)[0])


def test_batch_norm_with_relu():
    inputs = batch_inputs((2, 19, 5, 7))
    check("_contrib_BatchNormWithReLU", inputs, fix_gamma=False)
    plain = run("BatchNorm", inputs, training=True)[0]
    assert_same(run("_contrib_BatchNormWithReLU", inputs, training=True)[0], plain.clip(0))


def bound_variant(name, inputs, params, training):
    namespace = mx.sym.contrib if name == "SyncBatchNorm" else mx.sym
    symbol = getattr(namespace, name)(mx.sym.var("data"), name="op", **params)
    arrays = [mx.nd.array(value) for value in inputs]
    executor = symbol.bind(mx.cpu(), arrays[:3], aux_states=arrays[3:])
    return {
        "names": [symbol.list_arguments(), symbol.list_auxiliary_states(), symbol.list_outputs()],
        "init": {name: attrs.get("__init__") for name, attrs in symbol.attr_dict().items()},
        "shapes": symbol.infer_shape(data=inputs[0].shape),
        "outputs": executor.forward(is_train=training),
    }


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", ["BatchNorm", "BatchNorm_v1", "SyncBatchNorm"])
def test_variants_as_symbols(name, training):
    params = {"fix_gamma": False, "output_mean_var": training}
    params |= {"key": "layer"} if name == "SyncBatchNorm" else {}
    agree(bound_variant, name, batch_inputs((4, 5, 3, 6)), params, training)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((7,), 0), ((3, 50, 96), -1), ((3, 1100), 1), ((2, 19, 4, 5), 1), ((6, 5, 1), 1), ((6, 5), 0)],
    ids=str,
)
def test_layer_norm(shape, axis, dtype):
    inputs = [values(*shape, dtype=dtype, low=-1, high=3), *vectors(2, shape[axis], dtype)]
    tolerance = 1e-2 if dtype == "float16" else None  # the original rounds every step
    check("LayerNorm", inputs, tolerance, axis=axis, output_mean_var=True)
    check("LayerNorm", inputs, tolerance, axis=axis, eps=0.5, gradients=True)


@pytest.mark.parametrize("axis", [0, 1])
def test_layer_norm_far_from_zero(axis):
    x = values(64, 64, low=999, high=1001)
    exact = x.astype("float64")
    want = (exact - exact.mean(axis, keepdims=True)) / exact.std(axis, keepdims=True)
    affine = [np.ones(64, "float32"), np.zeros(64, "float32")]
    np.testing.assert_allclose(run("LayerNorm", [x, *affine], axis=axis)[0], want, atol=1e-3)


@pytest.mark.parametrize("shape", [(2, 6, 9), (3, 18, 5, 7), (2, 6, 2, 3, 4)], ids=str)
def test_instance_and_group_norm(shape):
    check("InstanceNorm", [values(*shape), *vectors(2, shape[1])], eps=0.1, gradients=True)
    for groups, dtype in [(1, "float32"), (3, "float32"), (6, "float64"), (2, "float16")]:
        inputs = [values(*shape, dtype=dtype, low=0), *vectors(2, groups, dtype)]
        check("GroupNorm", inputs, num_groups=groups, output_mean_var=groups > 1)
        tolerance = 1e-2 if dtype == "float16" else None
        check("GroupNorm", inputs, tolerance, num_groups=groups, gradients=True)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("mode", ["instance", "channel", "spatial"])
def test_l2_normalization(mode, dtype):
    check("L2Normalization", [values(2, 5, 3, 4, dtype=dtype)], mode=mode, gradients=True)
    check("L2Normalization", [values(2, 11, 3, dtype=dtype)], mode=mode, eps=0.5)


@pytest.mark.parametrize("beta", [0.75, 0.6])
@pytest.mark.parametrize("nsize", [1, 3, 5, 31])
def test_lrn(nsize, beta):
    x, params = values(2, 13, 19, 21), {"nsize": nsize, "alpha": 0.3, "beta": beta, "knorm": 1.5}
    [result] = check("LRN", [x], gradients=True, **params)
    assert_same(run("LRN", [x.astype("float64")], **params)[0].astype("float32"), result)


def test_empty_batches():
    with mx.np_shape():
        x = np.ones((0, 4, 3, 3), "float32")
        inputs = [x, *vectors(4, 4)]
        assert_same(outcome(call, "BatchNorm", inputs, {}, True)["inputs"], inputs)
        after = outcome(call, "BatchNorm", inputs, {"output_mean_var": True}, True)
        assert_same(after["inputs"], inputs)
        rows = [np.ones((2, 0), "float32"), *vectors(2, 0)]
        assert np.isnan(run("LayerNorm", rows, output_mean_var=True)[1]).all()


@pytest.mark.parametrize(
    ("name", "count"), [("BatchNorm", 4), ("InstanceNorm", 2), ("LayerNorm", 2)]
)
def test_an_empty_batch_gives_gradients_of_zero(name, count):
    inputs = [np.ones((0, 4, 4), "float32"), *vectors(count, 4)]
    with mx.np_shape():
        gradients = outcome(gradients_of, name, inputs, {}, [0, 1, 2], True)
    assert_same(gradients, [np.zeros_like(value) for value in inputs[:3]])


def test_refusals():
    x = values(2, 4, 3, 3)
    check_refused("BatchNorm", [x, *vectors(4, 4)], axis=4)
    check_refused("BatchNorm", [x.astype("float16"), *vectors(4, 4, "float16")])
    check_refused("LayerNorm", [x, *vectors(2, 4)])
    check_refused("GroupNorm", [x, *vectors(2, 3)], num_groups=3)
    check_refused("L2Normalization", [values(2, 3)], mode="channel")


def test_refusals_that_the_original_lacks():
    x = values(2, 4, 3, 3)
    assert "Shape inconsistent" in refusal("BatchNorm", [x, *vectors(4, 3)])
    assert "positive" in refusal("GroupNorm", [x, *vectors(2, 1)], num_groups=0)
    assert "odd" in refusal("LRN", [x], nsize=2)


@pytest.mark.parametrize("groups", [2, 6, 12])
def test_group_norm_of_an_image_with_its_channels_last(groups):
    x = values(2, 24, 19, 23) + 30 + np.arange(24, dtype="f4")[:, None, None]
    identity, (gamma, beta) = np.eye(24, dtype="f4")[..., None, None], vectors(2, groups)
    turned = mx.sym.Convolution(mx.sym.var("x"), kernel=(1, 1), num_filter=24, no_bias=True)
    plan = mx.nd.CachedOp(mx.sym.GroupNorm(turned, num_groups=groups))
    got = plan(*map(mx.nd.array, [x, identity, gamma, beta])).asnumpy().reshape(2, groups, -1)
    x = x.astype("f8").reshape(2, groups, -1)
    standard = (x - x.mean(2, keepdims=True)) / np.sqrt(x.var(2, keepdims=True) + 1e-5)
    np.testing.assert_allclose(got, standard * gamma[:, None] + beta[:, None], atol=2e-5)
