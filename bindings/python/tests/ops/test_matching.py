"""Pairing anchors with the true boxes."""

import numpy as np
import pytest
from operator_check import check, check_refused, refusal, run, values
from oracle import assert_same

from ops.test_detection import WILD, boxes

MATCHING, TARGET = "_contrib_bipartite_matching", "_contrib_MultiBoxTarget"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(5, 9), (2, 3, 8, 4)])
@pytest.mark.parametrize("is_ascend", [False, True])
def test_bipartite_matching(is_ascend, shape, dtype):
    for scores in [values(*shape, dtype=dtype), values(*shape, dtype=dtype).round()]:
        check(MATCHING, [scores], gradients=True, threshold=0.7, is_ascend=is_ascend)


def test_matching_makes_no_more_than_topk_pairs_and_passes_over_nan():
    scores = np.array([[np.nan, 0, 0], [0, 3, 0], [0, 0, 2], [1, 0, 0]], "float32")
    rows, columns = run(MATCHING, [scores], threshold=0.5, topk=2)
    assert (rows.tolist(), columns.tolist()) == ([-1, 1, 2, -1], [-1, 1, 2])
    check_refused(MATCHING, [values(3)], threshold=0)


def target_inputs():
    """The second image has two true boxes, and the third none."""
    labels = np.concatenate([values(3, 4, 1, low=0, high=3) // 1, boxes(3, 4), values(3, 4, 1)], -1)
    labels[1, 2:] = labels[2] = -1
    return [x.astype("float32") for x in [boxes(1, 200), labels, values(3, 4, 200)]]


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"overlap_threshold": 0, "variances": (0.3, 0.2, 0.1, 0.4)},
        {"overlap_threshold": 0.95},
        {"negative_mining_ratio": 3, "ignore_label": -7},
        {"negative_mining_ratio": 1.5, "negative_mining_thresh": 0.2, "overlap_threshold": 0},
    ],
    ids=str,
)
def test_targets(params):
    narrow = check(TARGET, target_inputs(), gradients=[2], **params)
    # The original takes only float32.
    wide = run(TARGET, [x.astype("float64") for x in target_inputs()], **params)
    assert_same([x.astype("float32") for x in wide], narrow)


def test_mining_takes_the_least_number_of_negatives_or_all_that_there_are():
    def negatives(**params):
        classes = run(TARGET, target_inputs(), overlap_threshold=0, **params)[2]
        return (classes == 0).sum(1).tolist()

    assert negatives(negative_mining_ratio=2, minimum_negative_samples=5) == [8, 5, 0]
    assert negatives(negative_mining_ratio=1e9, negative_mining_thresh=2) == [196, 198, 0]


@pytest.mark.parametrize("wild", WILD)
def test_wild_boxes_and_scores_are_survived(wild):
    anchors, labels, scores = target_inputs()
    anchors[0, ::3, 2] = labels[0, 1, 3] = scores[:, 1, ::2] = wild
    classes = run(TARGET, [anchors, labels, scores], negative_mining_ratio=3)[2]
    assert set(classes.flat) <= {-1, 0, 1, 2, 3}


def test_target_refusals():
    anchors, labels, scores = target_inputs()
    check_refused(TARGET, [anchors, labels[..., :4], scores])
    check_refused(TARGET, [anchors[:, 1:], labels, scores])
    assert "cls_pred" in refusal(TARGET, [anchors, labels, scores[:1]])
    assert "variances" in refusal(TARGET, [anchors, labels, scores], variances=(1,))
    labels[1, 2, 3] = 0.5
    assert "class -1" in refusal(TARGET, [anchors, labels, scores])
