"""Trains a small Gluon network to tell the direction of stripes in noisy images."""

import sys
from typing import Any

import library
import mxnet as mx
import numpy as np
from mxnet import autograd, gluon

SIDE = 16
DIRECTIONS = 4
BATCH = 32
BATCHES = 16
EPOCHS = 5


def make_batch(generator: np.random.Generator) -> tuple[Any, Any]:
    labels = generator.integers(DIRECTIONS, size=BATCH)
    angles = (labels * np.pi / DIRECTIONS).reshape(BATCH, 1, 1, 1)
    rows, columns = np.mgrid[:SIDE, :SIDE]
    phases = generator.uniform(0, 2 * np.pi, angles.shape)
    stripes = np.sin(rows * np.cos(angles) + columns * np.sin(angles) + phases)
    images = stripes + generator.normal(scale=1.5, size=stripes.shape)
    return mx.nd.array(images), mx.nd.array(labels)


def make_network() -> Any:
    network = gluon.nn.HybridSequential()
    network.add(
        gluon.nn.Conv2D(8, kernel_size=3, padding=1, use_bias=False),
        gluon.nn.BatchNorm(),
        gluon.nn.Activation("relu"),
        gluon.nn.MaxPool2D(),
        gluon.nn.Conv2D(16, kernel_size=3, activation="relu"),
        gluon.nn.GlobalAvgPool2D(),
        gluon.nn.Dense(DIRECTIONS),
    )
    network.initialize(mx.init.Xavier())
    network.hybridize()
    return network


def main() -> None:
    print(f"Training a small convolutional network on {library.describe()}")
    mx.random.seed(0)
    generator = np.random.default_rng(0)
    batches = [make_batch(generator) for _ in range(BATCHES)]
    network = make_network()
    trainer = gluon.Trainer(
        network.collect_params(), "sgd", {"learning_rate": 0.05, "momentum": 0.9}
    )
    cross_entropy = gluon.loss.SoftmaxCrossEntropyLoss()

    losses = []
    for epoch in range(1, EPOCHS + 1):
        total = 0.0
        for images, labels in batches:
            with autograd.record():
                loss = cross_entropy(network(images), labels)
            loss.backward()
            trainer.step(BATCH)
            total += float(loss.mean().asscalar())
        losses.append(total / BATCHES)
        print(f"  epoch {epoch}: loss {losses[-1]:.4f}")

    images, labels = make_batch(generator)
    right = int((network(images).argmax(axis=1) == labels).sum().asscalar())
    print(f"  {right} of {BATCH} new images are classified rightly")
    if not losses[-1] < losses[0] / 2:
        sys.exit("demo: the loss did not fall")


if __name__ == "__main__":
    main()
