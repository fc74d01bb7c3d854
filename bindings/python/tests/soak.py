"""Mixes all kinds of work on many threads, checks every result, and watches for leaks.

python soak.py MINUTES
"""

import faulthandler
import itertools
import os
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mxnet as mx
import numpy as np
from mxnet import autograd
from networks import array_for, small_symbol
from numpy.testing import assert_allclose, assert_array_equal, assert_raises

THREADS, MAX_GROWTH, HANG_SECONDS = 4, 0.05, 120
SHAPES = [(count, 3, side, side) for count in (1, 2, 5) for side in range(8, 40, 2)]


class Doubling(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0].asnumpy() * 2)

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_grad[0] * 2)


@mx.operator.register("doubling")
class DoublingProp(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return Doubling()


class Jobs:
    """Each public method is one checked job."""

    def __init__(self, folder):
        self.folder, symbol = Path(folder), small_symbol().get_internals()["fc_output"]
        arguments, _, states = symbol.infer_shape(data=SHAPES[0])
        names = symbol.list_arguments() + symbol.list_auxiliary_states()
        shapes = dict(zip(names, arguments + states, strict=True))
        self.weights = [array_for(name, shapes[name]) for name in symbol.list_inputs()[1:]]
        self.model = mx.nd.CachedOp(symbol)
        self.answers = {shape: self._scores(shape).asnumpy() for shape in SHAPES}
        mx.profiler.set_config(filename=str(self.folder / "trace.json"), continuous_dump=False)

    def _scores(self, shape):
        return self.model(array_for("image", shape), *self.weights)

    def serve(self, pick):
        shape = pick(SHAPES)
        assert_array_equal(self._scores(shape).asnumpy(), self.answers[shape])

    def copy_the_weights_back_and_forth(self, pick):
        weight = pick(self.weights)
        weight.copy().copyto(weight)

    def train(self, pick):
        weight = mx.nd.ones(pick([3, 200_000]))
        weight.attach_grad()
        for _ in range(3):
            with autograd.record():
                loss = mx.nd.Custom(weight, op_type="doubling").square()
            loss.backward()
            mx.nd.sgd_update(weight, weight.grad, lr=0.1, out=weight)
        assert_allclose(weight.asnumpy()[[0, -1]], 0.2**3, rtol=1e-4)

    def save_and_load(self, pick):
        path = str(self.folder / f"{pick(range(2))}.params")
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as file:
            mx.nd.save(file.name, self.weights)
        os.replace(file.name, path)
        for loaded, weight in zip(mx.nd.load(path), self.weights, strict=True):
            assert_array_equal(loaded.asnumpy(), weight.asnumpy())

    def toggle_the_profiler(self, pick):
        mx.profiler.set_state("run")
        self.serve(pick)
        mx.profiler.set_state("stop")
        mx.profiler.dump()

    def fail(self, pick):
        with assert_raises(mx.MXNetError):
            mx.nd.ones(2) + mx.nd.ones(3)
        with assert_raises(mx.MXNetError):
            mx.nd.take(mx.nd.ones(3), mx.nd.array([7]), mode="raise").asnumpy()

    def serve_in_a_child(self, pick):
        shape = pick(SHAPES)
        if (child := os.fork()) == 0:
            try:
                os._exit(not np.array_equal(self._scores(shape).asnumpy(), self.answers[shape]))
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0


def resources():
    megabytes = int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6
    return megabytes, len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))


def soak(seconds, max_growth=MAX_GROWTH):
    with tempfile.TemporaryDirectory() as folder:
        jobs, samples, end = Jobs(folder), [], time.monotonic() + seconds
        kinds = [job for name, job in vars(Jobs).items() if not name.startswith("_")]

        def work(seed):
            pick = random.Random(seed).choice
            for _ in range(25):
                pick(kinds + [Jobs.serve] * 8)(jobs, pick)

        for start in itertools.count(0, THREADS):
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
            with ThreadPoolExecutor(THREADS) as threads:
                list(threads.map(work, range(start, start + THREADS)))
            samples.append(resources())
            if len(samples) >= 8 and time.monotonic() > end:
                break
    quarter = len(samples) // 4
    # The first quarter is the warm-up.
    before, after = (
        [statistics.median_low(column) for column in zip(*part, strict=True)]
        for part in (samples[quarter : 2 * quarter], samples[-quarter:])
    )
    print(f"{25 * THREADS * len(samples)} jobs. MB, threads, descriptors: {before} then {after}")
    assert after[0] < before[0] * (1 + max_growth)
    assert after[1] <= before[1] + THREADS and after[2] <= before[2]


if __name__ == "__main__":
    soak(60 * float(sys.argv[1]))
