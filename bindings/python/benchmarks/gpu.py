"""Times ResNet-50 and BERT on gpu(0), beside PyTorch if the Python in PYTORCH_PYTHON has it.

python gpu.py [words that a row's name must have]
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from gpu_rows import ROWS

# A row takes a few seconds, so a process that needs this long is stuck.
PROCESS_SECONDS = 150


def output_of(command: list[str], environment: dict[str, str]) -> bytes:
    try:
        run = subprocess.run(
            command, stdout=subprocess.PIPE, env=environment, timeout=PROCESS_SECONDS
        )
        return run.stdout
    except subprocess.TimeoutExpired as stopped:
        print(stopped, file=sys.stderr)
        return stopped.stdout or b""


def times_of(command: list[str], names: list[str], environment: dict[str, str]) -> dict[str, float]:
    """A GPU cannot go on after a fault, so the rows after one that fails get a new process."""
    times: dict[str, float] = {}
    while names:
        timed = dict(map(json.loads, output_of([*command, *names], environment).splitlines()))
        times |= timed
        names = names[len(timed) + 1 :]
    return times


def script(name: str) -> str:
    return str(Path(__file__).with_name(name))


def times_of_pytorch(names: list[str]) -> dict[str, float]:
    # The suite's own Python sets these two for itself.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
    if "PYTORCH_LD_LIBRARY_PATH" in environment:
        environment["LD_LIBRARY_PATH"] = environment["PYTORCH_LD_LIBRARY_PATH"]
    python = os.getenv("PYTORCH_PYTHON") or sys.executable
    probe = [python, "-c", "import torch; assert torch.cuda.is_available()"]
    if subprocess.run(probe, env=environment, capture_output=True).returncode:
        print(f"{python} has no PyTorch that can use the GPU. PYTORCH_PYTHON names another.")
        return {}
    return times_of([python, script("gpu_pytorch.py")], names, environment)


def main() -> bool:
    """Returns whether a row failed on remx."""
    names = [str(row) for row in ROWS if set(sys.argv[1:]) <= set(str(row).split())]
    ours = times_of([sys.executable, script("gpu_remx.py")], names, dict(os.environ))
    theirs = times_of_pytorch(names)
    print("| Row | remx, ms | PyTorch, ms | PyTorch over remx |\n|---|---:|---:|---:|")
    for name in names:
        own, other = ours.get(name), theirs.get(name)
        cells = [own, other, other / own if own and other else None]
        print("|", name, "|", " | ".join(f"{cell:.2f}" if cell else "-" for cell in cells), "|")
    return len(ours) < len(names)


if __name__ == "__main__":
    sys.exit(main())
