"""Serves and trains on one processor, to compare with another. `make test-arm` runs it.

python arm_programs.py save|check FOLDER [MODELS]

MODELS has a folder for each checkpoint, and a SOURCES.tsv with their `input_shape`.
"""

import csv
import sys
from pathlib import Path

import mxnet as mx
import numpy as np
from networks import FromName, array_for, small_block, values_for
from oracle import assert_same
from quantization.models import MODELS, checkpoint, quantize, run, samples


def serve(folder, shape):
    [params] = folder.glob("*.params")
    [graph] = [file for file in folder.glob("*.json") if '"nodes"' in file.read_text()]
    symbol = mx.sym.load(str(graph))
    arrays = {key.split(":")[-1]: array for key, array in mx.nd.load(str(params)).items()}
    arrays["data"] = mx.nd.array(values_for("data", shape) + 0.5)
    inputs = [arrays.get(name, mx.nd.zeros(shape[0])) for name in symbol.list_inputs()]
    outputs = mx.nd.CachedOp(symbol)(*inputs)
    return outputs if isinstance(outputs, list) else [outputs]


def train():
    net, losses = small_block(), []
    net.collect_params(".*(weight|bias|gamma|beta)").setattr("grad_req", "write")
    net.initialize(FromName(), force_reinit=True)
    net.hybridize()
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1})
    x, labels = array_for("x", (6, 3, 12, 12)), mx.nd.array([0, 0, 0, 1, 1, 2])
    for _ in range(10):
        with mx.autograd.record():
            loss = mx.gluon.loss.SoftmaxCELoss()(net(x), labels).mean()
        loss.backward()
        trainer.step(1)
        losses.append(loss.asscalar())
    assert losses[-1] < losses[0]
    return np.array(losses)


def results(folder, models):
    yield "training", train()
    for name in MODELS:
        yield name, run(checkpoint(name), samples(name))
        yield f"int8 {name}", run(mx.model.load_checkpoint(str(folder / name), 0), samples(name))
    rows = csv.DictReader((models / "SOURCES.tsv").open(), delimiter="\t") if models else []
    for row in (row for row in rows if any((models / row["folder"]).glob("*.params"))):
        shape = tuple(map(int, row["input_shape"].split(",")))
        for index, output in enumerate(serve(models / row["folder"], shape)):
            yield f"{row['folder']} {index}", output.asnumpy()


def main(task, folder, models=None):
    folder, models = Path(folder), models and Path(models)
    if task == "save":
        folder.mkdir(exist_ok=True)
        for name in MODELS:
            mx.model.save_checkpoint(
                str(folder / name), 0, *quantize(checkpoint(name), samples(name))
            )
        return np.savez(folder / "results", **dict(results(folder, models)))
    expected = np.load(folder / "results.npz")
    for name, got in results(folder, models):
        # A float that differs in its last bit may round to the next code.
        assert_same(got, expected[name], 2e-2 if name.startswith("int8") else 1e-4, name)
        print(f"{name}: {np.abs(got - expected[name]).max() / np.abs(got).max():.1e}")


if __name__ == "__main__":
    main(*sys.argv[1:])
