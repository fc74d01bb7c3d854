"""Times remx beside the original library and, for inference, ONNX Runtime and OpenVINO.

Contestants take turns, round after round, each in a process of its own, and each keeps its best
median. So the ratios hold on a noisy machine. The output is two Markdown tables.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import chart

HERE = Path(__file__).resolve().parent
INFERENCE = ["resnet50_b1", "resnet50_b16", "mobilenetv2_b1", "bert_base_128"]
UNTUNED = ["densenet121_b1", "inceptionv3_b1", "squeezenet_b4"]
TRAINING = ["train_resnet18_b16", "train_lstm_b32", "train_mlp_b64"]
SMALL = ["small_ops_1000", "sync_copy_1000", "tensor_ops_4m", "load_100mb"]
THREADS = ["threads_1", "threads_2", "threads_8"]
FROM_C = ["c_operator", "c_round_trip"]
PEERS = ["original, fused", "onnxruntime", "openvino"]

# The OpenBLAS variables would slow the original. It halves its thread count unless told.
ENV = {k: v for k, v in os.environ.items() if not k.startswith(("OPENBLAS_", "MXNET_"))}
ENV["OMP_NUM_THREADS"] = str(len(os.sched_getaffinity(0)))

Contestant = tuple[list[str], dict[str, str]]
Result = dict[str, float]


def measure(command: list[str], env: dict[str, str]) -> Result:
    done = subprocess.run(command, env=ENV | env, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    return dict(json.loads(done.stdout.splitlines()[-1]))


def contestants(name: str, args: argparse.Namespace, scratch: str) -> dict[str, Contestant]:
    library = args.library.resolve(strict=True)
    if name in FROM_C:
        frontend = importlib.util.find_spec("mxnet")
        assert frontend and frontend.origin, "the frontend is not installed"
        command = [args.calls, name.removeprefix("c_")]
        paths = {"original": Path(frontend.origin), "remx": library}
        return {who: (command, {"LD_LIBRARY_PATH": str(p.parent)}) for who, p in paths.items()}
    command = [sys.executable, str(HERE / "workloads.py"), name]
    found = {"original": (command, {}), "remx": (command, {"MXNET_LIBRARY_PATH": str(library)})}
    if name in INFERENCE:
        found["original, fused"] = ([*command, "--fused"], {})
    if name in INFERENCE and args.peer_python:
        model = f"{scratch}/{name}.onnx"
        measure([*command, "--seconds", "0", "--export-onnx", model], {})
        for engine in PEERS[1:]:
            found[engine] = ([args.peer_python, str(HERE / "onnx_peer.py"), engine, model], {})
    return found


def race(name: str, args: argparse.Namespace) -> dict[str, Result]:
    with tempfile.TemporaryDirectory() as scratch:
        entries = contestants(name, args, scratch)
        rounds = [{k: measure(*v) for k, v in entries.items()} for _ in range(args.rounds)]
    return {who: min((r[who] for r in rounds), key=lambda m: m["ms"]) for who in entries}


def print_table(names: list[str], columns: list[str], args: argparse.Namespace) -> dict[str, float]:
    """Returns each row's speed-up over the original."""
    titles = ["Row", *columns, "Over the original", *["Over the best peer"] * (len(columns) > 2)]
    print(f"\n| {' | '.join(titles)} |\n|---|{'---:|' * (len(titles) - 1)}")
    ratios = {}
    for name in names:
        best = race(name, args)
        shown = {who: f"{m['ms']:.3g} ms, {m['peak_mb']} MB" for who, m in best.items()}
        ours = best.pop("remx")["ms"]
        ratios[name] = best["original"]["ms"] / ours
        speed_ups = [ratios[name], min(m["ms"] for m in best.values()) / ours]
        cells = [f"`{name}`", *[shown.get(who, "") for who in columns]]
        cells += [f"{ratio:.2f}x" for ratio in speed_ups]
        print(f"| {' | '.join(cells[: len(titles)])} |", flush=True)
    return ratios


def main() -> None:
    rows = INFERENCE + UNTUNED + TRAINING + SMALL + THREADS + FROM_C
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"rows, out of: {' '.join(rows)}")
    parser.add_argument("--library", type=Path, required=True)
    parser.add_argument("--calls", required=True, help="the program of c_tests/benchmarks")
    parser.add_argument("--peer-python", help="a Python with onnxruntime and openvino")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the speed-ups in")
    args = parser.parse_args()
    if unknown := set(args.names) - set(rows):
        parser.error(f"there is no row {min(unknown)}")

    ratios: dict[str, float] = {}
    for table, peers in [(INFERENCE, PEERS), (rows[len(INFERENCE) :], [])]:
        if names := [name for name in table if name in (args.names or rows)]:
            ratios |= print_table(names, ["original", *peers, "remx"], args)
    if args.chart:
        args.chart.write_text(chart.draw(ratios))


if __name__ == "__main__":
    main()
