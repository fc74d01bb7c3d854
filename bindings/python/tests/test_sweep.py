"""What must hold of every operator. One that is written and has no row fails here."""

import ctypes
import importlib
import pkgutil
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from mxnet.base import _LIB, check_call
from operator_check import values
from oracle import Raised, assert_same, outcome
from sweep_row import DEFINED, FLOATS, REFUSED, ZERO
from test_operator_metadata import OURS

FAMILIES = pkgutil.iter_modules([str(Path(__file__).with_name("sweep_rows"))])
ROWS = [row for f in FAMILIES for row in importlib.import_module(f"sweep_rows.{f.name}").ROWS]

# Their calls need more than dense inputs, such as a callback, so the named file tests them.
TESTED_ELSEWHERE = {
    "test_ops_creation.py": "_NoGradient _set_value",
    "test_custom.py": "Custom _CustomFunction _NDArray _Native",
    "test_control_flow.py": "_cond _foreach _while_loop",
    "test_images.py": "_cvimdecode _cvimread _imdecode",
    "test_graph_passes.py": "_CachedOp _CachedOpThreadSafe _sg_mkldnn_conv"
    " _sg_mkldnn_fully_connected _sg_mkldnn_selfatt_qk _sg_mkldnn_selfatt_valatt",
    "test_sparse.py": "_sparse_retain _contrib_getnnz _contrib_edge_id _contrib_dgl_adjacency"
    " _contrib_dgl_subgraph _contrib_dgl_graph_compact _contrib_dgl_csr_neighbor_uniform_sample"
    " _contrib_dgl_csr_neighbor_non_uniform_sample",
}


def each(condition=lambda row: True):
    return pytest.mark.parametrize("row", list(filter(condition, ROWS)), ids=lambda row: row.name)


@pytest.fixture(autouse=True)
def shape_mode(request):
    row = getattr(request.node, "callspec", None) and request.node.callspec.params["row"]
    with mx.np_shape(bool(row) and row.name.startswith("_np")):
        yield


def handle_of(name):
    handle = ctypes.c_void_p()
    check_call(_LIB.NNGetOpHandle(name.encode(), ctypes.byref(handle)))
    return handle.value


def array(value):
    result = mx.nd.empty(value.shape, dtype=value.dtype)
    result._sync_copyfrom(value)
    return result


def invoke(row, arrays, out=None):
    mx.random.seed(3)
    with mx.autograd.train_mode() if row.training else mx.autograd.predict_mode():
        return mx._ctypes.ndarray._imperative_invoke(
            handle_of(row.name), arrays, row.params, row.params.values(), out, False, True
        )


def outputs_of(row, inputs):
    return [output.asnumpy() for output in invoke(row, [array(value) for value in inputs])]


def symbol_of(row, operands):
    params = dict(row.params)
    if OURS[row.name]["count_key"]:
        params.setdefault("num_args", len(operands))
    return mx._ctypes.symbol._symbol_creator(
        handle_of(row.name), operands, None, params, params.values(), "op", False, False
    )


def variables_for(row):
    return [mx.sym.var(f"in{i}") for i in range(len(row.inputs))]


def test_every_written_operator_has_a_row():
    written = {ours["name"] for ours in OURS.values() if ours["written"]}
    covered = {OURS[row.name]["name"] for row in ROWS} | set(
        " ".join(TESTED_ELSEWHERE.values()).split()
    )
    assert sorted(written - covered) == []


@each(lambda row: not row.sized_by_data)
def test_inference_agrees_with_the_result(row):
    outputs = outputs_of(row, row.inputs)
    if not outputs:
        pytest.skip("it has no output, so no graph can hold it")
    symbol = symbol_of(row, variables_for(row))
    named = {f"in{i}": value for i, value in enumerate(row.inputs)}
    shapes = symbol.infer_shape(**{name: value.shape for name, value in named.items()})[1]
    dtypes = symbol.infer_type(**{name: value.dtype for name, value in named.items()})[1]
    assert shapes == [output.shape for output in outputs]
    assert dtypes == [output.dtype for output in outputs]


@each(lambda row: row.inputs and not row.random)
def test_strided_inputs_give_the_same_result(row):
    """A plan hands each input to the operator as a transposed view."""
    want = outputs_of(row, row.inputs)
    if not want:
        pytest.skip("it has no output, so no graph can hold it")
    operands = [
        mx.sym.transpose(variable) if value.ndim > 1 else variable
        for variable, value in zip(variables_for(row), row.inputs, strict=True)
    ]
    symbol = symbol_of(row, operands)
    stored = {f"in{i}": array(value.T) for i, value in enumerate(row.inputs)}
    with mx.autograd.train_mode() if row.training else mx.autograd.predict_mode():
        got = mx.nd.CachedOp(symbol)(*[stored[name] for name in symbol.list_inputs()])
    got = got if isinstance(got, list) else [got]
    assert_same([output.asnumpy() for output in got], want)


