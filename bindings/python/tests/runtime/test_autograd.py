"""Recording and the backward pass."""

import mxnet as mx
import numpy as np
import pytest
from fresh_process import run_fresh
from mxnet import autograd
from networks import array_for, small_block
from operator_check import values
from oracle import agree, both_refuse


def marked(*shape, request="write", seed=0):
    x = mx.nd.array(values(*shape, seed=seed))
    x.attach_grad(request)
    return x


def requests_and_heads():
    written, added, ignored = (marked(3, request=r, seed=len(r)) for r in ("write", "add", "null"))
    with autograd.record():
        shared = written * added
        outputs = [shared.exp() * ignored, (shared + written)[1:].reshape(2, 1)]
    for retain in (True, False):
        autograd.backward(outputs, [mx.nd.array([1, 2, 3]), None], retain_graph=retain)
    return [written.grad, added.grad]


def third_order():
    x = marked(4)
    with autograd.record():
        y = x.sin()
        for _ in range(2):
            (y,) = autograd.grad(y, [x], create_graph=True)
    y.backward()
    return [y, x.grad]


def history():
    x, constant = marked(2, 2), mx.nd.ones((2, 3))
    with autograd.record():
        y = mx.nd.dot(x.relu(), constant)
    symbol = autograd.get_symbol(y)
    return [len(symbol.list_arguments()), len(symbol.get_internals())]


@pytest.mark.parametrize("case", [requests_and_heads, third_order, history])
def test_it_matches_the_original(case):
    agree(case)


def trained_weights(flags):
    net = small_block()
    net[3]._rate = 0
    parameters = net.collect_params()
    net(mx.nd.ones((1, 3, 8, 8)))
    parameters.setattr("grad_req", "write")
    if flags is not None:
        net.hybridize(**flags)
    trainer = mx.gluon.Trainer(parameters, "sgd", {"learning_rate": 0.1, "momentum": 0.9})
    for step in range(3):
        with autograd.record():
            logits = net(array_for("data", (4, 3, 8, 8), step))
            loss = mx.gluon.loss.SoftmaxCELoss()(logits, mx.nd.array([0, 1, 2, 1]))
        loss.backward()
        trainer.step(4)
    return {name: parameter.data() for name, parameter in parameters.items()}


@pytest.mark.parametrize("flags", [None, {}, {"static_alloc": True, "static_shape": True}], ids=str)
def test_training_reaches_the_original_s_weights(flags):
    agree(trained_weights, flags, tolerance=1e-4)


def unrecorded(x):
    (x * 2).backward()


def freed(x):
    with autograd.record():
        y = x * 2
    y.backward(mx.nd.zeros(3))
    y.backward()


def wrong_head(x):
    with autograd.record():
        y = x * x
    y.backward(mx.nd.ones(4))


def in_place(x):
    with autograd.record():
        x += 1


def overwritten_factor(x):
    factor = mx.nd.ones(3)
    with autograd.record():
        factor *= x


def misuse(case):
    case(marked(3))


@pytest.mark.parametrize("case", [unrecorded, freed, wrong_head, in_place, overwritten_factor])
def test_misuse_is_refused_and_changes_nothing(case):
    if case is not wrong_head:  # The original reads past the end of the shorter array.
        both_refuse(misuse, case)
    x = marked(3)
    with pytest.raises(mx.MXNetError):
        case(x)
    np.testing.assert_array_equal(x.asnumpy(), values(3))
    assert not x.grad.asnumpy().any()


def unread_head():
    x = marked(2, 3)
    with autograd.record():
        y = mx.nd.shape_array(x)
    y.backward(mx.nd.ones(5, dtype="int64"))
    return x.grad


def test_a_head_that_nothing_reads_may_have_any_shape():
    agree(unread_head)


def result_contexts():
    kinds = [mx.cpu(1), mx.cpu_pinned(0), mx.Context("cpu_shared", 0)]
    return [str((mx.nd.ones(2, kind) + mx.nd.ones(2)).context) for kind in kinds]


def test_results_live_in_ordinary_memory():
    agree(result_contexts)


def long_chain(length, goes_back):
    x = mx.nd.zeros(1)
    x.attach_grad()
    with autograd.record():
        y = x
        for _ in range(length):
            y = mx.nd.negative(y)
    if goes_back:
        y.backward()
        assert x.grad.asscalar() == 1
    del y


def test_a_chain_of_a_million_operators_goes_backward():
    run_fresh(long_chain, 1_000_000, True)


def test_a_long_chain_is_freed_without_recursion():
    run_fresh(long_chain, 200_000, False)


def resident_megabytes():
    mx.nd.waitall()
    with open("/proc/self/statm") as numbers:
        return int(numbers.read().split()[1]) / 256


def level_memory():
    x, sizes = marked(512, 512), []
    for _ in range(300):
        with autograd.record():
            loss = (x * 2).tanh().square().sum()
        loss.backward()
        sizes.append(resident_megabytes())
    assert sizes[-1] - sizes[30] < 20, sizes


def test_a_training_loop_holds_its_memory_level():
    run_fresh(level_memory)
