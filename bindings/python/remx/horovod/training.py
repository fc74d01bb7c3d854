"""Horovod's trainer and optimizer, which average gradients over the ranks."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import mxnet as mx

from .collectives import broadcast_, size, sum_in_place

__all__ = ["Compression", "DistributedOptimizer", "DistributedTrainer", "broadcast_parameters"]

_numbers = itertools.count()


class Compression:
    """The dtype in which float gradients travel."""

    none, fp16 = None, "float16"


def _sum_gradient(
    gradient: Any, purpose: Any, index: int, divisor: float, dtype: Any = None
) -> None:
    with mx.autograd.pause():
        if divisor != 1:
            gradient /= divisor
        sent = gradient.astype(dtype or gradient.dtype, copy=False)
        sum_in_place(sent, (purpose, index), priority=-index)
        if sent is not gradient:
            sent.copyto(gradient)


class DistributedOptimizer(mx.optimizer.Optimizer):  # type: ignore[misc]
    """Passes everything on to `optimizer`, but sums the gradients first."""

    def __init__(
        self, optimizer: Any, gradient_predivide_factor: float = 1.0, num_groups: int = 0
    ) -> None:
        optimizer.rescale_grad *= gradient_predivide_factor / size()
        self.__dict__.update(
            _optimizer=optimizer,
            _divisor=gradient_predivide_factor,
            _number=next(_numbers),
            _indices={},
        )

    def __getattr__(self, name: str) -> Any:
        # While it is being unpickled it has nothing yet.
        if "_optimizer" not in vars(self):
            raise AttributeError(name)
        return getattr(self._optimizer, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._optimizer, name, value)

    def _sum(self, index: Any, gradient: Any) -> None:
        pairs = zip(index, gradient) if isinstance(index, (tuple, list)) else [(index, gradient)]
        for key, array in pairs:
            position = self._indices.setdefault(key, len(self._indices))
            _sum_gradient(array, self._number, position, self._divisor)

    def create_state(self, index: Any, weight: Any) -> Any:
        return self._optimizer.create_state(index, weight)

    def create_state_multi_precision(self, index: Any, weight: Any) -> Any:
        return self._optimizer.create_state_multi_precision(index, weight)

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        self._sum(index, grad)
        self._optimizer.update(index, weight, grad, state)

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        self._sum(index, grad)
        self._optimizer.update_multi_precision(index, weight, grad, state)


class DistributedTrainer(mx.gluon.Trainer):  # type: ignore[misc]
    def __init__(
        self,
        params: Any,
        optimizer: Any,
        optimizer_params: Any = None,
        compression: str | None = Compression.none,
        gradient_predivide_factor: float = 1.0,
        prefix: str | None = None,
        num_groups: int = 0,
    ) -> None:
        if isinstance(optimizer, DistributedOptimizer):
            # It would sum, and divide, a second time.
            optimizer.rescale_grad *= size() / optimizer._divisor
            optimizer = optimizer._optimizer
        super().__init__(params, optimizer, optimizer_params, kvstore=None)
        self._scale *= gradient_predivide_factor / size()
        self._how_to_sum = gradient_predivide_factor, compression
        self._number = next(_numbers)

    def _allreduce_grads(self) -> None:
        for index, parameter in enumerate(self._params):
            if parameter.grad_req != "null":
                if len(parameter.list_ctx()) > 1:
                    raise ValueError(
                        f"{parameter.name} is on several devices: start a rank for each"
                    )
                _sum_gradient(parameter.grad(), self._number, index, *self._how_to_sum)


def _broadcast_once_made(parameter: Any, root_rank: int) -> None:
    initialize = parameter._init_impl

    def initialize_and_broadcast(*args: Any, **options: Any) -> None:
        initialize(*args, **options)
        del parameter._init_impl
        broadcast_(parameter.data(), root_rank)

    parameter._init_impl = initialize_and_broadcast


def broadcast_parameters(params: Any, root_rank: int = 0, prefix: str | None = None) -> None:
    """A parameter whose shape is not known yet is broadcast as soon as it is."""
    if not isinstance(params, (Mapping, mx.gluon.ParameterDict)):
        raise ValueError(f"params must be a dict or a ParameterDict, not {type(params).__name__}")
    for _, value in sorted(params.items(), key=lambda item: item[0]):
        try:
            broadcast_(value.data() if isinstance(value, mx.gluon.Parameter) else value, root_rank)
        except mx.gluon.parameter.DeferredInitializationError:
            _broadcast_once_made(value, root_rank)
