"""What the ranks of a `dist_async` job run. Each function asserts what its own rank must see."""

import os
import time
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, gluon, nd
from numpy.testing import assert_allclose, assert_array_equal


def new_store(optimizer=None):
    store = mx.kv.create("dist_async")
    store.set_optimizer(optimizer or mx.optimizer.SGD(learning_rate=-1))
    return store


def pulled(store, key, shape=2, dtype="float32"):
    out = nd.empty(shape, dtype=dtype)
    store.pull(key, out)
    return out.asnumpy()


def no_rank_holds_the_others(folder):
    """Each in turn makes no call until all the others have pushed ten times."""
    store = new_store()
    store.init("w", nd.zeros(2))
    for slow in range(store.num_workers):
        if store.rank == slow:
            while len(list(folder.glob(f"{slow}-*"))) < store.num_workers - 1:
                time.sleep(0.01)
        else:
            for _ in range(10):
                before = pulled(store, "w")
                store.push("w", [nd.ones(2, mx.cpu(i)) for i in range(2)])
                assert (pulled(store, "w") >= before + 2).all()
            (folder / f"{slow}-{store.rank}").touch()
        store._barrier()
    assert_array_equal(pulled(store, "w"), 20 * store.num_workers * (store.num_workers - 1))


def one_optimizer_sees_every_push():
    """The gradients are equal, so their order does not matter."""
    options = {"learning_rate": 0.1, "momentum": 0.9, "wd": 0.1, "multi_precision": True}
    store, local = new_store(mx.optimizer.SGD(**options)), mx.kv.create("local")
    local.set_optimizer(mx.optimizer.SGD(**options))
    for each, count in [(store, 3), (local, 3 * store.num_workers)]:
        each.init(5, nd.ones(2, dtype="float16"))
        for _ in range(count):
            each.push(5, nd.ones(2, dtype="float16"))
    store._barrier()
    assert_array_equal(pulled(store, 5, dtype="float16"), pulled(local, 5, dtype="float16"))


def sparse_rows_and_compression():
    store, shape = new_store(), (5, 2)
    store.init("table", nd.ones(shape).tostype("row_sparse"))
    store.push("table", nd.sparse.row_sparse_array(([[1, 1]], [store.rank]), shape))
    store.set_gradient_compression({"type": "2bit", "threshold": 2})
    store.init("w", nd.zeros(2))
    for _ in range(3):
        store.push("w", nd.array([1, -9]))
    store._barrier()
    rows = nd.sparse.zeros("row_sparse", shape)
    store.row_sparse_pull("table", rows, row_ids=nd.array([4, 1, 1]))
    assert_array_equal(rows.asnumpy()[:, 0], [0, 2, 0, 0, 1])
    assert_array_equal(pulled(store, "w"), np.array([2, -6]) * store.num_workers)


def a_store_that_rank_0_has_freed():
    """The others keep theirs and wait for rank 0, which must therefore not wait for them."""
    store = new_store()
    store.init(0, nd.zeros(2))
    store = store if store.rank else None
    new_store()._barrier()
    if store:
        with pytest.raises(mx.MXNetError, match="push of key 0.*has freed the store"):
            store.push(0, nd.ones(2))


def a_trainer_learns():
    store, net = mx.kv.create("dist_async"), gluon.nn.Dense(1, in_units=3)
    net.initialize()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1}, kvstore=store)
    x = nd.array(np.random.RandomState(store.rank).normal(size=(32, 3)))
    # The loader forks while other ranks are pushing.
    for epoch in range(2):
        for _ in gluon.data.DataLoader(range(40), 1, num_workers=epoch):
            with autograd.record():
                loss = (net(x)[:, 0] - nd.dot(x, nd.array([1, -2, 3]))).square()
            loss.backward()
            trainer.step(len(x))
    assert_allclose(net.weight.data().asnumpy(), [[1, -2, 3]], atol=0.05)


def rank_0_serves_after_its_script_has_ended(folder):
    global kept
    kept = new_store()
    kept.init(0, nd.zeros(2))
    if kept.rank == 0:
        return (folder / "ended").touch()
    while not (folder / "ended").exists():
        time.sleep(0.01)
    time.sleep(0.5)
    kept.push(0, nd.ones(2))
    assert pulled(kept, 0)[0] >= 1


def check_all(folder):
    no_rank_holds_the_others(Path(folder))
    one_optimizer_sees_every_push()
    sparse_rows_and_compression()
    a_store_that_rank_0_has_freed()
    a_trainer_learns()
    rank_0_serves_after_its_script_has_ended(Path(folder))
    os.write(1, b"all hold\n")
