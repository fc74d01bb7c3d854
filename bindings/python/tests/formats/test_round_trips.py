"""Random values come back from each format as they went in.

WILD_CALLS sets the number of each kind, and WILD_SEED chooses others.
"""

import os
import pickle
import random

import mxnet as mx
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from formats.test_stored_files import DTYPES

COUNT, SEED = int(os.getenv("WILD_CALLS", 200)), os.getenv("WILD_SEED", "0")
MARKER = b"\x0a\x23\xd7\xce"


def any_text(dice):
    return "".join(dice.choices('ab_:. "\\/\n\t\x01{[,é語🙂', k=dice.randint(1, 8)))


def any_values(dice, shape, dtype):
    """Every bit pattern may come up, NaNs with payloads included."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    values = np.frombuffer(dice.randbytes(size), "uint8")
    return (values % 2 if dtype == "bool" else values).view(dtype).reshape(shape).copy()


def any_finite(dice, shape, dtype):
    return np.nan_to_num(any_values(dice, shape, dtype))


def any_array(dice, numpy_mode):
    least = 0 if numpy_mode else 1
    storage = "default" if numpy_mode else dice.choice(["default", "csr", "row_sparse"])
    if storage != "default":
        shape = dice.randint(1, 6), dice.randint(1, 6)
        kept = any_values(dice, shape, "bool") & any_values(dice, (shape[0], 1), "bool")
        return mx.nd.array(any_finite(dice, shape, "float32") * kept).tostype(storage)
    shape = tuple(dice.randint(least, 4) for _ in range(dice.randint(least, 5)))
    array = mx.nd.empty(shape, dtype=(dtype := dice.choice(DTYPES)))
    array._sync_copyfrom(any_values(dice, shape, dtype))
    return array


def contents(array):
    return array.stype, array.shape, array.dtype, array.asnumpy().tobytes()


def arrays(dice, path):
    with mx.np_shape(numpy_mode := dice.random() < 0.5):
        named = {any_text(dice): any_array(dice, numpy_mode) for _ in range(dice.randint(1, 4))}
        expected = [contents(array) for array in named.values()]
        mx.nd.save(path, named)
        loaded = mx.nd.load(path)
        assert list(loaded) == list(named)
        mx.nd.save(path, list(named.values()))
        for found in loaded.values(), mx.nd.load(path), pickle.loads(pickle.dumps(named)).values():
            assert [contents(array) for array in found] == expected


def symbol(dice, path):
    nodes = [mx.sym.var(f"{any_text(dice)}{i}", shape=(2, 2)) for i in range(2)]
    steps = [
        lambda a, b: a * b,
        lambda a, b: a + dice.uniform(-1, 1),
        lambda a, b: mx.sym.tanh(a, name=any_text(dice), attr={"__note__": any_text(dice)}),
        lambda a, b: mx.sym.concat(a, b, dim=0).split(2, axis=0)[dice.randrange(2)],
        lambda a, b: mx.sym.contrib.foreach(lambda row, _: (-row, []), a, [])[0],
    ]
    for _ in range(dice.randint(0, 10)):
        nodes.append(dice.choice(steps)(*dice.choices(nodes, k=2)))
    graph = mx.sym.Group(dice.choices(nodes, k=dice.randint(1, 3)))
    graph.save(path)
    loaded = mx.sym.load(path)
    assert (loaded.tojson(), loaded.attr_dict()) == (graph.tojson(), graph.attr_dict())
    inputs = [mx.nd.array(any_values(dice, (2, 2), "int8") / 128) for _ in graph.list_inputs()]
    results = [each.bind(mx.cpu(), inputs).forward() for each in (graph, loaded)]
    assert [contents(array) for array in results[0]] == [contents(array) for array in results[1]]


def records(dice, path):
    pieces = [MARKER, MARKER, bytes(4), dice.randbytes(1), dice.randbytes(dice.randrange(9000))]
    written = [
        b"".join(dice.choices(pieces, k=dice.randrange(6))) for _ in range(dice.randrange(6))
    ]
    writer = mx.recordio.MXIndexedRecordIO(path + ".idx", path, "w")
    for key, record in enumerate(written):
        writer.write_idx(key, record)
    writer.close()
    reader = mx.recordio.MXIndexedRecordIO(path + ".idx", path, "r")
    assert list(iter(reader.read, None)) == written
    assert [reader.read_idx(key) for key in reversed(reader.keys)] == written[::-1]


def write_lines(dice, path, lines):
    end = dice.choice(["\n", "\r\n"])
    with open(path, "w", newline="") as file:
        file.write(end.join(lines) + dice.choice(["", end]))


def csv(dice, path):
    rows, width = shape = dice.randint(1, 6), dice.randint(1, 6)
    table = any_finite(dice, shape, dtype := dice.choice(["float32", "int32", "int64"]))
    write_lines(dice, path, [",".join(map(str, row)) for row in table])
    (batch,) = mx.io.CSVIter(data_csv=path, data_shape=(width,), batch_size=rows, dtype=dtype)
    assert_array_equal(batch.data[0].asnumpy(), table)


def libsvm(dice, path):
    rows, width = shape = dice.randint(1, 6), dice.randint(1, 6)
    table = any_finite(dice, shape, "float32") * any_values(dice, shape, "bool")
    labels = any_finite(dice, (rows,), "float32")
    cells = [[f"{i}:{value}" for i, value in enumerate(row) if value] for row in table]
    write_lines(dice, path, [" ".join([str(labels[i]), *cells[i]]) for i in range(rows)])
    (batch,) = mx.io.LibSVMIter(data_libsvm=path, data_shape=(width,), batch_size=rows)
    assert_array_equal(batch.data[0].asnumpy(), table)
    assert_array_equal(batch.label[0].asnumpy(), labels)


@pytest.mark.parametrize("check", [arrays, symbol, records, csv, libsvm])
def test_what_is_written_is_read(check, tmp_path):
    for index in range(COUNT):
        check(random.Random(f"{SEED} {index}"), str(tmp_path / str(index)))
