"""Has BatchNorm's running statistics change in the second run when they did in the first.

remx moves them in a training forward pass. The original's CPU moves them in each backward pass that
reaches the layer, so it can move them later, in another order, twice or never. A move that only
remx made in a forward pass is therefore taken back and held. After a backward pass, the original's
statistics must equal remx's with some of the held moves applied.

With `fix_gamma`, the original also overwrites the unused `gamma` with ones, so the second run does.
"""

from __future__ import annotations

import json
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..differences import Difference, difference, value_difference
from . import lines
from .draws import operator_handles
from .patching import Arrays, Function, around, listed

_OPERATORS = (
    "BatchNorm",
    "BatchNorm_v1",
    "_contrib_BatchNormWithReLU",
    "_contrib_SyncBatchNorm",
    "_npx_batch_norm",
)
# Among an operator's inputs.
_GAMMA, _MEAN, _VARIANCE = 1, 3, 4
# For each statistic. The search among them is quadratic.
_MOST_MOVES = 64

_TIMING = (
    "BatchNorm's running statistics differ by design in this program: remx moves them in the "
    "forward pass, and the original's CPU in the backward pass. The original's were used."
)
_FIXED_GAMMA = (
    "A BatchNorm's unused gamma differs by design in this program: with fix_gamma, only the "
    "original overwrites it with ones. The original's was used."
)

# How a training pass writes to an array: a momentum for each layer that has it as a statistic, or
# none for a fixed gamma.
Momenta = list[float]


@dataclass(eq=False)
class _Move:
    """Takes a statistic `s` to `momentum * s + shift`."""

    momentum: float
    shift: Any
    # True until the next backward pass.
    is_new: bool = True
    is_matched: bool = False

    def apply(self, values: Any) -> Any:
        return (self.momentum * values.astype(np.float64) + self.shift).astype(values.dtype)


class _Statistic(NamedTuple):
    name: str
    array: Any
    moves: deque[_Move]


