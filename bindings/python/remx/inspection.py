"""`remx inspect`: what a `.params` file or a model holds, and what of it remx lacks."""

from __future__ import annotations

import ctypes
import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import frontend, model_files
from .inputs import Input
from .model import Model, dtype_name, load_arrays
from .reports import Report, Unusable, first_line, spell, table


def inspect(target: str, epoch: int | None, given: dict[str, Input]) -> Report:
    path = Path(target).expanduser()
    if path.is_file() and not path.name.endswith("-symbol.json"):
        if model_files.read_graph(path):
            return _inspect_model(path, None, given)
        return _inspect_arrays(path)
    if path.suffix == ".params" and not path.exists():
        raise Unusable(f"there is no {path}: check the path")
    try:
        symbol_file, params_file = model_files.find(target, epoch)
    except Unusable:
        if epoch is not None or not model_files.read_graph(path):
            raise
        return _inspect_model(path, None, given)
    return _inspect_model(symbol_file, params_file, given)


def _size(arrays: dict[str, Any], path: Path) -> tuple[dict[str, int], str]:
    numbers, size = sum(math.prod(array.shape) for array in arrays.values()), path.stat().st_size
    line = f"{path}: {len(arrays)} arrays, {numbers:,} numbers, {size:,} bytes"
    return {"arrays": len(arrays), "numbers": numbers, "bytes": size}, line


def _inspect_arrays(path: Path) -> Report:
    arrays = load_arrays(path)
    described = [
        {"name": name, "shape": one.shape, "dtype": dtype_name(one.dtype), "storage": one.stype}
        for name, one in arrays.items()
    ]
    size, line = _size(arrays, path)
    rows = [
        (one["name"], spell(one["shape"]), one["dtype"], one["storage"].replace("default", ""))
        for one in described
    ]
    return Report(
        True, {"params": str(path), "size": size, "arrays": described}, [line, *table(rows)]
    )


def _operator_nodes(graph: Any) -> Iterator[dict[str, Any]]:
    for node in graph["nodes"]:
        if node["op"] != "null":
            yield node
        for subgraph in node.get("subgraphs", []):
            yield from _operator_nodes(subgraph)


def count_operators(symbol_file: Path) -> Counter[str]:
    """A Custom operator counts as `Custom:` and its type."""

    def name(node: dict[str, Any]) -> str:
        attributes = {**node.get("param", {}), **node.get("attr", {}), **node.get("attrs", {})}
        return f"Custom:{attributes.get('op_type')}" if node["op"] == "Custom" else str(node["op"])

    try:
        return Counter(map(name, _operator_nodes(model_files.read_graph(symbol_file))))
    except (KeyError, TypeError, AttributeError):
        raise Unusable(f"{symbol_file} has a damaged node: export the model again") from None


def missing_operators(operators: Counter[str]) -> list[str]:
    library = frontend.load().base._LIB

    def is_known(name: str) -> bool:
        return bool(library.NNGetOpHandle(name.encode(), ctypes.byref(ctypes.c_void_p())) == 0)

    return sorted(name for name in operators if not is_known(name.partition(":")[0]))


def _inspect_model(symbol_file: Path, params_file: Path | None, given: dict[str, Input]) -> Report:
    operators = count_operators(symbol_file)
    missing = missing_operators(operators)
    custom = [name.partition(":")[2] for name in operators if name.startswith("Custom:")]
    facts: dict[str, Any] = {
        "symbol": str(symbol_file),
        "params": params_file and str(params_file),
        "operators": dict(operators.most_common()),
        "missing_operators": missing,
        "custom_operators": custom,
        **dict.fromkeys(["size", "inputs", "outputs", "load_error"]),
    }
    lines = [f"{symbol_file}: {sum(operators.values())} operator nodes"]
    if params_file:
        facts["size"], line = _size(load_arrays(params_file), params_file)
        lines.append(line)
    # Without its Python class, a Custom operator cannot even say what inputs it has.
    if not missing and not custom:
        try:
            model = Model(symbol_file, params_file)
        except frontend.load().MXNetError as error:
            facts["load_error"] = first_line(error)
        else:
            facts |= _inputs_and_outputs(model, given)
            for kind in ("inputs", "outputs"):
                rows = [(one["name"], spell(one["shape"])) for one in facts[kind]]
                lines += [f"{kind.capitalize()}:", *table(rows)]
    lines += ["Operators:", *table(operators.most_common())]
    if custom:
        lines.append(f"Your program must register these Custom operators: {', '.join(custom)}")
    if missing:
        lines.append(f"remx lacks these operators: {', '.join(missing)}")
    elif facts["load_error"]:
        lines.append(f"remx cannot load the symbol: {facts['load_error']}")
    else:
        lines.append("remx has every operator of this model.")
    return Report(not missing and not facts["load_error"], facts, lines)


def _inputs_and_outputs(model: Model, given: dict[str, Input]) -> dict[str, Any]:
    variables, outputs = model.infer_shapes(given)
    names = [name for name in model.variables if name in given or name not in model.weights]
    return {
        "inputs": [{"name": name, "shape": variables[name]} for name in names],
        "outputs": [
            {"name": name, "shape": shape}
            for name, shape in zip(model.symbol.list_outputs(), outputs)
        ],
    }
