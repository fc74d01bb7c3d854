"""Symbols: composition, attributes, inference and JSON."""

import copy
import json
import pickle
import threading

import mxnet as mx
import numpy as np
import pytest
from fresh_process import run_fresh
from mxnet import sym
from oracle import agree, both_refuse


def mlp():
    hidden = sym.relu(sym.FullyConnected(sym.var("data"), num_hidden=5, name="fc1"))
    return sym.FullyConnected(hidden, num_hidden=3, no_bias=True, name="fc2")


def convnet():
    x = sym.Convolution(sym.var("data"), kernel=(3, 3), num_filter=4, name="conv")
    x = sym.LeakyReLU(sym.BatchNorm(x, name="bn"), act_type="prelu")
    # Not max pooling, to which the original's MKLDNN build adds a hidden output.
    x = sym.Pooling(sym.Dropout(x), kernel=(2, 2), stride=(2, 2), pool_type="avg")
    return sym.SoftmaxOutput(sym.FullyConnected(x, num_hidden=3), name="softmax")


def annotated():
    with mx.AttrScope(ctx_group="stage", __mood__='"odd"\n\t\\'):
        data = sym.var("data", shape=(2, 0), dtype="float16", lr_mult=2, init=mx.init.One())
        net = sym.FullyConnected(data, num_hidden=2, attr={"wd_mult": "0.5"})
    net._set_attr(force_mirroring="True")
    return net


def shared_statistics():
    shared = {name: sym.var(name) for name in ["moving_mean", "moving_var"]}
    return sym.BatchNorm(sym.BatchNorm(sym.var("data"), **shared), **shared)


GRAPHS = {
    "variable": lambda: sym.var("x"),
    "mlp": mlp,
    "convnet": convnet,
    "annotated": annotated,
    "shared statistics": shared_statistics,
    "arithmetic": lambda: (2 - sym.var("a")) ** 2 / sym.var("b") + sym.zeros((2, 3)),
    "variadic": lambda: sym.concat(*sym.split(sym.var("x"), 12), sym.add_n(mlp(), sym.var("y"))),
    "several outputs": lambda: sym.split(sym.var("x"), 3),
    "one of several outputs": lambda: sym.split(sym.var("x"), 3)[1],
    "visible statistics": lambda: sym.BatchNorm(sym.var("x"), output_mean_var=True),
    "group": lambda: sym.Group([mlp(), sym.var("x"), sym.topk(sym.var("y"), ret_typ="both")]),
    "internals": lambda: convnet().get_internals(),
    "internal by name": lambda: convnet().get_internals()["bn_output"],
    "children": lambda: convnet().get_internals()["conv_output"].get_children(),
    "no inputs given": lambda: sym.Convolution(kernel=(1, 1), num_filter=1),
    "composed by name": lambda: mlp()(data=sym.exp(sym.var("x")), name="whole"),
    "composed group": lambda: sym.Group([mlp(), sym.exp(sym.var("x"))])(x=sym.var("y") + 1),
    "copied": lambda: copy.deepcopy(convnet()),
    "pickled": lambda: pickle.loads(pickle.dumps(annotated())),
    "reloaded": lambda: sym.load_json(convnet().tojson()),
}


def build(name):
    with mx.name.NameManager():
        return GRAPHS[name]()


def summary(net):
    return {
        "name": net.name,
        "arguments": net.list_arguments(),
        "auxiliary": net.list_auxiliary_states(),
        "inputs": net.list_inputs(),
        "outputs": net.list_outputs(),
        "attributes": net.attr_dict(),
        "own attributes": net.list_attr() if net.name else None,
        "single attributes": [net.attr(key) for key in ["ctx_group", "__wd_mult__", "num_hidden"]],
        "json": json.loads(net.tojson()),
    }


def describe(name):
    return summary(build(name))


def json_text(name, numpy_mode):
    with mx.np_shape(numpy_mode):
        return build(name).tojson()


