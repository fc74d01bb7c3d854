"""Networks that people serve with MXNet. Each entry gives a network with weights, and its input.

Two rows are public checkpoints, which are looked for in the folder that MODELS names.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon
from mxnet.gluon import nn

Host = np.ndarray[Any, Any]
Served = tuple[gluon.HybridBlock, Host]
Entry = Callable[[], Served]
MODELS = Path(os.environ.get("MODELS", ""))


def stack(*blocks: gluon.Block) -> nn.HybridSequential:
    net = nn.HybridSequential()
    net.add(*blocks)
    return net


@mx.init.register
class AnyShape(mx.init.Xavier):  # type: ignore[misc]
    """A SymbolBlock sends its vectors to the weight initializer too."""

    def _init_weight(self, name: str, array: mx.nd.NDArray) -> None:
        if array.ndim > 1:
            super()._init_weight(name, array)
        else:
            array[:] = int(name.endswith(("gamma", "var")))


def random_weights(net: gluon.HybridBlock, host: Host) -> Served:
    """One training pass sets BatchNorm's statistics, so activations keep a trained net's scale."""

    net.initialize(AnyShape(magnitude=2), force_reinit=True)
    batch = mx.nd.array(np.concatenate([host, np.roll(host, 1, axis=-1)[..., ::-1]]))
    net(batch)
    statistics = [p.data() for p in net.collect_params(".*(running|moving)_").values()]
    for array in statistics:
        array[:] = 0
    if statistics:
        with autograd.record():
            outputs = net(batch)
        autograd.backward(outputs)  # The original moves the statistics here.
    for array in statistics:
        array *= 10  # With a momentum of 0.9, they moved a tenth of the way.
    for variance in (p.data() for p in net.collect_params(".*(running|moving)_var").values()):
        variance += variance == 0  # A layer that the backward pass did not reach.
    mx.nd.waitall()
    return net, host


def images(make: Callable[[], gluon.HybridBlock], *shape: int) -> Entry:
    return lambda: random_weights(make(), np.random.rand(*shape))


def zoo(name: str, *shape: int, **options: object) -> Entry:
    def make() -> gluon.HybridBlock:
        from gluoncv.model_zoo import get_model

        return get_model(name, pretrained=False, **options)

    return images(make, *shape)


def checkpoint(folder: str, *shape: int) -> Entry:
    def load() -> Served:
        if not (MODELS / folder).is_dir():
            raise FileNotFoundError(f"MODELS must name a folder that holds {folder}")
        (graph,), (weights,) = ((MODELS / folder).glob(f"*.{end}") for end in ("json", "params"))
        return gluon.SymbolBlock.imports(str(graph), "data", str(weights)), np.random.rand(*shape)

    return load


class FaceUnit(nn.HybridBlock):  # type: ignore[misc]
    """ArcFace's residual unit: BatchNorm comes first, and the activation is PReLU."""

    def __init__(self, width: int, stride: int) -> None:
        super().__init__()
        with self.name_scope():
            self.body = stack(
                *(nn.BatchNorm(), nn.Conv2D(width, 3, 1, 1, use_bias=False), nn.BatchNorm()),
                nn.PReLU(in_channels=width),
                *(nn.Conv2D(width, 3, stride, 1, use_bias=False), nn.BatchNorm()),
            )
            if stride > 1:
                self.skip = stack(nn.Conv2D(width, 1, stride, use_bias=False), nn.BatchNorm())

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self.body(x) + (self.skip(x) if hasattr(self, "skip") else x)


def arcface_r50() -> gluon.HybridBlock:
    stem = nn.Conv2D(64, 3, 1, 1, use_bias=False), nn.BatchNorm(), nn.PReLU(in_channels=64)
    stages = zip((64, 128, 256, 512), (3, 4, 14, 3), strict=True)
    units = (FaceUnit(width, 1 if i else 2) for width, count in stages for i in range(count))
    return stack(*stem, *units, nn.BatchNorm(), nn.Dense(512))


class Heads(nn.HybridBlock):  # type: ignore[misc]
    """A detector's raw scores and boxes: with random weights, the order after NMS is chance."""

    def __init__(self, name: str) -> None:
        from gluoncv.model_zoo import get_model

        super().__init__()
        detector = get_model(name, pretrained=False, pretrained_base=False)
        self.features = detector.features
        self.scores, self.boxes = detector.class_predictors, detector.box_predictors

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        maps = self.features(x)

        def joined(heads: Any) -> Any:
            pairs = zip(heads, maps, strict=True)
            return F.concat(*(h(m).transpose((0, 2, 3, 1)).flatten() for h, m in pairs), dim=1)

        return [joined(self.scores), joined(self.boxes)]


class Bert(nn.HybridBlock):  # type: ignore[misc]
    """GluonNLP's own encoder, with its interleaved attention operators and a padding mask."""

    def __init__(self, layers: int, width: int) -> None:
        from gluonnlp.model import BERTEncoder

        super().__init__()
        with self.name_scope():
            self.embed = nn.Embedding(30522, width)
            self.encoder = BERTEncoder(
                num_layers=layers, units=width, hidden_size=4 * width, max_length=512, num_heads=12
            )

    def hybrid_forward(self, F: Any, ids: Any) -> Any:
        lengths = F.sum(ids > 0, axis=1)
        return self.encoder(self.embed(ids).transpose((1, 0, 2)), None, lengths)[0]


def tokens(make: Callable[[], gluon.HybridBlock], batch: int, length: int) -> Entry:
    return lambda: random_weights(make(), np.random.randint(1, 5000, (batch, length)) * 1.0)


def tagger() -> gluon.HybridBlock:
    recurrent = (gluon.rnn.LSTM(256, layout="NTC", bidirectional=True) for _ in range(2))
    return stack(nn.Embedding(5000, 128), *recurrent, nn.Dense(20, flatten=False))


NETWORKS = {
    "resnet50": zoo("resnet50_v1b", 1, 3, 224, 224),
    "resnet50_b16": zoo("resnet50_v1b", 16, 3, 224, 224),
    "inceptionv3": zoo("inceptionv3", 1, 3, 299, 299),
    "squeezenet_b4": zoo("squeezenet1.1", 4, 3, 224, 224),
    "mobilenetv2": zoo("mobilenetv2_1.0", 1, 3, 224, 224),
    "mobilenetv3_large": zoo("mobilenetv3_large", 1, 3, 224, 224),
    "se_resnext50": zoo("se_resnext50_32x4d", 1, 3, 224, 224),
    "densenet121": zoo("densenet121", 1, 3, 224, 224),
    "pose_resnet18": zoo("simple_pose_resnet18_v1b", 1, 3, 256, 192, pretrained_base=False),
    "ssd_mobilenet": images(lambda: Heads("ssd_512_mobilenet1.0_voc"), 1, 3, 512, 512),
    "arcface_r50": images(arcface_r50, 1, 3, 112, 112),
    "lffd_plate": checkpoint("lffd_plate_small", 1, 3, 480, 640),
    "cifar_resnet20": checkpoint("cifar_resnet20_v1", 1, 3, 32, 32),
    "bert_base_384": tokens(lambda: Bert(12, 768), 1, 384),
    "bilstm_tagger": tokens(tagger, 1, 64),
}
