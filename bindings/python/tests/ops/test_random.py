"""Random operators. The numbers are not the original's, so these test distributions and seeding."""

import collections
import math

import mxnet as mx
import numpy as np
import pytest
from fresh_process import run_fresh
from oracle import agree, both_refuse

FLOATS = ["float16", "float32", "float64"]
COUNT = 40_000
random = mx.nd.random


@pytest.fixture(autouse=True)
def seed():
    mx.random.seed(1)


def assert_follows(sample, cdf):
    """A Kolmogorov-Smirnov test, with room for the rounding of float16."""
    ordered = np.sort(sample.astype("float64").ravel())
    expected = np.arange(0.5, ordered.size) / ordered.size
    assert np.abs(cdf(ordered) - expected).max() < 2.5 / math.sqrt(ordered.size)


def assert_uniform(sample, low, high):
    assert low <= sample.min() and sample.max() < high
    assert_follows(sample, lambda x: (x - low) / (high - low))


def assert_normal(sample, mean, deviation):
    erf = np.vectorize(math.erf)
    assert_follows(sample, lambda x: (1 + erf((x - mean) / deviation / math.sqrt(2))) / 2)


@pytest.mark.parametrize("dtype", FLOATS)
def test_distributions(dtype):
    like = mx.nd.zeros(COUNT, dtype=dtype)
    assert_uniform(random.uniform(-1, 3, COUNT, dtype).asnumpy(), -1, 3)
    assert_uniform(random.uniform_like(like, low=2, high=4).asnumpy(), 2, 4)
    assert_normal(random.normal(1, 2, COUNT, dtype).asnumpy(), 1, 2)
    assert_normal(random.normal_like(like, loc=-1, scale=0.5).asnumpy(), -1, 0.5)


@pytest.mark.parametrize("dtype", FLOATS)
def test_one_distribution_per_element(dtype):
    first, second = [-2, 0, 1], [1, 4, 2]
    parameters = [mx.nd.array(column, dtype=dtype) for column in (first, second)]
    for draw, verify in [(random.uniform, assert_uniform), (random.normal, assert_normal)]:
        samples = draw(*parameters, shape=(100, 101), dtype=dtype).asnumpy()
        for sample, a, b in zip(samples, first, second, strict=True):
            verify(sample, a, b)


@pytest.mark.parametrize(("dtype", "low"), [("int32", 2**31 - 7), ("int64", -(2**62) - 1)])
def test_randint(dtype, low):
    counts = collections.Counter(random.randint(low, low + 7, COUNT, dtype).asnumpy().tolist())
    assert sorted(counts) == list(range(low, low + 7))
    np.testing.assert_allclose(list(counts.values()), COUNT / 7, rtol=0.06)


def test_shuffle_gives_every_order_of_whole_rows():
    x = mx.nd.array([[0, 1], [2, 3], [4, 5]], dtype="int8")
    counts = collections.Counter(random.shuffle(x).asnumpy().tobytes() for _ in range(1800))
    assert all(sorted(order[::2]) == [0, 2, 4] and order[1] == order[0] + 1 for order in counts)
    np.testing.assert_allclose(list(counts.values()), [300] * 6, rtol=0.25)


def test_shuffle_in_place():
    x = mx.nd.arange(COUNT)
    shuffled = random.shuffle(x, out=x).asnumpy()
    assert np.array_equal(np.sort(shuffled), np.arange(COUNT))
    assert abs(np.corrcoef(shuffled, np.arange(COUNT))[0, 1]) < 0.02


def shapes_and_dtypes():
    low, high = mx.nd.zeros((2, 3), dtype="float64"), mx.nd.ones((2, 3), dtype="float64")
    arrays = [
        random.uniform(),
        random.normal(shape=(2, 3), dtype="float16"),
        random.normal(out=mx.nd.empty((4, 2), dtype="float64")),
        random.randint(0, 5),
        random.randint(0, 5, out=mx.nd.empty(3, dtype="int64")),
        random.uniform(low, high),
        random.normal(low, high, shape=4, dtype="float64"),
        random.uniform_like(low),
    ]
    noise = mx.sym.var("x") + mx.sym.random.normal()
    inferred = noise.infer_shape(x=(2, 5)), noise.infer_type(x="float32")
    return [(array.shape, array.dtype) for array in arrays], inferred


def test_shapes_and_dtypes_are_the_originals():
    agree(shapes_and_dtypes)


def with_a_stray_input():
    return mx.sym.random.normal(shape=2, data=mx.sym.var("x")).list_arguments()


def test_a_sampler_without_inputs_ignores_named_ones():
    assert agree(with_a_stray_input) == []


def draw_all():
    arrays = [random.uniform(shape=99_999), random.normal(shape=99_999), random.randint(0, 99, 999)]
    arrays += [random.gamma(0.5, shape=9999), random.negative_binomial(3, 0.01, shape=9999)]
    return np.concatenate([array.asnumpy() for array in [*arrays, random.shuffle(arrays[0])]])


def test_a_seed_repeats_and_calls_and_blocks_differ():
    first, second = draw_all(), draw_all()
    mx.random.seed(1)
    assert np.array_equal(draw_all(), first)
    mx.random.seed(2)
    assert np.mean(draw_all() == first) < 0.01 and np.mean(second == first) < 0.01
    assert np.unique(first[:99_999]).size > 99_000


def print_seeded_sum():
    mx.random.seed(1)
    print(float(draw_all().sum()))


def test_numbers_do_not_depend_on_the_thread_count():
    assert float(run_fresh(print_seeded_sum, OMP_NUM_THREADS="1").stdout) == draw_all().sum()


def draw(name, *args, **kwargs):
    return getattr(random, name)(*args, **kwargs)


def test_refusals():
    both_refuse(draw, "uniform", 2, 1)
    both_refuse(draw, "normal", 0, 0)
    both_refuse(draw, "randint", 2, 1)
    both_refuse(draw, "uniform", dtype="int32")
    both_refuse(draw, "randint", 0, 1, dtype="float32")
    for low, high in [(3, 3), (0, 2**31 + 1)]:
        with pytest.raises(mx.MXNetError, match="_random_randint"):
            random.randint(low, high).wait_to_read()


def test_a_bad_parameter_fails_when_the_result_is_read():
    dependant = random.normal(0, -1, (2, 2)) + 1
    with pytest.raises(mx.MXNetError, match="scale must be positive"):
        dependant.asnumpy()


def dropping_layers():
    x = mx.nd.ones((2, 2, 2))
    options = {"state_size": 2, "num_layers": 2, "mode": "rnn_tanh", "p": 0.5}
    yield mx.nd.Dropout(x)
    yield mx.nd.LeakyReLU(x, act_type="rrelu")
    yield mx.nd.RNN(x, mx.nd.ones(24), x, **options)
    yield mx.nd.CachedOp(mx.sym.Dropout(mx.sym.var("x")))(x)
    yield mx.sym.Dropout(mx.sym.var("x")).bind(mx.cpu(), [x]).forward()[0]


def test_inference_leaves_the_stream_where_it_is():
    mx.random.seed(5)
    want = mx.nd.random.uniform(shape=4).asnumpy()
    mx.random.seed(5)
    for output in dropping_layers():
        output.wait_to_read()
    assert (mx.nd.random.uniform(shape=4).asnumpy() == want).all()
