"""Formulas join the product before them, parts are stored in their whole, and attention is one."""

import mxnet as mx
import pytest
from tracing import operators_run_by

from compiler.both_ways import BothWays

FORMULAS = {
    "hard-swish": lambda F, x, vector, full: x * (F.clip(x + 3, 0, 6) / 6),
    "hard sigmoid": lambda F, x, vector, full: F.clip(x + 3, 0, 6) / 6,
    "swish": lambda F, x, vector, full: x * F.sigmoid(1.7 * x),
    "leaky": lambda F, x, vector, full: F.LeakyReLU(x, slope=0.1),
    "PReLU": lambda F, x, vector, full: F.LeakyReLU(x, vector, act_type="prelu"),
    "GELU": lambda F, x, vector, full: x * 0.5 * (1 + F.erf(x / 2**0.5)),
    "gate": lambda F, x, vector, full: F.broadcast_mul(x, F.reshape(vector, (1, -1, 1, 1))),
    "mask": lambda F, x, vector, full: F.where(F.relu(full), x, F.ones_like(x) * -2),
    "sum, clip, sum": lambda F, x, vector, full: F.clip(x + full, -1, 1) + full,
}
# The kernel's size, the groups and the channels: a product, Winograd, and both depthwise kernels.
KERNELS = [(1, 1, 5), (1, 1, 300), (3, 1, 33), (3, 2, 20), (3, 2, 96), (3, 19, 19), (5, 19, 19)]


