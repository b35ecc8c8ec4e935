"""JC-OTCE at 1,000 x 1,000 with 44 x 100 classes, beside the same from `ot.emd`."""

from functools import partial

import numpy as np
import ot

import otce
from benchmarks.features import Features, Labelled
from benchmarks.peers import cost_matrix, entropy_score
from benchmarks.timing import median_seconds, print_header, print_row
from otce.report.text import duration


def with_emd(source: Labelled, target: Labelled) -> float:
    """The rows come sorted by class, so that each pair's cost is a slice."""
    cost = cost_matrix(source, target)
    (_, rows, heights), (_, columns, widths) = (
        np.unique(side.labels, return_inverse=True, return_counts=True) for side in (source, target)
    )
    between = np.empty((len(heights), len(widths)))
    weights = {size: np.full(size, 1 / size) for size in (*heights, *widths, *cost.shape)}
    for row, band in enumerate(np.split(cost, heights.cumsum()[:-1])):
        for column, block in enumerate(np.split(band, widths.cumsum()[:-1], 1)):
            block = np.ascontiguousarray(block)
            plan = ot.emd(*map(weights.get, block.shape), block, center_dual=False, check_marginals=False)
            between[row, column] = np.vdot(plan, block)
    plan = ot.emd(*map(weights.get, cost.shape), (cost + between[rows][:, columns]) / 2, numItermax=10**8)
    return entropy_score(plan, source, target)


def run(features: Features) -> None:
    caltech = features["caltech"]
    order = np.random.default_rng(0).permutation(len(caltech.labels))
    first = order[caltech.labels[order] < 44][:1000]
    second = order[(caltech.labels[order] < 100) & ~np.isin(order, first)][-1000:]
    source, target = (caltech.rows(np.sort(rows)) for rows in (first, second))
    own, other = partial(otce.jc_otce, *source, *target), partial(with_emd, source, target)
    gap = abs(float(own()) - other())
    ours, peer = median_seconds(own), median_seconds(other)
    print_header("Classes", "`jc_otce`", "With `ot.emd`", "Gap in score")
    classes = " x ".join(str(len(set(side.labels))) for side in (source, target))
    print_row(classes, duration(ours), f"{duration(peer)} ({peer / ours:.1f}x)", f"{gap:.0e}")
