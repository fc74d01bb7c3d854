"""The rows of the GPU benchmark, and how either runtime times one."""

import itertools
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

IMAGE = (3, 224, 224)
CLASSES = 1000
# BERT-base.
TOKENS, WORDS, WIDTH, HEADS, LAYERS, DROPOUT = 128, 30522, 768, 12, 12, 0.1
# Of SGD. The rate is small, so that the weights stay finite on random data.
RATE, MOMENTUM = 1e-5, 0.9

Step = Callable[[], object]


class Row(NamedTuple):
    network: str
    batch: int
    trains: bool
    dtype: str

    def __str__(self) -> str:
        work = "training" if self.trains else "serving"
        return f"{self.network} {work} b{self.batch} {self.dtype}"


ROWS = [
    Row(network, batch if is_large else 1, trains, dtype)
    for (network, batch), (trains, is_large), dtype in itertools.product(
        [("resnet50", 64), ("bert", 32)],
        [(False, False), (False, True), (True, True)],
        ["float32", "float16"],
    )
]


def milliseconds(row: Row, step: Step, wait: Step) -> float:
    """The median over a second. A request is waited for, and training runs ahead of the GPU."""
    in_flight = 5 if row.trains else 1
    times: list[float] = []
    warming = 5 // in_flight
    while len(times) < warming + 3 or sum(times[warming:]) < 1:
        start = time.perf_counter()
        for _ in range(in_flight):
            step()
        wait()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[warming:]) / in_flight


def report(time_of: Callable[[Row], float]) -> None:
    """Prints a line of JSON for each row that the command line names."""
    for row in ROWS:
        if str(row) in sys.argv[1:]:
            print(json.dumps([str(row), time_of(row)]), flush=True)
