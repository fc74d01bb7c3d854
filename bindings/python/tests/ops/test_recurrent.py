"""The fused RNN operator."""

import hashlib

import mxnet as mx
import numpy as np
import pytest
from fresh_process import run_fresh
from operator_check import call, check, check_refused, gradients_of, refusal, run, values
from oracle import assert_same, outcome

MODES = ["rnn_relu", "rnn_tanh", "gru", "lstm"]


def network(mode, shape=(4, 3, 5), dtype="float32", **params):
    """The inputs and parameters of a network for data of this shape."""
    params = {"mode": mode, "state_size": 19, "num_layers": 2, "state_outputs": True} | params
    shapes = mx.sym.RNN(mx.sym.var("data"), **params).infer_shape(data=shape)[0]
    inputs = [values(*each, dtype=dtype, low=-1, high=1, seed=i) for i, each in enumerate(shapes)]
    inputs[1] *= 0.3
    return inputs, params


def gradients(inputs, params, positions=None, in_a_plan=False):
    positions = range(len(inputs)) if positions is None else positions
    return outcome(gradients_of, "RNN", inputs, params, positions, True, in_a_plan)


@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("layers", [1, 3])
@pytest.mark.parametrize("mode", MODES)
def test_modes(mode, layers, bidirectional):
    inputs, params = network(mode, num_layers=layers, bidirectional=bidirectional)
    check("RNN", inputs, **params)
    check("RNN", inputs, training=True, gradients=True, **params)


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 1, 7), (9, 40, 70)], ids=str)
@pytest.mark.parametrize("mode", MODES)
def test_sizes_and_dtypes(mode, shape):
    inputs, params = network(mode, shape, "float64", state_size=shape[2], state_outputs=False)
    inputs[1] /= shape[2] ** 0.5
    want = check("RNN", inputs, 1e-6, training=True, **params) + gradients(inputs, params)
    for dtype, tolerance in [("float32", 1e-5), ("float16", 0.2 if "relu" in mode else 1e-2)]:
        narrow = [value.astype(dtype) for value in inputs]
        got = run("RNN", narrow, **params) + gradients(narrow, params)
        assert_same(got, [value.astype(dtype) for value in want], tolerance)


@pytest.mark.parametrize("bidirectional", [False, True])
def test_projection(bidirectional):
    inputs, params = network("lstm", projection_size=7, bidirectional=bidirectional)
    check("RNN", inputs, **params)


@pytest.mark.parametrize("position", range(4))
def test_a_gradient_does_not_depend_on_the_others_being_wanted(position):
    inputs, params = network("lstm", bidirectional=True)
    assert_same(gradients(inputs, params, [position]), [gradients(inputs, params)[position]], 0)


@pytest.mark.parametrize("mode", MODES)
def test_each_sequence_stops_at_its_length(mode):
    (data, weights, *states), params = network(mode, (4, 4, 5), bidirectional=True)
    lengths = np.array([4, 1, 3, 0], "int32")
    data[np.arange(4)[:, None] >= lengths] = np.nan
    inputs, with_lengths = [data, weights, *states, lengths], params | {"use_sequence_length": True}
    output, *finals = run("RNN", inputs, **with_lengths)
    for index, length in enumerate(lengths):
        own = [state[:, index : index + 1] for state in states]
        with mx.np_shape():
            alone = run("RNN", [data[:length, index : index + 1], weights, *own], **params)
        assert_same([part[:, index : index + 1] for part in [output[:length], *finals]], alone)
        assert not output[length:, index].any()
    assert all(np.isfinite(each).all() for each in gradients(inputs, with_lengths, range(3)))
    lengths[1] = 5
    assert "sequence 1" in refusal("RNN", inputs, **with_lengths)


def print_digests_of_large_batches():
    lengths = np.arange(35, dtype="int32") % 6
    for mode, more in [("gru", {}), ("lstm", {}), ("lstm", {"projection_size": 7})]:
        for bidirectional in (False, True):
            inputs, params = network(mode, (5, 35, 9), bidirectional=bidirectional, **more)
            positions = range(len(inputs))
            for extra in ([], [lengths]):
                own = params | {"use_sequence_length": bool(extra)}
                results = run("RNN", inputs + extra, **own) + gradients(
                    inputs + extra, own, positions
                )
                print(hashlib.sha256(b"".join(each.tobytes() for each in results)).hexdigest())


def test_threads_that_share_out_the_sequences_change_no_bit():
    alone, shared = (
        run_fresh(print_digests_of_large_batches, REMX_NUM_THREADS=count).stdout for count in "14"
    )
    assert len(set(alone.split())) == 12
    assert alone == shared


@pytest.mark.parametrize("removes_nan", [False, True])
def test_the_cell_state_is_clipped(removes_nan):
    clip = {"lstm_state_clip_min": -0.125, "lstm_state_clip_max": 0.25}
    inputs, params = network("lstm", num_layers=1, lstm_state_clip_nan=removes_nan, **clip)
    inputs[3][0, 0, 0] = np.nan
    cells = run("RNN", inputs, **params)[2]
    assert (np.nanmin(cells), np.nanmax(cells)) == (-0.125, 0.25)
    assert np.isnan(cells).any() != removes_nan


def test_dropout_comes_between_layers_in_training():
    """Two layers that hand on their positive input show the factors themselves."""
    layer = np.concatenate([np.eye(50), np.zeros((50, 50))]).ravel()
    weights = np.concatenate([layer, layer, np.zeros(200)]).astype("float32")
    inputs = [np.ones((6, 20, 50), "float32"), weights, np.zeros((2, 20, 50), "float32")]
    params = {"mode": "rnn_relu", "state_size": 50, "num_layers": 2}
    [dropped] = run("RNN", inputs, True, p=0.75, **params)
    assert set(dropped.flat) == {0, 4}
    assert abs(dropped.mean() - 1) < 0.1
    assert (run("RNN", inputs, p=0.75, **params)[0] == 1).all()
    assert not run("RNN", inputs, True, p=1, **params)[0].any()


def test_weights_that_change_are_read_again():
    inputs, params = network("gru")
    arrays = [mx.nd.array(value) for value in inputs]
    mx.nd.RNN(*arrays, **params)
    arrays[1] *= 2
    inputs[1] *= 2
    want = outcome(call, "RNN", inputs, params)["outputs"]
    assert_same([each.asnumpy() for each in mx.nd.RNN(*arrays, **params)], want, 0)


def test_refusals():
    (data, weights, state), params = network("gru")
    check_refused("RNN", [data[0], weights, state], **params)
    check_refused("RNN", [data, weights[1:], state], **params)
    check_refused("RNN", [data, weights, state[1:]], **params)
    for change, words in [
        ({"state_size": 0}, "positive"),
        ({"num_layers": 0}, "positive"),
        ({"p": 2}, "p must be"),
        ({"projection_size": 2}, "only an LSTM"),
        ({"lstm_state_clip_min": 1}, "together"),
        ({"state_size": 2**32 - 1, "num_layers": 2**32 - 1}, "too large"),
    ]:
        assert words in refusal("RNN", [data, weights, state], **params | change)
