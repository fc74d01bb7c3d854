"""Writing in place under `autograd.record()`, and to values that a backward pass still needs."""

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd
from oracle import agree


def marked():
    x = mx.nd.arange(1, 9).reshape((2, 4)) / 8
    x.attach_grad()
    return x


def assign(index, value):
    return lambda array: array.__setitem__(index, value() if callable(value) else value)


WRITES = {
    "all": assign(slice(None), 5),
    "row": assign(1, 5),
    "element": assign((0, 1), -5),
    "strided": assign((slice(None), slice(0, None, 2)), lambda: mx.nd.full((2, 2), 5)),
    "listed": assign(([0, 1], [1, 2]), 5),
    "from numpy": assign(slice(None), np.full((2, 4), 5)),
    "sum": lambda array: array.__iadd__(4),
    "out": lambda array: mx.nd.exp(array, out=array),
    "through a view": lambda array: array.reshape((8,)).__imul__(5),
    "copy": lambda array: mx.nd.zeros((2, 4)).copyto(array),
}


def write_then_use(write, is_computed):
    x = marked()
    with autograd.record():
        mask = (mx.nd.ones((4, 2)) * 2).T if is_computed else mx.nd.ones((2, 4))
        WRITES[write](mask)
        y = x * mask
    y.backward()
    return x.grad


@pytest.mark.parametrize("is_computed", [False, True])
@pytest.mark.parametrize("write", WRITES)
def test_a_constant_can_be_written(write, is_computed):
    agree(write_then_use, write, is_computed)


class Product(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0] * in_data[1])

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_grad[0] * in_data[1])


@mx.operator.register("product_with_a_constant")
class ProductProperty(mx.operator.CustomOpProp):
    def list_arguments(self):
        return ["x", "factor"]

    def create_operator(self, ctx, shapes, dtypes):
        return Product()


def compiled_product(x, mask):
    a, b = mx.sym.var("a"), mx.sym.var("b")
    graph = (a.transpose() * b.transpose()).transpose()
    return mx.nd.CachedOp(graph, [("inline_limit", 0)])(x, mask)


class OldProduct(mx.operator.NDArrayOp):
    def list_arguments(self):
        return ["x", "factor"]

    def infer_shape(self, shapes):
        return [shapes[0]] * 2, shapes[:1]

    def forward(self, in_data, out_data):
        out_data[0][:] = in_data[0] * in_data[1]

    def backward(self, out_grad, in_data, out_data, in_grad):
        in_grad[0][:] = out_grad[0] * in_data[1]


def old_product(x, mask):
    return mx.nd.CachedOp(OldProduct()(x=mx.sym.var("x"), factor=mx.sym.var("factor")))(x, mask)


PRODUCTS = {
    "NDArrayOp": old_product,
    "operator": lambda x, mask: x * mask,
    "graph": compiled_product,
    "Custom": lambda x, mask: mx.nd.Custom(x, mask, op_type="product_with_a_constant"),
}


@pytest.mark.parametrize("is_recording", [False, True])
@pytest.mark.parametrize("product", PRODUCTS)
@pytest.mark.parametrize("write", WRITES)
def test_a_value_that_was_used_stays_as_it_was(write, product, is_recording):
    x, buffer = marked(), mx.nd.arange(16).reshape((4, 4))
    mask, before = buffer[1:3], buffer[1:3].asnumpy()
    with autograd.record():
        first = PRODUCTS[product](x, mask)
    with autograd.record() if is_recording else autograd.pause():
        WRITES[write](mask)
    with autograd.record():
        total = first + PRODUCTS[product](x, mask)
    total.backward()
    assert (mask.asnumpy() != before).any()
    np.testing.assert_allclose(x.grad.asnumpy(), before + mask.asnumpy())


@pytest.mark.parametrize("hybrid", [False, True])
def test_a_result_that_is_overwritten_through_detach(hybrid):
    x, layer = marked(), mx.gluon.nn.HybridLambda(lambda F, x: F.exp(x))
    layer.hybridize(hybrid, inline_limit=0)
    with autograd.record():
        y = layer(x)
        y.detach()[0] = 0
    y.backward()
    np.testing.assert_allclose(x.grad.asnumpy(), np.exp(x.asnumpy()), 1e-6)


def test_the_input_of_a_function_is_not_overwritten():
    class Scale(autograd.Function):
        def forward(self, x, factor):
            self.save_for_backward(factor)
            return x * factor

        def backward(self, head):
            return head * self.saved_tensors[0], head

    x, factor = marked(), mx.nd.ones((2, 4))
    with autograd.record():
        y = Scale()(x, factor)
        with pytest.raises(mx.MXNetError, match="autograd.Function"):
            factor[:] = 3
    y.backward()
    assert (x.grad.asnumpy() == 1).all()


def test_a_constant_serves_two_backward_passes():
    x = marked()
    with autograd.record():
        shared = mx.nd.ones((2, 4)) * 3
        losses = [x * shared, x * x * shared]
    for loss in losses:
        loss.backward()
    np.testing.assert_allclose(x.grad.asnumpy(), 6 * x.asnumpy())


def parameter_changed_between_the_passes():
    x = marked()
    with autograd.record():
        y = x * x
    x[:] = 7
    y.backward()
    return x.grad


def label_set_between_the_passes():
    executor = mx.sym.SoftmaxOutput(mx.sym.var("x"), name="s").simple_bind(mx.cpu(), x=(2, 3))
    executor.forward(is_train=True, x=mx.nd.ones((2, 3)), s_label=mx.nd.zeros(2))
    executor.arg_dict["s_label"][:] = 2
    executor.backward()
    return executor.grad_dict["x"]


@pytest.mark.parametrize(
    "case",
    [parameter_changed_between_the_passes, label_set_between_the_passes],
)
def test_it_matches_the_original(case):
    agree(case)
