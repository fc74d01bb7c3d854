"""Chooses the library, and sees that it is the one that the frontend loads.

This runs at the start of every child Python, so it imports neither NumPy nor the frontend.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

import remx_startup

from . import importing
from .locations import ORIGINAL, how_to_get_the_original, library_path, original_library

# The frontend's own setting.
_PATH = "MXNET_LIBRARY_PATH"


class LibraryError(ImportError):
    """The frontend has, or would get, another library than the chosen one."""


def activate() -> None:
    wants_remx = os.environ.get("REMX_LIBRARY") != ORIGINAL
    if remx_startup.is_implicit:
        importing.install(lambda base: _loading_unasked(base, wants_remx))
        return
    base = sys.modules.get("mxnet.base")
    if base is not None and _is_remx(base) != wants_remx:
        raise LibraryError(
            f"mxnet has already loaded {base._LIB._name}: import remx before mxnet, "
            "or start the program with `remx run`"
        )
    if wants_remx:
        os.environ[_PATH] = str(library_path())
        if os.environ.get("REMX_LIBRARY"):
            # A child may start in another folder.
            os.environ["REMX_LIBRARY"] = str(library_path())
    else:
        os.environ.pop(_PATH, None)
    # Seeing this, remx.pth imports the package in each child Python.
    os.environ["REMX_ACTIVE"] = "1"
    importing.install(lambda base: _loading(base, wants_remx))


def _is_remx(base: ModuleType) -> bool:
    return hasattr(base._LIB, "RemxGetInfo")


@contextmanager
def _loading(base: ModuleType, wants_remx: bool) -> Iterator[None]:
    """Surrounds the run of `mxnet.base`, which loads the library."""
    if wants_remx and not library_path().is_file():
        raise LibraryError(
            f"there is no {library_path()}: reinstall remx, or set REMX_LIBRARY to its library"
        )
    if not wants_remx and _PATH not in os.environ:
        # Left to itself, the frontend would search LD_LIBRARY_PATH, which may lead to remx.
        original = original_library(Path(str(base.__file__)).parent)
        if original is None and importing.is_packed(base):
            raise LibraryError(f"the original is not installed: {how_to_get_the_original()}")
        if original:
            os.environ[_PATH] = str(original)
    yield
    if _is_remx(base) != wants_remx:
        raise LibraryError(
            f"mxnet loaded {base._LIB._name}, which is {'not ' * wants_remx}remx: "
            f"correct REMX_LIBRARY, and leave {_PATH} as `import remx` sets it"
        )


@contextmanager
def _loading_unasked(base: ModuleType, wants_remx: bool) -> Iterator[None]:
    """A program that knows nothing of remx keeps its environment, and its own choice of library."""
    if named := os.environ.get(_PATH):
        if not (os.path.isabs(named) and os.path.isfile(named)):
            raise LibraryError(f"{_PATH} is {named}: unset it, or give a library's absolute path")
        yield
        return
    os.environ.pop(_PATH, None)
    try:
        if wants_remx:
            os.environ[_PATH] = str(library_path())
        with _loading(base, wants_remx):
            yield
    finally:
        os.environ.pop(_PATH, None)
