"""remx keeps the rules of CUDA's driver, also beside another library that uses it."""

import ctypes
import os
import subprocess
from ctypes import byref, c_size_t, c_uint64, c_void_p
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from fresh_process import run_fresh
from gpu_check import DRIVER, IS_SIMULATED, counter, on_the_stand_in, on_two_gpus
from numpy.testing import assert_array_equal

NON_BLOCKING = 1


def call(name, *arguments):
    assert getattr(DRIVER, name)(*arguments) == 0, name


def current_context():
    context = c_void_p()
    call("cuCtxGetCurrent", byref(context))
    return context.value


def enter_context(device):
    """As another library of the process would."""
    context = c_void_p()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", byref(context), device)
    call("cuCtxSetCurrent", context)
    return context.value


def other_stream():
    stream = c_void_p()
    enter_context(0)
    call("cuStreamCreate", byref(stream), NON_BLOCKING)
    return stream


def copy_from_pinned_memory(count):
    enter_context(0)
    pointer = c_void_p()
    call("cuMemHostAlloc", byref(pointer), c_size_t(4 * count), 0)
    pinned = np.ctypeslib.as_array(ctypes.cast(pointer, ctypes.POINTER(ctypes.c_float)), (count,))
    x = mx.nd.empty(count, mx.gpu())
    if not IS_SIMULATED:
        # The copy is queued behind this.
        busy = mx.nd.ones((8192, 8192), mx.gpu())
        x[:] = mx.nd.dot(busy, busy).reshape(-1)[:count]
    pinned[:] = 1
    x._sync_copyfrom(pinned)
    pinned[:] = 2
    assert_array_equal(x.asnumpy(), 1)


@pytest.mark.parametrize("count", [5, 100_000])
def test_a_copy_has_read_pinned_memory_when_it_returns(count):
    run_fresh(copy_from_pinned_memory, count)


def wait_after_much_work_elsewhere():
    y = mx.nd.ones(3, mx.gpu(1)).arctanh()
    x = mx.nd.ones(3, mx.gpu(0))
    names = "abs ceil cos exp floor negative relu round sign sin sqrt square".split()
    for name in names:
        x = getattr(mx.np, name, mx.npx.relu)(
            getattr(mx.nd, name)(x).as_np_ndarray()
        ).as_nd_ndarray()
    for name in "add sub mul div maximum minimum equal greater lesser hypot mod power".split():
        x = getattr(mx.nd, f"broadcast_{name}")(x, x)
    with pytest.raises(mx.MXNetError, match="ILLEGAL_ADDRESS"):
        mx.nd.waitall()
    del y


@on_the_stand_in
def test_waitall_waits_for_every_gpu():
    """The stand-in runs a kernel only when it is waited for, so its fault shows the wait."""
    settings = {"CUDA_STAND_IN_FAULT_KERNEL": "formula", "REMX_GPU_POOL_MB": "64"}
    run_fresh(wait_after_much_work_elsewhere, **settings)


def fill_on(stream, array, value):
    address = c_void_p()
    mx.base.check_call(mx.base._LIB.MXNDArrayGetData(array.handle, byref(address)))
    bits = int(np.float32(value).view("uint32"))
    call("cuMemsetD32Async", c_uint64(address.value), bits, c_size_t(array.size), stream)


def share_through_dlpack():
    stream, x = other_stream(), mx.nd.zeros(1 << 20, mx.gpu())
    capsule = x.to_dlpack_for_write()
    for value in range(8):
        fill_on(stream, x, value)
    imported = mx.nd.from_dlpack(capsule)
    assert imported.min().asscalar() == 7

    # A consumer may delete its tensor while its own work on it is still queued.
    lent = mx.nd.zeros(1 << 19, mx.gpu())
    capsule = lent.to_dlpack_for_write()
    for value in range(8):
        fill_on(stream, lent, value)
    del lent, capsule
    reusing = mx.nd.full(1 << 19, -1, mx.gpu())
    reusing.wait_to_read()
    call("cuStreamSynchronize", stream)
    assert reusing.max().asscalar() == -1


def test_dlpack_waits_for_the_streams_of_other_libraries():
    run_fresh(share_through_dlpack, REMX_GPU_POOL_MB="64")


def keep_the_callers_context():
    for device in [None, mx.context.num_gpus() - 1]:
        own = None if device is None else enter_context(device)
        x = mx.nd.array([1, 2], mx.gpu(0))
        assert (x * 2).asnumpy().tolist() == [2, 4]
        mx.context.gpu_memory_info(0)
        del x
        mx.gpu(0).empty_cache()
        mx.nd.waitall()
        assert current_context() == own


@pytest.mark.parametrize("engine", ["ThreadedEngine", "NaiveEngine"])
def test_the_callers_context_stays_current(engine):
    run_fresh(keep_the_callers_context, MXNET_ENGINE_TYPE=engine)


