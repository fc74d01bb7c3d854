"""Linear algebra, against the original and, where signs are arbitrary, against the definitions."""

import itertools

import mxnet as mx
import numpy as np
import numpy_check
import pytest
from operator_check import check, check_refused, gradients_of, refusal, run, values

BOTH = [False, True]
TOLERANCES = {"float32": 2e-4, "float64": 1e-9}


@pytest.fixture(params=TOLERANCES)
def dtype(request):
    return request.param


def transposed(a):
    return np.swapaxes(a, -1, -2)


def regular(*shape, dtype="float64"):
    return values(*shape, dtype=dtype) + 2 * shape[-1] * np.eye(shape[-1], dtype=dtype)


def definite(*shape, dtype="float64"):
    a = regular(*shape, dtype=dtype)
    return a @ transposed(a)


def compare(name, *inputs, **params):
    return check(name, inputs, TOLERANCES[inputs[0].dtype.name], gradients=True, **params)


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-10 * max(1, np.abs(want).max()))


@pytest.mark.parametrize(("flip_a", "flip_b"), itertools.product(BOTH, BOTH))
@pytest.mark.parametrize("axis", [-2, 0, 1])
def test_general_products(flip_a, flip_b, axis, dtype):
    def operand(rows, columns, flipped=False):
        matrices = values(2, 3, rows, columns, dtype=dtype)
        return np.moveaxis(transposed(matrices) if flipped else matrices, -2, axis)

    a, b = operand(4, 5, flip_a), operand(5, 6, flip_b)
    params = {"transpose_a": flip_a, "transpose_b": flip_b, "axis": axis, "alpha": 1.5}
    compare("_linalg_gemm2", a, b, **params)
    compare("_linalg_gemm", a, b, operand(4, 6), beta=-2, **params)


@pytest.mark.parametrize("name", ["_linalg_trmm", "_linalg_trsm"])
@pytest.mark.parametrize(("flip", "right", "lower"), itertools.product(BOTH, BOTH, BOTH))
def test_triangular_products(name, flip, right, lower, dtype):
    b = values(*((2, 5, 3) if right else (2, 3, 5)), dtype=dtype)
    a = regular(2, 3, 3, dtype=dtype)
    compare(name, a, b, transpose=flip, rightside=right, lower=lower, alpha=-2)


@pytest.mark.parametrize("batch", [(), (2, 3)])
def test_factors_inverses_and_determinants(batch, dtype):
    a, wide = values(*batch, 4, 4, dtype=dtype), values(*batch, 3, 5, dtype=dtype)
    for lower in BOTH:
        compare("_linalg_potrf", definite(*batch, 4, 4, dtype=dtype), lower=lower)
        compare("_linalg_potri", regular(*batch, 4, 4, dtype=dtype), lower=lower)
        compare("_linalg_syrk", wide, transpose=lower, alpha=2)
    for name in ["inverse", "det", "slogdet", "gelqf", "syevd"]:
        compare(f"_linalg_{name}", a)
    compare("_linalg_gelqf", wide)
    compare("_linalg_sumlogdiag", regular(*batch, 4, 4, dtype=dtype))


@pytest.mark.parametrize("offset", [-2, 0, 1])
def test_diagonals_and_triangles(offset):
    compare("_linalg_extractdiag", values(2, 4, 4), offset=offset)
    compare("_linalg_makediag", values(2, 3), offset=offset)
    for lower in BOTH:
        compare("_linalg_extracttrian", values(2, 4, 4), offset=offset, lower=lower)
        compare("_linalg_maketrian", values(6), offset=offset, lower=lower)


@pytest.mark.parametrize(
    ("expression", "inputs"),
    [
        ("cholesky(a)", [definite(2, 4, 4)]),
        ("svd(a)", [values(2, 3, 5)]),
        ("svd(a)", [values(4, 4)]),
        ("solve(a, b)", [regular(2, 3, 3), values(2, 3, 4)]),
        ("tensorinv(a, ind=1)", [regular(6, 6).reshape(6, 2, 3)]),
        ("tensorsolve(a, b, axes=(0, 1))", [regular(6, 6).reshape(2, 3, 6), values(6)]),
        ("pinv(a)", [values(2, 5, 3)]),
        ("pinv(a, b)", [values(2, 3, 5), np.array([0.01, 0.7])]),
        ("eigvalsh(a, UPLO='U')", [values(2, 4, 4)]),
        ("det(a)", [values(3, 3)]),
    ],
)
def test_numpy_functions(expression, inputs, dtype):
    inputs = [value.astype(dtype) for value in inputs]
    numpy_check.check(
        f"np.linalg.{expression}", *inputs, gradients=True, tolerance=TOLERANCES[dtype]
    )


