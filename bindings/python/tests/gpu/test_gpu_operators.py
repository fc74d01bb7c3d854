"""The GPU's own kernels, at the sizes and on the values that the sweep's small rows leave out."""

import mxnet as mx
import numpy as np
import pytest
from gpu_check import IS_SIMULATED, like_the_cpu, on, staged_in
from operator_check import call, gradients_of, values
from oracle import Raised
from tracing import profiled

# A GPU of many processors takes wide loads and splits its sums only for larger arrays.
ROWS = 40 if IS_SIMULATED else 4000


def check(name, inputs, gradients=(), tolerance=None, training=True, **params):
    def compute():
        outputs = call(name, inputs, params, training)
        return outputs, gradients_of(name, inputs, params, gradients, training) if gradients else []

    with profiled() as events:
        like_the_cpu(compute, tolerance=tolerance)
    assert staged_in(events) == set()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("width", [8, 24, 37, 128, 2104])
def test_lines_and_columns(width, dtype):
    x, vector = values(ROWS, width, dtype=dtype), values(width, dtype=dtype)
    loose = {"float16": 1e-2, "float32": 5e-5}.get(dtype)
    check("LayerNorm", [x, vector, vector], [0, 1, 2], loose)
    check("log_softmax", [x], [0], loose)
    check("softmax", [x], [0], loose, axis=0)
    check("broadcast_mul", [x, vector[None]], [0, 1], loose)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(
    "shape, axis", [((ROWS, 5, 4, 4), 1), ((ROWS, 3, 7), 1), ((ROWS, 9, 40), 2)]
)
def test_batch_norm(shape, axis, dtype):
    vectors = [values(shape[axis], low=0.5, seed=seed) for seed in range(4)]
    inputs = [values(*shape, dtype=dtype) + 30, *vectors]
    check(
        "BatchNorm",
        inputs,
        [0, 1, 2],
        5e-3 if dtype == "float16" else 1e-4,
        axis=axis,
        fix_gamma=False,
    )


def test_views_that_start_between_wide_loads():
    def compute():
        x = mx.nd.array(values(ROWS * 16 + 1))
        rows = x[1:].reshape((-1, 16))
        return x[1:] + x[:-1], rows.sum(0), rows.sum(1), rows.softmax(), rows.T * 2

    like_the_cpu(compute)


def test_a_large_mean_an_outlier_and_infinity_in_the_moments():
    x = values(4, 50 * ROWS) + np.float32([[1e4], [0], [0], [0]])
    x[1, 0], x[2, 0], x[3, 7] = 1e6, np.inf, np.inf
    got, want = (
        on(context, call, "moments", [x], {"axes": 1}, False) for context in (mx.gpu(), mx.cpu())
    )
    np.testing.assert_allclose(got["outputs"], want["outputs"], rtol=1e-6)


@pytest.mark.parametrize("axis", [0, 1])
def test_running_sums(axis):
    x = values(30, 20, dtype="float16")
    np.testing.assert_array_equal(
        mx.nd.cumsum(mx.nd.array(x, mx.gpu(), x.dtype), axis=axis).asnumpy(), x.cumsum(axis)
    )
    check("cumsum", [values(70, 45)], [0], axis=axis)


def test_a_norm_whose_squares_leave_the_range():
    x = values(3, 50, dtype="float64") * [[1e200], [1e-200], [0]]
    got = mx.nd.array(x, mx.gpu(), "float64").norm(axis=1).asnumpy()
    np.testing.assert_allclose(got, np.hypot.reduce(x, axis=1), rtol=1e-14)


@pytest.mark.parametrize("size", [(1, 1), (3, 20), (14, 5)])
@pytest.mark.parametrize("corners", [False, True])
def test_resizing(size, corners):
    for image in [values(2, 3, 7, 6), values(1, 2, 1, 1)]:
        form = {"height": size[0], "width": size[1], "align_corners": corners}
        check("_contrib_BilinearResize2D", [image], [0], **form)


@pytest.mark.parametrize(
    "form", [{}, {"sample_ratio": 2, "aligned": True}, {"position_sensitive": True}]
)
def test_regions(form):
    regions = [[0, 1, 2, 13, 9], [1, -9, -3, 30, 40], [-1, 0, 0, 5, 5], [1, 6, 6, 6, 5]]
    regions += [[0, -1e5, 2, 1e5, 4], [1, np.nan, 0, 3, 3]]
    inputs = [values(2, 12, 7, 8), np.float32(regions)]
    check("_contrib_ROIAlign", inputs, [0], 1e-4, pooled_size=(2, 3), spatial_scale=0.5, **form)


def boxes(*shape):
    corners = values(*shape, 2, low=0, high=10)
    return np.concatenate([corners, corners + values(*shape, 2, low=1, high=5, seed=1)], -1)


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"id_index": 0, "background_id": 1, "valid_thresh": 0.3, "overlap_thresh": 0.2},
        {"id_index": 0, "force_suppress": True, "topk": 90, "out_format": "center"},
        {"topk": 0, "in_format": "center"},
    ],
)
def test_suppression(form):
    classes, scores = (
        values(2, 300, 1, low=0, high=3).round(),
        values(2, 300, 1, low=-0.2, high=1).round(2),
    )
    scores[0, 5] = np.nan
    check("_contrib_box_nms", [np.concatenate([classes, scores, boxes(2, 300)], -1)], [0], **form)


