"""Uses the toolkit that its argument names, with no network."""

import importlib
import json
import random
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np


def refuse_network(event, arguments):
    is_remote = event == "socket.connect" and arguments[0].family != socket.AF_UNIX
    if is_remote or event in ("socket.getaddrinfo", "socket.gethostbyname"):
        raise RuntimeError("no network")


def gluoncv():
    import gluoncv as cv
    import mxnet as mx

    net = cv.model_zoo.get_model("ssd_300_mobilenet0.25_voc", pretrained_base=False)
    net.initialize()
    with mx.autograd.train_mode():
        _, _, anchors = net(mx.nd.zeros((1, 3, 300, 300)))
    transform = cv.data.transforms.presets.ssd.SSDDefaultTrainTransform(300, 300, anchors)
    image = mx.nd.random.uniform(0, 255, (120, 160, 3)).astype("uint8")
    x, classes, boxes = (part[None] for part in transform(image, np.array([[9.0, 9, 99, 99, 1]])))
    trainer, losses = mx.gluon.Trainer(net.collect_params(), "adam"), []
    for _ in range(8):
        with mx.autograd.record():
            [loss], _, _ = cv.loss.SSDMultiBoxLoss()(*net(x)[:2], classes, boxes)
        loss.backward()
        trainer.step(1)
        losses.append(loss.asscalar())
    assert losses[-1] < losses[0], losses
    box, one = mx.nd.array([[[1, 1, 9, 9]]]), mx.nd.ones((1, 1))
    metric = cv.utils.metrics.VOC07MApMetric()
    metric.update(box, one, one, box, one)
    assert abs(metric.get()[1] - 1) < 1e-6
    assert importlib.import_module("autocfg")


def gluonnlp():
    import gluonnlp as nlp
    import mxnet as mx

    vocabulary = nlp.vocab.BERTVocab(nlp.data.count_tokens("old code run ##s".split()))
    tokens = nlp.data.BERTTokenizer(vocabulary)("Old code runs")
    assert tokens == ["old", "code", "run", "##s"]
    x = nlp.data.batchify.Pad(pad_val=0, dtype="float32")([vocabulary[tokens], [5]])
    encoder = nlp.model.BERTEncoder(num_layers=1, units=16, hidden_size=16, num_heads=2)
    sizes = {"units": 16, "embed_size": 16, "token_type_vocab_size": 2}
    net = nlp.model.BERTModel(encoder, len(vocabulary), use_decoder=False, **sizes)
    net.initialize(mx.init.Xavier())
    trainer = mx.gluon.Trainer(net.collect_params(), "bertadam", {"learning_rate": 0.01})
    for _ in range(40):
        with mx.autograd.record():
            scores = net(x, x * 0, mx.nd.array([4, 1]))[2]
            loss = mx.gluon.loss.SoftmaxCELoss()(scores, mx.nd.array([0, 1]))
        loss.backward()
        trainer.step(2)
    assert loss.max() < 0.1, loss


def gluonts():
    from gluonts.dataset.common import ListDataset
    from gluonts.model.predictor import Predictor
    from gluonts.mx import DeepAREstimator, Trainer

    series = [{"start": "2020-01-01", "target": 50 + np.sin(np.arange(200) + i)} for i in range(8)]
    data = ListDataset(series, freq="D")
    trainer = Trainer(epochs=3, num_batches_per_epoch=20, learning_rate=0.01)
    estimator = DeepAREstimator(freq="D", prediction_length=5, num_cells=8, trainer=trainer)
    estimator.train(data).serialize(Path())
    forecast = next(iter(Predictor.deserialize(Path()).predict(data)))
    assert np.abs(forecast.median - 50).max() < 10, forecast.median


def sockeye():
    from sockeye import __version__

    random.seed(0)
    lines = [" ".join(random.choices("abcde", k=random.randint(1, 4))) for _ in range(1000)]
    Path("text").write_text("\n".join(lines) + "\n")
    Path("check").write_text("\n".join(lines[:50]) + "\n")
    train = """-s text -t text -vs check -vt check -o model --use-cpu --batch-size 32
    --batch-type sentence --num-layers 1 --num-embed 32 --transformer-model-size 32
    --transformer-attention-heads 2 --transformer-feed-forward-num-hidden 64 --max-seq-len 6
    --max-updates 600 --checkpoint-interval 300 --initial-learning-rate 0.003
    --decode-and-evaluate 10"""
    translate = "-m model -i check -o translated --use-cpu"
    for module, options in (("train", train), ("translate", translate)):
        command = [sys.executable, __file__, "-m", f"sockeye.{module}", *options.split()]
        subprocess.run(command, check=True)
    copied = sum(map(str.__eq__, lines, Path("translated").read_text().splitlines()))
    assert copied >= 40, f"Sockeye {__version__} copies {copied} of 50 lines"


def insightface():
    import mxnet as mx
    from insightface.model_zoo.face_recognition import FaceRecognition
    from insightface.utils import face_align

    photo = np.random.default_rng(0).integers(256, size=(200, 200, 3), dtype="uint8")
    points = np.array([[70, 90], [130, 90], [100, 120], [75, 150], [125, 150]], "float32")
    face = face_align.norm_crop(photo, points)
    weight = mx.nd.random.normal(shape=(4, 3 * 112 * 112))
    symbol = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4, no_bias=True, name="fc1")
    mx.model.save_checkpoint("face", 0, symbol, {"fc1_weight": weight}, {})
    model = FaceRecognition("face", False, "face-0000.params")
    model.prepare(-1)
    expected = weight.asnumpy() @ face[..., ::-1].transpose(2, 0, 1).ravel()
    assert np.allclose(model.get_embedding(face)[0], expected, rtol=1e-3, atol=1)


def d2l():
    from d2l import mxnet as d2l
    from mxnet import gluon, npx

    npx.set_np()
    features, scores = d2l.synthetic_data(d2l.tensor([2, -3.4]), 0, 500)
    batches = d2l.load_array((features, (scores[:, 0] > 0).astype("float32")), 20)
    net = gluon.nn.Dense(2)
    net.initialize()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.5})
    # It plots each epoch, and asserts that the loss is low and the accuracy high.
    d2l.train_ch3(net, batches, batches, gluon.loss.SoftmaxCELoss(), 3, trainer)
    json.dumps(d2l.evaluate_accuracy(net, batches))


sys.addaudithook(refuse_network)
if __name__ == "__main__" and sys.argv[1] == "-m":
    sys.argv = sys.argv[2:]
    runpy.run_module(sys.argv[0], run_name="__main__")
elif __name__ == "__main__":
    globals()[sys.argv[1]]()
