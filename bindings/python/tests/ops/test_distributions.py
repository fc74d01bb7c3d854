"""The samplers beyond uniform and normal, against NumPy's, and densities, against the original."""

import mxnet as mx
import numpy as np
import numpy_check
import pytest
from operator_check import check, refusal, run, values

COUNT = 20_000
REFERENCE = np.random.RandomState(0)


@pytest.fixture(autouse=True)
def seed():
    mx.random.seed(1)


def reference(name, *parameters, **options):
    return np.sort(getattr(REFERENCE, name)(*parameters, size=5 * COUNT, **options))


def assert_follows(sample, law):
    """A Kolmogorov-Smirnov test against a `reference` sample. It suits discrete laws too."""
    points, counts = np.unique(sample.astype("float64"), return_counts=True)
    expected = np.searchsorted(law, points, side="right") / law.size
    assert np.abs(expected - counts.cumsum() / sample.size).max() < 2.5 / sample.size**0.5


def draw(expression, *inputs):
    return numpy_check.run(expression, *map(np.float32, inputs))


@pytest.mark.parametrize(
    ("name", "params", "law"),
    [
        ("gamma", {"alpha": 0.3, "beta": 2}, reference("gamma", 0.3, 2)),
        ("gamma", {"alpha": 9, "beta": 0.5}, reference("gamma", 9, 0.5)),
        ("exponential", {"lam": 4}, reference("exponential", 0.25)),
        ("poisson", {"lam": 3}, reference("poisson", 3)),
        ("poisson", {"lam": 500}, reference("poisson", 500)),
        ("negative_binomial", {"k": 3, "p": 0.4}, reference("negative_binomial", 3, 0.4)),
        (
            "generalized_negative_binomial",
            {"mu": 2, "alpha": 0.5},
            reference("negative_binomial", 2, 0.5),
        ),
        ("generalized_negative_binomial", {"mu": 2, "alpha": 0}, reference("poisson", 2)),
    ],
)
def test_classic_samplers(name, params, law):
    assert_follows(run(f"random_{name}", [], shape=COUNT, **params)[0], law)
    assert_follows(
        getattr(mx.nd.random, f"{name}_like")(mx.nd.zeros(COUNT), **params).asnumpy(), law
    )
    arrays = [np.array([1.0, value]) for value in params.values()]
    assert_follows(run(f"_sample_{name}", arrays, shape=COUNT)[0][1], law)


@pytest.mark.parametrize(
    ("function", "parameters"),
    [
        ("uniform", (1, 3)),
        ("normal", (1, 3)),
        ("gumbel", (1, 3)),
        ("logistic", (1, 3)),
        ("gamma", (2, 3)),
        ("exponential", (3,)),
        ("rayleigh", (3,)),
        ("weibull", (3,)),
        ("pareto", (3,)),
        ("power", (3,)),
    ],
)
def test_numpy_samplers(function, parameters):
    law = reference(function, *parameters)
    assert_follows(draw(f"np.random.{function}(*{parameters}, size={COUNT})"), law)
    *numbers, last = parameters
    by_column = draw(f"np.random.{function}(*{numbers}, a, size=({COUNT}, 2))", [9, last])
    assert_follows(by_column[:, 1], law)
    by_row = draw(f"np.random.{function}(*{numbers}, a, size=(3, 2, {COUNT}))", [[9], [last]])
    assert_follows(by_row[2, 1], law)


def test_bernoulli():
    assert_follows(draw(f"npx.random.bernoulli(0.2, size={COUNT})"), reference("binomial", 1, 0.2))
    by_logit = draw(f"npx.random.bernoulli(logit=a, size={COUNT}, dtype='bool')", [np.log(4)])
    assert_follows(by_logit, reference("binomial", 1, 0.8))


def test_classes_follow_their_weights():
    weights = np.array([0.1, 0, 0.6, 0.3, 0])
    law = reference("choice", 5, p=weights)
    both = np.stack([weights[::-1], weights])
    classes, logs = run("_sample_multinomial", [both], shape=COUNT, get_prob=True)
    assert_follows(classes[1], law)
    np.testing.assert_allclose(logs[1], np.log(weights[classes[1]]))
    assert_follows(draw(f"np.random.choice(5, {COUNT}, p=a)", weights), law)
    assert_follows(draw(f"np.random.choice(5, {COUNT})"), reference("randint", 0, 5))
    counts = draw(f"np.random.multinomial(50, a, {COUNT})", weights)
    assert (counts.sum(axis=1) == 50).all() and not counts[:, [1, 4]].any()
    assert_follows(counts[:, 3], reference("binomial", 50, 0.3))


def test_draws_without_replacement():
    assert sorted(draw("np.random.choice(100, 100, replace=False)")) == list(range(100))
    assert len(set(draw("np.random.choice(2**60, 9, replace=False)"))) == 9
    assert sorted(draw("np.random.choice(a, 3, replace=False)", [7, 8, 9])) == [7, 8, 9]
    weighted = "np.random.choice(4, 3, replace=False, p=a)"
    orders = np.array([draw(weighted, [0.7, 0, 0.2, 0.1]) for _ in range(300)])
    assert (np.sort(orders) == [0, 2, 3]).all()
    assert_follows(orders[:, 0] == 0, reference("binomial", 1, 0.7))
    classes, tries = run("_sample_unique_zipfian", [], range_max=20, shape=(3, 20))
    assert (np.sort(classes) == np.arange(20)).all() and (tries > 20).all()


@pytest.mark.parametrize(
    "expression",
    [
        *(f"np.random.{name}(1, a)" for name in ["normal", "gumbel", "logistic", "gamma"]),
        *(f"np.random.{name}(a)" for name in ["exponential", "rayleigh", "weibull", "pareto"]),
        "np.random.power(a)",
        "npx.random.bernoulli(a)",
        "np.random.normal(a, size=3)",
    ],
)
def test_bad_numpy_parameters(expression):
    numpy_check.check_refused(expression, np.float32([0.5, -1]))


def test_parameters_that_could_hang_a_sampler():
    assert not run("_sample_poisson", [np.float32([-1, -np.inf])])[0].any()
    assert "p must lie in" in refusal("random_negative_binomial", [], p=0, shape=1)
    assert "distinct" in refusal("_sample_unique_zipfian", [], range_max=3, shape=(1, 4))
    assert "NaN" in refusal("_sample_multinomial", [np.full(3, np.nan)])
    assert "distinct" in numpy_check.refusal("np.random.choice(3, 4, replace=False)")
    odd = np.array([np.nan, np.inf, 0])
    np.testing.assert_array_equal(run("_sample_poisson", [odd])[0], odd)
    np.testing.assert_array_equal(run("_sample_gamma", [odd, np.ones(3)])[0], odd)


@pytest.mark.parametrize("is_log", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("law", "count"),
    [
        *((law, 1) for law in ["exponential", "poisson", "dirichlet"]),
        *((law, 2) for law in ["uniform", "normal", "gamma", "negative_binomial"]),
        ("generalized_negative_binomial", 2),
    ],
)
def test_densities(law, count, dtype, is_log):
    samples = values(2, 3, 3, dtype=dtype, low=0.5, high=3)
    parameters = [values(2, 3, dtype=dtype, low=low, high=low + 0.3) for low in (0.2, 0.6)]
    check(f"random_pdf_{law}", [samples, *parameters[:count]], 1e-4, gradients=True, is_log=is_log)
