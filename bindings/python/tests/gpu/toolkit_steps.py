"""One training step of each of the toolkits' networks stages nothing through the host.

`make test-gpu-toolkits` runs it, in the environment that has GluonCV and GluonNLP.
"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

import gluoncv
import gluonnlp
import mxnet as mx
from mxnet import autograd, gluon, nd
from tracing import profiled

BOXES, CLASSES = [[[8, 8, 40, 50], [20, 4, 60, 30]]], [[[1], [3]]]


def model(name, **options):
    net = gluoncv.model_zoo.get_model(name, pretrained_base=False, **options)
    net.initialize(force_reinit=True)
    return net


def ssd():
    net, loss = model("ssd_512_mobilenet1.0_voc"), gluoncv.loss.SSDMultiBoxLoss()

    def losses():
        classes, boxes, _ = net(nd.ones((1, 3, 256, 256)))
        return loss(classes, boxes, nd.ones(classes.shape[:2]), nd.zeros_like(boxes))[0]

    return net, losses, "sgd"


def yolov3():
    net = model("yolo3_mobilenet1.0_voc")
    targets = [nd.ones((1, 252, width)) for width in (1, 2, 2, 2, 20)]
    return net, lambda: net(nd.ones((1, 3, 64, 64)), nd.array(BOXES), *targets), "sgd"


def mask_rcnn():
    net, loss = model("mask_rcnn_fpn_resnet18_v1b_coco"), gluon.loss.SigmoidBCELoss()

    def losses():
        outputs = net(nd.ones((1, 3, 128, 128)), nd.array(BOXES), nd.array(CLASSES))
        classes, boxes, masks, regions, _, matches, scores, offsets, _, labels, *_, chosen = outputs
        regions, matches, labels = (
            nd.take(x[0], chosen[0])[None] for x in (regions, matches, labels)
        )
        wanted, weights = net.mask_target(regions, nd.ones((1, 2, 128, 128)), matches, labels)
        others = [x.square().mean() for x in (classes, boxes, scores, offsets)]
        return [loss(masks, wanted, weights), *others]

    return net, losses, "sgd"


def deeplabv3():
    net = model("deeplab_resnet50_ade", crop_size=64)
    loss = gluoncv.loss.MixSoftmaxCrossEntropyLoss(aux=True)
    return net, lambda: [loss(*net(nd.ones((2, 3, 64, 64))), nd.ones((2, 64, 64)))], "sgd"


def bert(optimizer):
    vocabulary = gluonnlp.vocab.BERTVocab(gluonnlp.data.count_tokens(map(str, range(90))))
    options = {"dataset_name": None, "vocab": vocabulary, "pretrained": False, "num_layers": 2}
    net = gluonnlp.model.get_model("bert_12_768_12", hparam_allow_override=True, **options)[0]
    net.initialize()
    loss = gluon.loss.SoftmaxCELoss()

    def losses():
        words, masked = nd.ones((2, 16)), nd.ones((2, 3))
        *_, following, guessed = net(words, words, nd.array([16, 9]), masked)
        return [loss(following, nd.ones(2)), loss(guessed, masked)]

    return net, losses, optimizer


def staged_in_a_step(net, losses, optimizer):
    net.collect_params().reset_ctx(mx.gpu())
    net.hybridize()
    trainer = gluon.Trainer(net.collect_params(), optimizer)
    with profiled() as events:
        with autograd.record():
            values = losses()
        autograd.backward(list(values))
        gradients = [p.grad() for p in net.collect_params().values() if p.grad_req != "null"]
        gluon.utils.clip_global_norm(gradients, 1, check_isfinite=False)
        trainer.step(1, ignore_stale_grad=True)
    return {event["name"] for event in events if event.get("cat") == "Staged through the host"}


if __name__ == "__main__":
    makers = [ssd, yolov3, mask_rcnn, deeplabv3, lambda: bert("bertadam"), lambda: bert("lamb")]
    with mx.gpu():
        staged = [staged_in_a_step(*make()) for make in makers]
    assert not any(staged), staged
    print(f"{len(staged)} training steps staged nothing")
