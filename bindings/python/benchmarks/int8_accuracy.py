"""How far INT8 is from float32 with trained weights, on remx and in ONNX Runtime's static form.

python int8_accuracy.py --peer-python PYTHON --folder FOLDER

It runs on remx, and downloads two models from Hugging Face. Both quantizers calibrate on the same
samples, and are measured on others.
"""

import argparse
import importlib
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np
from huggingface_hub import hf_hub_download
from mxnet.gluon import nn
from mxnet.gluon.model_zoo import vision
from networks import export_onnx
from safetensors.numpy import load_file
from sklearn.datasets import load_sample_images
from tokenizers import Tokenizer

SAMPLES, TOKENS, WIDTH, HEADS = 64, 64, 384, 12
# A network with its weights, then the samples to calibrate on and those to measure on.
Case = tuple[Any, Any, Any]


def weights_of(repository: str) -> Any:
    return load_file(hf_hub_download(repository, "model.safetensors"))


def resnet18() -> Case:
    """On crops of scikit-learn's two photographs."""
    generator, photographs = np.random.default_rng(0), load_sample_images().images

    def crop(number: int) -> Any:
        photograph, step = photographs[number % 2], generator.choice([1, -1])
        top, left = (generator.integers(extent - 224) for extent in photograph.shape[:2])
        pixels = photograph[top : top + 224, left : left + 224][:, ::step] / 255
        return ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)

    images = np.array([crop(number) for number in range(2 * SAMPLES)], "float32")
    net, trained = vision.resnet18_v1(), weights_of("timm/resnet18.a1_in1k")
    net.initialize()
    net(mx.nd.array(images[:1]))
    layers = ["conv1", "bn1"]
    for block in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
        parts = ["conv1", "bn1", "conv2", "bn2", "downsample.0", "downsample.1"]
        layers += [f"{block}.{part}" for part in parts]
    kinds = ["weight", "bias", "running_mean", "running_var"]
    names = [f"{layer}.{kind}" for layer in [*layers, "fc"] for kind in kinds]
    arrays = [trained[name] for name in names if name in trained]
    for parameter, array in zip(net.collect_params().values(), arrays, strict=True):
        parameter.set_data(array)
    return net, images[:SAMPLES], images[SAMPLES:]


