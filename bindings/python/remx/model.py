"""A symbol with its weights, loaded by the frontend, and what follows from its inputs' shapes."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import numpy as np

from . import frontend
from .inputs import Input, values_of
from .reports import Unusable, first_line, some_of, spell

Shape = tuple[int, ...]

# Starts the first array, after the 24 bytes of the file's header.
_NUMPY_MODE_MAGIC = (0xF993FACA).to_bytes(4, "little")


def dtype_name(dtype: Any) -> str:
    # The frontend spells bfloat16 as a record with one field of that name.
    parsed = np.dtype(dtype)
    return str(parsed.names[0] if parsed.names else parsed.name)


def load_arrays(path: Path) -> dict[str, Any]:
    """The arrays of a file. Those without names are numbered."""
    mx = frontend.load()
    with path.open("rb") as file:
        # A file that was saved in NumPy-shape mode loads only in it, and its model runs in it.
        if file.read(28)[24:] == _NUMPY_MODE_MAGIC and hasattr(mx, "set_np_shape"):
            mx.set_np_shape(True)
    try:
        saved = mx.nd.load(str(path))
    except mx.MXNetError as error:
        raise Unusable(
            f"cannot load {path} ({first_line(error)}): give a whole .params file or a symbol"
        ) from None
    return saved if isinstance(saved, dict) else {str(i): array for i, array in enumerate(saved)}


def is_label(name: str) -> bool:
    return name.endswith("label")


class Model:
    def __init__(self, symbol_file: Path, params_file: Path | None) -> None:
        """Raises the frontend's `MXNetError` if the library refuses the symbol."""
        self.mx = frontend.load()
        saved = load_arrays(params_file) if params_file else {}
        self.symbol = self.mx.sym.load(str(symbol_file))
        self.variables: list[str] = (
            self.symbol.list_arguments() + self.symbol.list_auxiliary_states()
        )
        by_name = {re.sub("^(arg|aux):", "", name): array for name, array in saved.items()}
        # Converters also save the label, at a batch size of their own.
        self.weights = {
            name: by_name[name] for name in self.variables if name in by_name and not is_label(name)
        }
        self.inputs = [name for name in self.variables if name not in self.weights]

    def infer_shapes(
        self, given: dict[str, Input]
    ) -> tuple[dict[str, Shape | None], list[Shape | None]]:
        """The shapes of the variables and of the outputs, with None for those that stay open."""
        for name in given:
            if name not in self.variables:
                known = [name for name in self.inputs if not is_label(name)] or self.variables
                raise Unusable(f"the model has no input {name}: use {some_of(known)}")
        shapes = {name: array.shape for name, array in self.weights.items()}
        shapes |= {name: one.shape for name, one in given.items()}
        arguments = set(self.symbol.list_arguments())
        try:
            found, outputs, states = self.symbol.infer_shape_partial(
                **{name: shape for name, shape in shapes.items() if name in arguments}
            )
        except (self.mx.MXNetError, OverflowError) as error:
            tried = " ".join(f"{name}:{spell(one.shape)}" for name, one in given.items())
            raise Unusable(
                f"the model does not fit {tried or 'its weights'} ({first_line(error)}): "
                "give the shapes and the weights that it was trained with"
            ) from None
        variables = dict(zip(self.variables, map(self._if_known, found + states)))
        return variables, [self._if_known(shape) for shape in outputs]

    def _if_known(self, shape: Shape | None) -> Shape | None:
        if hasattr(self.mx, "is_np_shape") and self.mx.is_np_shape():
            return None if shape is None or -1 in shape else shape
        return shape if shape and 0 not in shape else None

    def infer_dtypes(self, given: dict[str, Input]) -> dict[str, str]:
        """Each variable's dtype: the one given, or the one that the weights imply, or float32."""
        known = {name: one.dtype for name, one in given.items() if one.dtype}
        weights = {name: array.dtype for name, array in self.weights.items() if name not in given}
        arguments = self.symbol.list_arguments()
        infer = getattr(self.symbol, "infer_type_partial", self.symbol.infer_type)
        try:
            found = infer(**{k: v for k, v in (weights | known).items() if k in arguments})[0]
        except self.mx.MXNetError as error:
            raise Unusable(
                f"the dtypes do not fit the model ({first_line(error)}): correct them in --input"
            ) from None
        implied = {name: dtype_name(dtype) for name, dtype in zip(arguments, found or []) if dtype}
        return dict.fromkeys(self.variables, "float32") | implied | known

    def make_inputs(self, given: dict[str, Input], seed: int) -> dict[str, Any]:
        """Values for every variable that is no weight."""
        shapes, _ = self.infer_shapes(given)
        absent = [name for name in self.inputs if name not in given]
        # Zeros in place of a weight would hide differences, so only labels are made up.
        needed = [name for name in absent if not is_label(name)]
        if needed := needed or [name for name in absent if shapes[name] is None]:
            example = f"--input {needed[0]}:{spell(shapes[needed[0]] or (1, 3, 224, 224))}"
            raise Unusable(
                f"the .params file has no {some_of(needed)}: give each input's shape, as in "
                f"{example}, or use the model's own weights"
            )
        dtypes, generator = self.infer_dtypes(given), np.random.default_rng(seed)
        inputs = {name: values_of(given[name], dtypes[name], generator) for name in sorted(given)}
        return inputs | {name: np.zeros(shapes[name] or (), dtypes[name]) for name in absent}
