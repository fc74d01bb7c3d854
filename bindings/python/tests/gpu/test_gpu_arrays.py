"""Arrays on a GPU: copies, masks, dtypes, sparse storage, files and a program's own kernels."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import mxnet as mx
import numpy as np
import pytest
from gpu_check import counter, like_the_cpu, on_the_stand_in, on_two_gpus
from mxnet import autograd
from numpy.testing import assert_allclose, assert_array_equal
from operator_check import values

DTYPES = ["float16", "float32", "float64", "uint8", "int8", "int32", "int64", "bool"]


def test_the_calls_that_the_originals_gpu_build_lacked():
    host = np.arange(6, dtype="float32").reshape(2, 3) - 1
    with mx.util.np_shape(True), mx.util.np_array(True):
        x = mx.np.array(host, ctx=mx.gpu())
        results = [x[x < 2], x.sum(), x.mean(axis=0), mx.np.rad2deg(x)]
        expected = [host[host < 2], host.sum(), host.mean(axis=0), np.rad2deg(host)]
        for got, want in zip(results, expected, strict=True):
            assert got.ctx == mx.gpu()
            assert_allclose(got.asnumpy(), want, rtol=1e-6)


@pytest.mark.parametrize("count", [1, 20_000, 10_000_003])
def test_copies_of_any_size_come_back_whole(count):
    """The largest goes round the ring of pinned chunks."""
    host = np.arange(count, dtype="float32")
    x = mx.nd.array(host, mx.gpu())
    for context in [mx.gpu(mx.context.num_gpus() - 1), mx.cpu_pinned(), mx.gpu(), mx.gpu()]:
        x = x.copyto(context)
    assert_array_equal(x.asnumpy(), host)


@pytest.mark.parametrize("dtype", DTYPES)
def test_casts_and_arithmetic(dtype):
    def compute():
        x = mx.nd.array([0, 0.5, 1, 2.75, 100, 127]).astype(dtype)
        return x, x.astype("float64"), x + x, x[::-2], x[1:].max()

    like_the_cpu(compute)


@pytest.mark.parametrize("shape", [(1, 70_001), (300, 37), (3, 1, 1100), (2000, 2)])
def test_reductions_sorts_and_scans_that_span_blocks(shape):
    def compute():
        x = mx.nd.array(values(*shape))
        some = x.reshape(-1)[:700]
        sums = [x.sum(axis) for axis in (0, -1, None)]
        return sums, x.argmax(-1), x.max(0), x.softmax(), some.argsort(), mx.nd.cumsum(some)

    like_the_cpu(compute)


@pytest.mark.parametrize("rows, columns, depth", [(65, 67, 19), (9, 8, 1100), (130, 1, 33)])
def test_products_with_ragged_tiles(rows, columns, depth):
    def compute():
        a, b = mx.nd.array(values(rows, depth)), mx.nd.array(values(depth, columns))
        return mx.nd.dot(a, b), mx.nd.dot(a.T, b.T, transpose_a=True, transpose_b=True)

    like_the_cpu(compute)


def test_sparse_arrays():
    def compute():
        dense = mx.nd.array(values(4, 3) * [[1], [0], [1], [0]])
        rows, table = dense.tostype("row_sparse"), dense.tostype("csr")
        assert {rows.context, rows.data.context, rows.indices.context} == {dense.context}
        weight = dense.copy()
        weight.attach_grad(stype="row_sparse")
        with autograd.record():
            words = mx.nd.Embedding(mx.nd.array([2, 2, 0]), weight, 4, 3, sparse_grad=True)
        words.backward()
        mx.nd.sgd_update(weight, weight.grad, lr=0.5, out=weight)
        store, pulled = mx.kv.create("device"), mx.nd.sparse.zeros("row_sparse", (4, 3))
        store.init(0, rows)
        store.push(0, [rows, rows])
        store.row_sparse_pull(0, pulled, row_ids=mx.nd.array([2]))
        return rows.indices, rows * 2, mx.nd.dot(table, dense.T), weight, pulled

    like_the_cpu(compute)


def test_control_flow_and_a_function():
    class Triple(autograd.Function):
        def forward(self, x):
            return x * 3

        def backward(self, head):
            return head * 3

    def compute():
        x, start = mx.sym.var("x"), mx.sym.var("start")
        sums, _ = mx.sym.contrib.foreach(lambda row, total: (row * total,) * 2, x, start)
        chosen = mx.sym.contrib.cond(start.sum() > 0, lambda: sums + 1, lambda: sums - 1)
        inputs = {"x": mx.nd.array(values(3, 2)), "start": mx.nd.ones(2)}
        inputs["x"].attach_grad()
        with autograd.record():
            y = Triple()(mx.nd.CachedOp(chosen)(*(inputs[name] for name in chosen.list_inputs())))
        y.backward()
        return y, inputs["x"].grad

    like_the_cpu(compute)


def test_files_pickles_and_dlpack(tmp_path):
    host, path = values(3, 4), str(tmp_path / "arrays")
    x = mx.nd.array(host, mx.gpu())
    mx.nd.save(path, [x])
    lent = mx.nd.from_dlpack(x.to_dlpack_for_read())
    assert lent.context == mx.gpu()
    for copy in (mx.nd.load(path)[0], pickle.loads(pickle.dumps(x)), lent):
        assert_array_equal(copy.asnumpy(), host)


def test_threads_share_a_gpu():
    shared = mx.nd.ones(50, mx.gpu())

    def work(seed):
        total = mx.nd.zeros(50, mx.gpu())
        for step in range(20):
            total += shared * mx.nd.array(np.full(50, seed + step), mx.gpu())
        return total.asnumpy()[7]

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(8))) == [20 * seed + 190 for seed in range(8)]


def test_operands_on_different_devices_are_refused():
    with pytest.raises(mx.MXNetError, match=r"same context.*gpu\(0\).*cpu\(0\)"):
        mx.nd.ones(2, mx.gpu()) + mx.nd.ones(2)
    with pytest.raises(mx.MXNetError, match=r"gpu\(99\) is not available"):
        mx.nd.ones(2, mx.gpu(99))


@on_two_gpus
def test_a_graph_may_span_devices():
    with mx.AttrScope(ctx_group="first"):
        hidden = mx.sym.var("x") * mx.sym.var("a")
    with mx.AttrScope(ctx_group="second"):
        symbol = hidden * mx.sym.var("b")
    groups = {"first": mx.gpu(0), "second": mx.gpu(1)}
    executor = symbol.simple_bind(mx.cpu(), group2ctx=groups, x=(2,), a=(2,), b=(2,))
    assert executor.arg_dict["b"].context == mx.gpu(1)
    (y,) = executor.forward(True, x=np.full(2, 2), a=np.full(2, 3), b=np.full(2, 5))
    executor.backward(mx.nd.ones_like(y))
    assert [array.asnumpy()[0] for array in [y, *executor.grad_arrays]] == [30, 15, 10, 6]


@on_two_gpus
@on_the_stand_in
def test_the_device_store_sums_without_the_host():
    store, parts = mx.kv.create("device"), [mx.nd.ones(5, mx.gpu(i)) for i in range(2)]
    store.init(0, mx.nd.zeros(5))
    before = counter("DeviceToHostCopies")
    store.pushpull(0, parts)
    mx.nd.waitall()
    assert counter("DeviceToHostCopies") == before
    assert [part.asnumpy()[0] for part in parts] == [2, 2]
    assert counter("DeviceToHostCopies") == before + 2


SOURCE = """
template <class T> __global__ void axpy(const T* x, T* y, T a) {
    extern __shared__ float staged[];
    staged[threadIdx.x] = a * x[threadIdx.x];
    y[threadIdx.x] += staged[threadIdx.x];
}
"""


def test_a_kernel_of_the_programs_own():
    module = mx.rtc.CudaModule(SOURCE, exports=["axpy<float>"])
    kernel = module.get_kernel("axpy<float>", "const float *x, float *y, float a")
    del module
    for context in map(mx.gpu, range(mx.context.num_gpus())):
        x, y = mx.nd.arange(10, ctx=context), mx.nd.ones(10, context)
        kernel.launch([x, y, 3.0], context, (1, 1, 1), (10, 1, 1), 40)
        assert_array_equal(y.asnumpy(), 3 * np.arange(10) + 1)
    with pytest.raises(mx.MXNetError, match="argument 1 .* is float32 on cpu"):
        kernel.launch([x, mx.nd.ones(10), 3.0], context, (1, 1, 1), (10, 1, 1))


def test_mistakes_in_such_a_kernel_are_errors():
    with pytest.raises(mx.MXNetError, match="missing_name"):
        mx.rtc.CudaModule("__global__ void f() { missing_name(); }")
    with pytest.raises(mx.MXNetError, match="no kernel axpy"):
        mx.rtc.CudaModule(SOURCE).get_kernel("axpy", "float a")
    assert mx.base._LIB.MXRtcFree(None) == -1
    assert b"MXRtcCuda" in mx.base._LIB.MXGetLastError()
