"""A hybridized block asks each of its parameters for its data at every call."""

from __future__ import annotations

from functools import wraps
from typing import Any


def replace_data(parameter_class: Any) -> None:
    stock = parameter_class.data

    @wraps(stock)
    def data(self: Any, ctx: Any = None) -> Any:
        arrays = self._data
        if ctx is None and arrays is not None and len(arrays) == 1 and self._stype == "default":
            return arrays[0]
        return stock(self, ctx)

    parameter_class.data = data
