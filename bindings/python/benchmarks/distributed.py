"""Times ResNet-18 training on two MPI ranks beside one, and estimates the scaling to more machines.

    python bindings/python/benchmarks/distributed.py --library target/release/libmxnet.so

Each rank has one thread and is held to one core, which its communication shares. One rank and two
take turns, and the best round of each counts.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import mxnet as mx
from mxnet import autograd, gluon
from mxnet.gluon.model_zoo import vision

TARGET = 1.7
TIMED_STEPS = 3
MACHINES = [8, 64]
GIGABITS = [1, 10, 100]
RESULT_MARK = "result: "


def bytes_sent_by(step: Callable[[], None]) -> int:
    """From the profiler's counter, which holds the total since the start."""
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "trace.json"
        mx.profiler.set_config(filename=str(trace), continuous_dump=False)
        mx.profiler.set_state("run")
        step()
        mx.profiler.set_state("stop")
        mx.profiler.dump()
        events = json.loads(trace.read_text())["traceEvents"]
    counters = [event["args"] for event in events if event["name"] == "KVStore bytes sent"]
    totals: list[int] = [total for counter in counters for total in counter.values()]
    return max(totals, default=0) - min(totals, default=0)


def be_a_rank(batch: int, side: int) -> None:
    assert hasattr(mx.base._LIB, "RemxGetInfo"), "the frontend did not load remx"
    store = mx.kv.create("dist_sync")
    cores = sorted(os.sched_getaffinity(0))
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), {cores[store.rank % len(cores)]})
    mx.random.seed(0)
    net = vision.resnet18_v1()
    net.initialize(mx.init.Xavier())
    net.hybridize(static_alloc=True, static_shape=True)
    sgd = {"learning_rate": 1e-3, "momentum": 0.9}
    trainer = gluon.Trainer(net.collect_params(), "sgd", sgd, kvstore=store)
    x, y = mx.nd.random.normal(shape=(batch, 3, side, side)), mx.nd.arange(batch)
    loss = gluon.loss.SoftmaxCrossEntropyLoss()

    def step() -> None:
        with autograd.record():
            value = loss(net(x), y)
        value.backward()
        trainer.step(batch * store.num_workers)
        mx.nd.waitall()

    def seconds() -> float:
        start = time.perf_counter()
        step()
        return time.perf_counter() - start

    step()
    sent = bytes_sent_by(step)
    store._barrier()
    median = statistics.median(seconds() for _ in range(TIMED_STEPS))
    if store.rank == 0:
        print(RESULT_MARK + json.dumps([store.num_workers, median, sent]), flush=True)


def launch(options: argparse.Namespace, ranks: int) -> tuple[float, int]:
    """The seconds that a step takes, and the bytes that each rank sends in it."""
    environment = os.environ | {
        "MXNET_LIBRARY_PATH": str(options.library.resolve(strict=True)),
        "REMX_NUM_THREADS": "1",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
    }
    command = [options.mpirun, "--bind-to", "none", "-n", str(ranks), sys.executable, __file__]
    command += ["--as-rank", "--batch", str(options.batch), "--side", str(options.side)]
    output = subprocess.check_output(command, env=environment, text=True, timeout=1800)
    seen, seconds, sent = json.loads(output.partition(RESULT_MARK)[2].splitlines()[0])
    assert seen == ranks, f"{ranks} ranks were started, but the store saw {seen}"
    return seconds, sent


def print_estimate(one: float, two: float, sent: int) -> None:
    print("Estimate, not measured: the speed-up over one machine, with no overlap assumed")
    print(f"  step(n) = {two:.3f} s + 2 (n - 1) / n x {sent / 1e6:.1f} MB / bandwidth")
    print(f"  speed-up(n) = n x {one:.3f} s / step(n)")
    print(f"{'machines':>10}" + "".join(f"{f'{rate} Gbit/s':>12}" for rate in GIGABITS))
    for n in MACHINES:
        steps = [two + 2 * (n - 1) / n * sent / (rate * 1e9 / 8) for rate in GIGABITS]
        print(f"{n:>10}" + "".join(f"{n * one / step:>11.1f}x" for step in steps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", type=Path, default=Path("target/release/libmxnet.so"))
    parser.add_argument("--mpirun", default="mpirun", help="the launcher")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batch", type=int, default=32, help="images for each rank")
    parser.add_argument("--side", type=int, default=224, help="the images' height and width")
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_rank:
        return be_a_rank(options.batch, options.side)
    if not shutil.which(options.mpirun):
        return print(f"Skipping distributed training: {options.mpirun} is not installed")

    rounds = [[launch(options, ranks) for ranks in (1, 2)] for _ in range(options.rounds)]
    (one, _), (two, sent) = (min(results) for results in zip(*rounds, strict=True))
    print(f"ResNet-18, {options.batch} images of {options.side}x{options.side} for each rank")
    for ranks, seconds in [(1, one), (2, two)]:
        rate = ranks * options.batch / seconds
        print(f"  ranks: {ranks}   {seconds:.3f} s/step   {rate:.1f} samples/s")
    print(f"  two ranks over one: {2 * one / two:.2f}x (target {TARGET}x)")
    print(f"  each of two ranks sends {sent / 1e6:.1f} MB in a step\n")
    print_estimate(one, two, sent)


if __name__ == "__main__":
    main()
