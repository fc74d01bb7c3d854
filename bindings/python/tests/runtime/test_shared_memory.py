"""Arrays in shared memory, and the data loader that is built on them."""

import gc
import os
import resource
import shutil
import tempfile
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from mxnet.ndarray.ndarray import _new_from_shared_mem
from operator_check import values
from oracle import agree

SHARED = mx.Context("cpu_shared", 0)


def adopt(descriptor, shape, dtype=np.float32):
    return mx.nd.NDArray(_new_from_shared_mem(0, descriptor, shape, dtype))


def second_mapping(array):
    _, descriptor, shape, dtype = array._to_shared_mem()
    return adopt(os.dup(descriptor), shape, dtype)


def held(pid="self"):
    """How many descriptors and mappings of shared files a process has."""
    mx.nd.waitall()
    gc.collect()
    links = [os.path.realpath(link) for link in Path(f"/proc/{pid}/fd").iterdir()]
    mappings = Path(f"/proc/{pid}/maps").read_text()
    return sum(link.startswith("/dev/shm/#") for link in links), mappings.count("/dev/shm/#")


def round_trip(dtype):
    first = mx.nd.array(values(3, 4, dtype=dtype, low=0), SHARED, dtype)
    second = second_mapping(first)
    second += 1
    second.wait_to_read()
    _, descriptor, _, _ = first._to_shared_mem()
    return [first, str(second.context), os.pread(descriptor, 999, 16)]


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8", "int64"])
def test_two_mappings_of_one_file(dtype):
    agree(round_trip, dtype)


def test_views_ordinary_arrays_and_empty_arrays_can_be_shared():
    data = values(4, 3)
    shared = mx.nd.array(data, SHARED)
    for array, want in [(shared[:2], data[:2]), (shared[2:], data[2:]), (mx.nd.array(data), data)]:
        np.testing.assert_array_equal(second_mapping(array).asnumpy(), want)
    with mx.np_shape():
        assert second_mapping(mx.nd.zeros((0, 3), SHARED)).shape == (0, 3)
        assert adopt(-1, (0, 3)).shape == (0, 3)


def test_a_descriptor_that_was_not_duplicated_is_closed_once():
    first = mx.nd.ones(3, SHARED)
    descriptor = first._to_shared_mem()[1]
    assert adopt(descriptor, (3,)).asnumpy().sum() == 3
    assert os.fstat(descriptor).st_size == 16 + 12


def test_weights_written_through_another_mapping_are_not_stale():
    data, weight = mx.nd.ones((8, 64), SHARED), mx.nd.ones((64, 64), SHARED)
    other = second_mapping(weight)
    for value in [1, 2, 3]:
        other[:] = value
        other.wait_to_read()
        out = mx.nd.FullyConnected(data, weight, num_hidden=64, no_bias=True)
        assert (out.asnumpy() == 64 * value).all()


def test_bad_descriptors_are_refused_and_left_open():
    with tempfile.TemporaryFile() as file:
        file.truncate(16 + 12)
        with pytest.raises(mx.MXNetError, match="too small"):
            adopt(file.fileno(), (4,))
        assert not adopt(os.dup(file.fileno()), (3,)).asnumpy().any()
    reader, writer = os.pipe()
    with pytest.raises(mx.MXNetError, match="regular file"):
        adopt(reader, (1,))
    os.close(reader)
    os.close(writer)
    for closed in [reader, -1]:
        with pytest.raises(mx.MXNetError, match="not an open"):
            adopt(closed, (1,))


def test_more_than_the_file_system_holds_is_an_error():
    total = shutil.disk_usage("/dev/shm").total
    if total == 0:
        pytest.skip("/dev/shm has no size limit")
    before = held()
    with pytest.raises(mx.MXNetError, match="shared memory"):
        mx.nd.empty((total // 2**20 + 2, 2**20), SHARED, "uint8")
    assert held() == before


def test_the_descriptor_limit_is_an_error_that_temporaries_do_not_meet():
    array = mx.nd.ones((4, 4), SHARED, "float16")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        array += 2
        array[1:] = array[:3]
        result = array.asnumpy()
        with pytest.raises(mx.MXNetError) as refusal:
            mx.nd.empty(3, SHARED)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert "Too many open files" in str(refusal.value)
    assert (result == 3).all()


def test_a_data_loader_with_forked_workers_leaks_nothing():
    data, labels = values(600, 5), np.arange(600)
    dataset = mx.gluon.data.ArrayDataset(mx.nd.array(data), labels)
    loader = mx.gluon.data.DataLoader(dataset, batch_size=2, num_workers=2, timeout=30)
    before = held()
    for _ in range(2):
        batches = [[part.asnumpy() for part in batch] for batch in loader]
        for got, want in zip(zip(*batches, strict=True), [data, labels], strict=True):
            np.testing.assert_array_equal(np.concatenate(got), want)
    assert held() == before
    # A worker may still refer to its last batch.
    for worker in loader._worker_pool._pool:
        assert max(np.subtract(held(worker.pid), before)) <= 4
