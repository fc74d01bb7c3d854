"""What the compiler fuses is one launch or two, and a static plan is replayed as a graph."""

from concurrent.futures import ThreadPoolExecutor

import mxnet as mx
import numpy as np
import pytest
from fresh_process import run_fresh
from gpu_check import IS_SIMULATED, counter, launches_of, on_the_stand_in, with_libraries
from mxnet import autograd, gluon
from mxnet.gluon import nn
from mxnet.gluon.model_zoo import vision
from networks import array_for, initialize, small_block
from oracle import assert_same


def warm_launches_of(work):
    work()
    return launches_of(work)


def compiled(function):
    block = nn.HybridLambda(function)
    block.hybridize()
    return block


@on_the_stand_in
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    "function",
    [
        lambda F, x, v: F.sigmoid(F.broadcast_mul(x, v) + 3).clip(0.1, 0.8) * x,
        lambda F, x, v: F.softmax(x),
        lambda F, x, v: F.LayerNorm(x, v, v),
        lambda F, x, v: x.mean(axis=0),
        lambda F, x, v: (x + 1).reshape((-1, 4)),
    ],
)
def test_one_launch(function, dtype):
    x, vector = (mx.nd.ones(shape, mx.gpu(), dtype) for shape in [(300, 8), 8])
    block = compiled(lambda F, x, v: [function(F, x, v), v])
    # The second is the copy of the vector, which keeps it among the inputs.
    assert warm_launches_of(lambda: block(x, vector)) == 2


@on_the_stand_in
def test_a_normalisation_takes_on_the_sum_and_the_activation_after_it():
    def layers(F, x, v):
        return F.relu(F.BatchNorm(x, v, v, F.identity(v), F.identity(v)) + x)

    x, vector = (mx.nd.ones(shape, mx.gpu()) for shape in [(300, 8), 8])
    block = compiled(layers)
    # The other launch makes the scale.
    assert warm_launches_of(lambda: block(x, vector)) == 2


@on_the_stand_in
def test_an_update_of_many_weights_is_one_launch():
    groups = [[mx.nd.ones(8 * size, mx.gpu()) for _ in range(3)] for size in range(1, 9)]
    arrays, weights = sum(groups, []), [group[0] for group in groups]
    rates = {"lrs": [0.1] * 8, "wds": [0] * 8, "num_weights": 8}
    assert launches_of(lambda: mx.nd.multi_sgd_mom_update(*arrays, out=weights, **rates)) == 1


def print_cost_of_a_step(dtype):
    net = vision.resnet50_v1()
    net.cast(dtype)
    net.initialize(mx.init.Zero(), mx.gpu())
    net.hybridize()
    sgd = {"momentum": 0.9, "multi_precision": True}
    trainer = gluon.Trainer(net.collect_params(), "sgd", sgd)
    loss = gluon.loss.SoftmaxCrossEntropyLoss()
    images, labels = mx.nd.zeros((4, 3, 224, 224), mx.gpu(), dtype), mx.nd.zeros(4, mx.gpu())

    def step():
        with autograd.record():
            value = loss(net(images), labels)
        value.backward()
        trainer.step(4)

    print(warm_launches_of(step))


@on_the_stand_in
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_training_step_of_resnet50(dtype):
    settings = with_libraries() | {"CUDA_STAND_IN_SKIP_KERNELS": "1", "REMX_GPU_POOL_MB": "4096"}
    assert 500 < int(run_fresh(print_cost_of_a_step, dtype, **settings).stdout) <= 750


def convolve_a_large_image():
    x, weight = mx.nd.zeros((1, 64, 256, 256), mx.gpu()), mx.nd.zeros((64, 64, 3, 3), mx.gpu())
    x.attach_grad()
    weight.attach_grad()
    with autograd.record():
        y = mx.nd.Convolution(x, weight, kernel=(3, 3), pad=(1, 1), num_filter=64, no_bias=True)
    y.backward()
    # The image, the result and their gradients. The windows would be nine images more.
    assert counter("PeakBytes") < 5 * 4 * x.size


@on_the_stand_in
def test_cudnn_needs_no_copy_of_the_windows():
    run_fresh(convolve_a_large_image, CUDA_STAND_IN_SKIP_KERNELS="1", **with_libraries())


def twins(make, shape):
    """The same network on the CPU, and with static memory on a GPU."""
    plain, static = make(), make()
    for net in (plain, static):
        net(mx.nd.zeros(shape))
    static.collect_params().reset_ctx(mx.gpu())
    static.hybridize(static_alloc=True)

    def compare(seed):
        x = array_for("x", shape, seed)
        assert_same(static(x.copyto(mx.gpu())).asnumpy(), plain(x).asnumpy())

    return plain, static, compare


def replay():
    shape = (2, 3, 8, 8)
    plain, static, compare = twins(small_block, shape)
    kept = [static(array_for("x", shape, seed).copyto(mx.gpu())) for seed in range(4)]
    for seed, result in enumerate(kept):
        assert_same(result.asnumpy(), plain(array_for("x", shape, seed)).asnumpy())
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(compare, range(12)))
    if IS_SIMULATED:
        x = mx.nd.zeros(shape, mx.gpu())
        # The graph, and a copy each of the input and the output.
        assert warm_launches_of(lambda: static(x)) == 3
    for net in (plain, static):
        net[0].weight.data()[:] *= 2
    compare(1)
    # The weights move to other memory, more often than a plan is recorded.
    old = []
    for seed in range(7):
        parameter = list(static.collect_params().values())[seed]
        old.append(parameter.data())
        parameter.reset_ctx(mx.gpu())
        old[-1][:] = np.nan
        compare(seed)


@pytest.mark.parametrize("libraries", [{"REMX_CUBLAS": "0", "REMX_CUDNN": "0"}, with_libraries()])
def test_a_replay_sees_new_inputs_and_weights(libraries):
    run_fresh(replay, **libraries)


def test_a_plan_that_needs_the_host_is_not_replayed():
    def make():
        net = nn.HybridSequential(prefix="net_")
        with net.name_scope():
            net.add(nn.Dense(4, flatten=False), nn.HybridLambda(lambda F, x: F.linalg.det(x) + 1))
        return initialize(net)

    compare = twins(make, (2, 4, 4))[2]
    for seed in range(4):
        compare(seed)
