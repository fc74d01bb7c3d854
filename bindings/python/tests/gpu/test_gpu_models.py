"""Networks run and train on a GPU as on the CPU, with no trip through the host."""

import json
import queue
import threading

import mxnet as mx
import numpy as np
import pytest
from compiler.test_model_zoo import IMAGE_SIZES, Encoder, classify
from fresh_process import run_fresh
from gpu_check import (
    like_the_cpu,
    listed_as_staged,
    names_in,
    on,
    on_hardware,
    on_two_gpus,
    staged_in,
    with_libraries,
)
from mxnet import autograd, gluon
from mxnet.gluon import nn
from mxnet.gluon.model_zoo import vision
from networks import FromName, array_for, values_for
from ops.test_operator_metadata import OURS
from oracle import assert_same
from tracing import profiled


def stack(make_layers):
    net = nn.HybridSequential(prefix="net_")
    with net.name_scope():
        net.add(*make_layers())
    return net


def convolutional():
    """Every kind of layer that the model zoo has."""
    net = stack(
        lambda: [
            nn.Conv2D(8, 3, 2, 1),
            nn.MaxPool2D(2, 1, ceil_mode=True),
            vision.BasicBlockV1(8, 1, in_channels=8),
            vision.mobilenet.LinearBottleneck(8, 8, 1, 1),
            vision.densenet._make_dense_layer(4, 1, 0.3),
            nn.AvgPool2D(2),
            nn.GlobalAvgPool2D(),
            nn.Flatten(),
            nn.Dense(3),
        ]
    )
    return net, [array_for("image", (3, 3, 9, 9))]


class Attention(nn.HybridBlock):
    """As in GluonNLP's BERT."""

    def hybrid_forward(self, F, x):
        scores = F.contrib.interleaved_matmul_selfatt_qk(F.contrib.div_sqrt_dim(x), heads=2)
        lengths = F.cast(F.ones_like(F.sum(scores, axis=-1)) * 3, "int32")
        weights = F.softmax(scores, lengths, use_length=True)
        return F.contrib.interleaved_matmul_selfatt_valatt(x, weights, heads=2)


def attention():
    return stack(lambda: [nn.Dense(24, flatten=False), Attention()]), [array_for("x", (5, 2, 4))]


def encoder():
    return Encoder(width=8), [mx.nd.array([[5, 9, 1, 0], [99, 5, 3, 3]]), mx.nd.array([4, 2])]


def recurrent():
    net = stack(
        lambda: [
            nn.Embedding(10, 6),
            gluon.rnn.LSTM(5, 2, dropout=0.2, bidirectional=True),
            gluon.rnn.GRU(4),
            nn.Dense(10, flatten=False),
        ]
    )
    return net, [mx.nd.array([[1, 2], [3, 4], [9, 1]])]


def initialize(net, contexts=None):
    for parameter in net.collect_params().values():
        parameter.init = None
    net.initialize(FromName(), contexts)


def weights_of(net):
    return {name: parameter._reduce() for name, parameter in net.collect_params().items()}


def train(make, hybridized, optimizer="sgd"):
    mx.random.seed(1, mx.current_context())
    net, inputs = make()
    initialize(net)
    net.hybridize(hybridized)
    trainer = gluon.Trainer(net.collect_params(), optimizer, {"learning_rate": 0.01})
    loss = gluon.loss.SoftmaxCrossEntropyLoss()
    for _ in range(2):
        with autograd.record():
            scores = net(*inputs)
            scores = scores[0] + scores[1].sum() if isinstance(scores, tuple | list) else scores
            value = loss(scores, mx.nd.ones(scores.shape[:-1]))
        value.backward()
        trainer.step(1)
    flat = [weight.reshape(-1) for weight in weights_of(net).values()]
    return mx.nd.concat(*flat, dim=0), net(*inputs)


@pytest.mark.parametrize("hybridized", [False, True])
@pytest.mark.parametrize("make", [convolutional, attention, encoder, recurrent])
def test_training_matches_the_cpu_and_never_needs_the_host(make, hybridized):
    with profiled() as events:
        like_the_cpu(train, make, hybridized, tolerance=1e-4)
    assert staged_in(events) == set()
    assert "FullyConnected on gpu(0)" in names_in(events, "GPU")


def train_in_half_precision(make):
    net, (x,) = make()
    net.cast("float16")
    initialize(net)
    net.hybridize()
    x = x.astype("float16")
    x.attach_grad()
    with autograd.record(train_mode=False):
        y = net(x)
    y.backward(array_for("head", y.shape).astype("float16"))
    return y, x.grad


def compare_in_half_precision():
    for make in (convolutional, attention):
        like_the_cpu(train_in_half_precision, make, tolerance=3e-2)


def test_half_precision():
    run_fresh(compare_in_half_precision, **with_libraries())


def gradients_through_a_gate(dtype, activation, hybridized):
    net = stack(lambda: [nn.BatchNorm(), nn.HybridLambda(activation)])
    initialize(net)
    net.hybridize(hybridized)
    x = array_for("x", (4, 8, 6, 4)).astype(dtype)
    x.attach_grad()
    with autograd.record():
        y = net(x)
    y.backward(array_for("head", y.shape).astype(dtype))
    return y, x.grad, net[0].gamma.grad(), net[0].beta.grad()


@pytest.mark.parametrize("dtype, tolerance", [("float32", 1e-5), ("float16", 5e-3)])
@pytest.mark.parametrize("activation", [lambda F, x: x.relu(), lambda F, x: x.clip(-0.5, 1)])
def test_a_fused_gradient_of_a_normalisation_and_an_activation(dtype, tolerance, activation):
    want = on(mx.cpu(), gradients_through_a_gate, dtype, activation, False)
    for context in (mx.cpu(), mx.gpu()):
        assert_same(on(context, gradients_through_a_gate, dtype, activation, True), want, tolerance)