class Statistics:
    def __init__(self, mx: Any, arrays: Arrays) -> None:
        self.mx, self.arrays, self.tally = mx, arrays, arrays.ledger.tally
        self._known: dict[int, _Statistic] = {}
        self._watch_operators()
        self._watch_graphs()

    def _is_recording_training(self) -> bool:
        return bool(self.mx.autograd.is_recording() and self.mx.autograd.is_training())

    def _watch_operators(self) -> None:
        handles = {h for name, h in operator_handles(self.mx).items() if name in _OPERATORS}

        @around(self.mx.nd.register, "_imperative_invoke")
        def invoke(
            function: Function, handle: int, inputs: Any, keys: Any, texts: Any, *rest: Any
        ) -> Any:
            found = _written_inputs(dict(zip(keys, texts))) if handle in handles else {}
            written = [(array, found[i]) for i, array in enumerate(inputs) if i in found]
            run = partial(function, handle, inputs, keys, texts, *rest)
            return self._forward(run, written, self._is_recording_training())

    def _watch_graphs(self) -> None:
        by_position: dict[int, dict[int, Momenta]] = {}
        by_name: weakref.WeakKeyDictionary[Any, dict[str, Momenta]] = weakref.WeakKeyDictionary()

        @around(self.mx.nd.CachedOp, "__init__")
        def make_cached_op(make: Function, op: Any, sym: Any, *args: Any, **kwargs: Any) -> None:
            make(op, sym, *args, **kwargs)
            found, names = _written_variables(sym), sym.list_inputs()
            by_position[id(op)] = {i: found[name] for i, name in enumerate(names) if name in found}

        @around(self.mx.nd.CachedOp, "__call__")
        def call_cached_op(call: Function, op: Any, /, *args: Any, **kwargs: Any) -> Any:
            found = by_position.get(id(op), {})
            written = [(array, found[i]) for i, array in enumerate(args) if i in found]
            return self._forward(
                partial(call, op, *args, **kwargs), written, self._is_recording_training()
            )

        @around(self.mx.executor.Executor, "forward")
        def forward(run: Function, executor: Any, /, is_train: bool = False, **inputs: Any) -> Any:
            if executor not in by_name:
                by_name[executor] = _written_variables(executor._symbol)
            found = by_name[executor]
            bound = executor.arg_dict | executor.aux_dict if found else {}
            written = [(array, found[name]) for name, array in bound.items() if name in found]
            return self._forward(partial(run, executor, is_train, **inputs), written, is_train)

    def _forward(
        self, run: Callable[[], Any], written: list[tuple[Any, Momenta]], learns: bool
    ) -> Any:
        # Any pass can overwrite a gamma, but only one that learns moves a statistic.
        written = [(array, momenta) for array, momenta in written if learns or not momenta]
        starts = [self.arrays.read(array) for array, _ in written]
        result = run()
        if not written:
            return result
        # The original's engine does not know that `gamma` is written, so its read would not wait.
        for output in listed(result):
            output.wait_to_read()
        calls = lines.here()
        for (array, momenta), before in zip(written, starts):
            if momenta:
                self._hold_move(array, before, momenta, calls)
            else:
                self._overwrite_gamma(array, calls)
        return result

    def _hold_move(self, array: Any, before: Any, momenta: Momenta, calls: lines.Calls) -> None:
        name = "a running statistic" + "".join(f" of {line}" for line in calls[-1:])
        new = _Statistic(name, array, deque(maxlen=_MOST_MOVES))
        moves = self._known.setdefault(id(array), new).moves
        # A second backward pass can repeat a move, but only until the next forward pass.
        for move in [move for move in moves if move.is_matched]:
            moves.remove(move)
        after = self.arrays.read(array)
        has_moved = before.tobytes() != after.tobytes()
        has_original_moved = self.arrays.ledger.draw(("statistic", calls), has_moved)
        if has_moved and not has_original_moved:
            momentum = float(np.prod(momenta))
            moves.append(_Move(momentum, after - momentum * before.astype(np.float64)))
            array._sync_copyfrom(before)
            # The order of the moves inside one graph cannot be changed, so only its cause is named.
            if len(momenta) > 1:
                self.tally.known_differences.add(_TIMING)

    def _overwrite_gamma(self, array: Any, calls: lines.Calls) -> None:
        values = self.arrays.read(array)
        is_ones = bool((values == 1).all())
        if self.arrays.ledger.draw(("gamma", calls), is_ones) and not is_ones:
            array._sync_copyfrom(np.ones_like(values))
            self.tally.known_differences.add(_FIXED_GAMMA)

    def __contains__(self, array: Any) -> bool:
        return id(array) in self._known

    def settle(self, names: dict[int, str]) -> None:
        """After a backward pass. `names` has the program's names for arrays, by their ids."""
        # The named come first, since the others may be another executor's views of them.
        for key in sorted(self._known, key=lambda key: key not in names):
            name, array, moves = self._known[key]
            self._settle(names.get(key, name), array, list(moves))

    def _settle(self, name: str, array: Any, moves: list[_Move]) -> None:
        matched: list[_Move] = []

        def measure(name: str, own: Any, reference: Any) -> Difference:
            def distance(outcome: tuple[Any, list[_Move]]) -> float:
                return difference(name, outcome[0], reference).absolute

            values, matched[:] = min(_outcomes(own, moves), key=distance)
            unheld = own
            for move in moves:
                unheld = move.apply(unheld) if move.is_new else unheld
            if value_difference(name, unheld, values).relative:
                self.tally.known_differences.add(_TIMING)
            return value_difference(name, values, reference)

        self.arrays.settle("weights", name, array, measure)
        for move in moves:
            move.is_new = False
            move.is_matched |= move in matched

    def end(self) -> None:
        """At the program's end, where a held move is one that the original never made."""
        held = (move for statistic in self._known.values() for move in statistic.moves)
        if any(move.is_new for move in held):
            self.tally.known_differences.add(_TIMING)


def _outcomes(start: Any, moves: list[_Move]) -> Iterator[tuple[Any, list[_Move]]]:
    """The statistic after no move, and after each run of neighbouring moves in either order."""
    yield start, []
    for first in reversed(range(len(moves))):
        for run in moves[first:], moves[first::-1]:
            values = start
            for count, move in enumerate(run, 1):
                values = move.apply(values)
                yield values, run[:count]


def _written_inputs(settings: dict[str, Any]) -> dict[int, Momenta]:
    """Of one layer in training, by position."""

    def is_on(name: str, default: bool) -> bool:
        return str(settings.get(name, default)).lower() in ("true", "1")

    written: dict[int, Momenta] = {_GAMMA: []} if is_on("fix_gamma", True) else {}
    if not is_on("use_global_stats", False):
        written[_MEAN] = written[_VARIANCE] = [float(settings.get("momentum", 0.9))]
    return written


def _written_variables(symbol: Any) -> dict[str, Momenta]:
    """Of a graph in training, by name."""
    found: dict[str, Momenta] = defaultdict(list)
    graphs = [json.loads(symbol.tojson())] if symbol.list_auxiliary_states() else []
    while graphs:
        nodes = graphs.pop()["nodes"]
        for node in nodes:
            graphs += node.get("subgraphs", ())
            if node["op"] in _OPERATORS:
                for i, momenta in _written_inputs(node.get("attrs", {})).items():
                    found[nodes[node["inputs"][i][0]]["name"]] += momenta
    return found
