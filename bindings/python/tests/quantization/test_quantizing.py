"""Quantizing through the stock frontend, and files that pass between the two libraries."""

import json

import mxnet as mx
import numpy as np
import pytest
from oracle import Raised, original
from tracing import operators_run_by

from quantization.models import MODELS, checkpoint, distance, quantize, run, samples

CLOSE = 0.06
WAYS = {
    "fused": {},
    "channel-wise": {"quantize_granularity": "channel-wise"},
    "entropy": {"calib_mode": "entropy"},
    "unfused": {"fused": False},
    "full": {"fused": False, "quantize_mode": "full"},
    "excluded": {"fused": False, "excluded_sym_names": ["pointwise", "wide"]},
}


@pytest.fixture(autouse=True)
def without_scipy(monkeypatch):
    """The frontend asks for it in entropy mode, and never calls it."""
    monkeypatch.setattr(mx.contrib.quantization, "stats", object())


def nodes_of(model):
    return {node["name"]: node for node in json.loads(model[0].tojson())["nodes"]}


def save_quantized(name, way, prefix):
    model = quantize(checkpoint(name), samples(name), **WAYS[way])
    mx.model.save_checkpoint(prefix, 0, *model)


def run_saved(name, prefix):
    return run(mx.model.load_checkpoint(prefix, 0), samples(name))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", MODELS)
def test_a_quantized_model_is_close_to_float(name, way):
    model, data = checkpoint(name), samples(name)
    found = distance(run(quantize(model, data, **WAYS[way]), data), run(model, data))
    # So few samples make entropy calibration clip much.
    assert 1e-4 < found < (0.3 if way == "entropy" else CLOSE)


@pytest.mark.parametrize("way", ["fused", "channel-wise", "unfused"])
@pytest.mark.parametrize("name", MODELS)
def test_files_pass_in_both_directions(name, way, tmp_path):
    ours, theirs = str(tmp_path / "ours"), str(tmp_path / "theirs")
    want = run(checkpoint(name), samples(name))
    assert original(save_quantized, name, way, theirs) is None
    assert distance(run_saved(name, theirs), want) < CLOSE
    save_quantized(name, way, ours)
    there, own = (original(run_saved, name, prefix) for prefix in (ours, theirs))
    # Its unfused convolution refuses signed data, and its sums saturate without VNNI.
    assert there == own if isinstance(own, Raised) else distance(there, want) < 0.5


def test_activations_stay_bytes_between_layers():
    model = quantize(checkpoint("convolutional"), samples("convolutional"))
    operators = [node["op"] for node in nodes_of(model).values()]
    assert operators.count("_contrib_quantize_v2") == 1 and "_contrib_dequantize" not in operators
    inputs = model[1] | model[2] | {"data": mx.nd.array(samples("convolutional"))}
    graph, arrays = mx.nd.CachedOp(model[0]), [inputs[name] for name in model[0].list_inputs()]
    graph(*arrays)
    # Six products, two poolings, the parts of the concatenation, and the input's conversion.
    assert len(operators_run_by(lambda: graph(*arrays))) <= 16


def test_an_excluded_layer_stays_float():
    nodes = nodes_of(
        quantize(checkpoint("convolutional"), samples("convolutional"), **WAYS["excluded"])
    )
    assert nodes["pointwise"]["op"] == "Convolution"
    assert nodes["quantized_left"]["op"] == "_contrib_quantized_conv"


@pytest.mark.parametrize("way", ["fused", "unfused"])
def test_calibrating_on_zeros_gives_a_usable_model(way):
    symbol, arguments, states = checkpoint("transformer")
    model = (
        symbol,
        {n: a * (not n.endswith(("bias", "beta"))) for n, a in arguments.items()},
        states,
    )
    data = samples("transformer")
    assert distance(run(quantize(model, 0 * data, **WAYS[way]), data), run(model, data)) < CLOSE


@pytest.mark.parametrize("way", ["fused", "channel-wise", "unfused"])
def test_weights_of_zero_keep_their_bias(way):
    model, data = checkpoint("convolutional"), samples("convolutional")
    model[1]["fc_weight"][:] = 0
    assert distance(run(quantize(model, data, **WAYS[way]), data), run(model, data)) < 0.01


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_bad_data_is_named(bad):
    data = samples("convolutional")
    data[1, 2, 3, 4] = bad
    with pytest.raises(mx.MXNetError, match=r"in calibration \w+ ranged from .* NaN or infinity"):
        quantize(checkpoint("convolutional"), data)


def test_a_missing_scale_is_named():
    symbol, arguments, states = quantize(checkpoint("transformer"), samples("transformer"))
    del arguments["wide_weight_quantize_max"]
    with pytest.raises((mx.MXNetError, ValueError), match="wide_weight_quantize_max"):
        run((symbol, arguments, states), samples("transformer"))


def entropy_threshold(values):
    reach = np.abs(values).max()
    parts = map(mx.nd.array, np.histogram(values, 8001, (-reach, reach)))
    return mx.nd.contrib.calibrate_entropy(*parts, num_quantized_bins=255)[0].asscalar()


def test_entropy_clips_an_outlier_as_the_original_does():
    values = np.append(np.random.default_rng(0).laplace(size=200_000), 60)
    assert entropy_threshold(values) == pytest.approx(original(entropy_threshold, values), rel=0.05)
    assert entropy_threshold(values) < 20


def test_entropy_finds_no_range_in_zeros():
    parts = map(mx.nd.array, np.histogram(np.zeros(100), 8001, (-1, 1)))
    assert mx.nd.contrib.calibrate_entropy(*parts)[0].asscalar() == 0
