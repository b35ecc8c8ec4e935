"""Doubtful labels and confusions, against planted mistakes and scikit-learn's confusion matrix."""

import json

import numpy as np
import pytest
import torch
from sklearn.metrics import confusion_matrix

from otce.metrics.prediction.accuracy import predict
from otce.metrics.prediction.doubts import MOST_DOUBTS, confusions, doubtful_labels
from otce.metrics.prediction.interval import Prediction
from otce.metrics.prediction.r2 import predict_r2
from otce.transport.clouds import Cloud


def test_planted_labels_are_named_by_their_rows_with_their_true_class():
    generator, truth = torch.Generator().manual_seed(0), torch.arange(300) % 3
    features, labels = 6 * torch.eye(3, 8)[truth] + torch.randn(300, 8, generator=generator), truth.clone()
    # A copy is left out of the fit, which must not shift the rows' numbers.
    features[3], planted = features[0], [10, 121, 203, 299]
    labels[planted] = (truth[planted] + 1) % 3
    prediction = predict(Cloud(features, labels, 3), None, balanced=False)
    assert {one["row"]: one["predicted"] for one in prediction.doubts} == {row: row % 3 for row in planted}
    assert all(one["probability"] > 0.8 for one in prediction.doubts)
    assert Prediction(**json.loads(json.dumps(prediction._asdict()))) == prediction
    unseen = predict(Cloud(features, labels, 3), None, balanced=False, unseen=torch.arange(300) > 150)
    assert {one["row"] for one in unseen.doubts} == {203, 299}


def test_planted_values_come_first_and_an_exact_fit_has_no_doubts():
    features = torch.randn(200, 5, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    truth = features[:, :4].sum(1)
    values = (truth + 0.1 * features[:, 4].sign()).index_add(0, torch.tensor([7, 90]), truth.new_tensor([3, -5]))
    doubts = predict_r2(features[:, :4], values, None).doubts
    assert [one["row"] for one in doubts] == [90, 7]
    assert [one["predicted"] for one in doubts] == pytest.approx(truth[[90, 7]].tolist(), abs=0.3)
    assert not predict_r2(features, truth, None).doubts


@pytest.mark.parametrize("seed", range(3))
def test_confusions_are_the_largest_pairs_of_the_confusion_matrix(seed):
    generator = torch.Generator().manual_seed(seed)
    logits, labels = 5 * torch.randn(500, 7, generator=generator), torch.randint(7, (500,), generator=generator)
    matrix, found = confusion_matrix(labels, logits.argmax(1)), confusions(logits, labels, 1000 + torch.arange(500))
    assert [sum(one["counts"]) for one in found] == sorted(np.triu(matrix + matrix.T, 1).ravel(), reverse=True)[:10]
    for one in found:
        (first, second), rows = one["classes"], torch.tensor(one["rows"]) - 1000
        assert one["counts"] == [matrix[first, second], matrix[second, first]] == sorted(one["counts"], reverse=True)
        assert one["share"] == pytest.approx(sum(one["counts"]) / matrix[[first, second]].sum())
        assert (labels[rows] + logits[rows].argmax(1) == first + second).all()
    assert len(doubtful_labels(logits, labels, torch.arange(500))) == MOST_DOUBTS
    assert confusions(logits, logits.argmax(1), torch.arange(500)) == []
