"""Work on weights alone runs once for each version of them."""

import ctypes

import mxnet as mx
import numpy as np
import pytest
from networks import values_for
from tracing import operators_run_by

from compiler.both_ways import BothWays
from compiler.test_plans import WRITES

SHAPES = dict(data=(4, 6), query_weight=(8, 6), key_weight=(8, 6), scale_weight=(1, 6))


def projection(F, data, query_weight, key_weight, scale_weight):
    """Its weights are interleaved as GluonNLP's BERT does it, and then scaled."""
    parts = [F.reshape(weight, (2, -1, 6)) for weight in (query_weight, key_weight)]
    weight = F.reshape(F.concat(*parts, dim=1), (-1, 6))
    weight = F.broadcast_mul(weight, F.sort(scale_weight))
    return F.FullyConnected(data, weight, no_bias=True, num_hidden=16)


def test_only_the_first_call_works_on_weights():
    both = BothWays(projection, **SHAPES)
    assert {"Concat", "sort"} <= set(both.instructions())
    assert both.instructions() == ["FullyConnected"]
    both.arrays["data"] = mx.nd.ones((7, 6))
    assert both.instructions() == ["FullyConnected"]
    both.check()


def write_through_pointer(arrays, name):
    address, array = ctypes.c_void_p(), arrays[name]
    array.wait_to_read()
    mx.base.check_call(mx.base._LIB.MXNDArrayGetData(array.handle, ctypes.byref(address)))
    values = (ctypes.c_float * array.size).from_address(address.value)
    np.ctypeslib.as_array(values)[:] *= 2


def write_by_optimizer(arrays, name):
    mx.nd.sgd_update(arrays[name], arrays[name].copy(), lr=0.5, out=arrays[name])


def write_by_pull(arrays, name):
    store = mx.kv.create()
    store.init(0, arrays[name] * 2)
    store.pull(0, out=arrays[name])


def write_as_gradient(arrays, name):
    x = arrays[name] * 2
    mx.autograd.mark_variables(x, arrays[name])
    with mx.autograd.record():
        y = x * x
    y.backward()


ROUTES = WRITES | {
    "view": lambda arrays, name: arrays[name][:1].__imul__(2),
    "pointer": write_through_pointer,
    "optimizer": write_by_optimizer,
    "kvstore": write_by_pull,
    "gradient": write_as_gradient,
}


@pytest.mark.parametrize("route", ROUTES)
def test_the_next_call_sees_a_changed_weight(route):
    both = BothWays(projection, **SHAPES)
    for name in [*SHAPES, *SHAPES]:
        before = both.compiled().asnumpy()
        ROUTES[route](both.arrays, name)
        both.check()
        assert not np.allclose(both.compiled().asnumpy(), before)


def test_two_computations_on_one_weight_keep_apart():
    def scaled_by(function):
        def network(F, data, weight):
            return F.FullyConnected(data, function(F, weight), no_bias=True, num_hidden=6)

        return BothWays(network, data=(4, 6), weight=(6, 6))

    functions = [
        lambda F, w: w * 2,
        lambda F, w: w * 3,
        lambda F, w: F.clip(w, -0.1, 0.1),
        lambda F, w: F.clip(w, -0.1, 0.2),
        lambda F, w: F.sort(w, axis=0),
        lambda F, w: F.sort(w, axis=1),
        lambda F, w: F.reverse(w, 0) * 2,
        lambda F, w: F.transpose(w) * 2,
    ]
    graphs = [scaled_by(function) for function in functions]
    for both in graphs * 2:
        both.arrays = graphs[0].arrays
        both.check()


def test_slices_of_one_array_are_different_weights():
    both = BothWays(projection, **SHAPES)
    pool = mx.nd.array(values_for("weight", (3, 8, 6)))
    for index in [0, 1, 2, 0]:
        both.arrays["query_weight"] = both.arrays["key_weight"] = pool[index]
        both.check()


def test_data_and_random_numbers_are_never_hoisted():
    weight = mx.sym.var("weight")
    noisy = mx.sym.Dropout(mx.sym.exp(weight), mode="always") + mx.sym.sin(mx.sym.var("data"))
    graph, arrays = mx.nd.CachedOp(noisy), [mx.nd.ones(64), mx.nd.ones(64)]
    assert (graph(*arrays) != graph(*arrays)).sum() > 0
    instructions = "+".join(operators_run_by(lambda: graph(*arrays)))
    assert "sin" in instructions and "exp" not in instructions


def test_an_output_of_weights_alone_is_the_callers_to_change():
    graph, weight = mx.nd.CachedOp(mx.sym.var("weight") * 2), mx.nd.ones(3)
    graph(weight)[:] = 7
    assert graph(weight).asnumpy().tolist() == [2, 2, 2]
