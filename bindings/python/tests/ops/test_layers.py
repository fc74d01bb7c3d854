"""Dropout, loss layers, sequence operators and the small operators of contrib."""

import mxnet as mx
import numpy as np
import pytest
from operator_check import call, check, check_refused, gradients_of, refusal, run, values
from oracle import agree, outcome

FLOATS = ["float16", "float32", "float64"]
REGRESSIONS = ["LinearRegressionOutput", "LogisticRegressionOutput", "MAERegressionOutput"]


@pytest.mark.parametrize("gamma", [(1,), (4,), (3,), (3, 4), (3, 1), (1, 4)], ids=str)
def test_prelu_slopes_lie_along_the_first_two_axes(gamma):
    check("LeakyReLU", [values(3, 4, 4, 5), values(*gamma)], act_type="prelu", gradients=True)


def inferred(name, shapes, params):
    """What a symbol infers when it is given only its data."""
    symbol = getattr(mx.sym, name)(mx.sym.var("data"), name="op", **params)
    internals = symbol.get_internals()
    return [
        symbol.list_arguments(),
        symbol.list_auxiliary_states(),
        internals.list_outputs(),
        symbol.infer_shape(**shapes),
        {key: attrs.get("__init__") for key, attrs in symbol.attr_dict().items() if "avg" in key},
    ]


@pytest.mark.parametrize("dtype", FLOATS)
def test_dropout_copies_at_inference_and_with_p_zero(dtype):
    x = values(2, 3, 4, 5, dtype=dtype)
    check("Dropout", [x], p=0.4, axes=(1,), gradients=True)
    check("Dropout", [x], training=True, p=0)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("training", "mode"), [(True, "training"), (False, "always")])
def test_dropout_drops_its_share_and_scales_the_rest(training, mode, dtype):
    x = values(200, 300, dtype=dtype, low=1)
    [y] = run("Dropout", [x], training, p=0.75, mode=mode)
    assert abs((y == 0).mean() - 0.75) < 0.01
    np.testing.assert_array_equal(y[y != 0], 4 * x[y != 0])


@pytest.mark.parametrize("axes", [(0,), (1, 2), (-1,)])
def test_dropout_shares_decisions_along_axes(axes):
    [y] = run("Dropout", [np.ones((40, 9, 8), "float32")], True, axes=axes)
    np.testing.assert_array_equal(y.min(axes), y.max(axes))
    assert set(y.flat) == {0, 2}


def test_dropout_follows_the_seed():
    def draw():
        return run("Dropout", [values(9000)], True)[0]

    mx.random.seed(3)
    first, second = draw(), draw()
    mx.random.seed(3)
    np.testing.assert_array_equal(draw(), first)
    assert (first != second).any()


@pytest.mark.parametrize("in_a_plan", [False, True])
def test_dropout_passes_the_gradient_of_what_it_kept(in_a_plan):
    x, head = values(6, 5, 40), values(6, 5, 40, seed=7)
    [gradient] = outcome(gradients_of, "Dropout", [x], {}, [0], True, in_a_plan)
    kept = gradient != 0
    assert 0.4 < kept.mean() < 0.6
    np.testing.assert_array_equal(gradient[kept], 2 * head[kept])


def test_dropout_edges():
    assert np.isnan(run("Dropout", [values(5)], True, p=1)[0]).all()
    assert "p must be" in refusal("Dropout", [values(5)], p=1.5)
    assert "out of range" in refusal("Dropout", [values(5)], axes=(1,))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", REGRESSIONS)
def test_regression_outputs(name, dtype):
    for data, label in [((4, 1), (4,)), ((4, 3), (4, 3)), ((2, 3, 2, 2), (2, 12))]:
        check(
            name,
            [values(*data, dtype=dtype), values(*label, dtype=dtype)],
            grad_scale=3,
            gradients=[0],
        )
    check_refused(name, [values(4, 3, dtype=dtype), values(3, 4, dtype=dtype)])


@pytest.mark.parametrize("dtype", FLOATS)
def test_other_losses(dtype):
    x = values(4, 3, dtype=dtype)
    for use_linear in [False, True]:
        params = {"margin": 0.5, "regularization_coefficient": 3, "use_linear": use_linear}
        check("SVMOutput", [x, np.array([0, 2, 1, 7], dtype)], gradients=[0], **params)
    for normalization in ["null", "batch", "valid"]:
        params = {"normalization": normalization, "valid_thresh": 0.5, "grad_scale": 3}
        check("MakeLoss", [values(2, 4, 3, dtype=dtype)], gradients=True, **params)
    check_refused("SVMOutput", [x, np.zeros(3, dtype)])


@pytest.mark.parametrize("shape", [(4, 1), (4, 3), (2, 3, 4)])
@pytest.mark.parametrize("name", [*REGRESSIONS, "SVMOutput", "IdentityAttachKLSparseReg"])
def test_labels_and_states_are_inferred(name, shape):
    agree(inferred, name, {"data": shape}, {})


