"""`remx quantize`: makes an INT8 checkpoint, and measures it against the float32 one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from . import frontend, inspection, model_files
from .inputs import Input
from .model import Model
from .progress import with_progress
from .quantizer import Batch, Network, Quantizer
from .reports import Report, Unusable, first_line, some_of, table

# The distance is measured on so many batches, and each layer's own harm on fewer.
_MEASURED_BATCHES, _RANKING_BATCHES = 64, 8


def quantize(
    target: str,
    epoch: int | None,
    given: dict[str, Input],
    output: str,
    batch_size: int,
    tolerance: float | None,
) -> Report:
    mx, sources = frontend.load(), model_files.find(target, epoch)
    targets = _output_files(output, sources)
    if any("quantize" in name for name in inspection.count_operators(sources[0])):
        raise Unusable(f"{sources[0]} is quantized already: give the float32 model")
    try:
        model = Model(*sources)
        return _quantize(model, _batches(model, given, batch_size), tolerance, sources, targets)
    except mx.MXNetError as error:
        reason = first_line(error)
        return Report(False, {"error": reason}, [f"remx cannot quantize this model: {reason}"])


def _output_files(output: str, sources: Sequence[Path]) -> list[Path]:
    prefix = Path(output).expanduser()
    if output.endswith("/") or prefix.is_dir():
        raise Unusable(f"--output {output} is a folder: give a prefix, such as {prefix / 'int8'}")
    if not prefix.parent.is_dir():
        raise Unusable(f"there is no folder {prefix.parent}: make it, or give another --output")
    files = [Path(f"{prefix}-symbol.json"), Path(f"{prefix}-0000.params")]
    if any(file.exists() and file.samefile(source) for file in files for source in sources):
        raise Unusable(f"--output {output} would overwrite the model: give another prefix")
    return files


def _batches(model: Model, given: dict[str, Input], size: int) -> list[Batch]:
    if not given or any(one.values is None or not one.shape for one in given.values()):
        raise Unusable("calibration needs real samples: give each input as --input NAME:FILE.npy")
    for name, one in given.items():
        if len(bad := np.argwhere(~np.isfinite(one.values))):
            raise Unusable(f"sample {bad[0][0]} of {name} holds NaN or infinity: leave it out")
    counts = {one.shape[0] for one in given.values()}
    if len(counts) > 1:
        raise Unusable(f"the files hold {some_of(sorted(counts))} samples: give each as many")
    if not 1 <= size <= (count := counts.pop()):
        raise Unusable(f"--batch-size must be from 1 to the number of samples, {count}")
    first = {name: replace(one, shape=(size, *one.shape[1:])) for name, one in given.items()}
    whole = model.make_inputs(first, seed=0)

    def batch(start: int) -> Batch:
        parts = {k: v[start : start + size] if k in given else v for k, v in whole.items()}
        return {name: model.mx.nd.array(part, dtype=part.dtype) for name, part in parts.items()}

    # The last batch overlaps the one before it, so that no sample is left out.
    return [batch(min(start, count - size)) for start in range(0, count, size)]


def _spread(items: Sequence[Any], most: int) -> Sequence[Any]:
    return items[:: math.ceil(len(items) / most)]


def _layers_to_keep(
    quantizer: Quantizer,
    distance: Callable[[Network, int], float],
    tolerance: float,
) -> list[str]:
    """The fewest of the most harmful layers that meet the tolerance in float32, or else all."""
    layers = list(quantizer.layers)
    harm = {
        layer: distance(quantizer.quantized(set(layers) - {layer}), _RANKING_BATCHES)
        for layer in with_progress("Ranking layers", layers)
    }
    layers.sort(key=lambda layer: -harm[layer])
    too_few, enough = 0, len(layers)
    while enough - too_few > 1:
        count = (too_few + enough) // 2
        is_met = distance(quantizer.quantized(layers[:count]), _MEASURED_BATCHES) <= tolerance
        too_few, enough = (too_few, count) if is_met else (count, enough)
    return layers[:enough]


def _quantize(
    model: Model,
    batches: list[Batch],
    tolerance: float | None,
    sources: Sequence[Path],
    targets: Sequence[Path],
) -> Report:
    quantizer, original = Quantizer(model), Network(model.mx, model.symbol, model.weights)
    if not quantizer.layers:
        raise Unusable("the model has no convolution, dense layer or LSTM to quantize")
    quantizer.calibrate(batches)
    measured = _spread(batches, _MEASURED_BATCHES)
    references = [original(batch) for batch in measured]

    def distance(network: Network, most: int = _MEASURED_BATCHES) -> float:
        return network.distance(_spread(measured, most), _spread(references, most))

    network, kept = quantizer.quantized([]), []
    found = distance(network)
    if tolerance is not None and found > tolerance:
        kept = _layers_to_keep(quantizer, distance, tolerance)
        if len(kept) == len(quantizer.layers):
            line = (
                f"No layer can be INT8 within {tolerance:g}. With all, the distance is {found:.3g}."
            )
            return Report(False, {"error": line}, [line, "Nothing was saved."])
        network = quantizer.quantized(kept)
        found = distance(network)
    if math.isinf(found):
        line = "An output holds NaN or infinity, or has changed its shape. Nothing was saved."
        return Report(False, {"error": line}, [line])
    _save(network, model, targets)

    names, count = [quantizer.layers[layer] for layer in kept], len(quantizer.layers)
    sizes = [sum(file.stat().st_size for file in files) for files in (sources, targets)]
    times = [one.milliseconds(batches[0]) for one in (original, network)]
    facts = {
        "symbol": str(targets[0]),
        "params": str(targets[1]),
        "layers": count,
        "kept_in_float32": names,
        "distance": found,
        "bytes": dict(zip(["float32", "int8"], sizes)),
        "milliseconds": dict(zip(["float32", "int8"], times)),
    }
    rows = [
        ("", "float32", "INT8"),
        ("Size", *(f"{size / 1e6:.2f} MB" for size in sizes)),
        ("One batch", *(f"{time:.2f} ms" for time in times)),
    ]
    lines = [f"Saved {targets[0]} and {targets[1]}", *table(rows)]
    lines.append(f"{count - len(kept)} of {count} layers are INT8.")
    lines += [f"Kept in float32: {', '.join(names)}"] * bool(kept)
    lines.append(f"Distance from float32: {found:.3g} of the output's norm.")
    return Report(True, facts, lines)


def _save(network: Network, model: Model, files: Sequence[Path]) -> None:
    symbol, weights = network.symbol, network.weights
    arrays = {f"arg:{name}": weights[name] for name in symbol.list_arguments() if name in weights}
    arrays |= {f"aux:{name}": weights[name] for name in symbol.list_auxiliary_states()}
    model.mx.nd.save(str(files[1]), arrays)
    symbol.save(str(files[0]))
