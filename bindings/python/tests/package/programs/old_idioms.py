"""Prints what old idioms give. On NumPy 1.23, with no shims, it prints the right answers."""

from __future__ import annotations

import collections
import io
import json
import math
import random
from distutils.util import strtobool
from distutils.version import LooseVersion

import mxnet as mx
import numpy as np
from numpy import Inf, float32


def case(function):
    try:
        value = function()
    except Exception as error:
        value = type(error)
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.dtype, value.shape, value.tolist()
    print(function.__code__.co_firstlineno, value)


one, tenth, pixels = np.array([1.5], "float32"), float32(0.1), np.array([200, 3], "uint8")

case(lambda: (np.float(2), np.int(2.5), np.object, np.str(1), Inf, np.NINF, np.float_))
case(lambda: np.zeros(2, np.bool))
case(lambda: (np.NaN, np.product([2, 3]).item(), getattr(np, "Infinity")))  # noqa: B009
case(lambda: (one.tostring(), pixels.ptp().item(), np.lib.arraysetops.unique([1, 1]).tolist()))
case(lambda: np.never_was)
case(lambda: tenth.float)
case(lambda: (LooseVersion("1.10.0") > LooseVersion("1.9.1"), LooseVersion("1.4") < "1.4.1"))
case(lambda: (strtobool("Yes"), strtobool("off")))

case(lambda: 0.0 + tenth)
case(lambda: tenth / 3)
case(lambda: tenth * tenth)
case(lambda: 2**tenth - tenth % 1 + tenth // 1)
case(lambda: np.uint8(200) + 100)
case(lambda: np.array(2, "float16") * 2.0)
case(lambda: one * np.sqrt(2))
case(lambda: np.int64(3) - one)
case(lambda: one * one.astype("float64"))
case(lambda: one * np.float64(1e300))
case(lambda: one.astype("float16") * 1e5)
case(lambda: one * -np.inf)
case(lambda: pixels * 300)
case(lambda: pixels * -1)
case(lambda: pixels + np.int64(100))
case(lambda: pixels / np.float32(255))
case(lambda: [0] * np.int64(2) + [1])

case(lambda: (float(one), int(one), "%.2f" % one, "%d %s" % (one, 2), "%s" % one))  # noqa: UP031
case(lambda: (math.floor(one), math.pow(*(2, 3)), math.pow(2, one * 2), math.fsum(one)))
case(lambda: float(pixels))
case(lambda: np.array([1.0, one], dtype="float32"))
case(lambda: np.array([[1], [2, 3]]))
case(lambda: np.array([[1], [2, 3]], dtype="float32"))
case(lambda: np.save(io.BytesIO(), [(1, 2), (3,)]))
case(lambda: sorted(np.random.permutation([[1], [2, 3]])))
case(lambda: np.array([300, -1], "uint8"))
case(lambda: np.full(2, -1, "uint8"))
case(lambda: np.percentile([1, 2], 50, interpolation="lower"))
case(lambda: np.array([1, 2], copy=False))
case(lambda: np.hstack(part for part in (one, one)))
case(lambda: np.fromstring(b"ab", "uint8"))
case(lambda: np.reshape(pixels, newshape=(2, 1)))
case(lambda: random.randint(3.0, 3.0))


class Meter:
    total, __count = 0, 0

    def add(self, value):
        self.total += value
        self.__count += 1
        return self.total / self.__count


@case
def sums():
    total, listed, named, meter = 0, [0.0], collections.defaultdict(float), Meter()
    for _ in range(100):
        value = mx.nd.array([0.1]).asscalar()
        total += value
        listed[0] += value
        named["loss"] += value
        mean = meter.add(value)
    value /= 3
    return json.dumps([total, listed, named, mean, value])


@case
def stores():
    numbers, objects, alias = np.zeros(2), np.empty(1, object), one.copy()
    numbers[0] = one
    objects[0] = one
    same = alias
    alias *= np.float64(2)
    return numbers.tolist(), objects[0].shape, same.tolist(), same.dtype


@case
def each_part_runs_once_and_in_order():
    calls, table = [], {"key": 1}

    def noted(value):
        calls.append(value)
        return value

    noted(table)[noted("key")] += noted(2) * noted(3) - noted(4)
    table[noted("key")] = noted(5)
    return calls


@case
def metrics():
    label, scores = mx.nd.array([0, 1, 1]), mx.nd.array([[0.7, 0.3], [0.1, 0.9], [0.6, 0.4]])
    values = []
    for name in "acc f1 mcc ce nll_loss loss pcc mae mse rmse pearsonr".split():
        metric = mx.metric.create(name)
        is_regression = name in ("mae", "mse", "rmse", "pearsonr")
        for _ in range(300):
            metric.update([label], [scores[:, 1] if is_regression else scores])
        # NumPy's logarithm has changed in its last digit, and a sum in float32 errs by more.
        values.append(f"{json.loads(json.dumps(metric.get()[1])):.7g}"[:8])
    return values


@case
def frontend():
    x = mx.np.array([[3, 1], [2, 4]])
    header, body = mx.recordio.unpack(mx.recordio.pack((0, [1, 2], 3, 0), b"body"))
    return [
        mx.np.in1d(x, mx.np.array([1, 4])).tolist(),
        mx.np.msort(x).tolist(),
        mx.np.trapz(x).tolist(),
        (bool(mx.np.alltrue(x)), mx.np.NZERO, type(np.prod(x)), np.prod(x).item()),
        mx.np.pad(x, ((0, 0), (1, 0)), "constant").tolist(),
        mx.np.resize(x, (np.int64(1), 3)).tolist(),
        mx.nd.tile(mx.nd.ones(1), reps=(np.int64(2),)).shape,
        mx.sym.tile(mx.sym.var("x"), reps=(np.int64(2), np.int32(3))).attr("reps"),
        mx.nd.ones(1).astype(mx.nd.ones(1, dtype="int8"), copy=False).dtype,
        (header.label.tolist(), body),
        [bool(np.array_equal(mx.nd.ones(2), mx.nd.array([1, last]))) for last in (1, 2)],
    ]