@pytest.mark.parametrize("order", [2, -2, "'nuc'"])
@pytest.mark.parametrize("axis", [(1, 2), (2, 0)])
def test_norms_of_singular_values(order, axis):
    expression = f"np.linalg.norm(a, ord={order}, axis={axis})"
    numpy_check.check_with_numpy(expression, values(2, 5, 3))
    numpy_check.check_slopes(expression, values(2, 5, 3))


def linalg(expression, a):
    return [x.asnumpy() for x in numpy_check.call(f"np.linalg.{expression}", [a])["outputs"]]


@pytest.mark.parametrize("n", [1, 5, 150])
@pytest.mark.parametrize("kind", ["full", "rank 2", "ones", "zeros", "identity"])
def test_decompositions_rebuild_their_matrix(n, kind):
    """The largest size takes the blocked and recursive algorithms."""
    wide = {
        "full": values(n, 2 * n, dtype="float64"),
        "rank 2": values(n, 2, dtype="float64") @ values(2, 2 * n, dtype="float64"),
        "ones": np.ones((n, 2 * n)),
        "zeros": np.zeros((n, 2 * n)),
        "identity": np.eye(n, 2 * n),
    }[kind]
    q, lower = run("_linalg_gelqf", [wide])
    assert_close(lower @ q, wide)
    assert_close(q @ q.T, np.eye(n))
    u, singular, v = linalg("svd(a)", wide)
    assert_close(u * singular @ v, wide)
    assert_close(v @ v.T, np.eye(n))
    assert_close(linalg("pinv(a, 1e-10)", wide.T)[0], np.linalg.pinv(wide.T, 1e-10))
    symmetric = wide @ wide.T
    for solver in ["eigh(a)", "eig(a)"]:
        eigenvalues, vectors = linalg(solver, symmetric)
        assert_close(symmetric @ vectors, vectors * eigenvalues)
        assert_close(np.linalg.norm(vectors, axis=0), np.ones(n))
    shifted = symmetric + n * np.eye(n)
    assert_close(linalg("inv(a)", shifted)[0] @ shifted, np.eye(n))
    assert_close(linalg("cholesky(a)", shifted)[0], np.linalg.cholesky(shifted))


def test_matrices_that_threads_solve_in_parts():
    a, b = (
        regular(210, 210)[np.random.RandomState(0).permutation(210)],
        values(210, 200, dtype="float64"),
    )
    assert_close(run("_linalg_inverse", [a])[0] @ a, np.eye(210))
    with mx.np_shape():
        solution = mx.np.linalg.solve(*(mx.np.array(each, dtype="float64") for each in (a, b)))
    assert_close(a @ solution.asnumpy(), b)
    [inverse] = run("_linalg_potri", [np.linalg.cholesky(a @ a.T)])
    assert_close(inverse @ a @ a.T, np.eye(210))
    assert (inverse == inverse.T).all()


@pytest.mark.parametrize("n", [1, 5, 8, 9, 17, 63, 64, 65, 71, 130, 200])
def test_elimination_across_strips_and_panels(n, dtype):
    def close(got, want):
        tolerance = {"float32": 1e-5, "float64": 1e-12}[dtype]
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max())

    a = regular(n, n, dtype=dtype)[np.random.RandomState(n).permutation(n)]
    close(run("_linalg_inverse", [a])[0], np.linalg.inv(a.astype("f8")))
    close(np.ravel(run("_linalg_slogdet", [a])[:2]), np.linalg.slogdet(a.astype("f8")))
    symmetric = definite(n, n, dtype=dtype)
    [factor] = run("_linalg_potrf", [np.tril(symmetric)])
    close(factor, np.linalg.cholesky(symmetric.astype("f8")))
    close(run("_linalg_potri", [factor])[0], np.linalg.inv(symmetric.astype("f8")))
    for lower, columns in itertools.product(BOTH, [1, 19]):
        a, b = regular(n, n, dtype=dtype), values(n, columns, dtype=dtype)
        triangle = (np.tril if lower else np.triu)(a).astype("f8")
        close(
            run("_linalg_trsm", [a, b], lower=lower, alpha=3)[0], 3 * np.linalg.solve(triangle, b)
        )


