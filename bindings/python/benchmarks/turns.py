"""A contestant's side of the race: one short turn for each line on standard input."""

import json
import resource
import statistics
import sys
import time
from collections.abc import Callable

TURN_SECONDS = 0.15


def take_turns(step: Callable[[], object]) -> None:
    for _ in range(2):
        step()
    for _ in sys.stdin:
        times: list[float] = []
        # The first step refills the caches and does not count, unless it is too long to notice.
        while sum(times) < (1 if len(times) < 2 else TURN_SECONDS):
            start = time.perf_counter()
            step()
            times.append(time.perf_counter() - start)
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        print(
            json.dumps({"ms": statistics.median(times[1:] or times) * 1e3, "peak_mb": peak_mb}),
            flush=True,
        )
