"""The benchmark goes on after a row that fails."""

import os
import subprocess
import sys

from gpu_check import STAND_IN, on_the_stand_in
from run import BENCHMARK, rehearsal


@on_the_stand_in
def test_the_rows_after_a_fault_are_timed():
    settings = rehearsal(STAND_IN)
    # Only ResNet-50 has this kernel, and its row comes first.
    settings["CUDA_STAND_IN_FAULT_KERNEL"] = "standardizing_sums"
    command = [sys.executable, *BENCHMARK, "training", "float16"]
    run = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    rows = [line.split(" | ") for line in run.stdout.splitlines() if "training" in line]
    (_, resnet50, *_), (_, bert, *_) = rows
    assert (run.returncode, resnet50) == (1, "-") and float(bert) > 0
    assert "the GPU faulted" in run.stderr
