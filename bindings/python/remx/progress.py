"""A progress bar on standard error."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import TypeVar

_Item = TypeVar("_Item")
_WIDTH = 30


def with_progress(title: str, items: Sequence[_Item]) -> Iterator[_Item]:
    """A terminal sees the bar grow. A log gets only the finished one."""

    def draw(done: int, end: str) -> None:
        bar = ("#" * (_WIDTH * done // max(len(items), 1))).ljust(_WIDTH, ".")
        print(f"{title} [{bar}] {done}/{len(items)}", end=end, file=sys.stderr, flush=True)

    for done, item in enumerate(items):
        if sys.stderr.isatty():
            draw(done, "\r")
        yield item
    draw(len(items), "\n")
