"""Row-sparse and CSR arrays: values and storage types as in the original, at the stored cost."""

import pickle

import mxnet as mx
import numpy as np
import pytest
from fresh_process import run_fresh
from operator_check import values
from oracle import agree, assert_same, original, outcome

DENSE, ROWS, CSR = "default", "row_sparse", "csr"


def holed(stype, *shape, seed=0, dtype="float32"):
    """Some rows are all zeros, and so are some elements of the others."""
    dense = values(*shape, seed=seed, dtype=dtype)
    dense[np.abs(dense) < 0.7] = 0
    dense[seed % 2 :: 3] = 0
    return mx.nd.array(dense, dtype=dtype).tostype(stype)


def described(result):
    return [result.stype, result.tostype(DENSE)]


def evaluate(expression, *stypes):
    names = {
        name: holed(stype, 6, 5, seed=i)
        for i, (name, stype) in enumerate(zip("abc", stypes, strict=False))
    }
    nd = mx.nd
    return described(eval(expression, {"nd": nd, "inner": nd._internal, "holed": holed}, names))


OF_ONE = [
    "nd.sin(a)",
    "nd.cos(a)",
    "a * 3",
    "a + 1",
    "a > 1",
    "a < 1",
    "nd.clip(a, -1, 1)",
    "nd.zeros_like(a)",
    "a.astype('float64')",
    "nd.sum(a)",
    "nd.mean(a)",
    "nd.sum(a, axis=0)",
    "nd.mean(a, axis=1)",
    "nd.norm(a)",
    "nd.slice(a, (1, 1), (5, 4))",
    "nd.transpose(a)",
    "inner._scatter_plus_scalar(a, scalar=2)",
]
CASES = [
    *[(text, stype) for text in OF_ONE for stype in (ROWS, CSR)],
    *[
        (f"nd.elemwise_{name}(a, b)", *pair)
        for name in ("add", "sub", "mul")
        for pair in [
            (ROWS, ROWS),
            (CSR, CSR),
            (DENSE, ROWS),
            (CSR, DENSE),
            (DENSE, CSR),
            (ROWS, CSR),
        ]
    ],
    ("nd.add_n(a, b, c)", ROWS, ROWS, ROWS),
    ("nd.broadcast_mul(a, b[2:3])", CSR, DENSE),
    ("nd.broadcast_div(a, b[:, 2:3] + 5)", CSR, DENSE),
    ("nd.concat(a, b, dim=0)", CSR, CSR),
    ("nd.take(a, nd.array([4, 9, -1, 4]), mode='wrap')", CSR),
    ("nd.sparse.retain(a, nd.array([0, 1, 4]))", ROWS),
    ("nd.contrib.getnnz(a, axis=1)", CSR),
    ("nd.Embedding(nd.array([[0, 5], [1, 1]]), a, 6, 5)", ROWS),
    *[(f"inner._square_sum(a, axis={how})", ROWS) for how in ("0", "1", "1, keepdims=True")],
    *[(f"nd.dot(a, holed('{b}', 5, {n}))", CSR) for b in (DENSE, ROWS) for n in (1, 3, 70)],
    ("nd.dot(a, b, transpose_a=True)", CSR, DENSE),
    ("nd.dot(a, b, transpose_a=True, forward_stype='default')", CSR, DENSE),
    ("nd.dot(a.T, b)", DENSE, CSR),
    ("nd.dot(a.T, b, forward_stype='default')", DENSE, CSR),
    ("nd.dot(a, b, transpose_b=True, forward_stype='default')", DENSE, CSR),
    ("nd.dot(a, b.T, forward_stype='row_sparse')", DENSE, DENSE),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_values_and_storage_types_match(case):
    agree(evaluate, *case)


@pytest.mark.parametrize(
    "text", ["nd.clip(a, 1, 2)", "nd.dot(a, b[0])", "nd.dot(a, b, transpose_a=True).sum(axis=1)"]
)
def test_what_the_original_refuses_equals_the_dense_result(text):
    assert_same(outcome(evaluate, text, CSR, DENSE)[1], outcome(evaluate, text, DENSE, DENSE)[1])


def optimized(name, stype, options):
    optimizer, weight = (
        mx.optimizer.create(name, **options),
        mx.nd.array(values(7, 3)).tostype(stype),
    )
    state = optimizer.create_state(0, weight)
    for step in range(3):
        optimizer.update(0, weight, holed(ROWS, 7, 3, seed=step), state)
    return described(weight)


@pytest.mark.parametrize("stype", [DENSE, ROWS])
@pytest.mark.parametrize(
    "name, options",
    [
        ("sgd", {"wd": 0.1}),
        ("sgd", {"wd": 0.1, "momentum": 0.9}),
        ("sgd", {"wd": 0.1, "momentum": 0.9, "lazy_update": False}),
        ("adam", {"wd": 0.1}),
        ("adam", {"lazy_update": False}),
        ("adagrad", {}),
        ("ftrl", {}),
    ],
    ids=str,
)
def test_updates_match(name, stype, options):
    agree(optimized, name, stype, options)


def factorization_step():
    x, v = mx.sym.var("x", stype=CSR), mx.sym.var("v", shape=(5, 3), stype=ROWS)
    lengths = mx.sym._internal._square_sum(v, axis=1, keepdims=True)
    symbol = mx.sym.dot(x, v).square().sum(axis=1, keepdims=True) - mx.sym.dot(x.square(), lengths)
    executor = symbol.simple_bind(mx.cpu(), x=(6, 5), grad_req={"v": "write"})
    executor.forward(True, x=holed(CSR, 6, 5), v=mx.nd.array(values(5, 3)).tostype(ROWS))
    executor.backward(mx.nd.array(values(6, 1)))
    return [executor.outputs, described(executor.grad_dict["v"])]


def test_an_executor_gives_row_sparse_gradients():
    assert agree(factorization_step)[1][0] == ROWS


def through_a_store():
    store, out = mx.kv.create("local"), mx.nd.sparse.zeros(ROWS, (6, 5))
    store.init("w", mx.nd.ones((6, 5)).tostype(ROWS))
    store.set_optimizer(mx.optimizer.SGD(learning_rate=0.5))
    store.push("w", [holed(ROWS, 6, 5, seed=seed) for seed in range(3)])
    store.row_sparse_pull("w", out, row_ids=mx.nd.array([[4, 1], [1, 0]]))
    return [out.indices, out.data]


def test_a_store_sums_and_pulls_rows():
    agree(through_a_store)


def examples():
    full = [
        holed(stype, 6, 5, dtype=dtype) for stype in (ROWS, CSR) for dtype in ("float32", "int64")
    ]
    return [
        *full,
        holed(ROWS, 4, 2, 3),
        *[mx.nd.sparse.zeros(stype, (3, 2)) for stype in (ROWS, CSR)],
    ]


def saved(path):
    arrays = examples()
    # The original writes a sparse array's sizes before it waits for the array.
    mx.nd.waitall()
    mx.nd.save(path, arrays)


def loaded(path):
    return [described(array) for array in mx.nd.load(path)]


def test_each_library_loads_the_other_s_files(tmp_path):
    want, path = outcome(lambda: [described(x) for x in examples()]), str(tmp_path / "s.params")
    for save, load in [(original, outcome), (outcome, original)]:
        assert save(saved, path) is None
        assert_same(load(loaded, path), want)
    assert_same(
        outcome(lambda: [described(pickle.loads(pickle.dumps(x))) for x in examples()]), want
    )


def test_a_damaged_file_is_refused_or_harmless(tmp_path):
    path = tmp_path / "s.params"
    mx.nd.save(str(path), [holed(CSR, 3, 2), holed(ROWS, 3, 2)])
    whole, refused = path.read_bytes(), 0
    for position in range(len(whole)):
        path.write_bytes(whole[:position] + b"\xf7" + whole[position + 1 :])
        try:
            [array.data.asnumpy() for array in mx.nd.load(str(path))]
        except mx.MXNetError:
            refused += 1
    assert refused > len(whole) / 2


@pytest.mark.parametrize(
    "indices, offsets",
    [([0, 3], [0, 1, 2]), ([0, -1], [0, 1, 2]), ([0, 1], [0, 9, 2]), ([0], [0, 1, 2])],
)
@pytest.mark.parametrize(
    "use",
    ["a.check_format()", "a.asnumpy()", "a[1:2]", "a + a", "mx.nd.dot(a, mx.nd.ones((3, 2)))"],
)
def test_bad_indices_are_an_error_wherever_they_are_used(indices, offsets, use):
    a = mx.nd.sparse.csr_matrix(([1, 2], indices, offsets), shape=(2, 3))
    with pytest.raises(mx.MXNetError, match="csr NDArray"):
        eval(use, {"a": a, "mx": mx}).wait_to_read()


def test_unsorted_columns_give_the_same_results():
    a = mx.nd.sparse.csr_matrix(([1, 2, 3], [2, 0, 1], [0, 2, 3]), shape=(2, 3))
    assert (a + a).asnumpy().tolist() == [[4, 0, 2], [0, 6, 0]]
    with pytest.raises(mx.MXNetError, match="ascending"):
        a.check_format()


def train_a_table_larger_than_memory():
    rows, ids = 2_000_000_000, mx.nd.array([5, 1_999_999_999, 5], dtype="int64")
    table = mx.nd.sparse.zeros(ROWS, (rows, 64))
    table.attach_grad(stype=ROWS)
    optimizer = mx.optimizer.Adam(learning_rate=0.5)
    state = optimizer.create_state(0, table)
    with mx.autograd.record():
        out = mx.nd.Embedding(ids, table, rows, 64, sparse_grad=True)
    out.backward()
    assert table.grad.data[:, 0].asnumpy().tolist() == [2, 1]
    optimizer.update(0, table, table.grad, state)
    assert table.indices.asnumpy().tolist() == [5, 1_999_999_999]
    np.testing.assert_allclose(table.data.asnumpy(), -0.5, rtol=1e-4)


def test_memory_follows_the_stored_rows():
    run_fresh(train_a_table_larger_than_memory)


def complete_graph():
    return mx.nd.array(np.arange(1, 37).reshape(6, 6) * (1 - np.eye(6)), dtype="int64").tostype(CSR)


def graph_queries():
    graph, contrib = complete_graph(), mx.nd.contrib
    parts = contrib.dgl_subgraph(graph, mx.nd.array([1, 2, 5], dtype="int64"), return_mapping=True)
    ends = [mx.nd.array(x, dtype="int64") for x in ([0, 3, 2], [1, 3, 5])]
    return [*map(described, [*parts, contrib.dgl_adjacency(graph)]), contrib.edge_id(graph, *ends)]


def test_graph_queries_match():
    agree(graph_queries)


def test_a_sample_holds_real_edges_and_follows_its_weights():
    graph, seeds = complete_graph(), mx.nd.array([3], dtype="int64")
    vertices, sample, _, hops = mx.nd.contrib.dgl_csr_neighbor_non_uniform_sample(
        graph, mx.nd.array([0, 1, 0, 0, 0, 2]), seeds, num_neighbor=2, max_num_vertices=4
    )
    assert vertices.asnumpy().tolist() == [1, 3, 5, 0, 3]
    assert hops.asnumpy().tolist() == [1, 0, 1, 0]
    compacted = mx.nd.contrib.dgl_graph_compact(
        sample, vertices, graph_sizes=3, return_mapping=True
    )
    assert compacted[1].asnumpy().tolist() == [[0, 0, 0], [20, 0, 24], [0, 0, 0]]
    uniform = mx.nd.contrib.dgl_csr_neighbor_uniform_sample
    seen = {int(v) for _ in range(60) for v in uniform(graph, seeds)[1].indices.asnumpy()}
    assert seen == {0, 1, 2, 4, 5}


ELEMENTWISE = """abs arcsin arcsinh arctan arctanh degrees expm1 log1p negative radians relu
sin sinh square tan tanh""".split()
FUNCTIONS = {name: getattr(mx.nd, name) for name in ELEMENTWISE} | {
    "scaled": lambda x: x * 2 / 3,
    "clip": lambda x: x.clip(-0.4, 0.4),
    "quadratic": lambda x: mx.nd.contrib.quadratic(x, a=2, b=3),
    "gradientmultiplier": lambda x: mx.nd.contrib.gradientmultiplier(x, scalar=3),
    "with itself": lambda x: mx.nd.elemwise_sub(mx.nd.elemwise_mul(x, x), x),
    "add_n": lambda x: mx.nd.add_n(x, x, x * 2),
}


def gradient_for_its_own_result(function, x):
    x.attach_grad(stype=x.stype)
    with mx.autograd.record():
        y = function(x)
    y.backward(y)
    return x.grad


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("storage", ["row_sparse", "csr"])
def test_an_elementwise_gradient_needs_no_dense_copy(name, storage):
    if (name, storage) == ("add_n", "csr"):
        pytest.skip("its result is dense")
    items, huge = np.array([[0.25, 0.5]], "float32"), 2**45
    if storage == "csr":
        x = mx.nd.sparse.csr_matrix((items[0], [5, 9], [0, 2]), shape=(1, huge))
    else:
        x = mx.nd.sparse.row_sparse_array((items, [5]), shape=(huge, 2))
    got, want = (gradient_for_its_own_result(FUNCTIONS[name], x) for x in (x, mx.nd.array(items)))
    np.testing.assert_allclose(got.data.asnumpy().ravel(), want.asnumpy().ravel(), 1e-6)


def test_a_slope_that_is_infinite_at_zero_gives_nan_as_for_dense_arrays():
    x = mx.nd.array([[0, 0], [1, 4]])
    got, want = (gradient_for_its_own_result(mx.nd.sqrt, x) for x in (x.tostype("row_sparse"), x))
    assert np.isnan(want.asnumpy()[0]).all()
    np.testing.assert_array_equal(got.asnumpy(), want.asnumpy())


def lazy_steps_on_ever_new_rows(width):
    """The states grow by merging at first, and then get every row."""
    random, shape = np.random.RandomState(0), (40_000, width)
    weight = mx.nd.ones(shape).tostype(ROWS)
    update = mx.optimizer.get_updater(mx.optimizer.Adam())
    for step in range(30):
        rows = np.unique(random.randint(0, shape[0], 200))
        items = values(len(rows), width, seed=step)
        update(0, mx.nd.sparse.row_sparse_array((items, rows), shape), weight)
    return [weight, *update.states[0]]


@pytest.mark.parametrize("width", [1, 3])
def test_lazy_steps_on_ever_new_rows(width):
    agree(lazy_steps_on_ever_new_rows, width)
