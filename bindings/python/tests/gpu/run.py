"""Runs the GPU suite on the real driver if it has a GPU, and on the stand-in otherwise. The
benchmark follows. No failure stops it, and all that it prints also goes into the report.

python run.py STAND_IN_FOLDER REPORT [options for pytest]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
NAME_THE_GPU = """
import ctypes
driver, name = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(256)
assert driver.cuInit(0) == 0 and driver.cuDeviceGetName(name, 256, 0) == 0
assert not hasattr(driver, "standInLaunches")
print(name.value.decode())
"""
# Compiling kernels is most of the work. Each process also takes some of the GPU's memory.
MAX_PROCESSES = 12
USE_LIBRARIES = {"REMX_CUBLAS": "1", "REMX_CUDNN": "1"}
BENCHMARK = [str(HERE.parents[1] / "benchmarks/gpu.py")]


def with_libraries_of(stand_in):
    """The settings under which a new process uses the stand-in's cuBLAS and cuDNN."""
    return USE_LIBRARIES | {"REMX_CUDA_PATH": os.path.join(stand_in, "libraries")}


def rehearsal(stand_in):
    """The settings under which the stand-in takes the calls that an H100 would, and runs none."""
    return with_libraries_of(stand_in) | {
        "CUDA_STAND_IN_SKIP_KERNELS": "1",
        "CUDA_STAND_IN_PROCESSORS": "132",
        "CUDA_STAND_IN_MEMORY": str(80 << 30),
        "REMX_GPU_POOL_MB": str(80 << 10),
    }


def steps(has_gpu, stand_in, options):
    """The title of each, the arguments for Python, and any settings of its own."""

    def pytest(*files):
        processes = min(len(os.sched_getaffinity(0)), MAX_PROCESSES)
        paths = [str(HERE / f"test_gpu_{file}.py") for file in files]
        flags = ["-q", "--tb=short", f"-n{processes}", "--dist=worksteal"]
        return ["-m", "pytest", *flags, *paths, *options]

    areas = [
        "sweep",
        "operators",
        "models",
        "launches",
        "libraries",
        "extensions",
        "driver",
        "arrays",
        "benchmark",
    ]
    yield "Operators and networks", pytest(*areas), {}
    # These fill the GPU's memory, so they run apart.
    yield "Faults", pytest("faults"), {}
    if has_gpu:
        yield "Speed", BENCHMARK, {}
    else:
        yield (
            "The benchmark with no kernel run, so the host's time alone",
            BENCHMARK,
            rehearsal(stand_in),
        )
        yield "Compiled kernels", ["-m", "pytest", "-q", str(HERE / "test_kernel_cache.py")], {}


def main(stand_in, report_path, *options):
    probe = subprocess.run([sys.executable, "-c", NAME_THE_GPU], capture_output=True, text=True)
    gpu = probe.stdout.strip()
    verdict = f"ON HARDWARE: {gpu}" if gpu else "SIMULATED: no GPU, so the stand-in is the driver"
    with tempfile.TemporaryDirectory() as cache, open(report_path, "w") as report:

        def say(line):
            for stream in (sys.stdout, report):
                print(line, file=stream, flush=True)

        environment = {"REMX_CACHE_DIR": cache, "REMX_NUM_THREADS": "2"} | os.environ
        if not gpu:
            paths = [os.path.abspath(stand_in), *filter(None, [os.getenv("LD_LIBRARY_PATH")])]
            environment["LD_LIBRARY_PATH"] = os.pathsep.join(paths)
            # With no pool the stand-in sees every overrun. NVIDIA's libraries cannot run on it.
            environment |= {"REMX_GPU_POOL_MB": "0", "REMX_CUBLAS": "0", "REMX_CUDNN": "0"}
        say(verdict)
        outcomes = []
        for title, arguments, settings in steps(bool(gpu), os.path.abspath(stand_in), options):
            say(f"\n## {title}")
            start, command = time.monotonic(), [sys.executable, "-u", *arguments]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            with subprocess.Popen(command, env=environment | settings, **pipes) as process:
                for line in process.stdout:
                    say(line.rstrip())
            outcomes.append((title, process.returncode, time.monotonic() - start))
        say("")
        for title, status, seconds in outcomes:
            say(f"{title}: {'FAILED' if status else 'passed'} in {seconds:.0f} s")
        say(verdict)
    return any(status for _, status, _ in outcomes)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
