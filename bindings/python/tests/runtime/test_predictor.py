"""What a predictor's parameter file may leave out, and what it may not."""

import ctypes
import tempfile

import mxnet as mx
import numpy as np
import pytest
from mxnet import sym
from mxnet.base import _LIB, c_str_array, check_call
from operator_check import values
from oracle import agree

DATA = {"data": (2, 3)}


def shape_arguments(shapes):
    bounds = np.cumsum([0, *map(len, shapes.values())])
    extents = [extent for shape in shapes.values() for extent in shape]
    lists = ((ctypes.c_uint * len(numbers))(*numbers) for numbers in (bounds, extents))
    return len(shapes), c_str_array(list(shapes)), *lists


def checkpoint(net, shapes):
    """A value for every input that is not among `shapes`."""
    arguments, _, states = net.infer_shape(**shapes)
    names = [f"arg:{x}" for x in net.list_arguments()]
    names += [f"aux:{x}" for x in net.list_auxiliary_states()]
    return {
        name: mx.nd.array(values(*shape, low=0.5, seed=seed))
        for seed, (name, shape) in enumerate(zip(names, arguments + states, strict=True))
        if name[4:] not in shapes
    }


def create(net, without=(), shapes=DATA, also_named=None):
    saved = {key: x for key, x in checkpoint(net, shapes).items() if key[4:] not in without}
    with tempfile.NamedTemporaryFile() as file:
        mx.nd.save(file.name, saved)
        params = file.read()
    handle, inputs = ctypes.c_void_p(), shape_arguments(shapes | (also_named or {}))
    json = net.tojson().encode()
    check_call(_LIB.MXPredCreate(json, params, len(params), 1, 0, *inputs, ctypes.byref(handle)))
    return handle


def set_input(handle, name, *shape):
    value = values(*shape, seed=len(name))
    check_call(_LIB.MXPredSetInput(handle, name.encode(), value.ctypes, value.size))


def predict(handle, shape=DATA["data"], index=0):
    set_input(handle, "data", *shape)
    check_call(_LIB.MXPredForward(handle))
    extents, rank = ctypes.POINTER(ctypes.c_uint)(), ctypes.c_uint()
    check_call(_LIB.MXPredGetOutputShape(handle, index, ctypes.byref(extents), ctypes.byref(rank)))
    output = np.empty(extents[: rank.value], "float32")
    check_call(_LIB.MXPredGetOutput(handle, index, output.ctypes, output.size))
    return output


def dense(**inputs):
    return sym.FullyConnected(sym.var("data"), num_hidden=4, name="fc", **inputs)


def normalized(fix_gamma):
    return sym.BatchNorm(dense(), fix_gamma=fix_gamma, name="bn")


def with_own_loss():
    scores = dense()
    return sym.Group([scores, sym.make_loss(sym.square(scores - sym.var("y")))])


@pytest.mark.parametrize(
    "net, missing",
    [
        (dense(), ["fc_weight", "fc_bias"]),
        (dense(), ["fc_bias"]),
        (dense(weight=sym.var("W")), ["W"]),
        (normalized(False), ["bn_gamma"]),
        (normalized(True), ["bn_moving_mean", "bn_moving_var"]),
        (dense() * sym.var("scale", lr_mult=0.1), ["scale"]),
        (sym.dot(dense(), sym.var("out_weight", shape=(2, 4)).transpose()), ["out_weight"]),
        (dense(weight=sym.var("label_weight")), ["label_weight"]),
    ],
)
def test_missing_weights_are_refused_by_name(net, missing):
    with pytest.raises(mx.MXNetError, match=f"lacks these weights: {', '.join(missing)} \\("):
        create(net, without=missing)


SPARE_INPUTS = {
    "softmax_label": lambda: sym.SoftmaxOutput(dense(), name="softmax"),
    "target": lambda: sym.LinearRegressionOutput(dense(), sym.var("target")),
    "words": lambda: sym.SoftmaxOutput(dense(), sym.var("words", shape=(1, 2)).reshape(-1)),
    "y": with_own_loss,
    "bn_gamma": lambda: normalized(True),
}


def predict_without(name):
    return predict(create(SPARE_INPUTS[name](), without=[name]))


@pytest.mark.parametrize("name", SPARE_INPUTS)
def test_what_the_answer_does_not_depend_on_may_be_absent(name):
    agree(predict_without, name)


def test_absent_recurrent_states_are_zeros():
    steps = sym.var("data").reshape((2, 1, 3))
    zeros = sym.zeros((1, 1, 4))
    settings = {"mode": "lstm", "state_size": 4, "num_layers": 1, "name": "lstm"}
    explicit = sym.RNN(data=steps, state=zeros, state_cell=zeros, **settings)
    absent = create(sym.RNN(data=steps, **settings), without=["lstm_state", "lstm_state_cell"])
    np.testing.assert_array_equal(predict(absent), predict(create(explicit)))


def set_an_input_that_was_not_named():
    handle = create(with_own_loss(), without=["y"])
    set_input(handle, "y", 2, 4)
    return predict(handle, index=1)


def test_an_output_is_refused_until_all_that_it_needs_is_set():
    with pytest.raises(mx.MXNetError, match="output 1 needs .* not been set: y "):
        predict(create(with_own_loss(), without=["y"]), index=1)
    agree(set_an_input_that_was_not_named)


def name_a_weight_that_the_file_has():
    return predict(create(dense(), also_named={"fc_bias": (4,)}))


def test_a_named_weight_starts_with_its_saved_value():
    agree(name_a_weight_that_the_file_has)


def set_a_weight_and_reshape():
    first = create(dense(), without=["fc_bias"], also_named={"fc_bias": (4,)})
    set_input(first, "fc_bias", 4)
    second = ctypes.c_void_p()
    check_call(_LIB.MXPredReshape(*shape_arguments({"data": (5, 3)}), first, ctypes.byref(second)))
    return predict(second, (5, 3))


def test_a_weight_that_the_caller_has_set_outlasts_a_reshape():
    agree(set_a_weight_and_reshape)
