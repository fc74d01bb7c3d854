"""Sums of ten million terms of one sign, where a float32 running total is off by several percent.

Every term is the same, which is the worst case, since each rounding then errs the same way.
"""

import mxnet as mx
import numpy as np
import pytest
from mxnet import nd

N = 10**7
TERM = float(np.float32(0.1))
SUM = N * TERM
SIDES = (2500, 4000)
TOLERANCE = 2e-5


def terms(*shape):
    return nd.full(shape, TERM)


def ones(*shape):
    return nd.ones(shape)


def zeros(*shape):
    return nd.zeros(shape)


def gradient(function, x, stype=None):
    """With respect to `x`, for a head that is `TERM` everywhere."""
    x.attach_grad(stype=stype)
    with mx.autograd.record():
        y = function(x)
    y.backward(terms(*y.shape))
    return x.grad


def numpy_op(name, *arrays, **options):
    with mx.np_shape(True):
        result = getattr(mx.np, name)(*(x.as_np_ndarray() for x in arrays), **options)
        return result.reshape(-1).as_nd_ndarray()


def long_row():
    return nd.sparse.csr_matrix((terms(N), np.arange(N), [0, N]), shape=(1, N))


def long_column():
    return nd.sparse.csr_matrix((ones(N), np.zeros(N, "int64"), np.arange(N + 1)), shape=(N, 1))


def convolve(x, weights, operator=nd.Convolution, **options):
    filters, kernel = weights.shape[0], weights.shape[2:]
    return operator(x, weights, kernel=kernel, num_filter=filters, no_bias=True, **options)


def in_graph(function, x):
    """Feature maps are channels-last after a convolution in a plan."""
    channels = x.shape[1]
    options = {"kernel": (1, 1), "num_filter": channels, "no_bias": True}
    maps = mx.sym.Convolution(mx.sym.var("x"), mx.sym.var("w"), **options)
    return nd.CachedOp(function(maps))(x, nd.eye(channels).reshape((channels, channels, 1, 1)))


def mean_pool(F, x, **options):
    return F.Pooling(x, pool_type="avg", **options)


def batch_norm(x, beta):
    channels = beta.shape[0]
    return nd.BatchNorm(x, ones(channels), beta, zeros(channels), ones(channels))


