"""Ordering, deferred errors, threads, fork, exit and memory."""

import hashlib
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import mxnet as mx
import numpy as np
import pytest
from fresh_process import run_fresh
from networks import array_for, initialize, small_block
from oracle import Raised, agree, outcome

# One is small enough to run on the caller's thread, and the other is queued.
SIZES = [4, 500_000]


@pytest.mark.parametrize("size", SIZES)
def test_results_are_those_of_push_order(size):
    rng = np.random.default_rng(size)
    want = [np.full(size, i, "int32") for i in range(5)]
    got = [mx.nd.array(values, dtype="int32") for values in want]
    for target, a, b, whole in rng.integers(5, size=(300, 4)).tolist():
        part = slice(0, size if whole else 2)
        mx.nd.elemwise_sub(got[a][part], got[b][part], out=got[target][part])
        want[target][part] = want[a][part] - want[b][part] + 1
        got[target][part] += 1
    for array, values in zip(got, want, strict=True):
        np.testing.assert_array_equal(array.asnumpy(), values)


def failing(size=4):
    return mx.nd.random.normal(0, -1, size)


def raises(action):
    try:
        action()
    except mx.MXNetError:
        return True
    return False


def error_reports(size, route):
    bad, healthy = failing(size), mx.nd.ones(size) * 2
    dependants = {
        "itself": lambda: bad,
        "view": lambda: bad[1:3],
        "operators": lambda: (bad + healthy).sum(),
        "copy": lambda: bad.copyto(mx.cpu(1)),
        "graph": lambda: mx.nd.CachedOp(mx.sym.var("x") + 1)(bad),
    }
    dependant = dependants[route]()
    waits = [healthy.asnumpy, dependant.asnumpy, dependant.asnumpy, mx.nd.waitall]
    return [raises(wait) for wait in waits]


@pytest.mark.parametrize("route", ["itself", "view", "operators", "copy", "graph"])
@pytest.mark.parametrize("size", SIZES)
def test_deferred_error_is_raised_once_by_a_dependant(size, route):
    assert agree(error_reports, size, route) == [False, True, False, False]


def wait_for_all():
    failing()
    kept = failing()
    return [raises(wait) for wait in [mx.nd.waitall, mx.nd.waitall, kept.asnumpy]]


def test_wait_for_all_reports_one_error_and_drops_the_rest():
    assert agree(wait_for_all) == [True, False, False]


def same_failure_twice():
    failing()
    return [raises(wait) for wait in [failing().asnumpy, mx.nd.waitall]]


def test_reporting_an_error_clears_an_equal_one_whose_arrays_are_gone():
    assert agree(same_failure_twice) == [True, False]


def repeat_a_failure_that_may_still_be_queued():
    for size in SIZES * 300:
        failing(size) + 1
        assert raises(failing().asnumpy) and not raises(mx.nd.waitall)
        kept = failing(size)
        assert raises(failing().asnumpy) and raises(mx.nd.waitall) and not raises(kept.asnumpy)
        assert raises(failing().asnumpy)
        failing(size)
        assert raises(mx.nd.waitall)


@pytest.mark.parametrize("settings", [{}, {"REMX_ENGINE_SEED": "1", "REMX_NUM_THREADS": "4"}])
def test_which_errors_are_cleared_does_not_depend_on_the_schedule(settings):
    run_fresh(repeat_a_failure_that_may_still_be_queued, **settings)


@pytest.mark.parametrize("size", SIZES)
def test_each_dependant_raises_at_its_first_read_and_then_holds_nan(size):
    bad, updated = failing(size), mx.nd.ones(size)
    earlier, whole = (bad + 1).copyto(mx.cpu(1)), bad.astype("int32")
    updated += bad
    with pytest.raises(mx.MXNetError, match="normal"):
        bad.wait_to_read()
    later = earlier * 2
    assert not raises(mx.nd.waitall)
    arrays = [later, earlier, whole, updated]
    assert [raises(array.asnumpy) for array in arrays] == [True] * 4
    assert all(np.isnan(array.asnumpy()).all() for array in (bad, earlier, later, bad + 2))
    assert not whole.asnumpy().any() and (updated.asnumpy() == 1).all()


def test_a_wait_for_all_settles_only_the_error_that_it_shows():
    shown, other = failing(), mx.nd.take(mx.nd.ones(2), mx.nd.array([7]), mode="raise")
    assert raises(mx.nd.waitall) and not raises(mx.nd.waitall)
    assert np.isnan(shown.asnumpy()).all()
    with pytest.raises(mx.MXNetError, match="take"):
        other.asnumpy()


def weights_after_batches(batches, hybrid):
    net = initialize(mx.gluon.nn.Dense(2, in_units=2, prefix="dense_"))
    net.collect_params().setattr("grad_req", "write")
    net.hybridize(hybrid, inline_limit=0)
    trainer = mx.gluon.Trainer(net.collect_params(), "adam", {"beta1": 0, "beta2": 0})
    failures = 0
    for batch in batches:
        with mx.autograd.record():
            loss = net(batch()).square()
        loss.backward()
        trainer.step(1)
        failures += raises(loss.asnumpy)
    return failures, net.weight.data().asnumpy().tolist()