@pytest.mark.parametrize(("flip", "right", "lower"), itertools.product(BOTH, BOTH, BOTH))
def test_a_triangle_that_is_multiplied_in_bands(flip, right, lower):
    a, b = values(2, 259, 259), values(2, 259, 259, seed=1)
    compare("_linalg_trmm", a, b, transpose=flip, rightside=right, lower=lower, alpha=0.5)


def test_a_large_matrix_with_two_equal_rows_is_singular():
    a = values(150, 150, dtype="float64")
    a[140] = a[3]
    assert "singular" in refusal("_linalg_inverse", [a])


def test_eigenvalues_of_a_shuffled_triangle_are_its_diagonal():
    order = [3, 0, 5, 1, 4, 2]
    a = (np.tril(values(6, 6, dtype="float64"), -1) + np.diag([1, 1, 1, 1, 2, 3]))[order][:, order]
    eigenvalues, vectors = linalg("eig(a)", a)
    assert sorted(eigenvalues) == [1, 1, 1, 1, 2, 3]
    assert_close(a @ vectors, vectors * eigenvalues)


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_extreme_magnitudes(scale):
    a = definite(4, 4)
    for solver in ["svd(a)[1]", "eigvalsh(a)", "eigvals(a)"]:
        assert_close(np.sort(linalg(solver, a * scale)[0]) / scale, np.linalg.eigvalsh(a))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_matrix_that_is_not_finite_gives_nan_and_spares_its_batch(value):
    a = definite(2, 40, 40)
    a[0, 3, 1] = value
    for solver in ["svd(a)", "eig(a)", "eigh(a)", "pinv(a)", "norm(a, 'nuc', (1, 2))"]:
        for output in linalg(solver, a):
            assert np.isnan(output[0]).all() and np.isfinite(output[1]).all(), solver
    for name in ["gelqf", "syevd", "slogdet"]:
        output = run(f"_linalg_{name}", [a])[-1]
        assert not np.isfinite(output[0]).all() and np.isfinite(output[1]).all(), name
    assert "matrix 0: the matrix is not positive definite" in refusal("_linalg_potrf", [a])


def test_singular_matrices():
    ones = np.ones((3, 3))
    assert run("_linalg_det", [ones]) == [0]
    assert run("_linalg_slogdet", [ones]) == [0, -np.inf]
    assert not gradients_of("_linalg_det", [ones], {}, [0])[0].asnumpy().any()
    assert "singular" in refusal("_linalg_inverse", [ones])
    assert "singular" in refusal("_linalg_potri", [0 * ones])
    assert "singular" in numpy_check.refusal("np.linalg.solve(a, a)", ones)
    assert "complex" in numpy_check.refusal("np.linalg.eig(a)", np.array([[0, 1], [-1, 0.0]]))


def test_matrices_of_no_rows():
    assert linalg("det(a)", np.ones((2, 0, 0)))[0].tolist() == [1, 1]
    assert linalg("pinv(a)", np.ones((0, 3)))[0].shape == (3, 0)


@pytest.mark.parametrize(
    ("name", "shapes", "params"),
    [
        ("gemm2", [(2, 3), (2, 3)], {}),
        ("gemm2", [(2, 3, 3), (1, 3, 3)], {}),
        ("gemm2", [(3, 3), (3, 3)], {"axis": 1}),
        ("gemm", [(2, 3), (3, 2), (1, 2)], {}),
        ("trsm", [(3, 3), (2, 3)], {}),
        ("gelqf", [(3, 2)], {}),
        ("inverse", [(3, 2)], {}),
        ("det", [(3,)], {}),
        ("extractdiag", [(3, 3)], {"offset": 3}),
        ("maketrian", [(4,)], {}),
    ],
)
def test_bad_shapes(name, shapes, params):
    check_refused(f"_linalg_{name}", [values(*shape) for shape in shapes], **params)


def test_the_eigenvectors_of_a_large_defective_matrix():
    jordan = 2 * np.eye(60) + np.eye(60, k=1)
    eigenvalues, vectors = (x.asnumpy() for x in mx.np.linalg.eig(mx.np.array(jordan, "float64")))
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=0), 1)
    np.testing.assert_allclose(jordan @ vectors, vectors * eigenvalues, atol=1e-10)
