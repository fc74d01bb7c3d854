"""The backward pass of a large imperative call is compiled, and may write the attached array."""

import mxnet as mx
import numpy as np
import pytest
from operator_check import values
from oracle import agree, assert_same

SHAPE = (40, 50, 60)
FUNCTIONS = {
    "gelu": lambda x, y: mx.nd.LeakyReLU(x, act_type="gelu") * y,
    "twice the same": lambda x, y: x * x + y,
    "one gradient for two": lambda x, y: -(x + y),
    "views": lambda x, y: mx.nd.concat(x.transpose((2, 0, 1)), y.reshape((60, 40, 50)), dim=1),
    "dense": lambda x, y: mx.nd.FullyConnected(x, y.reshape((40, -1)), no_bias=True, num_hidden=40),
    "broadcast": lambda x, y: mx.nd.broadcast_power(x.abs() + 1, y[:1]),
    "pieces": lambda x, y: mx.nd.split(x, 4, axis=0)[1] + y.max(axis=0),
}


def gradients(name, request):
    x, y = arrays = [mx.nd.array(values(*SHAPE, seed=seed)) for seed in range(2)]
    for array in arrays:
        array.attach_grad(request)
    for _ in range(2):
        with mx.autograd.record():
            result = FUNCTIONS[name](x, y)
        result.backward(mx.nd.array(values(*result.shape, seed=2)))
    return [x.grad, y.grad]


@pytest.mark.parametrize("request_", ["write", "add"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients_are_those_of_the_original(name, request_):
    agree(gradients, name, request_, tolerance=1e-4)


@pytest.mark.parametrize("is_hybridized", [False, True])
def test_an_attached_array_may_also_be_a_head(is_hybridized):
    host, head = values(*SHAPE), values(*SHAPE, seed=1)
    x, y = arrays = [mx.nd.array(host) for _ in range(2)]
    for array in arrays:
        array.attach_grad()
    x.grad[:] = head
    square = mx.nd.CachedOp(mx.sym.var("x").square(), [("static_alloc", True)])
    with mx.autograd.record():
        outputs = [y.square(), square(x) if is_hybridized else x.square()]
    mx.autograd.backward(outputs, [x.grad, mx.nd.ones(SHAPE)])
    assert_same([x.grad.asnumpy(), y.grad.asnumpy()], [2 * host, 2 * host * head])


def test_the_second_derivative_of_gelu():
    host = values(*SHAPE, low=-7, high=7)
    x = mx.nd.array(host)
    x.attach_grad()
    with mx.autograd.record():
        [slope] = mx.autograd.grad(mx.nd.LeakyReLU(x, act_type="gelu"), [x], create_graph=True)
    slope.backward()
    want = (2 - host**2) * np.exp(-(host**2) / 2) / np.sqrt(2 * np.pi)
    np.testing.assert_allclose(x.grad.asnumpy(), want, atol=1e-6)
