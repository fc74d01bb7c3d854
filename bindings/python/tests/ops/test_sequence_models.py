"""The CTC loss and the products of attention."""

import numpy as np
import pytest
from operator_check import check, check_refused, gradients_of, refusal, run, values
from oracle import assert_same, outcome


@pytest.mark.parametrize("use_label_lengths", [False, True])
@pytest.mark.parametrize("use_data_lengths", [False, True])
@pytest.mark.parametrize("blank", ["first", "last"])
def test_ctc(blank, use_data_lengths, use_label_lengths):
    labels = np.float32([[1, 2, 2, 4], [3, 3, 3, 0], [2, 0, 0, 0], [0, 0, 0, 0]])
    inputs = [values(9, 4, 5), labels - (blank == "last")]
    inputs += [np.float32([9, 5, 1, 3])] * use_data_lengths
    inputs += [np.float32([3, 3, 1, 0])] * use_label_lengths
    params = {"use_data_lengths": use_data_lengths, "use_label_lengths": use_label_lengths}
    # A symbol takes its third positional argument for data_lengths.
    symbolic = use_data_lengths or not use_label_lengths
    check("CTCLoss", inputs, symbolic=symbolic, gradients=[0], blank_label=blank, **params)


def test_ctc_of_long_sequences():
    labels = values(3, 60, low=1, high=40).astype("int32")
    inputs = [values(300, 3, 40, low=-9, high=9), labels]
    # The original's sums of logarithms are float32.
    [want] = check("CTCLoss", inputs, 2e-3, gradients=[0])
    for dtype in ["float16", "float64"]:
        assert_same(run("CTCLoss", [inputs[0].astype(dtype), labels]), [want.astype(dtype)], 2e-3)


def test_an_impossible_label_has_an_infinite_loss_and_no_gradient():
    data = values(3, 5, 4)
    data[:, 2, 3] = -np.inf
    labels = np.float32([[1, 1, 2, 0], [1, 2, 3, 1], [3, 0, 0, 0], [1, 0, 0, 0], [1, 2, 3, 0]])
    inputs, options = [data, labels, np.float32([3, 3, 3, 0, 3])], {"use_data_lengths": True}
    [losses] = run("CTCLoss", inputs, **options)
    [gradient] = outcome(gradients_of, "CTCLoss", inputs, options, [0])
    assert (losses[:4] == np.inf).all()
    assert_same([losses[4:]], check("CTCLoss", [data[:, 4:], labels[4:, :3]]))
    assert gradient.any((0, 2)).tolist() == [False] * 4 + [True]


def test_ctc_refusals():
    data, labels = values(3, 2, 4), np.ones((2, 2), "float32")
    check_refused("CTCLoss", [data, labels[:1]])
    check_refused("CTCLoss", [data[0], labels])
    for label in [4, -2, np.nan]:
        assert "out of range" in refusal("CTCLoss", [data, labels * label])
    for flag in ["use_data_lengths", "use_label_lengths"]:
        assert "sequence 1" in refusal("CTCLoss", [data, labels, np.float32([1, 4])], **{flag: 1})


def attention_cases(queries, keys, batch, heads, width):
    features = heads * width
    return {
        "selfatt_qk": [(keys, batch, 3 * features)],
        "selfatt_valatt": [(keys, batch, 3 * features), (batch * heads, keys, keys)],
        "encdec_qk": [(queries, batch, features), (keys, batch, 2 * features)],
        "encdec_valatt": [(keys, batch, 2 * features), (batch * heads, queries, keys)],
    }


@pytest.mark.parametrize("sizes", [(5, 7, 2, 3, 4), (1, 2, 1, 1, 1), (30, 70, 2, 2, 33)], ids=str)
@pytest.mark.parametrize("kind", attention_cases(1, 1, 1, 1, 1))
def test_attention(kind, sizes):
    name, heads = f"_contrib_interleaved_matmul_{kind}", sizes[3]
    inputs = [values(*shape) for shape in attention_cases(*sizes)[kind]]
    [want] = check(name, inputs, gradients=True, heads=heads)
    for dtype in ["float16", "float64"]:
        got = run(name, [value.astype(dtype) for value in inputs], heads=heads)
        assert_same(got, [want.astype(dtype)], 4e-3)


def test_attention_refusals():
    name, projections = "_contrib_interleaved_matmul_", values(4, 2, 12)
    assert "positive" in refusal(name + "selfatt_qk", [projections], heads=0)
    assert "divided" in refusal(name + "selfatt_qk", [projections], heads=3)
    assert "attention" in refusal(name + "selfatt_valatt", [projections, values(2, 4, 4)], heads=2)
    check_refused(name + "encdec_qk", [values(4, 2, 4), projections], heads=2)
    check_refused(name + "encdec_valatt", [projections, values(4, 4, 3)], heads=2)
