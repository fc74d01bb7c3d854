"""Libraries that `MXLoadLib` loads. That changes the operator list, so a new process does it."""

import ctypes
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import mxnet as mx
import numpy as np
import pytest
from fresh_process import run_fresh
from mxnet import autograd, gluon, nd, sym
from numpy.testing import assert_allclose, assert_array_equal

from runtime import extension_library

X, W = np.float32([[1, 2, 3], [4, 5, 6]]), np.float32([[2, 0, 1], [-1, 3, 5]])


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return extension_library.build(tmp_path_factory.mktemp("extension"))


def gradients_of_an_operator():
    x, w = nd.array(X), nd.array(W)
    x.attach_grad(), w.attach_grad()
    with autograd.record():
        product, total = nd.product_and_sum(x, w, factor=3)
        loss = product + 2 * total
    loss.backward()
    assert_array_equal(loss.asnumpy(), 3 * X * W + 2 * (X + W))
    assert_array_equal(x.grad.asnumpy(), 3 * W + 2)
    assert_array_equal(w.grad.asnumpy(), 3 * X + 2)


def inference_and_json():
    net = sym.product_and_sum(sym.var("x"), sym.var("w"), factor=2, name="both")
    assert net.list_outputs() == ["both_output0", "both_output1"]
    bound = sym.load_json(sym.relu(net[0]).tojson()).simple_bind(mx.cpu(), x=X.shape)
    bound.forward(True, x=X, w=W)
    bound.backward(nd.ones(X.shape))
    assert_array_equal(bound.grad_dict["x"].asnumpy(), 2 * np.maximum(W, 0))


def a_state_lasts_as_long_as_its_executor():
    bound = sym.times_passes(sym.var("x")).simple_bind(mx.cpu(), x=(2,))
    assert [bound.forward(True, x=nd.ones(2))[0].asnumpy()[0] for _ in range(3)] == [1, 2, 3]
    bound.backward(nd.ones(2))
    assert bound.grad_dict["x"][0] == 3
    assert [nd.times_passes(nd.ones(1)) for _ in range(2)] == [1, 1]


def a_written_input():
    total = nd.zeros(X.shape)
    for _ in range(2):
        nd.accumulate(nd.array(X), total).wait_to_read()
    assert_array_equal(total.asnumpy(), 2 * X)
    assert sym.accumulate(sym.var("x"), sym.var("t")).list_auxiliary_states() == ["t"]


def sparse_arrays():
    dense = np.float32([[0, 1, 0], [0, 0, 0], [2, 0, 3]])
    for storage in ["csr", "row_sparse"]:
        result = nd.sparse_negative(nd.array(dense).tostype(storage))
        assert result.stype == storage
        assert_array_equal(result.asnumpy(), -dense)


def random_numbers():
    def draw(seed=None):
        if seed is not None:
            mx.random.seed(seed)
        return nd.noise(nd.zeros(4000)).asnumpy()

    first, second = draw(1), draw()
    assert_array_equal(first, draw(1))
    assert (first != second).mean() > 0.99 and (first != draw(2)).mean() > 0.99
    assert abs(first.mean() - 0.5) < 0.03 and len(set(first)) > 3990


def failures():
    x = nd.ones(2)
    with pytest.raises(mx.MXNetError, match="(?s)failing.*it gives up"):
        nd.failing(x, by="status").wait_to_read()
    with pytest.raises(mx.MXNetError, match="(?s)failing.*only float32 will do"):
        nd.failing(x.astype("int32"), by="status")


def evaluators(net):
    """The operators of each subgraph, with its node's attributes."""
    nodes = [node for node in json.loads(net.tojson())["nodes"] if node["op"] == "_evaluator"]
    inner = [node["subgraphs"][0]["nodes"] for node in nodes]
    ops = [sorted(n["op"] for n in all_nodes if n["op"] != "null") for all_nodes in inner]
    return ops, [node.get("attrs", {}) for node in nodes]


def with_a_detour():
    """The cosine lies between simple operators, so they cannot all be one node."""
    square = sym.square(sym.var("x") + sym.var("w"))
    return sym.square(square + sym.cos(square)), ((X + W) ** 2 + np.cos((X + W) ** 2)) ** 2


