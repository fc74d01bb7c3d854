"""The licences of the crates inside the library. A prebuilt library must not need Cargo to run."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_LICENCE_FILES = ("LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE", "UNLICENSE")


def _read(path: Path) -> Any:
    return tomllib.loads(path.read_text(encoding="utf-8"))


def downloaded_crates() -> list[Path]:
    home = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    return [manifest.parent for manifest in home.glob("registry/src/*/*/Cargo.toml")]


def _linked(root: Path) -> set[tuple[str, str]]:
    """Names and versions of what the binaries depend on, on any platform, less build tools."""
    locked, waiting = _read(root / "Cargo.lock")["package"], []
    for folder in (root, root / "bindings/python/native"):
        manifest = _read(folder / "Cargo.toml")
        [own] = [crate for crate in locked if crate["name"] == manifest["package"]["name"]]
        direct = {
            entry.get("package", name) if isinstance(entry, dict) else name
            for name, entry in manifest["dependencies"].items()
        }
        waiting += [entry for entry in own["dependencies"] if entry.split()[0] in direct]
    found: set[tuple[str, str]] = set()
    while waiting:
        # The version follows the name only where several are locked.
        wanted = tuple(waiting.pop().split()[:2])
        for crate in locked:
            key = crate["name"], crate["version"]
            if key[: len(wanted)] == wanted and key not in found:
                found.add(key)
                waiting += crate.get("dependencies", [])
    return found


def collect(root: Path, crate_folders: list[Path], into: Path) -> None:
    linked, rows = _linked(root), set()
    names = tuple(name for name, _ in linked)
    into.mkdir(parents=True)
    for folder in crate_folders:
        package = _read(folder / "Cargo.toml")["package"] if folder.name.startswith(names) else {}
        if (package.get("name"), package.get("version")) not in linked:
            continue
        crate = "{name}-{version}".format(**package)
        credit = ", ".join(package.get("authors", [])) or package.get("repository", "")
        rows.add(f"{crate}\t{package.get('license', 'see its files')}\t{credit}\n")
        for file in folder.iterdir():
            if file.is_file() and file.name.upper().startswith(_LICENCE_FILES):
                (into / crate).mkdir(exist_ok=True)
                shutil.copyfile(file, into / crate / file.name)
    if not rows:
        print("The crates' licences need their sources: run `cargo fetch`.", file=sys.stderr)
        rows = {f"{name}-{version}\n" for name, version in linked}
    heading = (root / "packaging/crates_notice.txt").read_text(encoding="utf-8")
    (into / "README.txt").write_text(heading + "".join(sorted(rows)), encoding="utf-8")
