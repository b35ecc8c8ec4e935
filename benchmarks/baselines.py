"""The other metrics beside transformer-ranker's, `predicted_accuracy` beside `ot.emd`, and the torchmetrics class."""

import importlib.util
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

import otce
from benchmarks.features import Features, Labelled, draw
from benchmarks.solver import measure
from benchmarks.timing import median_seconds, print_header, print_row, times
from otce.report.text import duration

# Few-shot and standard tasks of Office-31, and a larger one.
_CASES = (
    ("dslr", 170, "amazon", 200),
    ("amazon", 1000, "webcam", 380),
    ("webcam", 280, "amazon", 1300),
    ("amazon", 2817, "caltech", 5000),
)


def published_estimators() -> Any:
    """transformer-ranker's estimators, without its package's imports of transformers and datasets, or None."""
    package = importlib.util.find_spec("transformer_ranker")
    if package is None or package.origin is None:
        return None
    spec: Any = importlib.util.spec_from_file_location("ranker", Path(package.origin).parent / "estimators/__init__.py")
    sys.modules["ranker"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _beside(ours: float, theirs: float) -> str:
    return f"{duration(ours)} ({times(theirs / ours)})"


def _in_batches(source: Labelled, target: Labelled) -> None:
    metric = otce.FOTCE()
    for names, side in ((("zs", "ys"), source), (("zt", "yt"), target)):
        for batch in zip(*(torch.from_numpy(array).split(256) for array in side), strict=True):
            metric.update(**dict(zip(names, batch, strict=True)))
    metric.compute()


def run(features: Features) -> None:
    ranker = published_estimators()
    pairs: list[tuple[Callable[..., Any], Any]] = [
        (otce.logme, ranker.LogME()),
        (otce.regularised_h_score, ranker.HScore()),
        (otce.knn, ranker.NearestNeighbors(k=1)),
    ]
    print_header(
        "Rows", "LogME", "Regularised H-score", "k-NN", "`predicted_accuracy`", "With `differences`", "`FOTCE`"
    )
    for case in _CASES:
        source, target = draw(features, *case)
        z, y = torch.from_numpy(target.features), torch.from_numpy(target.labels).unique(return_inverse=True)[1]
        cells = [
            _beside(*(median_seconds(partial(call, z, y), 1) for call in (ours, theirs.fit))) for ours, theirs in pairs
        ]
        exact, probes = (
            measure("ot.emd", source, target).seconds,
            median_seconds(partial(otce.predicted_accuracy, z, y), 1),
        )
        solving = median_seconds(partial(otce.differences, *source, *target), 1)
        cells += [
            _beside(ours, exact)
            for ours in (probes, probes + solving, median_seconds(partial(_in_batches, source, target), 1))
        ]
        print_row(f"{case[1]:,} x {case[3]:,}", *cells)
