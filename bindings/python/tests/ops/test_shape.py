"""Operators that rearrange elements."""

import itertools

import mxnet as mx
import numpy as np
import pytest
from operator_check import call, check, check_refused, refusal, run, values
from oracle import agree, outcome

X = (2, 3, 4, 6)
PADS = [(X, (0, 0, 0, 0, 1, 3, 2, 0)), ((2, 2, 3, 4, 5), (0, 0, 0, 0, 2, 1, 0, 3, 4, 4))]

CASES = [
    *[
        ("Reshape", [X], {"shape": shape})
        for shape in [(-1,), (0, -1), (-3, -2), (0, 0, -4, 2, -1, 0), (6, 1, 24), (-1, 0, 2)]
    ],
    ("Reshape", [X], {"shape": (-1, 0), "reverse": True}),
    ("Reshape", [X], {"target_shape": (0, 8)}),
    ("Reshape", [X], {"target_shape": (7, 0, 4), "keep_highest": True}),
    ("reshape_like", [X, (12, 12)], {}),
    (
        "reshape_like",
        [X, (5, 2, 6, 7)],
        {"lhs_begin": 1, "lhs_end": -1, "rhs_begin": -3, "rhs_end": 3},
    ),
    *[(name, [shape], {}) for name in ["Flatten", "transpose"] for shape in [X, (5,), (3, 4)]],
    *[("transpose", [X], {"axes": axes}) for axes in [(0, 2, 3, 1), (1, 0, 2, 3), (3, 1, 0, 2)]],
    ("SwapAxis", [X], {"dim1": 1, "dim2": -1}),
    ("SwapAxis", [X], {}),
    *[("expand_dims", [X], {"axis": axis}) for axis in [0, 2, 4, -1, -5]],
    *[("squeeze", [(1, 3, 1, 2)], {"axis": axis}) for axis in [None, 0, (-2, 0)]],
    ("squeeze", [(1, 1)], {}),
    ("reverse", [X], {"axis": 1}),
    ("reverse", [X], {"axis": (0, 3)}),
    ("depth_to_space", [(2, 18, 2, 5)], {"block_size": 3}),
    ("space_to_depth", [X], {"block_size": 2}),
    ("shape_array", [X], {}),
    ("size_array", [X], {}),
    ("Concat", [X, (2, 5, 4, 6), (2, 1, 4, 6)], {}),
    ("Concat", [X, (2, 3, 4, 1)], {"dim": -1}),
    ("Concat", [(4,)], {"dim": 0}),
    ("_rnn_param_concat", [(4,), (7,)], {"dim": 0}),
    *[("stack", [(2, 3, 4)] * 3, {"axis": axis}) for axis in [0, 1, -1]],
    ("SliceChannel", [X], {"num_outputs": 3}),
    ("SliceChannel", [X], {"num_outputs": 1, "axis": 0}),
    ("SliceChannel", [X], {"num_outputs": 2, "axis": -1}),
    ("SliceChannel", [X], {"num_outputs": 4, "axis": 2, "squeeze_axis": True}),
    ("_split_v2", [X], {"indices": (0, 1, 4), "axis": -1}),
    ("_split_v2", [X], {"indices": (), "sections": 4, "axis": 3}),
    ("_split_v2", [X], {"indices": (0, 1, 2), "squeeze_axis": True}),
    ("slice", [X], {"begin": (1,), "end": (2,)}),
    ("slice", [X], {"begin": (None, -2, 1), "end": (None, 99, -1)}),
    ("slice", [X], {"begin": (None, 9, 0, 4), "end": (None, 0, 4, -9), "step": (-1, -1, 3, -2)}),
    ("slice_axis", [X], {"axis": 1, "begin": 1, "end": None}),
    ("slice_axis", [X], {"axis": -1, "begin": -4, "end": -1}),
    ("slice_like", [X, (1, 2, 3, 4)], {}),
    ("slice_like", [X, (1, 9, 3)], {"axes": (0, -2)}),
    ("_slice_assign", [X, (2, 2, 4, 6)], {"begin": (0, 2), "end": (2, None), "step": (1, -2)}),
    ("_slice_assign_scalar", [X], {"scalar": 7.5, "begin": (0, 1, 1), "end": (1, 3, 2)}),
    *[("tile", [(2, 3, 4)], {"reps": reps}) for reps in [(), (2,), (2, 1, 3), (2, 1, 1, 2)]],
    *[("repeat", [(2, 3, 4)], {"repeats": 3, "axis": axis}) for axis in [None, 0, 1, -1]],
    ("broadcast_axis", [(1, 3, 1)], {"axis": (0, 2), "size": (4, 2)}),
    ("broadcast_to", [(1, 3, 1)], {"shape": (2, 0, 5)}),
    ("broadcast_like", [(1, 3, 1), (2, 3, 4)], {}),
    ("broadcast_like", [(1, 3, 1), (5, 7)], {"lhs_axes": (0, -1), "rhs_axes": (-1, 0)}),
    *[
        ("Pad", [shape], {"mode": mode, "pad_width": widths, "constant_value": 1.5})
        for shape, widths in PADS
        for mode in ["constant", "edge", "reflect"]
    ],
]


