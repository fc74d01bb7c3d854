"""What a forked child, such as a data worker, gets: random numbers of its own, and one thread."""

import multiprocessing
import os

import mxnet as mx
import pytest
from fresh_process import run_fresh


def in_child(work):
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    child = context.Process(target=lambda: results.put(work()))
    child.start()
    child.join()
    assert child.exitcode == 0
    return results.get()


def draw():
    return tuple(mx.nd.random.uniform(shape=4).asnumpy())


def draws_of_a_family(seed, has_drawn):
    mx.random.seed(seed)
    if has_drawn:
        draw()
    return [in_child(draw), in_child(draw), in_child(lambda: in_child(draw)), draw()]


def compare_families():
    for has_drawn in (False, True):
        first, again, other = (draws_of_a_family(seed, has_drawn) for seed in (1, 1, 2))
        assert first == again and len(set(first + other)) == 8
    mx.random.seed(1)
    alone = draw()
    assert draws_of_a_family(1, False)[-1] == alone
    assert in_child(lambda: mx.random.seed(1) or draw()) == alone


def test_each_child_has_a_stream_that_the_parent_s_seed_fixes():
    run_fresh(compare_families)


def threads_after_work():
    assert mx.nd.dot(mx.nd.ones((500, 500)), mx.nd.ones((500, 500))).min().asscalar() == 500
    with pytest.raises(mx.MXNetError):
        (mx.nd.random.normal(0, -1, 10**6) + 1).asnumpy()
    return len(os.listdir("/proc/self/task"))


def count_threads_in_a_child(want):
    threads_after_work()
    assert in_child(threads_after_work) == want


def test_a_child_computes_on_its_own_thread():
    run_fresh(count_threads_in_a_child, 1, REMX_NUM_THREADS="0")


def test_a_chosen_thread_count_holds_in_a_child():
    run_fresh(count_threads_in_a_child, 3, REMX_NUM_THREADS="3")
