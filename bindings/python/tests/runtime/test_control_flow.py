"""`foreach`, `while_loop` and `cond` in symbols."""

import json

import mxnet as mx
import numpy as np
import pytest
from operator_check import values
from oracle import agree, assert_same, original, outcome


def recurrence():
    weight = mx.sym.var("weight")

    def step(row, states):
        state = mx.sym.tanh(mx.sym.dot(row, weight * 0.5) + states[0])
        return state * 2, [state]

    rows, states = mx.sym.contrib.foreach(step, mx.sym.var("data"), [mx.sym.var("state")])
    return mx.sym.Group([rows, *states]), {"data": (4, 2, 3), "state": (2, 3), "weight": (3, 3)}


def nested_over_vectors():
    def inner(element, total):
        return element * total, total + element

    def outer(row, total):
        return mx.sym.contrib.foreach(inner, row, total, name="inner")

    outputs = mx.sym.contrib.foreach(outer, mx.sym.var("data"), mx.sym.var("state"), name="outer")
    return mx.sym.Group(outputs), {"data": (3, 4), "state": (1,)}


def doubling(limit=5):
    def step(count, x):
        return x * mx.sym.var("scale"), [count + 1, mx.sym.sin(x) * 2]

    start = [mx.sym.zeros((1,)), mx.sym.var("state")]
    rows, ends = mx.sym.contrib.while_loop(lambda count, _: count < limit, step, start, 7)
    return mx.sym.Group([rows.slice_axis(0, 0, limit), ends[1]]), {"state": (3,), "scale": (3,)}


def branch(sign):
    a, b = mx.sym.var("a"), mx.sym.var("b")
    chosen = mx.sym.contrib.cond(a.square().sum() * sign > 0, lambda: a * b, lambda: a.exp() - b)
    return chosen + 1, {"a": (2, 3), "b": (2, 3)}


GRAPHS = [(recurrence,), (nested_over_vectors,), (doubling,), (branch, 1), (branch, -1)]


def train_step(symbol, shapes):
    arrays = {name: mx.nd.array(values(*s, seed=len(name))) for name, s in shapes.items()}
    gradients = {name: mx.nd.zeros(shape) for name, shape in shapes.items()}
    executor = symbol.bind(mx.cpu(), arrays, gradients)
    outputs = executor.forward(is_train=True)
    executor.backward([mx.nd.array(values(*output.shape, seed=9)) for output in outputs])
    return [outputs, gradients]


def built(make, *args):
    return train_step(*make(*args))


def saved(make, *args):
    return make(*args)[0].tojson()


def loaded(text, shapes):
    return train_step(mx.sym.load_json(text), shapes)


@pytest.mark.parametrize("case", GRAPHS)
def test_values_and_gradients_match_and_each_library_loads_the_other_s_json(case):
    want, shapes = agree(built, *case), case[0](*case[1:])[1]
    assert_same(outcome(loaded, original(saved, *case), shapes), want)
    assert_same(original(loaded, saved(*case), shapes), want)


def test_shapes_are_inferred_through_the_body():
    def step(row, states):
        return mx.sym.FullyConnected(row, num_hidden=5, name="fc") + states, states * 2

    rows, _ = mx.sym.contrib.foreach(step, mx.sym.var("data"), mx.sym.var("state"))
    arguments, outputs, _ = rows.infer_shape(data=(4, 2, 3))
    assert dict(zip(rows.list_arguments(), arguments, strict=True)) == {
        "data": (4, 2, 3),
        "state": (2, 5),
        "fc_weight": (5, 3),
        "fc_bias": (5,),
    }
    assert outputs == [(4, 2, 5)]


def test_rows_after_the_last_step_are_zeros_and_a_variable_may_grow():
    def step(x):
        return x.sum(), [mx.sym.concat(x, x, dim=0)]

    rows, ends = mx.sym.contrib.while_loop(lambda x: x.sum() < 4, step, [mx.sym.var("x")], 4)
    executor = mx.sym.Group([rows, *ends]).bind(mx.cpu(), {"x": mx.nd.ones(1)})
    assert [x.asnumpy().tolist() for x in executor.forward()] == [[[1], [2], [0], [0]], [1] * 4]
    rows, end = executor.forward(x=mx.nd.array([9]))
    assert not rows.asnumpy().any() and end.asnumpy().tolist() == [9]


def test_a_condition_of_several_numbers_is_refused():
    a = mx.sym.var("a")
    executor = mx.sym.contrib.cond(a > 0, lambda: a, lambda: -a).bind(mx.cpu(), [mx.nd.ones(2)])
    with pytest.raises(mx.MXNetError, match="_cond.*must be one number"):
        executor.forward()


@pytest.mark.parametrize(
    "key, text",
    [
        ("in_data_locs", "[7]"),
        ("in_data_locs", "[]"),
        ("in_state_locs", "[-1]"),
        ("remain_locs", "[0]"),
        ("num_out_data", "-1"),
        ("num_outputs", "3"),
        ("num_args", "2000000000"),
    ],
)
def test_damaged_wiring_is_refused_on_load(key, text):
    graph = json.loads(saved(recurrence))
    graph["nodes"][-1]["attrs"][key] = text
    with pytest.raises(mx.MXNetError, match="_foreach"):
        mx.sym.load_json(json.dumps(graph))


def test_an_imperative_call_has_no_subgraph_and_says_so():
    locations = {"in_state_locs": [], "in_data_locs": [0], "remain_locs": []}
    with pytest.raises(mx.MXNetError, match="_foreach"):
        mx.nd._internal._foreach(mx.nd.ones(2), num_outputs=1, num_out_data=1, **locations)


def test_a_hybridized_loop_trains_like_the_imperative_one():
    class Cumulative(mx.gluon.HybridBlock):
        def hybrid_forward(self, F, data, state):
            return F.contrib.foreach(lambda row, s: (row * s, s + row), data, state)[0]

    gradients = []
    for hybrid in (False, True):
        block, data = Cumulative(), mx.nd.array(values(5, 3))
        block.hybridize(hybrid)
        data.attach_grad()
        with mx.autograd.record():
            loss = block(data, mx.nd.ones(3)).square().sum()
        loss.backward()
        gradients.append(data.grad.asnumpy())
    np.testing.assert_allclose(*gradients, rtol=1e-5, atol=1e-5)
