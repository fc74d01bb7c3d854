"""Arrays: dtypes, views, contexts, DLPack and pickling."""

import copy
import ctypes
import pickle
import weakref
from ctypes.util import find_library

import mxnet as mx
import numpy as np
import pytest
from oracle import agree, both_refuse

DTYPES = ["float32", "float64", "float16", "uint8", "int8", "int32", "int64", "bool"]


def ramp(shape=(4, 3, 2), dtype="float32", ctx=None):
    return mx.nd.array(np.arange(np.prod(shape)).reshape(shape).astype(dtype), ctx, dtype)


def copies(dtype):
    x = ramp(dtype=dtype)
    target = mx.nd.empty(x.shape, dtype=dtype)
    x.copyto(target)
    pickled = pickle.dumps(x)
    return x, target, copy.deepcopy(x), pickle.loads(pickled), pickled, x.size, x.stype, str(x)


@pytest.mark.parametrize("dtype", DTYPES)
def test_copies_and_pickles(dtype):
    agree(copies, dtype, tolerance=0)


def bfloat16():
    x = mx.nd.amp_cast(ramp() * 1.5, dtype=np.dtype([("bfloat16", np.uint16)]))
    pickled = pickle.dumps(x[1:3])
    return pickled, mx.nd.amp_cast(pickle.loads(pickled), dtype="float32")


def test_bfloat16():
    agree(bfloat16, tolerance=0)


def copy_across(source, target):
    return ramp(dtype=source).copyto(mx.nd.empty((4, 3, 2), dtype=target))


@pytest.mark.parametrize("source", DTYPES[:-1])
def test_copyto_converts(source):
    for target in DTYPES[:-1]:
        agree(copy_across, source, target, tolerance=0)


@pytest.mark.parametrize("dtype", ["int32", "int64", "float64"])
def test_extreme_values_survive(dtype):
    limits = np.finfo(dtype) if dtype == "float64" else np.iinfo(dtype)
    values = np.array([limits.min, limits.max - 1], dtype)
    copied = pickle.loads(pickle.dumps(mx.nd.array(values, dtype=dtype).copy()))
    np.testing.assert_array_equal(copied.asnumpy(), values)


VIEWS = {
    "row": lambda x: x[1],
    "last row": lambda x: x[-1],
    "element": lambda x: x[1][2][1],
    "rows": lambda x: x[1:3],
    "rows of rows": lambda x: x[1:][1:][:1],
    "contiguous block": lambda x: x[2, 1:],
    "reshape": lambda x: x.reshape(6, -1),
    "reshape with codes": lambda x: x.reshape(-4, 2, -1, -3),
    "reshape in reverse": lambda x: x.reshape(-1, 0, reverse=True),
    "slice of reshape": lambda x: x.reshape(-1)[5:9],
    "detach": lambda x: x.detach(),
    "expand in place": lambda x: x.expand_dims(1, inplace=True),
    "strided copy": lambda x: x[::2],
}


def write_through(name, dtype):
    x = ramp(dtype=dtype)
    view = VIEWS[name](x)
    before = view.asnumpy()
    view += 50
    after = x.asnumpy()
    x[:] = 7
    return before, after, view


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int64"])
@pytest.mark.parametrize("name", VIEWS)
def test_views_share_memory(name, dtype):
    agree(write_through, name, dtype, tolerance=0)


def test_overlapping_copy_reads_before_it_writes():
    x = ramp((1000,))
    x[1:] = x[:-1]
    np.testing.assert_array_equal(x.asnumpy(), [0, *range(999)])


MISUSES = {
    "row beyond the end": lambda: ramp()[4],
    "reshape to more": lambda: ramp().reshape(5, 5),
    "two inferred extents": lambda: ramp().reshape(-1, -1),
    "copy to another shape": lambda: ramp().copyto(mx.nd.zeros((5,))),
    "negative extent": lambda: mx.nd.zeros((2, -3)),
    "zeros on a GPU": lambda: mx.nd.zeros(2, mx.gpu(99)),
    "empty on a GPU": lambda: mx.nd.empty(2, mx.gpu(99)),
    "copy to a GPU": lambda: ramp().as_in_context(mx.gpu(99)),
}


def misuse(name):
    return MISUSES[name]()


@pytest.mark.parametrize("name", MISUSES)
def test_misuse_is_refused(name):
    both_refuse(misuse, name)


