"""Operators made of callbacks: `Custom`, `autograd.Function`, and the two older kinds."""

import json
import os
import threading

import mxnet as mx
import numpy as np
import pytest
from operator_check import values
from oracle import agree


class Power(mx.operator.CustomOp):
    """Raises to a whole power by calling itself, blocks on its input, and counts its calls."""

    def __init__(self, exponent):
        self.exponent = exponent

    def forward(self, is_train, req, in_data, out_data, aux):
        x = in_data[0]
        if np.isnan(x.asnumpy()).any():
            raise ValueError("not a number")
        rest = power(x, self.exponent - 1) if self.exponent > 1 else 1
        self.assign(out_data[0], req[0], x * rest)
        aux[0][:] += 1

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_grad[0] * self.exponent * out_data[0] / in_data[0])


@mx.operator.register("power")
class PowerProperty(mx.operator.CustomOpProp):
    def __init__(self, exponent):
        super().__init__()
        self.exponent = int(exponent)

    def list_auxiliary_states(self):
        return ["calls"]

    def infer_shape(self, shapes):
        return shapes, shapes, [(1,)]

    def create_operator(self, ctx, shapes, dtypes):
        return Power(self.exponent)


def power(x, exponent):
    return mx.nd.Custom(x, mx.nd.zeros(1), op_type="power", exponent=exponent)


def imperative_step(request):
    x = mx.nd.array(values(2, 3))
    x.attach_grad(request)
    for _ in range(2):
        with mx.autograd.record():
            y = power(x * 2, 3) + x
        y.backward()
    return [y, x.grad]


def symbolic_step():
    symbol = mx.sym.Custom(mx.sym.var("x") * 2, op_type="power", exponent=2, name="p") * 3
    executor = symbol.simple_bind(mx.cpu(), x=(2, 3))
    for _ in range(2):
        executor.forward(is_train=True, x=mx.nd.array(values(2, 3)))
        executor.backward(mx.nd.ones((2, 3)))
    return [executor.outputs, executor.grad_dict, executor.aux_dict]


def test_values_gradients_and_states_match():
    agree(imperative_step, "write")
    agree(imperative_step, "add")
    assert agree(symbolic_step)[2]["p_calls"] == 2


def test_the_output_may_be_the_input_and_is_kept_on_failure():
    x = mx.nd.array([2, 3])
    mx.nd.Custom(x, mx.nd.zeros(1), op_type="power", exponent=2, out=x)
    with pytest.raises(mx.MXNetError, match="power"):
        mx.nd.Custom(x * np.nan, mx.nd.zeros(1), op_type="power", exponent=2, out=x)
    assert x.asnumpy().tolist() == [4, 9]


def test_an_exception_reaches_only_the_thread_that_caused_it():
    outcomes = {}

    def work(value):
        for _ in range(10):
            try:
                result = power(mx.nd.array([value]), 2).asscalar()
            except mx.MXNetError:
                result = "raised"
            outcomes.setdefault(str(value), set()).add(result)

    threads = [threading.Thread(target=work, args=(value,)) for value in (2, np.nan, 3)]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    mx.nd.waitall()
    assert outcomes == {"2": {4}, "nan": {"raised"}, "3": {9}}


def test_it_runs_in_a_forked_child():
    pending = power(mx.nd.ones((300, 300)) * 2, 2)
    child = os.fork()
    if child == 0:
        os._exit(int(power(pending, 2)[0, 0].asscalar()))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 16


def test_an_unregistered_name_is_refused():
    with pytest.raises(mx.MXNetError, match="nowhere"):
        mx.nd.Custom(mx.nd.ones(1), op_type="nowhere")


def test_the_name_of_a_function_cannot_be_called():
    with pytest.raises(mx.MXNetError, match="only the name"):
        mx.nd._internal._CustomFunction()


class Halving(mx.autograd.Function):
    def forward(self, x, y):
        return x + y, x * 2

    def backward(self, first, second):
        return first / 2 + second, first * 7


def function_step():
    x, y = mx.nd.array(values(3)), mx.nd.array(values(3, seed=1))
    x.attach_grad()
    y.attach_grad()
    with mx.autograd.record():
        loss = Halving()(x.exp(), y)[0].square()
    loss.backward()
    return [x.grad, y.grad]


def test_a_function_supplies_its_own_gradient():
    agree(function_step)


class Square:
    def forward(self, in_data, out_data):
        out_data[0][:] = in_data[0] * in_data[0]

    def backward(self, out_grad, in_data, out_data, in_grad):
        in_grad[0][:] = 2 * in_data[0] * out_grad[0]


@pytest.mark.filterwarnings("ignore:.*has been deprecated")
@pytest.mark.parametrize("base", [mx.operator.NumpyOp, mx.operator.NDArrayOp])
def test_the_older_kinds_train_but_do_not_load_from_json(base):
    symbol = type("Old", (Square, base), {})()(data=mx.sym.var("x") + 1) * 3
    executor = symbol.simple_bind(mx.cpu(), x=(2,))
    assert executor.forward(True, x=mx.nd.array([1, 2]))[0].asnumpy().tolist() == [12, 27]
    executor.backward(mx.nd.ones(2))
    assert executor.grad_dict["x"].asnumpy().tolist() == [12, 18]
    assert "info" in json.loads(symbol.tojson())["nodes"][2]["attrs"]
    with pytest.raises(mx.MXNetError, match="points into the process"):
        mx.sym.load_json(symbol.tojson())
