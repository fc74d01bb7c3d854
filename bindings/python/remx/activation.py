"""Chooses the library, and watches the frontend's import to see that it is the one loaded.

This runs at the start of every child Python, so it imports neither NumPy nor the frontend.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType

_PACKAGE = Path(__file__).resolve().parent
# The value of REMX_LIBRARY that keeps the shims but loads the frontend's own library.
ORIGINAL = "original"


class LibraryError(ImportError):
    """The frontend has, or would get, another library than the chosen one."""


def _installed_or_in_checkout(installed: str, in_checkout: str) -> Path:
    checkout = _PACKAGE.parent.parent.parent
    if not (_PACKAGE / installed).exists() and (checkout / "Cargo.toml").exists():
        return checkout / in_checkout
    return _PACKAGE / installed


def library_path() -> Path:
    """remx's `libmxnet.so`: the one that `REMX_LIBRARY` names, or else this package's."""
    chosen = os.environ.get("REMX_LIBRARY")
    if chosen and chosen != ORIGINAL:
        return Path(chosen).absolute()
    return _installed_or_in_checkout("lib/libmxnet.so", "target/release/libmxnet.so")


def include_path() -> Path:
    """The folder that holds `mxnet/c_api.h` and the other C headers."""
    return _installed_or_in_checkout("include", "include")


def activate() -> None:
    wants_remx = os.environ.get("REMX_LIBRARY") != ORIGINAL
    base = sys.modules.get("mxnet.base")
    if base is not None and _is_remx(base) != wants_remx:
        raise LibraryError(
            f"mxnet has already loaded {base._LIB._name}: import remx before mxnet, "
            "or start the program with `remx run`"
        )
    if wants_remx:
        os.environ["MXNET_LIBRARY_PATH"] = str(library_path())
        if os.environ.get("REMX_LIBRARY"):
            # A child may start in another folder.
            os.environ["REMX_LIBRARY"] = str(library_path())
    else:
        os.environ.pop("MXNET_LIBRARY_PATH", None)
    # Seeing this, remx.pth imports the package in each child Python.
    os.environ["REMX_ACTIVE"] = "1"
    sys.meta_path.insert(0, _FrontendFinder(wants_remx))


def _is_remx(base: ModuleType) -> bool:
    return hasattr(base._LIB, "RemxGetInfo")


class _FrontendFinder:
    """Finds the frontend's modules as usual, and has `_FrontendLoader` run them."""

    def __init__(self, wants_remx: bool) -> None:
        self.wants_remx = wants_remx

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] != "mxnet":
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if isinstance(spec.loader, SourceFileLoader):
                    spec.loader = _FrontendLoader(name, spec.loader.path, self.wants_remx)
                return spec
        return None


class _FrontendLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, wants_remx: bool) -> None:
        super().__init__(name, path)
        self.wants_remx = wants_remx

    def exec_module(self, module: ModuleType) -> None:
        from . import shims

        loads_library = self.name == "mxnet.base"
        if loads_library:
            self._before_library()
        shims.before(module)
        super().exec_module(module)
        shims.after(module)
        if loads_library and _is_remx(module) != self.wants_remx:
            raise LibraryError(
                f"mxnet loaded {module._LIB._name}, which is {'not ' * self.wants_remx}remx: "
                "correct REMX_LIBRARY, and leave MXNET_LIBRARY_PATH as `import remx` sets it"
            )

    def _before_library(self) -> None:
        if self.wants_remx and not library_path().is_file():
            raise LibraryError(
                f"there is no {library_path()}: reinstall remx, or set REMX_LIBRARY to its library"
            )
        bundled = Path(self.path).with_name("libmxnet.so")
        if not self.wants_remx and bundled.is_file():
            # The frontend would first search LD_LIBRARY_PATH, which may lead to remx.
            os.environ.setdefault("MXNET_LIBRARY_PATH", str(bundled.absolute()))