def partitioning():
    net, _ = with_a_detour()
    arrays = {"x": nd.array(X), "w": nd.array(W)}
    pair = ["elemwise_add", "square"]
    for backend, options, regions in [
        ("by_marks", {}, [pair, pair]),
        ("by_marks", {"reject": 0}, [pair]),
        ("by_marks", {"apart": 1}, [["elemwise_add"], ["square"]] * 2),
        ("by_selector", {}, [pair, pair]),
    ]:
        optimized = net.optimize_for(backend, arrays, **options)
        assert evaluators(optimized)[0] == regions, (backend, options)
    assert evaluators(sym.square(sym.var("x")).optimize_for("by_selector"))[0] == []
    notes = evaluators(net.optimize_for("by_marks", arrays))[1][0]
    assert (notes["__ext_shape__"][:6], notes["__ext_dtype__"][:2]) == ("[[2,3]", "[0")
    assert "__ext_shape__" not in net.tojson()


def a_graph_pass():
    arrays = {"x": nd.array([1, 2])}
    net = sym.square(sym.var("x")).optimize_for("by_marks")
    net = net.optimize_for("add_factor", arrays, factor=5)
    assert net.list_arguments() == ["x", "_op0_factor"]
    assert_array_equal(net.bind(mx.cpu(), arrays).forward()[0].asnumpy(), [20, 20])


def a_hybridized_block(_path):
    net, expected = with_a_detour()
    for shares_inputs in (False, True):
        block = gluon.SymbolBlock(net, [sym.var("x"), sym.var("w")])
        block.hybridize(backend="by_marks", backend_opts={"dedup_subgraph": shares_inputs})
        assert_allclose(block(nd.array(X), nd.array(W)).asnumpy(), expected, rtol=1e-5)


def a_static_block_keeps_its_states():
    block = gluon.nn.HybridLambda(lambda functions, x: functions.times_passes(x))
    block.hybridize(static_alloc=True, static_shape=True)
    assert [block(nd.ones(size)).asnumpy()[0] for size in (2, 2, 3, 3)] == [1, 2, 1, 2]


def states_are_destroyed_and_never_shared(path):
    alive = ctypes.c_int.in_dll(ctypes.CDLL(path), "states_alive")
    before, x = alive.value, nd.ones(1)
    block = gluon.nn.HybridLambda(lambda functions, x: functions.times_passes(x))
    block.hybridize(static_alloc=True, static_shape=True)
    x.attach_grad()
    with autograd.record():
        total = block(x) + block(x)
    assert alive.value == before + 2
    total.backward()
    assert x.grad == 2
    block.hybridize(False)
    nd.waitall()
    assert alive.value == before


def exceptions_become_errors(path):
    for options, message in [
        ({"by": "error"}, "an error of its own"),
        ({"by": "number"}, "an exception of type i"),
        ({}, "::at"),
    ]:
        with pytest.raises(mx.MXNetError, match=f"failing.*Forward failed.*{message}"):
            nd.failing(nd.ones(2), **options)
    assert not ctypes.CDLL(path).uncaught_exception()
    with pytest.raises(mx.MXNetError, match="backend by_marks.*SupportedOps failed"):
        sym.square(sym.var("x")).optimize_for("by_marks", fail=1)
    with pytest.raises(mx.MXNetError, match="backend add_factor.*::at"):
        sym.square(sym.var("x")).optimize_for("by_marks").optimize_for("add_factor", {})


def what_the_original_does_not_check(_path):
    x = nd.array(X)
    with pytest.raises(mx.MXNetError, match="sparse_negative.*Indices"):
        nd.sparse_negative(x.tostype("csr"), shift=5)
    with pytest.raises(mx.MXNetError, match="gpu_copy.*no function for the CPU"):
        nd.gpu_copy(x)
    assert_array_equal(nd.product_and_sum(x.tostype("csr"), x, factor=1)[1].asnumpy(), 2 * X)
    x.attach_grad()
    with autograd.record():
        y = nd.noise(x)
    with pytest.raises(mx.MXNetError, match="noise.*no Backward"):
        y.backward()


