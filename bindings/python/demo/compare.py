"""Serves one checkpoint from C and from Python, on remx and on the original, and compares them.

`make demo` runs it, with MXNET_LIBRARY_PATH naming remx. Each server is a process of its own.
"""

import argparse
import json
import math
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import checkpoint
import library
import mxnet as mx
import numpy as np
from checkpoint import Shape, Unusable
from numpy.typing import NDArray

Floats = NDArray[np.float32]

SHOWN = 5
# The original counts as hung after this long, plus ten times what remx took.
PATIENCE_SECONDS = 30


class ServerFailed(Exception):
    """The message completes a sentence about the server."""


@dataclass
class Served:
    milliseconds: float
    # One row per thread, of all the outputs' values.
    answers: Floats


def environment_for(which: str) -> dict[str, str]:
    environment = dict(os.environ)
    folder = Path(environment["MXNET_LIBRARY_PATH"]).parent
    if which == "original":
        del environment["MXNET_LIBRARY_PATH"]
        folder = Path(mx.__file__).parent
    search_path = [str(folder), *filter(None, [environment.get("LD_LIBRARY_PATH")])]
    return environment | {"LD_LIBRARY_PATH": os.pathsep.join(search_path)}


def run_server(which: str, command: list[str], outputs: Path, limit: float | None) -> Served:
    try:
        ended = subprocess.run(
            command,
            env=environment_for(which),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=limit,
        )
    except subprocess.TimeoutExpired as expired:
        raise ServerFailed(f"hung, and was stopped after {expired.timeout:.0f} s") from None
    if ended.returncode < 0:
        raise ServerFailed(f"crashed ({signal.strsignal(-ended.returncode)})")
    if ended.returncode > 0:
        messages = [line for line in ended.stderr.splitlines() if line[:1].strip()]
        reasons = [line for line in messages if not line.startswith("Stack trace")]
        raise ServerFailed(f"failed: {reasons[-1] if reasons else ended.returncode}")
    report = json.loads(ended.stdout.splitlines()[-1])
    if report["library"] != which:
        raise ServerFailed("was not the library that the server loaded")
    answers = np.fromfile(outputs, np.float32).reshape(report["threads"], -1)
    return Served(report["milliseconds"], answers)


def summarize(values: Floats, shape: Shape) -> str:
    """The top classes of the first sample if the output looks like scores, else its start."""
    if len(shape) > 1 and math.prod(shape[2:]) == 1 and shape[1] >= 2 * SHOWN:
        top = np.argsort(-values[: shape[1]], kind="stable")[:SHOWN]
        return "top classes " + ", ".join(f"{index} ({values[index]:.4g})" for index in top)
    return "first values " + ", ".join(f"{value:.4g}" for value in values[:SHOWN])


def print_answers(ours: Served, original: Served | None, outputs: dict[str, Shape]) -> None:
    start = 0
    for name, shape in outputs.items():
        columns = slice(start, start + math.prod(shape))
        start = columns.stop
        got = ours.answers[:, columns]
        print(f"  {name} {shape}: {summarize(got[0], shape)}")
        if original is not None:
            want = original.answers[:, columns]
            difference, largest = np.abs(got - want).max(), np.abs(want).max()
            print(
                f"    differs from the original's by {difference:.2g}, in values to {largest:.4g}"
            )


def compare(
    command: list[str], folder: Path, outputs: dict[str, Shape], *, with_trace: bool
) -> None:
    def serve(which: str, limit: float | None) -> Served:
        answers = folder / f"outputs-{which}.f32"
        files = [answers, folder / f"trace-{which}.json"] if with_trace else [answers]
        return run_server(which, [*command, *map(str, files)], answers, limit)

    start = time.monotonic()
    ours = serve("remx", None)
    timing = f"remx {ours.milliseconds:.2f} ms"
    original = None
    try:
        original = serve("original", PATIENCE_SECONDS + 10 * (time.monotonic() - start))
        speed = original.milliseconds / ours.milliseconds
        timing += f", the original {original.milliseconds:.2f} ms ({speed:.2f}x its speed)"
    except ServerFailed as failure:
        print(f"  the original {failure}; going on without it")
    print_answers(ours, original, outputs)
    print(f"  time per request, on {len(ours.answers)} thread(s): {timing}")
    if with_trace:
        print(f"  trace, for chrome://tracing or Perfetto: {folder / 'trace-remx.json'}")


def demonstrate(options: argparse.Namespace) -> None:
    if not library.is_remx():
        raise Unusable("MXNET_LIBRARY_PATH must be the absolute path of remx's libmxnet.so")
    print(f"\nLibrary: {library.describe()}")
    folder: Path = options.folder
    prefix = options.model or checkpoint.make_from_model_zoo(folder)
    symbol_file, params_file = checkpoint.find_files(prefix, options.epoch)
    print(f"Model:   {params_file}" + ("" if options.model else " (model zoo, random weights)"))
    model = checkpoint.Checkpoint(symbol_file, params_file)
    name = model.choose_input(options.input)
    shape = model.choose_shape(name, options.shape and checkpoint.parse_shape(options.shape))
    print(f"Input:   {name} {shape}, random values" + ("" if options.shape else "; SHAPE= sets it"))

    input_file = folder / "input.f32"
    np.random.default_rng(0).random(shape, dtype=np.float32).tofile(input_file)
    shapes = model.symbol.infer_shape(**{name: shape})[1]
    names = [f"{index}: {output}" for index, output in enumerate(model.symbol.list_outputs())]
    outputs = dict(zip(names, shapes, strict=True))
    arguments = [str(symbol_file), str(params_file), name, checkpoint.spell(shape), str(input_file)]

    print("\nFrom C, through the predict API, with the profiler on")
    compare([str(options.server.resolve()), *arguments], folder, outputs, with_trace=True)
    print("\nFrom the stock Python frontend")
    script = str(Path(__file__).with_name("serve.py"))
    compare([sys.executable, script, *arguments], folder, outputs, with_trace=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", type=Path, required=True, help="serve.c, compiled")
    parser.add_argument("--folder", type=Path, required=True, help="where files are written")
    parser.add_argument("--model", help="the prefix of prefix-symbol.json and prefix-NNNN.params")
    parser.add_argument("--epoch", type=int, help="the latest by default")
    parser.add_argument("--input", help="the input to feed, if not the first")
    parser.add_argument("--shape", help="the input's shape, such as 1,3,224,224")
    try:
        demonstrate(parser.parse_args())
    except (Unusable, mx.MXNetError, NotImplementedError) as error:
        sys.exit(f"demo: {error}")
    except ServerFailed as failure:
        sys.exit(f"demo: remx {failure}")


if __name__ == "__main__":
    main()
