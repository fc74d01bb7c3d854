"""Calibrates a model once, and then makes INT8 forms of it with any layers left in float32."""

from __future__ import annotations

import json
import math
import statistics
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from .model import Model
from .progress import with_progress

Batch = dict[str, Any]

_BACKEND = "MKLDNN_QUANTIZE"
# The operators that are worth quantizing. The others follow their neighbours.
_LAYERS = ("_sg_mkldnn_", "Convolution", "FullyConnected", "RNN")
# Timing stops at whichever comes first.
_TIMED_RUNS, _TIMED_SECONDS = 50, 1.0


@dataclass
class Network:
    mx: Any
    symbol: Any
    weights: dict[str, Any]

    def __post_init__(self) -> None:
        self._graph, self._names = self.mx.nd.CachedOp(self.symbol), self.symbol.list_inputs()

    def __call__(self, batch: Batch) -> list[Any]:
        arrays = self.weights | batch
        outputs = self._graph(*(arrays[name] for name in self._names))
        return [one.asnumpy() for one in (outputs if isinstance(outputs, list) else [outputs])]

    def milliseconds(self, batch: Batch) -> float:
        seconds: list[float] = []
        while len(seconds) < 3 or len(seconds) < _TIMED_RUNS and sum(seconds) < _TIMED_SECONDS:
            start = time.perf_counter()
            self(batch)
            seconds.append(time.perf_counter() - start)
        return 1000 * statistics.median(seconds)

    def distance(self, batches: Sequence[Batch], references: Sequence[list[Any]]) -> float:
        """The error's norm as a share of the reference's, at the output where that is largest."""
        squares = np.zeros((len(references[0]), 2))
        for batch, wanted in zip(batches, references):
            for sums, got, want in zip(squares, self(batch), wanted):
                if got.shape != want.shape:
                    return math.inf
                want = want.astype("float64")
                sums += np.square(got - want).sum(), np.square(want).sum()
        distance = float(np.sqrt(squares[:, 0] / np.maximum(squares[:, 1], 1e-300)).max())
        return math.inf if math.isnan(distance) else distance


class Quantizer:
    def __init__(self, model: Model) -> None:
        self.model, self.mx = model, model.mx
        self.fused = model.symbol.get_backend_symbol(_BACKEND)
        self.ranges: dict[str, Any] = {}
        nodes = json.loads(self.fused.tojson())["nodes"]
        # From the name of each fused layer to the one that it has in the user's model.
        self.layers: dict[str, str] = {
            node["name"]: _first_operator(node) for node in nodes if node["op"].startswith(_LAYERS)
        }

    def calibrate(self, batches: Sequence[Batch]) -> None:
        """Finds the range of every value, since any layer may come to border on a float32 one."""
        internals = self.fused.get_internals()
        names = internals.list_outputs()
        chosen = [at for at, name in enumerate(names) if name not in self.model.weights]
        ends = [end(internals[at]) for at in chosen for end in (self.mx.sym.min, self.mx.sym.max)]
        measure = Network(self.mx, self.mx.sym.Group(ends), self.model.weights)
        for batch in with_progress("Calibrating", batches):
            for at, (low, high) in zip(chosen, np.reshape(measure(batch), (-1, 2))):
                known_low, known_high = self.ranges.get(names[at], (low, high))
                # Unlike Python's, these keep a NaN, which the library then names.
                self.ranges[names[at]] = np.minimum(low, known_low), np.maximum(high, known_high)

    def quantized(self, excluded: Collection[str]) -> Network:
        steps, weights = self.mx.contrib.quantization, self.model.weights
        form = {"quantize_mode": "smart", "quantize_granularity": "channel-wise"}
        symbol, *_ = steps.quantize_graph(
            self.fused, weights, {}, self.mx.cpu(), list(excluded), None, "none", "auto", **form
        )
        collector = SimpleNamespace(min_max_dict=self.ranges)
        symbol, codes, _ = steps.calib_graph(
            symbol, weights, {}, collector, "customize", logger=None
        )
        return Network(self.mx, symbol.get_backend_symbol(_BACKEND), weights | codes)


def _first_operator(node: dict[str, Any]) -> str:
    inner = [one for graph in node.get("subgraphs", []) for one in graph["nodes"]]
    return str(next((one for one in inner if one["op"] != "null"), node)["name"])
