"""Times remx beside the original library and, for inference, ONNX Runtime and OpenVINO.

Each contestant has a process of its own, which is stopped while another has its turn. The turns
are short, so the noise of a shared machine hits all alike. The output is Markdown tables.
"""

import argparse
import importlib.util
import json
import math
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean, median

import chart

HERE = Path(__file__).resolve().parent
SERVED = """resnet50 mobilenetv2 mobilenetv3_large se_resnext50 densenet121 pose_resnet18
    ssd_mobilenet arcface_r50 lffd_plate cifar_resnet20 bert_base_384 bilstm_tagger""".split()
UNTUNED = ["resnet50_b16", "inceptionv3", "squeezenet_b4"]
INT8 = ["int8_resnet50", "int8_mobilenetv2", "int8_ssd_mobilenet", "int8_bert_base_384"]
TRAINED = """train_resnet50 train_pose_resnet18 train_bert_base_384 train_se_resnext50
    train_mobilenetv2 train_bilstm_tagger""".split()
OTHER = """resnet50_b1 train_resnet18_b16 train_lstm_b32 train_mlp_b64 small_ops_1000 sync_copy_1000
    tensor_ops_4m load_100mb threads_1 threads_2 threads_8 c_operator c_round_trip""".split()
PEERS = ["original, fused", "onnxruntime", "openvino"]

# The OpenBLAS variables would slow the original. It halves its thread count unless told.
ENV = {k: v for k, v in os.environ.items() if not k.startswith(("OPENBLAS_", "MXNET_"))}
ENV["MXNET_SUBGRAPH_VERBOSE"] = "0"
ENV["PYTHONWARNINGS"] = "ignore"
ENV["OMP_NUM_THREADS"] = str(len(os.sched_getaffinity(0)))

Contestant = tuple[list[str], dict[str, str]]
Result = dict[str, float]


def take_turn(process: "subprocess.Popen[str]") -> Result | None:
    assert process.stdin and process.stdout
    process.send_signal(signal.SIGCONT)
    print(file=process.stdin, flush=True)
    line = next((line for line in process.stdout if line.startswith("{")), None)
    process.send_signal(signal.SIGSTOP)
    return dict(json.loads(line)) if line else None


def contestants(name: str, args: argparse.Namespace) -> dict[str, Contestant]:
    """There are none if the row's network cannot be had."""
    library = args.library.resolve(strict=True)
    if name.startswith("c_"):
        frontend = importlib.util.find_spec("mxnet")
        assert frontend and frontend.origin, "the frontend is not installed"
        command = [args.calls, name.removeprefix("c_")]
        paths = {"original": Path(frontend.origin), "remx": library}
        return {who: (command, {"LD_LIBRARY_PATH": str(p.parent)}) for who, p in paths.items()}
    folder = args.saved / name.removeprefix("train_").removeprefix("int8_")
    networks = str(HERE / "networks.py")
    if name in OTHER:
        program = [str(HERE / "workloads.py"), name]
    else:
        task = "train" if name in TRAINED else "serve-int8" if name in INT8 else "serve"
        program = [networks, task, str(folder)]
        if not (folder / "arrays.npz").exists():
            saving = [sys.executable, networks, "save", str(folder)]
            saved = subprocess.run(saving, env=ENV, capture_output=True, text=True)
            if saved.returncode:
                print(f"{name} is left out: {saved.stderr.splitlines()[-1]}", file=sys.stderr)
                return {}
    with_package = {"PYTHONPATH": str(HERE.parent), "REMX_LIBRARY": str(library)}
    found = {
        "original": ([sys.executable, *program], {}),
        "remx": ([sys.executable, "-m", "remx", "run", *program], with_package),
    }
    if name in SERVED + UNTUNED:
        found["original, fused"] = ([sys.executable, networks, "serve-fused", str(folder)], {})
    model = folder / "net.onnx"
    if name in SERVED + UNTUNED + INT8 and args.peer_python and model.exists():
        dtype = "int8" if name in INT8 else "float32"
        for engine in PEERS[1:]:
            found[engine] = (
                [args.peer_python, str(HERE / "onnx_peer.py"), engine, model, dtype],
                {},
            )
    return found


def race(name: str, args: argparse.Namespace) -> dict[str, list[Result]]:
    with ExitStack() as cleanup:
        processes = {}
        for who, (command, env) in contestants(name, args).items():
            pipe = subprocess.PIPE
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=ENV | env, text=True)
            cleanup.enter_context(process)
            cleanup.callback(process.kill)
            if take_turn(process):
                processes[who] = process
            # The original cannot quantize every network.
            elif who == "remx" or who not in PEERS and name not in INT8:
                sys.exit(f"{who} failed on {name}")
        rounds = [{who: take_turn(p) for who, p in processes.items()} for _ in range(args.rounds)]
    return {who: [all_[who] or sys.exit(f"{who} failed") for all_ in rounds] for who in processes}


def summary(turns: list[Result]) -> str:
    rounded = float(f"{median(turn['ms'] for turn in turns):.3g}")
    return f"{rounded:,g} ms, {turns[-1]['peak_mb']} MB"


def speed_up(ours: list[Result], theirs: list[Result]) -> float:
    return median(their["ms"] / our["ms"] for our, their in zip(ours, theirs, strict=True))


def print_table(names: list[str], columns: list[str], args: argparse.Namespace) -> dict[str, float]:
    """Returns each row's speed-up over the original."""
    titles = ["Row", *columns, "Over the original", *["Over the best peer"] * (len(columns) > 2)]
    print(f"\n| {' | '.join(titles)} |\n|---|{'---:|' * (len(titles) - 1)}")
    ratios: dict[str, float] = {}
    over_best = []
    for name in names:
        if not (turns := race(name, args)):
            continue
        shown = {who: summary(turns[who]) for who in turns}
        over = {who: speed_up(turns["remx"], turns[who]) for who in turns if who != "remx"}
        ratios |= {name: over["original"]} if "original" in over else {}
        over_best.append(min(over.values(), default=math.nan))
        cells = [f"`{name}`", *[shown.get(who, "") for who in columns]]
        cells += [f"{ratio:.2f}x" if ratio else "" for ratio in (ratios.get(name), over_best[-1])]
        print(f"| {' | '.join(cells[: len(titles)])} |", flush=True)
    if len(over_best) > 1 and names[0] not in OTHER:
        print(f"\nGeometric mean {geometric_mean(over_best):.2f}x, worst {min(over_best):.2f}x")
    return ratios


def main() -> None:
    rows = SERVED + UNTUNED + INT8 + TRAINED + OTHER
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"rows, out of: {' '.join(rows)}")
    parser.add_argument("--library", type=Path, required=True)
    parser.add_argument("--calls", required=True, help="the program of c_tests/benchmarks")
    parser.add_argument("--saved", type=Path, required=True, help="a folder for the networks")
    parser.add_argument("--peer-python", help="a Python with onnxruntime and openvino")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the speed-ups in")
    args = parser.parse_args()
    if unknown := set(args.names) - set(rows):
        parser.error(f"there is no row {min(unknown)}")

    ratios: dict[str, float] = {}
    tables = [(SERVED, PEERS), (UNTUNED, PEERS), (INT8, PEERS[1:]), (TRAINED, []), (OTHER, [])]
    for table, peers in tables:
        if names := [name for name in table if name in (args.names or rows)]:
            ratios |= print_table(names, ["original", *peers, "remx"], args)
    if args.chart:
        args.chart.write_text(chart.draw(ratios))


if __name__ == "__main__":
    main()