@pytest.mark.parametrize("name", GRAPHS)
def test_structure_and_attributes(name):
    agree(describe, name)


@pytest.mark.parametrize("numpy_mode", [False, True])
@pytest.mark.parametrize("name", ["variable", "convnet", "annotated", "variadic", "internals"])
def test_json_is_the_same_text(name, numpy_mode):
    agree(json_text, name, numpy_mode)


MISUSES = {
    "unknown parameter": lambda: sym.FullyConnected(sym.var("x"), num_hidden=1, colour=2),
    "missing parameter": lambda: sym.FullyConnected(sym.var("x")),
    "unknown input": lambda: sym.FullyConnected(num_hidden=1, other=sym.var("x")),
    "group as input": lambda: sym.relu(sym.split(sym.var("x"), 2)),
    "unknown variable": lambda: mlp()(other=sym.var("x")),
    "too many arguments": lambda: mlp()(*[sym.var(name) for name in "abcde"]),
    "old input attribute": lambda: sym.FullyConnected(num_hidden=1, weight_lr_mult=2),
    "conflicting shapes": lambda: mlp().infer_shape(data=(2, 3), fc1_weight=(5, 4)),
    "shape of no argument": lambda: mlp().infer_shape(other=(2, 3)),
    "conflicting types": lambda: mlp().infer_type(data="float32", fc1_weight="float64"),
}


def misuse(name):
    MISUSES[name]()


@pytest.mark.parametrize("name", MISUSES)
def test_misuse_is_refused(name):
    both_refuse(misuse, name)


def test_graph_is_composed_by_position():
    net = mlp()(sym.exp(sym.var("x")), sym.var("w"))
    assert net.list_arguments() == ["x", "w", "fc1_bias", "fc2_weight"]


def test_variable_cannot_be_composed():
    with pytest.raises(mx.MXNetError, match="variable x"):
        sym.var("x")(sym.var("y"))


def infer(name, method, known, numpy_mode=False):
    with mx.np_shape(numpy_mode):
        return repr(getattr(build(name), method)(**known))


@pytest.mark.filterwarnings("ignore:Cannot decide")
@pytest.mark.parametrize("method", ["infer_shape", "infer_shape_partial"])
@pytest.mark.parametrize(
    "name, known, numpy_mode",
    [
        ("mlp", {"data": (2, 7)}, False),
        ("mlp", {}, False),
        ("mlp", {}, True),
        ("mlp", {"fc1_weight": (5, 7)}, False),
        ("mlp", {"data": (0, 7)}, False),
        ("mlp", {"data": (-1, 7)}, True),
        ("internals", {"data": (2, 3, 8, 8)}, False),
        ("arithmetic", {}, False),
        ("annotated", {"data": (4, 3)}, False),
        ("several outputs", {"x": (2, 6)}, False),
    ],
    ids=str,
)
def test_shape_inference(name, known, numpy_mode, method):
    agree(infer, name, method, known, numpy_mode)


@pytest.mark.filterwarnings("ignore:Cannot decide")
@pytest.mark.parametrize("method", ["infer_type", "infer_type_partial"])
@pytest.mark.parametrize(
    "name, known",
    [
        ("mlp", {"data": "float64"}),
        ("mlp", {"fc2_weight": "float16"}),
        ("mlp", {}),
        ("internals", {"data": "float16"}),
        ("annotated", {}),
        ("arithmetic", {}),
    ],
    ids=str,
)
def test_type_inference(name, known, method):
    agree(infer, name, method, known)


def node(op, name, inputs=(), **fields):
    return {"op": op, "name": name, "inputs": [[i, 0] for i in inputs], **fields}


def file_of(nodes, version=None):
    variables = [i for i, entry in enumerate(nodes) if entry["op"] == "null"]
    file = {"nodes": nodes, "arg_nodes": variables, "heads": [[len(nodes) - 1, 0]]}
    return json.dumps(file | ({"attrs": {"mxnet_version": ["int", version]}} if version else {}))


