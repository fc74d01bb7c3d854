"""Compiles old code with the shims, and keeps the result in the user's cache.

`__pycache__` would not do: it is often read-only, and `pip uninstall` would leave our files there.
"""

from __future__ import annotations

import marshal
import os
import sys
import zlib
from contextlib import suppress
from functools import cache
from importlib.util import MAGIC_NUMBER, source_hash
from pathlib import Path
from types import CodeType

from ..locations import cache_folder

# Each edit of a module adds a file. GluonCV and the frontend together have about 500.
_MOST_FILES = 4000


def compile_file(path: str) -> CodeType:
    source = Path(path).read_bytes()
    key = source_hash(source).hex() + version()
    entry = cache_folder() / "python" / f"{Path(path).stem[:100]}-{key}"
    if code := _read(entry):
        return code if code.co_filename == path else _relocated(code, path)
    code = _compile(source, path)
    with suppress(OSError):
        _write(entry, code)
    return code


def _compile(source: bytes, path: str) -> CodeType:
    import ast
    import warnings

    from .rewriting import rewrite

    with warnings.catch_warnings():
        if "-packages/" in path or "/stock/mxnet/" in path:
            # As when pip compiles it: the escapes of an installed package are not the user's.
            warnings.simplefilter("ignore")
        try:
            tree = rewrite(ast.parse(source, path), source)
            return compile(tree, path, "exec", dont_inherit=True)
        except RecursionError:
            # An expression of hundreds of terms.
            return compile(source, path, "exec", dont_inherit=True)


@cache
def version() -> str:
    """Changes with whatever else decides the compiled code."""
    shims = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
    return source_hash(MAGIC_NUMBER + bytes([sys.flags.optimize]) + shims).hex()


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4, "little")


def _read(entry: Path) -> CodeType | None:
    try:
        data = entry.read_bytes()
    except OSError:
        return None
    return marshal.loads(data[4:]) if data[4:] and data[:4] == _checksum(data[4:]) else None


def _write(entry: Path, code: CodeType) -> None:
    _make_room(entry.parent)
    data = marshal.dumps(code)
    # The checksum rejects a file that is still being written, or was cut short.
    entry.write_bytes(_checksum(data) + data)


@cache
def _make_room(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    files = list(os.scandir(folder))
    if len(files) > _MOST_FILES:
        for file in sorted(files, key=lambda file: file.stat().st_atime)[: len(files) // 2]:
            os.remove(file)


def _relocated(code: CodeType, path: str) -> CodeType:
    """The same source may have been compiled in another environment."""
    constants = (_relocated(c, path) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_filename=path, co_consts=tuple(constants))
