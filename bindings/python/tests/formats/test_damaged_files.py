"""Damages our own files at random. Each parser must read the result or refuse it.

WILD_CALLS sets the number of files of each kind, and WILD_SEED chooses others.
"""

import functools
import os
import random
import re
from pathlib import Path

import mxnet as mx
import pytest
from data_files import encode, picture
from isolation import findings_of
from networks import small_symbol

from formats.test_stored_files import FOLDER

COUNT, SEED = int(os.getenv("WILD_CALLS", 300)), os.getenv("WILD_SEED", "0")
WORDS = [b"", b"0", b"1", b"2", b"-1", b"99", b"2147483647", b"1e99", b"9" * 20, b"[]", b"\n"]
FIELDS = [(value % 2**32).to_bytes(4, "little") for value in (0, 1, 2, -1, 2**31 - 1, 2**29, 2**31)]


def damaged(whole, seed):
    pick, data = random.Random(seed).choice, bytearray(whole)
    for _ in range(pick([1, 1, 2, 4])):
        at, way = pick(range(len(data) + 1)), pick(range(5))
        tokens = list(re.finditer(rb"\d+|[A-Za-z_]+", data)) if whole.isascii() else []
        if way < 3 and tokens:
            data[slice(*pick(tokens).span())] = pick([pick(WORDS), pick(tokens)[0]])
        elif way < 3:
            data[at // 4 * 4 : at // 4 * 4 + 4] = pick(FIELDS)
        else:
            data[at : at + pick([1, 1, 9])] = bytes([pick(range(256))] * pick([0, 1]))
    return bytes(data)


def read_arrays(path):
    arrays = mx.nd.load(path)
    for array in arrays.values() if isinstance(arrays, dict) else arrays:
        # A sparse array may rightly claim a vast shape.
        (array + array).wait_to_read()


def read_numpy_arrays(path):
    with mx.np_shape(True):
        read_arrays(path)


def train_symbol(path):
    executor = mx.sym.load(path).simple_bind(mx.cpu(), data=(2, 3, 6, 6))
    executor.forward(is_train=True)
    executor.backward()


def read_records(path):
    reader = mx.recordio.MXRecordIO(path, "r")
    while reader.read() is not None:
        pass


def read_table(path):
    list(mx.io.CSVIter(data_csv=path, data_shape=(3,), batch_size=2))


def read_sparse_table(path):
    list(mx.io.LibSVMIter(data_libsvm=path, data_shape=(5,), batch_size=2))


def read_jpeg(path):
    mx.image.imread(path).wait_to_read()


def read_tiff(path):
    mx.image.imread(path, flag=0).wait_to_read()


FILES = {
    read_jpeg: lambda: encode(picture(40, 9), "jpeg"),
    read_tiff: lambda: encode(picture(4, 4, 4), "tiff", "LA"),
    read_arrays: (FOLDER / "version2.params").read_bytes,
    read_numpy_arrays: (FOLDER / "version3.params").read_bytes,
    train_symbol: lambda: small_symbol().tojson().encode(),
    read_records: (FOLDER / "data.rec").read_bytes,
    read_table: lambda: b"1,2.5,3\n-4,5e1,6\n7,8,9\n",
    read_sparse_table: lambda: b"1 0:0.5 3:2\n0 4:1\n1\n",
}


@pytest.mark.parametrize("read", FILES, ids=lambda read: read.__name__)
def test_a_damaged_file_is_read_or_refused(read, tmp_path):
    def trial(data):
        Path(path).write_bytes(data)
        read(path)

    whole, path = FILES[read](), str(tmp_path / "file")
    trial(whole)
    seeds = [f"{SEED} {i}" for i in range(COUNT)]
    trials = [(seed, functools.partial(trial, damaged(whole, seed))) for seed in seeds]
    assert "\n".join(findings_of(trials)) == ""
