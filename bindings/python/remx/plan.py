"""`remx inspect --plan`: the program that a model is compiled to, with its times."""

from __future__ import annotations

import ctypes
import re

from . import frontend, model_files
from .inputs import Input
from .model import Model
from .reports import Report, Unusable, first_line

_TIME = re.compile(r"^ *([0-9.]+) ms  ", re.MULTILINE)


def describe(target: str, epoch: int | None, given: dict[str, Input]) -> Report:
    mx = frontend.load()
    if not hasattr(mx.base._LIB, "RemxDescribeCachedOp"):
        raise Unusable("only remx has plans: unset REMX_LIBRARY, or let it name a current remx")
    symbol_file, params_file = model_files.find(target, epoch)
    try:
        listing = _listing(Model(symbol_file, params_file), given)
    except mx.MXNetError as error:
        reason = first_line(error)
        return Report(False, {"error": reason}, [f"remx cannot run this model: {reason}"])
    times = [float(time) for time in _TIME.findall(listing)]
    total, lines = round(sum(times), 3), listing.splitlines()
    facts = {"symbol": str(symbol_file), "plan": lines, "milliseconds": total}
    return Report(True, facts, [*lines, f"{len(times)} instructions, {total:.3f} ms in all"])


def _listing(model: Model, given: dict[str, Input]) -> str:
    mx, inputs = model.mx, model.make_inputs(given, seed=0)
    arrays = model.weights | {k: mx.nd.array(v, dtype=v.dtype) for k, v in inputs.items()}
    handles = [arrays[name].handle for name in model.symbol.list_inputs()]
    graph, text = mx.nd.CachedOp(model.symbol), ctypes.c_char_p()
    handle_list = (ctypes.c_void_p * len(handles))(*handles)
    status = mx.base._LIB.RemxDescribeCachedOp(
        graph.handle, len(handles), handle_list, ctypes.byref(text)
    )
    mx.base.check_call(status)
    return (text.value or b"").decode(errors="replace")
