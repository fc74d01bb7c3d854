"""Says which modules count as old code, and so get the shims."""

from __future__ import annotations

import glob
import os
import sys
from functools import cache

from remx_startup import old_packages

# The folder of the program that `remx run` started. Children inherit it.
_PROGRAM_FOLDER = "REMX_PROGRAM_FOLDER"


def set_program_folder(folder: str) -> None:
    os.environ[_PROGRAM_FOLDER] = os.path.realpath(folder)


def has_program() -> bool:
    return _PROGRAM_FOLDER in os.environ


def may_include(name: str) -> bool:
    """False if the name alone rules the module out."""
    return has_program() or is_in_old_package(name)


def includes(name: str, file: str) -> bool:
    return is_in_old_package(name) or is_of_the_program(file)


def is_in_old_package(name: str) -> bool:
    return any(f"{name}.".startswith(f"{package}.") for package in old_packages())


def is_of_the_program(file: str) -> bool:
    """True for a file in the program's folder or below it, unless it was installed there."""
    folder = os.environ.get(_PROGRAM_FOLDER)
    if not folder:
        return False
    # A module beside the script may be a link to elsewhere.
    parent = os.path.realpath(os.path.dirname(file))
    if not _is_within(parent, folder) or any(_is_within(parent, lib) for lib in _libraries()):
        return False
    name = os.path.basename(file)
    while name and _is_within(parent, folder):
        if name in ("site-packages", "dist-packages") or name in _installed_in(parent):
            return False
        parent, name = os.path.split(parent)
    return True


def _is_within(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


@cache
def _libraries() -> list[str]:
    """Python's own modules and remx's, which a folder such as the home may hold."""
    version = "python{}.{}".format(*sys.version_info)
    standard = os.path.join(sys.base_prefix, sys.platlibdir, version)
    return [os.path.realpath(folder) for folder in (standard, os.path.dirname(__file__))]


@cache
def _installed_in(folder: str) -> frozenset[str]:
    """The files and folders that `pip install --target` put there."""
    names: set[str] = set()
    for record in glob.glob(os.path.join(glob.escape(folder), "*.dist-info", "RECORD")):
        if os.access(record, os.R_OK):
            with open(record, errors="replace") as rows:
                names.update(row.partition(",")[0].partition("/")[0] for row in rows)
    return frozenset(names)
