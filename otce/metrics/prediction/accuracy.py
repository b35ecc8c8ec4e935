"""Predicts the accuracy of the tuned head, from its own results on held-out groups."""

from typing import Any

import torch
from torch import Tensor

from otce.metrics.inputs import encode_groups, score_each
from otce.metrics.moments import class_sizes
from otce.metrics.prediction.doubts import confusions, doubtful_labels
from otce.metrics.prediction.interval import Prediction
from otce.metrics.prediction.rows import held_out_shares, require_held_out, row_weights, sampling_of, smoothed_hits
from otce.metrics.prediction.tuning import tune_head
from otce.transport.clouds import Cloud

# Chosen on the design sets of benchmarks/tuned_head.py.
# The margins' smoothing, and how much of the true class's logit a head gains from the rows that were held out.
BANDWIDTH, LEARNING_GAIN = 1.0, 0.2
# Held-out rows train each other's fits, so their mean varies more than that of independent rows.
SAMPLING_FACTOR = 1.34
# At most 0.3 points, which is about what logistic regression loses to its folds on thousands of rows.
MODEL_VARIANCE = 1e-5


def predict(cloud: Cloud, groups: Tensor | None, balanced: bool, unseen: Tensor | None = None) -> Prediction:
    """The accuracy to expect of the head that `tune_head` fits to the features (n, d) and classes of `cloud`.

    Args:
        cloud: The target's labelled rows.
        groups: Each row's group (n,), numbered from zero, which is held out whole. With None, rows are held out alone.
        balanced: Whether the classes count alike, and not by their sizes. The head is the same either way.
        unseen: A mask (n,) of the rows to evaluate, by default all. The others only train.

    Raises:
        NothingHeldOutError: If no row can be evaluated.
    """
    head, classes = tune_head(cloud.points, cloud.groups, groups), cloud.group_count
    evaluated = torch.ones_like(head.rows, dtype=torch.bool) if unseen is None else unseen[head.rows]
    require_held_out(evaluated, classes, groups is not None)
    group_ids = torch.arange(len(cloud.points), device=cloud.points.device) if groups is None else groups
    shares = held_out_shares(group_ids[head.rows], cloud.groups[head.rows], classes)[evaluated]
    rows, logits = head.rows[evaluated], head.held_out_logits[evaluated]
    labels = cloud.groups[rows]
    if not head.weight.any():
        # On constant features the head picks one class, and the margins between equal ones are only rounding.
        return accuracy_of((labels == head.bias.argmax()).double(), rows, cloud, groups, balanced)
    # Each row's fit lacked a share of its class, which the head has. With a few groups a class that costs points, so it
    # is made up for in proportion to what the fits have learnt, which is nothing on features at chance.
    gains = LEARNING_GAIN * shares * logits.gather(1, labels[:, None]).mean().clamp_min(0)
    hits = smoothed_hits(margins_of(logits, labels) + gains, labels, BANDWIDTH)
    return accuracy_of(hits, rows, cloud, groups, balanced)._replace(
        doubts=doubtful_labels(logits, labels, rows), confusions=confusions(logits, labels, rows)
    )


def margins_of(logits: Tensor, labels: Tensor) -> Tensor:
    """The true class's lead (n,) over the best other one, from `logits` (n, classes)."""
    return (logits.gather(1, labels[:, None]) - logits).scatter_(1, labels[:, None], torch.inf).amin(1)


def accuracy_of(hits: Tensor, rows: Tensor, cloud: Cloud, groups: Tensor | None, balanced: bool) -> Prediction:
    """The prediction from the held-out `hits` (m,) of these `rows` (m,). The rest is as for `predict`."""
    labels, classes = cloud.groups[rows], cloud.group_count
    group_ids, count = (rows, len(cloud.points)) if groups is None else (groups[rows], int(groups.max()) + 1)
    accuracy, samples, influence = sampling_of(
        hits, row_weights(labels, class_sizes(cloud), balanced), group_ids, count
    )
    return Prediction(
        # One row at chance is added, so that a small sample without a mistake does not promise 100%.
        max((accuracy * samples + 1 / classes) / (samples + 1), 1 / classes),
        SAMPLING_FACTOR / (4 * samples),
        MODEL_VARIANCE,
        influence.tolist(),
        (torch.bincount(labels, minlength=classes) == 0).nonzero()[:, 0].tolist(),
    )


def predicted_accuracy(zt: Any, yt: Any, *, groups: Any = None, balanced: bool = False) -> Tensor:
    """The accuracy to expect on new images, from the linear head that `finetune.py` fits to these features.

    That head chooses its scaling and its regularisation by cross-validation, and this is its cross-validated accuracy.
    It is no part of the OTCE papers: docs/prediction.md has the method. The features' scale does not matter.

    Args:
        zt: Target features (n, d) from the source model, or a list of them for several problems.
        yt: Target labels (n,), integers or strings; a list if `zt` is one.
        groups: A group (n,) for each row, such as its patient. A group is held out whole.
        balanced: Whether to predict the mean of the classes' accuracies.

    Returns:
        A scalar tensor, or (problems,) for lists. It lies between chance, 1 / classes, and 1.

    Example:
        >>> float(predicted_accuracy([[0.0], [1.0], [2.0], [10.0], [11.0], [12.0]], list("aaabbb"))) > 0.9
        True
    """

    def score(cloud: Cloud) -> Tensor:
        return cloud.points.new_tensor(predict(cloud, encode_groups(groups, cloud), balanced).accuracy)

    return score_each(score, zt, yt)
