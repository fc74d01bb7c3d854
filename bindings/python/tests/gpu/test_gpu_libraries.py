"""Products on cuBLAS and convolutions on cuDNN: NVIDIA's on hardware, and else the stand-in's."""

import itertools

import mxnet as mx
import numpy as np
import pytest
from fresh_process import run_fresh
from gpu_check import like_the_cpu, on_the_stand_in, with_libraries
from mxnet import autograd
from operator_check import gradients_of, values

BFLOAT16 = np.dtype([("bfloat16", "uint16")])
DTYPES = ["float16", "float32", "float64"]


def both_ways(name, shapes, dtype, params):
    inputs = [values(*shape, dtype=dtype) for shape in shapes]
    output = getattr(mx.nd, name)(*(mx.nd.array(x, dtype=dtype) for x in inputs), **params)
    return output, gradients_of(name, inputs, params, range(len(inputs)), False)


def multiply_in_every_arrangement(dtype):
    for flips_a, flips_b in itertools.product([False, True], repeat=2):
        shapes = [(3, *(41, 35)[:: -1 if flips_a else 1]), (3, *(35, 29)[:: -1 if flips_b else 1])]
        flags = {"transpose_a": flips_a, "transpose_b": flips_b}
        like_the_cpu(both_ways, "batch_dot", shapes, dtype, flags)
    attention = "_contrib_interleaved_matmul_selfatt_qk", [values(40, 2, 144, dtype=dtype)]
    like_the_cpu(gradients_of, *attention, {"heads": 2}, [0])


