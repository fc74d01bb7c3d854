"""Runs one function of `F` and named arrays as a compiled graph, and operator by operator."""

import mxnet as mx
from networks import array_for
from oracle import assert_same
from tracing import operators_run_by


class BothWays:
    def __init__(self, function, **shapes):
        self.function = function
        self.arrays = {name: array_for(name, shape) for name, shape in shapes.items()}
        self.symbol = function(mx.sym, **{name: mx.sym.var(name) for name in shapes})
        self.graph = mx.nd.CachedOp(self.symbol, [("inline_limit", 0)])

    def compiled(self):
        return self.graph(*[self.arrays[name] for name in self.symbol.list_inputs()])

    def imperative(self):
        return self.function(mx.nd, **self.arrays)

    def instructions(self):
        """What one compiled call runs."""
        return operators_run_by(self.compiled)

    def check(self):
        assert_same(self.compiled().asnumpy(), self.imperative().asnumpy(), 1e-4)

    def check_gradients(self):
        def gradients(run):
            for array in self.arrays.values():
                array.attach_grad()
            with mx.autograd.record():
                output = run()
            output.backward(array_for("head", output.shape))
            return {name: array.grad.asnumpy() for name, array in self.arrays.items()}

        assert_same(gradients(self.compiled), gradients(self.imperative), 2e-4)
