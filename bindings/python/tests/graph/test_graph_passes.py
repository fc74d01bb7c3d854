"""Partitioning, back ends, mixed precision, and the older C calls for graphs and functions."""

import ctypes
import json
import random

import mxnet as mx
import numpy as np
import pytest
from fresh_process import run_fresh
from mxnet.base import _LIB, c_str_array, check_call
from mxnet.contrib import amp
from networks import array_for
from oracle import agree, assert_same, original, outcome

SHAPE = (2, 3, 6, 6)


def residual_network():
    data = mx.sym.var("data")
    main = mx.sym.Convolution(data, kernel=(3, 3), num_filter=4, name="a")
    side = mx.sym.Convolution(data, kernel=(3, 3), num_filter=4, no_bias=True, name="b")
    x = mx.sym.Activation(side + mx.sym.BatchNorm(main, fix_gamma=False, name="bn"), "relu")
    return mx.sym.softmax(mx.sym.FullyConnected(x, num_hidden=3, name="fc"), name="out")


def results(symbol, training=False):
    executor = symbol.simple_bind(mx.cpu(), data=SHAPE, grad_req="write" if training else "null")
    for name, array in (executor.arg_dict | executor.aux_dict).items():
        array[:] = array_for(name, array.shape).astype(array.dtype)
    outputs = executor.forward(is_train=training)
    if training:
        executor.backward([array_for("head", output.shape) for output in outputs])
    return [outputs, executor.aux_dict, executor.grad_dict if training else {}]


def results_of_json(text):
    return results(mx.sym.load_json(text))


def operators_of(symbol):
    return [node["op"] for node in json.loads(symbol.tojson())["nodes"] if node["op"] != "null"]


def partitioned(symbol, names):
    out = ctypes.c_void_p()
    arguments = (b"default", len(names), c_str_array(names), ctypes.byref(out))
    check_call(_LIB.MXBuildSubgraphByOpNames(symbol.handle, *arguments))
    return mx.sym.Symbol(out)


def test_a_partitioned_graph_trains_the_same_and_loads_again():
    whole = residual_network()
    parts = partitioned(whole, ["Convolution", "BatchNorm"])
    assert operators_of(parts)[:3] == ["_CachedOp", "_CachedOp", "elemwise_add"]
    assert parts.list_auxiliary_states() == whole.list_auxiliary_states()
    assert_same(outcome(results, parts, True), outcome(results, whole, True))
    assert_same(outcome(results_of_json, parts.tojson()), outcome(results, whole))


@pytest.mark.parametrize("seed", range(20))
def test_partitioning_a_random_graph_makes_no_cycle_and_changes_no_value(seed):
    rng, nodes = random.Random(seed), [mx.sym.var("data")]
    for _ in range(14):
        a, b = rng.choice(nodes), rng.choice(nodes)
        nodes.append(rng.choice([a.sin(), a.cos(), a + b, a * b]))
    whole, chosen = mx.sym.Group(nodes[-3:]), ["sin", "elemwise_add"]
    parts = mx.sym.load_json(partitioned(whole, chosen).tojson())
    assert not set(chosen) & set(operators_of(parts))
    assert_same(outcome(results, parts, True), outcome(results, whole, True))


@pytest.mark.parametrize("name", ["_CachedOp", "_CachedOpThreadSafe"])
def test_a_subgraph_may_be_given_as_json(name):
    text = (mx.sym.var("a") - mx.sym.var("b")).tojson()
    result = getattr(mx.nd._internal, name)(mx.nd.ones(1), mx.nd.array([3]), subgraph=text)
    assert result.asscalar() == -2


def repeated_nodes():
    x = mx.sym.var("data")
    return mx.sym.Group([(x + 1).sin() * (x + 1).sin(), sum(mx.sym.MakeLoss(x * x) for _ in "ab")])


def results_with_repeats():
    return results(repeated_nodes(), True)


def check_that_repeats_are_merged():
    optimized = repeated_nodes().simple_bind(mx.cpu(), data=SHAPE).get_optimized_symbol()
    assert operators_of(optimized).count("sin") == 1


def test_repeated_nodes_run_once_and_count_twice():
    agree(results_with_repeats)
    check_that_repeats_are_merged()
    run_fresh(check_that_repeats_are_merged, REMX_CHECK="1")


def fused_by_the_original():
    return residual_network().get_backend_symbol("MKLDNN").tojson()


def test_a_graph_that_the_original_has_fused_runs():
    text = original(fused_by_the_original)
    assert "_sg_mkldnn_conv" in text and "_sg_mkldnn_fully_connected" in text
    assert_same(outcome(results_of_json, text), outcome(results, residual_network()))


def attention(fused):
    x = mx.sym.var("data").reshape((6, 3, 12))
    scores = mx.sym.contrib.interleaved_matmul_selfatt_qk(x, heads=2).softmax()
    symbol = mx.sym.contrib.interleaved_matmul_selfatt_valatt(x, scores, heads=2)
    return (symbol.get_backend_symbol("MKLDNN") if fused else symbol).tojson()


