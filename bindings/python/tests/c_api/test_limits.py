"""Each limit admits what is just below it, and refuses the rest under a cap on memory and time."""

import ctypes
import json
import re
import struct
import zlib

import mxnet as mx
import pytest
from data_files import encode, picture
from fresh_process import run_fresh
from isolation import findings_of
from mxnet.base import _LIB

MAX_RANK, MAX_EVENTS = 128, 1 << 22


def assert_refused(call, complaint):
    def trial():
        try:
            call()
        except mx.MXNetError as error:
            assert complaint in str(error), str(error)[:300]
        except Exception as error:
            raise AssertionError(repr(error)) from error
        else:
            raise AssertionError("it was accepted")

    assert findings_of([(complaint, trial)]) == []


def load_array_of_rank(rank):
    header = struct.pack(f"<3QIiI{rank}q", 0x112, 0, 1, 0xF993FAC9, 0, rank, *[1] * rank)
    return mx.nd.load_frombuffer(header + struct.pack("<3ifQ", 1, 0, 0, 1, 0))[0].shape


RANKED = {
    "empty": lambda rank: mx.nd.empty((1,) * rank).shape,
    "ones": lambda rank: (mx.nd.ones((1,) * rank) + 1).shape,
    "view": lambda rank: mx.nd.ones(1).reshape((1,) * rank).shape,
    "reshape": lambda rank: mx.nd.reshape(mx.nd.ones(1), (1,) * rank).shape,
    "tile": lambda rank: mx.nd.tile(mx.nd.ones(1), (1,) * rank).shape,
    "inference": lambda rank: mx.sym.var("x").exp().infer_shape(x=(1,) * rank)[1][0],
    "declaration": lambda rank: mx.sym.var("x", shape=(1,) * rank).exp().infer_shape()[1][0],
    "file": load_array_of_rank,
}


@pytest.mark.parametrize("shape_of", RANKED.values(), ids=RANKED)
def test_rank(shape_of):
    assert shape_of(MAX_RANK) == (1,) * MAX_RANK
    for rank in MAX_RANK + 1, 100_000:
        assert_refused(lambda rank=rank: shape_of(rank), f"the limit is {MAX_RANK}")


def symbol_with_nested_lists(levels):
    text = mx.sym.var("x").tojson()
    return mx.sym.load_json('{"extra": ' + "[" * levels + "]" * levels + "," + text[1:])


def test_nesting_of_json():
    assert symbol_with_nested_lists(126).name == "x"
    for levels in 128, 10_000_000:
        assert_refused(lambda levels=levels: symbol_with_nested_lists(levels), "limit")


def nested_subgraphs(levels):
    graph = json.loads(mx.sym.relu(mx.sym.var("x")).tojson())
    for _ in range(levels):
        wrapper = {"op": "_CachedOp", "name": "part", "inputs": [[0, 0, 0]], "subgraphs": [graph]}
        graph = graph | {"nodes": [graph["nodes"][0], wrapper]}
    return mx.sym.load_json(json.dumps(graph))


def test_nesting_of_subgraphs():
    assert nested_subgraphs(8).eval(x=mx.nd.array([-1, 2]))[0].asnumpy().tolist() == [0, 2]
    for levels, complaint in [(9, "more than 8 deep"), (30, "more than 8 deep"), (99, "limit")]:
        assert_refused(lambda levels=levels: nested_subgraphs(levels), complaint)


def claiming(kind, side):
    file = bytearray(encode(picture(), kind))
    if kind == "jpeg":
        struct.pack_into(">HH", file, file.index(b"\xff\xc0") + 5, side, side)
    elif kind == "bmp":
        struct.pack_into("<ii", file, 18, side, side)
    else:
        struct.pack_into(">II", file, 16, side, side)
        struct.pack_into(">I", file, 29, zlib.crc32(file[12:29]))
    return bytes(file)


@pytest.mark.parametrize("kind", ["jpeg", "png", "bmp"])
@pytest.mark.parametrize("side", [2**15 + 1, 60000])
def test_size_of_an_image(kind, side):
    assert_refused(lambda: mx.image.imdecode(claiming(kind, side)), "limit")


def record_too_many_events():
    mx.profiler.set_config(filename="/dev/null", continuous_dump=False, aggregate_stats=True)
    mx.profiler.set_state("run")
    version, get_version = ctypes.byref(ctypes.c_int()), _LIB.MXGetVersion
    for _ in range(MAX_EVENTS + 1000):
        get_version(version)
    totals = json.loads(mx.profiler.dumps(format="json"))
    assert totals["Time"]["MXNET_C_API"]["MXGetVersion"]["Count"] == MAX_EVENTS + 1000
    mx.profiler.dump()


def test_profiler_events():
    warning = run_fresh(record_too_many_events).stderr
    assert 1000 <= int(re.search(r"the trace lacks (\d+) events", warning)[1]) < 1010
