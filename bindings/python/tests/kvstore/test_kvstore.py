"""The local key-value stores."""

import ctypes
import os
import threading

import mxnet as mx
import numpy as np
import pytest
from mxnet.base import _LIB, check_call
from operator_check import values
from oracle import agree, both_refuse

SHAPE = (3, 4)


def on_devices(count, seed=0, dtype="float32"):
    data = (values(*SHAPE, dtype=dtype, low=0, seed=seed + i) for i in range(count))
    return [mx.nd.array(value, mx.cpu(i), dtype) for i, value in enumerate(data)]


def pulled(store, key):
    out = mx.nd.empty(SHAPE)
    store.pull(key, out)
    return out.asnumpy()


def exchange(kind, keys, devices, dtype):
    store = mx.kv.create(kind)
    first = on_devices(2, 5, dtype)
    store.broadcast(keys[0], on_devices(1, 9, dtype)[0], first)
    store.init(keys[1], mx.nd.zeros(SHAPE, dtype=dtype))
    store.push(keys, [on_devices(devices, seed, dtype) for seed in (10, 20)])
    second = [on_devices(2, 0, dtype) for _ in keys]
    store.pull(keys, second)
    third = on_devices(devices, 30, dtype)
    store.pushpull(keys[0], third)
    store._barrier()
    return [store.type, store.rank, store.num_workers, first, second, third]


@pytest.mark.parametrize("kind", ["local", "device", "Anything_Else"])
@pytest.mark.parametrize("keys", [[7, -2], ["b", "a"]])
@pytest.mark.parametrize(("devices", "dtype"), [(1, "float32"), (2, "float16"), (5, "int32")])
def test_exchange(kind, keys, devices, dtype):
    agree(exchange, kind, keys, devices, dtype)


def train(kind, keys, devices, compression=None):
    store = mx.kv.create(kind)
    if compression:
        store.set_gradient_compression(compression)
    store.init(keys, on_devices(2))
    store.set_optimizer(mx.optimizer.SGD(learning_rate=0.1, momentum=0.9))
    for step in range(4):
        store.push(keys, [[g - 1 for g in on_devices(devices, step + i)] for i in range(2)])
    return [pulled(store, key) for key in keys]


@pytest.mark.parametrize("keys", [[1, 0], ["b", "a"]])
@pytest.mark.parametrize("devices", [1, 3])
def test_an_optimizer_with_and_without_compression(keys, devices):
    plain = agree(train, "device", keys, devices)
    compressed = agree(train, "device", keys, devices, {"type": "2bit", "threshold": 0.4})
    assert not np.allclose(plain, compressed)


def misuse(name):
    store = mx.kv.create("device")
    store.init(1, mx.nd.ones(SHAPE))
    {
        "init twice": lambda: store.init(1, mx.nd.ones(SHAPE)),
        "mixed keys": lambda: store.init("a", mx.nd.ones(SHAPE)),
        "unknown key": lambda: pulled(store, 2),
        "wrong shape": lambda: store.pull(1, mx.nd.ones(5)),
        "compression": lambda: store.set_gradient_compression({"type": "3bit"}),
        "threshold": lambda: store.set_gradient_compression({"type": "2bit", "threshold": 0}),
    }[name]()


@pytest.mark.parametrize(
    "name", ["init twice", "mixed keys", "unknown key", "wrong shape", "compression", "threshold"]
)
def test_refusals(name):
    both_refuse(misuse, name)


def test_nccl_is_another_name_for_device():
    assert mx.kv.create("nccl").type == "nccl"
    np.testing.assert_equal(train("nccl", [1, 0], 3), train("device", [1, 0], 3))


def test_a_refused_call_changes_nothing():
    store, ones, wrong = mx.kv.create(), mx.nd.ones(SHAPE), mx.nd.ones(5)
    out = mx.nd.zeros(SHAPE)
    with pytest.raises(mx.MXNetError, match="shape"):
        store.broadcast("a", ones, wrong)
    store.init([1, 2], [ones, ones])
    for refused in [
        lambda: store.init([3, 1], [ones, ones]),
        lambda: store.push([1, 2], [ones * 2, wrong]),
        lambda: store.push([1, 2], [[ones, ones], [ones, ones.astype("float64")]]),
        lambda: store.pushpull(1, ones * 2, wrong),
        lambda: store.pull([1, 9], [out, out]),
    ]:
        with pytest.raises(mx.MXNetError):
            refused()
    store.init(3, ones)
    assert (pulled(store, 1) == 1).all()
    assert not out.asnumpy().any()


def test_the_store_keeps_its_own_copy():
    store, pushed = mx.kv.create(), mx.nd.ones(SHAPE)
    store.init(0, pushed)
    store.push(0, pushed)
    pushed[:] = 5
    assert (pulled(store, 0) == 1).all()


def test_an_updater_may_use_the_store_and_fork():
    store, seen = mx.kv.create(), []
    store.init(["b", "a"], [mx.nd.ones(SHAPE)] * 2)

    def update(key, pushed, stored):
        key = key.decode()
        stored += pushed
        child = os.fork()
        if child == 0:
            os._exit(0)
        seen.append((key, threading.get_ident(), pulled(store, key).max(), os.waitpid(child, 0)[1]))

    store._set_updater(update)
    store.push(["a", "b"], [mx.nd.ones(SHAPE), mx.nd.ones(SHAPE) * 2])
    assert seen == [("b", threading.get_ident(), 3, 0), ("a", threading.get_ident(), 2, 0)]


def test_an_integer_updater_gets_numbers_for_names():
    store, seen = mx.kv.create(), []
    store.init(["b", "a"], [mx.nd.ones(SHAPE)] * 2)

    @ctypes.CFUNCTYPE(None, ctypes.c_int, *[ctypes.c_void_p] * 3)
    def update(key, pushed, stored, context):
        freed = [_LIB.MXNDArrayFree(ctypes.c_void_p(handle)) for handle in (pushed, stored)]
        seen.append((key, context, freed))

    check_call(_LIB.MXKVStoreSetUpdater(store.handle, update, ctypes.c_void_p(42)))
    store.push("a", mx.nd.zeros(SHAPE))
    assert seen == [(1, 42, [0, 0])]
    assert (pulled(store, "a") == 1).all()


def test_threads_lose_no_push():
    store = mx.kv.create()
    store.init(0, mx.nd.zeros(SHAPE))
    store._set_updater(lambda key, pushed, stored: stored.__iadd__(pushed))

    def work():
        for _ in range(100):
            store.pushpull(0, [mx.nd.ones(SHAPE), mx.nd.ones(SHAPE)])

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (pulled(store, 0) == 800).all()