def alternating(*shape):
    """Plus and minus `TERM`, whose squares are the terms."""
    return nd.tile(nd.array([TERM, -TERM]), int(np.prod(shape)) // 2).reshape(shape)


def recurrent_bias(parameters):
    x, state = zeros(10, N // 10, 1), zeros(1, N // 10, 1)
    return nd.RNN(x, parameters, state, state_size=1, num_layers=1, mode="rnn_tanh")


WHOLE_IMAGE = [[0, 0, 0, SIDES[1] - 1, SIDES[0] - 1]]

FORWARD = {
    "sum": (lambda: terms(N).sum(), SUM),
    "sum of columns": (lambda: terms(N, 2).sum(axis=0), SUM),
    "nansum": (lambda: nd.nansum(terms(N)), SUM),
    "mean": (lambda: terms(N).mean(), TERM),
    "norm": (lambda: terms(N).norm() ** 2, SUM * TERM),
    "moments": (lambda: nd.moments(alternating(N))[1], TERM**2),
    "multi_sum_sq": (lambda: nd.multi_sum_sq(terms(N), num_arrays=1), SUM * TERM),
    "cumsum": (lambda: nd.cumsum(terms(N))[-1], SUM),
    "cumsum of columns": (lambda: nd.cumsum(terms(N, 2), axis=0)[-1], SUM),
    "dot of vectors": (lambda: nd.dot(terms(N), ones(N)), SUM),
    "dot": (lambda: nd.dot(terms(3, N), ones(N, 3)), SUM),
    "FullyConnected": (
        lambda: nd.FullyConnected(terms(3, N), ones(3, N), ones(3) * SUM, num_hidden=3),
        2 * SUM,
    ),
    "einsum": (lambda: numpy_op("inner", terms(N), ones(N)), SUM),
    "average": (lambda: numpy_op("average", terms(N)), TERM),
    "Convolution": (lambda: convolve(terms(1, 1, *SIDES), ones(1, 1, *SIDES)), SUM),
    "depthwise": (lambda: convolve(terms(1, 2, *SIDES), ones(2, 1, *SIDES), num_group=2), SUM),
    "sparse dot of a vector": (lambda: nd.sparse.dot(long_row(), ones(N, 1)), SUM),
    "sparse dot": (lambda: nd.sparse.dot(long_row(), ones(N, 2)), SUM),
    "sparse sum": (lambda: nd.sparse.sum(long_row(), axis=1), SUM),
    "global pooling": (lambda: mean_pool(nd, terms(1, 1, *SIDES), global_pool=True), TERM),
    "pooling of a column": (lambda: mean_pool(nd, terms(1, 1, N, 1), kernel=(N - 1, 1)), TERM),
    "pooling of a row": (lambda: mean_pool(nd, terms(1, 1, N), kernel=(N - 1,)), TERM),
    "pooling, channels last": (
        lambda: in_graph(lambda x: mean_pool(mx.sym, x, kernel=(N - 1, 1)), terms(1, 2, N, 1)),
        TERM,
    ),
    "adaptive pooling": (lambda: nd.contrib.AdaptiveAvgPooling2D(terms(1, 1, N, 2), (2, 1)), TERM),
    "ROIAlign": (
        lambda: nd.contrib.ROIAlign(terms(1, 1, *SIDES), nd.array(WHOLE_IMAGE), (1, 1), 1),
        TERM,
    ),
    "PSROIPooling": (
        lambda: nd.contrib.PSROIPooling(terms(1, 1, *SIDES), nd.array(WHOLE_IMAGE), 1, 1, 1),
        TERM,
    ),
    "softmax": (lambda: nd.softmax(alternating(N))[:2].sum(), 2 / N),
    "softmax of columns": (lambda: nd.softmax(alternating(2, N).T, axis=0)[:2].sum(0), 2 / N),
    "cross entropy": (lambda: nd.softmax_cross_entropy(zeros(N, 2), zeros(N)), N * np.log(2)),
    "LayerNorm": (lambda: nd.LayerNorm(alternating(1, N), ones(N), zeros(N), eps=0)[0, 0], 1),
    "InstanceNorm": (lambda: nd.InstanceNorm(alternating(1, 1, N), ones(1), zeros(1), 0).max(), 1),
    "L2Normalization": (lambda: nd.L2Normalization(terms(1, N))[0, 0], N**-0.5),
    "bincount": (lambda: numpy_op("bincount", zeros(N).astype("int32"), terms(N)), SUM),
    "count_sketch": (lambda: nd.contrib.count_sketch(terms(1, N), zeros(1, N), ones(1, N), 1), SUM),
    "Correlation": (lambda: nd.Correlation(terms(1, N, 1, 1), ones(1, N, 1, 1), 1, 0), TERM),
}

# The function, the shape of its argument, and the gradient if that is not `SUM`.
BACKWARD = {
    "broadcast_add": (lambda x: nd.broadcast_add(x, ones(N)), (1,)),
    "broadcast_to": (lambda x: x.broadcast_to((N, 2)), (1, 2)),
    "tile": (lambda x: x.tile(N), (1,)),
    "repeat": (lambda x: x.repeat(N), (1,)),
    "pad": (lambda x: x.pad("edge", (0, 0, 0, 0, 0, 0, 0, N - 1)), (1, 1, 1, 1)),
    "cumsum": (lambda x: nd.cumsum(nd.concat(x, zeros(N - 1), dim=0)), (1,)),
    "take": (lambda x: x.take(zeros(N)), (1,)),
    "Embedding": (lambda x: nd.Embedding(zeros(N), x, 1, 2), (1, 2)),
    "sparse Embedding": (lambda x: nd.Embedding(zeros(N), x, 1, 2, sparse_grad=True), (1, 2)),
    "gather_nd": (lambda x: nd.gather_nd(x, zeros(1, N)), (1,)),
    "sparse dot": (lambda x: nd.sparse.dot(long_column(), x), (1, 2)),
    "PReLU": (lambda x: -nd.LeakyReLU(-ones(N, 1), x, act_type="prelu"), (1,)),
    "weight": (lambda x: nd.FullyConnected(ones(N, 3), x, no_bias=True, num_hidden=3), (3, 3)),
    "bias": (lambda x: nd.FullyConnected(ones(N, 1), ones(1, 1), x, num_hidden=1), (1,)),
    "filter": (lambda x: convolve(ones(10, 1, 1000, 1000), x), (1, 1, 1, 1)),
    "filter, large batch": (lambda x: convolve(ones(N, 1, 1, 1), x), (1, 1, 1, 1)),
    "depthwise filter": (lambda x: convolve(ones(1, 2, *SIDES), x, num_group=2), (2, 1, 1, 1)),
    "transposed filter": (lambda x: convolve(ones(1, 1, *SIDES), x, nd.Deconvolution), (1,) * 4),
    "convolution bias": (
        lambda x: nd.Convolution(ones(1, 1, *SIDES), ones(1, 1, 1, 1), x, (1, 1), num_filter=1),
        (1,),
    ),
    "deformable filter": (
        lambda x: nd.contrib.DeformableConvolution(
            ones(1, 1, *SIDES), zeros(1, 2, *SIDES), x, kernel=(1, 1), num_filter=1, no_bias=True
        ),
        (1, 1, 1, 1),
    ),
    "BatchNorm": (lambda x: batch_norm(ones(1, 1, N), x), (1,)),
    "BatchNorm, channels last": (lambda x: batch_norm(ones(N, 2), x), (2,)),
    "LayerNorm": (lambda x: nd.LayerNorm(ones(N, 2), ones(2), x), (2,)),
    "InstanceNorm": (lambda x: nd.InstanceNorm(ones(1, 1, N), ones(1), x), (1,)),
    "GroupNorm": (lambda x: nd.GroupNorm(ones(1, 1, N), ones(1), x), (1,)),
    "log_softmax": (lambda x: nd.log_softmax(nd.concat(x, zeros(N), dim=0) * 30), (1,), -30 * SUM),
    "log_softmax of columns": (
        lambda x: nd.log_softmax(nd.concat(x, zeros(N, 2), dim=0) * 30, axis=0),
        (1, 2),
        -30 * SUM,
    ),
    "RNN": (lambda x: recurrent_bias(nd.concat(zeros(2), x - 1, zeros(1), dim=0)), (1,)),
    "UpSampling": (
        lambda x: nd.UpSampling(x, scale=3200, sample_type="nearest"),
        (1,) * 4,
        1.024e6,
    ),
    "BilinearResize2D": (lambda x: nd.contrib.BilinearResize2D(x, None, 1, N), (1, 1, 1, 1)),
    "BilinearSampler": (lambda x: nd.BilinearSampler(x, zeros(1, 2, *SIDES)), (1, 1, 1, 1)),
    "GridGenerator": (
        lambda x: nd.GridGenerator(nd.concat(zeros(1, 5), x), "affine", SIDES),
        (1, 1),
    ),
    "adaptive pooling": (lambda x: nd.contrib.AdaptiveAvgPooling2D(x, SIDES), (1, 1, 1, 1)),
    "ROIPooling": (lambda x: nd.ROIPooling(x, zeros(1, 5), SIDES, 1), (1, 1, 1, 1)),
    "ROIAlign": (lambda x: nd.contrib.ROIAlign(x, zeros(1, 5), SIDES, 1, 1), (1, 1, 1, 1)),
}


@pytest.mark.parametrize("name", FORWARD)
def test_forward(name):
    compute, want = FORWARD[name]
    np.testing.assert_allclose(compute().asnumpy(), want, rtol=TOLERANCE)


@pytest.mark.parametrize("name", BACKWARD)
def test_backward(name):
    function, shape, want = (*BACKWARD[name], SUM)[:3]
    np.testing.assert_allclose(gradient(function, ones(*shape)).asnumpy(), want, rtol=TOLERANCE)


HALF_SUMS = {
    "cumsum": lambda x: nd.cumsum(x)[-1],
    "sum": lambda x: x.sum(),
    "dot": lambda x: nd.dot(x, x),
    "add_n": lambda x: nd.add_n(*[x[:1]] * x.size),
    "pooling": lambda x: nd.Pooling(x.reshape((1, 1, -1)), (x.size,), "sum", pad=(1,))[0, 0, 1],
}


@pytest.mark.parametrize("name", HALF_SUMS)
def test_float16_counts_past_2048(name):
    assert HALF_SUMS[name](nd.ones(5000, dtype="float16")).asscalar() == 5000
