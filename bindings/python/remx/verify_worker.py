"""Runs a model once for `remx verify`, on the library that the environment selects."""

from __future__ import annotations

import ctypes
import os
import pickle
import statistics
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .graph_noise import without_dropout
from .model import Model
from .reports import reason

# Timing stops at whichever comes first.
_TIMED_RUNS = 50
_TIMED_SECONDS = 1.0


@dataclass
class Job:
    symbol_file: Path
    params_file: Path
    inputs: dict[str, Any]
    # With this, each run is a forward and a backward pass in training mode.
    train: bool = False
    seed: int = 0
    # With this, the results are those of every node, and nothing is timed.
    every_node: bool = False
    # Another build of the original than the frontend's own.
    library: Path | None = None


@dataclass
class Result:
    values: list[tuple[str, Any]]
    milliseconds: float | None
    # The last layer's come first.
    gradients: list[tuple[str, Any]] = field(default_factory=list)


def run(job: Job) -> Result:
    if job.library:
        # If it does not load, this error names the file, and the frontend is not blamed.
        ctypes.CDLL(str(job.library))
        os.environ["MXNET_LIBRARY_PATH"] = str(job.library)
    model = Model(job.symbol_file, job.params_file)
    mx, symbol = model.mx, model.symbol
    if job.train:
        symbol = without_dropout(mx, symbol)
    if job.every_node:
        internals, variables = symbol.get_internals(), set(model.variables)
        names = internals.list_outputs()
        symbol = mx.sym.Group([internals[i] for i, n in enumerate(names) if n not in variables])
    arrays = model.weights | {
        name: mx.nd.array(values, dtype=values.dtype) for name, values in job.inputs.items()
    }
    learned = [
        name
        for name in reversed(symbol.list_arguments())
        if job.train and not job.every_node and name in model.weights and name not in job.inputs
        if np.dtype(arrays[name].dtype).kind == "f"
    ]
    gradients = {
        name: mx.nd.zeros(arrays[name].shape, dtype=arrays[name].dtype) for name in learned
    }
    executor = symbol.bind(
        mx.cpu(),
        args=[arrays[name] for name in symbol.list_arguments()],
        args_grad=gradients or None,
        grad_req=dict.fromkeys(learned, "write") or "null",
        aux_states=[arrays[name] for name in symbol.list_auxiliary_states()],
    )
    heads: list[Any] = []

    def forward() -> list[Any]:
        outputs = [output.asnumpy() for output in executor.forward(is_train=job.train)]
        if gradients:
            if not heads:
                # Ones would give a softmax no gradient at all.
                draw = np.random.default_rng(job.seed).standard_normal
                heads.extend(mx.nd.array(draw(one.shape), dtype=one.dtype) for one in outputs)
            executor.backward(heads)
            mx.nd.waitall()
        return outputs

    values = list(zip(symbol.list_outputs(), forward()))
    found = [(name, gradient.asnumpy()) for name, gradient in gradients.items()]
    if job.every_node:
        return Result(values, None)
    seconds: list[float] = []
    while len(seconds) < _TIMED_RUNS and sum(seconds) < _TIMED_SECONDS:
        start = time.perf_counter()
        forward()
        seconds.append(time.perf_counter() - start)
    return Result(values, 1000 * statistics.median(seconds), found)


def main() -> None:
    """Replaces the job in the file `sys.argv[1]` with its result, or with an error's text."""
    mailbox = Path(sys.argv[1])
    outcome: Result | str
    try:
        outcome = run(pickle.loads(mailbox.read_bytes()))
    except Exception as error:
        outcome = reason(error)
    mailbox.write_bytes(pickle.dumps(outcome))
    # A library that has failed once may hang or abort at exit.
    os._exit(0)
