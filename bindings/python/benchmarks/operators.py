"""Times single operators at realistic sizes, on a library and on the original.

A row of the table is a name, the inputs, and an expression over them (a, b, c...). Each is timed
forward and, where it has a gradient, forward with backward. An input is `SHAPE` (uniform in 0.1 to
1.1), `SHAPE<N` (whole numbers below N) or `SHAPE:DTYPE`; a shape is written `32x64`.
"""

import argparse
import csv
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from race import ENV, HERE


def best_ms(step: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 2 or (sum(times) < 0.15 and len(times) < 200):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return min(times) * 1e3


def time_row(row: dict[str, str]) -> dict[str, float]:
    import mxnet as mx
    import numpy as np

    def make(text: str) -> mx.nd.NDArray:
        text, _, dtype = text.partition(":")
        shape, _, bound = text.partition("<")
        values = random.rand(*map(int, shape.split("x")))
        values = np.floor(values * int(bound)) if bound else values + 0.1
        array = mx.nd.array(values, dtype=dtype or "float32")
        return array.as_np_ndarray() if row["name"].startswith("np_") else array

    def forward() -> Any:
        result = eval(code, {"nd": mx.nd, "np": mx.np, "npx": mx.npx, "mx": mx}, inputs)
        return result[0] if isinstance(result, list | tuple) else result

    def with_backward() -> None:
        with mx.autograd.record():
            result = forward()
        result.backward()
        mx.nd.waitall()

    random, code = np.random.RandomState(0), compile(row["expression"], row["name"], "eval")
    specs = dict(zip("abcdefg", row["inputs"].split(), strict=False))
    inputs = {name: make(text) for name, text in specs.items()}
    times = {row["name"]: best_ms(lambda: (forward(), mx.nd.waitall()))}
    if row["gradient"] == "yes":
        for name in [name for name, text in specs.items() if "<" not in text]:
            inputs[name].attach_grad()
        times[row["name"] + " +backward"] = best_ms(with_backward)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="default: every row")
    parser.add_argument("--library", type=Path, help="without it, prints this process's times")
    parser.add_argument("--table", type=Path, default=HERE / "operators.tsv")
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    with args.table.open() as table:
        rows = csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE)
        chosen = [row for row in rows if not args.names or row["name"] in args.names]
    if not args.library:
        print(json.dumps({name: ms for row in chosen for name, ms in time_row(row).items()}))
        return

    command = [sys.executable, __file__, "--table", str(args.table), *args.names]

    def measure(env: dict[str, str]) -> dict[str, float]:
        return dict(json.loads(subprocess.check_output(command, env=ENV | env).splitlines()[-1]))

    library = {"MXNET_LIBRARY_PATH": str(args.library.resolve(True))}
    rounds = [(measure({}), measure(library)) for _ in range(args.rounds)]
    theirs, ours = ({k: min(r[i][k] for r in rounds) for k in rounds[0][0]} for i in (0, 1))
    ratios = {name: theirs[name] / ours[name] for name in ours}
    print("| Operator | Original | remx | Over the original |\n|---|---:|---:|---:|")
    for name in sorted(ratios, key=ratios.__getitem__):
        print(f"| `{name}` | {theirs[name]:.3g} ms | {ours[name]:.3g} ms | {ratios[name]:.2f}x |")
    mean, slower = statistics.geometric_mean(ratios.values()), sum(r < 1 for r in ratios.values())
    print(f"\nGeometric mean {mean:.2f}x. Of {len(ratios)} rows, {slower} are slower.")


if __name__ == "__main__":
    main()
