"""Operators that read or write at given positions, and the indexing of NDArray built on them."""

import mxnet as mx
import numpy as np
import pytest
from operator_check import call, check, check_refused, gradients_of, refusal, run, values
from oracle import agree, both_refuse, outcome

DTYPES = ["float16", "float32", "float64", "uint8", "int64"]
INDEX_DTYPES = ["float32", "int32", "int64"]


def data(*shape, dtype="float32", seed=0):
    return values(*shape, dtype=dtype, low=0, high=99, seed=seed)


def indices(*shape, low, high, dtype="float32"):
    return np.random.RandomState(shape).randint(low, high, shape).astype(dtype)


def array(items, dtype="float32"):
    return np.array(items, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_take(dtype):
    x = data(3, 4, 5, dtype=dtype)
    for axis, index_dtype in zip([0, 1, -1], INDEX_DTYPES, strict=True):
        for mode in ["clip", "wrap"]:
            wild = indices(2, 6, low=-7, high=9, dtype=index_dtype)
            check("take", [x, wild], 0, axis=axis, mode=mode)
        check("take", [x, indices(4, low=0, high=3)], 0, axis=axis, mode="raise")


def test_take_across_several_chunks():
    check("take", [data(700, 9, 3), indices(7, low=0, high=9)], 0, axis=1)
    check("take", [data(5, 9000), indices(11, low=0, high=5)], 0)


@pytest.mark.parametrize("dtype", DTYPES)
def test_embedding(dtype):
    for index_dtype in INDEX_DTYPES:
        tokens = indices(2, 9, low=-2, high=9, dtype=index_dtype)
        check("Embedding", [tokens, data(7, 5, dtype=dtype)], 0, input_dim=7, output_dim=5)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_gradients_add_up_where_an_index_repeats(dtype):
    x, wild = data(3, 4, 5, dtype=dtype), indices(2, 6, low=-7, high=9)
    for mode in ["clip", "wrap"]:
        for axis in [0, 1, -1]:
            check("take", [x, wild % x.shape[axis]], gradients=[0], axis=axis, mode=mode)
        check("pick", [x, indices(3, 5, low=-7, high=9)], gradients=[0], axis=1, mode=mode)
    check("Embedding", [wild, x[0]], gradients=[1], input_dim=4, output_dim=5)
    check("gather_nd", [x, indices(2, 3, 6, low=0, high=3)], gradients=[0])


@pytest.mark.parametrize(("rows", "width"), [(3, 200), (1001, 40), (50, 129)])
def test_the_gradient_of_a_wide_table_is_summed_in_order(rows, width):
    tokens, params = indices(900, low=0, high=rows), {"input_dim": rows, "output_dim": width}
    want = np.zeros((rows, width), "float32")
    np.add.at(want, tokens.astype(int), values(900, width, seed=7))
    [got] = outcome(gradients_of, "Embedding", [tokens, want], params, [1])
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("mode", ["clip", "wrap"])
@pytest.mark.parametrize("axis", [0, 1])
def test_the_gradient_of_take_goes_where_an_index_out_of_range_reads(axis, mode):
    x, wild = data(4, 4), array([-6, 9, 2, -1])
    inside = wild.clip(0, 3) if mode == "clip" else wild % 4
    got, want = (
        outcome(gradients_of, "take", [x, index], {"axis": axis, "mode": mode}, [0])[0]
        for index in [wild, inside]
    )
    np.testing.assert_array_equal(got, want)


def test_gradients_of_writes_and_choices():
    x, y = data(3, 4, 5), data(3, 4, 5, seed=1)
    check("scatter_nd", [data(2, 5), array([[2, 0], [1, 3]])], gradients=[0], shape=x.shape)
    check("_contrib_index_copy", [x, array([2, 0]), y[:2]], gradients=[0, 2])
    check("where", [indices(3, 4, 5, low=-1, high=2) / 2, x, y], gradients=True)
    check("where", [array([1, 0, -3], "int32"), x, y], gradients=[1, 2])
    for k in [0, 1, -2]:
        check("diag", [data(4)], gradients=True, k=k)
        check("diag", [x], gradients=True, k=k, axis1=-1, axis2=0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("mask_dtype", ["float32", "int8", "bool"])
def test_boolean_mask(dtype, mask_dtype):
    mask, gradients = array([1, 0, 0.5, -2, 0], mask_dtype), [0] * (dtype == "float32")
    for x in [data(5, dtype=dtype), data(5, 2, 3, dtype=dtype)]:
        check("_contrib_boolean_mask", [x, mask], 0, symbolic=False, gradients=gradients)


def test_boolean_mask_edges():
    name, x, nothing = "_contrib_boolean_mask", data(3, 4), array([0, 0, 0])
    agree(call_in_numpy_mode, name, [x, nothing], {})
    np.testing.assert_array_equal(run(name, [x, array([0, 1, 0, 1])], axis=-1)[0], x[:, 1::2])
    check_refused(name, [x, array([1, 0])])
    check_refused(name, [x, x])


def embedding_inference(dtype):
    symbol = mx.sym.Embedding(mx.sym.var("x"), input_dim=7, output_dim=5, dtype=dtype)
    return symbol.infer_shape(x=(2, 3)), symbol.infer_type(x="int32")


def test_embedding_infers_its_table():
    agree(embedding_inference, "float16")


@pytest.mark.parametrize("dtype", DTYPES)
def test_pick(dtype):
    x = data(3, 4, 5, dtype=dtype)
    for axis, shape in [(0, (4, 5)), (1, (3, 1, 5)), (-1, (3, 4))]:
        for mode, keepdims in [("clip", False), ("wrap", True)]:
            wild = indices(*shape, low=-7, high=9)
            check("pick", [x, wild], 0, axis=axis, mode=mode, keepdims=keepdims)
    check("pick", [x[0, 0], array([2], "int32")], 0)
    check("batch_take", [x[0], array([4, -1, 9, 2], "int32")], 0)


def test_batch_take_picks_along_the_last_axis_at_any_rank():
    x, columns = data(3, 4, 5), indices(3, 4, low=0, high=5, dtype="int32")
    np.testing.assert_array_equal(run("batch_take", [x, columns]), run("pick", [x, columns]))


@pytest.mark.parametrize("dtype", DTYPES)
def test_gather_and_scatter(dtype):
    x = data(3, 4, 5, dtype=dtype)
    for depth, index_dtype in zip([1, 2, 3], INDEX_DTYPES, strict=True):
        check("gather_nd", [x, indices(depth, 2, 4, low=-3, high=3, dtype=index_dtype)], 0)
        distinct = array([[2, 0], [1, 3], [4, 4]][:depth], index_dtype)
        updates = data(2, *x.shape[depth:], dtype=dtype)
        check("scatter_nd", [updates, distinct], 0, shape=x.shape)
        expected = x.copy()
        expected[tuple(distinct.astype(int))] = updates
        (got,) = run("_scatter_set_nd", [x, updates, distinct], shape=x.shape)
        np.testing.assert_array_equal(got, expected)
    check("_contrib_index_copy", [x, array([2, 0], "int64"), data(2, 4, 5, dtype=dtype)], 0)


def test_the_last_of_repeated_writes_stays():
    (got,) = run("scatter_nd", [array([1, 2, 3]), array([[1, -2, 1]])], shape=(3,))
    assert got.tolist() == [0, 3, 0]


@pytest.mark.parametrize("dtype", DTYPES)
def test_one_hot(dtype):
    check("one_hot", [indices(2, 7, low=-2, high=6)], 0, depth=4, dtype=dtype)
    check("one_hot", [array([1], "int32")], 0, depth=3, on_value=8, off_value=2, dtype=dtype)


def row_writers():
    columns, matrix = mx.nd.array([2, 0, 7]), mx.nd.array(data(3, 4))
    filled = mx.nd.fill_element_0index(matrix, mx.nd.array([-1, -2, -3]), columns)
    return filled, mx.nd.onehot_encode(columns, matrix)


def test_operators_that_write_one_element_per_row():
    agree(row_writers)


@pytest.mark.parametrize("dtype", DTYPES)
def test_where(dtype):
    x, y = data(3, 4, 5, dtype=dtype), data(3, 4, 5, dtype=dtype, seed=1)
    check("where", [indices(3, 4, 5, low=-1, high=2) / 2, x, y], 0)
    check("where", [array([1, 0, -3], "int32"), x, y], 0)


@pytest.mark.parametrize("k", [0, 1, -2])
def test_diag(k):
    for dtype in ["float32", "int64"]:
        check("diag", [data(4, dtype=dtype)], 0, k=k)
        check("diag", [data(3, 5, dtype=dtype)], 0, k=k)
    check("diag", [data(3, 4, 5, 2)], 0, k=k, axis1=-2, axis2=0)
    check("diag", [data(3, 4, 5, 2)], 0, k=k, axis1=1, axis2=2)


@pytest.mark.parametrize("dtype", INDEX_DTYPES)
@pytest.mark.parametrize("shape", [(5, 4, 6), (-1, 4, 6), (9,)])
def test_flat_indices_and_coordinates(shape, dtype):
    coordinates = indices(len(shape), 11, low=0, high=4, dtype=dtype)
    flat = check("_ravel_multi_index", [coordinates], 0, shape=shape)
    np.testing.assert_array_equal(check("_unravel_index", flat, 0, shape=shape)[0], coordinates)


@pytest.mark.parametrize("shape", [(-1, 7), (4099, 4093), (3, 2**25 + 1), (2, 3, 5, 7, 11, 13)])
@pytest.mark.parametrize("top", [2**24 - 1, 2**26])
def test_float_indices_are_exact_on_both_sides_of_float32s_limit(shape, top):
    flat = np.float32([0, 0.9, 6.9, 4093, 12278.5, top - 4092, top])
    rest, want = flat.astype("int64"), []
    for extent in shape[:0:-1]:
        rest, coordinate = divmod(rest, extent)
        want.insert(0, coordinate)
    [got] = run("_unravel_index", [flat], shape=shape)
    np.testing.assert_array_equal(got, np.float32([rest, *want]))
    [back] = run("_ravel_multi_index", [got[:, :-2]], shape=shape)
    np.testing.assert_array_equal(back, np.trunc(flat[:-2]))


def test_unravelling_keeps_the_shape_of_the_indices():
    flat = array([[2**60 + 1, 7], [0, 5]], "int64")
    (got,) = run("_unravel_index", [flat], shape=(2**59, 3))
    np.testing.assert_array_equal(got, divmod(flat, 3))


@pytest.mark.parametrize("axes", [None, (1,), (-1, 0, 0)])
def test_index_array(axes):
    check("_contrib_index_array", [data(2, 3, 4)], axes=axes)


def call_in_numpy_mode(name, inputs, params):
    with mx.np_shape():
        return call(name, inputs, params)


def test_scalars_and_empty_arrays():
    for name, inputs, params in [
        ("take", [data(3, 2), array(1)], {}),
        ("take", [data(3, 2), array([])], {}),
        ("one_hot", [array([1, 2])], {"depth": 0}),
        ("_contrib_index_array", [data(0, 2)], {}),
    ]:
        agree(call_in_numpy_mode, name, inputs, params)
    with mx.np_shape():
        assert run("scatter_nd", [array([]), array([[]])], shape=(2,))[0].tolist() == [0, 0]
        assert run("diag", [data(2, 2)], k=5)[0].shape == (0,)
        assert "empty axis" in refusal("take", [data(0, 2), array([0])], mode="wrap")


def test_refusals():
    x = data(3, 4)
    check_refused("take", [x, array([0])], axis=2)
    check_refused("take", [x, array([3])], mode="raise")
    check_refused("take", [x, array([-1])], mode="raise")
    check_refused("pick", [x, array([0, 1])])
    check_refused("batch_take", [x, array([0, 1, 2])])
    check_refused("batch_take", [x, array([0, 1], "int32")])
    check_refused("Embedding", [array([0]), x], input_dim=3, output_dim=5)
    check_refused("gather_nd", [x, array([0, 1])])
    check_refused("gather_nd", [x, array([[0], [0], [0]])])
    check_refused("gather_nd", [x, array([[3]])])
    check_refused("gather_nd", [x, array([[0], [-5]])])
    check_refused("scatter_nd", [x, array([[0, 1]])], shape=(5, 4))
    check_refused("one_hot", [x], depth=-1)
    check_refused("where", [array([1, 0]), x, x])
    check_refused("diag", [x], axis1=1)
    check_refused("diag", [x], k=5)
    check_refused("_ravel_multi_index", [x], shape=(2, 2))
    check_refused("_unravel_index", [x[0]])


def test_indices_out_of_range_that_the_original_does_not_check():
    x, row = data(3, 4), data(1, 4)
    for index in [3, -4, 2**62, -(2**63)]:
        bad = array([index], "int64")
        assert "out of bounds" in refusal("scatter_nd", [row, bad[None]], shape=(3, 4))
        assert "out of bounds" in refusal("_contrib_index_copy", [x, bad, row])
    assert "int64" in refusal("_ravel_multi_index", [array([[2**62], [0]], "int64")], shape=(3, 4))
    assert "invalid shape" in refusal("_unravel_index", [array([1])], shape=(3, 0))
    assert "out of range" in refusal("_contrib_index_array", [x], axes=(2,))


KEYS = [
    1,
    -1,
    np.s_[:],
    np.s_[1:3],
    np.s_[::-1],
    np.s_[1, 2],
    np.s_[1, 2, 3],
    np.s_[:, 1],
    np.s_[..., -2],
    np.s_[3:0:-2, 1:, ::4],
    np.s_[None, 1, :, None],
    np.s_[-9:9, None, ..., 2:3],
    [2, 0],
    np.array([[1, 3], [0, 2]]),
    np.s_[[1, 2], [4, 0]],
    np.s_[[1, 2], :, [5, 0]],
    np.s_[:, [[1], [3]], [0, 2, 4]],
    np.s_[1, ::-2, [0, 5]],
    np.s_[None, [3, 1], ..., 1:4],
]


def get_item(x, key):
    return mx.nd.array(x, dtype=x.dtype)[key]


def set_item(x, key, value, as_ndarray=False):
    target = mx.nd.array(x, dtype=x.dtype)
    target[key] = mx.nd.array(value, dtype=value.dtype) if as_ndarray else value
    return target


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("key", KEYS, ids=str)
def test_python_indexing(key, dtype):
    x = data(4, 5, 6, dtype=dtype)
    selected = agree(get_item, x, key, tolerance=0)
    np.testing.assert_array_equal(selected.ravel(), x[key].ravel())
    agree(set_item, x, key, 7)
    agree(set_item, x, key, selected + 1)
    agree(set_item, x, key, selected + 1, as_ndarray=True)
    agree(set_item, x, key, array([5], dtype), as_ndarray=True)


def index_with_an_ndarray(x):
    target, rows = mx.nd.array(x), mx.nd.array([2, 0])
    target[rows, 1] = target[rows, 0] * 2
    return target, target[rows]


def test_an_ndarray_as_the_index():
    agree(index_with_an_ndarray, data(3, 4))


def test_negative_indices_write_where_they_read():
    x = data(3, 4)
    expected = x.copy()
    expected[[-1, 0], [-4, -1]] = 7
    np.testing.assert_array_equal(outcome(set_item, x, ([-1, 0], [-4, -1]), 7), expected)


def test_an_index_out_of_range_raises_and_writes_nothing():
    both_refuse(get_item, data(3, 4), [3])
    table = mx.nd.zeros((2, 4))
    row = table[0]
    with pytest.raises(IndexError, match="index 5 is out of bounds"):
        row[[1, 5]] = 7
        row.wait_to_read()
    assert not table.asnumpy().any()


@pytest.mark.parametrize("size", [10, 300_000])
def test_a_value_may_overlap_its_target(size):
    expected = np.arange(size, dtype="float32")
    x = mx.nd.array(expected)
    for target, source in [(np.s_[1:], np.s_[:-1]), (np.s_[::-1], np.s_[:]), ([2, 1], np.s_[1:3])]:
        x[target] = x[source]
        expected[target] = expected[source].copy()
        np.testing.assert_array_equal(x.asnumpy(), expected)


def test_many_coordinates_are_ravelled():
    coordinates = np.random.RandomState(0).randint(0, 90, (3, 20_001))
    [flat] = run("_ravel_multi_index", [coordinates], shape=(90, 91, 92))
    np.testing.assert_array_equal(flat, np.ravel_multi_index(coordinates, (90, 91, 92)))
