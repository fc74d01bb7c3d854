"""Fills the frontend's slot for a native module, which spares its hot calls the cost of ctypes.

This is imported at the start of every child Python, so it imports neither NumPy nor the frontend.
"""

from __future__ import annotations

import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from types import ModuleType

from ..locations import native_module_path

# The frontend tries this before `mxnet._ctypes.ndarray`, unless MXNET_ENABLE_CYTHON is 0.
SLOT = "mxnet._cy3.ndarray"


def slot_spec() -> ModuleSpec | None:
    """Nothing where the frontend is to keep to ctypes."""
    has_stable_abi = sys.implementation.name == "cpython" and "t" not in sys.abiflags
    base = sys.modules["mxnet.base"]
    # Older frontends call the slot with other arguments.
    suits = base.__version__.startswith("1.9.") and hasattr(base._LIB, "RemxGetInfo")
    if not (has_stable_abi and suits and native_module_path().is_file()):
        return None
    return ModuleSpec(SLOT, _SlotLoader("remx_frontend", str(native_module_path())))


class _SlotLoader(ExtensionFileLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return ModuleType(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        from .slot import fill

        extension = super().create_module(ModuleSpec(self.name, self, origin=self.path))
        super().exec_module(extension)
        fill(module, extension.Calls)


def add_short_ways(mxnet: ModuleType) -> None:
    if calls := getattr(sys.modules.get(SLOT), "remx_calls", None):
        from .arrays import replace_methods
        from .parameters import replace_data

        replace_methods(mxnet.ndarray, calls)
        replace_data(mxnet.gluon.Parameter)
