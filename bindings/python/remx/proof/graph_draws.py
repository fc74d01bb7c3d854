"""Shares the draws inside graphs: each random node runs as a Custom operator, where Python sees it.

Only the copy that is run is changed, so a program saves the same symbols as ever.
"""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

from .. import graph_noise
from ..graph_noise import Node
from .draws import operator_handles
from .patching import Arrays, Function, around, listed

_CUSTOM = "remx_draw"


class _Source(NamedTuple):
    """A random node."""

    operator: str
    settings: dict[str, str]
    inputs: list[str]
    # The node alone, for its shapes and dtypes.
    symbol: Any
    is_np_shape: bool


def share_graph_draws(mx: Any, arrays: Arrays) -> None:
    sources: list[_Source] = []
    is_random: dict[int, bool] = {}
    _register_custom(mx, arrays, sources)

    def as_custom(node: Node) -> Node:
        settings = {name: text for name, text in node["attrs"].items() if name[:2] != "__"}
        inputs = [f"input{i}" for i in range(len(node["inputs"]))]
        symbol = _alone(mx, node["op"], settings, inputs)
        is_np_shape = hasattr(mx, "is_np_shape") and mx.is_np_shape()
        sources.append(_Source(node["op"], settings, inputs, symbol, is_np_shape))
        return node | {"op": "Custom", "attrs": {"op_type": _CUSTOM, "source": str(len(sources))}}

    def edit(node: Node, add: Callable[[Node], list[int]]) -> None:
        if graph_noise.draws(node["op"]):
            node.update(as_custom(node))
        elif graph_noise.is_dropout(node["op"]) and float(node["attrs"].get("p", 0.5)):
            mask = add(as_custom(node) | {"name": f"{node['name']}_mask"})
            node.update(op="elemwise_mul", attrs={}, inputs=[node["inputs"][0], mask])
        elif stopped := graph_noise.stop_hidden_draws(node["op"], node["attrs"]):
            arrays.ledger.tally.turned_off.add(stopped)

    @around(mx.sym.Symbol, "bind", "simple_bind")
    def bind(function: Function, symbol: Any, /, *args: Any, **kwargs: Any) -> Any:
        arrays.ledger.start_clock()
        return function(graph_noise.edited(mx, symbol, edit), *args, **kwargs)

    @around(mx.nd.CachedOp, "__init__")
    def make_cached_op(make: Function, cached_op: Any, sym: Any, *args: Any, **kwargs: Any) -> None:
        known = len(sources)
        make(cached_op, graph_noise.edited(mx, sym, edit), *args, **kwargs)
        is_random[id(cached_op)] = len(sources) > known

    @around(mx.nd.CachedOp, "__call__")
    def call_cached_op(call: Function, cached_op: Any, /, *args: Any, **kwargs: Any) -> Any:
        outputs = call(cached_op, *args, **kwargs)
        if is_random.get(id(cached_op)):
            # Calls that overlapped would take their draws in any order.
            for output in listed(outputs):
                output.wait_to_read()
        return outputs


def _alone(mx: Any, operator: str, settings: dict[str, str], inputs: list[str]) -> Any:
    nodes: list[Node] = [{"op": "null", "name": name, "inputs": []} for name in inputs]
    entries = [[i, 0, 0] for i in range(len(inputs))]
    nodes.append({"op": operator, "name": "draw", "attrs": settings, "inputs": entries})
    graph = {
        "nodes": nodes,
        "arg_nodes": [*range(len(inputs))],
        "heads": [[len(inputs), 0, 0]],
        "attrs": {"mxnet_version": ["int", 10901]},
    }
    internals = mx.sym.load_json(json.dumps(graph)).get_internals()
    return mx.sym.Group([internals[i] for i in range(len(inputs), len(internals))])


def _register_custom(mx: Any, arrays: Arrays, sources: list[_Source]) -> None:
    handles = operator_handles(mx)

    class Draw(mx.operator.CustomOp):  # type: ignore[misc]
        def __init__(self, number: int) -> None:
            super().__init__()
            self.number, self.source = number, sources[number - 1]

        def forward(self, is_train: bool, req: Any, in_data: Any, out_data: Any, aux: Any) -> None:
            name, settings = self.source.operator, self.source.settings
            is_mask = graph_noise.is_dropout(name)
            with mx.np_shape(True) if self.source.is_np_shape else nullcontext():
                if is_mask:
                    in_data = [mx.nd.ones(in_data[0].shape, in_data[0].context, in_data[0].dtype)]
                drawn = in_data
                if not is_mask or is_train or settings.get("mode") == "always":
                    with mx.autograd.pause(train_mode=True):
                        drawn = _invoke(mx, handles[name], in_data, settings)
                    for array in drawn:
                        arrays.draw(("node", self.number), array)
                for array, target in zip(drawn, out_data):
                    if array.size:
                        target._sync_copyfrom(arrays.read(array).reshape(target.shape))

        def backward(
            self, req: Any, out_grad: Any, in_data: Any, out_data: Any, in_grad: Any, aux: Any
        ) -> None:
            for request, gradient in zip(req, in_grad):
                if request in ("write", "inplace"):
                    gradient[:] = 0

    class DrawProperties(mx.operator.CustomOpProp):  # type: ignore[misc]
        def __init__(self, source: str) -> None:
            super().__init__(need_top_grad=False)
            self.number, self.source = int(source), sources[int(source) - 1]

        def list_arguments(self) -> list[str]:
            return self.source.inputs

        def list_outputs(self) -> list[str]:
            return [name.removeprefix("draw_") for name in self.source.symbol.list_outputs()]

        def infer_shape(self, in_shape: Any) -> Any:
            if graph_noise.is_dropout(self.source.operator):
                return in_shape, in_shape, []
            known = dict(zip(self.source.inputs, map(tuple, in_shape)))
            return in_shape, self.source.symbol.infer_shape_partial(**known)[1], []

        def infer_type(self, in_type: Any) -> Any:
            if graph_noise.is_dropout(self.source.operator):
                return in_type, in_type, []
            known = {name: dtype for name, dtype in zip(self.source.inputs, in_type) if dtype}
            return in_type, self.source.symbol.infer_type_partial(**known)[1], []

        def declare_backward_dependency(self, out_grad: Any, in_data: Any, out_data: Any) -> Any:
            return []

        def create_operator(self, ctx: Any, in_shapes: Any, in_dtypes: Any) -> Any:
            return Draw(self.number)

    mx.operator.register(_CUSTOM)(DrawProperties)


def _invoke(mx: Any, handle: int, inputs: list[Any], settings: dict[str, str]) -> list[Any]:
    """Runs an operator past the probes."""
    invoke = mx.nd._internal._imperative_invoke
    flags = [False] * (len(inspect.signature(invoke).parameters) - 5)
    return listed(invoke(handle, inputs, [*settings], [*settings.values()], None, *flags))