@each(lambda row: row.inputs)
def test_an_input_may_be_the_output(row):
    """With no input of the output's shape and dtype, the output is a separate, dirty array."""
    want = outputs_of(row, row.inputs)
    arrays = [array(value) for value in row.inputs]
    targets = [array(np.full_like(output, 7)) for output in want]
    if want and (arrays[0].shape, arrays[0].dtype) == (want[0].shape, want[0].dtype):
        targets[0] = arrays[0]
    invoke(row, arrays, targets or None)
    assert_same([target.asnumpy() for target in targets], want)


@each(lambda row: row.inputs and row.inputs[0].ndim > 0)
def test_empty_inputs(row):
    def is_emptied(position, value):
        if isinstance(row.empty, list):
            return position in row.empty
        return value.shape[:1] == row.inputs[0].shape[:1]

    inputs = [value[:0] if is_emptied(i, value) else value for i, value in enumerate(row.inputs)]
    with mx.np_shape(True):
        result = outcome(outputs_of, row, inputs)
    if row.empty == REFUSED:
        assert isinstance(result, Raised) and result.error_class != "InternalError", result
    else:
        assert not isinstance(result, Raised), result


def differentiated(row):
    if isinstance(row.gradient, list):
        return row.gradient
    return [i for i, value in enumerate(row.inputs) if value.dtype.kind == "f"]


def heads_for(outputs):
    return [np.asarray(values(*out.shape, dtype=out.dtype, seed=5)) for out in outputs]


def gradients_of(row, request="write"):
    """Each gradient array holds ones before the backward pass."""
    arrays = [array(value) for value in row.inputs]
    marked = [arrays[position] for position in differentiated(row)]
    gradients = [mx.nd.ones_like(each) for each in marked]
    mx.autograd.mark_variables(marked, gradients, request)
    with mx.autograd.record(train_mode=row.training):
        outputs = invoke(row, arrays)
    heads = [array(head) for head in heads_for(outputs)]
    mx.autograd.backward(outputs, heads, train_mode=row.training)
    return [gradient.asnumpy() for gradient in gradients]


@each(lambda row: row.gradient not in (ZERO, REFUSED, DEFINED) and differentiated(row))
def test_the_gradient_agrees_with_finite_differences(row):
    """Along three random directions for each input."""
    heads = heads_for(outputs_of(row, row.inputs))

    def loss(position, value):
        outputs = outputs_of(row, [*row.inputs[:position], value, *row.inputs[position + 1 :]])
        pairs = zip(outputs, heads, strict=True)
        return sum(float(np.sum(output.astype("float64") * head)) for output, head in pairs)

    is_precise = all(x.dtype == "float64" for x in row.inputs + heads if x.dtype.kind == "f")
    step, tolerance = (1e-6, 1e-4) if is_precise else (2e-3, 2e-2)
    for position, gradient in zip(differentiated(row), gradients_of(row), strict=True):
        value = row.inputs[position]
        for seed in range(3):
            direction = values(*value.shape, dtype=value.dtype, low=-1, high=1, seed=11 + seed)
            above, below = (np.asarray(value + sign * step * direction) for sign in (1, -1))
            slope = (loss(position, above) - loss(position, below)) / (2 * step)
            scale = np.abs(gradient * direction).sum() + 1e-2
            assert abs(slope - np.sum(gradient * direction)) <= tolerance * scale, position


@each(lambda row: row.gradient != REFUSED and differentiated(row))
def test_gradients_are_added_on_request(row):
    written = gradients_of(row)
    assert_same(gradients_of(row, "add"), [np.asarray(each + 1, each.dtype) for each in written])
    if row.gradient == ZERO:
        assert not any(gradient.any() for gradient in written)
    elif row.gradient in (FLOATS, DEFINED):
        assert any(gradient.any() for gradient in written), "say gradient=ZERO if that is so"


@each(lambda row: row.gradient == REFUSED and differentiated(row))
def test_a_missing_gradient_is_an_error(row):
    result = outcome(gradients_of, row)
    assert isinstance(result, Raised) and result.error_class != "InternalError", result
