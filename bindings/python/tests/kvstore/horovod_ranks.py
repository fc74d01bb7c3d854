"""A Horovod script. Each rank checks the collectives, and saves the weights that it has trained."""

import pickle
from pathlib import Path
from types import SimpleNamespace

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, gluon
from mxnet.gluon import nn

from kvstore.rank_training import SGD, batches, convolutional


def check_collectives(hvd):
    rank, size = hvd.rank(), hvd.size()
    assert (hvd.local_rank(), hvd.local_size(), hvd.cross_size()) == (rank, size, 1)
    for dtype in ["float16", "float32", "float64", "int32", "int64"]:
        x = mx.nd.full((2, 3), 2 * rank, dtype=dtype)
        assert hvd.allreduce(x).asnumpy().tolist() == [[size - 1] * 3] * 2
        assert hvd.allreduce_(x, average=False, prescale_factor=0.5) is x
        assert x.dtype == np.dtype(dtype) and x[1, 2].asscalar() == sum(range(size))
    with mx.np_shape(True):
        pair = hvd.grouped_allreduce_([mx.np.ones(()), mx.np.ones(5)], op=hvd.Sum)
        assert [x.tolist() for x in pair] == [size, [size] * 5]
    rows = hvd.allgather(mx.nd.full((rank + 1, 2), rank)).asnumpy()
    assert rows.tolist() == [[r, r] for r in range(size) for _ in range(r + 1)]
    sent = hvd.broadcast(mx.nd.array([rank, -0.0 if rank else np.nan]), size - 1).asnumpy()
    assert sent.tobytes() == np.float32([size - 1, -0.0]).tobytes()
    assert hvd.broadcast_object({"from": rank}, 1) == {"from": 1}
    with pytest.raises(mx.MXNetError, match="disagree on the array"):
        hvd.allreduce(mx.nd.ones(5 + rank % 2))


def train_gluon(part, make_trainer, share):
    """The last layer's shape is not known before the first batch."""
    net = convolutional()
    net.add(nn.Dense(4, prefix="deferred_"))
    mx.random.seed(part.rank)
    net.initialize(mx.init.Xavier())
    share(net.collect_params())
    trainer = make_trainer(net.collect_params(), "sgd", SGD)
    for x, y in batches(part):
        with autograd.record():
            loss = gluon.loss.SoftmaxCELoss()(net(x), y)
        loss.backward()
        trainer.step(len(x))
    return {name: parameter.data().asnumpy() for name, parameter in net.collect_params().items()}


def train_module(part, wrap, share):
    module = mx.mod.Module(
        mx.sym.SoftmaxOutput(convolutional()(mx.sym.var("data")), name="softmax")
    )
    x, y = next(batches(part))
    module.bind([("data", x.shape)], [("softmax_label", y.shape)])
    mx.random.seed(part.rank)
    module.init_params(mx.init.Xavier())
    share((weights := module.get_params())[0])
    module.set_params(*weights)
    module.init_optimizer(None, wrap(mx.optimizer.create("sgd", rescale_grad=1 / len(x), **SGD)))
    for x, y in batches(part):
        module.forward_backward(mx.io.DataBatch([x], [y]))
        module.update()
    return {name: value.asnumpy() for name, value in module.get_params()[0].items()}


def alone(same):
    return same


def in_one_process():
    whole = SimpleNamespace(rank=0, num_workers=1)
    return [train_gluon(whole, gluon.Trainer, alone), train_module(whole, alone, alone)]


def main(folder):
    import horovod.mxnet as hvd

    hvd.init()
    check_collectives(hvd)
    part = SimpleNamespace(rank=hvd.rank(), num_workers=hvd.size())
    trained = [
        train_gluon(part, hvd.DistributedTrainer, hvd.broadcast_parameters),
        train_module(part, hvd.DistributedOptimizer, hvd.broadcast_parameters),
    ]
    Path(folder, str(hvd.rank())).write_bytes(pickle.dumps(trained))
