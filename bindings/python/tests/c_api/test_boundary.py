"""Calls every export with null pointers, handles of the wrong kind, and impossible counts."""

import ctypes
import functools
import os
import re

import mxnet as mx
import pytest
from conftest import ROOT
from isolation import findings_of
from mxnet.base import _LIB, check_call

HEADERS = "".join(header.read_text() for header in sorted((ROOT / "include").rglob("*.h")))
PROTOTYPES = re.findall(r"^(?:\w+_DLL\s+)?int\s+(\w+)\((.*?)\);", HEADERS, re.M | re.S)
INTEGERS = {
    **dict.fromkeys(["int", "int32_t"], ctypes.c_int32),
    **dict.fromkeys(["uint32_t", "unsigned int", "mx_uint", "nn_uint"], ctypes.c_uint32),
    **dict.fromkeys(["int64_t", "dim_t"], ctypes.c_int64),
    **dict.fromkeys(["uint64_t", "size_t"], ctypes.c_uint64),
    "bool": ctypes.c_bool,
}
SLOTS = 64
KEPT = []


def made_by(function, *args):
    handle = ctypes.c_void_p()
    check_call(getattr(_LIB, function)(*args, ctypes.byref(handle)))
    return handle


def kept(value):
    KEPT.append(value)
    return value


def symbol():
    return mx.sym.relu(mx.sym.var("x"))


def predictor():
    lists = (ctypes.c_char_p * 1)(b"x"), (ctypes.c_uint * 2)(0, 1), (ctypes.c_uint * 1)(1)
    return made_by("MXPredCreate", symbol().tojson().encode(), b"", 0, 1, 0, 1, *lists)


HANDLES = {
    "NDArrayHandle": lambda: kept(mx.nd.ones(1)).handle,
    "SymbolHandle": lambda: kept(symbol()).handle,
    "CachedOpHandle": lambda: kept(mx.nd.CachedOp(symbol())).handle,
    "ExecutorHandle": lambda: kept(symbol().simple_bind(mx.cpu(), x=(1,))).handle,
    "KVStoreHandle": lambda: kept(mx.kv.create()).handle,
    "RecordIOHandle": lambda: made_by("MXRecordIOWriterCreate", b"records"),
    "ProfileHandle": lambda: made_by("MXProfileCreateDomain", b"x"),
    "GraphHandle": lambda: made_by("NNGraphCreate", kept(symbol()).handle),
    "PredictorHandle": predictor,
    "OpHandle": lambda: made_by("NNGetOpHandle", b"relu"),
    "AtomicSymbolCreator": lambda: made_by("NNGetOpHandle", b"relu"),
}


def parameters_of(text):
    """The type, the number of stars and the name of each."""
    text = re.sub(r"\bconst\b|\bstruct\b|DEFAULT\(.*?\)", "", text)
    found = re.findall(r"\s*([\w ]+?)\s*([* ]+)(\w+)\s*(?:,|$)", text)
    return [(kind, stars.count("*"), name) for kind, stars, name in found]


def plausible(kind, stars):
    if stars == 0 and kind in INTEGERS:
        return INTEGERS[kind](1)
    if stars == 0:
        return HANDLES.get(kind, ctypes.c_void_p)()
    if (kind, stars) == ("char", 1):
        return ctypes.create_string_buffer(b"x", SLOTS)
    if stars == 1 and kind in INTEGERS:
        return (INTEGERS[kind] * SLOTS)(*[1] * SLOTS)
    is_list = (kind, stars) == ("char", 2) or stars == 1 and kind in HANDLES
    item = ctypes.cast(kept(plausible(kind, stars - 1)), ctypes.c_void_p) if is_list else None
    return (ctypes.c_void_p * SLOTS)(*[item] * SLOTS)


def changes_of(parameters):
    """Each maps some positions to functions that give their arguments."""
    # No library can tell how long an array is, so a huge count comes with no arrays.
    lists = [i for i, (_, stars, name) in enumerate(parameters) if stars and "out" != name]
    no_lists = dict.fromkeys(lists, ctypes.c_void_p)
    for at, (kind, stars, name) in enumerate(parameters):
        if stars == 0 and kind in INTEGERS:
            integer = INTEGERS[kind]
            yield f"{name}=0", {at: integer}
            for value in (-1, -(2**31), 2**31 - 1, 2**62):
                others = {} if integer(value).value < 0 else no_lists
                yield f"{name}={value}", others | {at: functools.partial(integer, value)}
            continue
        yield f"{name}=NULL", {at: ctypes.c_void_p}
        if stars < 2 and kind.endswith(("Handle", "Creator")) and "DLManaged" not in kind:
            other = "SymbolHandle" if kind == "NDArrayHandle" else "NDArrayHandle"
            if "Prop" not in kind:
                yield f"{name} of another kind", {at: functools.partial(plausible, other, stars)}


def call(function, parameters, changes):
    arguments = [
        changes[at]() if at in changes else plausible(kind, stars)
        for at, (kind, stars, _) in enumerate(parameters)
    ]
    status = getattr(_LIB, function)(*arguments)
    assert status in (0, -1) and (status == 0 or _LIB.MXGetLastError()), "it failed in silence"
    check_call(status)


def test_the_headers_are_understood():
    assert len(PROTOTYPES) > 285
    for function, text in PROTOTYPES:
        assert text == "void" or len(parameters_of(text)) == text.count(",") + 1, function


@pytest.mark.parametrize("function, text", PROTOTYPES, ids=[name for name, _ in PROTOTYPES])
def test_bad_arguments_give_errors(function, text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parameters = parameters_of(text)
    trials = [
        (description, functools.partial(call, function, parameters, changes))
        for description, changes in [("plausible arguments", {}), *changes_of(parameters)]
    ]
    assert findings_of(trials) == []


def test_an_abort_and_a_caught_panic_are_findings():
    def panic():
        raise mx.MXNetError("InternalError: a bug")

    trials = [("first", os.abort), ("second", lambda: 1 / 0), ("third", panic)]
    assert findings_of(trials) == ["first: SIGABRT", "third: InternalError: a bug"]
