"""Runs a model once for `remx verify`, on the library that the environment selects."""

from __future__ import annotations

import ctypes
import os
import pickle
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .model import Model

# Timing stops at whichever comes first.
_TIMED_RUNS = 50
_TIMED_SECONDS = 1.0


@dataclass
class Job:
    symbol_file: Path
    params_file: Path
    inputs: dict[str, Any]
    # With this, the results are those of every node, and nothing is timed.
    every_node: bool = False
    # Another build of the original than the frontend's own.
    library: Path | None = None


@dataclass
class Result:
    values: list[tuple[str, Any]]
    milliseconds: float | None


def run(job: Job) -> Result:
    if job.library:
        # If it does not load, this error names the file, and the frontend is not blamed.
        ctypes.CDLL(str(job.library))
        os.environ["MXNET_LIBRARY_PATH"] = str(job.library)
    model = Model(job.symbol_file, job.params_file)
    mx, symbol = model.mx, model.symbol
    if job.every_node:
        internals, variables = symbol.get_internals(), set(model.variables)
        names = internals.list_outputs()
        symbol = mx.sym.Group([internals[i] for i, n in enumerate(names) if n not in variables])
    arrays = model.weights | {
        name: mx.nd.array(values, dtype=values.dtype) for name, values in job.inputs.items()
    }
    executor = symbol.bind(
        mx.cpu(),
        args=[arrays[name] for name in symbol.list_arguments()],
        aux_states=[arrays[name] for name in symbol.list_auxiliary_states()],
        grad_req="null",
    )

    def forward() -> list[Any]:
        return [output.asnumpy() for output in executor.forward(is_train=False)]

    values = list(zip(symbol.list_outputs(), forward()))
    if job.every_node:
        return Result(values, None)
    seconds: list[float] = []
    while len(seconds) < _TIMED_RUNS and sum(seconds) < _TIMED_SECONDS:
        start = time.perf_counter()
        forward()
        seconds.append(time.perf_counter() - start)
    return Result(values, 1000 * statistics.median(seconds))


def main() -> None:
    """Replaces the job in the file `sys.argv[1]` with its result, or with an error's text."""
    mailbox = Path(sys.argv[1])
    outcome: Result | str
    try:
        outcome = run(pickle.loads(mailbox.read_bytes()))
    except Exception as error:
        # The original puts its stack trace first, and the reason after it.
        lines = [line for line in str(error).splitlines() if line.strip() and line[0] != " "]
        reasons = [line for line in lines if not line.startswith(("Traceback", "Stack trace"))]
        outcome = reasons[0] if reasons else type(error).__name__
    mailbox.write_bytes(pickle.dumps(outcome))
    # A library that has failed once may hang or abort at exit.
    os._exit(0)
