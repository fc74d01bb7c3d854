"""Saves a network of network_table.py, or times a saved one as turns.py describes.

The original saves each network once. Every contestant then serves or trains that checkpoint.
"""

import argparse
import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon
from turns import take_turns

STATIC = {"static_alloc": True, "static_shape": True}
# The largest error allowed, as a share of an output's norm.
TOLERANCE = 1e-3


def as_list(outputs: Any) -> list[Any]:
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs]


def export_onnx(folder: Path, shape: tuple[int, ...]) -> None:
    import onnx

    # MXNet's exporter knows opset 13 but targets whatever is newest in the onnx package.
    onnx.defs.onnx_opset_version = lambda: 13
    vars(onnx.checker)["check_graph"] = lambda graph: None
    files, path = (f"{folder}/net-symbol.json", f"{folder}/net-0000.params"), f"{folder}/net.onnx"
    mx.onnx.export_model(*files, [shape], [np.float32], path)
    model = onnx.load(path)
    model.opset_import[0].version = 13
    # ONNX Runtime does not fold weights that are listed as inputs too.
    weights = {weight.name for weight in model.graph.initializer}
    for source in [source for source in model.graph.input if source.name in weights]:
        model.graph.input.remove(source)
    # ONNX broadcasts from the last axis, and MXNet over the channels.
    slopes = {node.input[1] for node in model.graph.node if node.op_type == "PRelu"}
    for slope in (weight for weight in model.graph.initializer if weight.name in slopes):
        slope.dims.extend([1, 1])
    onnx.save(model, path)


def save(folder: Path) -> None:
    from network_table import NETWORKS

    mx.random.seed(0)
    np.random.seed(0)
    net, host = NETWORKS[folder.name]()
    x = mx.nd.array(host)
    net.hybridize(**STATIC)
    expected = [output.asnumpy() for output in as_list(net(x))]
    folder.mkdir(parents=True, exist_ok=True)
    net.export(f"{folder}/net")
    # MXNet's exporter lacks many operators. There is then no ONNX peer.
    with contextlib.suppress(Exception):
        export_onnx(folder, x.shape)
    np.savez(folder / "arrays", *expected, input=x.asnumpy())


def training(net: gluon.SymbolBlock, host: Any) -> Callable[[], None]:
    """One step of Adam on a batch of at least 4."""
    x = mx.nd.array(np.concatenate([host] * max(1, 4 // len(host))))
    trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 1e-6})

    def step() -> None:
        with autograd.record():
            loss: Any = sum(output.square().mean() for output in as_list(net(x)))
        loss.backward()
        trainer.step(1, ignore_stale_grad=True)
        mx.nd.waitall()

    return step


def serve(folder: Path, task: str) -> None:
    arrays = dict(np.load(folder / "arrays.npz"))
    host = arrays.pop("input")
    x, files = mx.nd.array(host), (f"{folder}/net-symbol.json", "data", f"{folder}/net-0000.params")
    net = gluon.SymbolBlock.imports(*files)
    if task == "serve-int8":
        samples = mx.io.NDArrayIter(host, batch_size=len(host))
        net = mx.contrib.quantization.quantize_net(net, calib_data=samples, calib_mode="naive")
    if task == "serve-fused":
        net.optimize_for(x, backend="MKLDNN", **STATIC)
    else:
        net.hybridize(**STATIC)

    def step() -> list[Any]:
        x[:] = host
        return [output.asnumpy() for output in as_list(net(x))]

    # With random weights INT8 reorders detections, so `int8_accuracy.py` measures its distance.
    for got, want in zip(step(), arrays.values(), strict=True):
        is_close = np.linalg.norm(got - want) <= TOLERANCE * np.linalg.norm(want)
        if not (np.isfinite(got).all() and got.any() if task == "serve-int8" else is_close):
            raise SystemExit(f"{folder.name} gives other outputs than when it was saved")
    take_turns(training(net, host) if task == "train" else step)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["save", "serve", "serve-fused", "serve-int8", "train"])
    parser.add_argument("folder", type=Path, help="it is named after the network")
    args = parser.parse_args()
    if args.task == "save":
        save(args.folder)
    else:
        serve(args.folder, args.task)


if __name__ == "__main__":
    main()
