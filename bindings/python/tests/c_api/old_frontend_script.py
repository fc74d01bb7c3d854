"""A short program in the API that every frontend from 1.4.1 has. It fails unless it learns."""

import pickle
import sys

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon

version = tuple(map(int, mx.__version__.split(".")))
assert mx.__version__ == sys.argv[1] and hasattr(mx.base._LIB, "RemxGetInfo")

mx.random.seed(0)
values = np.random.RandomState(0).normal(size=(128, 1, 4, 4)).astype("float32")
classes = (values[:, 0, :2].sum((1, 2)) > values[:, 0, 2:].sum((1, 2))).astype("float32")
images, labels = mx.nd.array(values), mx.nd.array(classes)

matrix = mx.nd.arange(6).reshape((2, 3))
matrix[[0, 1], [2, 0]] = 0
assert pickle.loads(pickle.dumps(matrix))[:, 1:].asnumpy().tolist() == [[1, 0], [4, 5]]
assert mx.nd.sparse.dot(matrix.tostype("csr"), matrix.T).asnumpy().tolist() == [[1, 4], [4, 41]]

network = gluon.nn.HybridSequential()
network.add(gluon.nn.Conv2D(4, 3), gluon.nn.BatchNorm(), gluon.nn.Activation("relu"))
network.add(gluon.nn.Dense(2))
network.initialize(mx.init.Xavier())
network.hybridize()
trainer = gluon.Trainer(network.collect_params(), "adam", {"learning_rate": 0.05})
cross_entropy = gluon.loss.SoftmaxCrossEntropyLoss()
for _ in range(40):
    with autograd.record():
        loss = cross_entropy(network(images), labels)
    loss.backward()
    trainer.step(len(values))
assert (network(images).argmax(axis=1) == labels).mean().asscalar() > 0.95

dense = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2)
symbol = mx.sym.SoftmaxOutput(dense, name="softmax")
if version >= (1, 6):
    # 1.6 and 1.7 pass fewer arguments to MXOptimizeForBackend.
    assert symbol.optimize_for("MKLDNN").list_arguments() == symbol.list_arguments()
    grid = mx.np.broadcast_to(mx.np.ones_like(mx.np.zeros(2)), (3, 2))
    assert (grid + mx.np.zeros_like(grid)).asnumpy().tolist() == [[1, 1]] * 3
    order = mx.np.arange(20)
    if version < (1, 7):
        order = mx.np.random.shuffle(order)
    else:
        mx.np.random.shuffle(order)
    assert sorted(order.asnumpy()) == list(range(20)) != order.asnumpy().tolist()
batches = mx.io.NDArrayIter(values, classes, batch_size=32)
module = mx.mod.Module(symbol)
module.fit(batches, num_epoch=15, optimizer_params={"learning_rate": 0.5})
assert module.score(batches, "acc")[0][1] > 0.95
