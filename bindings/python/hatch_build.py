"""Puts `libmxnet.so` in the wheel. Cargo builds it, unless REMX_PREBUILT_LIBRARY names one."""

from __future__ import annotations

import ctypes
import json
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def build_with_cargo(root: str) -> Path:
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
    return next(file for file in files if file.name == "libmxnet.so")


def check_prebuilt(library: Path, expected_version: str) -> Path:
    version = ctypes.c_char_p()
    try:
        ctypes.CDLL(str(library)).RemxGetInfo(ctypes.byref(version), None, None)
    except (OSError, AttributeError) as error:
        raise SystemExit(f"REMX_PREBUILT_LIBRARY must name remx's libmxnet.so: {error}") from None
    found = (version.value or b"").decode()
    if found != expected_version:
        raise SystemExit(f"REMX_PREBUILT_LIBRARY is remx {found}, and this is {expected_version}.")
    return library


class LibraryHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if prebuilt := os.environ.get("REMX_PREBUILT_LIBRARY"):
            library = check_prebuilt(Path(self.root, prebuilt), self.metadata.version)
        else:
            library = build_with_cargo(self.root)
        if version == "editable":
            # The package then finds the library and the headers in the checkout.
            return
        build_data["force_include"][str(library)] = "remx/lib/libmxnet.so"
        build_data["force_include"][str(Path(self.root, "include"))] = "remx/include"
        # The library is loaded by ctypes, so one wheel serves every Python.
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")
        build_data["pure_python"] = False