def print_outcome_of_a_kernel():
    try:
        print(mx.context.num_gpus(), (mx.nd.ones(1, mx.gpu()) + 1).asscalar())
    except mx.MXNetError as error:
        print(error)


def library_of(source, path):
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", path]
    subprocess.run(command, input=source, text=True, check=True)


@on_the_stand_in
def test_nvrtc_is_no_newer_than_the_driver(tmp_path):
    settings = {"CUDA_STAND_IN_VERSION": "12040", "REMX_CACHE_DIR": str(tmp_path)}
    output = run_fresh(print_outcome_of_a_kernel, **settings).stdout
    assert "this driver's CUDA 12" in output and 'pip install "remx[cuda12]"' in output


@on_the_stand_in
def test_a_toolkits_files_hide_neither_the_driver_nor_the_chosen_nvrtc(tmp_path):
    library_of("int cuInit(void) { return 34; }", tmp_path / "libcuda.so")
    library_of("int nvrtcVersion(void) { return 1; }", tmp_path / "libnvrtc.so")
    settings = {"LD_LIBRARY_PATH": f"{tmp_path}:{os.environ['LD_LIBRARY_PATH']}"}
    settings["REMX_CACHE_DIR"] = str(tmp_path / "cache")
    assert run_fresh(print_outcome_of_a_kernel, **settings).stdout == "2 2.0\n"


def print_doctors_finding():
    from remx import doctor

    print(mx.context.num_gpus(), doctor._gpus(mx.base._LIB).advice)


@on_the_stand_in
@pytest.mark.parametrize(
    "status, cause", [("802", "fabricmanager"), ("803", "DRIVER_MISMATCH"), ("12345", "12345")]
)
def test_a_driver_that_does_not_start_says_why(status, cause, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2])
    process = run_fresh(print_doctors_finding, CUDA_STAND_IN_INIT_STATUS=status)
    assert process.stdout.startswith("0 ") and cause in process.stdout
    assert "remx: the NVIDIA driver does not start" in process.stderr
    assert cause in run_fresh(print_outcome_of_a_kernel, CUDA_STAND_IN_INIT_STATUS=status).stdout


@on_the_stand_in
def test_a_status_newer_than_remx_is_an_error():
    settings = {"CUDA_STAND_IN_FAULT_KERNEL": "formula", "CUDA_STAND_IN_FAULT_STATUS": "12345"}
    output = run_fresh(print_outcome_of_a_kernel, **settings).stdout
    assert "failed with status 12345" in output


def load_a_kernel_with_the_pool_full():
    x = mx.nd.array([1, 4], mx.gpu())
    mx.nd.empty(2, mx.gpu())
    mx.nd.empty(14 << 20, mx.gpu(), "uint8")
    assert x.sqrt().asnumpy().tolist() == [1, 2]


@on_the_stand_in
def test_the_pool_makes_room_for_a_module():
    settings = {"CUDA_STAND_IN_MEMORY": str(16 << 20), "CUDA_STAND_IN_MODULE_BYTES": str(4 << 20)}
    run_fresh(load_a_kernel_with_the_pool_full, REMX_GPU_POOL_MB="64", **settings)


def is_pinned(array):
    address, flags = c_void_p(), ctypes.c_uint()
    mx.base.check_call(mx.base._LIB.MXNDArrayGetData(array.handle, byref(address)))
    if IS_SIMULATED:
        return ctypes.CFUNCTYPE(ctypes.c_bool, c_void_p)(("standInIsPinned", DRIVER))(address)
    enter_context(0)
    return DRIVER.cuMemHostGetFlags(byref(flags), address) == 0


def use_pinned_memory():
    host = np.arange(3_000_000, dtype="float32")
    x = mx.nd.array(host, mx.gpu())
    pinned = x.copyto(mx.cpu_pinned())
    assert is_pinned(pinned) and not is_pinned(pinned.copyto(mx.cpu()))
    again = pinned.copyto(mx.gpu())
    pinned[:] = 5
    assert_array_equal(again.asnumpy(), host)
    if (child := os.fork()) == 0:
        os._exit(int(pinned.asnumpy()[-1] + mx.nd.ones(1, mx.cpu_pinned()).asscalar()))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 6


def test_cpu_pinned_is_pinned_and_a_forked_child_can_read_it():
    run_fresh(use_pinned_memory)


def print_peer_mappings():
    x = mx.nd.ones(3, mx.gpu(0))
    assert x.copyto(mx.gpu(1)).copyto(mx.gpu(0)).copyto(mx.gpu(1)).sum().asscalar() == 3
    print(counter("PeerMappings"))


@on_two_gpus
@on_the_stand_in
@pytest.mark.parametrize("allowed, mappings", [("1", "2\n"), ("0", "0\n")])
def test_copies_between_gpus_use_peer_access(allowed, mappings):
    settings = {"CUDA_STAND_IN_PEER_ACCESS": "1", "MXNET_ENABLE_GPU_P2P": allowed}
    assert run_fresh(print_peer_mappings, **settings).stdout == mappings
