"""Adds the library, the headers, MXNet's frontend and the crates' licences to the wheel."""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Hatchling loads this file by its path.
sys.path.insert(0, str(Path(__file__).parent))

from wheel_parts import crate_licences, library, stock_frontend  # noqa: E402


class WheelHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        self.scratch = tempfile.TemporaryDirectory(prefix="remx-")
        # An editable package finds everything in the checkout.
        made = root / "build" if version == "editable" else Path(self.scratch.name)
        if prebuilt := os.environ.get("REMX_PREBUILT_LIBRARY"):
            built = library.check_prebuilt(root / prebuilt, self.metadata.version)
            crates = crate_licences.downloaded_crates()
        # Before Cargo, so that a failed download does not come after minutes of compiling.
        stock_frontend.unpack(root, made / "stock")
        if not prebuilt:
            built, crates = library.build_with_cargo(root)
        if version == "editable":
            return
        crate_licences.collect(root, crates, made / "crates")
        build_data["force_include"] |= {
            str(built): "remx/lib/libmxnet.so",
            str(root / "include"): "remx/include",
            str(made / "stock"): "remx/stock",
            str(made / "crates"): f"remx-{self.metadata.version}.dist-info/licenses/crates",
        }
        binaries = [built]
        # Cargo builds it beside the library. A prebuilt library may come without it.
        if (native := built.with_name("libremx_frontend.so")).is_file():
            binaries.append(native)
            build_data["force_include"][str(native)] = f"remx/lib/{native.name}"
        # Any Python can load the library, and one that cannot load the native module does without.
        build_data["tag"] = f"py3-none-{library.platform_tag(binaries)}"
        build_data["pure_python"] = False

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