def sparse_penalty_forward(x):
    symbol = mx.sym.IdentityAttachKLSparseReg(mx.sym.var("data"), penalty=0.1)
    executor = symbol.simple_bind(mx.cpu(), grad_req="null", data=x.shape)
    return [executor.forward(data=x), executor.aux_arrays]


def test_sparse_penalty_leaves_data_and_state_alone():
    agree(sparse_penalty_forward, values(4, 3))


def sparse_penalty_step(x):
    symbol = mx.sym.IdentityAttachKLSparseReg(mx.sym.var("data"), penalty=0.1, momentum=0.5)
    executor = symbol.simple_bind(mx.cpu(), data=x.shape)
    executor.forward(is_train=True, data=x)
    executor.backward(mx.nd.array(-x))
    return [executor.grad_arrays, executor.aux_arrays]


def test_sparse_penalty_in_training():
    agree(sparse_penalty_step, values(4, 3, low=0, high=1))


@pytest.mark.parametrize(
    ("dtype", "length_dtype"),
    [("float32", "float32"), ("float16", "int32"), ("float64", "int64"), ("int32", "float32")],
)
@pytest.mark.parametrize("rest", [(), (2,), (2, 3)])
@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("SequenceMask", {"value": -3}),
        ("SequenceMask", {"axis": 1}),
        ("SequenceLast", {}),
        ("SequenceLast", {"axis": 1}),
        ("SequenceReverse", {}),
    ],
)
def test_sequences(name, params, rest, dtype, length_dtype):
    x = values(*((3, 5) if params.get("axis") else (5, 3)), *rest, dtype=dtype, high=50)
    lengths = np.array([1, 5, 3.5]).astype(length_dtype)
    gradients = [0] if dtype in FLOATS else ()
    check(name, [x, lengths], use_sequence_length=True, gradients=gradients, **params)
    # Without lengths, the backward pass of the original's SequenceLast crashes.
    check(name, [x], gradients=() if name == "SequenceLast" else gradients, **params)


@pytest.mark.parametrize(
    ("name", "allowed", "refused"),
    [
        ("SequenceMask", [0, 9], []),
        ("SequenceLast", [1, 4], [5, 1e30]),
        ("SequenceReverse", [0, 4], [5, np.inf]),
    ],
)
def test_sequence_lengths_are_checked(name, allowed, refused):
    x = values(4, 2, 3)
    check(name, [x, np.array(allowed, "float32")], use_sequence_length=True)
    for length in [-1, np.nan, *refused]:
        lengths = np.array([1, length], "float32")
        assert "sequence 1" in refusal(name, [x, lengths], use_sequence_length=True)
    check_refused(name, [x, np.ones(3, "float32")], use_sequence_length=True)
    check_refused(name, [x], axis=2)
    check_refused(name, [values(4)])


@pytest.mark.parametrize("dtype", [*FLOATS, "int32", "int64"])
def test_contrib_elementwise(dtype):
    x = values(2, 3, 7, dtype=dtype, low=-9, high=9)
    x.flat[:3] = [0.5, -1.5, 0]
    check("_contrib_round_ste", [x], gradients=dtype in FLOATS)
    check("_contrib_sign_ste", [x], gradients=dtype in FLOATS)
    check("_contrib_gradientmultiplier", [x], scalar=-2.5, gradients=dtype in FLOATS)
    check("_contrib_quadratic", [x], a=2, b=-3, c=1, gradients=dtype in FLOATS)
    check("_contrib_quadratic", [x], a=0.5, b=1.25, c=-1)


def allclose_in_numpy_mode(a, b, params):
    with mx.np_shape():
        return call("_contrib_allclose", [a, b], params)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("a", "b", "params", "expected"),
    [
        ([1, 2], [1, 2], {}, 1),
        ([1, 2], [1, 2.01], {}, 0),
        ([1, 2], [1, 2.01], {"atol": 0.1}, 1),
        ([1], [2], {"rtol": 0.6}, 1),
        ([2], [1], {"rtol": 0.6}, 0),
        ([np.nan, np.inf], [np.nan, np.inf], {}, 1),
        ([np.nan], [np.nan], {"equal_nan": False}, 0),
        ([np.nan], [1], {}, 0),
    ],
)
def test_allclose(a, b, params, expected, dtype):
    a, b = np.array(a, dtype), np.array(b, dtype)
    assert agree(allclose_in_numpy_mode, a, b, params)["outputs"] == [expected]
    assert agree(call, "_contrib_allclose", [a, b], params)["outputs"] == [expected]


def test_allclose_is_exact_at_the_extremes():
    assert run("_contrib_allclose", [np.ones(1), np.full(1, np.inf)]) == [0]
    assert run("_contrib_allclose", [np.array([2**60]), np.array([2**60 + 1])], rtol=0) == [0]
    assert "inconsistent" in refusal("_contrib_allclose", [values(2), values(3)])
