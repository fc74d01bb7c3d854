"""Times ResNet-50 and BERT on gpu(0), beside PyTorch if the Python in PYTORCH_PYTHON has it.

python gpu.py [words that a row's name must have]
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from gpu_rows import ROWS


def times_of(python: str, script: str, environment: dict[str, str]) -> dict[str, float]:
    command = [python, str(Path(__file__).with_name(script)), *sys.argv[1:]]
    lines = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True).stdout
    return dict(map(json.loads, lines.splitlines()))


def times_of_pytorch() -> dict[str, float]:
    # The suite's own Python sets these two for itself.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
    if "PYTORCH_LD_LIBRARY_PATH" in environment:
        environment["LD_LIBRARY_PATH"] = environment["PYTORCH_LD_LIBRARY_PATH"]
    python = os.getenv("PYTORCH_PYTHON") or sys.executable
    finds = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))"
    has_it = subprocess.run([python, "-c", finds], env=environment).returncode == 0
    return times_of(python, "gpu_pytorch.py", environment) if has_it else {}


def main() -> bool:
    """Returns whether a row failed on remx."""
    ours, theirs = times_of(sys.executable, "gpu_remx.py", dict(os.environ)), times_of_pytorch()
    names = [str(row) for row in ROWS if set(sys.argv[1:]) <= set(str(row).split())]
    print("| Row | remx, ms | PyTorch, ms | PyTorch over remx |\n|---|---:|---:|---:|")
    for name in names:
        own, other = ours.get(name), theirs.get(name)
        cells = [own, other, other / own if own and other else None]
        print("|", name, "|", " | ".join(f"{cell:.2f}" if cell else "-" for cell in cells), "|")
    return len(ours) < len(names)


if __name__ == "__main__":
    sys.exit(main())