def variables(*names):
    return [node("null", name) for name in names]


OLD_FILES = {
    "auxiliary inputs left out": file_of(
        variables("data", "bn_gamma", "bn_beta")
        + [node("BatchNorm", "bn", range(3), param={"eps": "0.01"}, backward_source_id=-1)]
    ),
    "no default initialisers": file_of(
        variables("data", "g", "b", "mean", "var") + [node("BatchNorm", "bn", range(5))], 903
    ),
    "bare annotations": file_of(
        [node("null", "data", attr={"ctx_group": "one", "lr_mult": "0.2"}), *variables("w", "b")]
        + [
            node(
                "FullyConnected",
                "fc",
                range(3),
                param={"num_hidden": "4"},
                attr={"wd_mult": "0.3", "weight_lr_mult": "1.2"},
            )
        ]
    ),
    **{
        f"argmax in {version}": file_of(
            variables("x") + [node("argmax", "top", [0], attr={"axis": "-1"})], version
        )
        for version in [904, 905]
    },
    "alias": file_of(variables("a", "b") + [node("_Plus", "sum", [0, 1])]),
    "unknown extent": file_of([node("null", "x", attrs={"__shape__": "(0, 3)"})], 10400),
    "control dependency": file_of(
        variables("a", "b") + [node("relu", "r", [0], control_deps=[1])], 10901
    ),
}


def load(text):
    result = summary(sym.load_json(text))
    # The original keeps the file's write counts, which nothing reads. remx counts them again.
    for entry in result["json"]["nodes"]:
        entry["inputs"] = [reference[:2] for reference in entry["inputs"]]
    return result


@pytest.mark.parametrize("name", OLD_FILES)
def test_old_files_are_upgraded(name):
    agree(load, OLD_FILES[name])


def declared_shape(text):
    with mx.np_shape(True):
        return sym.load_json(text).infer_shape_partial()[0]


@pytest.mark.parametrize("shape", ["(0, 3)", "(2, 3)", "(0,)", "()"])
def test_old_unknown_shapes_stay_unknown_in_numpy_mode(shape):
    agree(declared_shape, file_of([node("null", "x", attrs={"__shape__": shape})], 10400))


def test_file_with_byte_order_mark_and_unicode_name(tmp_path):
    path, net = tmp_path / "réseau 网.json", sym.relu(sym.var("données"))
    net.save(str(path))
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes())
    assert sym.load(str(path)).tojson() == net.tojson()


