"""The GPU benchmark's networks in Gluon."""

from typing import Any

import gpu_rows
import mxnet as mx
from gpu_rows import CLASSES, DROPOUT, HEADS, IMAGE, LAYERS, TOKENS, WIDTH, WORDS, Row, Step
from mxnet.gluon import nn
from mxnet.gluon.model_zoo import vision


class EncoderLayer(nn.HybridBlock):  # type: ignore[misc]
    """As in GluonNLP, which the GPU's machine may not have. The steps are the first axis."""

    def __init__(self) -> None:
        super().__init__()
        with self.name_scope():
            self.qkv, self.out, self.up, self.down = (
                nn.Dense(times * WIDTH, flatten=False) for times in (3, 1, 4, 1)
            )
            self.norm1, self.norm2, self.drop = nn.LayerNorm(), nn.LayerNorm(), nn.Dropout(DROPOUT)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        qkv = self.qkv(x)
        weights = self.drop(F.softmax(F.contrib.interleaved_matmul_selfatt_qk(qkv, heads=HEADS)))
        mixed = F.contrib.interleaved_matmul_selfatt_valatt(qkv, weights, heads=HEADS)
        x = self.norm1(x + self.drop(self.out(mixed)))
        return self.norm2(x + self.drop(self.down(F.LeakyReLU(self.up(x), act_type="gelu"))))


def bert(dtype: str) -> Any:
    net = nn.HybridSequential()
    with net.name_scope():
        net.add(nn.Embedding(WORDS, WIDTH, dtype=dtype), nn.LayerNorm())
        net.add(*(EncoderLayer() for _ in range(LAYERS)))
        net.add(nn.HybridLambda(lambda F, x: F.slice_axis(x, 0, 0, 1).reshape((-1, WIDTH))))
        net.add(nn.Dense(CLASSES))
    return net


def step_of(row: Row) -> Step:
    if row.network == "bert":
        net, x = bert(row.dtype), mx.nd.random.randint(0, WORDS, (TOKENS, row.batch))
    else:
        net, x = vision.resnet50_v1(), mx.nd.random.uniform(shape=(row.batch, *IMAGE))
        x = x.astype(row.dtype)
    net.cast(row.dtype)
    net.initialize(mx.init.Xavier())
    net.hybridize(static_alloc=True, static_shape=True)
    if not row.trains:
        return lambda: net(x)
    sgd = {"learning_rate": gpu_rows.RATE, "momentum": gpu_rows.MOMENTUM, "multi_precision": True}
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", sgd)
    loss, labels = mx.gluon.loss.SoftmaxCrossEntropyLoss(), mx.nd.arange(row.batch)

    def train() -> None:
        with mx.autograd.record():
            value = loss(net(x), labels)
        value.backward()
        trainer.step(row.batch)

    return train


if __name__ == "__main__":
    with mx.gpu():
        gpu_rows.report(lambda row: gpu_rows.milliseconds(row, step_of(row), mx.nd.waitall))
