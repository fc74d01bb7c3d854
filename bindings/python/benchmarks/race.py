"""Times remx beside the original library and, for inference, ONNX Runtime and OpenVINO.

Each contestant has a process of its own, which is stopped while another has its turn. The turns
are short, so the noise of a shared machine hits all alike. The output is two Markdown tables.
"""

import argparse
import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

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
ENV["MXNET_SUBGRAPH_VERBOSE"] = "0"
ENV["OMP_NUM_THREADS"] = str(len(os.sched_getaffinity(0)))

Contestant = tuple[list[str], dict[str, str]]
Result = dict[str, float]


def take_turn(process: "subprocess.Popen[str]") -> Result:
    assert process.stdin and process.stdout
    process.send_signal(signal.SIGCONT)
    print(file=process.stdin, flush=True)
    line = next((line for line in process.stdout if line.startswith("{")), None)
    if line is None:
        sys.exit(f"{process.args!r} failed")
    process.send_signal(signal.SIGSTOP)
    return dict(json.loads(line))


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
        subprocess.run([*command, "--export-onnx", model], env=ENV, check=True, capture_output=True)
        for engine in PEERS[1:]:
            found[engine] = ([args.peer_python, str(HERE / "onnx_peer.py"), engine, model], {})
    return found


def race(name: str, args: argparse.Namespace) -> dict[str, list[Result]]:
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as cleanup:
        processes = {}
        for who, (command, env) in contestants(name, args, scratch).items():
            pipe = subprocess.PIPE
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=ENV | env, text=True)
            processes[who] = cleanup.enter_context(process)
            cleanup.callback(process.kill)
            take_turn(process)
        rounds = [{who: take_turn(p) for who, p in processes.items()} for _ in range(args.rounds)]
    return {who: [results[who] for results in rounds] for who in processes}


def summary(turns: list[Result]) -> str:
    return f"{median(turn['ms'] for turn in turns):.3g} ms, {turns[-1]['peak_mb']} MB"


def speed_up(ours: list[Result], theirs: list[Result]) -> float:
    return median(their["ms"] / our["ms"] for our, their in zip(ours, theirs, strict=True))


def print_table(names: list[str], columns: list[str], args: argparse.Namespace) -> dict[str, float]:
    """Returns each row's speed-up over the original."""
    titles = ["Row", *columns, "Over the original", *["Over the best peer"] * (len(columns) > 2)]
    print(f"\n| {' | '.join(titles)} |\n|---|{'---:|' * (len(titles) - 1)}")
    ratios = {}
    for name in names:
        turns = race(name, args)
        shown = {who: summary(turns[who]) for who in turns}
        over = {who: speed_up(turns["remx"], turns[who]) for who in turns if who != "remx"}
        ratios[name] = over["original"]
        speed_ups = [ratios[name], min(over.values())]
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
    parser.add_argument("--rounds", type=int, default=15)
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
