"""Small networks with every pattern that quantizing fuses, and ways to quantize and run them."""

import logging

import mxnet as mx
import numpy as np
from networks import array_for, values_for

IMAGES, WORDS = (4, 3, 16, 16), (6, 4, 32)


def conv(x, name, filters, kernel=1, relu=True, **params):
    window = {"kernel": (kernel,) * 2, "pad": (kernel // 2,) * 2}
    x = mx.sym.Convolution(x, num_filter=filters, name=name, **window, **params)
    x = mx.sym.BatchNorm(x, fix_gamma=False, name=f"{name}_bn")
    return mx.sym.Activation(x, "relu", name=f"{name}_relu") if relu else x


def convolutional():
    x = conv(mx.sym.var("data"), "stem", 16, 3)
    x = mx.sym.Pooling(x, kernel=(2, 2), stride=(2, 2), pool_type="max", name="pool")
    body = conv(conv(x, "depthwise", 16, 3, num_group=16), "pointwise", 16, relu=False)
    x = mx.sym.Activation(body + x, "relu", name="joined")
    x = mx.sym.concat(conv(x, "left", 8), conv(x, "right", 24, 3), name="concat")
    x = mx.sym.Pooling(x, kernel=(4, 4), stride=(4, 4), pool_type="avg", name="means")
    return mx.sym.FullyConnected(mx.sym.flatten(x, name="flat"), num_hidden=10, name="fc")


def preactivated():
    """BatchNorm comes before the convolutions, and the activations leak."""
    x = conv(mx.sym.var("data"), "stem", 24, 3, relu=False)
    body = mx.sym.Activation(mx.sym.BatchNorm(x, fix_gamma=False, name="before"), "relu", name="on")
    for name, groups in [("depthwise", 24), ("pointwise", 1)]:
        body = conv(body, name, 24, 1 if groups == 1 else 3, relu=False, num_group=groups)
        body = mx.sym.LeakyReLU(body, slope=0.5, name=f"{name}_leaky")
    return conv(body + x, "last", 10, 3, relu=False)


def transformer():
    def dense(x, name, width):
        return mx.sym.FullyConnected(x, num_hidden=width, flatten=False, name=name)

    x = mx.sym.var("data")
    qkv = dense(x, "qkv", 96)
    weights = mx.sym.softmax(mx.sym.contrib.interleaved_matmul_selfatt_qk(qkv, heads=2, name="qk"))
    mixed = mx.sym.contrib.interleaved_matmul_selfatt_valatt(qkv, weights, heads=2, name="mix")
    x = mx.sym.LayerNorm(x + mx.sym.Dropout(dense(mixed, "out", 32)), name="norm")
    return dense(mx.sym.LeakyReLU(dense(x, "wide", 64), act_type="gelu"), "narrow", 32)


MODELS = {
    "convolutional": (convolutional, IMAGES),
    "preactivated": (preactivated, IMAGES),
    "transformer": (transformer, WORDS),
}


def checkpoint(name):
    """The symbol, its arguments and its states."""
    symbol = MODELS[name][0]()
    arguments, _, states = symbol.infer_shape(data=MODELS[name][1])
    groups = [(symbol.list_arguments(), arguments), (symbol.list_auxiliary_states(), states)]
    pairs = (zip(*group, strict=True) for group in groups)
    return symbol, *({n: array_for(n, s) for n, s in group if n != "data"} for group in pairs)


def samples(name, seed=0):
    return 4 * values_for("data", MODELS[name][1], seed)


def run(model, data):
    symbol, arguments, states = model
    inputs = arguments | {"data": mx.nd.array(data)}
    return symbol.bind(mx.cpu(), inputs, aux_states=states).forward()[0].asnumpy()


def quantize(model, data, fused=True, **options):
    steps = mx.contrib.quantization
    batches = None if data is None else mx.io.NDArrayIter(data, batch_size=max(1, len(data)))
    options = {"calib_mode": "naive", "quantized_dtype": "auto", "calib_data": batches} | options
    function = steps.quantize_model_mkldnn if fused else steps.quantize_model
    return function(*model, label_names=None, logger=logging.getLogger(__name__), **options)


def distance(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)
