"""Where remx's own files are, and where the original's library is."""

from __future__ import annotations

import os
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
# The value of REMX_LIBRARY that keeps the shims but loads the original.
ORIGINAL = "original"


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


def native_module_path() -> Path:
    """The module that makes the frontend's calls without ctypes. A package may lack it."""
    name = "libremx_frontend.so"
    return _installed_or_in_checkout(f"lib/{name}", f"target/release/{name}")


def include_path() -> Path:
    """The folder that holds `mxnet/c_api.h` and the other C headers."""
    return _installed_or_in_checkout("include", "include")


def packed_frontend() -> Path:
    """The stock `mxnet` package that the build packed. It has no library of its own."""
    return _installed_or_in_checkout("stock/mxnet", "build/stock/mxnet")


def cache_folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("REMX_CACHE_DIR") or Path(caches, "remx")).absolute()


def original_library(frontend: Path) -> Path | None:
    """The one that comes with the frontend in that folder, or else the one in the cache."""
    folders = (frontend, cache_folder() / "original/mxnet")
    libraries = (folder.absolute() / "libmxnet.so" for folder in folders)
    return next((library for library in libraries if library.is_file()), None)


def how_to_get_the_original() -> str:
    import shlex

    # Installed into the environment, it would take the place of the packed frontend.
    target = shlex.quote(str(cache_folder() / "original"))
    return f"run `pip install --no-deps --upgrade --target {target} mxnet==1.9.1`"
