"""Finds the two files of a model, given a checkpoint prefix or a folder."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from .reports import Unusable, some_of


def read_graph(path: Path) -> dict[str, Any] | None:
    """The parsed file if it is a symbol, whatever its name."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        start = file.read(1 << 16)
        if not start.lstrip().startswith(b"{") or b'nodes"' not in start:
            return None
        try:
            graph: dict[str, Any] = json.loads(start + file.read())
        except (ValueError, RecursionError):
            return None
    return graph if isinstance(graph.get("nodes"), list) and "heads" in graph else None


def find(model: str, epoch: int | None) -> tuple[Path, Path]:
    """The symbol file and the weights. A prefix takes those of `epoch`, or else the latest."""
    path = Path(model).expanduser()
    prefix = re.sub(r"-symbol\.json$", "", str(path))
    if not model.endswith("/") and Path(f"{prefix}-symbol.json").is_file():
        return _with_prefix(prefix, epoch)
    if path.is_dir():
        if epoch is not None:
            raise Unusable(f"--epoch needs a checkpoint prefix, and {path} is a folder")
        return _in_folder(path)
    if path.exists():
        raise Unusable(f"{path} is one file: give the model's folder, or its checkpoint prefix")
    nearby = _prefixes_in(path.parent)
    advice = f"try {some_of(nearby)}" if nearby else "give a checkpoint prefix or a model's folder"
    raise Unusable(f"there is no {prefix}-symbol.json and no folder {path}: {advice}")


def _prefixes_in(folder: Path) -> list[str]:
    return sorted(str(path).removesuffix("-symbol.json") for path in folder.glob("*-symbol.json"))


def _with_prefix(prefix: str, epoch: int | None) -> tuple[Path, Path]:
    symbol = Path(f"{prefix}-symbol.json")
    if read_graph(symbol) is None:
        raise Unusable(f"{symbol} is damaged or is not an MXNet symbol: export the model again")
    pattern = re.escape(symbol.name.removesuffix("symbol.json")) + r"(\d+)\.params"
    epochs = {
        int(match[1]): path
        for path in sorted(symbol.parent.iterdir())
        if (match := re.fullmatch(pattern, path.name))
    }
    if not epochs:
        raise Unusable(f"there is no {prefix}-NNNN.params: put the weights beside the symbol")
    if epoch is not None and epoch not in epochs:
        raise Unusable(f"{prefix} has no epoch {epoch}: choose from {some_of(sorted(epochs))}")
    return symbol, epochs[max(epochs) if epoch is None else epoch]


def _in_folder(folder: Path) -> tuple[Path, Path]:
    files = sorted(path for path in folder.iterdir() if path.is_file())
    symbols = [path for path in files if read_graph(path)]
    weights = [path for path in files if path.suffix == ".params"]
    for kind, found in (("symbol", symbols), (".params", weights)):
        if not found:
            raise Unusable(f"{folder} has no valid {kind} file: put the model's two files in it")
        if len(found) > 1:
            prefixes = _prefixes_in(folder)
            raise Unusable(
                f"{folder} has {len(found)} {kind} files ({some_of([p.name for p in found])}): "
                + (f"give a prefix, such as {prefixes[0]}" if prefixes else "keep only one")
            )
    return symbols[0], weights[0]
