"""Whole networks give the original's output, imperative and hybridized."""

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn
from networks import array_for, initialize
from oracle import agree

# Small images where the network allows them.
IMAGE_SIZES = {
    "alexnet": 96,
    "vgg11_bn": 32,
    "resnet18_v1": 64,
    "resnet50_v2": 64,
    "squeezenet1.1": 224,
    "densenet121": 224,
    "inceptionv3": 299,
    "mobilenet0.5": 96,
    "mobilenetv2_0.5": 96,
}


def both_ways(net, *inputs):
    imperative = initialize(net)(*inputs)
    net.hybridize()
    return imperative, net(*inputs)


def classify(name):
    size = IMAGE_SIZES[name]
    net = mx.gluon.model_zoo.vision.get_model(name, prefix="net_")
    return both_ways(net, array_for("image", (2 if size < 100 else 1, 3, size, size)))


@pytest.mark.parametrize("name", IMAGE_SIZES)
def test_family(name):
    for scores in agree(classify, name, tolerance=1e-4):
        assert np.isfinite(scores).all() and scores.std() > 0


class EncoderLayer(nn.HybridBlock):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.scale = heads, (width // heads) ** -0.5
        with self.name_scope():
            self.project = nn.Dense(3 * width, flatten=False)
            self.merge = nn.Dense(width, flatten=False)
            self.feed = nn.HybridSequential()
            self.feed.add(nn.Dense(4 * width, flatten=False), nn.GELU())
            self.feed.add(nn.Dense(width, flatten=False), nn.Dropout(0.1))
            self.first_norm, self.second_norm = nn.LayerNorm(), nn.LayerNorm()

    def hybrid_forward(self, F, x, mask):
        query, key, value = (
            part.reshape((0, 0, self.heads, -1)).transpose((0, 2, 1, 3)).reshape((-3, 0, 0))
            for part in F.split(self.project(x), 3, axis=-1)
        )
        scores = F.batch_dot(query * self.scale, key, transpose_b=True)
        scores = F.broadcast_add(scores, F.repeat(mask, self.heads, axis=0))
        mixed = F.batch_dot(F.softmax(scores), value).reshape((-4, -1, self.heads, 0, 0))
        x = self.first_norm(x + self.merge(mixed.transpose((0, 2, 1, 3)).reshape((0, 0, -1))))
        return self.second_norm(x + self.feed(x))


class Encoder(nn.HybridBlock):
    def __init__(self, width=48):
        super().__init__(prefix="encoder_")
        with self.name_scope():
            self.words, self.positions = nn.Embedding(100, width), nn.Embedding(32, width)
            self.first, self.second = EncoderLayer(width, 4), EncoderLayer(width, 4)
            self.pooler = nn.Dense(width, activation="tanh")

    def hybrid_forward(self, F, tokens, lengths):
        x = F.broadcast_add(
            self.words(tokens), self.positions(F.contrib.arange_like(tokens, axis=1))
        )
        mask = F.SequenceMask(F.zeros_like(tokens), lengths, True, -1e4, axis=1).expand_dims(1)
        x = self.second(self.first(x, mask), mask)
        return x, self.pooler(F.slice_axis(x, 1, 0, 1))


def encode():
    tokens = mx.nd.array(np.random.default_rng(0).integers(100, size=(3, 19)))
    return both_ways(Encoder(), tokens, mx.nd.array([19, 7, 1]))


def test_bert_style_encoder():
    agree(encode, tolerance=1e-4)
