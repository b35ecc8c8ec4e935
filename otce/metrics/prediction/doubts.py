"""The labels that look wrong, and the classes that get confused, from the tuned head's held-out results."""

from typing import NotRequired, TypedDict

import torch
from torch import Tensor

# A label is doubtful if another class is this many times as likely. Chosen on the design sets of benchmarks/doubts.py.
ODDS = 10.0
# A value is doubtful if its residual is this many standard deviations, as the median residual implies them.
DEVIATIONS = 3.0
_NORMAL_MEDIAN = 0.6745
MOST_DOUBTS, _MOST_CONFUSIONS, _EXAMPLES = 100, 10, 6


class Doubt(TypedDict):
    """A row whose label looks wrong to a fit without its group."""

    row: int
    predicted: float  # the likelier class's number, or a regression's value
    probability: NotRequired[float]  # of that class


class Confusion(TypedDict):
    """Two classes that are taken for each other."""

    classes: list[int]  # two; the first is taken for the second at least as often as the reverse
    counts: list[int]  # for each, its rows that were taken for the other
    share: float  # of both classes' judged rows
    rows: list[int]  # examples, the surest mistakes first


def doubtful_labels(logits: Tensor, labels: Tensor, rows: Tensor, odds: float = ODDS) -> list[Doubt]:
    """The most doubtful first, from the held-out `logits` (m, classes) and the `labels` (m,) of these `rows` (m,)."""
    leads, predicted = _leads(logits, labels)
    chosen = _largest(leads.exp(), odds)
    probabilities = logits[chosen].softmax(1).amax(1)
    return [
        Doubt(row=row, predicted=likelier, probability=round(probability, 4))
        for row, likelier, probability in zip(
            rows[chosen].tolist(), predicted[chosen].tolist(), probabilities.tolist(), strict=True
        )
    ]


def doubtful_values(outputs: Tensor, values: Tensor, rows: Tensor) -> list[Doubt]:
    """The largest residuals first, from the held-out `outputs` (m,) and the `values` (m,) of these `rows` (m,)."""
    residuals = (values - outputs).abs()
    # Beside a nearly exact fit, an error of a hundredth of the range is still no wrong label.
    least = max(DEVIATIONS * float(residuals.median()) / _NORMAL_MEDIAN, float(values.max() - values.min()) / 100)
    chosen = _largest(residuals, least)
    pairs = zip(rows[chosen].tolist(), outputs[chosen].tolist(), strict=True)
    return [Doubt(row=row, predicted=output) for row, output in pairs]


def confusions(logits: Tensor, labels: Tensor, rows: Tensor) -> list[Confusion]:
    """The pairs of classes with the most mistakes between them, two at least. Arguments as for `doubtful_labels`."""
    (leads, predicted), classes = _leads(logits, labels), logits.shape[1]
    wrong = leads.argsort(descending=True, stable=True)[: int((leads > 0).sum())]
    pair_of = (torch.minimum(labels, predicted) * classes + torch.maximum(labels, predicted))[wrong]
    (pairs, totals), sizes = pair_of.unique(return_counts=True), torch.bincount(labels, minlength=classes)
    shares = totals / (sizes[pairs // classes] + sizes[pairs % classes]).double()
    found = []
    # The share, which is at most 1, breaks ties.
    for place in _largest(totals + shares / 2, 2)[:_MOST_CONFUSIONS]:
        mistakes = wrong[pair_of == pairs[place]]
        counts = {label: int((labels[mistakes] == label).sum()) for label in divmod(int(pairs[place]), classes)}
        order = sorted(counts, key=counts.__getitem__, reverse=True)
        examples, share = rows[mistakes[:_EXAMPLES]].tolist(), float(shares[place])
        found.append(Confusion(classes=order, counts=[counts[label] for label in order], share=share, rows=examples))
    return found


def _leads(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """How far each row's likeliest class is above its label (m,), and that class (m,)."""
    best, predicted = logits.max(1)
    return (best - logits.gather(1, labels[:, None])[:, 0]).double(), predicted


def _largest(scores: Tensor, least: float) -> Tensor:
    return scores.argsort(descending=True, stable=True)[: min(MOST_DOUBTS, int((scores > least).sum()))]
