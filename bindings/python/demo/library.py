"""Tells which library the frontend loaded: it falls back to the original without an error."""

import ctypes

import mxnet as mx


def is_remx() -> bool:
    return hasattr(mx.base._LIB, "RemxGetInfo")


def describe() -> str:
    path = mx.base._LIB._name
    if not is_remx():
        return f"the original MXNet, from {path}"
    version, isa, threads = ctypes.c_char_p(), ctypes.c_char_p(), ctypes.c_int()
    mx.base.check_call(mx.base._LIB.RemxGetInfo(*map(ctypes.byref, (version, isa, threads))))
    version_text, isa_text = (ctypes.string_at(text).decode() for text in (version, isa))
    return f"remx {version_text} ({isa_text}, {threads.value} threads), from {path}"
