"""What the ranks of the distributed tests run. One launch does many checks, since it is slow."""

import atexit
import ctypes
import os
import pickle
import signal
import sys
import time
from pathlib import Path

import mxnet as mx
import numpy as np
from numpy.testing import assert_array_equal, assert_raises_regex
from tracing import profiled

from kvstore.rank_training import TRAININGS

# More than a bucket, and not a multiple of the number of ranks.
LARGE = 1_500_007


def new_store():
    store = mx.kv.create("dist_sync")
    return store, store.rank, store.num_workers


def noise(rank, shape, dtype="float32"):
    return (np.random.RandomState(rank).normal(size=shape) * 10).astype(dtype)


def array(values):
    return mx.nd.array(values, dtype=values.dtype)


def summed(store, key, value):
    out = mx.nd.zeros(value.shape, dtype=value.dtype)
    store.pushpull(key, value, out)
    return out.asnumpy()


def starts(events, name):
    return sorted(event["ts"] for event in events if event["name"] == name and event["ph"] in "BX")


def init_takes_rank_0s_values(folder):
    store, rank, _ = new_store()
    out = mx.nd.empty(LARGE)
    store.broadcast("dense", array(noise(rank, LARGE)), out)
    assert_array_equal(out.asnumpy(), noise(0, LARGE))
    rows = [[1, 4], [0, 2, 3], []][rank]
    table = np.zeros((5, 2), "float32")
    table[rows] = rank + 1
    store.init("sparse", array(table).tostype("row_sparse"))
    out = mx.nd.sparse.zeros("row_sparse", (5, 2))
    store.row_sparse_pull("sparse", out, row_ids=mx.nd.array([4, 2]))
    assert_array_equal(out.asnumpy()[:, 0], [0, 0, 0, 0, 1])


def sums_are_exactly_those_in_rank_order(folder):
    store, rank, ranks = new_store()
    dtypes = ["float32", "float64", "float16", "int32", "int64", "int8", "uint8"]
    cases = [(LARGE, "float32"), (1, "float32"), *(((5, 7), dtype) for dtype in dtypes)]
    keys, values = list(range(len(cases))), [array(noise(rank, *case)) for case in cases]
    store.init(keys, values)
    store.pushpull(keys, values)
    for value, (shape, dtype) in zip(values, cases, strict=True):
        wide = "float32" if dtype == "float16" else dtype
        expected = sum(noise(other, shape, dtype).astype(wide) for other in range(ranks))
        assert_array_equal(value.asnumpy(), expected.astype(dtype))
    with mx.np_shape():
        for key, shape in enumerate([(), (0, 3)], len(cases)):
            store.init(key, mx.nd.ones(shape))
            assert_array_equal(summed(store, key, mx.nd.ones(shape)), np.full(shape, ranks))


def sparse_sums_hold_every_ranks_items(folder):
    store, rank, ranks = new_store()

    def table(rank):
        """Rank 0 has no rows, and the others have more than one message holds."""
        kept = np.random.RandomState(rank).rand(3000, 1) < 0.4 * rank
        return noise(rank, (3000, 200)) * kept

    expected = sum(table(other) for other in range(ranks))
    for storage in ["row_sparse", "csr"]:
        store.init(storage, mx.nd.sparse.zeros(storage, expected.shape))
        store.push(storage, array(table(rank)).tostype(storage))
        out = mx.nd.sparse.zeros(storage, expected.shape)
        store.pull(storage, out, ignore_sparse=False)
        out.check_format()
        assert_array_equal(out.asnumpy(), expected)


def ranks_may_push_in_different_orders(folder):
    """The updates that wait for a sum take more room than the engine's queue has."""
    store, rank, ranks = new_store()
    store.set_optimizer(mx.optimizer.SGD(learning_rate=1, momentum=0.5))
    keys, ones = list(range(8)), mx.nd.ones(1 << 20)
    store.init(keys, [mx.nd.zeros_like(ones)] * len(keys))
    for _ in range(2):
        for key in keys[::-1] if rank == 1 else keys:
            store.push(key, ones * key)
    for key in keys:
        store.pull(key, ones)
        assert_array_equal(ones.asnumpy(), -2.5 * key * ranks)


def compression_carries_the_rest_over_and_sends_less(folder):
    store, rank, ranks = new_store()
    store.set_gradient_compression({"type": "2bit", "threshold": 8})
    size = 100_003
    store.init(0, mx.nd.zeros(size))
    owed = np.zeros((ranks, size), "float32")

    def two_pushes():
        for _ in range(2):
            owed[:] += [noise(other, size) for other in range(ranks)]
            sent = 8 * np.sign(owed) * (abs(owed) >= 8)
            owed[:] -= sent
            halves = [array(noise(rank, size) / 2).as_in_context(mx.cpu(i)) for i in range(2)]
            store.pushpull(0, halves)
            assert_array_equal(halves[1].asnumpy(), sent.sum(0))

    with profiled() as events:
        two_pushes()
    counts = [event for event in events if "bytes sent" in event["name"]]
    counts = [count for event in counts for count in event["args"].values()]
    uncompressed = 2 * 2 * 4 * size * (ranks - 1) / ranks
    assert uncompressed / 7 < max(counts) - min(counts) < uncompressed / 6


def small_tensors_share_buckets(folder):
    store, _, ranks = new_store()
    keys, values = list(range(200)), [mx.nd.ones(3) for _ in range(200)]
    store.init(keys, values)
    with profiled() as events:
        store.pushpull(keys, values)
    assert 0 < len(starts(events, "KVStoreAllReduce")) < 20
    assert all((value.asnumpy() == ranks).all() for value in values)


