"""Executors and Modules, for inference."""

import mxnet as mx
import numpy as np
import pytest
from mxnet import sym
from networks import array_for, small_symbol, values_for
from oracle import agree, both_refuse

SHAPE = (2, 3, 8, 8)


def bound(**options):
    executor = small_symbol().simple_bind(mx.cpu(), **{"grad_req": "null", "data": SHAPE} | options)
    for name, array in (executor.arg_dict | executor.aux_dict).items():
        array[:] = values_for(name, array.shape)
    return executor


def simple_bind(grad_req, dtype):
    executor = bound(grad_req=grad_req, type_dict={"data": dtype})
    gradients = [None if x is None else (x.shape, str(x.dtype)) for x in executor.grad_arrays]
    return executor.forward(), executor.arg_dict, executor.aux_dict, gradients


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("grad_req", ["null", "write", {"fc_weight": "add"}], ids=str)
def test_simple_bind(grad_req, dtype):
    agree(simple_bind, grad_req, dtype, tolerance=1e-5)


def repeated_forward(as_list):
    a, b = sym.var("a"), sym.var("b")
    product = a * b
    arrays = {"a": array_for("a", (2, 3)), "b": array_for("b", (2, 3))}
    net = sym.Group([product + a, product, product, a, product.reshape((-1,))])
    executor = net.bind(mx.cpu(), list(arrays.values()) if as_list else arrays)
    outputs, seen = list(executor.outputs), []
    for _ in range(3):
        executor.forward()
        seen.append([output.copy() for output in outputs])
        arrays["a"] += outputs[0]
    return seen


@pytest.mark.parametrize("as_list", [False, True])
def test_forward_reads_and_writes_the_bound_arrays(as_list):
    agree(repeated_forward, as_list)


def training_forward():
    executor = bound(grad_req="write")
    return executor.forward(is_train=True)


def test_training_forward_uses_batch_statistics():
    agree(training_forward)


def reshaped(shape, **options):
    first = bound()
    second = first.reshape(data=shape, softmax_label=shape[:1], **options)
    first.arg_dict["fc_bias"][0] = 2
    second.arg_dict["data"][:] = values_for("other", shape)
    # The original's two executors share their outputs too.
    return second.forward()[0].copy(), first.forward(), first.arg_dict["data"]


def test_reshape_shares_weights_and_inputs_that_fit():
    agree(reshaped, (1, 3, 6, 7))
    agree(reshaped, (5, 3, 9, 9), allow_up_sizing=True)


def shared_buffers():
    pool = {}
    first = bound(shared_buffer=pool)
    weights = [name for name in first.arg_dict if name not in ("data", "softmax_label")]
    options = {"shared_exec": first, "shared_arg_names": weights, "shared_buffer": pool}
    second = small_symbol().simple_bind(mx.cpu(), "null", data=(1, 3, 8, 8), **options)
    first.arg_dict["conv_weight"] *= 2
    first.aux_dict["bn_moving_mean"] += 0.25
    return second.forward(), second.arg_dict, second.aux_dict, pool


def test_shared_executor_and_buffers():
    agree(shared_buffers)


def buckets_of_sparse_rows():
    def symbol_for(_count):
        rows, weight = mx.sym.var("data", stype="csr"), mx.sym.var("w_weight", shape=(3, 2))
        return mx.sym.sparse.dot(rows, weight), ["data"], None

    module = mx.mod.BucketingModule(symbol_for, default_bucket_key=4)
    module.bind([("data", (4, 3))], for_training=False)
    module.init_params(mx.init.One())
    results = []
    for count in (4, 2, 5):
        rows, shapes = mx.nd.eye(count, 3).tostype("csr"), [("data", (count, 3))]
        module.forward(mx.io.DataBatch([rows], bucket_key=count, provide_data=shapes))
        results.append(module.get_outputs()[0].asnumpy())
    return results


def test_a_module_of_sparse_rows_is_bound_again():
    agree(buckets_of_sparse_rows)


def grouped():
    with mx.AttrScope(ctx_group="first"):
        hidden = sym.var("a") * 2
    with mx.AttrScope(ctx_group="second"):
        net = hidden + sym.var("b")
    places = {"first": mx.cpu(1), "second": mx.cpu(2)}
    executor = net.simple_bind(mx.cpu(), "null", group2ctx=places, a=(3,))
    arrays = executor.arg_arrays + executor.forward(a=mx.nd.ones(3), b=mx.nd.arange(3))
    return arrays, [str(array.context) for array in arrays]


def test_context_groups():
    agree(grouped)


def monitored(monitor_all):
    executor, seen = bound(), {}

    def callback(name, handle):
        # For some operators of one input, the original calls it input0.
        seen[name.decode().replace("_input0", "_data")] = mx.nd.NDArray(
            mx.base.NDArrayHandle(handle)
        ).asnumpy()

    executor.set_monitor_callback(callback, monitor_all)
    outputs = executor.forward()
    # In inference the original leaves these hidden outputs unspecified.
    return outputs, {name: None if name in ("bn_mean", "bn_var") else seen[name] for name in seen}


@pytest.mark.parametrize("monitor_all", [False, True])
def test_monitor_sees_every_node(monitor_all):
    agree(monitored, monitor_all)


def bind_sum(a, b):
    return (sym.var("a") + sym.var("b")).bind(mx.cpu(), {"a": a, "b": b}).forward()


MISUSES = {
    "shapes differ": lambda: bind_sum(mx.nd.ones(2), mx.nd.ones(3)),
    "types differ": lambda: bind_sum(mx.nd.ones(2), mx.nd.ones(2, dtype="int32")),
    "no shapes": lambda: small_symbol().simple_bind(mx.cpu()),
    "GPU": lambda: small_symbol().simple_bind(mx.gpu(99), data=SHAPE),
    "growth not allowed": lambda: reshaped((5, 3, 9, 9)),
    "weights would change": lambda: reshaped((1, 2, 8, 8)),
}


def misuse(name):
    return MISUSES[name]()


@pytest.mark.parametrize("name", MISUSES)
def test_misuse_is_refused(name):
    both_refuse(misuse, name)


def module_predictions(prefix, devices):
    executor = bound()
    weights = {k: v for k, v in executor.arg_dict.items() if k not in ("data", "softmax_label")}
    mx.model.save_checkpoint(prefix, 7, small_symbol(), weights, executor.aux_dict)
    module = mx.mod.Module.load(prefix, 7, context=[mx.cpu(i) for i in range(devices)])
    batches = mx.io.NDArrayIter(values_for("images", (10, 3, 8, 8)), np.arange(10) % 3, 4)
    module.bind(batches.provide_data, batches.provide_label, for_training=False)
    results = [module.predict(batches), module.score(batches, "acc")]
    module.forward(mx.io.DataBatch([array_for("larger", (6, 3, 11, 9))], [mx.nd.zeros(6)]))
    return results, module.get_outputs(), module.get_params()


@pytest.mark.parametrize("devices", [1, 2])
def test_module_predicts_from_a_checkpoint(devices, tmp_path):
    agree(module_predictions, str(tmp_path / "model"), devices)
