"""Serves a checkpoint from the stock frontend, on whichever library that loads.

It takes the arguments of c_tests/examples/serve.c, less the trace, and reports in the same way.
"""

import json
import statistics
import sys
import time
from pathlib import Path

import library
import numpy as np
from checkpoint import Checkpoint, parse_shape

REQUESTS = 20


def main() -> None:
    symbol_file, params_file, name, shape_text, input_file, outputs_file = sys.argv[1:]
    shape = parse_shape(shape_text)
    executor = Checkpoint(Path(symbol_file), Path(params_file)).bind(name, shape)
    request = {name: np.fromfile(input_file, np.float32).reshape(shape)}
    seconds = []
    for _ in range(REQUESTS):
        start = time.perf_counter()
        answer = [output.asnumpy() for output in executor.forward(is_train=False, **request)]
        seconds.append(time.perf_counter() - start)
    np.concatenate([output.ravel() for output in answer]).astype(np.float32).tofile(outputs_file)
    report = {
        "library": "remx" if library.is_remx() else "original",
        "threads": 1,
        "milliseconds": statistics.median(seconds) * 1e3,
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