def a_barrier_waits_for_every_rank(folder):
    store, rank, ranks = new_store()
    time.sleep(0.05 * rank)
    (folder / f"arrived{rank}").touch()
    store._barrier()
    assert len(list(folder.glob("arrived*"))) == ranks


def disagreements_are_errors_on_every_rank(folder):
    store, rank, ranks = new_store()
    ones, odd = mx.nd.ones((2, 3)), rank == 1

    def refused(pattern, call, *args):
        assert_raises_regex(mx.MXNetError, pattern, call, *args)

    shapes = r"rank 0 .* key 'w' .* shape \[2,3\], but rank 1 .* shape \[3,2\]"
    refused(shapes, store.init, "w", ones.T if odd else ones)
    other_dtype = ones.astype("float16") if odd else ones
    refused("disagree.*float32.*float16", store.init, "w", other_dtype)
    refused("disagree.*key 'w'.*key 'v'", store.init, "v" if odd else "w", ones)
    refused("disagree.*init.*barrier", store._barrier if odd else lambda: store.init("w", ones))
    store.init("w", ones)
    refused("disagree.*float32.*float16", summed, store, "w", other_dtype)
    refused("disagree.*row_sparse", summed, store, "w", ones.tostype("row_sparse") if odd else ones)
    failed = mx.nd.take(ones, mx.nd.array([0, 5 if odd else 1]), mode="raise")
    refused("take" if odd else "rank 1 .* carries an error", summed, store, "w", failed)
    assert_array_equal(summed(store, "w", ones), ranks)
    mx.nd.waitall()


def a_forked_child_computes_but_cannot_communicate(folder):
    store, _, ranks = new_store()
    value = mx.nd.ones(1000)
    store.init(0, value)
    store.pushpull(0, value)
    child = os.fork()
    if child == 0:
        status = 1
        try:
            assert (value * 2).asnumpy()[0] == 2 * ranks
            assert_raises_regex(mx.MXNetError, "forked", store.push, 0, value)
            status = 7
        finally:
            # Through the exit handlers, which must leave the parent's job alone.
            ctypes.CDLL(None).exit(status)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    assert_array_equal(summed(store, 0, value), ranks * ranks)


def waiting_for_a_rank_that_has_exited_is_an_error(folder):
    store, rank, _ = new_store()
    store.init(0, mx.nd.ones(1))
    if rank != 1:
        assert_raises_regex(mx.MXNetError, "is exiting", summed, store, 0, mx.nd.ones(1))
        assert_raises_regex(mx.MXNetError, "is exiting", store._barrier)


CHECKS = [
    init_takes_rank_0s_values,
    sums_are_exactly_those_in_rank_order,
    sparse_sums_hold_every_ranks_items,
    ranks_may_push_in_different_orders,
    compression_carries_the_rest_over_and_sends_less,
    small_tensors_share_buckets,
    a_barrier_waits_for_every_rank,
    disagreements_are_errors_on_every_rank,
    a_forked_child_computes_but_cannot_communicate,
    waiting_for_a_rank_that_has_exited_is_an_error,
]


def train_and_check(folder, check_count):
    """Saves the trained weights, and the names of the checks that passed."""
    assert hasattr(mx.base._LIB, "RemxGetInfo")
    folder, rank = Path(folder), new_store()[1]
    results = {train.__name__: train(kind) for train, kind in TRAININGS.items()}
    try:
        for check in CHECKS[:check_count]:
            check(folder)
            results[check.__name__] = "passed"
    finally:
        (folder / f"rank{rank}").write_bytes(pickle.dumps(results))


def be_killed_while_rank_0_saves(folder):
    store, rank, _ = new_store()
    folder, weights = Path(folder), mx.nd.ones(LARGE)
    (folder / f"pid{rank}").write_text(str(os.getpid()))
    store.init(0, weights)
    if rank == 1:
        while not list(folder.glob(".remx-*")):
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGKILL)
    # This push never ends, and the saves go on until the launcher stops them.
    store.push(0, weights)
    while True:
        mx.nd.save(str(folder / "checkpoint"), [weights])


def raise_with_a_push_pending(own_library=None):
    """Each rank waits for something that the other never does. With `own_library` the program
    starts and ends MPI by itself, as mpi4py does."""
    if own_library:
        mpi, level = ctypes.CDLL(own_library, ctypes.RTLD_GLOBAL), ctypes.c_int()
        mpi.MPI_Init_thread(None, None, 3, ctypes.byref(level))
        atexit.unregister(mx.base._notify_shutdown)
        atexit.register(mpi.MPI_Finalize)
        atexit.register(mx.base._notify_shutdown)
    store, rank, _ = new_store()
    store.init(0, mx.nd.ones(1))
    if rank == 1:
        store.push(0, mx.nd.ones(1))
        raise RuntimeError("the disk is full")
    store._barrier()


def raise_before_the_first_store():
    if os.environ["PMI_RANK"] == "1":
        raise RuntimeError("the disk is full")
    new_store()


def never_look_at_a_failed_push():
    store, rank, _ = new_store()
    store.init(0, mx.nd.ones(1))
    store.push(0, mx.nd.ones(1, dtype=["float32", "float64"][rank]))


def stall():
    store, rank, _ = new_store()
    store.init(0, mx.nd.ones(1))
    if rank == 1:
        signal.pause()
    store.push(0, mx.nd.ones(1))
    print("the push returned", file=sys.stderr)


def print_errors_of_create(*environments):
    """Runs with no launcher. Local stores must work whatever the environment says."""
    for environment in environments:
        os.environ.update(environment)
        local = mx.kv.create("local")
        local.init(0, mx.nd.ones(1))
        assert summed(local, 0, mx.nd.ones(1) * 3) == 3
        try:
            new_store()
        except mx.MXNetError as error:
            print(error)
