"""What the bindings of other languages rely on, and the Python frontend never does."""

import ctypes
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_uint, c_void_p

import mxnet as mx
import numpy as np
import pytest
from mxnet import sym
from mxnet.base import _LIB, c_str_array, check_call
from oracle import agree

BY_NAME = ctypes.CFUNCTYPE(None, c_char_p, c_void_p, c_void_p, c_void_p)


@BY_NAME
def subtract(key, pushed, stored, _):
    pushed, stored = (mx.nd.NDArray(c_void_p(handle)) for handle in (pushed, stored))
    stored -= len(key) * pushed


def store_with_only_a_string_updater():
    store = mx.kv.create("device")
    check_call(_LIB.MXKVStoreSetUpdaterEx(store.handle, None, subtract, None))
    return store


def step_as_djl_does():
    store, weight = store_with_only_a_string_updater(), mx.nd.full(2, 10)
    store.init("abc", weight)
    store.pushpull("abc", mx.nd.ones(2), out=weight)
    return weight


def test_string_keys_need_no_integer_updater():
    assert agree(step_as_djl_does).tolist() == [7, 7]


def test_integer_keys_without_their_updater_are_refused_and_keep_their_values():
    store, weight = store_with_only_a_string_updater(), mx.nd.zeros(2)
    store.init(3, mx.nd.ones(2))
    with pytest.raises(mx.MXNetError, match="key 3 is an integer"):
        store.push(3, weight)
    store.pull(3, weight)
    assert weight.asnumpy().tolist() == [1, 1]


# The types of a list's length, of the given bounds and of an extent.
WIDTHS = {"": (c_uint,) * 3, "Ex": (c_uint, c_uint, c_int), "Ex64": (c_size_t, c_int64, c_int64)}


def read_shapes_from_the_first_pointer(partial, form):
    count_type, bound, extent = WIDTHS[form]
    hidden = sym.BatchNorm(sym.FullyConnected(sym.var("data"), num_hidden=5))
    net = sym.Group([hidden, *[sym.var("unknown")] * partial, hidden.transpose()])
    lists = [(count_type(), POINTER(c_int)(), POINTER(POINTER(extent))()) for _ in range(3)]
    infer = getattr(_LIB, "MXSymbolInferShape" + "Partial" * partial + form)
    given = c_str_array(["data"]), (bound * 2)(0, 2), (extent * 2)(4, 3)
    results = (byref(part) for parts in lists for part in parts)
    check_call(infer(net.handle, 1, *given, *results, byref(c_int())))
    return [starts[0][: sum(ranks[: count.value])] for count, ranks, starts in lists]


@pytest.mark.parametrize("partial", [False, True])
@pytest.mark.parametrize("form", WIDTHS)
def test_inferred_shapes_lie_end_to_end(partial, form):
    lists = agree(read_shapes_from_the_first_pointer, partial, form)
    assert lists == [[4, 3, 5, 3, 5, 5, 5], [4, 5, 5, 4], [5, 5]]


def operator(name):
    handle = c_void_p()
    check_call(_LIB.NNGetOpHandle(name.encode(), byref(handle)))
    return handle


def repeat_a_key_of_a_symbol():
    pairs, handle = (c_str_array(["scalar", "scalar"]), c_str_array(["2", "3"])), c_void_p()
    check_call(_LIB.MXSymbolCreateAtomicSymbol(operator("_mul_scalar"), 2, *pairs, byref(handle)))
    return sym.Symbol(handle)(sym.var("x")).eval(x=mx.nd.ones(1))[0]


def test_the_first_value_of_a_repeated_key_counts_in_a_symbol():
    assert agree(repeat_a_key_of_a_symbol) == [2]


def bind_spare_arrays_and_no_requests():
    net, arrays = sym.negative(sym.var("x")), [mx.nd.ones(1), mx.nd.zeros(3)]
    handles, executor = mx.base.c_handle_array(arrays), c_void_p()
    lists = 2, handles, (c_void_p * 2)(), None, 2, handles
    check_call(_LIB.MXExecutorBind(net.handle, 1, 0, *lists, byref(executor)))
    return mx.executor.Executor(executor, net, mx.cpu(), "null", None).forward()[0]


def test_bind_reads_only_the_arrays_and_requests_that_it_needs():
    assert agree(bind_spare_arrays_and_no_requests) == [-1]


def call_with_loose_spellings():
    image = mx.nd.ones((1, 1, 3, 3))
    convolved = mx.nd.Convolution(
        image, image, kernel=(3, 3), num_filter=1, no_bias=True, workspace=-1
    )
    framed = mx.image.copyMakeBorder(mx.nd.ones((1, 1, 1)), 1, 0, 0, 0, value=4, values=None)
    # As Java, R and Julia print numbers.
    scalars = ["1.0E-5", "1e+05", "Infinity", "-Inf", "2.5000000000000000e-01"]
    return [convolved, framed, [mx.nd._internal._mul_scalar(image, scalar=x) for x in scalars]]


def test_loose_spellings_of_parameters():
    assert np.ravel(agree(call_with_loose_spellings)[1]).tolist() == [4, 1]


def test_djl_finds_the_same_operators_under_their_short_names():
    """It strips prefixes such as `_image_`, and of two namesakes keeps the later in a `HashSet`.

    That order depends on the size of the set's table, which for the original's names is 2,048.
    """
    assert 0.75 * 1024 < len(mx.operator.get_all_registered_operators()) <= 0.75 * 2048


def repeat_a_key_of_a_call():
    arguments = [mx.nd.ones(1)], ["scalar", "scalar"], [2, 3], None, False, False
    return mx._ctypes.ndarray._imperative_invoke(operator("_mul_scalar").value, *arguments)


def test_the_first_value_of_a_repeated_key_counts_in_a_call():
    assert agree(repeat_a_key_of_a_call) == [2]


def mix_the_cpus_minus_one_and_zero():
    created = mx.nd.empty(2, mx.cpu(-1))
    created[:] = 1
    arrays = [created, mx.nd.ones(2, mx.cpu(-1)), mx.nd.ones(2)]
    total = mx.nd.CachedOp(sym.add_n(*map(sym.var, "abc")))(*arrays)
    return [total, [array.context.device_id for array in arrays]]


def test_a_negative_device_id_is_the_first_device():
    total, ids = agree(mix_the_cpus_minus_one_and_zero)
    assert total.tolist() == [3, 3] and ids == [0, 0, 0]
