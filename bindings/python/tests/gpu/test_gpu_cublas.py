"""Products on cuBLAS: the real one on hardware, and a plain one of our own on the stand-in."""

import itertools
import os
import subprocess
from pathlib import Path

import mxnet as mx
import pytest
from fresh_process import run_fresh
from gpu_check import IS_SIMULATED, like_the_cpu, on_the_stand_in
from operator_check import gradients_of, values


def settings_for(folder, error):
    if IS_SIMULATED:
        source, driver = Path(__file__).with_name("plain_cublas.c"), "-l:libcuda.so.1"
        command = ["cc", "-O1", "-shared", "-fPIC", "-Wl,-soname,libcublas.so.13", source, driver]
        command += [f"-DERROR={error}", f"-L{os.environ['LD_LIBRARY_PATH'].partition(':')[0]}"]
        subprocess.run([*command, "-o", folder / "libcublas.so.13"], check=True)
    return {"REMX_CUBLAS": "1"} | ({"REMX_CUDA_PATH": str(folder)} if IS_SIMULATED else {})


def both_ways(name, shapes, dtype, params):
    inputs = [values(*shape, dtype=dtype) for shape in shapes]
    output = getattr(mx.nd, name)(*(mx.nd.array(x, dtype=dtype) for x in inputs), **params)
    return output, gradients_of(name, inputs, params, range(len(inputs)), False)


def multiply_in_every_arrangement(dtype):
    for flips_a, flips_b in itertools.product([False, True], repeat=2):
        shapes = [(3, *(41, 35)[:: -1 if flips_a else 1]), (3, *(35, 29)[:: -1 if flips_b else 1])]
        flags = {"transpose_a": flips_a, "transpose_b": flips_b}
        like_the_cpu(both_ways, "batch_dot", shapes, dtype, flags)
    for batch, size, stride, groups in [(1, 1, 1, 1), (3, 1, 1, 1), (2, 3, 1, 2), (2, 3, 2, 1)]:
        window = {"kernel": (size, size), "stride": (stride, stride), "pad": (size // 2,) * 2}
        window |= {"num_filter": 32, "num_group": groups, "no_bias": True}
        shapes = [(batch, 32, 9, 10), (32, 32 // groups, size, size)]
        for name in ("Convolution", "Deconvolution"):
            like_the_cpu(both_ways, name, shapes, dtype, window)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_products_and_convolutions_agree_with_the_cpu(dtype, tmp_path):
    process = run_fresh(multiply_in_every_arrangement, dtype, **settings_for(tmp_path, error=0))
    assert "cuBLAS" not in process.stderr


def multiply():
    like_the_cpu(both_ways, "dot", [(41, 50), (50, 39)], "float32", {})


@on_the_stand_in
def test_a_cublas_that_disagrees_is_left_unused(tmp_path):
    errors = run_fresh(multiply, **settings_for(tmp_path, error=1)).stderr
    assert "cuBLAS is left unused on gpu(0): it gives another product" in errors
