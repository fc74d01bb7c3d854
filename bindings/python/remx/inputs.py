"""The `--input` option: a name with a shape to fill at random, or with a file of real values."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .reports import Unusable, first_line, spell

DTYPES = ("float16", "float32", "float64", "uint8", "int8", "int32", "int64")
_EXAMPLE = "write it as data:1,3,224,224 or data:1,128:int32 or data:sample.npy"


@dataclass
class Input:
    shape: tuple[int, ...]
    dtype: str | None = None
    values: Any = None


def parse(options: list[str]) -> dict[str, Input]:
    inputs: dict[str, Input] = {}
    for option in options:
        name, given = _parse_one(option)
        if name in inputs:
            raise Unusable(f"--input names {name} twice: give each input once")
        inputs[name] = given
    return inputs


def _parse_one(option: str) -> tuple[str, Input]:
    if match := re.fullmatch(r"(.+?):(.+\.npy)", option):
        return match[1], _from_file(Path(match[2]).expanduser())
    # Names from converters may hold colons, as in `input:0`.
    match = re.fullmatch(r"(.+):[(\[]?([0-9][0-9,x ]*)[)\]]?(?::([a-z]\w*))?", option)
    sizes = re.split("[,x]", match[2].rstrip(", ")) if match else []
    if not match or not all(re.fullmatch(r" *0*[1-9][0-9]{0,17} *", size) for size in sizes):
        raise Unusable(f"--input {option} is not a name with positive sizes: {_EXAMPLE}")
    if match[3] not in (None, *DTYPES):
        raise Unusable(f"--input {option} has an unknown dtype: use one of {', '.join(DTYPES)}")
    return match[1], Input(tuple(map(int, sizes)), match[3])


def _from_file(path: Path) -> Input:
    try:
        with path.open("rb") as file:
            values = np.lib.format.read_array(file)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, EOFError) as error:
        raise Unusable(f"cannot read {path} ({first_line(error)}): write it with np.save") from None
    if values.dtype.kind not in "fiub" or values.size == 0:
        raise Unusable(f"{path} holds no real numbers: save one batch of the model's input")
    return Input(values.shape, values=values)


def values_of(given: Input, dtype: str, generator: np.random.Generator) -> Any:
    """Without a file, floats in [0, 1), or integers 0 and 1, which are valid as any index."""
    if given.values is not None:
        return given.values.astype(dtype)
    try:
        if dtype.startswith("float"):
            return generator.random(given.shape, np.float32).astype(dtype)
        return generator.integers(2, size=given.shape).astype(dtype)
    except (MemoryError, ValueError):
        raise Unusable(f"the shape {spell(given.shape)} is too large: use a smaller one") from None
