"""A compiled graph computes what its operators compute one by one, whatever was fused or reused."""

import random

import mxnet as mx
import numpy as np
import pytest
from networks import array_for, values_for
from oracle import assert_same


class RandomGraph:
    """Builds the same graph from `mx.nd` or `mx.sym`, keeping the shape beside each value."""

    def __init__(self, F, seed, inputs):
        self.F, self.rng, self.inputs, self.count = F, random.Random(seed), inputs, 0
        self.variables = {}
        pick = self.rng.choice
        shape = (pick([1, 1, 2, 3]), pick([3, 8, 16, 20, 32]), pick([4, 7, 14]), pick([4, 7, 14]))
        self.values = [(self.input("data", shape), shape)]
        steps = [self.convolve] * 3 + [self.normalize, self.add, self.activate] * 2
        steps += [self.view, self.pool, self.connect, self.join, self.scale, self.block]
        for _ in range(self.rng.randint(2, 14)):
            source = self.values[-1] if self.rng.random() < 0.75 else pick(self.values)
            self.values.append(pick(steps)(*source))
        extra = self.rng.choices(self.values, k=pick([0, 0, 1, 3]))
        self.outputs = [value for value, _ in [self.values[-1], *extra]]

    def input(self, kind, shape):
        """Layers with equal shapes sometimes share a weight."""
        self.count += 1
        name = f"{self.rng.choice([0, self.count])}_{'x'.join(map(str, shape))}_{kind}"
        if name not in self.inputs:
            self.inputs[name] = array_for(name, shape)
        if self.F is mx.nd:
            return self.inputs[name]
        return self.variables.setdefault(name, mx.sym.var(name))

    def weights(self, shape):
        if self.rng.random() < 0.5:
            return {"weight": self.input("weight", shape), "no_bias": True}
        return {"weight": self.input("weight", shape), "bias": self.input("bias", shape[:1])}

    def convolve(self, x, shape, keep_shape=False):
        (n, c, h, w), pick = shape, self.rng.choice
        size, stride = pick([1, 3, 3, 5]), 1 if keep_shape else pick([1, 1, 1, 2])
        groups = pick([1, 1, 1, c, 2 - c % 2])
        filters = c if keep_shape or groups > 1 else pick([c, c, 5, 16, 40])
        y = self.F.Convolution(
            x,
            kernel=(size, size),
            stride=(stride, stride),
            pad=(size // 2, size // 2),
            num_filter=filters,
            num_group=groups,
            **self.weights((filters, c // groups, size, size)),
        )
        return y, (n, filters, -(-h // stride), -(-w // stride))

    def normalize(self, x, shape):
        axis = self.rng.choice([1, 1, 1, 1, 3])
        terms = [self.input(kind, (shape[axis],)) for kind in ["gamma", "beta", "mean", "var"]]
        return self.F.BatchNorm(x, *terms, axis=axis, fix_gamma=self.rng.random() < 0.3), shape

    def like(self, shape):
        found = [value for value, other in self.values if other == shape]
        return self.rng.choice(found)

    def add(self, x, shape):
        F, operands = self.F, [x, self.like(shape)]
        self.rng.shuffle(operands)
        op = self.rng.choice([F.elemwise_add, F.elemwise_add, F.broadcast_add, F.add_n])
        return op(*operands), shape

    def activate(self, x, shape):
        F = self.F
        options = [
            lambda: F.relu(x),
            lambda: F.Activation(x, "relu"),
            lambda: F.Activation(x, self.rng.choice(["sigmoid", "tanh", "softrelu"])),
            lambda: F.clip(x, 0, 0.6),
            lambda: F.LeakyReLU(x, act_type=self.rng.choice(["leaky", "gelu", "elu"])),
            lambda: F.LeakyReLU(x, self.input("slope", shape[1:2]), act_type="prelu"),
            lambda: F.softmax(x, axis=self.rng.choice([1, -1])),
        ]
        return self.rng.choice(options)(), shape

    def block(self, x, shape):
        """The usual residual pattern, with any of its values open to a second use."""
        y = x
        for step in self.convolve, self.normalize, self.add, self.activate:
            y, _ = step(y, shape, True) if step == self.convolve else step(y, shape)
            self.values.append((y, shape))
        return y, shape

    def view(self, x, shape):
        F, (n, c, h, w) = self.F, shape
        half = (c + 1) // 2
        options = [
            lambda: (F.reshape(x, (n, c, w, h)), (n, c, w, h)),
            lambda: (F.reshape(F.flatten(x), shape), shape),
            lambda: (F.transpose(x, (0, 3, 1, 2)), (n, w, c, h)),
            lambda: (F.swapaxes(x, 2, 3), (n, c, w, h)),
            lambda: (F.slice_axis(x, 1, c - half, c), (n, half, h, w)),
            lambda: (F.reverse(x, 3), shape),
            lambda: (F.Dropout(F.BlockGrad(F.identity(x))), shape),
        ]
        return self.rng.choice(options)()

    def pool(self, x, shape):
        (n, c, h, w), kind = shape, self.rng.choice(["max", "avg"])
        if self.rng.random() < 0.2:
            return self.F.Pooling(x, global_pool=True, pool_type=kind), (n, c, 1, 1)
        y = self.F.Pooling(x, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type=kind)
        return y, (n, c, (h + 1) // 2, (w + 1) // 2)

    def connect(self, x, shape):
        if self.rng.random() < 0.5:
            weights = self.weights((shape[3], shape[3]))
            return self.F.FullyConnected(x, num_hidden=shape[3], flatten=False, **weights), shape
        y = self.F.FullyConnected(x, num_hidden=24, **self.weights((24, int(np.prod(shape[1:])))))
        return self.F.reshape(self.F.relu(y), (0, 4, 3, 2)), (shape[0], 4, 3, 2)

    def join(self, x, shape):
        return self.F.concat(x, self.like(shape)), (shape[0], 2 * shape[1], *shape[2:])

    def scale(self, x, shape):
        op = self.rng.choice([self.F.broadcast_add, self.F.broadcast_mul])
        return op(x, self.F.mean(self.like(shape), axis=(2, 3), keepdims=True) + 1), shape


def assert_close(got, want, where):
    got = got if isinstance(got, list) else [got]
    for index, (a, b) in enumerate(zip(got, want, strict=True)):
        assert_same(a.asnumpy(), b.asnumpy(), 1e-4, f"{where}, output {index}")


@pytest.mark.parametrize("seed", range(250))
def test_random_graph(seed):
    inputs = {}
    net = mx.sym.Group(RandomGraph(mx.sym, seed, inputs).outputs)
    op = mx.nd.CachedOp(net)
    states = [inputs[name] for name in net.list_auxiliary_states()]
    executor = net.bind(mx.cpu(), inputs, aux_states=states)
    names = net.list_inputs()
    for call in range(3):
        want = RandomGraph(mx.nd, seed, inputs).outputs
        assert_close(op(*[inputs[name] for name in names]), want, f"call {call}")
        assert_close(executor.forward(), want, f"forward {call}")
        if call == 0:
            for name, array in inputs.items():
                assert_same(array.asnumpy(), values_for(name, array.shape), 0, name)
        changed = random.Random(seed + call).choice(names)
        inputs[changed][:] = values_for(changed, inputs[changed].shape, seed=call + 1)


SHAPES = {
    "data": (1, 16, 8, 8),
    "conv_weight": (16, 16, 3, 3),
    **dict.fromkeys(["conv_bias", "gamma", "beta", "mean", "var"], (16,)),
    "fc_weight": (20, 1024),
    "fc_bias": (20,),
}


def layers(F, data, conv_weight, conv_bias, gamma, beta, mean, var, fc_weight, fc_bias):
    x = F.Convolution(data, conv_weight, conv_bias, kernel=(3, 3), pad=(1, 1), num_filter=16)
    x = F.relu(F.BatchNorm(x, gamma, beta, mean, var, fix_gamma=False))
    return F.FullyConnected(x, fc_weight, fc_bias, num_hidden=20)


def write_through_dlpack(inputs, name):
    alias = mx.nd.from_dlpack(inputs[name].to_dlpack_for_write())
    alias *= 2
    alias.wait_to_read()


def write_from_graph(inputs, name):
    mx.nd.CachedOp(mx.sym.var("x") * 2)(inputs[name], out=inputs[name])


WRITES = {
    "operator": lambda inputs, name: inputs[name].__imul__(2),
    "view": lambda inputs, name: inputs[name][:8].__imul__(2),
    "sync copy": lambda inputs, name: inputs[name].__setitem__(..., inputs[name].asnumpy() * 2),
    "copyto": lambda inputs, name: (inputs[name] * 2).copyto(inputs[name]),
    "another array": lambda inputs, name: inputs.update({name: inputs[name] * 2}),
    "DLPack": write_through_dlpack,
    "graph": write_from_graph,
}


@pytest.mark.parametrize("write", WRITES)
def test_next_call_sees_a_write_to_any_input(write):
    inputs = {name: array_for(name, shape) for name, shape in SHAPES.items()}
    op = mx.nd.CachedOp(layers(mx.sym, *map(mx.sym.var, SHAPES)))
    for name in [*SHAPES, *SHAPES]:
        op(*inputs.values()).wait_to_read()
        WRITES[write](inputs, name)
        want = [layers(mx.nd, *[x.copy() for x in inputs.values()])]
        assert_close(op(*inputs.values()), want, name)
        assert_close(layers(mx.nd, *inputs.values()), want, name)


def test_inference_sees_statistics_that_training_moved():
    inputs = [array_for(name, shape) for name, shape in SHAPES.items()]
    op = mx.nd.CachedOp(layers(mx.sym, *map(mx.sym.var, SHAPES)))
    before = op(*inputs).asnumpy()
    inputs[0].attach_grad()
    with mx.autograd.record():
        output = op(*inputs)
    output.backward()
    assert_close(op(*inputs), [layers(mx.nd, *[x.copy() for x in inputs])], "inference")
    assert not np.allclose(op(*inputs).asnumpy(), before)


def test_weights_copied_back_and_forth_without_waiting_stay_the_same():
    inputs = [array_for(name, shape) for name, shape in SHAPES.items()]
    op = mx.nd.CachedOp(layers(mx.sym, *map(mx.sym.var, SHAPES)))
    outputs = []
    for _ in range(20):
        outputs.append(op(*inputs))
        for array in inputs:
            array.copy().copyto(array)
    assert_close(outputs, [outputs[0]] * 20, "outputs")
    for array, (name, shape) in zip(inputs, SHAPES.items(), strict=True):
        assert_same(array.asnumpy(), values_for(name, shape), 0, name)


def test_equal_samplers_draw_different_numbers():
    x = mx.sym.var("x")
    op = mx.nd.CachedOp(mx.sym.Group([x + mx.sym.random.uniform(shape=8) for _ in range(2)]))
    draws = [tuple(y.asnumpy()) for _ in range(2) for y in op(mx.nd.zeros(8))]
    assert len(set(draws)) == 4
