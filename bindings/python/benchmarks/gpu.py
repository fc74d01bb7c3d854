"""Times a matrix product, ResNet-50 and BERT on gpu(0), with cuBLAS and with our own kernels."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

import mxnet as mx
from workloads import INFERENCE

SIDE = 4096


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
    for name in ["resnet50_b1", "resnet50_b16", "bert_base_128"]:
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
