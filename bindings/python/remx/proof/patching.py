"""What the probes share: wrapping the frontend's functions, and unseen access to its arrays."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from ..differences import value_difference
from .ledger import Ledger, Measure

Function = Callable[..., Any]


def around(owner: Any, *names: str) -> Callable[[Function], None]:
    """Has the decorated function stand for each name. It gets the old function first."""

    def install(wrapper: Function) -> None:
        def wrapped(function: Function) -> Function:
            return wraps(function)(lambda *args, **kwargs: wrapper(function, *args, **kwargs))

        for name in names:
            if hasattr(owner, name):
                setattr(owner, name, wrapped(getattr(owner, name)))

    return install


def listed(arrays: Any) -> list[Any]:
    return list(arrays) if isinstance(arrays, (list, tuple)) else [arrays]


class Arrays:
    def __init__(self, mx: Any, ledger: Ledger) -> None:
        self.mx, self.ledger = mx, ledger
        self._asnumpy = mx.nd.NDArray.asnumpy

    def read(self, array: Any) -> Any:
        if array.stype != "default":
            with self.mx.autograd.pause():
                array = array.tostype("default")
        return self._asnumpy(array)

    def _replace(self, array: Any, own: Any, reference: Any) -> Any:
        if reference is own or not own.size:
            return own
        if array.stype == "default":
            array._sync_copyfrom(reference)
        else:
            with self.mx.autograd.pause():
                self._sparse_like(array, reference).copyto(array)
        return reference

    def _sparse_like(self, array: Any, values: Any) -> Any:
        """Stores the zeros that the array stores, since a lazy update visits what is stored."""
        sparse, indices = self.mx.nd.sparse, self._asnumpy(array.indices)
        form = {"shape": array.shape, "ctx": array.context, "dtype": array.dtype}
        if array.stype == "row_sparse":
            rows = np.union1d(indices, np.flatnonzero(values.reshape(len(values), -1).any(axis=1)))
            return sparse.row_sparse_array((values[rows], rows), **form)
        is_stored, lengths = values != 0, np.diff(self._asnumpy(array.indptr))
        if indices.size:
            is_stored[np.repeat(np.arange(len(values)), lengths), indices] = True
        starts = np.append(0, is_stored.sum(axis=1).cumsum())
        return sparse.csr_matrix((values[is_stored], is_stored.nonzero()[1], starts), **form)

    def draw(self, source: Any, array: Any) -> None:
        """Gives the array what the first run drew."""
        own = self.read(array)
        self._replace(array, own, self.ledger.draw(source, own))

    def settle(self, kind: str, name: str, array: Any, measure: Measure = value_difference) -> Any:
        """Compares the array, gives it the first run's values, and returns what it then holds."""
        own = self.read(array)
        return self._replace(array, own, self.ledger.check(kind, name, own, measure))
