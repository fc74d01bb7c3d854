"""A node that no plan can hold cuts the graph, and the rest stays compiled."""

import mxnet as mx
import pytest
from oracle import assert_same

from compiler.both_ways import BothWays


class Double(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0] * 2)

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_grad[0] * 2)


@mx.operator.register("double_between_segments")
class DoubleProperty(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return Double()


def loop(F, x):
    def step(row, total):
        total = F.tanh(row * 2 + total)
        return total, total

    return F.contrib.foreach(step, x, F.sum(x, axis=0))[0]


CUTS = {
    "boolean_mask": lambda F, x: F.contrib.boolean_mask(x, F.sum(x, axis=1) > 0),
    "Custom": lambda F, x: F.Custom(x, op_type="double_between_segments"),
    "foreach": loop,
    "sparse": lambda F, x: F.cast_storage(F.cast_storage(x, "csr"), "default"),
}


def around(cut):
    def network(F, data, weight):
        before = F.tanh(F.FullyConnected(data, weight, no_bias=True, num_hidden=5))
        after = F.sigmoid(F.FullyConnected(cut(F, before), weight, no_bias=True, num_hidden=5))
        return F.broadcast_add(after, F.sum(before, axis=0, keepdims=True) + F.ones((1, 5)))

    return BothWays(network, data=(9, 5), weight=(5, 5))


@pytest.mark.parametrize("cut", CUTS)
def test_both_sides_of_a_cut_are_fused(cut):
    both = around(CUTS[cut])
    both.check()
    dense = [name for name in both.instructions() if name.startswith("FullyConnected")]
    assert [name.split("+")[1] for name in dense] == ["tanh", "sigmoid"]


@pytest.mark.parametrize("cut", ["boolean_mask", "Custom", "foreach"])
def test_gradients_cross_a_cut(cut):
    around(CUTS[cut]).check_gradients()


def test_a_segment_follows_the_shape_that_the_data_gives():
    both = around(CUTS["boolean_mask"])
    lengths = set()
    for seed in range(6):
        mx.random.seed(seed)
        both.arrays["data"] = mx.nd.random.normal(shape=(9, 5))
        both.check()
        lengths.add(len(both.compiled()))
    assert len(lengths) > 1


def test_an_operator_with_no_gradient_may_feed_a_mask():
    def network(F, data):
        counts = F.histogram(data * 2, bins=6, range=(-9, 9))[0]
        return F.contrib.boolean_mask(F.tanh(data), F.cast(counts, "float32"))

    BothWays(network, data=(6, 3)).check_gradients()


def test_statistics_move_once_on_each_side_of_a_cut():
    def moved_means(cut):
        x = mx.sym.BatchNorm(mx.sym.var("x") + 1, name="first")
        net = mx.sym.BatchNorm(cut(mx.sym.exp(x)), name="second") * 2
        executor = net.simple_bind(mx.cpu(), x=(4, 2))
        executor.forward(True, x=mx.nd.arange(8).reshape((4, 2)))
        executor.backward(mx.nd.ones((4, 2)))
        return [array.asnumpy() for array in executor.aux_arrays]

    assert_same(moved_means(lambda x: CUTS["Custom"](mx.sym, x)), moved_means(lambda x: x * 2))
