"""Writes our own files as the first inputs of the fuzz targets, and a dictionary of their words.

python fuzz_seeds.py FOLDER
"""

import hashlib
import random
import re
import sys
from pathlib import Path

import mxnet as mx
import numpy as np
from c_api.test_limits import nested_subgraphs
from formats.test_damaged_files import FILES, WORDS, read_sparse_table, read_table
from formats.test_stored_files import FOLDER
from networks import small_symbol
from sweep_calls import ROWS, outputs_of, shape_mode_of, symbol_of


def chain(rows):
    """The first input of each row is what the row before it gave."""
    made = []
    for step, row in enumerate(rows):
        inputs = [
            mx.sym.var(f"in{step}_{i}", shape=value.shape, dtype=value.dtype)
            for i, value in enumerate(row.inputs)
        ]
        with shape_mode_of(row):
            made = [symbol_of(row, made + inputs[len(made) :])[0]]
    return made[0]


def graphs():
    rows, draw = [row for row in ROWS if outputs_of(row, row.inputs)], random.Random(0)
    yield from (chain([row]) for row in rows)
    # Changed bytes seldom join operators, and only joined ones reach the passes of a plan.
    rows = [row for row in rows if row.inputs]
    yield from (chain(draw.choices(rows, k=draw.choice([2, 2, 3]))) for _ in range(5000))
    yield small_symbol()(data=mx.sym.var("image", shape=(2, 3, 8, 8)))
    x, control = mx.sym.var("x", shape=(2, 3)), mx.sym.contrib
    sparse = mx.sym.var("s", shape=(3, 2), stype="csr")
    yield mx.sym.Group([mx.sym.dot(sparse, x.relu() + x), x * 2])
    yield control.foreach(lambda row, state: (row + state, state), x, x.sum(axis=0))[0]
    yield control.cond(x.sum() > 0, lambda: x + 1, lambda: x * x)
    yield control.while_loop(lambda v: v.sum() < 9, lambda v: ([v], [v + 1]), [x], 3)[0][0]
    yield nested_subgraphs(2)


def parameter_lines(row):
    pairs = [f"{key}={value}" for key, value in row.params.items()]
    shapes = [",".join(map(str, value.shape)) for value in row.inputs]
    return "\n".join([row.name, *pairs, *shapes]).encode()


def seeds():
    image = mx.recordio.pack(mx.recordio.IRHeader(0, np.ones(2), 1, 0), b"pixels")
    records = (FOLDER / "data.rec").read_bytes()
    framed = records[:4] + len(image).to_bytes(4, "little") + image
    return {
        "params_file": [path.read_bytes() for path in FOLDER.glob("*.params")],
        "symbol_json": [re.sub(r"\n *", "", graph.tojson()).encode() for graph in graphs()],
        "parameter_strings": [parameter_lines(row) for row in ROWS],
        "record_io": [records, framed, (FOLDER / "data.idx").read_bytes(), b"0\t1\t2\ta.jpg\n"],
        "csv": [FILES[read_table]()],
        "libsvm": [FILES[read_sparse_table]()],
    }


def main(folder):
    for target, files in seeds().items():
        (corpus := folder / target).mkdir(parents=True, exist_ok=True)
        for file in files:
            (corpus / hashlib.sha1(file).hexdigest()).write_bytes(file)
        words = {word for file in files for word in re.findall(rb"[A-Za-z_]\w{1,40}", file)}
        words |= {*filter(None, WORDS), b"nan", b"inf", b"None", b"%d" % (2**63 - 1)}
        lines = ['"' + "".join(f"\\x{byte:02x}" for byte in word) + '"\n' for word in sorted(words)]
        (folder / f"{target}.words").write_text("".join(lines))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
