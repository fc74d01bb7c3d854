"""The line of Python that is responsible for a value or an error."""

from __future__ import annotations

import linecache
import os
import sys
import traceback
from collections.abc import Iterable
from functools import cache
from types import FrameType
from typing import NamedTuple

from .. import old_code

_is_of_the_program = cache(old_code.is_of_the_program)


class Line(NamedTuple):
    file: str
    number: int

    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()

    def __str__(self) -> str:
        is_nearby = self.file.startswith(os.path.join(os.getcwd(), ""))
        return f"{os.path.relpath(self.file) if is_nearby else self.file}:{self.number}"


# From the innermost call outwards, to the first line that is the program's own.
Calls = tuple[Line, ...]


def _responsible(frames: Iterable[tuple[FrameType, int]]) -> Calls:
    """Leaves out the frontend. A toolkit's line is followed by the program's that led to it."""
    outside: list[Line] = []
    for frame, number in frames:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        file = frame.f_code.co_filename
        if package in ("mxnet", "remx", "runpy", "threading") or file.startswith("<"):
            continue
        if _is_of_the_program(file):
            return (*outside[:1], Line(file, number))
        outside.append(Line(file, number))
    return tuple(outside[:1])


def here() -> Calls:
    return _responsible(traceback.walk_stack(sys._getframe()))


def of_error(error: BaseException) -> Calls:
    return _responsible(reversed(list(traceback.walk_tb(error.__traceback__))))
