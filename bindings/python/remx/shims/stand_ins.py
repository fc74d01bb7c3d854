"""Removed functions and constants that have no exact successor. `removed` lists them."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import math
import re
import shutil
import sys
from collections.abc import Callable
from functools import total_ordering
from importlib.machinery import SourceFileLoader
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple, NoReturn

PZERO, NZERO, NINF = 0.0, -0.0, -math.inf
compat = SimpleNamespace(basestring=str, unicode=str, long=int)


def _np() -> Any:
    return importlib.import_module("numpy")


def _alias(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: getattr(_np(), name)(*args, **kwargs)


# The frontend registers these for `__array_function__`. Were they `np.any` and the like, they would
# replace those functions' own entries.
sometrue, product, round_ = map(_alias, ("any", "prod", "round"))


def alen(array: Any) -> int:
    return len(_np().atleast_1d(array))


def asfarray(array: Any, dtype: Any = float) -> Any:
    return _np().asarray(array, dtype if _np().dtype(dtype).kind in "fc" else float)


def asscalar(array: Any) -> Any:
    return array.item()


def in1d(values: Any, tests: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    return _np().isin(_np().ravel(values), tests, assume_unique, invert)


def msort(array: Any) -> Any:
    return _np().sort(array, axis=0)


def financial(*args: Any, **kwargs: Any) -> NoReturn:
    raise RuntimeError("NumPy no longer has financial functions: use the package numpy-financial")


class ArgSpec(NamedTuple):
    args: list[str]
    varargs: str | None
    keywords: str | None
    defaults: tuple[Any, ...] | None


def getargspec(function: Callable[..., Any]) -> ArgSpec:
    full = inspect.getfullargspec(function)
    return ArgSpec(full.args, full.varargs, full.varkw, full.defaults)


def strtobool(text: str) -> int:
    for value, spellings in enumerate(("n no f false off 0", "y yes t true on 1")):
        if text.lower() in spellings.split():
            return value
    raise ValueError(f"invalid truth value {text!r}")


def find_executable(executable: str, path: str | None = None) -> str | None:
    return shutil.which(executable, path=path)


def load_source(name: str, path: str) -> ModuleType:
    loader = SourceFileLoader(name, path)
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


@total_ordering
class Version:
    """Compares by its numbers, with another version or with a string. A pre-release is earlier."""

    def __init__(self, text: object) -> None:
        self.vstring = str(text)
        parts = re.findall(r"\d+|[a-z]+", self.vstring.lower())
        self.version = [int(part) if part.isdigit() else part for part in parts]

    def _key(self) -> tuple[list[int], int, list[int]]:
        release, rest = re.split(r"(?=[^\d.])|$", self.vstring.lstrip("v"), maxsplit=1)
        numbers = [int(part) for part in re.findall(r"\d+", release)]
        while numbers and numbers[-1] == 0:
            numbers.pop()
        stages = {"dev": -4, "a": -3, "b": -2, "rc": -1}
        stage = next((n for name, n in stages.items() if rest.startswith(name)), int(bool(rest)))
        return numbers, stage, [int(part) for part in re.findall(r"\d+", rest)]

    def __eq__(self, other: object) -> bool:
        return self._key() == Version(other)._key()

    def __lt__(self, other: object) -> bool:
        return self._key() < Version(other)._key()

    def __hash__(self) -> int:
        return hash(str(self._key()))

    def __str__(self) -> str:
        return self.vstring
