"""`SyncBatchNorm` on several devices equals `BatchNorm` on the whole batch."""

from concurrent.futures import ThreadPoolExecutor

import mxnet as mx
import numpy as np
import pytest
from fresh_process import run_fresh
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn
from mxnet.gluon.contrib.nn import SyncBatchNorm
from numpy.testing import assert_allclose

DATA = np.random.RandomState(0).normal(3, 2, (7, 2, 5, 5)).astype("float32")


class Network(nn.HybridBlock):
    """It runs one of its layers twice."""

    def __init__(self, norm):
        super().__init__()
        with self.name_scope():
            self.conv, self.first, self.second = nn.Conv2D(4, 3), norm(), norm(scale=False)
            self.dense = nn.Dense(3)

    def hybrid_forward(self, _functions, x):
        return self.dense(self.second(self.first(self.first(self.conv(x)).tanh())))


def train(norm, contexts, hybridized=True, run_all=map):
    mx.random.seed(0)
    net = Network(norm)
    net.initialize(mx.init.Xavier(), mx.cpu())
    net(nd.array(DATA))
    net.collect_params().reset_ctx(contexts)
    net.hybridize(hybridized)
    net(nd.array(DATA, contexts[0]))
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.05})
    parts = gluon.utils.split_and_load(DATA, contexts, even_split=False)

    def loss_of(x):
        x.attach_grad()
        with autograd.record():
            return net(x).sin()

    for _ in range(3):
        list(run_all(nd.NDArray.backward, list(run_all(loss_of, parts))))
        trainer.step(len(DATA))
    parameters = [p.list_data()[-1].asnumpy() for p in net.collect_params().values()]
    return [
        *parameters,
        np.concatenate([x.grad.asnumpy() for x in parts]),
        net(parts[0])[0].asnumpy(),
    ]


def assert_as_one_device(contexts, **options):
    shared = train(
        lambda **own: SyncBatchNorm(num_devices=len(contexts), **own), contexts, **options
    )
    for got, expected in zip(shared, train(nn.BatchNorm, [mx.cpu()]), strict=True):
        assert_allclose(got, expected, rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize("hybridized", [False, True])
@pytest.mark.parametrize("devices", [2, 3])
def test_gluon(devices, hybridized):
    assert_as_one_device([mx.cpu(i) for i in range(devices)], hybridized=hybridized)


def test_a_thread_for_each_device():
    with ThreadPoolExecutor(2) as threads:
        assert_as_one_device([mx.cpu(0), mx.cpu(1)], run_all=threads.map)


def train_module(norm, contexts, **options):
    mx.random.seed(0)
    features = norm(
        mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4, name="fc"),
        fix_gamma=False,
        name="bn",
        **options,
    )
    module = mx.mod.Module(mx.sym.SoftmaxOutput(features, name="softmax"), context=contexts)
    module.fit(mx.io.NDArrayIter(DATA[:6], np.arange(6) % 4, 6), num_epoch=3)
    arguments, states = module.get_params()
    return {name: value.asnumpy() for name, value in (arguments | states).items()}


def test_module():
    shared = train_module(mx.sym.contrib.SyncBatchNorm, [mx.cpu(0), mx.cpu(1)], ndev=2, key="bn")
    for name, expected in train_module(mx.sym.BatchNorm, [mx.cpu()]).items():
        assert_allclose(shared[name], expected, rtol=1e-4, atol=1e-6, err_msg=name)


def normalized(x, key):
    vectors = [nd.ones(x.shape[1], x.context) for _ in range(4)]
    with autograd.record():
        return nd.contrib.SyncBatchNorm(x, *vectors, ndev=2, key=key)


def test_layers_that_do_not_fit_together_are_an_error():
    results = [normalized(nd.ones((2, 3 + i), mx.cpu(i)), "misfit") for i in range(2)]
    for result in results:
        with pytest.raises(mx.MXNetError, match="'misfit'.*numbers of channels"):
            result.asnumpy()


def run_on_one_device_of_two():
    with pytest.raises(mx.MXNetError, match="'first'.*only 1 of the devices"):
        normalized(normalized(nd.ones((2, 3)), "first"), "second").asnumpy()
    pair = [normalized(nd.full((1, 3), i, mx.cpu(i)), "first") for i in range(2)]
    assert_allclose([x[0, 0].asscalar() for x in pair], [0, 2], atol=1e-2)


def test_a_device_that_never_comes_is_an_error():
    run_fresh(run_on_one_device_of_two, REMX_DIST_TIMEOUT="1")
