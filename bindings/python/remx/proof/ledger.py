"""The values of the first run, and their comparison with those of the second."""

from __future__ import annotations

import os
import pickle
import shutil
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from ..differences import Difference, rounding
from . import lines

# Takes a name, remx's array and the original's.
Measure = Callable[[str, Any, Any], Difference]

_MOST_BYTES = 16 << 30
# Of the values that other threads may have given in another order.
_MOST_CANDIDATES = 64


@dataclass
class Mismatch:
    step: int
    calls: lines.Calls
    difference: Difference


@dataclass
class Tally:
    """What one run did."""

    steps: int = 0
    backward_passes: int = 0
    seconds: float = 0.0
    # Arrays by kind. In the second run, only those that had a counterpart.
    counts: Counter[str] = field(default_factory=Counter)
    mismatches: int = 0
    first_mismatch: Mismatch | None = None
    turned_off: set[str] = field(default_factory=set)
    # A sentence for each deliberate difference that the program met, and that was allowed for.
    known_differences: set[str] = field(default_factory=set)
    # True if the program was stopped before its end.
    is_cut_short: bool = False
    is_out_of_space: bool = False
    failure: str | None = None


class _Entry(NamedTuple):
    start: int
    size: int
    # None for another thread than the main one, which keeps no pace with the steps.
    step: int | None


class Ledger:
    """Records, as the first run does."""

    def __init__(self, folder: Path) -> None:
        self.tally = Tally()
        self._index_file = folder / "index"
        self._index: dict[Hashable, deque[_Entry]] = defaultdict(deque)
        self._values = os.open(folder / "values", os.O_RDWR | os.O_CREAT)
        self._size, self._room = 0, min(_MOST_BYTES, shutil.disk_usage(folder).free // 2)
        self._process, self._lock = os.getpid(), threading.Lock()
        self._started: float | None = None

    def is_in_child(self) -> bool:
        return os.getpid() != self._process

    def start_clock(self) -> None:
        """At the first use of the library, so that imports do not count."""
        self._started = self._started or time.perf_counter()

    def draw(self, source: Hashable, value: Any) -> Any:
        """The value that the first run drew here."""
        if self.is_in_child():
            return value
        with self.off_the_clock():
            return self._draw(source, value)

    def check(self, kind: str, name: str, values: Any, measure: Measure) -> Any:
        """The first run's values if they can take the place of these, and else these."""
        if self.is_in_child():
            return values
        with self.off_the_clock():
            return self._check(kind, name, lines.here(), values, measure)

    def close(self) -> Tally:
        """The lock stays taken, since the process is about to end."""
        self._lock.acquire()
        if self._started:
            self.tally.seconds += time.perf_counter() - self._started
        self._save_index()
        return self.tally

    def _save_index(self) -> None:
        self._index_file.write_bytes(pickle.dumps(self._index))

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        start = time.perf_counter()
        with self._lock:
            yield
            if self._started and self._step() is not None:
                self.tally.seconds -= time.perf_counter() - start

    def _step(self) -> int | None:
        return self.tally.steps if threading.current_thread() is threading.main_thread() else None

    def _draw(self, source: Hashable, value: Any) -> Any:
        self._append(source, value)
        return value

    def _check(
        self, kind: str, name: str, calls: lines.Calls, values: Any, measure: Measure
    ) -> Any:
        self._append((kind, name, calls), values)
        self.tally.counts[kind] += 1
        return values

    def _append(self, key: Hashable, value: Any) -> None:
        data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        self.tally.is_out_of_space |= self._size + len(data) > self._room
        if not self.tally.is_out_of_space:
            with open(self._values, "wb", closefd=False) as file:
                file.write(data)
            self._index[key].append(_Entry(self._size, len(data), self._step()))
            self._size += len(data)


class ComparingLedger(Ledger):
    """Compares with the record, as the second run does."""

    def __init__(self, folder: Path, tolerance: float) -> None:
        super().__init__(folder)
        self._index, self._tolerance = pickle.loads(self._index_file.read_bytes()), tolerance

    def _save_index(self) -> None:
        pass

    def _load(self, entry: _Entry) -> Any:
        with open(self._values, "rb", closefd=False) as file:
            file.seek(entry.start)
            return pickle.loads(file.read(entry.size))

    def _draw(self, source: Hashable, value: Any) -> Any:
        if not self._index[source]:
            return value
        drawn = self._load(self._index[source].popleft())
        return drawn if _form(drawn) == _form(value) else value

    def _check(
        self, kind: str, name: str, calls: lines.Calls, values: Any, measure: Measure
    ) -> Any:
        entries = self._index[kind, name, calls]
        tolerance = max(self._tolerance, 16 * rounding(values))
        best: tuple[Difference, _Entry, Any] | None = None
        for entry in self._candidates(entries):
            reference = self._load(entry)
            found = measure(name, values, reference)
            if best is None or found.relative < best[0].relative:
                best = found, entry, reference
            if not found.exceeds(tolerance):
                break
        if best is None:
            return values
        found, entry, reference = best
        entries.remove(entry)
        self.tally.counts[kind] += 1
        if found.exceeds(tolerance):
            self.tally.mismatches += 1
            mismatch = Mismatch(self.tally.steps, calls, found)
            self.tally.first_mismatch = self.tally.first_mismatch or mismatch
        return reference if _form(reference) == _form(values) else values

    def _candidates(self, entries: deque[_Entry]) -> list[_Entry]:
        step = self._step()
        if step is not None:
            # A program that logs by the clock reads in other steps each time.
            while entries and entries[0].step is not None and entries[0].step < step:
                entries.popleft()
            if entries and entries[0].step is not None:
                return [entries[0]] if entries[0].step == step else []
        return list(islice(entries, _MOST_CANDIDATES))


def _form(value: Any) -> object:
    return getattr(value, "shape", None), getattr(value, "dtype", None)