def versions_follow_the_content(_path):
    x = nd.ones(1)
    same = [nd.version_of(x).asscalar() for _ in range(2)]
    x += 1
    others = [
        nd.version_of(x).asscalar(),
        *(nd.version_of(nd.ones(1)).asscalar() for _ in range(5)),
    ]
    assert same[0] == same[1] and len({same[0], *others}) == 7


def the_review_sees_the_weights(_path):
    optimized = with_a_detour()[0].optimize_for("by_marks", {"x": nd.array(X), "w": nd.array(W)})
    assert float(evaluators(optimized)[1][0]["first_of_w"]) == W[0, 0]


def random_graphs_keep_their_results(_path):
    random, x = np.random.RandomState(0), {"x": nd.array(X / 20)}
    for trial in range(150):
        values = [sym.var("x")]
        for kind in random.randint(0, 4, 14):
            a, b = (values[i] for i in random.randint(0, len(values), 2))
            values.append([sym.square(a), a + b, sym.sin(a), sym.tanh(a * b)][kind])
        net = sym.Group(values[-4:])
        options = {"apart": 1} if trial % 3 == 0 else {}
        optimized = net.optimize_for("by_selector" if trial % 3 == 1 else "by_marks", **options)
        for got, expected in zip(
            sym.load_json(optimized.tojson()).eval(**x), net.eval(**x), strict=True
        ):
            assert_allclose(got.asnumpy(), expected.asnumpy(), rtol=1e-4, atol=1e-7)


def threads_share_an_operator(_path):
    def product(factor):
        return nd.product_and_sum(nd.array(X), nd.array(W), factor=factor)[0].asnumpy()

    with ThreadPoolExecutor(4) as threads:
        assert_array_equal(list(threads.map(product, range(200))), [i * X * W for i in range(200)])


ON_BOTH = [
    gradients_of_an_operator, inference_and_json, a_state_lasts_as_long_as_its_executor,
    a_written_input, sparse_arrays, random_numbers, failures, partitioning, a_graph_pass,
    a_static_block_keeps_its_states,
]  # fmt: skip
ON_REMX = [
    states_are_destroyed_and_never_shared, exceptions_become_errors,
    what_the_original_does_not_check, versions_follow_the_content, the_review_sees_the_weights,
    random_graphs_keep_their_results, threads_share_an_operator, a_hybridized_block,
]  # fmt: skip


def run_cases(path, is_remx):
    assert hasattr(mx.base._LIB, "RemxGetInfo") == is_remx
    mx.library.load(path)
    for case in ON_BOTH:
        case()
    for case in ON_REMX if is_remx else []:
        case(path)


def test_the_cases_hold_on_the_original(library):
    run_fresh(run_cases, library, False, MXNET_LIBRARY_PATH="")


def test_the_cases_hold_on_remx(library):
    assert "by_marks" in run_fresh(run_cases, library, True).stderr


def load_spoiled(library, others):
    for name, message in [
        ("REFUSES_TO_START", "dislikes 10901"),
        ("LACKS_A_RULE", "unfinished has no InferType"),
    ]:
        os.environ[name] = "1"
        with pytest.raises(mx.MXNetError, match=f"libextension.so.*{message}"):
            mx.library.load(library)
        del os.environ[name]
    for path, message in others.items():
        with pytest.raises(mx.MXNetError, match=f"{path}.*{message}"):
            mx.library.load(path)
    assert "product_and_sum" not in mx.operator.get_all_registered_operators()


def test_a_library_that_cannot_load_is_named_and_adds_nothing(library, tmp_path):
    sources = {
        "int _opVersion(void) { return 7; }": r"version \(7\)",
        "int _opVersion(void) { return 11; }": "lacks the symbol initialize",
        "int unrelated;": "lacks the symbol _opVersion",
        "int absent(void); int _opVersion(void) { return absent(); }": "undefined symbol: absent",
    }
    paths = [str(tmp_path / f"lib{number}.so") for number in range(len(sources) + 1)]
    for path, source in zip(paths, sources, strict=False):
        command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", path]
        subprocess.run(command, input=source, text=True, check=True)
    (tmp_path / paths[-1]).write_text("no library")
    run_fresh(
        load_spoiled, library, dict(zip(paths, [*sources.values(), "too short"], strict=True))
    )