def convolve_in_every_arrangement(dtype):
    for batch, size, stride, groups in [(1, 1, 1, 1), (3, 1, 1, 1), (2, 3, 1, 2), (2, 3, 2, 1)]:
        window = {"kernel": (size, size), "stride": (stride, stride), "pad": (size // 2,) * 2}
        window |= {"num_filter": 32, "num_group": groups, "no_bias": True}
        shapes = [(batch, 32, 9, 10), (32, 32 // groups, size, size)]
        for name in ("Convolution", "Deconvolution"):
            like_the_cpu(both_ways, name, shapes, dtype, window)


def convolve_unusually(dtype):
    """The stand-in's cuDNN refuses three groups, and no cuDNN pads one end alone."""
    for name, image, weights, window in [
        ("Convolution", (2, 5, 11), (6, 5, 3), {"dilate": (2,), "pad": (1,)}),
        ("Convolution", (2, 3, 4, 5, 6), (6, 3, 2, 3, 2), {"stride": (1, 2, 1)}),
        ("Convolution", (2, 6, 7, 5), (6, 1, 3, 3), {"num_group": 6, "pad": (3, 1)}),
        ("Convolution", (2, 6, 7, 5), (6, 2, 3, 3), {"num_group": 3}),
        ("Convolution", (2, 7, 5, 4), (6, 3, 3, 4), {"layout": "NHWC", "kernel": (3, 3)}),
        ("Deconvolution", (2, 4, 3, 3), (4, 6, 3, 3), {"stride": (2, 2), "adj": (1, 0)}),
        ("Deconvolution", (2, 4, 3, 3), (4, 6, 3, 3), {"target_shape": (4, 5)}),
    ]:
        window = {"kernel": weights[2:], "num_filter": 6, "no_bias": True} | window
        like_the_cpu(both_ways, name, [image, weights], dtype, window)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "check, cudnn",
    [
        (multiply_in_every_arrangement, "0"),
        (convolve_in_every_arrangement, "0"),
        (convolve_in_every_arrangement, "1"),
        (convolve_unusually, "1"),
    ],
)
def test_they_agree_with_the_cpu(check, cudnn, dtype):
    errors = run_fresh(check, dtype, **with_libraries() | {"REMX_CUDNN": cudnn}).stderr
    assert "left unused" not in errors


def in_brain_floats(name, shapes, params):
    inputs = [mx.nd.amp_cast(mx.nd.array(values(*shape)), dtype=BFLOAT16) for shape in shapes]
    return mx.nd.amp_cast(getattr(mx.nd, name)(*inputs, **params), dtype="float32")


def use_brain_floats():
    window = {"kernel": (3, 3), "num_filter": 16, "no_bias": True}
    for case in [
        ("dot", [(48, 64), (64, 40)], {}),
        ("Convolution", [(2, 8, 9, 9), (16, 8, 3, 3)], window),
    ]:
        like_the_cpu(in_brain_floats, *case, tolerance=1e-2)


def test_bfloat16():
    assert "left unused" not in run_fresh(use_brain_floats, **with_libraries()).stderr


def use_both():
    like_the_cpu(both_ways, "dot", [(41, 50), (50, 39)], "float32", {})
    window = {"kernel": (3, 3), "num_filter": 4, "no_bias": True}
    like_the_cpu(both_ways, "Convolution", [(2, 3, 5, 5), (4, 3, 3, 3)], "float32", window)


@on_the_stand_in
def test_a_library_that_disagrees_is_left_unused():
    errors = run_fresh(use_both, CUDA_STAND_IN_WRONG_LIBRARY="1", **with_libraries()).stderr
    for library in ("cuBLAS", "cuDNN"):
        assert errors.count(f"{library} is left unused for float32 on gpu(0): it disagrees") == 1


def print_whether_digits_are_kept():
    """4097 has two digits more than TF32."""
    x = mx.nd.full((4, 64, 16, 16), 4097, mx.gpu())
    weight = mx.nd.ones((64, 64, 1, 1), mx.gpu())
    convolved = mx.nd.Convolution(x, weight, kernel=(1, 1), num_filter=64, no_bias=True)
    multiplied = mx.nd.dot(x.reshape((-1, 64)), weight.reshape((64, 64)))
    print(*(result.min().asscalar() == 64 * 4097 for result in (convolved, multiplied)))


def test_float32_keeps_its_digits_by_default():
    assert run_fresh(print_whether_digits_are_kept, **with_libraries()).stdout == "True True\n"


@on_the_stand_in
@pytest.mark.parametrize("allows_cores, kept", [("1", "False False\n"), ("0", "True True\n")])
def test_mxnets_variables_allow_tf32(allows_cores, kept):
    settings = with_libraries() | {"MXNET_CUDA_TENSOR_OP_MATH_ALLOW_CONVERSION": "1"}
    settings["MXNET_CUDA_ALLOW_TENSOR_CORE"] = allows_cores
    assert run_fresh(print_whether_digits_are_kept, **settings).stdout == kept


def gradients_with_many_collisions():
    table, weight = (mx.nd.array(values(*shape)) for shape in [(3, 8), (8, 8, 3, 3)])
    table.attach_grad()
    weight.attach_grad()
    with autograd.record():
        words = mx.nd.Embedding(mx.nd.array(values(4, 12, 12, low=0, high=3)), table, 3, 8)
        images = words.transpose((0, 3, 1, 2))
        images = mx.nd.Convolution(images, weight, kernel=(3, 3), num_filter=8, no_bias=True)
        regions = mx.nd.array([[0, 1, 1, 7, 8]] * 20)
        pooled = mx.nd.contrib.ROIAlign(images, regions, (3, 3), 1.0)
    pooled.backward(mx.nd.array(values(*pooled.shape)))
    return table.grad.asnumpy(), weight.grad.asnumpy()


def repeat_exactly():
    like_the_cpu(gradients_with_many_collisions)
    with mx.gpu():
        first, *others = (gradients_with_many_collisions() for _ in range(4))
    for other in others:
        np.testing.assert_equal(other, first)


def test_determinism_can_be_enforced():
    run_fresh(repeat_exactly, MXNET_ENFORCE_DETERMINISM="1", **with_libraries())