def test_attention_that_the_original_has_fused_runs():
    text = original(attention, True)
    assert "_sg_mkldnn_selfatt_qk" in text and "_sg_mkldnn_selfatt_valatt" in text
    assert_same(outcome(results_of_json, text), original(results_of_json, attention(False)))


def test_back_end_names():
    symbol = residual_network()
    assert symbol.get_backend_symbol("MKLDNN").tojson() == symbol.tojson()
    assert symbol.optimize_for("MKLDNN").tojson() == symbol.tojson()
    fused = symbol.get_backend_symbol("MKLDNN_QUANTIZE")
    assert "_sg_mkldnn_conv" in fused.tojson()
    assert_same(outcome(results, fused), outcome(results, symbol))
    assert symbol.optimize_for("missing").tojson() == symbol.tojson()
    with pytest.raises(mx.MXNetError, match="no subgraph backend 'missing'"):
        symbol.get_backend_symbol("missing")


def dense_layers():
    x = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=5, name="a")
    y = mx.sym.FullyConnected(mx.sym.relu(x), num_hidden=5, name="b")
    return mx.sym.Group([y + mx.sym.exp(x * 0.1), mx.sym.Activation(y, "softrelu"), y])


def converted(**options):
    symbol = amp.convert_symbol(dense_layers(), data_names=["data"], **options)
    stored = {name: symbol.attr_dict()[name]["__dtype__"] for name in symbol.list_inputs()[1:]}
    inner = symbol.get_internals()
    dtypes = dict(zip(inner.list_outputs(), inner.infer_type(data="float32")[1], strict=True))
    return [stored, dtypes["a_output"], dtypes["b_output"], symbol.infer_type(data="float32")[1]]


@pytest.mark.parametrize(
    "options", [{}, {"cast_optional_params": True}, {"excluded_sym_names": ["b"]}], ids=str
)
def test_mixed_precision_picks_the_original_s_dtypes_and_stays_close(options):
    agree(converted, **options)
    symbol = amp.convert_symbol(dense_layers(), data_names=["data"], **options)
    assert_same(outcome(results, symbol), outcome(results, dense_layers()), 1e-2)


def test_graph_objects_save_and_load_json():
    first, second, text, found = (
        *[ctypes.c_void_p() for _ in "ab"],
        ctypes.c_char_p(),
        ctypes.c_int(),
    )
    source = dense_layers()
    check_call(_LIB.NNGraphCreate(source.handle, ctypes.byref(first)))
    check_call(_LIB.NNGraphApplyPasses(first, 1, c_str_array(["SaveJSON"]), ctypes.byref(second)))
    check_call(_LIB.NNGraphGetJSONAttr(second, b"json", ctypes.byref(text), ctypes.byref(found)))
    check_call(_LIB.NNGraphSetJSONAttr(first, b"json", text))
    third, symbol = ctypes.c_void_p(), ctypes.c_void_p()
    check_call(_LIB.NNGraphApplyPasses(first, 1, c_str_array(["LoadJSON"]), ctypes.byref(third)))
    check_call(_LIB.NNGraphGetSymbol(third, ctypes.byref(symbol)))
    unknown = _LIB.NNGraphApplyPasses(first, 1, c_str_array(["Missing"]), ctypes.byref(third))
    for graph in (first, second, third):
        check_call(_LIB.NNGraphFree(graph))
    assert (found.value, unknown) == (1, -1)
    assert mx.sym.Symbol(symbol).tojson() == source.tojson()


def legacy_call(name, inputs, scalars, shape):
    function, counts = ctypes.c_void_p(), [ctypes.c_int() for _ in range(4)]
    check_call(_LIB.MXGetFunction(name.encode(), ctypes.byref(function)))
    check_call(_LIB.MXFuncDescribe(function, *map(ctypes.byref, counts)))
    arrays, out = [mx.nd.array(x) for x in inputs], mx.nd.zeros(shape)
    handles = [mx.base.c_handle_array(group) for group in (arrays, [out])]
    check_call(_LIB.MXFuncInvoke(function, handles[0], (ctypes.c_float * 1)(*scalars), handles[1]))
    return [out, [count.value for count in counts]]


def test_legacy_functions():
    agree(legacy_call, "_set_value", [], [2.5], (3,))
    agree(legacy_call, "_onehot_encode", [[2, 0], np.zeros((2, 3))], [], (2, 3))


def stored_dtype_of_a_weight(first, second):
    x, weight = mx.sym.var("data"), mx.sym.var("weight")
    both = [
        mx.sym.amp_cast(mx.sym.amp_cast(weight, dtype) * 2, "float32") for dtype in (first, second)
    ]
    arrays = {"weight": mx.nd.ones(4)}
    return amp.convert_model(x + both[0] + both[1], arrays, {}, cast_optional_params=True)[1]


@pytest.mark.parametrize("second", ["float16", "float32"])
def test_a_weight_is_stored_in_half_if_only_such_casts_read_it(second):
    assert stored_dtype_of_a_weight("float16", second)["weight"].dtype == np.dtype(second)
