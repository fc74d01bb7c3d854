"""Gives the frontend what newer NumPy and Python removed.

Only the frontend's modules see these names: each gets its own `__import__`, which answers `numpy`
with a view that has the old names too. The real `numpy` and `sys.modules` stay as they are.
"""

from __future__ import annotations

import builtins
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

import numpy as np


def before(module: ModuleType) -> None:
    """Prepares a module of the frontend that is about to run."""
    vars(module)["__builtins__"] = _frontend_builtins()


def after(module: ModuleType) -> None:
    """Finishes a module of the frontend that has just run."""
    if module.__name__ == "mxnet.recordio" and not hasattr(np.ndarray, "tostring"):
        _restore_tostring(module)
    if module.__name__ == "mxnet._ctypes.symbol":
        _spell_scalars_plainly(module)
    if module.__name__ == "mxnet.libinfo":
        # The library then lists four operators that only this version needs.
        if module.__version__.startswith("1.6."):
            os.environ["REMX_FRONTEND_1_6"] = "1"
        else:
            os.environ.pop("REMX_FRONTEND_1_6", None)


@cache
def _frontend_builtins() -> dict[str, Any]:
    return {**vars(builtins), "__import__": _import}


def _import(
    name: str,
    globals: Mapping[str, object] | None = None,
    locals: Mapping[str, object] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> Any:
    if (name, level) == ("distutils.version", 0) and fromlist:
        return SimpleNamespace(LooseVersion=_release_numbers, StrictVersion=_release_numbers)
    module = builtins.__import__(name, globals, locals, fromlist or (), level)
    return _old_numpy() if module is np else module


def _release_numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def _view(module: ModuleType, additions: Mapping[str, Any]) -> ModuleType:
    view = ModuleType(module.__name__)
    vars(view).update(vars(module), **additions)
    # NumPy imports its submodules at first use.
    vars(view)["__getattr__"] = lambda name: getattr(module, name)
    return view


@cache
def _old_numpy() -> ModuleType:
    # `vars` and not `hasattr`, which warns of the names that were only deprecated.
    missing = {name: value for name, value in _old_names().items() if name not in vars(np)}
    return _view(np, missing)


def _old_names() -> dict[str, Any]:
    def in1d(values: Any, tests: Any, assume_unique: bool = False, invert: bool = False) -> Any:
        return np.isin(np.ravel(values), tests, assume_unique, invert)

    def msort(array: Any) -> Any:
        return np.sort(array, axis=0)

    return {
        # Removed in NumPy 1.24.
        **{kind.__name__: kind for kind in (bool, int, float, object, str)},
        # Removed in NumPy 2.
        **dict(PZERO=0.0, NZERO=-0.0, PINF=np.inf, NINF=-np.inf, Inf=np.inf),
        **dict(NAN=np.nan, NaN=np.nan, compat=SimpleNamespace(basestring=str)),
        **dict(alltrue=np.all, in1d=in1d, msort=msort, trapz=vars(np).get("trapezoid")),
        # The frontend registers these for `__array_function__`. Were they `np.any` and the like,
        # they would replace those functions' own entries.
        "sometrue": _alias(np.any),
        "product": _alias(np.prod),
        "round_": _alias(np.round),
        **{name: _financial(name) for name in ("mirr", "npv", "pmt", "ppmt", "pv", "rate")},
    }


def _alias(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: function(*args, **kwargs)


def _financial(name: str) -> Callable[..., NoReturn]:
    def removed(*args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(f"NumPy no longer has {name}: use the package numpy-financial")

    return removed


def _restore_tostring(recordio: ModuleType) -> None:
    """`pack` and `pack_img` call `tostring` on what `asarray` and `cv2.imencode` return."""
    old_array = type("ndarray", (np.ndarray,), {"tostring": np.ndarray.tobytes})
    cv2 = recordio.cv2

    def asarray(*args: Any, **kwargs: Any) -> Any:
        return np.asarray(*args, **kwargs).view(old_array)

    def imencode(*args: Any) -> Any:
        succeeded, encoded = cv2.imencode(*args)
        return succeeded, asarray(encoded)

    vars(recordio)["np"] = _view(recordio.np, {"asarray": asarray})
    if cv2 is not None:
        vars(recordio)["cv2"] = _view(cv2, {"imencode": imencode})


def _spell_scalars_plainly(symbol: ModuleType) -> None:
    """NumPy 2 prints `(np.int64(3), 2)`. Saved in a symbol, that would not load in the original."""
    c_str_array = symbol.c_str_array
    scalar = re.compile(r"(?<=[(\[ ])np\.(?:u?int|float)\d+\(([^()]*)\)(?=[,)\]])")
    vars(symbol)["c_str_array"] = lambda texts: c_str_array([scalar.sub(r"\1", t) for t in texts])
