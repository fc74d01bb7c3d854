"""Runs at the start of every Python, from `remx.pth`, so it imports next to nothing.

It imports remx in the children of a program that runs on remx. Where no `mxnet` is installed, it
also imports remx at the first import of `mxnet` or of a package that is written for it.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

# autocfg is a part of GluonCV that is published apart. dmlc_tracker is behind tools/launch.py.
_OLD_PACKAGES = (
    "mxnet gluoncv autocfg gluonnlp gluonts sockeye insightface d2l dmlc_tracker".split()
)
HOROVOD = ("horovod", "horovod.mxnet")

# True if it was `import mxnet`, and not the program, that imported remx.
is_implicit = False


def old_packages() -> list[str]:
    """The packages that get the shims."""
    named = os.environ.get("REMX_SHIM_PACKAGES", "").replace(",", " ").split()
    # The shims are made of these two.
    return _OLD_PACKAGES + [name for name in named if name.split(".")[0] not in ("numpy", "remx")]


def find_after(
    finder: object, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
) -> ModuleSpec | None:
    """What an import would find if `finder`, and those before it, were not there."""
    finders: list[object] = [*sys.meta_path]
    for later in finders[finders.index(finder) + 1 :]:
        if hasattr(later, "find_spec"):
            spec: ModuleSpec | None = later.find_spec(name, path, target)
            if spec is not None:
                return spec
    return None


def is_package_with_code(spec: ModuleSpec | None) -> bool:
    # A mere folder named mxnet, such as a clone of its repository, has a spec but no origin.
    return spec is not None and spec.origin is not None


class _WhereNoMxnetIsInstalled:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        global is_implicit
        if "remx" in sys.modules:
            return None
        if name in HOROVOD:
            # An installed Horovod may be there for another framework.
            if name == "horovod" and find_after(self, name):
                return None
        elif path is not None or all(name != old.partition(".")[0] for old in old_packages()):
            return None
        if is_package_with_code(find_after(self, "mxnet")):
            return None
        is_implicit = True
        __import__("remx")
        # remx has put its finder first, where this import has already passed.
        return sys.meta_path[0].find_spec(name, path, target)


def install() -> None:
    if os.environ.get("REMX_ACTIVE"):
        __import__("remx")
    elif not any(isinstance(finder, _WhereNoMxnetIsInstalled) for finder in sys.meta_path):
        sys.meta_path.insert(0, _WhereNoMxnetIsInstalled())