@pytest.mark.skipif(bool(find_library("cuda")), reason="this machine has an NVIDIA driver")
def test_with_no_driver_there_is_no_gpu_and_the_error_says_why():
    assert mx.runtime.Features().is_enabled("CUDA") and mx.context.num_gpus() == 0
    with pytest.raises(mx.MXNetError, match="the NVIDIA driver is missing"):
        mx.nd.zeros(2, mx.gpu())


def test_impossible_size_is_an_error():
    with pytest.raises(mx.MXNetError):
        mx.nd.zeros((2**40, 2**40)).wait_to_read()
    assert ramp().sum().asscalar() == 276


def in_context(kind, index):
    ctx = mx.Context(kind, index)
    x = ramp(ctx=ctx)
    with ctx:
        made = mx.nd.ones(3)
    arrays = [x, x[1], made, ramp().as_in_context(ctx), x.copyto(mx.cpu(1))]
    arrays += [x + 1] if kind == "cpu" else []
    arrays.append(pickle.loads(pickle.dumps(x)))
    return arrays, [str(array.context) for array in arrays]


@pytest.mark.parametrize("ctx", [("cpu", 0), ("cpu", 3), ("cpu_pinned", 0)], ids=str)
def test_contexts(ctx):
    agree(in_context, *ctx)


def result_context(kind):
    return str((mx.nd.ones(2, mx.Context(kind, 0)) + 1).context)


@pytest.mark.parametrize("kind", ["cpu_pinned", "cpu_shared"])
def test_results_leave_pinned_and_shared_memory(kind):
    assert agree(result_context, kind) == "cpu(0)"


def numpy_shapes():
    with mx.np_shape(True):
        arrays = [mx.nd.ones(shape) for shape in [(), (0,), (2, 0, 3)]]
        arrays += [pickle.loads(pickle.dumps(array)) for array in arrays]
        return [(array.shape, array.asnumpy(), pickle.dumps(array)) for array in arrays]


def test_scalars_and_empty_arrays():
    agree(numpy_shapes)


def through_dlpack(dtype, export):
    x = ramp(dtype=dtype)
    shared = mx.nd.from_dlpack(getattr(x[1:3], export)())
    shared += 1
    shared.wait_to_read()
    values = x.asnumpy()
    del x
    return values, shared


@pytest.mark.parametrize("export", ["to_dlpack_for_read", "to_dlpack_for_write"])
@pytest.mark.parametrize("dtype", DTYPES[:-1])
def test_dlpack_shares_memory_and_keeps_it_alive(dtype, export):
    agree(through_dlpack, dtype, export, tolerance=0)


class Exporter:
    """What `numpy.from_dlpack` expects around a capsule."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.to_dlpack_for_write()


def test_numpy_sees_later_writes_to_an_exported_array():
    x = ramp()
    seen = np.from_dlpack(Exporter(x))
    x *= 2
    x.wait_to_read()
    del x
    np.testing.assert_array_equal(seen, 2 * ramp().asnumpy())


def test_unused_capsule_releases_its_array():
    values = np.ones(4, "float32")
    alive = weakref.ref(values)
    capsule = mx.nd.from_dlpack(values.__dlpack__()).to_dlpack_for_read()
    del values
    assert alive() is not None
    del capsule
    mx.nd.waitall()
    assert alive() is None


IMPORTS = {"capsule": lambda x: mx.nd.from_dlpack(x.__dlpack__()), "numpy": mx.nd.from_numpy}


@pytest.mark.parametrize("route", IMPORTS)
def test_imported_memory_is_shared_and_released_after_its_last_use(route):
    values = np.ones((300, 300), "float32")
    alive = weakref.ref(values)
    x = IMPORTS[route](values)
    x += 1
    x.wait_to_read()
    assert (values == 2).all()
    row = x[1]
    del values, x
    assert alive() is not None
    total = row.sum()
    del row
    assert total.asscalar() == 600
    mx.nd.waitall()
    assert alive() is None


def import_transposed():
    return mx.nd.from_dlpack(np.ones((3, 4), "float32").T.__dlpack__())


def test_strided_dlpack_tensor_is_refused():
    assert "contiguous" in both_refuse(import_transposed)


def test_sync_copy_checks_the_size():
    x, host = ramp(), np.zeros(100, "float32")
    for function in mx.base._LIB.MXNDArraySyncCopyToCPU, mx.base._LIB.MXNDArraySyncCopyFromCPU:
        assert function(x.handle, ctypes.c_void_p(host.ctypes.data), ctypes.c_size_t(25)) == -1
    assert x.sum().asscalar() == 276 and not host.any()