def arrays(shapes, dtype="float32"):
    return [values(*shape, dtype=dtype, low=0, high=99, seed=i) for i, shape in enumerate(shapes)]


@pytest.mark.parametrize(("name", "shapes", "params"), CASES, ids=str)
def test_operator(name, shapes, params):
    dtypes = ["float16", "float32", "float64"] + ["uint8", "int64"] * (name != "Pad")
    for dtype in dtypes:
        check(name, arrays(shapes, dtype), 0, **params)


@pytest.mark.parametrize(
    ("name", "shapes", "params"),
    [case for case in CASES if not case[0].startswith("_slice_assign")],
    ids=str,
)
def test_gradient(name, shapes, params):
    differentiated = [0] if name.endswith(("_like", "_array")) else True
    check(name, arrays(shapes), gradients=differentiated, **params)


def test_large_arrays_are_copied_in_parallel():
    check("transpose", arrays([(3, 130, 257)]), 0, axes=(0, 2, 1))
    check("Concat", arrays([(2, 37, 30, 31), (2, 11, 30, 31)]), 0)


def test_every_slice_is_pythons():
    x, bounds = np.arange(4, dtype="float32"), [None, -9, -4, -1, 0, 2, 4, 9]
    for begin, end, step in itertools.product(bounds, bounds, [None, 3, -1, -2, -(2**63)]):
        (got,) = run("slice", [x], begin=(begin,), end=(end,), step=(step,))
        assert got.tolist() == x.tolist()[begin:end:step]


def call_in_numpy_mode(name, inputs, params):
    with mx.np_shape():
        return call(name, inputs, params)


@pytest.mark.parametrize(
    ("name", "shapes", "params"),
    [
        ("Reshape", [()], {"shape": (1, 1)}),
        ("Reshape", [(0, 4)], {"shape": (0, 2, 2)}),
        ("Flatten", [(0, 2, 3)], {}),
        ("transpose", [(0, 3)], {}),
        ("transpose", [()], {}),
        ("expand_dims", [()], {"axis": 0}),
        ("squeeze", [(1, 1)], {}),
        ("Concat", [(2, 0), (2, 3)], {}),
        ("stack", [(), ()], {}),
        ("SliceChannel", [(3,)], {"num_outputs": 3, "axis": 0, "squeeze_axis": True}),
        ("slice", [(2, 3)], {"begin": (1,), "end": (1,)}),
        ("slice_axis", [(2, 0)], {"axis": 1, "begin": 0, "end": None}),
        ("_slice_assign", [(2, 3), (0, 3)], {"begin": (1,), "end": (1,)}),
        ("tile", [(2, 3)], {"reps": (0, 2)}),
        ("tile", [()], {"reps": (2,)}),
        ("repeat", [(2, 3)], {"repeats": 0, "axis": 1}),
        ("size_array", [(2, 0)], {}),
    ],
    ids=str,
)
def test_scalars_and_empty_arrays(name, shapes, params):
    agree(call_in_numpy_mode, name, arrays(shapes), params)


def test_scalar_and_empty_results_on_which_the_original_fails():
    with mx.np_shape():
        assert run("Reshape", arrays([(1, 1)]), shape=())[0].shape == ()
        parts = run("_split_v2", arrays([(2, 3)]), indices=(0, 2, 2))
    assert [part.shape for part in parts] == [(2, 2), (2, 0), (2, 1)]


def inferred(name, shapes, output, params):
    """What is inferred from partial shapes, where 0 and () are unknown."""
    variables = [mx.sym.var(f"in{i}", shape=shape) for i, shape in enumerate(shapes)]
    operator = getattr(mx.sym._internal if name.startswith("_") else mx.sym.op, name)
    result = operator(*variables, **params)[0] + mx.sym.var("like", shape=output)
    return result.infer_shape_partial()


@pytest.mark.parametrize(
    ("name", "shapes", "output", "params"),
    [
        ("Reshape", [(0, 3, 4)], (6, 4), {"shape": (-1, 4)}),
        ("Reshape", [(0, 3, 4)], (), {"shape": (2, 12)}),
        ("Reshape", [()], (), {"shape": (-1, 4)}),
        ("transpose", [()], (2, 3, 4), {"axes": (1, 2, 0)}),
        ("expand_dims", [()], (2, 1, 4), {"axis": 1}),
        ("Concat", [(0, 3), (2, 4)], (), {}),
        ("Concat", [(0, 3), (0, 4)], (5, 0), {}),
        ("_rnn_param_concat", [(0,), (4,), (0,)], (10,), {"dim": 0}),
        ("SliceChannel", [(0, 6)], (5, 3), {"num_outputs": 2}),
        ("SliceChannel", [(0, 2, 0)], (5, 3), {"num_outputs": 2, "squeeze_axis": True}),
        ("slice", [(0, 6)], (), {"begin": (0, 1), "end": (1, 4)}),
        ("slice_axis", [(0, 6)], (), {"axis": 1, "begin": 1, "end": 4}),
    ],
    ids=str,
)
def test_partial_and_backward_inference(name, shapes, output, params):
    agree(inferred, name, shapes, output, params)


