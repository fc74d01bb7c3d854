"""Short ways for the usual cases of NDArray's hot methods. Every other case takes the stock way."""

from __future__ import annotations

from functools import wraps
from typing import Any

import numpy


def replace_methods(nd: Any, calls: Any) -> None:
    """`nd` is the package `mxnet.ndarray`."""
    _replace_properties(nd.ndarray, calls)
    _replace_copies(nd.NDArray, calls)
    verify, plain_array = nd.register._verify_all_legacy_ndarrays, nd.NDArray

    # Every operator calls it, and the stock one runs an `import` each time.
    @wraps(verify)
    def verify_unless_plain(op_name: str, func_name: str, args: Any, out: Any) -> None:
        for array in args:
            if type(array) is not plain_array:
                break
        else:
            if out is None or type(out) is plain_array:
                return
        verify(op_name, func_name, args, out)

    nd.register._verify_all_legacy_ndarrays = verify_unless_plain


def _replace_properties(module: Any, calls: Any) -> None:
    dtypes, context = module._DTYPE_MX_TO_NP, module.Context
    dtype_code, device = calls.dtype_code, calls.device

    def context_of(array: Any) -> Any:
        kind, number = device(array)
        return context(context.devtype2str[kind], number)

    getters = {
        "shape": calls.shape,
        "dtype": lambda array: dtypes[dtype_code(array)],
        "context": context_of,
    }
    for name, getter in getters.items():
        setattr(module.NDArray, name, property(getter, doc=getattr(module.NDArray, name).__doc__))


def _replace_copies(array_class: Any, calls: Any) -> None:
    copy_from, set_item = array_class._sync_copyfrom, array_class.__setitem__
    copy_in, copy_out = calls.copy_in, calls.copy_out

    @wraps(array_class.asnumpy)
    def asnumpy(self: Any) -> Any:
        values = numpy.empty(self.shape, self.dtype)
        copy_out(self, values, values.size)
        return values

    @wraps(copy_from)
    def sync_copyfrom(self: Any, source_array: Any) -> None:
        if type(source_array) is numpy.ndarray and source_array.shape == self.shape:
            values = numpy.asarray(source_array, self.dtype, "C")
            copy_in(self, values, values.size)
        else:
            copy_from(self, source_array)

    @wraps(set_item)
    def setitem(self: Any, key: Any, value: Any) -> None:
        is_all = type(key) is slice and key.start is key.stop is key.step is None
        if (
            is_all
            and type(value) is numpy.ndarray
            and value.size
            and value.shape == self.shape != ()
        ):
            self._sync_copyfrom(value)
        else:
            set_item(self, key, value)

    array_class.asnumpy = asnumpy
    array_class._sync_copyfrom = sync_copyfrom
    array_class.__setitem__ = setitem
