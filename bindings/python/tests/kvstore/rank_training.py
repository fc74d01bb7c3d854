"""Training scripts that give the same weights on any number of ranks, or with a local store."""

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon
from mxnet.gluon import nn

BATCH, STEPS, VOCABULARY = 12, 4, 50
SGD = {"learning_rate": 0.1, "momentum": 0.9, "wd": 1e-3}


def batches(store, words=False):
    random = np.random.RandomState(7)
    for _ in range(STEPS):
        shape = (BATCH, 3) if words else (BATCH, 2, 6, 6)
        x = random.randint(0, VOCABULARY, shape) if words else random.normal(size=shape)
        y = random.randint(0, 4, BATCH)
        yield [mx.nd.array(np.split(whole, store.num_workers)[store.rank]) for whole in (x, y)]


def convolutional():
    net = nn.HybridSequential(prefix="")
    net.add(nn.Conv2D(5, 3, activation="tanh", in_channels=2, prefix="conv_"))
    net.add(nn.Dense(7, "tanh", in_units=80, prefix="hidden_"))
    net.add(nn.Dense(4, in_units=7, prefix="out_"))
    return net


def embedding(layer, **options):
    net = nn.Sequential(prefix="")
    net.add(layer(VOCABULARY, 6, prefix="table_", **options))
    net.add(nn.Dense(4, in_units=18, prefix="out_"))
    return net


def train_gluon(store, net, optimizer=("sgd", SGD), words=False, devices=1, **options):
    contexts = [mx.cpu(i) for i in range(devices)]
    # A Trainer shares rank 0's weights only after the first gradients have been computed.
    mx.random.seed(0)
    net.initialize(mx.init.Xavier(), contexts)
    parameters = net.collect_params()
    trainer = gluon.Trainer(parameters, *optimizer, kvstore=store, **options)
    loss = gluon.loss.SoftmaxCrossEntropyLoss()
    for batch in batches(store, words):
        parts = zip(*(gluon.utils.split_and_load(x, contexts) for x in batch), strict=True)
        with autograd.record():
            losses = [loss(net(x), y) / BATCH for x, y in parts]
        autograd.backward(losses)
        # The frontend takes no other size with a dist store and a sparse weight.
        trainer.step(1)
    return {name: parameter._reduce().asnumpy() for name, parameter in parameters.items()}


def gluon_hybridized(kind):
    store, net = mx.kv.create(kind), convolutional()
    net.hybridize()
    return train_gluon(store, net)


def gluon_updating_outside_the_store(kind):
    adam = ("adam", {"epsilon": 1e-3})
    return train_gluon(
        mx.kv.create(kind), convolutional(), adam, devices=2, update_on_kvstore=False
    )


def gluon_sparse_gradient(kind):
    store, net = mx.kv.create(kind), embedding(nn.Embedding, sparse_grad=True)
    return train_gluon(store, net, words=True, update_on_kvstore=True)


def gluon_sparse_weight(kind):
    return train_gluon(mx.kv.create(kind), embedding(gluon.contrib.nn.SparseEmbedding), words=True)


def train_module(store, features, words):
    module = mx.mod.Module(mx.sym.SoftmaxOutput(features, name="softmax"))
    x, y = next(batches(store, words))
    module.bind([("data", x.shape)], [("softmax_label", y.shape)])
    # Only rank 0's first weights may count.
    mx.random.seed(store.rank)
    module.init_params(mx.init.Xavier())
    module.init_optimizer(store, "sgd", SGD)
    for x, y in batches(store, words):
        batch = mx.io.DataBatch([x], [y])
        if words:
            module.prepare(batch, lambda batch: {"table": batch.data[0].reshape(-1)})
        module.forward_backward(batch)
        module.update()
    return {name: value.asnumpy() for name, value in module.get_params()[0].items()}


def module_dense(kind):
    return train_module(mx.kv.create(kind), convolutional()(mx.sym.var("data")), words=False)


def module_sparse_weight(kind):
    table = mx.sym.var("table", stype="row_sparse", init=mx.init.Normal(0.5))
    rows = mx.sym.Embedding(mx.sym.var("data"), table, VOCABULARY, 6, sparse_grad=True)
    return train_module(
        mx.kv.create(kind), mx.sym.FullyConnected(rows, num_hidden=4, name="out"), True
    )


TRAININGS = {
    gluon_hybridized: "dist_sync",
    gluon_updating_outside_the_store: "dist_device_sync",
    gluon_sparse_gradient: "dist_sync",
    gluon_sparse_weight: "dist_sync",
    module_dense: "dist_sync_device",
    module_sparse_weight: "dist_sync",
}
