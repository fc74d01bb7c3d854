"""What a command hands back: a report, or the reason why it could not start."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


class Unusable(Exception):
    """Bad input or a broken setup. The message is one line, and says what to do."""


@dataclass
class Report:
    ok: bool
    facts: dict[str, Any]
    lines: list[str]


def first_line(error: object) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def reason(error: BaseException) -> str:
    """The original puts its stack trace first, and the reason after it."""
    lines = [line for line in str(error).splitlines() if line.strip() and line[0] != " "]
    reasons = [line for line in lines if not line.startswith(("Traceback", "Stack trace"))]
    return reasons[0] if reasons else type(error).__name__


def spell(shape: Sequence[int] | None) -> str:
    return "?" if shape is None else ",".join(map(str, shape)) or "scalar"


def some_of(names: Sequence[object], most: int = 6) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + rest


def table(rows: Sequence[Sequence[object]], indent: str = "  ") -> list[str]:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows)]
    return [
        indent + "  ".join(str(cell).ljust(width) for cell, width in zip(row, widths)).rstrip()
        for row in rows
    ]