BAD_FILES = {
    "empty": "",
    "not an object": "[]",
    "deep nesting": "[" * 100_000,
    "no heads": '{"nodes": []}',
    "head beyond the nodes": file_of([]),
    "unknown operator": file_of([node("Nothing", "x")]),
    "unknown field": file_of([node("null", "x", colour=1)]),
    "unknown parameter": file_of(variables("x") + [node("sum", "s", [0], attrs={"colour": "1"})]),
    "number as attribute": file_of([node("null", "x", attrs={"a": 1})]),
    "cycle": file_of([node("relu", "r", [0])]),
    "too few inputs": file_of(variables("x") + [node("elemwise_add", "s", [0])], 10901),
    "too many inputs": file_of(variables("x") + [node("relu", "r", [0, 0])]),
    "missing output": file_of(variables("x")).replace("[[0, 0]]", "[[0, 1]]"),
    "huge input count": file_of([node("Concat", "c", attrs={"num_args": "2000000000"})]),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_bad_file_is_refused_by_name(name, tmp_path):
    (tmp_path / "bad.json").write_text(BAD_FILES[name])
    with pytest.raises(mx.MXNetError, match="bad.json"):
        sym.load(str(tmp_path / "bad.json"))


def edit_nodes_inside_a_graph():
    net = mlp()
    bound = net.simple_bind(mx.cpu(), data=(2, 4))
    inner = net.get_internals()
    inner["data"]._set_attr(name="image")
    inner["fc1_output"]._set_attr(name="hidden", num_hidden="7")
    shapes = net.infer_shape(image=(2, 4))[0]
    cached = mx.nd.CachedOp(net)(*map(mx.nd.ones, shapes))
    names = [net.list_arguments(), inner.list_outputs()[:4], inner[3].name, inner[0].attr("name")]
    reloaded = sym.load_json(net.tojson(remove_amp_cast=False))
    return [
        names,
        shapes,
        cached,
        [graph.attr_dict()["hidden"] for graph in (net, reloaded)],
        net(image=sym.var("other")).list_arguments(),
        bound.forward()[0],
    ]


def test_a_new_name_or_parameter_shows_in_every_symbol_that_has_the_node():
    names, shapes, *_ = agree(edit_nodes_inside_a_graph)
    assert names[0][0] == "image" and names[2] == "hidden" and shapes[1] == [7, 4]


def drop_an_input_before_composing():
    bare = sym.FullyConnected(sym.var("data"), num_hidden=2)._gen_atomic_symbol()
    bare._set_attr(no_bias="True")
    return bare(sym.var("x"), name="fc").list_arguments()


def test_the_inputs_can_change_only_before_composing():
    assert agree(drop_an_input_before_composing) == ["x", "fc_weight"]
    layer = sym.FullyConnected(sym.var("data"), num_hidden=2, name="fc")
    with pytest.raises(mx.MXNetError, match="would change the inputs"):
        layer._set_attr(no_bias="True")
    assert layer.attr("no_bias") is None


def print_a_layer_under_amp():
    from mxnet.contrib import amp

    amp.init()
    layer = sym.FullyConnected(sym.var("data"), num_hidden=2, name="fc")
    print(layer.list_outputs(), np.dtype(layer.infer_type_partial(data="float32")[1][0]))


def test_automatic_mixed_precision_builds_symbols():
    assert run_fresh(print_a_layer_under_amp).stdout == "['fc_output'] float16\n"


def save_without_casts():
    x = sym.var("x", dtype="float16")
    doubled = sym.amp_cast(sym.amp_cast(x, dtype="float64", name="a"), dtype="float32", name="b")
    pair = sym.amp_multicast(x, sym.var("y", dtype="float32"), num_outputs=2, name="pair")
    net = sym.Group([doubled, sym.relu(doubled, name="r"), pair[0], sym.tanh(pair[1], name="t")])
    saved = sym.load_json(net.tojson())
    dtypes = [np.dtype(dtype).name for dtype in saved.infer_type()[1]]
    return saved.get_internals().list_outputs(), dtypes


def test_saving_keeps_only_the_casts_that_are_outputs():
    names, dtypes = agree(save_without_casts)
    assert "a_output" not in names and dtypes == ["float32", "float16", "float32", "float32"]


def test_json_cut_anywhere_is_refused():
    text = mlp().tojson()
    for length in range(len(text)):
        with pytest.raises(mx.MXNetError):
            sym.load_json(text[:length])


def use_long_chain():
    def work():
        length = 200_000
        nodes = variables("x") + [node("negative", f"n{i}", [i]) for i in range(length)]
        net = sym.load_json(sym.load_json(file_of(nodes, 10901)).tojson(remove_amp_cast=False))
        assert net.infer_shape(x=(2,))[1] == [(2,)]
        np.testing.assert_array_equal(net(x=sym.var("y")).eval(y=mx.nd.ones(2))[0].asnumpy(), 1)
        del net
        print("freed")

    threading.stack_size(512 * 1024)
    threading.Thread(target=work).start()


def test_long_chain_needs_no_deep_stack():
    process = run_fresh(use_long_chain)
    assert process.stdout == "freed\n", process.stderr