@pytest.mark.parametrize(
    ("name", "shapes", "params"),
    [
        ("Reshape", [X], {"shape": (-1, -1)}),
        ("Reshape", [X], {"shape": (0, 0, 0, 0, 0)}),
        ("reshape_like", [X, (5,)], {}),
        ("reshape_like", [X, X], {"lhs_begin": 3, "lhs_end": 2}),
        ("transpose", [X], {"axes": (0, 1)}),
        ("transpose", [X], {"axes": (0, 1, 2, 4)}),
        ("SwapAxis", [X], {"dim1": 4}),
        ("expand_dims", [X], {"axis": 5}),
        ("squeeze", [X], {"axis": 1}),
        ("squeeze", [(1, 2)], {"axis": (0, 0)}),
        ("depth_to_space", [X], {"block_size": 2}),
        ("depth_to_space", [(1, 4, 0, 2)], {"block_size": 2}),
        ("space_to_depth", [X], {"block_size": 0}),
        ("space_to_depth", [(4, 4)], {"block_size": 2}),
        ("Concat", [(2, 3), (3, 3)], {}),
        ("Concat", [(2, 3), (2, 3)], {"dim": 2}),
        ("SliceChannel", [X], {"num_outputs": 2}),
        ("SliceChannel", [X], {"num_outputs": 2, "axis": 2, "squeeze_axis": True}),
        ("_split_v2", [X], {"indices": (0, 2, 1)}),
        ("_split_v2", [X], {"indices": (0, 4)}),
        ("slice", [X], {"begin": (0,), "end": (1,), "step": (0,)}),
        ("slice", [X], {"begin": (0, 0), "end": (1,)}),
        ("slice", [(3,)], {"begin": (0, 0), "end": (1, 1)}),
        ("slice_axis", [X], {"axis": 0, "begin": 1, "end": 1}),
        ("slice_axis", [X], {"axis": 0, "begin": 0, "end": 3}),
        ("slice_like", [(2, 3), (2, 4)], {}),
        ("_slice_assign", [(4,), (3,)], {"begin": (0,), "end": (2,)}),
        ("repeat", [X], {"repeats": -1}),
        ("broadcast_axis", [X], {"axis": 0, "size": 4}),
        ("broadcast_to", [(2, 1)], {"shape": (3, 3)}),
        ("broadcast_like", [(1,), (3, 3)], {}),
        ("Pad", [X], {"mode": "edge", "pad_width": (0, 1, 0, 0, 0, 0, 0, 0)}),
        ("Pad", [X], {"mode": "reflect", "pad_width": (0, 0, 0, 0, 4, 0, 0, 0)}),
        ("Pad", [(2, 3)], {"mode": "edge", "pad_width": (0, 0, 0, 0)}),
    ],
    ids=str,
)
def test_refusals(name, shapes, params):
    check_refused(name, arrays(shapes), **params)


@pytest.mark.parametrize(
    ("name", "shapes", "params"),
    [
        ("Reshape", [X], {"shape": (5, 50)}),
        ("Reshape", [X], {"shape": (2**40, 2**40, -1)}),
        ("transpose", [(2, 2)], {"axes": (0, 0)}),
        ("reverse", [X], {"axis": 4}),
        ("stack", [(2, 3), (3, 2)], {}),
        ("SliceChannel", [X], {"num_outputs": 0}),
        ("SliceChannel", [X], {"num_outputs": -1}),
        ("_split_v2", [X], {"indices": (-1, 2)}),
        ("tile", [X], {"reps": (-2,)}),
        ("tile", [X], {"reps": (2**62, 2**62)}),
        ("broadcast_axis", [(1,)], {"axis": 7, "size": 2}),
        ("broadcast_to", [(1, 1)], {"shape": (2**40, 2**40)}),
        ("Pad", [X], {"mode": "edge", "pad_width": (0, 0, 0, 0, -(2**63), 0, 0, 0)}),
        ("Pad", [X], {"mode": "edge", "pad_width": (0, 0, 0, 0, 2**63 - 1, 9, 0, 0)}),
    ],
    ids=str,
)
def test_refusals_that_the_original_misses(name, shapes, params):
    assert "Error in operator" in refusal(name, arrays(shapes), **params)


def test_negative_axes_count_from_the_end():
    (x,) = arrays([(2, 3, 1)])
    np.testing.assert_array_equal(run("transpose", [x], axes=(-1, 0, -2))[0], x.transpose(2, 0, 1))
    np.testing.assert_array_equal(run("reverse", [x], axis=-2)[0], x[:, ::-1])
    np.testing.assert_array_equal(run("broadcast_axis", [x], axis=-1, size=2)[0], x.repeat(2, -1))


def test_an_output_may_be_the_input():
    def transposed_in_place(x):
        array = mx.nd.array(x)
        return mx.nd.transpose(array, out=array)

    (x,) = arrays([(70, 70)])
    np.testing.assert_array_equal(outcome(transposed_in_place, x), x.T)