def operators_of(net, input_count=1):
    outputs = net(*(mx.sym.var(f"data{i}") for i in range(input_count)))
    graph = mx.sym.Group(outputs) if isinstance(outputs, tuple | list) else outputs
    names = {node["op"] for node in json.loads(graph.tojson())["nodes"]} - {"null"}
    return {OURS[name]["name"] for name in names}


def test_no_operator_of_the_model_zoo_bert_or_lstm_is_staged():
    used = set().union(*(operators_of(vision.get_model(name)) for name in IMAGE_SIZES))
    for make in (attention, encoder, recurrent):
        net, inputs = make()
        used |= operators_of(net, len(inputs))
    assert {"Convolution", "RNN", "LayerNorm"} <= used
    assert used & listed_as_staged() == set()


@on_hardware
@pytest.mark.parametrize("name", IMAGE_SIZES)
def test_the_model_zoo(name):
    like_the_cpu(classify, name, tolerance=1e-4)


class HostSquare(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        assert in_data[0].context == out_data[0].context
        x = in_data[0].asnumpy()
        self.assign(out_data[0], req[0], mx.nd.array(x * x, in_data[0].context))

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], 2 * in_data[0] * out_grad[0])


@mx.operator.register("host_square")
class HostSquareProp(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return HostSquare()


def prefetched(contexts, steps):
    """Another thread puts each batch on the devices while the one before it trains."""
    batches = queue.Queue(2)

    def fill():
        for step in range(steps):
            whole = values_for("image", (4, 2, 6, 6), step), np.arange(4) % 3
            batches.put([gluon.utils.split_and_load(part, contexts) for part in whole])

    threading.Thread(target=fill, daemon=True).start()
    return (batches.get(timeout=60) for _ in range(steps))


def train_on(contexts, store, on_store):
    square = nn.HybridLambda(lambda F, x: F.Custom(x, op_type="host_square"))
    net = stack(lambda: [nn.Conv2D(3, 3, activation="tanh"), square, nn.MaxPool2D(), nn.Dense(3)])
    initialize(net, contexts)
    net.hybridize()
    sgd = {"learning_rate": 0.5, "momentum": 0.9}
    trainer = gluon.Trainer(net.collect_params(), "sgd", sgd, store, update_on_kvstore=on_store)
    loss = gluon.loss.SoftmaxCrossEntropyLoss()
    for images, labels in prefetched(contexts, 4):
        with autograd.record():
            losses = [loss(net(x), y) for x, y in zip(images, labels, strict=True)]
        autograd.backward(losses)
        trainer.step(4)
    return [copy.asnumpy() for p in net.collect_params().values() for copy in p.list_data()]


def train_on_two_gpus():
    want = train_on([mx.cpu(0), mx.cpu(1)], "local", False)
    for store, on_store in [
        ("device", False),
        ("nccl", True),
        ("local", True),
        ("dist_sync", True),
    ]:
        assert_same(train_on([mx.gpu(0), mx.gpu(1)], store, on_store), want, 1e-4, store)


@on_two_gpus
@pytest.mark.parametrize("engine", ["ThreadedEngine", "NaiveEngine"])
def test_two_gpus_with_a_custom_operator_and_a_prefetch_thread(engine):
    run_fresh(train_on_two_gpus, MXNET_ENGINE_TYPE=engine)


def test_a_gpu_and_the_cpu_train_together():
    want = train_on([mx.cpu(0), mx.cpu(1)], "local", False)
    assert_same(train_on([mx.gpu(), mx.cpu()], "device", True), want, 1e-4)


def fit_module(contexts):
    symbol = mx.sym.SoftmaxOutput(stack(lambda: [nn.Dense(3)])(mx.sym.var("data")), name="softmax")
    module = mx.mod.Module(symbol, context=contexts)
    data = mx.io.NDArrayIter(values_for("data", (8, 5)), np.arange(8) % 3, batch_size=4)
    module.fit(data, num_epoch=2, initializer=FromName(), kvstore="device")
    return [module.predict(data).asnumpy(), module.get_params()[0]["net_dense0_weight"].asnumpy()]


def test_a_module_fits_on_every_gpu():
    gpus = [mx.gpu(i) for i in range(min(2, mx.context.num_gpus()))]
    assert_same(fit_module(gpus), fit_module([mx.cpu()]), 1e-4)


def convolve(shape, filters):
    x, weight = array_for("x", shape), array_for("weight", (filters, shape[1], 3, 3))
    x.attach_grad()
    weight.attach_grad()
    with autograd.record():
        y = mx.nd.Convolution(x, weight, kernel=(3, 3), num_filter=filters, no_bias=True)
    y.backward(array_for("head", y.shape))
    return y, x.grad, weight.grad


def check_convolution(shape, filters):
    like_the_cpu(convolve, shape, filters, tolerance=1e-4)


@pytest.mark.parametrize("cublas, cudnn", ["00", "10", "11"])
@pytest.mark.parametrize(
    "shape, filters", [((3, 7, 14, 4), 73), pytest.param((52, 7, 112, 4), 873, marks=on_hardware)]
)
def test_the_convolution_that_faulted_in_the_original(shape, filters, cublas, cudnn):
    """With no pool each array has its exact size, so the stand-in sees any overrun."""
    settings = with_libraries() | {"REMX_CUBLAS": cublas, "REMX_CUDNN": cudnn}
    run_fresh(check_convolution, shape, filters, REMX_GPU_POOL_MB="0", **settings)
