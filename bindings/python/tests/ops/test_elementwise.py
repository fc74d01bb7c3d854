"""Elementwise operators, activations and casts."""

import functools

import mxnet as mx
import numpy as np
import operator_check
import pytest
from operator_check import check, check_refused, run, values
from oracle import assert_same

FLOATS = ["float16", "float32", "float64"]
INTEGERS = ["uint8", "int8", "int32", "int64"]
UNARY = """abs arccos arccosh arcsin arcsinh arctan arctanh cbrt ceil cos cosh degrees erf erfinv
    exp expm1 fix floor gamma gammaln log log10 log1p log2 logical_not negative radians rcbrt
    reciprocal relu rint round rsqrt sigmoid sign sin sinh softsign sqrt square tan tanh trunc
    _copy BlockGrad make_loss zeros_like ones_like _contrib_div_sqrt_dim""".split()
COMPARISONS = """equal not_equal greater greater_equal lesser lesser_equal logical_and logical_or
    logical_xor""".split()
BINARY = "add sub mul div mod power maximum minimum hypot".split() + COMPARISONS
SCALAR = "plus minus rminus mul div rdiv mod rmod power rpower maximum minimum hypot".split()


def whole(*shape, dtype, seed=0):
    """Small numbers other than zero, with ties."""
    x = values(*shape, low=1, high=4.9, seed=seed).astype("int8")
    return (x if dtype == "uint8" else x * np.sign(values(*shape, seed=seed + 9))).astype(dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", UNARY)
def test_unary(name, dtype):
    # The original computes the special functions of float64 in float32.
    tolerance = 1e-5 if dtype == "float64" else None
    x = values(3, 5, 37, dtype=dtype, low=-0.99, high=3)
    x.flat[:4] = [0.5, 1.5, 2.5, -0.5]
    check(name, [x], tolerance)
    if dtype != "float16":
        inside = values(2, 3, 11, dtype=dtype, low=0.1, high=0.9) + (name == "arccosh")
        check(name, [inside], 1e-5, gradients=True)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("name", "abs negative relu sign square floor logical_not exp".split())
def test_unary_on_integers(name, dtype):
    check(name, [whole(4, 9, dtype=dtype)])


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int32", "uint8"])
@pytest.mark.parametrize("name", BINARY)
def test_binary(name, dtype):
    a, b = whole(2, 3, 11, dtype=dtype), whole(2, 3, 11, dtype=dtype, seed=1)
    has_gradients = dtype in ("float32", "float64")
    if name == "power":
        a, b = np.minimum(abs(a), 3), abs(b)
    check(f"elemwise_{name}" if name in BINARY[:4] else f"_{name}", [a, b], gradients=has_gradients)
    check(f"broadcast_{name}", [a[:, :1], b[0, :, :1]], gradients=has_gradients)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int32"])
@pytest.mark.parametrize("name", SCALAR + COMPARISONS)
def test_with_a_scalar(name, dtype):
    check(
        f"_{name}_scalar", [abs(whole(5, 7, dtype=dtype))], scalar=2.5, gradients=dtype == "float32"
    )


def test_a_float_scalar_may_promote_integers():
    check("_mul_scalar", [whole(4, dtype="int32")], scalar=2.5, is_int=False)
    check("_plus_scalar", [np.array([True, False])], scalar=2)


@pytest.mark.parametrize("dtype", FLOATS)
def test_activations(dtype):
    x = values(2, 5, 3, 7, dtype=dtype, low=-6, high=6)
    tolerance = 1e-6 if dtype == "float64" else None
    check = functools.partial(operator_check.check, gradients=dtype != "float16")
    for act_type in ["relu", "sigmoid", "softrelu", "softsign", "tanh"]:
        check("Activation", [x], tolerance, act_type=act_type)
    for act_type in ["elu", "gelu", "leaky"]:
        check("LeakyReLU", [x], tolerance, act_type=act_type, slope=0.3)
    # The original's gradient is wrong below zero. The sweep checks ours by finite differences.
    check("LeakyReLU", [x], tolerance, act_type="selu", gradients=())
    for gamma in [(5,), (1,)]:
        check("LeakyReLU", [x, values(*gamma, dtype=dtype)], tolerance, act_type="prelu")
    check("clip", [x], a_min=-1, a_max=2.5)
    check("hard_sigmoid", [x], tolerance, alpha=0.3)
    check("smooth_l1", [x], tolerance, scalar=0.7)


def test_selu_has_its_true_gradient():
    """The original's is too low for negative inputs, and below zero for large ones."""
    x = values(9, dtype="float64", low=-6, high=-0.1)
    [gradient] = operator_check.gradients_of("LeakyReLU", [x], {"act_type": "selu"}, [0])
    want = 1.7580993408473766 * np.exp(x) * values(9, dtype="float64", seed=7)
    assert_same(gradient.asnumpy(), want)


def test_rrelu_draws_slopes_only_in_training():
    x, bounds = -np.ones(5000, "float32"), {"lower_bound": 0.2, "upper_bound": 0.4}
    np.testing.assert_allclose(run("LeakyReLU", [x], act_type="rrelu", **bounds)[0], -0.3, 1e-6)
    slopes = -run("LeakyReLU", [x], training=True, act_type="rrelu", **bounds)[0]
    assert 0.2 <= slopes.min() < 0.21 and 0.39 < slopes.max() <= 0.4


@pytest.mark.parametrize("source", [*FLOATS, *INTEGERS, "bool"])
def test_casts(source):
    for target in [*FLOATS, *INTEGERS, "bool"]:
        check("Cast", [values(3, 9, low=0, high=100).astype(source)], dtype=target)


def test_several_inputs():
    for count in (1, 2, 5):
        check("add_n", [values(2, 3, 4, seed=i) for i in range(count)], gradients=True)
    mixed = [values(2, 3, dtype="float16"), values(4)]
    for narrow, dtype in [(False, "float32"), (True, "float16")]:
        got = run("amp_multicast", mixed, num_outputs=2, cast_narrow=narrow)
        assert_same(got, [x.astype(dtype) for x in mixed], 0)


def test_integer_division_by_zero_gives_zero():
    a, b = np.array([7, -(2**31), 9], "int32"), np.array([0, -1, 2], "int32")
    assert run("elemwise_div", [a, b])[0].tolist() == [0, -(2**31), 4]
    assert run("_mod", [a, b])[0].tolist() == [0, 0, 1]


def test_second_derivatives_where_the_original_has_the_wrong_sign_or_none():
    x = mx.nd.array([-2, 0.5])
    x.attach_grad()
    for function, want in [(mx.nd.arcsinh, -x / (x * x + 1) ** 1.5), (mx.nd.degrees, 0 * x)]:
        with mx.autograd.record():
            [slope] = mx.autograd.grad(function(x), [x], create_graph=True)
        assert_same(mx.autograd.grad(slope, [x])[0].asnumpy(), want.asnumpy())


def test_bad_calls():
    check_refused("elemwise_add", [values(2, 3), values(3, 2)])
    check_refused("broadcast_add", [values(2, 3), values(2, 2)])
    check_refused("broadcast_add", [values(2), values(2, dtype="float64")])
    check_refused("Activation", [values(2)], act_type="swish")
    check_refused("Activation", [values(2)])
    check_refused("clip", [values(2)], a_min=0, a_max=1, colour="red")
    check_refused("LeakyReLU", [values(2, 3), values(4)], act_type="prelu")


def test_hypot_of_extreme_values():
    a = np.array([2e38, 3e-40, np.inf, np.nan, np.nan, 0], "float32")
    b = np.array([2e38, 4e-40, np.nan, -np.inf, 1, -0.0], "float32")
    np.testing.assert_array_equal(run("_hypot", [a, b])[0], np.hypot(a, b))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "int64"])
@pytest.mark.parametrize("largest", [2**31 - 128, 2**31, 2**40])
def test_floats_become_integers_by_truncating_and_wrapping(dtype, largest):
    floats = np.float32([*np.linspace(-700.7, 700.7, 3001), largest, -largest])
    [got] = run("Cast", [floats], dtype=dtype)
    np.testing.assert_array_equal(got, floats.astype("int64").astype(dtype))
