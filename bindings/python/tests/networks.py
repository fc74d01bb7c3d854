"""Weights and inputs made by NumPy, so that both libraries get the same ones."""

import zlib

import mxnet as mx
import numpy as np


def values_for(name, shape, seed=0):
    """Keeps activations near 1 through deep networks, with statistics that matter."""
    rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
    values = rng.random(shape, dtype="float32")
    if name.endswith(("gamma", "var")):
        return values + np.float32(0.5)
    values -= 0.5
    if name.endswith("weight"):
        values *= np.sqrt(18 / np.prod(shape[1:]))
    return values


def array_for(name, shape, seed=0):
    return mx.nd.array(values_for(name, shape, seed))


class FromName(mx.init.Initializer):
    """Overrides every parameter's own initialiser when given to `initialize`."""

    def __call__(self, name, array):
        array[:] = values_for(name, array.shape)


def initialize(block):
    for parameter in block.collect_params().values():
        parameter.init = None
        parameter.grad_req = "null"
    block.initialize(FromName())
    return block


def small_symbol():
    x = mx.sym.Convolution(mx.sym.var("data"), kernel=(3, 3), num_filter=4, name="conv")
    x = mx.sym.Activation(mx.sym.BatchNorm(x, fix_gamma=False, name="bn"), "relu", name="relu")
    x = mx.sym.Pooling(x, global_pool=True, pool_type="avg", name="pool")
    return mx.sym.SoftmaxOutput(mx.sym.FullyConnected(x, num_hidden=3, name="fc"), name="softmax")


def small_block():
    nn = mx.gluon.nn
    net = nn.HybridSequential(prefix="net_")
    with net.name_scope():
        net.add(nn.Conv2D(4, 3), nn.BatchNorm(), nn.Activation("relu"), nn.Dropout(0.5))
        net.add(nn.GlobalAvgPool2D(), nn.Dense(3))
    return initialize(net)
