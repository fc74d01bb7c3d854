"""Times a matrix product, ResNet-50 and BERT on gpu(0), with cuBLAS and with our own kernels."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import mxnet as mx
from mxnet.gluon import nn
from mxnet.gluon.model_zoo import vision
from network_table import stack

SIDE = 4096


class EncoderLayer(nn.HybridBlock):  # type: ignore[misc]
    """One BERT-base layer over 128 tokens, since the GPU's machine may have no GluonNLP."""

    def __init__(self) -> None:
        super().__init__()
        with self.name_scope():
            self.q, self.k, self.v, self.out = (nn.Dense(768, flatten=False) for _ in range(4))
            self.up, self.down = nn.Dense(3072, flatten=False), nn.Dense(768, flatten=False)
            self.norm1, self.norm2 = nn.LayerNorm(), nn.LayerNorm()

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        q, k, v = (
            p(x).reshape((128, 12, 64)).transpose((1, 0, 2)) for p in (self.q, self.k, self.v)
        )
        weights = F.softmax(F.batch_dot(q, k.transpose((0, 2, 1))) * 0.125, axis=-1)
        mixed = F.batch_dot(weights, v).transpose((1, 0, 2)).reshape((1, 128, 768))
        x = self.norm1(x + self.out(mixed))
        return self.norm2(x + self.down(F.LeakyReLU(self.up(x), act_type="gelu")))


INFERENCE = {
    "resnet50_b1": (vision.resnet50_v1, (1, 3, 224, 224)),
    "resnet50_b16": (vision.resnet50_v1, (16, 3, 224, 224)),
    "bert_base_128": (lambda: stack(*(EncoderLayer() for _ in range(12))), (1, 128, 768)),
}


def milliseconds(step: Callable[[], object]) -> float:
    """The median of the calls in two seconds, after some that compile the kernels."""
    times: list[float] = []
    while len(times) < 8 or sum(times[3:]) < 2:
        start = time.perf_counter()
        step()
        mx.nd.waitall()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[3:])


def network(name: str, trains: bool) -> Callable[[], object]:
    make, shape = INFERENCE[name]
    net, x = make(), mx.nd.random.uniform(shape=shape)
    net.initialize(mx.init.Xavier())
    net.hybridize()
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1e-6})

    def train() -> None:
        with mx.autograd.record():
            value = net(x).mean()
        value.backward()
        trainer.step(1)

    return train if trains else lambda: net(x)


def rows() -> Iterator[tuple[str, Callable[[], object]]]:
    a = mx.nd.random.uniform(shape=(SIDE, SIDE))
    yield f"product of {SIDE}x{SIDE}", lambda: mx.nd.dot(a, a)
    for name in INFERENCE:
        yield name, network(name, trains=False)
    yield "resnet50_b16, training", network("resnet50_b16", trains=True)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        for setting, title in [("1", "cuBLAS, if installed"), ("0", "Our own kernels")]:
            print(f"{title}, float32, ms:", flush=True)
            environment = os.environ | {"REMX_CUBLAS": setting}
            subprocess.run([sys.executable, __file__, "rows"], env=environment, check=True)
    else:
        with mx.gpu():
            for title, step in rows():
                print(f"  {title:24}{milliseconds(step):8.2f}", flush=True)
