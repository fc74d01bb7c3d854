"""NumPy 1's rules for scalars, which NumPy 2 changed (NEP 50).

There, `0.0 + float32` was a float64, a scalar did not widen an array of its own kind, and an array
of one number could stand for that number. Each function adjusts operands, and leaves the operation
to its caller, so that errors and warnings name the caller's line.
"""

from __future__ import annotations

import sys
from typing import Any

# Operands of these types alone need no adjustment.
PLAIN = frozenset({int, float, bool})
_LARGEST_FLOAT16 = 65504
_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 2}


class _NumpyTypes(dict[type, bool]):
    """Whether a type is one of NumPy 2's arrays or scalars. A look-up is faster than a test."""

    def __missing__(self, kind: type) -> bool:
        bases = {base.__name__ for base in kind.__mro__ if base.__module__ == "numpy"}
        found = bool(bases & {"ndarray", "number", "bool"})
        found = found and not sys.modules["numpy"].__version__.startswith("1.")
        if len(self) > 1000:
            self.clear()
        self[kind] = found
        return found


_IS_NUMPY = _NumpyTypes()


def operands(left: Any, right: Any) -> tuple[Any, Any]:
    if _IS_NUMPY[type(left)] or _IS_NUMPY[type(right)]:
        if type(left) is not str:
            return _adjusted(left, right), _adjusted(right, left)
    if type(left) is str and type(right) is not str:
        return left, _formattable(left, right)
    return left, right


def right_operand(target: Any, value: Any) -> Any:
    """For `target += value` and the like."""
    if _IS_NUMPY[type(target)]:
        # An array that is changed in place keeps its dtype.
        return (
            _adjusted(value, target) if isinstance(target, sys.modules["numpy"].generic) else value
        )
    if type(target) in PLAIN and _IS_NUMPY[type(value)] and value.ndim == 0:
        np = sys.modules["numpy"]
        if value.dtype.kind in _RANKS:
            return value.astype(np.promote_types(value.dtype, type(target)))
    return value


def peek(container: Any, key: Any) -> Any:
    """`container[key]` if that is sure to have no effect, and else None."""
    if isinstance(container, dict):
        # A `defaultdict` or a `Counter` starts a sum from a Python number.
        return dict.get(container, key, 0)
    if type(container) is list and type(key) is not slice:
        return container[key]
    return None


def _adjusted(value: Any, other: Any) -> Any:
    """`value`, as a type that makes NumPy 2 treat it beside `other` as NumPy 1 did."""
    if not _IS_NUMPY[type(other)] or other.dtype.kind not in _RANKS:
        return value
    np = sys.modules["numpy"]
    if other.ndim == 0:
        if type(value) is float or (type(value) is int and -(2**63) <= value < 2**63):
            return np.dtype(type(value)).type(value)
        return value
    if _IS_NUMPY[type(value)] and value.ndim == 0:
        if _RANKS.get(value.dtype.kind, 3) <= _RANKS[other.dtype.kind]:
            # A masked constant has no number to give.
            value = value.item() if isinstance(value, np.generic) else value
    if type(value) is int and other.dtype.kind in "iu":
        limits = np.iinfo(other.dtype)
        if not limits.min <= value <= limits.max:
            needed = -abs(value) - 1 if other.dtype.kind == "i" else value
            return np.min_scalar_type(needed).type(value)
    if type(value) in PLAIN and other.dtype.kind == "f" and abs(value) > _LARGEST_FLOAT16:
        needed = np.min_scalar_type(float(value))
        return needed.type(value) if needed.itemsize > other.dtype.itemsize else value
    return value


def number(value: Any) -> Any:
    """For `float(value)`, `math.exp(value)` and the like."""
    if _IS_NUMPY[type(value)] and value.ndim and value.size == 1:
        return value.reshape(())
    return value


def storable(value: Any, target: Any) -> Any:
    """For `target[index] = value`."""
    if _IS_NUMPY[type(value)] and _IS_NUMPY[type(target)] and target.dtype.kind in _RANKS:
        return number(value)
    return value


def _formattable(text: str, values: Any) -> Any:
    """For `text % values`. `%s` shows an array's brackets, so they go only if they must."""
    listed = values if type(values) is tuple else (values,)
    if "%" in text and any(number(value) is not value for value in listed):
        try:
            text % values
        except TypeError:
            return tuple(map(number, listed)) if listed is values else number(values)
    return values
