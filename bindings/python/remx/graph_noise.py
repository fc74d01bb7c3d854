"""Finds the operators that draw random numbers, and takes them out of a symbol."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

Node = dict[str, Any]
# Gets a node, and a function that adds another before it and returns that one's output.
Edit = Callable[[Node, Callable[[Node], list[int]]], None]

_NUMPY_DRAWS = """bernoulli choice exponential gamma gumbel laplace logistic multinomial normal
normal_n pareto powerd random_randint rayleigh shuffle uniform uniform_n weibull"""
_DRAWS = re.compile(
    r"_?(random_(?!pdf_)|sample_)\w+|(_npx_)?_image_random_\w+|_?shuffle|normal|uniform"
    rf"|_np__random_shuffle|_npi_({'|'.join(_NUMPY_DRAWS.split())})"
)


def draws(operator: str) -> bool:
    return bool(_DRAWS.fullmatch(operator))


def is_dropout(operator: str) -> bool:
    return operator in ("Dropout", "_npx_dropout")


def has_hidden_draws(operator: str) -> bool:
    return operator in ("RNN", "_npx_rnn", "LeakyReLU", "_npx_leaky_relu")


def stop_hidden_draws(operator: str, settings: dict[str, Any]) -> str | None:
    """Turns off draws that never leave their operator, and says which, if there were any."""
    if not has_hidden_draws(operator):
        return None
    if float(settings.get("p", 0)):
        settings["p"] = "0"
        return "The dropout inside RNN"
    if settings.get("act_type") == "rrelu":
        bounds = (
            float(settings.get("lower_bound", 0.125)),
            float(settings.get("upper_bound", 0.334)),
        )
        settings.update(act_type="leaky", slope=str(sum(bounds) / 2))
        return "The random slope of rrelu"
    return None


def edited(mx: Any, symbol: Any, edit: Edit) -> Any:
    """A copy of the symbol with each random node edited, or the symbol itself if none changes."""
    try:
        text = symbol.tojson(remove_amp_cast=False)
    except TypeError:
        # A frontend before 1.8.
        text = symbol.tojson()
    graph = json.loads(text)
    if not _edit_graph(graph, edit):
        return symbol
    copy = mx.sym.load_json(json.dumps(graph))
    return copy if isinstance(copy, type(symbol)) else copy.as_np_ndarray()


def _edit_graph(graph: dict[str, Any], edit: Edit) -> bool:
    nodes: list[Node] = []
    places: list[int] = []
    is_changed = False

    def add(node: Node) -> list[int]:
        nodes.append(node)
        return [len(nodes) - 1, 0, 0]

    def moved(entries: list[list[int]]) -> list[list[int]]:
        return [[places[index], *rest] for index, *rest in entries]

    for node in graph["nodes"]:
        node["inputs"] = moved(node["inputs"])
        for subgraph in node.get("subgraphs", ()):
            is_changed |= _edit_graph(subgraph, edit)
        if draws(node["op"]) or is_dropout(node["op"]) or has_hidden_draws(node["op"]):
            before = node["op"], dict(node.setdefault("attrs", {}))
            edit(node, add)
            is_changed |= before != (node["op"], node["attrs"])
        places.append(add(node)[0])
    graph.update(nodes=nodes, heads=moved(graph["heads"]))
    graph["arg_nodes"] = [places[index] for index in graph["arg_nodes"]]
    graph.pop("node_row_ptr", None)
    return is_changed


def without_dropout(mx: Any, symbol: Any) -> Any:
    def edit(node: Node, add: object) -> None:
        if is_dropout(node["op"]):
            node["attrs"]["p"] = "0"
        stop_hidden_draws(node["op"], node["attrs"])

    return edited(mx, symbol, edit)
