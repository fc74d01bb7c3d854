"""Calls the operator of a row of the registry sweep, on the current context."""

import ctypes
import importlib
import pkgutil
from pathlib import Path

import mxnet as mx
import numpy as np
from mxnet.base import _LIB, check_call
from operator_check import values
from ops.test_operator_metadata import OURS

FAMILIES = pkgutil.iter_modules([str(Path(__file__).with_name("sweep_rows"))])
ROWS = [row for f in FAMILIES for row in importlib.import_module(f"sweep_rows.{f.name}").ROWS]


def shape_mode_of(row):
    return mx.np_shape(row.name.startswith("_np"))


def handle_of(name):
    handle = ctypes.c_void_p()
    check_call(_LIB.NNGetOpHandle(name.encode(), ctypes.byref(handle)))
    return handle.value


def array(value):
    result = mx.nd.empty(value.shape, dtype=value.dtype)
    result._sync_copyfrom(value)
    return result


def invoke(row, arrays, out=None):
    for context in (mx.cpu(), mx.current_context()):
        mx.random.seed(3, context)
    params = dict(row.params)
    if not arrays and "ctx" in OURS[row.name]["arguments"]:
        params["ctx"] = mx.current_context()
    with mx.autograd.train_mode() if row.training else mx.autograd.predict_mode():
        return mx._ctypes.ndarray._imperative_invoke(
            handle_of(row.name), arrays, params, params.values(), out, False, True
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