class MiniLM(nn.HybridBlock):  # type: ignore[misc]
    def __init__(self, trained: dict[str, Any]) -> None:
        super().__init__()
        self.trained = trained
        self.parts: dict[str, Any] = {}

    def layer(self, name: str, make: Callable[[], Any], **arrays: Any) -> Any:
        """Makes each at its first use, with the trained arrays of that name by default."""
        if name not in self.parts:
            self.parts[name] = block = make()
            self.register_child(block)
            own: list[Any] = [self.trained.get(f"{name}.{kind}") for kind in ("weight", "bias")]
            for parameter, array in zip(
                block.params.values(), arrays.values() or own, strict=False
            ):
                parameter.shape, parameter.init = array.shape, mx.init.Constant(mx.nd.array(array))
                parameter.initialize()
        return self.parts[name]

    def dense(self, name: str, width: int, **arrays: Any) -> Any:
        return self.layer(name, lambda: nn.Dense(width, flatten=False), **arrays)

    def norm(self, name: str) -> Any:
        return self.layer(f"{name}.LayerNorm", lambda: nn.LayerNorm(epsilon=1e-12))

    def interleaved(self, name: str, kind: str) -> Any:
        parts = [self.trained[f"{name}.{part}.{kind}"] for part in ("query", "key", "value")]
        by_head = np.stack([part.reshape(HEADS, WIDTH // HEADS, -1) for part in parts], 1)
        return by_head.reshape(3 * WIDTH, *parts[0].shape[1:])

    def hybrid_forward(self, F: Any, words: Any) -> Any:
        table = self.layer("embeddings.word_embeddings", lambda: nn.Embedding(30522, WIDTH))
        places, kinds = (
            self.trained[f"embeddings.{name}_embeddings.weight"]
            for name in ("position", "token_type")
        )
        added = self.layer(
            "places", lambda: nn.Embedding(TOKENS, WIDTH), weight=places[:TOKENS] + kinds[0]
        )
        x = F.broadcast_add(
            table(F.transpose(words, (1, 0))), added(F.arange(0, TOKENS)).expand_dims(1)
        )
        x = self.norm("embeddings")(x)
        for layer in (f"encoder.layer.{index}" for index in range(6)):
            own = {
                kind: self.interleaved(f"{layer}.attention.self", kind)
                for kind in ("weight", "bias")
            }
            qkv = self.dense(f"{layer}.qkv", 3 * WIDTH, **own)(x)
            weights = F.softmax(F.contrib.interleaved_matmul_selfatt_qk(qkv, heads=HEADS), axis=-1)
            mixed = F.contrib.interleaved_matmul_selfatt_valatt(qkv, weights, heads=HEADS)
            mixed = self.dense(f"{layer}.attention.output.dense", WIDTH)(mixed)
            x = self.norm(f"{layer}.attention.output")(x + mixed)
            wide = F.LeakyReLU(
                self.dense(f"{layer}.intermediate.dense", 4 * WIDTH)(x), act_type="gelu"
            )
            x = self.norm(f"{layer}.output")(x + self.dense(f"{layer}.output.dense", WIDTH)(wide))
        return x.mean(axis=0)


def minilm() -> Case:
    """On passages of Python's language reference."""
    repository = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.padding = tokenizer.truncation = None
    topics = importlib.import_module("pydoc_data.topics").topics
    passages = sorted({part for text in topics.values() for part in text.split("\n\n")})
    whole = (one.ids for one in map(tokenizer.compile().encode, passages))
    encoded = [[*ids[: TOKENS - 1], ids[-1]] for ids in whole if len(ids) >= TOKENS]
    words = np.random.default_rng(0).permutation(np.array(encoded, "float32"))
    net = MiniLM(weights_of(repository))
    net(mx.nd.array(words[:1]))
    return net, words[:SAMPLES], words[SAMPLES : 2 * SAMPLES]


def outputs_of(net: Any, samples: Any) -> Any:
    net.hybridize()
    return np.concatenate([net(mx.nd.array(sample[None])).asnumpy() for sample in samples])


def compare(make: Callable[[], Case], prefix: Path, peer_python: str) -> None:
    net, calibration, samples = make()
    wanted = outputs_of(net, samples)
    net.export(str(prefix))
    export_onnx(prefix.parent, samples[:1].shape)
    np.save(f"{prefix}-calibration.npy", calibration)
    np.save(f"{prefix}-samples.npy", samples)

    options = ["--input", f"data:{prefix}-calibration.npy", "--output", f"{prefix}-int8"]
    quantize = [sys.executable, "-m", "remx", "quantize", str(prefix), *options]
    subprocess.run(quantize, check=True, stdout=subprocess.DEVNULL)
    files = f"{prefix}-int8-symbol.json", f"{prefix}-int8-0000.params"
    results = {
        "remx quantize": outputs_of(
            mx.gluon.SymbolBlock.imports(files[0], "data", files[1]), samples
        )
    }
    stock = mx.contrib.quantization.quantize_net_v2(
        net, quantize_mode="smart", calib_data=mx.io.NDArrayIter(calibration), calib_mode="naive"
    )
    results["quantize_net_v2, tensor-wise"] = outputs_of(stock, samples)
    subprocess.run([peer_python, Path(__file__).with_name("onnx_int8.py"), prefix], check=True)
    results |= np.load(f"{prefix}-onnxruntime.npz")
    for name, got in results.items():
        error = np.linalg.norm(got - wanted) / np.linalg.norm(wanted)
        print(f"| {make.__name__} | {name} | {error:.4f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True)
    parser.add_argument("--folder", type=Path, required=True)
    arguments = parser.parse_args()
    print("| Model | Quantizer | Error over the norm |\n|---|---|---:|")
    for case in (resnet18, minilm):
        (folder := arguments.folder / case.__name__).mkdir(parents=True, exist_ok=True)
        compare(case, folder / "net", arguments.peer_python)
