"""What the frontend imports from its slot: its own classes, with the hot methods made native."""

from __future__ import annotations

import ctypes
import importlib
from types import ModuleType
from typing import Any


def fill(slot: ModuleType, make_calls: Any) -> None:
    stock: Any = importlib.import_module("mxnet._ctypes.ndarray")

    def address_of(name: str) -> int | None:
        return ctypes.cast(getattr(stock._LIB, name), ctypes.c_void_p).value

    calls = make_calls(stock, address_of)
    free, invoke_graph = calls.free, calls.invoke_graph

    class NDArrayBase(stock.NDArrayBase):  # type: ignore[misc]
        __slots__ = ()

        def __del__(self) -> None:
            free(self)

    class CachedOp(stock.CachedOp):  # type: ignore[misc]
        __slots__ = ()

        def __call__(self, *args: Any, **kwargs: Any) -> Any:
            outputs = None if kwargs else invoke_graph(self, args, self.is_np_sym)
            return super().__call__(*args, **kwargs) if outputs is None else outputs

    for replacement in (NDArrayBase, CachedOp):
        replacement.__module__, replacement.__qualname__ = slot.__name__, replacement.__name__
        setattr(slot, replacement.__name__, replacement)
    vars(slot).update(_imperative_invoke=calls.invoke, remx_calls=calls)
