"""Backward passes that act with no gradient reaching them, and the states that training moves."""

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd
from operator_check import values
from oracle import agree, assert_same

MODES = ["imperative", "hybridized", "executor"]


class OwnLoss(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0])

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], 3 * in_data[0])


@mx.operator.register("own_loss")
class OwnLossProperty(mx.operator.CustomOpProp):
    def __init__(self):
        super().__init__(need_top_grad=False)

    def create_operator(self, ctx, shapes, dtypes):
        return OwnLoss()


LOSSES = {
    "SoftmaxOutput": lambda F, x, y: F.SoftmaxOutput(x, F.argmax(y, axis=1)),
    "SVMOutput": lambda F, x, y: F.SVMOutput(x, F.argmax(y, axis=1)),
    "LinearRegressionOutput": lambda F, x, y: F.LinearRegressionOutput(x, y),
    "LogisticRegressionOutput": lambda F, x, y: F.LogisticRegressionOutput(x, y),
    "MAERegressionOutput": lambda F, x, y: F.MAERegressionOutput(x, y),
    "MakeLoss": lambda F, x, y: F.MakeLoss(x * y),
    "make_loss": lambda F, x, y: F.make_loss(x * y),
    "Custom": lambda F, x, y: F.Custom(x * y, op_type="own_loss"),
}
READERS = {
    "BlockGrad": lambda F, out: F.BlockGrad(out),
    "argmax": lambda F, out: F.argmax(out * 2, axis=1),
    "comparison": lambda F, out: F.relu(out > 0.2),
}


def run_backward(build, mode, x, y):
    x.attach_grad()
    if mode == "executor":
        graph = build(mx.sym, mx.sym.var("x"), mx.sym.var("y"))
        executor = graph.bind(mx.cpu(), {"x": x, "y": y}, {"x": x.grad})
        executor.backward(mx.nd.ones_like(executor.forward(is_train=True)[0]))
        return x.grad
    block = mx.gluon.nn.HybridLambda(build)
    block.hybridize(mode == "hybridized")
    with autograd.record():
        out = mx.nd.BlockGrad(block(x, y))
    out.backward()
    return x.grad


def gradient_behind(loss, reader, mode):
    def build(F, x, y):
        return READERS[reader](F, LOSSES[loss](F, F.tanh(x), y))

    return run_backward(build, mode, *(mx.nd.array(values(2, 3, seed=seed)) for seed in (0, 1)))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("loss", LOSSES)
def test_a_loss_gives_its_gradient_whatever_reads_it(loss, reader, mode):
    assert agree(gradient_behind, loss, reader, mode).any()


def function_behind_block_grad():
    class Penalty(autograd.Function):
        def forward(self, x):
            return x * 1

        def backward(self, head):
            return head + 5

    x = mx.nd.ones(2)
    x.attach_grad()
    with autograd.record():
        y = mx.nd.BlockGrad(Penalty()(x))
    y.backward()
    return x.grad


def sparseness_behind_block_grad():
    layer = mx.sym.IdentityAttachKLSparseReg(mx.sym.sigmoid(mx.sym.var("x")))
    executor = mx.sym.BlockGrad(layer).simple_bind(mx.cpu(), x=(2, 3))
    executor.forward(is_train=True, x=values(2, 3))
    executor.backward(mx.nd.ones((2, 3)))
    return executor.grad_arrays + executor.aux_arrays


def loss_in_a_loop():
    def build(F, x, y):
        rows, _ = F.contrib.foreach(lambda row, states: (F.make_loss(row * row), states), x * y, [])
        return F.BlockGrad(rows)

    return run_backward(build, "hybridized", mx.nd.ones((2, 3)), mx.nd.full((2, 3), 2))


@pytest.mark.parametrize("case", [function_behind_block_grad, sparseness_behind_block_grad])
def test_other_backward_passes_with_an_effect_of_their_own(case):
    assert all(result.all() for result in agree(case, tolerance=1e-4))


def test_a_loss_inside_a_loop():
    assert (loss_in_a_loop().asnumpy() == 8).all()


def test_an_ordinary_layer_behind_block_grad_adds_no_nan():
    for mode in MODES:
        x, y = mx.nd.zeros(3), mx.nd.ones(3)
        got = run_backward(lambda F, x, y: F.BlockGrad(F.sqrt(x)) + x * y, mode, x, y)
        assert got.asnumpy().tolist() == [float(mode == "executor")] * 3


BATCH = np.array([[1, 2], [3, 8]], "float32")


def moved(times):
    """The running mean and variance after so many steps on `BATCH`."""
    kept = np.float32(0.9**times)
    return [(1 - kept) * BATCH.mean(0), kept + (1 - kept) * BATCH.var(0)]


def batch_norm_block(hybrid, **options):
    net = mx.gluon.nn.HybridSequential()
    net.add(mx.gluon.nn.BatchNorm(in_channels=2, **options))
    net.add(*(mx.gluon.nn.Activation("tanh") for _ in range(3)))
    net.initialize()
    net.hybridize(hybrid)
    return net, lambda: [p.data().asnumpy() for p in (net[0].running_mean, net[0].running_var)]


@pytest.mark.parametrize("hybrid", [False, True])
def test_statistics_move_once_in_each_recorded_training_pass(hybrid):
    net, statistics = batch_norm_block(hybrid)
    for scope in (autograd.train_mode(), autograd.predict_mode(), autograd.record(False)):
        with scope:
            net(mx.nd.array(BATCH))
    assert_same(statistics(), moved(0))
    with autograd.record():
        y = net(mx.nd.array(BATCH))
    assert_same(statistics(), moved(1), 1e-4)
    for _ in range(2):
        y.backward(retain_graph=True)
    assert_same(statistics(), moved(1), 1e-4)
    net.collect_params().setattr("grad_req", "null")
    with autograd.record():
        net(mx.nd.array(BATCH))
    assert_same(statistics(), moved(2), 1e-4)


@pytest.mark.parametrize("hybrid", [False, True])
def test_global_statistics_stay(hybrid):
    net, statistics = batch_norm_block(hybrid, use_global_stats=True)
    with autograd.record():
        y = net(mx.nd.array(BATCH))
    y.backward()
    assert_same(statistics(), moved(0))


@pytest.mark.parametrize("grad_req", ["write", "null"])
@pytest.mark.parametrize("node_by_node", [False, True])
def test_an_executor_moves_statistics_once_for_each_use(grad_req, node_by_node):
    operands = [mx.sym.var(name) for name in ("data", "gamma", "beta", "mean", "var")]
    twice = mx.sym.BatchNorm(*operands) + mx.sym.BatchNorm(*operands)
    graph = mx.sym.Custom(twice, op_type="own_loss") if node_by_node else twice
    executor = graph.simple_bind(mx.cpu(), grad_req, data=BATCH.shape)
    executor.aux_dict["var"][:] = 1
    executor.forward(is_train=False, data=BATCH)
    executor.forward(is_train=True)
    executor.backward(mx.nd.ones(BATCH.shape))
    assert_same([array.asnumpy() for array in executor.aux_arrays], moved(2), 1e-4)