def convolution(F, x, weight, size, groups, channels):
    window = dict(kernel=(size, size), pad=(size // 2, size // 2), num_group=groups)
    return F.Convolution(x, weight, no_bias=True, num_filter=channels, **window)


def shapes_for(size, groups, channels):
    maps = (2, channels, 17, 14)
    weight = (channels, channels // groups, size, size)
    return dict(data=maps, weight=weight, gamma=(channels,), full=maps)


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
@pytest.mark.parametrize("formula", FORMULAS)
def test_any_formula_joins_its_convolution(formula, kernel):
    def network(F, data, weight, gamma, full):
        return FORMULAS[formula](F, convolution(F, data, weight, *kernel), gamma, full)

    both = BothWays(network, **shapes_for(*kernel))
    both.check()
    assert both.instructions()[-1].startswith("Convolution+")


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
@pytest.mark.parametrize("formula", FORMULAS)
def test_parts_that_are_stored_in_a_concatenation(formula, kernel):
    def network(F, data, weight, gamma, full):
        first = convolution(F, data, weight, *kernel)
        second = FORMULAS[formula](F, convolution(F, first, weight, *kernel), gamma, full)
        third = convolution(F, second, weight, *kernel) + first
        return F.relu(F.concat(F.concat(first, second), third, first))

    BothWays(network, **shapes_for(*kernel)).check()


@pytest.mark.parametrize("kernel", [*KERNELS, (1, 1, 128)], ids=str)
@pytest.mark.parametrize("formula", FORMULAS)
def test_a_formula_after_a_bias_on_rectified_data(formula, kernel):
    def network(F, data, weight, gamma, full):
        size, groups, channels = kernel
        window = dict(kernel=(size, size), pad=(size // 2, size // 2), num_group=groups)
        y = F.Convolution(F.relu(data - 0.3), weight, gamma, num_filter=channels, **window)
        return F.mean(FORMULAS[formula](F, y, gamma, full), axis=0)

    BothWays(network, **shapes_for(*kernel)).check()


@pytest.mark.parametrize("kernel", KERNELS[2:], ids=str)
@pytest.mark.parametrize(
    ("widths", "value", "is_fused"),
    [
        ((1, 1, 1, 1), 0, True),
        ((0, 1, 0, 2), 0, True),
        ((0, 9, 0, 0), 0, False),
        ((1,) * 4, 2, False),
    ],
)
@pytest.mark.parametrize("stride", [1, 2])
def test_a_border_of_zeros_joins_its_convolution(stride, widths, value, is_fused, kernel):
    def network(F, data, weight, gamma, full):
        size, groups, channels = kernel
        x = F.pad(data, "constant", (0, 0, 0, 0, *widths), value)
        window = dict(kernel=(size, size), stride=(stride, stride), num_group=groups)
        return F.Convolution(x, weight, gamma, num_filter=channels, **window)

    both = BothWays(network, **shapes_for(*kernel))
    both.check()
    assert (both.instructions() == ["Pad+Convolution"]) == is_fused


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("groups", [1, 32])
def test_a_border_of_zeros_joins_a_quantized_convolution(groups, dtype):
    def network(F, data, weight):
        def codes(x, dtype):
            return F.contrib.quantize_v2(x, out_type=dtype, min_calib_range=0, max_calib_range=1)

        x, *x_range = codes(F.pad(data, "constant", (0, 0, 0, 0, 0, 1, 1, 2)), dtype)
        weight, *weight_range = codes(weight, "int8")
        ranges = ["min_data", "max_data", "min_weight", "max_weight"]
        ranges = dict(zip(ranges, x_range + weight_range, strict=True))
        params = dict(kernel=(3, 3), num_filter=32, num_group=groups, no_bias=True)
        return F.contrib.quantized_conv(x, weight, **params, **ranges)[0]

    both = BothWays(network, data=(2, 32, 17, 14), weight=(32, 32 // groups, 3, 3))
    both.check()
    assert "Pad+_contrib_quantized_conv" in both.instructions()


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize(
    ("size", "stride", "dilation"), [(3, 1, 1), (5, 2, 1), (3, 1, 4), (1, 2, 1)]
)
def test_bands_keep_the_rows_that_they_need_again(size, stride, dilation, batch):
    def network(F, data, first, second, third):
        pad = size // 2 * dilation
        window = dict(kernel=(size, size), pad=(pad, pad), dilate=(dilation, dilation))
        depthwise = dict(num_filter=48, num_group=48, no_bias=True, **window)
        x = F.relu(convolution(F, data, first, 1, 1, 48))
        x = F.tanh(F.Convolution(x, second, stride=(stride, stride), **depthwise))
        return F.Convolution(x, third, **depthwise)

    filters = (48, 1, size, size)
    shapes = dict(data=(batch, 4, 203, 150), first=(48, 4, 1, 1), second=filters, third=filters)
    both = BothWays(network, **shapes)
    both.check()
    assert max(name.count("Convolution") for name in both.instructions()) > 1


@pytest.mark.parametrize("side", [1, 7, 12, 40, 130])
@pytest.mark.parametrize("kind", ["avg", "max", "sum"])
def test_global_pooling_of_a_convolution(kind, side):
    def network(F, data, weight):
        return F.Pooling(convolution(F, data, weight, 1, 1, 27), global_pool=True, pool_type=kind)

    BothWays(network, data=(2, 27, side, side + 1), weight=(27, 27, 1, 1)).check()


def interleaved(F, data, mask):
    scores = F.contrib.interleaved_matmul_selfatt_qk(data, heads=2)
    lengths = F.cast(F.sum(mask > 0, axis=-1) + 1, "int32")
    weights = F.Dropout(F.softmax(scores, lengths, use_length=True))
    return F.contrib.interleaved_matmul_selfatt_valatt(data, weights, heads=2)


def masked(F, data, mask):
    heads, mask = F.reshape(F.swapaxes(data, 0, 1), (4, -1, 12)), mask > -0.5
    scores = F.batch_dot(F.contrib.div_sqrt_dim(heads), heads, transpose_b=True)
    weights = F.softmax(F.where(mask, scores, F.ones_like(scores) * -1e18)) * mask
    weights = F.reshape(F.Dropout(F.reshape(weights, (-4, 2, 2, 0, 0))), (-3, 0, 0))
    return F.batch_dot(weights, heads)


@pytest.mark.parametrize("steps", [1, 2, 37, 200, 450])
@pytest.mark.parametrize("form", [interleaved, masked])
def test_attention_is_one_instruction(form, steps):
    both = BothWays(form, data=(steps, 2, 24), mask=(4, steps, steps))
    both.check()
    instructions = "+".join(both.instructions())
    assert instructions.count("Attention") == 1 and "softmax" not in instructions


def test_weights_that_are_also_an_output_are_not_fused_away():
    def network(F, data):
        weights = F.softmax(F.batch_dot(data, data, transpose_b=True))
        return F.concat(F.batch_dot(weights, data), weights, dim=2)

    both = BothWays(network, data=(3, 9, 4))
    both.check()
    both.check_gradients()


def test_a_backward_pass_is_fused_too():
    x = mx.sym.var("x")
    executor = mx.sym.tanh(mx.sym.sigmoid(x) * x).simple_bind(mx.cpu(), x=(100,))
    [head] = executor.forward(True)
    [only] = operators_run_by(lambda: executor.backward(head))
    assert only.count("+") >= 4


def test_a_float16_chain_is_one_instruction_and_rounds_each_step():
    x = mx.sym.var("x")
    graph = mx.nd.CachedOp(mx.sym.cast((x + 2048) - 2048, "float32") * 3)
    halves = mx.nd.array([0.5, 1.5, 4], dtype="float16")
    assert graph(halves).asnumpy().tolist() == [0, 6, 12]
    assert len(operators_run_by(lambda: graph(halves))) == 1
