"""Functions that now refuse what they once took."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Set
from functools import partial
from types import ModuleType
from typing import Any

Function = Callable[..., Any]


def _array(make: Function, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return make(*args, **kwargs)
    except OverflowError:
        # An integer that does not fit its dtype wrapped around.
        dtype = args[1] if len(args) > 1 else kwargs.pop("dtype", None)
        if not args or (wide := make(args[0], **kwargs)).dtype.kind not in "iu":
            raise
        return wide.astype(dtype)
    except ValueError as error:
        if kwargs.get("copy") is False:
            # It meant "only if needed", and now means "never".
            return _array(make, *args, **kwargs | {"copy": None})
        if "inhomogeneous" not in str(error) or not args:
            raise
        rows, dtype = args[0], args[1] if len(args) > 1 else kwargs.get("dtype")
        if dtype is None:
            return make(rows, **kwargs | {"dtype": object})
        if isinstance(rows, (list, tuple)) and any(map(_holds_one_number, rows)):
            numbers = [row.item() if _holds_one_number(row) else row for row in rows]
            return make(numbers, *args[1:], **kwargs)
        raise


def _holds_one_number(row: Any) -> bool:
    return isinstance(row, sys.modules["numpy"].ndarray) and row.size == 1


def _with_ragged_rows(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    def as_array(value: Any) -> Any:
        if isinstance(value, (list, tuple)) and value and not isinstance(value[0], (int, float)):
            array = _array(sys.modules["numpy"].asanyarray, value)
            return array if array.dtype == object else value
        return value

    return function(*map(as_array, args), **{name: as_array(v) for name, v in kwargs.items()})


def _full(full: Function, /, *args: Any, **kwargs: Any) -> Any:
    def wrapping(value: Any) -> Any:
        return sys.modules["numpy"].asarray(value) if type(value) is int else value

    if "fill_value" in kwargs:
        return full(*args, **kwargs | {"fill_value": wrapping(kwargs["fill_value"])})
    return full(*args[:1], *map(wrapping, args[1:2]), *args[2:], **kwargs)


def _quantile(quantile: Function, /, *args: Any, **kwargs: Any) -> Any:
    if "interpolation" in kwargs:
        kwargs["method"] = kwargs.pop("interpolation")
    return quantile(*args, **kwargs)


def _stack(stack: Function, /, *args: Any, **kwargs: Any) -> Any:
    if args and (isinstance(args[0], Iterator) or not hasattr(args[0], "__getitem__")):
        args = (list(args[0]), *args[1:])
    return stack(*args, **kwargs)


def _fromstring(parse: Function, /, *args: Any, **kwargs: Any) -> Any:
    if len(args) > 3 or kwargs.get("sep"):
        return parse(*args, **kwargs)
    kwargs.pop("sep", None)
    data, *rest = args or (kwargs.pop("string"),)
    raw = data.encode() if isinstance(data, str) else data
    return sys.modules["numpy"].frombuffer(raw, *rest, **kwargs).copy()


def _reshape(reshape: Function, /, *args: Any, **kwargs: Any) -> Any:
    if "a" in kwargs:
        args = (kwargs.pop("a"),)
    if "newshape" in kwargs:
        args = (*args, kwargs.pop("newshape"))
    return reshape(*args, **kwargs)


def _whole_bounds(draw: Function, /, *args: Any, **kwargs: Any) -> Any:
    def whole(bound: Any) -> Any:
        return int(bound) if hasattr(bound, "is_integer") and bound.is_integer() else bound

    return draw(*map(whole, args), **{name: whole(bound) for name, bound in kwargs.items()})


def _sample(sample: Function, /, *args: Any, **kwargs: Any) -> Any:
    if args and isinstance(args[0], Set):
        args = (tuple(args[0]), *args[1:])
    return sample(*args, **kwargs)


def _load_yaml(load: Function, /, stream: Any, Loader: Any = None) -> Any:
    return load(stream, Loader or sys.modules["yaml"].FullLoader)


_CHANGED: dict[str, dict[str, Function]] = {
    "numpy": {
        **dict.fromkeys(("array", "asarray", "asanyarray"), _array),
        **dict.fromkeys(("stack", "hstack", "vstack", "dstack", "column_stack"), _stack),
        **dict.fromkeys(("save", "savez", "savez_compressed", "delete"), _with_ragged_rows),
        **dict.fromkeys(("full", "full_like"), _full),
        **dict.fromkeys(("percentile", "quantile", "nanpercentile", "nanquantile"), _quantile),
        "fromstring": _fromstring,
        "reshape": _reshape,
    },
    "numpy.random": dict.fromkeys(("choice", "permutation"), _with_ragged_rows),
    "random": {"randint": _whole_bounds, "randrange": _whole_bounds, "sample": _sample},
    "yaml": {"load": _load_yaml},
}
CHANGED_FUNCTIONS = {name for functions in _CHANGED.values() for name in functions}


def function(owner: Any, name: str) -> Any:
    """`owner.name`, which is about to be called."""
    found = getattr(owner, name)
    if type(owner) is ModuleType and (lenient := _CHANGED.get(owner.__name__, {}).get(name)):
        return partial(lenient, found)
    return found
