"""What must hold of every operator. One that has no row fails here."""

import mxnet as mx
import numpy as np
import pytest
from operator_check import values
from oracle import Raised, assert_same, outcome
from sweep_calls import (
    ROWS,
    array,
    differentiated,
    gradients_of,
    heads_for,
    invoke,
    outputs_of,
    shape_mode_of,
    symbol_of,
    variables_for,
)
from sweep_row import DEFINED, FLOATS, REFUSED, ZERO

from ops.test_operator_metadata import OURS

# Their calls need more than dense inputs, such as a callback, so the named file tests them.
TESTED_ELSEWHERE = {
    "ops/test_creation.py": "_NoGradient _set_value",
    "runtime/test_custom.py": "Custom _CustomFunction _NDArray _Native",
    "runtime/test_control_flow.py": "_cond _foreach _while_loop",
    "formats/test_images.py": "_cvimdecode _cvimread _imdecode",
    "graph/test_graph_passes.py": "_CachedOp _CachedOpThreadSafe _sg_mkldnn_conv"
    " _sg_mkldnn_fully_connected _sg_mkldnn_selfatt_qk _sg_mkldnn_selfatt_valatt",
    "ops/test_sparse.py": "_sparse_retain _contrib_getnnz _contrib_edge_id _contrib_dgl_adjacency"
    " _contrib_dgl_subgraph _contrib_dgl_graph_compact _contrib_dgl_csr_neighbor_uniform_sample"
    " _contrib_dgl_csr_neighbor_non_uniform_sample",
}


def each(condition=lambda row: True):
    return pytest.mark.parametrize("row", list(filter(condition, ROWS)), ids=lambda row: row.name)


@pytest.fixture(autouse=True)
def shape_mode(request):
    row = getattr(request.node, "callspec", None) and request.node.callspec.params["row"]
    with shape_mode_of(row) if row else mx.np_shape(False):
        yield


def test_every_operator_has_a_row():
    covered = {OURS[row.name]["name"] for row in ROWS}
    covered |= set(" ".join(TESTED_ELSEWHERE.values()).split())
    assert sorted({ours["name"] for ours in OURS.values()} - covered) == []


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
