"""remx's part in `import`: the packed frontend, its native module, and the shims for old code."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from remx_startup import HOROVOD, find_after, is_package_with_code

from . import horovod, native, old_code
from .locations import packed_frontend

LibraryGuard = Callable[[ModuleType], AbstractContextManager[None]]

_callbacks: dict[str, list[Callable[[ModuleType], None]]] = {}


def install(library_guard: LibraryGuard) -> None:
    from .shims.repairs import REPAIRS

    for name, repair in REPAIRS.items():
        after_import(name, repair)
    after_import("mxnet", native.add_short_ways)
    sys.meta_path.insert(0, _Finder(library_guard))


def after_import(name: str, callback: Callable[[ModuleType], None]) -> None:
    """Has `callback` see the module before its importer does, or now if that is too late."""
    _callbacks.setdefault(name, []).append(callback)
    if name in sys.modules:
        callback(sys.modules[name])


def is_packed(module: ModuleType) -> bool:
    return Path(str(module.__file__)).is_relative_to(packed_frontend())


class _Finder:
    """Finds modules as usual, and has `_Loader` run those that remx has a part in."""

    def __init__(self, library_guard: LibraryGuard) -> None:
        self.library_guard = library_guard

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name == native.SLOT:
            return native.slot_spec()
        if name in HOROVOD:
            return horovod.spec_for(name, find_after(self, name, path, target))
        if not (name in _callbacks or old_code.may_include(name)):
            return None
        spec = find_after(self, name, path, target)
        if name == "mxnet" and not is_package_with_code(spec):
            spec = PathFinder.find_spec(name, [str(packed_frontend().parent)]) or spec
        if spec is not None and type(spec.loader) is SourceFileLoader:
            is_old = old_code.includes(name, spec.loader.path)
            if is_old or name in _callbacks:
                spec.loader = _Loader(name, spec.loader.path, is_old, self.library_guard)
        return spec


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, is_old: bool, library_guard: LibraryGuard) -> None:
        super().__init__(name, path)
        self.is_old, self.library_guard = is_old, library_guard

    def get_code(self, fullname: str) -> CodeType | None:
        from .shims.compiling import compile_file

        return compile_file(self.path) if self.is_old else super().get_code(fullname)

    def exec_module(self, module: ModuleType) -> None:
        with self.library_guard(module) if self.name == "mxnet.base" else nullcontext():
            super().exec_module(module)
        for callback in _callbacks.get(self.name, ()):
            callback(module)
