"""What a training pass keeps. Memory is counted by the profiler, in bytes of arrays."""

import mxnet as mx
import pytest
from networks import array_for
from oracle import assert_same
from tracing import profiled

SHAPE = (512, 16)
MAP_BYTES = 4 * SHAPE[0] * SHAPE[1]


def maps_kept_by(work):
    with profiled(profile_memory=True) as events:
        mx.nd.ones(1).wait_to_read()
        kept = work()
        mx.nd.waitall()
    counts = [next(iter(one["args"].values())) for one in events if one["ph"] == "C"]
    assert kept is not None
    return (counts[-1] - counts[0]) // MAP_BYTES


def layers(**attributes):
    x = mx.sym.var("data")
    for index in range(4):
        x = mx.sym.FullyConnected(x, num_hidden=16, no_bias=True, name=f"dense{index}")
        with mx.AttrScope(**attributes):
            x = mx.sym.tanh(mx.sym.sigmoid(mx.sym.BatchNorm(x, name=f"norm{index}")))
            x = mx.sym.Dropout(x) if index == 1 else x
    return mx.sym.MakeLoss(mx.sym.sum(x * x))


def bind(symbol, **options):
    executor = symbol.simple_bind(mx.cpu(), data=SHAPE, **options)
    for name, array in executor.arg_dict.items():
        array[:] = array_for(name, array.shape)
    return executor


def train(symbol):
    """The maps that the forward pass keeps, and then the gradients and the statistics."""
    executor = bind(symbol)
    mx.random.seed(1)
    kept = maps_kept_by(lambda: executor.forward(True))
    executor.backward()
    return kept, [array.asnumpy() for array in executor.grad_arrays + executor.aux_arrays]


@pytest.mark.parametrize("way", ["variable", "attribute"])
def test_mirroring_keeps_less_and_gives_the_same(way, monkeypatch):
    usual, want = train(layers())
    if way == "variable":
        monkeypatch.setenv("MXNET_BACKWARD_DO_MIRROR", "1")
    mirrored, got = train(layers(force_mirroring="True") if way == "attribute" else layers())
    # The four products, and Dropout's mask and result.
    assert (mirrored, usual >= 13) == (6, True)
    assert_same(got, want, 1e-5)


def test_executors_of_one_family_keep_one_pass_between_them():
    parent = bind(layers())
    family = [parent] + [bind(layers(), shared_exec=parent) for _ in range(3)]

    def step(executors):
        for executor in executors:
            executor.forward(True)
            executor.backward()
        return executors

    alone = [bind(layers())]
    assert maps_kept_by(lambda: step(family)) == maps_kept_by(lambda: step(alone)) > 0
    family[-1].backward()
    with pytest.raises(mx.MXNetError, match="call forward again"):
        parent.backward()


def test_a_pass_that_has_not_gone_backward_is_never_given_up():
    x = mx.sym.var("data")
    symbol = mx.sym.MakeLoss(mx.sym.exp(mx.sym.tanh(x)))
    parent, alone = bind(symbol), bind(symbol)
    child = bind(symbol, shared_exec=parent)
    for executor in (parent, child, alone):
        executor.forward(True)
    for executor in (child, parent, alone):
        executor.backward()
    assert_same(parent.grad_arrays[0].asnumpy(), alone.grad_arrays[0].asnumpy(), 0)
