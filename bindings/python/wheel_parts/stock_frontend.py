"""MXNet's Python frontend, taken unchanged from its published wheel."""

from __future__ import annotations

import hashlib
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

REQUIREMENT = "mxnet==1.9.1"
SHA256 = "65d5dac162c87a14d138d888b54494d515036d9047ae804ff51f770bd02197a6"


def unpack(root: Path, into: Path) -> None:
    """Writes the package `mxnet`, without what belongs to the original library."""
    with tempfile.TemporaryDirectory(prefix="remx-") as folder:
        with zipfile.ZipFile(_download(Path(folder))) as wheel:
            wheel.extractall(into, [name for name in wheel.namelist() if _is_frontend(name)])
    # That wheel has neither file. Its licence is the same as ours.
    shutil.copy(root / "LICENSE", into / "LICENSE")
    shutil.copy(root / "packaging/frontend_notice.txt", into / "NOTICE")


def _is_frontend(name: str) -> bool:
    return name.startswith("mxnet/") and name.endswith(".py")


def _download(folder: Path) -> Path:
    """By pip, so that the user's index, proxy and cache apply."""
    options = "--quiet --no-deps --only-binary :all: --platform manylinux2014_x86_64".split()
    command = [sys.executable, "-m", "pip", "download", *options, "--dest", str(folder)]
    if subprocess.run([*command, REQUIREMENT]).returncode != 0:
        raise SystemExit(
            f"Building remx needs the wheel of {REQUIREMENT}, which pip could not download. "
            "Name an index in PIP_INDEX_URL, or a folder that has the wheel in PIP_FIND_LINKS."
        )
    [wheel] = folder.glob("*.whl")
    if (found := hashlib.sha256(wheel.read_bytes()).hexdigest()) != SHA256:
        raise SystemExit(
            f"pip's {wheel.name} is not the published file: its SHA-256 is {found}, "
            f"and should be {SHA256}. Check pip's index and PIP_FIND_LINKS."
        )
    return wheel