@pytest.mark.parametrize("hybrid", [False, True])
def test_training_goes_on_after_a_bad_batch(hybrid):
    good, bad = lambda: mx.nd.ones((3, 2)), lambda: failing((3, 2))
    _, want = weights_after_batches([good, good], hybrid)
    assert weights_after_batches([good, bad, good], hybrid) == (1, want)


def use_naive_engine():
    assert raises(failing) and not raises(mx.nd.waitall)

    def sort(rows):
        values = np.random.default_rng(rows).random((rows, 200), "float32")
        for _ in range(20):
            assert np.array_equal(mx.nd.sort(mx.nd.array(values)).asnumpy(), np.sort(values))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(sort, [4, 300]))


def test_naive_engine():
    run_fresh(use_naive_engine, MXNET_ENGINE_TYPE="NaiveEngine")


def flags():
    bulk_size = mx.engine.set_bulk_size(0)
    mx.engine.set_bulk_size(bulk_size)
    return mx.autograd.is_recording(), mx.autograd.is_training(), mx.is_np_shape(), bulk_size


def flags_in_two_threads():
    with mx.autograd.record(), mx.np_shape(True), mx.engine.bulk(9), ThreadPoolExecutor(1) as pool:
        return flags(), pool.submit(flags).result()


def test_flags_belong_to_a_thread():
    assert agree(flags_in_two_threads) == [[True, True, True, 9], [False, False, False, 0]]


def test_each_thread_gets_its_own_error():
    def fail(index):
        for _ in range(100):
            result = outcome(mx.nd.sum, mx.nd.ones(1), **{f"key{index}": 1})
            assert isinstance(result, Raised) and f"key{index}" in result.message

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fail, range(4)))


def fork_while_threads_compute():
    stop, inherited = threading.Event(), mx.nd.ones((300, 300))
    inherited.wait_to_read()

    def check(size):
        assert mx.nd.dot(inherited[:size], inherited).max().asscalar() == 300

    def compute(size):
        while not stop.is_set():
            check(size)

    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(compute, size) for size in [1, 50, 300]]
        try:
            for _ in range(10):
                if (child := os.fork()) == 0:
                    signal.alarm(30)
                    os._exit(outcome(check, 300) is not None)
                assert os.waitpid(child, 0)[1] == 0
        finally:
            stop.set()
        for job in jobs:
            job.result()


def test_fork_leaves_both_processes_working():
    run_fresh(fork_while_threads_compute)


def exit_in_the_middle_of_work():
    def push(count):
        x = mx.nd.ones((300, 300))
        for _ in range(count):
            x = mx.nd.dot(x, x) / 300

    threading.Thread(target=push, args=[10**9], daemon=True).start()
    push(50)
    raise SystemExit(3)


def test_exit_with_work_pending_keeps_the_status():
    run_fresh(exit_in_the_middle_of_work, status=3)


def test_uncollected_error_is_shown_at_exit():
    assert "MXNetError" in run_fresh(failing).stderr


def peak_megabytes():
    """Unlike `ru_maxrss`, does not start from the parent's peak."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def run_ahead_and_change_shapes():
    net = small_block()
    net.hybridize()
    net(mx.nd.ones((1, 3, 128, 128))).wait_to_read()
    before = peak_megabytes()
    for size in range(400):
        net(mx.nd.ones((1, 3, 80 + size // 20, 80 + size % 20))).wait_to_read()
    assert peak_megabytes() - before < 50
    weights, total = mx.nd.ones((1024, 16)), mx.nd.zeros(1)
    for _ in range(200):
        total += mx.nd.dot(mx.nd.ones((1024, 1024)), weights).max()
    assert total.asscalar() == 200 * 1024
    assert peak_megabytes() - before < 400


def test_memory_is_bounded():
    run_fresh(run_ahead_and_change_shapes)


def print_digests():
    mx.random.seed(11)
    uniform, normal = mx.nd.random.uniform(shape=(700, 900)), mx.nd.random.normal(shape=(900, 700))
    results = [uniform, normal, mx.nd.dot(uniform, normal), normal.sum(), normal.sum(axis=0)]
    results += [mx.nd.Dropout(normal, mode="always"), mx.nd.softmax(normal), normal.norm()]
    net = initialize(mx.gluon.model_zoo.vision.resnet18_v1(thumbnail=True))
    for _ in range(2):
        results.append(net(array_for("image", (1, 3, 32, 32))))
        net.hybridize()
    for result in results:
        print(hashlib.sha256(result.asnumpy().tobytes()).hexdigest())


def test_results_do_not_depend_on_the_thread_count():
    digests = [run_fresh(print_digests, REMX_NUM_THREADS=count).stdout.split() for count in "127"]
    assert len(digests[0]) == 10 and digests[0] == digests[1] == digests[2]
