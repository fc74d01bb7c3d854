"""Prints what the calls that the native module takes over give, for usual and odd arguments."""

import copy
import ctypes
import gc
import pickle

import mxnet as mx
import numpy as np

nd, invoke = mx.nd, mx.nd._internal._imperative_invoke
x, host = nd.arange(6).reshape((2, 3)), np.arange(6.0).reshape(2, 3)
graph = nd.CachedOp(mx.sym.Group([mx.sym.var("a") + mx.sym.var("b"), -mx.sym.var("c")]))
single = nd.CachedOp(mx.sym.var("a") * 2)
relu = ctypes.c_void_p()
mx.base._LIB.NNGetOpHandle(b"relu", ctypes.byref(relu))


class Unprintable:
    def __str__(self):
        raise KeyError("no text")


class Derived(nd.NDArray):
    pass


def assigned(key, value, shape=(2, 3), dtype="float32"):
    array = nd.zeros(shape, dtype=dtype)
    array[key] = value
    return array


def in_numpy_mode(make):
    with mx.np_shape(True):
        return repr(show(make()))


def parameter(**options):
    made = mx.gluon.Parameter("p", shape=(2, 2), **options)
    made.initialize("ones", [mx.cpu(0), mx.cpu(1)] if "lr_mult" in options else None)
    return made


def show(value):
    if isinstance(value, (list, tuple)):
        return [type(value).__name__, *map(show, value)]
    if isinstance(value, nd.NDArray):
        facts = value.shape, value.dtype, value.context, value.writable, type(value.handle)
        return type(value).__name__, *facts, show(value.asnumpy())
    return (value.dtype, value.tolist()) if isinstance(value, np.ndarray) else value


CALLS = """
x + x
nd.split(x, 3)
nd.split(x, 1)
nd.relu(x, out=x) is x
nd.split(x, 2, axis=0, out=[nd.empty((1, 3)), nd.empty((1, 3))])
nd.relu(x, out=[])
nd.relu(x, out=3)
nd.relu(x, out=iter([x]))
nd.relu(x, out=nd.empty(5))
nd.relu(x, out=x.as_np_ndarray())
nd.relu(x.as_np_ndarray())
nd.relu(3)
nd.relu(x, unknown="é")
nd.sum(x, axis=Unprintable())
nd.sum(x, axis="\\ud800")
nd.sum(x, axis="1\\0ignored")
nd.sum(x, axis=(np.int64(1),))
nd.dot(x, x)
nd.take(x, nd.array([9]), mode="raise").asnumpy()
x.tostype("csr") * 2
x.tostype("row_sparse") * 2
mx.np.ones((2, 2)) + 1
mx.np.split(mx.np.ones(2), 1)
invoke(relu.value, (x,), (), (), None, False, True)
invoke(relu.value, [x, None], [], [], None, False, False)
invoke(None, [x], [], [], None, False, False)
graph(x, x, x)
graph(x, x)
graph(x, x, 1)
graph(x, x, x, out=[nd.empty((2, 3)), nd.empty((2, 3))])
graph(x, x, x, other=1)
single(x)
single(Derived(None))
nd.NDArray(None).shape
nd.NDArray(nd.ndarray._new_empty_handle()).shape
nd.NDArray(nd.ndarray._new_empty_handle()).dtype
nd.NDArray(nd.ndarray._new_empty_handle()).asnumpy()
x.handle is x.handle
pickle.loads(pickle.dumps(x))
copy.deepcopy(x)
x.as_in_context(mx.cpu(3))
assigned(slice(None), host)
assigned(slice(None), host.T.copy().T)
assigned(slice(None), host[0])
assigned(slice(None), host.T)
assigned(slice(None), host > 2, dtype="int8")
assigned(slice(None), host, dtype="float16")
assigned(slice(None), np.broadcast_to(np.float32(1), (2, 3)))
assigned(slice(None), np.ma.array(host))
assigned(slice(None), np.full((2, 3), "a"))
assigned(slice(None, None, -1), host)
assigned(slice(1, None), host)
in_numpy_mode(lambda: assigned(slice(None), np.ones((0, 2)), (0, 2)))
in_numpy_mode(lambda: assigned(slice(None), np.ones(()), ()))
parameter().data()
parameter(lr_mult=2).data(mx.cpu(1))
parameter().data(mx.cpu(1))
parameter(stype="row_sparse").data()
mx.gluon.Parameter("p").data()
"""

for call in CALLS.strip().splitlines():
    try:
        result = show(eval(call, globals() | {"copy": copy, "pickle": pickle}))
    except Exception as error:
        result = f"raises {type(error).__name__}: {error}"
    print(call, "->", result)
    gc.collect()
