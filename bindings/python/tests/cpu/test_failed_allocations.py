"""Refuses each large allocation of a call in turn. The call must fail, and the process go on.

ALL_AXES=1 enlarges each operator's inputs along every axis in turn, and not along one.
"""

import ctypes
import dataclasses
import functools
import os
import subprocess
import zlib
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from fresh_process import run_fresh
from isolation import findings_of
from sweep_calls import ROWS, array, invoke, shape_mode_of

LARGE_BYTES, ELEMENTS, RESERVE_BYTES = 128 << 10, 1 << 17, 16 << 20


def refuse_after(grants, size=LARGE_BYTES):
    hook = ctypes.CDLL(None).refuse_after
    hook.restype = ctypes.c_bool
    return hook(ctypes.c_long(grants), ctypes.c_size_t(size))


def under_refusals(work):
    """Returns how often `work` ran out of memory before it had enough."""
    failures = 0
    # A call that allocates in a loop would take too long with every count.
    for grants in [*range(24), *(2**power for power in range(5, 30))]:
        refuse_after(grants)
        try:
            work()
            error = None
        except Exception as raised:
            error = raised
        if not refuse_after(0, -1):
            if error:
                raise error
            return failures
        assert error is None or "out of memory" in str(error), error
        failures += error is not None


def fill_the_reserve():
    """Otherwise it would hide what aborts only with larger data."""
    name = "x" * (RESERVE_BYTES - LARGE_BYTES + 1)
    refuse_after(0)
    holder = mx.sym.var(name)
    assert refuse_after(0, -1)
    return holder


def enlarged(row, extent):
    """Every axis of that extent is repeated, so that the inputs still fit each other."""
    axes = max(value.shape.count(extent) for value in row.inputs)
    largest = max(value.size for value in row.inputs if extent in value.shape)
    times = int((ELEMENTS / largest) ** (1 / axes))
    inputs = [np.tile(x, [times if n == extent else 1 for n in x.shape]) for x in row.inputs]
    # Each coefficient meets each point, so enlarging both would take as long as a hang.
    if row.name == "_npi_polyval":
        inputs[0] = row.inputs[0]
    return dataclasses.replace(row, inputs=inputs)


def run_both_ways(row, extent):
    row = enlarged(row, extent)
    with shape_mode_of(row):
        arrays = [array(value) for value in row.inputs]
        under_refusals(lambda: invoke(row, arrays))
        floats = [each for each in arrays if np.dtype(each.dtype).kind == "f"]
        mx.autograd.mark_variables(floats, [mx.nd.ones_like(each) for each in floats])
        with mx.autograd.record(train_mode=row.training):
            outputs = invoke(row, arrays)
        under_refusals(lambda: mx.autograd.backward(outputs, retain_graph=True))


def check_operators():
    _holder, trials = fill_the_reserve(), []
    # The planner of transforms relies on what it asked for ahead: see engine/test_faults.py.
    for row in (row for row in ROWS if "fft" not in row.name):
        extents = sorted({n for value in row.inputs for n in value.shape if n})
        if extents and not os.getenv("ALL_AXES"):
            extents = [extents[zlib.crc32(row.name.encode()) % len(extents)]]
        for extent in extents:
            description = f"{row.name} {row.params} along the axes of {extent}"
            trials.append((description, functools.partial(run_both_ways, row, extent)))
    findings = findings_of(trials)
    assert not findings, "\n".join(findings)


def read_all_records(path):
    reader = mx.recordio.MXRecordIO(path, "r")
    while reader.read() is not None:
        pass


def other_calls():
    """Each is a function with no arguments, under its name."""
    count = ELEMENTS // 2
    dense = mx.nd.array(np.arange(2 * count).reshape(count, 2) % 3)
    csr, rows, ids = dense.tostype("csr"), dense.tostype("row_sparse"), mx.nd.arange(count)
    wide, small = dense.T.tostype("csr"), mx.nd.ones((2, 2))
    store, pulled = mx.kv.create(), mx.nd.sparse.zeros("row_sparse", dense.shape)
    store.init(0, rows)
    mx.nd.save("arrays", [dense, csr, rows])
    Path("csv").write_text("1,2\n" * count)
    Path("wide csv").write_text(" ".join("1" * count) + "\n")
    Path("svm").write_text("1 0:1 1:2\n" * count)
    Path("wide svm").write_text("1 " + " ".join(f"{i}:1" for i in range(count)))
    record = bytes(4 * LARGE_BYTES)
    mx.recordio.MXRecordIO("records", "w").write(record)

    def table(name, width, size):
        return lambda: mx.io.CSVIter(data_csv=name, data_shape=(width,), batch_size=size)

    def sparse_table(name, width, size):
        return lambda: mx.io.LibSVMIter(data_libsvm=name, data_shape=(width,), batch_size=size)

    return {
        "to csr": lambda: dense.tostype("csr"),
        "to row_sparse": lambda: dense.tostype("row_sparse"),
        "to dense": lambda: (csr.tostype("default"), rows.tostype("default")),
        "sparse sums": lambda: (csr + csr, rows + rows, mx.nd.add_n(rows, rows, rows)),
        "sparse products": lambda: (csr * csr, rows * rows, csr * dense, rows * dense, csr * 2),
        "sparse dot": lambda: (mx.nd.dot(csr, small), mx.nd.dot(wide, small, transpose_a=True)),
        "transposed dot": lambda: mx.nd.dot(csr, dense, transpose_a=True),
        "dot with sparse": lambda: (mx.nd.dot(small, wide), mx.nd.dot(wide, rows)),
        "sparse parts": lambda: (
            csr[1:],
            rows.retain(ids),
            mx.nd.take(csr, ids),
            mx.nd.concat(csr, csr, dim=0),
        ),
        "sparse totals": lambda: (csr.sum(axis=0), csr.sum(axis=1), rows.norm()),
        "sparse update": lambda: mx.nd.sgd_update(dense, rows, lr=0, out=dense),
        "kvstore": lambda: (store.push(0, [rows, rows]), store.row_sparse_pull(0, pulled, 0, ids)),
        "load": lambda: mx.nd.load("arrays"),
        "pickle": lambda: [each.__getstate__() for each in (dense, csr, rows)],
        "write a record": lambda: mx.recordio.MXRecordIO("copy", "w").write(record),
        "read a record": lambda: read_all_records("records"),
        "long csv": table("csv", 2, count),
        "wide csv": table("wide csv", count, 1),
        "long libsvm": sparse_table("svm", 2, count),
        "wide libsvm": sparse_table("wide svm", count, 1),
    }


def check_other_calls():
    def check(call):
        try:
            failures = under_refusals(call)
        except Exception as error:
            raise AssertionError(error) from error
        assert failures > 0, "nothing large was allocated"

    calls, _holder = other_calls(), fill_the_reserve()
    trials = [(name, functools.partial(check, call)) for name, call in calls.items()]
    findings = findings_of(trials)
    assert not findings, "\n".join(findings)


@pytest.mark.parametrize("check", [check_operators, check_other_calls])
def test_a_refused_allocation_is_an_error(check, tmp_path):
    source, hook = Path(__file__).with_name("failing_malloc.c"), tmp_path / "failing_malloc.so"
    subprocess.run(["cc", "-O1", "-shared", "-fPIC", source, "-o", hook], check=True)
    settings = {"MXNET_ENGINE_TYPE": "NaiveEngine", "REMX_POOL_MB": "0", "REMX_NUM_THREADS": "1"}
    run_fresh(check, cwd=tmp_path, timeout=None, LD_PRELOAD=str(hook), **settings)
