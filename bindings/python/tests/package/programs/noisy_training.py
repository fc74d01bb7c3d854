"""Trains without end, and draws random numbers in every way. Its argument plants a fault."""

import random
import sys
import time

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon

FAULT = sys.argv[1] if hasattr(mx.base._LIB, "RemxGetInfo") else None


class Identity(autograd.Function):
    def forward(self, x):
        return x.copy()

    def backward(self, gradient):
        return gradient * {"zero": 0, "scaled": 1.01}.get(FAULT, 1)


class Noise(gluon.HybridBlock):
    def hybrid_forward(self, F, x):
        return x + F.random.normal_like(x) + F.random.uniform(shape=(8, 16))


random.seed()
np.random.seed(time.time_ns() % 2**32)
pixels = np.random.default_rng().integers(256, size=(64, 6, 6, 3), dtype="uint8")
transforms = gluon.data.vision.transforms
augment = transforms.Compose([transforms.RandomBrightness(0.3), transforms.ToTensor()])
data = gluon.data.ArrayDataset(mx.nd.array(pixels, dtype="uint8"), np.random.rand(64).astype("f4"))

body, head = gluon.nn.HybridSequential(), gluon.nn.Dense(1, prefix="head_")
body.add(gluon.nn.Dense(16, prefix="body_"), gluon.nn.Dropout(0.3), Noise())
body.hybridize()
body.initialize(mx.init.Xavier())
head.initialize()
norm = gluon.nn.BatchNorm(prefix="norm_", momentum=0.8 if FAULT == "momentum" else 0.9)
norm.hybridize()
norm.initialize()
# Each step runs this twice before one backward pass, as a GAN does its discriminator.
shared = gluon.nn.BatchNorm(prefix="shared_")
shared.initialize()
table = gluon.Parameter("table", shape=(4, 16), grad_stype="row_sparse")
table.initialize()
rate = 1.1e-4 if FAULT == "update" else 1e-4
head_trainer = gluon.Trainer([*head.collect_params().values(), table], "sgd", {"momentum": 0.9})
trainer = gluon.Trainer(body.collect_params(), "adam", {"learning_rate": rate})

while True:
    for x, y in gluon.data.DataLoader(data.transform_first(augment), 8, True, num_workers=2):
        rows = mx.nd.random.normal(out=mx.nd.zeros((8, 16), stype="row_sparse"))
        cells = mx.nd.random.poisson(out=mx.nd.zeros((8, 16), stype="csr"))
        noise = rows.tostype("default") + cells.tostype("default")
        with autograd.record():
            # No backward pass follows this one.
            norm(noise)
            features = norm(mx.nd.Dropout(Identity()(body(x * random.random()))))
            features = shared(features) * shared(3 * features + noise)
            features = features + mx.nd.Embedding(y * 2, table.data(), 4, 16, sparse_grad=True)
            loss = gluon.loss.L2Loss()(head(features), y)
        loss.backward()
        head_trainer.step(8)
        trainer.step(8)
        print((loss.mean() + (FAULT == "value")).asscalar())