@pytest.mark.parametrize("normalization", ["null", "batch", "valid"])
@pytest.mark.parametrize(
    "form", [{"multi_output": True}, {"preserve_shape": True, "smooth_alpha": 0.1}]
)
def test_softmax_output(form, normalization):
    labels = np.float32([[0, 1, -1, 3], [2, 7, 1, 1]])
    options = {
        "use_ignore": True,
        "ignore_label": 1,
        "grad_scale": 3,
        "normalization": normalization,
    }
    check("SoftmaxOutput", [values(2, 4, 4), labels], [0], **form, **options)


def test_sequences_and_coordinates():
    x, lengths = values(4, 3, 2), np.float32([0, 3, 2.5])
    for name, axis in [("SequenceReverse", 0), ("SequenceLast", 0), ("SequenceLast", 1)]:
        check(name, [x.swapaxes(0, axis), lengths], [0], use_sequence_length=True, axis=axis)
    coordinates = np.float32([[0, -1, 3, 0], [2, -3, 0, 2]])
    check("gather_nd", [x, coordinates], [0])
    check("scatter_nd", [values(4, 2), coordinates], shape=x.shape)


@pytest.mark.parametrize(
    "name, inputs, params",
    [
        ("gather_nd", [values(4, 3), np.float32([[0, 4], [1, 1]])], {}),
        ("scatter_nd", [values(2), np.float32([[0, 1], [1, -4]])], {"shape": (4, 3)}),
        ("take", [values(4, 3), np.float32([4])], {"mode": "raise"}),
        ("SequenceLast", [values(2, 2), np.float32([1, 3])], {"use_sequence_length": True}),
        ("softmax_cross_entropy", [values(2, 3), np.float32([0, 3])], {}),
        (
            "_contrib_ROIAlign",
            [values(1, 1, 4, 4), np.float32([[1, 0, 0, 2, 2]])],
            {"pooled_size": (1, 1), "spatial_scale": 1},
        ),
        (
            "_contrib_box_encode",
            [
                np.ones((1, 1), "f"),
                np.ones((1, 1), "f"),
                boxes(1, 1),
                boxes(1, 1),
                values(4),
                values(4),
            ],
            {},
        ),
    ],
)
def test_a_bad_index_is_the_error_that_it_is_on_the_cpu(name, inputs, params):
    got, want = (on(context, call, name, inputs, params, False) for context in (mx.gpu(), mx.cpu()))
    assert isinstance(want, Raised) and got == want and got.message == want.message


@pytest.mark.parametrize("scale", [0.5, 0, np.inf, np.nan])
def test_adamw_skips_a_step_on_the_gpu(scale):
    def group(size):
        low = [values(size, dtype="float16", seed=seed) for seed in range(2)]
        return low + [values(size, low=0.1, seed=seed) for seed in range(2, 5)]

    rates = {"lrs": (0.1, 0.2), "wds": (0.01, 0), "etas": (1, 1), "num_weights": 2}
    check("_multi_mp_adamw_update", [*group(16), *group(7), np.float32([scale])], **rates)


def test_a_weight_that_comes_twice_is_updated_twice():
    def compute():
        weight, gradient = mx.nd.array(values(8)), mx.nd.array(values(8, seed=1))
        rates = {"lrs": (0.1, 0.2), "wds": (0.5, 0.5), "num_weights": 2}
        mx.nd.multi_sgd_update(weight, gradient, weight, gradient, out=[weight, weight], **rates)
        return weight

    like_the_cpu(compute)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_normal_draws(dtype):
    def draw():
        mx.random.seed(5, mx.gpu())
        return mx.nd.random.normal(3, 2, 50_001, dtype, mx.gpu()).asnumpy().astype("float64")

    z = (draw() - 3) / 2
    np.testing.assert_array_equal(draw(), z * 2 + 3)
    assert abs(z.mean()) < 0.02 and abs(z.std() - 1) < 0.02 and abs((z[1:] * z[:-1]).mean()) < 0.02
    shares = [(z < limit).mean() for limit in (-2, -1, 0, 1, 2)]
    np.testing.assert_allclose(shares, [0.0228, 0.1587, 0.5, 0.8413, 0.9772], atol=0.008)


def test_normal_draws_around_arrays():
    means, deviations = (mx.nd.array(numbers, mx.gpu()) for numbers in ([-10, 100], [0.5, 4]))
    draws = mx.nd.random.normal(means, deviations, 5000).asnumpy()
    np.testing.assert_allclose([draws.mean(1), draws.std(1)], [[-10, 100], [0.5, 4]], rtol=0.05)


def gradient_of_products(name, length):
    x = np.random.default_rng(0).uniform(0.5, 1.5, (4, length))
    x[1:, 0], x[2, -1], x[3, length // 2] = 0, 0, np.nan
    x = mx.nd.array(x.T, dtype="float64")
    x.attach_grad()
    with mx.autograd.record():
        y = getattr(mx.nd, name)(x, axis=0)
    y.backward()
    return x.grad


@pytest.mark.parametrize("length", [1, 2, 3, 9, 18])
@pytest.mark.parametrize("name", ["prod", "nanprod"])
def test_the_gradient_of_a_product_with_zeros(name, length):
    like_the_cpu(gradient_of_products, name, length)
