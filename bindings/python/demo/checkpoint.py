"""Finds or makes a checkpoint, and works out what input it takes."""

import glob
import re
from pathlib import Path
from typing import Any

import mxnet as mx

Shape = tuple[int, ...]

COMMON_SHAPES: list[Shape] = [
    *((1, 3, side, side) for side in (224, 227, 299, 112, 32, 48, 24, 12)),
    (1, 1, 28, 28),
    (1, 784),
]


class Unusable(Exception):
    """The message tells the user what to change."""


def spell(shape: Shape) -> str:
    return ",".join(map(str, shape))


def parse_shape(text: str) -> Shape:
    extents = text.strip("()[], ").replace(" ", "")
    if not re.fullmatch(r"[1-9]\d*([,x][1-9]\d*)*", extents):
        raise Unusable(f"SHAPE={text} is not a list of positive sizes, like SHAPE=1,3,224,224")
    return tuple(map(int, re.split("[,x]", extents)))


def make_from_model_zoo(folder: Path) -> str:
    """Exports a ResNet-18 with random weights, and returns its prefix."""
    mx.random.seed(0)
    network = mx.gluon.model_zoo.vision.resnet18_v1()
    network.initialize(mx.init.Xavier())
    network.hybridize()
    network(mx.nd.zeros(COMMON_SHAPES[0]))
    prefix = str(folder / "resnet18_v1")
    network.export(prefix)
    return prefix


def find_files(prefix: str, epoch: int | None) -> tuple[Path, Path]:
    """The symbol file, and the weights of `epoch` or else of the latest one."""
    prefix = str(Path(prefix.removesuffix("-symbol.json")).expanduser())
    symbol = Path(f"{prefix}-symbol.json")
    if not symbol.is_file():
        folder = Path(prefix) if Path(prefix).is_dir() else symbol.parent
        nearby = sorted(folder.glob("*-symbol.json"))
        hints = [f"\n  try MODEL={str(path).removesuffix('-symbol.json')}" for path in nearby]
        raise Unusable(f"there is no {symbol}" + "".join(hints))
    epochs = {
        int(match[1]): Path(path)
        for path in glob.glob(f"{glob.escape(prefix)}-*.params")
        if (match := re.fullmatch(r"-(\d+)\.params", path[len(prefix) :]))
    }
    if not epochs:
        raise Unusable(f"there is no {prefix}-NNNN.params")
    if epoch is not None and epoch not in epochs:
        raise Unusable(f"{prefix} has no epoch {epoch}; it has {sorted(epochs)}")
    return symbol, epochs[max(epochs) if epoch is None else epoch]


class Checkpoint:
    def __init__(self, symbol_file: Path, params_file: Path) -> None:
        self.symbol = mx.sym.load(str(symbol_file))
        saved = mx.nd.load(str(params_file))
        if not isinstance(saved, dict):
            raise Unusable(f"the arrays of {params_file} have no names")
        self.weights: dict[str, Any] = {
            re.sub("^(arg|aux):", "", name): array for name, array in saved.items()
        }

    def choose_input(self, wanted: str | None) -> str:
        """The input to feed. Others that the file lacks, such as labels, will be zeros."""
        arguments: list[str] = self.symbol.list_arguments()
        unsaved = [name for name in arguments if name not in self.weights]
        if wanted is None:
            return next((name for name in unsaved if not name.endswith("label")), arguments[0])
        if wanted not in arguments:
            raise Unusable(f"the model has no input {wanted}; it has {', '.join(unsaved)}")
        return wanted

    def misfit(self, name: str, shape: Shape) -> str | None:
        """Why the input cannot have this shape, if it cannot."""
        try:
            arguments, outputs, states = self.symbol.infer_shape_partial(**{name: shape})
        except mx.MXNetError as error:
            return str(error).splitlines()[0]
        names = self.symbol.list_arguments() + self.symbol.list_auxiliary_states()
        for other, needed in zip(names, arguments + states, strict=True):
            if not needed or 0 in needed:
                return f"the shape of {other} does not follow from it"
            saved = self.weights.get(other) if other != name else None
            if saved is not None and saved.shape != needed:
                return f"{other} would have to be {needed}, but the file has {saved.shape}"
        return None if all(output and 0 not in output for output in outputs) else "it is too small"

    def choose_shape(self, name: str, wanted: Shape | None) -> Shape:
        """`wanted` if it fits, or with none, the first common shape that does."""
        problem = self.misfit(name, wanted or COMMON_SHAPES[0])
        if problem is None:
            return wanted or COMMON_SHAPES[0]
        fitting = [shape for shape in COMMON_SHAPES if self.misfit(name, shape) is None]
        if fitting and wanted is None:
            return fitting[0]
        advice = "  ".join(f"SHAPE={spell(shape)}" for shape in fitting)
        raise Unusable(
            f"the input {name} cannot have the shape {spell(wanted or COMMON_SHAPES[0])}: {problem}"
            + (f"\n  these fit: {advice}" if fitting else "\n  pass its shape as SHAPE=N,C,H,W")
        )

    def bind(self, name: str, shape: Shape) -> Any:
        executor = self.symbol.simple_bind(mx.cpu(), grad_req="null", **{name: shape})
        for key, array in (executor.arg_dict | executor.aux_dict).items():
            array[:] = self.weights.get(key, 0) if key != name else 0
        return executor
