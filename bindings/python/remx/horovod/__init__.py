"""Answers `import horovod.mxnet`. Horovod's own plugin needs MXNet's C++ symbols."""

from __future__ import annotations

import importlib
import os
from importlib.machinery import ModuleSpec
from types import ModuleType

from ..locations import ORIGINAL


class _Loader:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        for part in ("collectives", "training"):
            source = importlib.import_module(f"{__name__}.{part}")
            vars(module).update({name: getattr(source, name) for name in source.__all__})


def spec_for(name: str, installed: ModuleSpec | None) -> ModuleSpec | None:
    """For `horovod` or `horovod.mxnet`. The rest of an installed Horovod stays as it is."""
    if os.environ.get("REMX_LIBRARY") == ORIGINAL:
        return installed
    if name == "horovod":
        return installed or ModuleSpec(name, None, is_package=True)
    return ModuleSpec(name, _Loader())  # type: ignore[arg-type]
