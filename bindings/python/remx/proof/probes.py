"""Watches what a program reads back, its gradients and its weights, and counts its steps."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from ..differences import gradient_difference, typical, update_difference, value_difference
from . import lines
from .batch_norm import Statistics
from .patching import Arrays, Function, around, listed


class _Variable(NamedTuple):
    name: str
    array: Any
    # None for what is not learned, such as BatchNorm's statistics.
    gradient: Any


def watch_reads(mx: Any, arrays: Arrays, after_read: Callable[[], None]) -> None:
    # `asscalar`, `item`, `print` and the metrics all come through here.
    @around(mx.nd.NDArray, "asnumpy")
    def asnumpy(read: Function, array: Any) -> Any:
        values = arrays.ledger.check("values", "the array read", read(array), value_difference)
        after_read()
        return values

    @around(mx.nd, "save")
    def save(write: Function, fname: Any, data: Any) -> Any:
        result = write(fname, data)
        for name, array in data.items() if isinstance(data, dict) else enumerate(listed(data)):
            values = arrays.read(array)
            arrays.ledger.check("values", f"the saved array {name}", values, value_difference)
        return result


class Training:
    """A step ends with an optimizer's update, or with each backward pass if there is none."""

    def __init__(self, mx: Any, arrays: Arrays, before_step: Callable[[], None]) -> None:
        self.mx, self.arrays, self.tally = mx, arrays, arrays.ledger.tally
        self.before_step = before_step
        self.has_optimizer, self.is_in_step = False, False
        self.parameters: weakref.WeakKeyDictionary[Any, None] = weakref.WeakKeyDictionary()
        self.attached: dict[int, _Variable] = {}
        self.is_in_parameter = False
        self.seen: set[str] = set()
        # The weights that have a gradient, each with the values that it had then.
        self.awaiting_update: dict[int, tuple[_Variable, Any]] = {}
        self.statistics = Statistics(mx, arrays)
        self._watch_variables()
        self._watch_backward_passes()
        self._watch_updates()

    def _watch_variables(self) -> None:
        # In the order of the layers, which deferred initialization does not keep.
        @around(self.mx.gluon.Parameter, "__init__")
        def make_parameter(make: Function, parameter: Any, *args: Any, **kwargs: Any) -> None:
            make(parameter, *args, **kwargs)
            self.parameters[parameter] = None

        @around(self.mx.gluon.Parameter, "_init_grad")
        def init_grad(initialize: Function, parameter: Any) -> None:
            self.parameters[parameter], self.is_in_parameter = None, True
            try:
                initialize(parameter)
            finally:
                self.is_in_parameter = False

        def attach(array: Any) -> None:
            where = "".join(f" at {line}" for line in lines.here()[-1:])
            name = f"the array that got its gradient{where}"
            self.attached[id(array)] = _Variable(name, array, array.grad)

        def attach_grad(function: Function, array: Any, *args: Any, **kwargs: Any) -> None:
            function(array, *args, **kwargs)
            attach(array)

        around(self.mx.nd.NDArray, "attach_grad")(attach_grad)
        if hasattr(self.mx, "np"):
            around(self.mx.np.ndarray, "attach_grad")(attach_grad)

        @around(self.mx.autograd, "mark_variables")
        def mark_variables(mark: Function, variables: Any, *args: Any, **kwargs: Any) -> None:
            mark(variables, *args, **kwargs)
            for array in [] if self.is_in_parameter else listed(variables):
                attach(array)

    def _recorded_variables(self) -> Iterator[_Variable]:
        for parameter in list(self.parameters):
            for i, array in enumerate(parameter._data or ()):
                name = f"{parameter.name} on {array.context}" if i else parameter.name
                yield _Variable(name, array, parameter._grad[i] if parameter._grad else None)
        yield from self.attached.values()

    def _watch_backward_passes(self) -> None:
        mx = self.mx

        def backward(function: Function, *args: Any, **kwargs: Any) -> None:
            self._begin(args[0] if args else kwargs["heads"])
            function(*args, **kwargs)
            self._end(list(self._recorded_variables()))

        around(mx.autograd, "backward")(backward)
        around(mx.nd.NDArray, "backward")(backward)

        @around(mx.autograd, "grad")
        def grad(function: Function, heads: Any, *args: Any, **kwargs: Any) -> Any:
            self._begin(heads)
            found = function(heads, *args, **kwargs)
            named = [(f"variable {i}", array) for i, array in enumerate(listed(found))]
            # A second derivative needs them as they were recorded.
            self._compare_gradients(named, replace=False)
            self._settle_statistics(self._recorded_variables())
            self.is_in_step &= self.has_optimizer
            return found

        @around(mx.executor.Executor, "backward")
        def executor_backward(function: Function, executor: Any, *args: Any, **kwargs: Any) -> None:
            self._begin(executor.outputs)
            function(executor, *args, **kwargs)
            self._end(list(_bound_variables(executor)))

    def _watch_updates(self) -> None:
        mx = self.mx

        def with_optimizer(function: Function, *args: Any, **kwargs: Any) -> Any:
            self.has_optimizer = True
            return function(*args, **kwargs)

        around(mx.gluon.Trainer, "__init__")(with_optimizer)
        around(mx.mod.Module, "init_optimizer")(with_optimizer)

        def end_step(weights: Iterable[list[Any] | None]) -> None:
            self.compare_updates({id(array) for copies in weights for array in copies or ()})
            self.is_in_step = False

        @around(mx.gluon.Trainer, "_update")
        def update_trainer(function: Function, trainer: Any, *args: Any, **kwargs: Any) -> None:
            function(trainer, *args, **kwargs)
            end_step(parameter._data for parameter in trainer._params)

        @around(mx.mod.Module, "update")
        def update_module(function: Function, module: Any) -> None:
            function(module)
            end_step(module._exec_group.param_arrays)

        # A program that changes its weights by hand has done so by its next forward pass.
        def forward(function: Function, *args: Any, **kwargs: Any) -> Any:
            if not self.has_optimizer:
                self.compare_updates()
            return function(*args, **kwargs)

        around(mx.autograd, "record")(forward)
        around(mx.executor.Executor, "forward")(forward)

    def _begin(self, heads: Any) -> None:
        if not self.is_in_step:
            self.before_step()
            self.tally.steps += 1
            self.is_in_step = True
        self.tally.backward_passes += 1
        for i, head in enumerate(listed(heads)):
            name, values = f"output {i} of the forward pass", self.arrays.read(head)
            self.arrays.ledger.check("values", name, values, value_difference)

    def _end(self, variables: list[_Variable]) -> None:
        learned = [variable for variable in variables if variable.gradient is not None]
        self._compare_gradients([(one.name, one.gradient) for one in learned], replace=True)
        self._settle_statistics(variables)
        for variable in variables:
            if variable.array in self.statistics:
                continue
            if variable.gradient is None or variable.name not in self.seen:
                self.seen.add(variable.name)
                self.arrays.settle("weights", variable.name, variable.array)
        for variable in learned:
            self.awaiting_update[id(variable.array)] = variable, self.arrays.read(variable.array)
        self.is_in_step &= self.has_optimizer

    def _settle_statistics(self, variables: Iterable[_Variable]) -> None:
        self.statistics.settle({id(variable.array): variable.name for variable in variables})

    def _compare_gradients(self, gradients: list[tuple[str, Any]], replace: bool) -> None:
        largest = 0.0
        for _, array in gradients:
            values = self.arrays.read(array)
            with self.arrays.ledger.off_the_clock():
                largest = max(largest, typical(values))
        measure = partial(gradient_difference, largest_of_pass=largest)
        # The last layer comes first, so the first difference is the nearest to its cause.
        for name, array in reversed(gradients):
            name = f"the gradient of {name}"
            if replace:
                self.arrays.settle("gradients", name, array, measure)
            else:
                values = self.arrays.read(array)
                self.arrays.ledger.check("gradients", name, values, measure)

    def compare_updates(self, only: set[int] | None = None) -> None:
        """`only` has the ids of one optimizer's weights, since another's turn may be to come."""
        for key in [key for key in self.awaiting_update if only is None or key in only]:
            (name, array, _), before = self.awaiting_update.pop(key)
            measure = partial(update_difference, before=before)
            self.arrays.settle("weights", f"the updated {name}", array, measure)


def _bound_variables(executor: Any) -> Iterator[_Variable]:
    names, requests = executor._symbol.list_arguments(), executor._grad_req
    if isinstance(requests, str):
        requests = [requests] * len(names)
    if not isinstance(requests, dict):
        requests = dict(zip(names, requests))
    for name, array, gradient in zip(names, executor.arg_arrays, executor.grad_arrays or ()):
        if gradient is not None and requests.get(name, "null") != "null":
            yield _Variable(name, array, gradient)
    for name, array in zip(executor._symbol.list_auxiliary_states(), executor.aux_arrays):
        yield _Variable(name, array, None)
