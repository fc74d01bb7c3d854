"""`libmxnet.so`: Cargo builds it, unless REMX_PREBUILT_LIBRARY names one."""

from __future__ import annotations

import ctypes
import json
import platform
import re
import shutil
import subprocess
from pathlib import Path

_ELF_MACHINES = {62: "x86_64", 183: "aarch64"}


def build_with_cargo(root: Path) -> tuple[Path, list[Path]]:
    """The library, and the folders of the crates that were compiled for it."""
    if shutil.which("cargo") is None:
        raise SystemExit(
            "Building remx needs Rust: install it from https://rustup.rs, "
            "or set REMX_PREBUILT_LIBRARY to a libmxnet.so of remx."
        )
    command = "cargo build --locked --release --message-format=json-render-diagnostics".split()
    cargo = subprocess.run(command, cwd=root, stdout=subprocess.PIPE, text=True)
    if cargo.returncode != 0:
        raise SystemExit("Cargo could not build remx: its messages are above.")
    # Cargo's settings can move the target folder, so ask it where the library went.
    messages = [json.loads(line) for line in cargo.stdout.splitlines() if line.startswith("{")]
    files = [Path(file) for message in messages for file in message.get("filenames", [])]
    crates = [Path(m["manifest_path"]).parent for m in messages if "manifest_path" in m]
    return next(file for file in files if file.name == "libmxnet.so"), crates


def _machine_of(library: Path) -> str:
    with library.open("rb") as file:
        return _ELF_MACHINES.get(int.from_bytes(file.read(20)[18:], "little"), platform.machine())


def check_prebuilt(library: Path, expected_version: str) -> Path:
    # One for another processor cannot be asked for its version.
    is_foreign = library.is_file() and _machine_of(library) != platform.machine()
    if is_foreign and b"RemxGetInfo" in library.read_bytes():
        return library
    version = ctypes.c_char_p()
    try:
        ctypes.CDLL(str(library)).RemxGetInfo(ctypes.byref(version), None, None)
    except (OSError, AttributeError) as error:
        raise SystemExit(f"REMX_PREBUILT_LIBRARY must name remx's libmxnet.so: {error}") from None
    found = (version.value or b"").decode()
    if found != expected_version:
        raise SystemExit(f"REMX_PREBUILT_LIBRARY is remx {found}, and this is {expected_version}.")
    return library


def platform_tag(libraries: list[Path]) -> str:
    """A library that was linked for this machine's own glibc makes no promise to others."""
    contents = b"".join(library.read_bytes() for library in libraries)
    needed = re.findall(rb"\0GLIBC_2\.(\d+)[.\d]*(?=\0)", contents)
    system = "manylinux_2_17" if needed and max(map(int, needed)) <= 17 else "linux"
    return f"{system}_{_machine_of(libraries[0])}"
