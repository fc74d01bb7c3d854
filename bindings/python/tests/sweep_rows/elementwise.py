"""Elementwise operators and casts, in their classic and NumPy spellings."""

import numpy as np
from operator_check import values
from sweep_row import DEFINED, ZERO, row, rows

# Inside the domain of every function but arccosh.
A, B = (values(2, 3, dtype="float64", low=0.1, high=0.9, seed=seed) for seed in range(2))
WHOLE = np.array([[4, -6, 9], [0, 7, 2]], "int32")


def spelled(pattern, names):
    return " ".join(pattern.format(name) for name in names.split())


SMOOTH = """arccos arcsin arcsinh arctan arctanh cbrt cos cosh degrees exp expm1 log log10 log1p
    log2 negative radians reciprocal sin sinh sqrt square tan tanh"""
STEPS = "ceil fix floor logical_not rint sign trunc"
TESTS = "equal not_equal greater greater_equal"
CLASSIC_TESTS = f"{TESTS} lesser lesser_equal logical_and logical_or logical_xor"
NUMPY_TESTS = f"{TESTS} less less_equal"
ARITHMETIC = "mod power maximum minimum hypot"
REVERSIBLE = "subtract true_divide mod power copysign ldexp arctan2"
INTEGRAL = "lcm bitwise_and bitwise_or bitwise_xor"

CLASSIC = [
    *rows(f"{SMOOTH} abs erf erfinv gamma gammaln rcbrt relu rsqrt sigmoid softsign", [A]),
    row("arccosh", [A + 1]),
    *rows(f"{STEPS} round", [A * 5], gradient=ZERO),
    *rows("elemwise_add elemwise_sub elemwise_mul elemwise_div _grad_add add_n", [A, B]),
    *rows(spelled("_{}", ARITHMETIC), [A, B]),
    *rows(spelled("broadcast_{}", f"add sub mul div {ARITHMETIC}"), [A, B[:1]]),
    *rows(spelled("_{}_scalar", f"plus minus mul div {ARITHMETIC}"), [A], scalar=0.5),
    *rows(spelled("_r{}_scalar", "minus div mod power"), [A], scalar=1.5),
    *rows(spelled("_{0} broadcast_{0}", CLASSIC_TESTS), [A, B], gradient=ZERO),
    *rows(spelled("_{}_scalar", CLASSIC_TESTS), [A], scalar=0.5, gradient=ZERO),
    row("_contrib_div_sqrt_dim", [A]),
]

CASTS = [
    *rows("_copy _copyto", [A]),
    row("BlockGrad", [A], gradient=ZERO),
    row("make_loss", [A], gradient=DEFINED),
    row("_identity_with_attr_like_rhs", [A, B]),
    *rows("Cast amp_cast", [A], dtype="float32"),
    row("amp_multicast", [A, B.astype("float32")], num_outputs=2),
]

NUMPY = [
    *rows(spelled("_npi_{}", f"{SMOOTH} absolute rad2deg deg2rad nan_to_num"), [A]),
    *rows("_npx_relu _npx_sigmoid", [A - 0.5]),
    row("_npi_arccosh", [A + 1]),
    *rows(spelled("_npi_{}", f"{STEPS} around"), [A * 5], gradient=ZERO),
    *rows(spelled("_npi_is{}", "nan inf posinf neginf finite"), [A], gradient=ZERO),
    *rows(spelled("_npi_{}", f"add multiply hypot {REVERSIBLE}"), [A, B[:1] - 0.5]),
    *rows(spelled("_npi_{}_scalar", f"add multiply {REVERSIBLE}"), [A], scalar=-1.5),
    *rows(spelled("_npi_r{}_scalar", REVERSIBLE.replace("copysign", "")), [A], scalar=1.5),
    row("_npi_rcopysign_scalar", [A - 0.5], scalar=1.5, gradient=ZERO),
    *rows(spelled("_npi_{}", NUMPY_TESTS), [A, B[:1]], gradient=ZERO),
    *rows(spelled("_npi_{}_scalar", NUMPY_TESTS), [A], scalar=0.5, gradient=ZERO),
    *rows(spelled("_npi_{}", INTEGRAL), [WHOLE, WHOLE[:1]]),
    *rows(spelled("_npi_{}_scalar", INTEGRAL), [WHOLE], scalar=6),
    row("_npi_bitwise_not", [WHOLE]),
]

ROWS = CLASSIC + CASTS + NUMPY
