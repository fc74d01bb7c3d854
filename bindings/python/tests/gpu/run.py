"""Runs the GPU suite on the real driver if it has a GPU, and on the stand-in otherwise.

python run.py STAND_IN_FOLDER [options for pytest]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
NAME_THE_GPU = """
import ctypes
driver, name = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(256)
assert driver.cuInit(0) == 0 and driver.cuDeviceGetName(name, 256, 0) == 0
assert not hasattr(driver, "standInLaunches")
print(name.value.decode())
"""


def start(environment, *arguments):
    return subprocess.Popen([sys.executable, "-u", *arguments], env=environment)


def main(stand_in, *options):
    probe = subprocess.run([sys.executable, "-c", NAME_THE_GPU], capture_output=True, text=True)
    gpu = probe.stdout.strip()
    verdict = f"ON HARDWARE: {gpu}" if gpu else "SIMULATED: no GPU, so the stand-in is the driver"
    print(verdict, flush=True)
    with tempfile.TemporaryDirectory() as cache:
        environment = {"REMX_CACHE_DIR": cache} | os.environ
        if not gpu:
            paths = [os.path.abspath(stand_in), *filter(None, [os.getenv("LD_LIBRARY_PATH")])]
            environment["LD_LIBRARY_PATH"] = os.pathsep.join(paths)
            # With no pool the stand-in sees every overrun. A real cuBLAS cannot run on it.
            environment |= {"REMX_GPU_POOL_MB": "0", "REMX_CUBLAS": "0"}

        def pytest(*files):
            paths = [str(HERE / f"test_{file}.py") for file in files]
            return start(environment, "-m", "pytest", "-q", *paths, *options)

        # Compiling kernels is most of the work, and takes one core.
        halves = [
            pytest("gpu_sweep", "gpu_cublas"),
            pytest("gpu_arrays", "gpu_models", "gpu_faults"),
        ]
        statuses = [half.wait() for half in halves]
        last = start(environment, HERE.parents[1] / "benchmarks/gpu.py") if gpu else None
        statuses.append((last or pytest("kernel_cache")).wait())
    print(verdict)
    return any(statuses)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
