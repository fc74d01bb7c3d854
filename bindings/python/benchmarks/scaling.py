"""Shows how cost grows, by timing each kind of work at a usual size and at ten times that.

    MXNET_LIBRARY_PATH=target/release/libmxnet.so python bindings/python/benchmarks/scaling.py

A growth near 10 is linear, and one near 100 is quadratic.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mxnet as mx
from data import best_seconds
from mxnet.contrib import amp

Work = Callable[[], object]


def network(nodes: int) -> Any:
    """Residual blocks of five nodes, two of which are weights."""
    x = mx.sym.var("data", shape=(2, 8))
    for _ in range(nodes // 5):
        x = x + mx.sym.FullyConnected(x, num_hidden=8).relu()
    return x


def load_and_save_graph(nodes: int, _: Path) -> Work:
    text = network(nodes).tojson()
    return lambda: mx.sym.load_json(text).tojson()


def train(graph: Any) -> None:
    executor = graph.simple_bind(mx.cpu())
    executor.backward(executor.forward(is_train=True))
    mx.nd.waitall()


def bind_and_train_graph(nodes: int, _: Path) -> Work:
    graph = network(nodes)
    return lambda: train(graph)


def make_symbol_block(nodes: int, _: Path) -> Work:
    graph, data = network(nodes), mx.sym.var("data", dtype="float32")
    return lambda: mx.gluon.SymbolBlock(graph, data)


def compose_by_name(count: int, _: Path) -> Work:
    variables = {f"x{i}": mx.sym.var(f"x{i}") for i in range(count)}
    total = mx.sym.add_n(*variables.values())
    return lambda: total(**variables)


def convert_to_float16(nodes: int, _: Path) -> Work:
    graph = network(nodes)
    return lambda: amp.convert_symbol(graph, data_names=["data"], cast_optional_params=True)


def train_many_outputs(count: int, _: Path) -> Work:
    graph = mx.sym.Group([mx.sym.var(f"x{i}", shape=(2,)).tanh() for i in range(count)])
    return lambda: train(graph)


def split_and_go_back(parts: int, _: Path) -> Work:
    whole = mx.nd.ones(parts)
    whole.attach_grad()

    def work() -> None:
        with mx.autograd.record():
            pieces = whole.split(parts, axis=0)
        mx.autograd.backward(pieces)
        mx.nd.waitall()

    return work


def update_many_weights(count: int, _: Path) -> Work:
    arrays = [mx.nd.ones(16) for _ in range(2 * count)]
    rates = {"lrs": [0.1] * count, "wds": [0] * count, "num_weights": count}

    def work() -> None:
        mx.nd.multi_sgd_update(*arrays, out=arrays[::2], **rates)
        mx.nd.multi_sgd_update(*arrays, **rates)
        mx.nd.waitall()

    return work


def push_and_pull_keys(count: int, _: Path) -> Work:
    keys, arrays = list(range(count)), [mx.nd.ones(16) for _ in range(count)]

    def work() -> None:
        store = mx.kv.create()
        store.init(keys, arrays)
        store.pushpull(keys, arrays)
        mx.nd.waitall()

    return work


def save_and_load_arrays(count: int, folder: Path) -> Work:
    arrays, path = {f"array{i}": mx.nd.ones(16) for i in range(count)}, folder / "arrays"

    def work() -> None:
        # A save over a file would also time the disk's flush.
        path.unlink(missing_ok=True)
        mx.nd.save(str(path), arrays)
        mx.nd.load(str(path))

    return work


def record_and_dump_events(count: int, folder: Path) -> Work:
    marker, trace = mx.profiler.Domain("scaling").new_marker("marker"), str(folder / "trace.json")

    def work() -> None:
        mx.profiler.set_config(filename=trace, continuous_dump=False, aggregate_stats=True)
        mx.profiler.set_state("run")
        for _ in range(count):
            marker.mark()
        mx.profiler.dump()

    return work


USUAL_SIZES: dict[Callable[[int, Path], Work], int] = {
    load_and_save_graph: 2_000,
    bind_and_train_graph: 2_000,
    make_symbol_block: 2_000,
    compose_by_name: 2_000,
    convert_to_float16: 2_000,
    train_many_outputs: 1_000,
    split_and_go_back: 1_000,
    update_many_weights: 1_000,
    push_and_pull_keys: 1_000,
    save_and_load_arrays: 1_000,
    record_and_dump_events: 100_000,
}


def main() -> None:
    print(f"{'':24}{'size':>8}{'ms':>10}{'ms at 10x':>11}{'growth':>8}")
    with tempfile.TemporaryDirectory() as folder:
        for prepare, size in USUAL_SIZES.items():
            usual, large = (1e3 * best_seconds(prepare(n, Path(folder))) for n in (size, 10 * size))
            print(f"{prepare.__name__:24}{size:8}{usual:10.1f}{large:11.1f}{large / usual:8.1f}")


if __name__ == "__main__":
    main()
