"""`remx doctor`: what is in use, and what to do about each problem."""

from __future__ import annotations

import ctypes
import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from . import frontend, importing, toolkits
from .locations import (
    ORIGINAL,
    how_to_get_the_original,
    include_path,
    library_path,
    original_library,
)
from .reports import Report, Unusable, table

_FRONTENDS = ("1.4.", "1.5.", "1.6.", "1.7.", "1.8.", "1.9.")
_THREAD_SETTINGS = ("REMX_NUM_THREADS", "OMP_NUM_THREADS", "MXNET_OMP_MAX_THREADS")

DRIVER_FAULT = "the NVIDIA driver does not start"


@dataclass
class Finding:
    name: str
    value: str | int | None
    # A problem stops programs from running on remx. Advice is about speed or an optional part.
    problem: str | None = None
    advice: str | None = None


def doctor() -> Report:
    findings = [
        Finding("python", f"{platform.python_version()}, {sys.executable}"),
        Finding("numpy", np.__version__),
        *_library(),
        Finding("headers", str(include_path())),
        *_frontend(),
        _children(),
    ]
    # Without the library or the frontend every toolkit would fail, for no fault of its own.
    if not any(one.problem for one in findings):
        findings += _toolkits()
    lines = table([(one.name, "-" if one.value is None else one.value) for one in findings], "")
    lines += [f"Advice: {one.advice}" for one in findings if one.advice]
    problems = [f"Problem: {one.problem}" for one in findings if one.problem]
    facts = {one.name: {k: v for k, v in asdict(one).items() if k != "name"} for one in findings}
    return Report(not problems, facts, lines + (problems or ["No problem found."]))


def _library() -> Iterator[Finding]:
    path, version, isa, threads = (
        library_path(),
        ctypes.c_char_p(),
        ctypes.c_char_p(),
        ctypes.c_int(),
    )
    try:
        library = ctypes.CDLL(str(path))
        library.RemxGetInfo(*map(ctypes.byref, (version, isa, threads)))
    except (OSError, AttributeError) as error:
        remedy = "unset or correct REMX_LIBRARY" if "REMX_LIBRARY" in os.environ else "reinstall it"
        yield Finding("library", None, f"cannot load remx ({error}): {remedy}")
        return
    found = Finding("library", f"remx {(version.value or b'').decode()}, {path}")
    if os.environ.get("REMX_LIBRARY") == ORIGINAL:
        found.problem = "REMX_LIBRARY=original makes programs run on the original: unset it"
    yield found
    yield _instruction_set((isa.value or b"").decode())
    yield _threads(threads.value)
    yield _gpus(library)


def _instruction_set(name: str) -> Finding:
    found = Finding("instruction_set", name)
    if os.environ.get("REMX_ISA"):
        found.advice = "REMX_ISA is set: unset it to get this processor's best instruction set"
    elif name.startswith("portable"):
        found.advice = "the fast kernels need AVX2 and FMA: use a machine that has them"
    return found


def _threads(count: int) -> Finding:
    found, cores = Finding("threads", count), len(os.sched_getaffinity(0))
    settings = [name for name in _THREAD_SETTINGS if os.environ.get(name)]
    if count != cores and settings:
        found.advice = f"there are {cores} cores: unset {' and '.join(settings)} to match them"
    elif count < cores:
        found.advice = f"the CPU quota allows {count} of {cores} cores: raise it to use them all"
    return found


def _gpus(library: ctypes.CDLL) -> Finding:
    count, room = ctypes.c_int(), ctypes.byref(ctypes.c_uint64())
    library.MXGetGPUCount(ctypes.byref(count))
    # The count is also 0 where the driver is broken, and only asking for a GPU tells that apart.
    if count.value or library.MXGetGPUMemoryInformation64(0, room, room) == 0:
        return Finding("gpus", count.value)
    library.MXGetLastError.restype = ctypes.c_char_p
    _, is_broken, cause = library.MXGetLastError().decode(errors="replace").partition(DRIVER_FAULT)
    return Finding("gpus", 0, advice=is_broken + cause or None)


def _frontend() -> Iterator[Finding]:
    try:
        mx = frontend.load()
    except Unusable as error:
        yield Finding("frontend", None, str(error))
        return
    folder = Path(mx.__file__).parent
    found = Finding("frontend", f"mxnet {mx.__version__}, {folder}")
    if not mx.__version__.startswith(_FRONTENDS):
        found.problem = f"remx serves the frontends 1.4 to 1.9: run `{frontend.INSTALL}`"
    if not importing.is_packed(mx):
        found.advice = (
            "an mxnet package is installed, so a plain `import mxnet` does not get remx: "
            "start programs with `remx run`, or uninstall that package"
        )
    yield found
    if original := original_library(folder):
        yield Finding("original", str(original))
    else:
        advice = f"`remx verify` compares with the original: to get it, {how_to_get_the_original()}"
        yield Finding("original", None, advice=advice)


def _toolkits() -> list[Finding]:
    def examine(toolkit: toolkits.Toolkit) -> Finding:
        return Finding(toolkit.package, versions[toolkit], toolkits.import_problem(toolkit))

    versions = {toolkit: toolkits.installed_version(toolkit) for toolkit in toolkits.TOOLKITS}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(examine, filter(versions.get, versions)))


def _children() -> Finding:
    probe = "import sys; sys.exit('remx' not in sys.modules)"
    if subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode == 0:
        return Finding("children", "get the library and the shims")
    advice = "remx.pth is not in site-packages: install remx with pip, or import it in each child"
    return Finding("children", "get the library, but no shims", advice=advice)
