"""Extension libraries and `SyncBatchNorm` on GPUs."""

import ctypes

import mxnet as mx
import numpy as np
import pytest
from fresh_process import run_fresh
from gpu_check import DRIVER, on_two_gpus
from numpy.testing import assert_array_equal
from runtime.test_sync_batch_norm import assert_as_one_device

from runtime import extension_library


def use_the_library(path):
    mx.library.load(path)
    copy = ctypes.cast(DRIVER.cuMemcpyDtoDAsync_v2, ctypes.c_void_p)
    ctypes.c_void_p.in_dll(ctypes.CDLL(path), "copy_on_gpu").value = copy.value
    x, total = mx.nd.arange(6, ctx=mx.gpu()), mx.nd.ones(6, mx.gpu())
    assert_array_equal((mx.nd.gpu_copy(x * 2) + 1).asnumpy(), np.arange(6) * 2 + 1)
    # It has a function only for the CPU.
    assert mx.nd.accumulate(x, total).context == mx.gpu()
    assert_array_equal(total.asnumpy(), np.arange(6) + 1)


@pytest.mark.skipif(not (extension_library.WHEEL / "include").exists(), reason="no headers at hand")
def test_operators_of_a_library(tmp_path):
    run_fresh(use_the_library, extension_library.build(tmp_path))


@on_two_gpus
def test_a_batch_on_two_gpus():
    assert_as_one_device([mx.gpu(0), mx.gpu(1)])
