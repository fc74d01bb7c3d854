"""Every operator of the registry gives on a GPU what it gives on the CPU, in both directions."""

import dataclasses
import functools

import mxnet as mx
import numpy as np
import pytest
from gpu_check import listed_as_staged, on, staged_in
from ops.test_operator_metadata import OURS
from oracle import Raised, assert_same
from sweep_calls import ROWS, array, differentiated, gradients_of, invoke, shape_mode_of
from sweep_row import REFUSED
from tracing import profiled

each_row = pytest.mark.parametrize("index", range(len(ROWS)), ids=[row.name for row in ROWS])


# A GPU draws these in another way. `test_gpu_operators` checks their distribution.
NORMAL = "_random_normal _random_normal_like _sample_normal _npi_normal _npi_normal_n".split()


def name_of(row):
    return OURS[row.name]["name"]


def results_of(row):
    arrays = [array(value) for value in row.inputs]
    outputs = invoke(row, arrays)
    if arrays or "ctx" in OURS[row.name]["arguments"]:
        assert all(output.context == mx.current_context() for output in outputs)
    has_gradient = row.gradient != REFUSED and differentiated(row)
    gradients = gradients_of(row) if has_gradient else []
    if name_of(row) in NORMAL:
        outputs = [np.isfinite(output.asnumpy()) for output in outputs]
        gradients = [np.isfinite(gradient) for gradient in gradients]
    return {"outputs": outputs, "inputs": arrays, "gradients": gradients}


@functools.cache
def on_the_gpu(index):
    """The results of a row, and the operators that needed the host for them."""
    with shape_mode_of(ROWS[index]), profiled() as events:
        results = on(mx.gpu(), results_of, ROWS[index])
    return results, staged_in(events)


@each_row
def test_it_agrees_with_the_cpu(index):
    with shape_mode_of(ROWS[index]):
        want = on(mx.cpu(), results_of, ROWS[index])
    assert not isinstance(want, Raised), want
    results, staged = on_the_gpu(index)
    assert_same(results, want)
    assert not staged or name_of(ROWS[index]) in listed_as_staged()


@pytest.mark.parametrize("name", sorted(listed_as_staged()))
def test_the_manual_lists_no_operator_that_stays_on_the_gpu(name):
    assert any(on_the_gpu(index)[1] for index, row in enumerate(ROWS) if name_of(row) == name)


@pytest.mark.parametrize("dtype, tolerance", [("float32", 1e-4), ("float16", 2e-2), ("int32", 0)])
@each_row
def test_other_dtypes_agree_too(index, dtype, tolerance):
    """Where the CPU refuses the dtype, the GPU must too."""
    row = ROWS[index]
    inputs = [value.astype(dtype) if value.dtype == "float64" else value for value in row.inputs]
    row = dataclasses.replace(row, inputs=inputs)
    if dtype == "int32":
        row, tolerance = dataclasses.replace(row, gradient=REFUSED), None
    with shape_mode_of(row):
        got, want = (on(context, results_of, row) for context in (mx.gpu(), mx.cpu()))
    assert_same(got, want, tolerance)
