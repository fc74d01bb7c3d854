"""The names that NumPy, Python and Pillow have removed, and what stands for each."""

from __future__ import annotations

import importlib
import sys
import threading
import warnings
from collections.abc import Callable
from functools import cache, partial
from types import ModuleType
from typing import Any

_HERE = "remx.shims.stand_ins"


def _moved(names: str, module: str) -> dict[str, str]:
    return {name: f"{module}:{name}" for name in names.split()}


def _renamed(module: str, **old_names: str) -> dict[str, str]:
    return {old: f"{module}:{new}" for new, names in old_names.items() for old in names.split()}


_FINANCIAL = "fv ipmt irr mirr nper npv pmt ppmt pv rate"
_ABSTRACT = """Callable Collection Container Generator Hashable ItemsView Iterable Iterator KeysView
Mapping MappingView MutableMapping MutableSequence MutableSet Reversible Sequence Set Sized
ValuesView"""

# For each module, its old names, and where each is found today as `module:attribute`.
REMOVED: dict[str, dict[str, str]] = {
    "numpy": {
        **_moved("bool int float complex object str", "builtins"),
        **_renamed("builtins", int="long", str="unicode"),
        **_renamed("numpy", inf="Inf Infinity PINF infty", nan="NaN NAN", bool_="bool8"),
        **_renamed("numpy", float64="float_", longdouble="longfloat", complex64="singlecomplex"),
        **_renamed("numpy", complex128="complex_ cfloat", bytes_="string_", str_="unicode_"),
        **_renamed("numpy", intp="int0", uintp="uint0", asmatrix="mat", vstack="row_stack"),
        **_renamed("numpy", cumprod="cumproduct", trapezoid="trapz", all="alltrue"),
        **_moved("AxisError ComplexWarning RankWarning", "numpy.exceptions"),
        **_moved("VisibleDeprecationWarning", "numpy.exceptions"),
        **_moved("PZERO NZERO NINF alen asfarray asscalar in1d msort compat", _HERE),
        **_moved("product round_ sometrue", _HERE),
        **_renamed(_HERE, financial=_FINANCIAL),
        "math": "math:",
        "warnings": "warnings:",
    },
    "numpy.lib": {"arraysetops": "numpy:", "pad": "numpy:pad"},
    "collections": _moved(_ABSTRACT, "collections.abc"),
    "fractions": _moved("gcd", "math"),
    "inspect": _moved("getargspec", _HERE),
    "time": {"clock": "time:process_time"},
    "base64": _renamed("base64", encodebytes="encodestring", decodebytes="decodestring"),
    "PIL.Image": _renamed("PIL.Image", LANCZOS="ANTIALIAS", BILINEAR="LINEAR", BICUBIC="CUBIC"),
    # These modules are gone altogether.
    "distutils": {},
    "distutils.version": _renamed(_HERE, Version="LooseVersion StrictVersion"),
    "distutils.util": _moved("strtobool", _HERE),
    "distutils.spawn": _moved("find_executable", _HERE),
    "imp": _moved("reload", "importlib") | _moved("load_source", _HERE),
    "pipes": _moved("quote", "shlex"),
    "pkg_resources": _renamed(_HERE, Version="parse_version"),
}
# A program that imports the whole of pkg_resources wants more of it than its versions.
REMOVED_MODULES = {name for name in REMOVED if name.startswith(("distutils", "imp", "pipes"))}


def _swap_byte_order(array: Any, new_order: str = "S") -> Any:
    return array.view(array.dtype.newbyteorder(new_order))


def _set_item(array: Any, *index_and_value: Any) -> None:
    *index, value = index_and_value
    where = index[0] if len(index) == 1 else tuple(index) or 0
    (array if isinstance(where, tuple) else array.flat)[where] = value


_ARRAY_METHODS: dict[str, Callable[..., Any]] = {
    "tostring": lambda array, *args, **kwargs: array.tobytes(*args, **kwargs),
    "ptp": lambda array, *args, **kwargs: sys.modules["numpy"].ptp(array, *args, **kwargs),
    "newbyteorder": _swap_byte_order,
    "itemset": _set_item,
}
REMOVED_ATTRIBUTES = {
    *_ARRAY_METHODS,
    "isAlive",
    *(name for names in REMOVED.values() for name in names),
}


@cache
def removed(module: str, name: str) -> Any:
    home, _, new_name = REMOVED[module][name].partition(":")
    found = importlib.import_module(home)
    return getattr(found, new_name) if new_name else found


def attribute(owner: Any, name: str) -> Any:
    """`owner.name`, or what stands for it if it has been removed."""
    if type(owner) is ModuleType and name in REMOVED.get(owner.__name__, ()):
        if name not in vars(owner):
            return _deprecated_or_removed(owner, name)
    elif name in _ARRAY_METHODS and (np := sys.modules.get("numpy")):
        if isinstance(owner, (np.ndarray, np.generic)):
            return partial(_ARRAY_METHODS[name], owner)
    elif name == "isAlive" and isinstance(owner, threading.Thread) and not hasattr(owner, name):
        return owner.is_alive
    return getattr(owner, name)


@cache
def _deprecated_or_removed(module: ModuleType, name: str) -> Any:
    # Some versions of NumPy warn of a name before they refuse it.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return getattr(module, name) if hasattr(module, name) else removed(module.__name__, name)


@cache
def stand_in(name: str) -> ModuleType:
    """One of `REMOVED_MODULES`, with the parts that are listed above."""
    module = ModuleType(name)
    vars(module).update({part: removed(name, part) for part in REMOVED[name]})
    for child in REMOVED_MODULES:
        parent, _, part = child.rpartition(".")
        if parent == name:
            setattr(module, part, stand_in(child))
    return module


def everything() -> dict[str, Any]:
    """What `from numpy import *` gave. NumPy 2 would also hide `max`, `min` and other built-ins."""
    import builtins

    import numpy as np

    hidden = set(vars(builtins)) - {"all", "any", "divmod", "sum"}
    names = {*vars(np)["__all__"], *REMOVED["numpy"]} - hidden
    return {name: attribute(np, name) for name in names if name[0] != "_"}
