"""A fault is an error, never an abort. Most need a process of their own, as CUDA cannot go on."""

import os

import mxnet as mx
import numpy as np
import pytest
from fresh_process import run_fresh
from gpu_check import on_the_stand_in


def assert_only_the_gpu_is_lost(result, culprit):
    for use in (result, lambda: mx.nd.ones(1, mx.gpu(mx.context.num_gpus() - 1))):
        with pytest.raises(mx.MXNetError, match=f"ILLEGAL_ADDRESS.*{culprit} on gpu"):
            use().wait_to_read()
    mx.nd.waitall()
    assert (mx.nd.ones(3) * 2).sum().asscalar() == 6


def fault_in_a_convolution():
    x, weight = mx.nd.ones((2, 7, 9, 4), mx.gpu()), mx.nd.ones((9, 7, 3, 3), mx.gpu())
    assert_only_the_gpu_is_lost(
        lambda: mx.nd.Convolution(x, weight, kernel=(3, 3), num_filter=9, no_bias=True) + 1,
        "Convolution",
    )


@on_the_stand_in
@pytest.mark.parametrize("engine, pool", [("ThreadedEngine", "64"), ("NaiveEngine", "0")])
def test_an_illegal_access_names_its_operator_and_the_process_ends_normally(engine, pool):
    settings = {"MXNET_ENGINE_TYPE": engine, "REMX_GPU_POOL_MB": pool}
    run_fresh(fault_in_a_convolution, CUDA_STAND_IN_FAULT_KERNEL="convolution", **settings)


def fault_in_a_kernel():
    module = mx.rtc.CudaModule('extern "C" __global__ void stray(float* y) { y[1LL << 36] = 1; }')
    kernel, y = module.get_kernel("stray", "float *y"), mx.nd.ones(1, mx.gpu())

    def launch():
        kernel.launch([y], mx.gpu(), (1, 1, 1), (1, 1, 1))
        return y

    assert_only_the_gpu_is_lost(launch, "a CudaKernel")


def test_so_does_one_in_a_kernel_of_the_programs_own():
    run_fresh(fault_in_a_kernel)


def run_out_of_memory():
    free, total = mx.context.gpu_memory_info(0)
    assert 0 < free <= total
    with pytest.raises(mx.MXNetError, match=r"out of memory on gpu\(0\)"):
        mx.nd.empty(total + 1, mx.gpu(), "uint8")
    # Each fits only if the pool gives back the one before.
    for share in (0.5, 0.6, 0.7):
        assert mx.nd.empty(int(free * share), mx.gpu(), "uint8").context == mx.gpu()
    assert mx.context.gpu_memory_info(0)[0] < free / 2
    mx.gpu().empty_cache()
    assert mx.context.gpu_memory_info(0)[0] > free / 2


def test_running_out_of_memory_fails_only_that_call():
    run_fresh(run_out_of_memory, CUDA_STAND_IN_MEMORY=str(16 << 20), REMX_GPU_POOL_MB="1000000")


def test_a_forked_child_gets_errors_and_the_parent_goes_on():
    x = mx.nd.ones(3, mx.gpu()) + 1
    child = os.fork()
    if child == 0:
        try:
            for use in (x.asnumpy, lambda: x + 1, lambda: mx.nd.ones(1, mx.gpu())):
                with pytest.raises(mx.MXNetError, match="forked"):
                    use()
            del x
            os._exit(int(mx.nd.ones(7).sum().asscalar()))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    assert x.asnumpy().tolist() == [2, 2, 2]


def multiply():
    a = np.arange(64 * 64, dtype="float32").reshape(64, 64) % 7
    np.testing.assert_array_equal(mx.nd.dot(*[mx.nd.array(a, mx.gpu())] * 2).asnumpy(), a @ a)


def test_a_damaged_kernel_cache_is_compiled_again(tmp_path):
    settings = {"REMX_CACHE_DIR": str(tmp_path), "REMX_CUBLAS": "0"}
    run_fresh(multiply, **settings)
    (kernel,) = tmp_path.iterdir()
    whole = kernel.read_bytes()
    kernel.write_bytes(whole[:-100])
    run_fresh(multiply, **settings)
    assert len(kernel.read_bytes()) == len(whole)


def write_just_outside_an_array():
    module = mx.rtc.CudaModule('extern "C" __global__ void poke(float* y, int i) { y[i] = 1; }')
    kernel = module.get_kernel("poke", "float *y, int i")

    def poke(index):
        kernel.launch([y := mx.nd.zeros(5, mx.gpu()), index], mx.gpu(), (1, 1, 1), (1, 1, 1))
        return y.asnumpy().tolist()

    for outside in -1, 5:
        with pytest.raises(mx.MXNetError, match="poke.*written outside argument 0"):
            poke(outside)
        assert poke(4) == [0, 0, 0, 0, 1]


def test_guard_zones_catch_what_the_gpu_lets_pass():
    run_fresh(write_just_outside_an_array, REMX_CHECK="1")
